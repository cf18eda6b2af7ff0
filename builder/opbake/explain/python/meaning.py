"""What an exception shows when no signature quotes its message."""

import re
import sys

from opbake.explain.python.exceptions import PythonException
from opbake.explain.python.frames import distribution_of
from opbake.explain.python.message_text import instructions_in, settings_in
from opbake.explain.python.skew import skewed_pair

#: The id of a signature in `signatures.tracebacks`, and the values for its text.
Meaning = tuple[str, dict[str, str]]

_FRAMEWORKS = ("deepspeed", "accelerate", "transformers", "peft", "trl")
_WRAPS_ANOTHER = re.compile(
    r"Caught \w+ in |Process \d+ terminated with the following error|Could not import module|backend='\w+' raised:"
    r"|Failed to import \S+ because of the following error[^:]*:\Z"
)
_MISSING = re.compile(
    r"No module named '?([\w-]+)(?![\w.-])|No package metadata was found for ([\w-]+)|'([\w-]+)' distribution was not"
)
_SHADOWED = re.compile(r"'(\w+)' is not a package|partially initialized module '(\w+)")
_ASKS_FOR_A_PACKAGE = re.compile(
    r"pip3? install|[Pp]lease (?:install|upgrade|update)|is required for a normal functioning|not found in your env"
    r"|\w ?(?:>=|==|<=) ?v?\d+\.\d|requires .{0,60}version|(?:is|seems to be) not installed"
)
_NEEDED = re.compile(
    r"requires the ([\w-]+) library|the package ([\w-]+)|([A-Za-z][\w-]+(?:,? ?[<>=!]=? ?\d[\w.]*\w)+)"
)
_FIELD = re.compile(r"\d+ validation errors? for (DeepSpeed\w+|\w+Config)\s*(\S*)")


def meaning_of(exception: PythonException) -> Meaning:
    """Return what the first reader that recognises the exception makes of it."""
    return (
        _wrapper(exception)
        or _rejected_value(exception)
        or _shadowed_module(exception)
        or _missing_module(exception)
        or _version_skew(exception)
        or _unmet_requirement(exception)
        or _refusal(exception)
        or _unknown(exception)
    )


def _wrapper(exception: PythonException) -> Meaning | None:
    return ("wrapped-exception", {}) if _WRAPS_ANOTHER.search(exception.message) else None


def _rejected_value(exception: PythonException) -> Meaning | None:
    found = _FIELD.match(exception.message)
    if not (found and (found[1].startswith("DeepSpeed") or "deepspeed" in exception.packages)):
        return None
    if re.search("[Ee]xtra (?:inputs|fields)", exception.message):
        remedy = "This DeepSpeed release has no such key: correct its spelling, remove it, or upgrade DeepSpeed."
    elif "int_from_float" in exception.message:
        remedy = 'Write an integer. If the value is "auto", upgrade transformers, whose older releases give a fraction.'
    else:
        remedy = "Give it a value of the kind that the message asks for."
    return "config-invalid", {"setting": found[2] or found[1], "remedy": remedy}


def _shadowed_module(exception: PythonException) -> Meaning | None:
    found = _SHADOWED.search(exception.message)
    return ("module-shadowed", {"module": found[1] or found[2]}) if found else None


def _missing_module(exception: PythonException) -> Meaning | None:
    found = _MISSING.search(exception.message)
    if not found:
        return None
    module = found[1] or found[2] or found[3]
    return "module-missing", {"module": module, "distribution": distribution_of(module)}


def _version_skew(exception: PythonException) -> Meaning | None:
    pair = skewed_pair(exception)
    if not pair:
        return None
    caller, module = pair
    provider = "Python" if module in sys.stdlib_module_names else distribution_of(module)
    return "version-skew", {"caller": f"`{caller}`" if caller else "the calling code", "provider": provider}


def _unmet_requirement(exception: PythonException) -> Meaning | None:
    if _ASKS_FOR_A_PACKAGE.search(exception.message) and (exception.packages or exception.name == "ImportError"):
        found = _NEEDED.search(exception.message)
        needed = f"`{found[1] or found[2] or found[3]}`" if found else "what the message names"
        advice = instructions_in(exception.message)
        return "requirement-unmet", {"raiser": _raiser(exception), "needed": needed, "advice": advice}
    return None


def _refusal(exception: PythonException) -> Meaning | None:
    origin, settings = exception.origin, settings_in(exception.message)
    package = origin.package if origin else exception.module.partition(".")[0]
    if package not in _FRAMEWORKS or not exception.message:
        return None
    # Without source lines, the type has to tell. torch's own errors also surface in a framework's frames.
    has_source = origin is not None and origin.source.count("\n") > 1
    by_type = exception.name.endswith(("ValueError", "NotImplementedError")) or bool(settings)
    by_source = origin is not None and origin.raises and not re.search(r"\braise(?: \w+)?\s*\n", origin.source)
    is_own_type = exception.name.endswith("AssertionError") or exception.module.startswith(package)
    is_bug = exception.name.endswith(("AttributeError", "KeyError", "IndexError"))
    is_deliberate = by_source if has_source else by_type
    if is_bug or not (is_own_type or is_deliberate):
        return None
    values = {"framework": package, "advice": instructions_in(exception.message)}
    if origin and re.search(r"/(?:launcher|commands)/", origin.path):
        return "launch-refused", values
    listed = ", ".join(f"`{setting}`" for setting in settings)
    about = f" The message is about {listed}." if settings else ""
    return "framework-refused", values | {"about": about, "settings": listed or "what the message objects to"}


def _unknown(exception: PythonException) -> Meaning:
    callers = [f"`{package}`" for package in exception.packages if f"`{package}`" != _raiser(exception)]
    own = next((frame for frame in reversed(exception.frames) if frame.is_users), None)
    steps = ["Read the message and the traceback above it."]
    if own:
        steps.append(f"Start at line {own.line} of `{own.path}`, the last frame in your own code.")
    if exception.origin and exception.origin.package:
        upgrades = ", or ".join(f"upgrade {package}" for package in (_raiser(exception), *callers[:1]))
        steps.append(f"If the call is right, {upgrades}. If it began with an upgrade, pin the older release.")
    return "python-exception", {
        "type": exception.name,
        "place": f" in {_raiser(exception)}" if exception.origin else "",
        "callers": f", under {' and '.join(callers[:2])}" if callers else "",
        "step": instructions_in(exception.message) + " ".join(steps),
    }


def _raiser(exception: PythonException) -> str:
    if not exception.origin:
        return "a package"
    return f"`{exception.origin.package}`" if exception.origin.package else "your own code"
