"""Version skew: one package uses a part of another that the installed version does not have."""

import re

from opbake.explain.python.exceptions import PythonException
from opbake.explain.python.frames import Frame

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


def skewed_pair(exception: PythonException) -> tuple[str, str] | None:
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
