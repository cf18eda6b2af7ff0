"""The matrix's JSON Schema. It knows keys and shapes; only opbake knows which values go together."""

from typing import Any

from opbake.matrix.keys import Entry
from opbake.matrix.sections import FORMAT_VERSION
from opbake.matrix.values import IMAGE_NAME
from opbake.model.accelerators import ACCELERATORS
from opbake.model.ops import OPS
from opbake.model.platforms import BASELINES, PLATFORMS


def matrix_schema() -> dict[str, Any]:
    entry = Entry.model_json_schema()
    definitions = entry.pop("$defs")
    # Examples give an editor its completions, and leave the other spellings valid.
    entry["properties"]["accelerator"]["examples"] = list(ACCELERATORS)
    entry["properties"]["platform"]["examples"] = list(map(str, PLATFORMS))
    entry["properties"]["cpu_baseline"]["examples"] = [baseline.name for baseline in BASELINES]
    listed_ops = next(shape for shape in entry["properties"]["ops"]["anyOf"] if "items" in shape)
    listed_ops["items"]["examples"] = [op.name for op in OPS.values() if not op.refused]
    section = {"anyOf": [{"$ref": "#/$defs/Entry"}, {"type": "null"}]}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "opbake matrix",
        "type": "object",
        "required": ["version", "targets"],
        "properties": {
            "version": {"enum": [FORMAT_VERSION, str(FORMAT_VERSION)]},
            "name": {
                "description": "Names the local images, as localhost/<name>:<id>. Default: opbake.",
                "type": ["string", "number", "null"],
                "pattern": f"^{IMAGE_NAME}$",
            },
            "defaults": section | {"description": "Keys for every target that does not set them itself."},
            "targets": {"type": "object", "minProperties": 1, "additionalProperties": section},
        },
        "patternProperties": {r"^(x-|\.)": {"description": "Free for anchors."}},
        "additionalProperties": False,
        "$defs": {"Entry": entry, **definitions},
    }
