import json
from collections.abc import Mapping

from opbake.model.release import SCHEMA_VERSION


def dumps(fields: Mapping[str, object]) -> str:
    return json.dumps({"schema": SCHEMA_VERSION, **fields}, indent=2)
