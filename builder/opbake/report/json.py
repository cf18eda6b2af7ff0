import json
from collections.abc import Mapping

SCHEMA_VERSION = 1


def dumps(fields: Mapping[str, object]) -> str:
    return json.dumps({"schema": SCHEMA_VERSION, **fields}, indent=2)
