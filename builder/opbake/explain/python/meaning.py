"""What an exception shows when no signature quotes its message."""

import re
import sys
from textwrap import shorten

from opbake.explain.python.exceptions import PythonException
from opbake.explain.python.frames import Frame, distribution_of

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
_SETTING = re.compile(r"--[a-z][\w-]+|\b[a-z][a-z0-9]*(?:_[a-z0-9.]*[a-z0-9])+|\b[a-z_]+\.[a-z_]+\(\)")
_MAX_SETTINGS = 4
_INSTRUCTION = re.compile(
    r"\b(?:[Pp]lease|Try|Use|Set|Run|Consider|Make sure|You (?:can(?!')|need|must|should)|pip3? install)\b"
)
_MAX_INSTRUCTIONS = 300
_MODULE_IN_MESSAGE = re.compile(
    r"cannot import name '\w+' from '(\w+)|No module named '(\w+)\.|module ['`](\w+)[\w.]*['`] has no attribute"
    r"|`(np)\.\w+` was removed|'(torch|numpy)\.[\w.]+' object has no attribute"
)
_CLASS_IN_MESSAGE = re.compile(r"'(\w+)' (?:object )?has no attribute|(\w+)\.\w+\(\) (?:got|missing|takes)")
_CHANGED_INTERFACE = re.compile(
    r"cannot import name|has no attribute|unexpected keyword argument|required (?:positional|keyword-only) argument"
    r"|positional arguments? but|multiple values for|incompatible (?:function|constructor) arguments|was removed"
    r"|No module named '\w+\.|Can't instantiate abstract class"
)
# Asking one of these for the wrong thing is an ordinary bug.
_BUILT_IN = re.compile(r"'(?:NoneType|str|int|float|bool|list|tuple|dict|set|bytes|function|method)' object")
_PASSES_THE_CALL_ON = re.compile(r",? ?(?:in )?(?:__getattr__|\w*_call_impl|\w*wrap\w*|decorate_\w+|inner)\b")
_IMPORTED_FROM = re.compile(r"cannot import name .* \((/[^)]+)\)")
# A message names a class without its module.
_CLASSES = {
    "trl": r"(?:SFT|DPO|GRPO|PPO|KTO|ORPO|Reward)(?:Trainer|Config)",
    "peft": r"(?:Lora|Peft)\w+",
    "accelerate": r"Accelerat\w+|PartialState|DeepSpeed(?:Plugin|\w+Wrapper)|Dummy(?:Optim|Scheduler)",
    "transformers": r"\w*TrainingArguments|\w*Trainer|\w+Cache|\w+Tokenizer(?:Fast)?|Generation\w+"
    r"|\w+For(?:CausalLM|ConditionalGeneration)|PreTrained\w+|Hf\w*DeepSpeedConfig"
    r"|(?:Llama|Qwen|Mistral|Gemma)\w+",
    "deepspeed": r"DeepSpeed\w+|PipelineEngine|[BF]\w16_Optimizer",
    "pydantic": r"FieldInfo|ModelField|BaseModel",
    "torch": r"ProcessGroup\w*|LRScheduler|GradScaler",
}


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
    # setuptools 82 removed that module.
    distribution = "setuptools<82" if module == "pkg_resources" else distribution_of(module)
    return "module-missing", {"module": module, "distribution": distribution}


def _version_skew(exception: PythonException) -> Meaning | None:
    pair = _skewed_pair(exception)
    if not pair:
        return None
    caller, module = pair
    provider = "Python" if module in sys.stdlib_module_names else distribution_of(module)
    return "version-skew", {"caller": f"`{caller}`" if caller else "the calling code", "provider": provider}


def _unmet_requirement(exception: PythonException) -> Meaning | None:
    if _ASKS_FOR_A_PACKAGE.search(exception.message) and (exception.packages or exception.name == "ImportError"):
        found = _NEEDED.search(exception.message)
        needed = f"`{found[1] or found[2] or found[3]}`" if found else "what the message names"
        advice = _instructions_in(exception.message)
        return "requirement-unmet", {"raiser": _raiser(exception), "needed": needed, "advice": advice}
    return None


def _refusal(exception: PythonException) -> Meaning | None:
    origin = exception.origin
    package = origin.package if origin else exception.module.partition(".")[0]
    if package not in _FRAMEWORKS or not exception.message or not _is_deliberate(exception, package):
        return None
    values = {"framework": package, "advice": _instructions_in(exception.message)}
    if origin and re.search(r"/(?:launcher|commands)/", origin.path):
        return "launch-refused", values
    settings = list(dict.fromkeys(_SETTING.findall(exception.message)))[:_MAX_SETTINGS]
    listed = ", ".join(f"`{setting}`" for setting in settings)
    about = f" The message is about {listed}." if settings else ""
    return "framework-refused", values | {"about": about, "settings": listed or "what it objects to"}


def _is_deliberate(exception: PythonException, package: str) -> bool:
    """Tell whether a package raised an exception itself. torch's own errors also surface in its frames."""
    origin = exception.origin
    if exception.name.endswith(("AttributeError", "KeyError", "IndexError")):
        return False
    if exception.name.endswith("AssertionError") or exception.module.startswith(package):
        return True
    if origin and origin.source.count("\n") > 1:
        return origin.raises
    return exception.name.endswith(("ValueError", "NotImplementedError"))


def _unknown(exception: PythonException) -> Meaning:
    own = next((frame for frame in reversed(exception.frames) if frame.is_users), None)
    steps = [_instructions_in(exception.message) + "Read the message and the traceback above it."]
    if own:
        steps.append(f"Start at line {own.line} of `{own.path}`, the last frame in your own code.")
    # torch mostly objects to what its caller gave it.
    callers = [package for package in exception.packages if package != "torch"]
    if callers and exception.origin and exception.origin.package:
        steps.append(f"If the call is right, it may be a bug that ends when you upgrade `{callers[0]}`.")
    return "python-exception", {
        "type": exception.name,
        "place": f" in {_raiser(exception)}" if exception.origin else "",
        "step": " ".join(steps),
    }


def _raiser(exception: PythonException) -> str:
    if not exception.origin:
        return "a package"
    return f"`{exception.origin.package}`" if exception.origin.package else "your own code"


def _instructions_in(message: str) -> str:
    """Quote the sentences that tell the user what to do, if the message has any."""
    sentences = " ".join(filter(_INSTRUCTION.search, re.split(r"(?<=[.!])\s+", message)))
    return f'The message advises: "{shorten(sentences, _MAX_INSTRUCTIONS)}" ' if sentences else ""


def _skewed_pair(exception: PythonException) -> tuple[str, str] | None:
    """Name the caller and the package that lacks what it uses. The caller is empty for the user's own code."""
    message = exception.message
    is_of_that_type = exception.name.endswith(("ImportError", "ModuleNotFoundError", "AttributeError", "TypeError"))
    if not (is_of_that_type and _CHANGED_INTERFACE.search(message)) or _BUILT_IN.search(message):
        return None
    source = _IMPORTED_FROM.search(message)
    if source and Frame(source[1], 0, "").is_users:
        return None
    frames = [frame for frame in exception.frames if frame.package or frame.is_users]
    callers = [frame.package for frame in reversed(frames) if not _PASSES_THE_CALL_ON.match(frame.source)]
    if provider := _provider_in(message):
        caller = next((package for package in callers if package != provider), "")
        return caller, provider
    packages = list(dict.fromkeys(filter(None, callers)))
    if len(packages) > 1 and callers[0]:
        return packages[1], packages[0]
    return None


def _provider_in(message: str) -> str:
    if found := _MODULE_IN_MESSAGE.search(message):
        return "numpy" if found[4] else found[1] or found[2] or found[3] or found[5]
    found = _CLASS_IN_MESSAGE.search(message)
    name = (found[1] or found[2]) if found else ""
    return next((package for package, classes in _CLASSES.items() if re.fullmatch(classes, name)), "")
