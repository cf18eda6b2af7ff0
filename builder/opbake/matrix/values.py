"""Single matrix values: the spellings accepted, and the form that each is kept in.

Whatever passes here is safe to put in a Containerfile once `render.quoting` has quoted it.
"""

import re
from typing import Any

from packaging.version import Version

from opbake.matrix.urls import check_url
from opbake.model.durations import parse_duration
from opbake.model.errors import InvalidValue
from opbake.model.ops import OLDEST_DEEPSPEED
from opbake.model.references import Reference
from opbake.model.target import LABEL_PREFIX, VENV, DeepSpeed
from opbake.model.text import printable

OLDEST_PYTHON = "3.9"
OLDEST_TORCH = "2.1"

_RELEASE = r"\d{1,3}(\.\d{1,3}){1,2}"
_IMAGE = r"([\w.-]+(:\d+)?/)?[a-z0-9][a-z0-9._/-]*(:\w[\w.-]{0,127})?(@sha256:[0-9a-f]{64})?"
_NAME_PART = r"[a-z0-9]+((\.|_|__|-+)[a-z0-9]+)*"
IMAGE_NAME = rf"(?=.{{1,200}}$){_NAME_PART}(/{_NAME_PART})*"


def _text(value: Any, what: str) -> str:
    if not isinstance(value, str):
        raise InvalidValue(f"Expected {what} here.", "Write a single value, not a list, a mapping or nothing.")
    return value.strip()


def _matching(value: Any, pattern: str, what: str, example: str) -> str:
    text = _text(value, what)
    if not re.fullmatch(pattern, text, re.ASCII):
        raise InvalidValue(f"{text!r} is not {what}.", f"Write it like {example}.")
    return text


def _version(value: Any, pattern: str, name: str, example: str, oldest: str = "0") -> str:
    version = _matching(value, f"[vV]?{pattern}", f"a {name} version", f'"{example}"').lstrip("vV")
    if Version(version) < Version(oldest):
        raise InvalidValue(f"{name} {version} is too old.", f"opbake supports {oldest} and later.")
    return version


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def words(value: Any) -> list[str]:
    """Read a list, or its items in one string."""
    text = " ".join(word for item in as_list(value) for word in _text(item, "a name").split())
    return re.findall(r"[^\s,;]+", re.sub(r" ?\+ ?(?=ptx)", "+", text, flags=re.I))


def python_version(value: Any) -> str:
    return _version(value, r"3\.\d{1,2}", "Python", "3.11", OLDEST_PYTHON)


def torch_version(value: Any) -> str:
    version, plus, channel = _text(value, "a torch version").partition("+")
    if plus:
        raise InvalidValue(
            f"torch: cannot have the suffix +{channel}.", f'Write torch: "{version}" and torch_index: {channel}.'
        )
    return _version(version, _RELEASE, "torch", "2.14.1", OLDEST_TORCH)


def toolkit_version(value: Any) -> str:
    version = _version(value, r"\d{1,2}(\.\d{1,3}){0,2}", "toolkit", "13.0")
    return version if "." in version else f"{version}.0"


def deepspeed(value: Any) -> DeepSpeed:
    if not isinstance(value, dict):
        return DeepSpeed(version=_version(value, _RELEASE, "DeepSpeed", "0.20.3", OLDEST_DEEPSPEED))
    if set(value) != {"git", "ref"}:
        raise InvalidValue("A DeepSpeed from git has the keys git and ref.", "Write {git: URL, ref: COMMIT}.")
    check_url(_text(value["git"], "a git URL"))
    url = _matching(value["git"], r"(https?|git)://[!-~]+", "a git URL", "https://github.com/HabanaAI/DeepSpeed")
    ref = _text(value["ref"], "a commit").lower()
    if not re.fullmatch(r"[0-9a-f]{7,40}", ref):
        raise InvalidValue(
            f"{ref!r} is not a commit.", "Branches and tags move. `git ls-remote URL NAME` gives the hash."
        )
    return DeepSpeed(git=url, ref=ref)


def target_name(value: Any) -> str:
    return _matching(value, r"[A-Za-z0-9][\w.-]{0,63}", "a target name", "cuda-12 (it becomes an image tag)")


def image_name(value: Any) -> str:
    example = "my-project: lower-case letters and digits, with . _ - or / between them, and no tag"
    return _matching(value, IMAGE_NAME, "a name for images", example)


def image(value: Any) -> str:
    return str(Reference.parse(_matching(value, _IMAGE, "an image name", "docker.io/library/debian:bookworm-slim")))


def toolchain(value: Any) -> str:
    return _matching(value, "(?i)wheels|base", "a toolchain", "wheels or base").lower()


def torch_index(value: Any) -> str:
    example = "cpu, cu126, rocm7.2, pypi or base; a mirror's URL goes in OPBAKE_TORCH_MIRROR"
    return _matching(value, r"[A-Za-z][A-Za-z0-9.]*", "a channel of torch's index", example).lower()


def system_package(value: Any) -> str:
    return _matching(value, r"[A-Za-z0-9][\w+.:~=-]*", "a system package", "openssh-server")


def boolean(value: Any) -> bool:
    return _matching(value, "(?i)true|false|yes|no|on|off", "true or false", "true").lower() in ("true", "yes", "on")


def module_name(value: Any) -> str:
    return _matching(value, r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*", "a module's name", "kernels._C")


def timeout(value: Any) -> int:
    return parse_duration("timeout", _text(value, "a duration"))


def command(value: Any) -> tuple[str, ...]:
    """Read a shell line, or a list of arguments that no shell reads."""
    arguments = value if isinstance(value, list) else ["sh", "-ec", _text(value, "a command")]
    if not (value and all(isinstance(word, str) and "\0" not in word for word in arguments)):
        raise InvalidValue("run: must be a shell line or a list of arguments.", 'Write it like [python3, -c, "pass"].')
    return tuple(arguments)


def extension_entries(value: Any) -> list[Any]:
    return [entry if isinstance(entry, dict) else {"requirement": entry} for entry in as_list(value)]


def containerfile_entry(value: Any) -> Any:
    if isinstance(value, dict):
        return value
    path = _text(value, "a path, or {file: PATH, context: FOLDER}")
    return {"file": path} if path else None


def one_line(value: Any) -> str:
    text = value.rstrip("\n") if isinstance(value, str) else _text(value or "", "text")
    if printable(text) != text or len(text.splitlines()) > 1:
        raise InvalidValue("A value cannot hold a line break or a control character.", "Write it on one line.")
    return text


def variable_name(value: Any) -> str:
    name = _matching(value, r"[A-Za-z_]\w*", "an environment variable's name", "NCCL_DEBUG")
    if name == "DS_ACCELERATOR":
        raise InvalidValue("DS_ACCELERATOR must match the ops, so opbake sets it.", "Use the accelerator: key.")
    return name


def environment(variables: dict[str, str]) -> dict[str, str]:
    for name, value in variables.items():
        if re.search(rf"\$\{{?{name}\b", value) or (name == "PATH" and "$" in value):
            hint = f"To extend a variable, write ENV {name}=... in a file under containerfile:."
            raise InvalidValue(
                f"Values under env: are literal, so the $ in {name} would not be expanded.", hint, value=name
            )
    if "PATH" in variables and f"{VENV}/bin" not in variables["PATH"].split(":"):
        hint = f"Values are literal, so write it in full: {VENV}/bin:/usr/local/bin:/usr/bin:/bin and your own."
        raise InvalidValue("This PATH would hide the image's Python.", hint, value="PATH")
    return variables


def label_name(value: Any) -> str:
    name = _matching(value, r"[A-Za-z0-9][\w./-]*", "a label's name", "com.example.team")
    if name.startswith(LABEL_PREFIX):
        raise InvalidValue(f"Labels under {LABEL_PREFIX} record what was built.", "Choose another name.")
    return name


def assignments(value: Any) -> Any:
    """Read a mapping, or the list of NAME=VALUE that Compose files use."""
    if isinstance(value, list) and all(isinstance(item, str) and "=" in item for item in value):
        return dict(item.split("=", 1) for item in value)
    return value
