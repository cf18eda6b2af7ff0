import re

from opbake.model.errors import InvalidValue

MAX_SECONDS = 7 * 24 * 3600

_SECONDS_IN = {"h": 3600, "m": 60, "s": 1}
_AMOUNT = re.compile(r"(\d+(?:\.\d+)?) *(h(?:ours?|rs?)?|m(?:inutes?|ins?)?|s(?:econds?|ecs?)?) *", re.ASCII)


def parse_duration(name: str, typed: str, least: int = 1) -> int:
    """Return the seconds in a typed duration. `name` is the option or the key, for the error."""
    text = typed.strip().lower()
    if re.fullmatch(r"[\d.]+", text):
        text += "s"
    if not 0 < len(text) < 100 or _AMOUNT.sub("", text):
        raise InvalidValue(f"{name} is {typed!r}, which is not a duration.", "Write 90s, 10m or 1h30m.")
    seconds = sum(float(number) * _SECONDS_IN[unit[0]] for number, unit in _AMOUNT.findall(text))
    if not least <= seconds <= MAX_SECONDS:
        raise InvalidValue(f"{name} is {typed}.", f"Choose from {least}s to {MAX_SECONDS // 3600}h.")
    return round(seconds)


def clock(seconds: float) -> str:
    """Format a time as minutes and seconds."""
    return f"{int(seconds) // 60}:{int(seconds) % 60:02}"
