from opbake.model.release import json_text as dumps

__all__ = ["dumps"]
