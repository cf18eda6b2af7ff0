"""Hiding the tokens and passwords in a quoted piece of log, which is meant for pasting into a ticket."""

import re

MASK = b"\0"
"""Stands for one hidden byte. A log has none of these once it is read."""

_VALUE = r"""(?P<secret>(?<=")[^"\\\n]+|(?<=')[^'\\\n]+|[^\s'"`\\,;&)\]}][^\s'"`\\,&]*)"""
_QUOTE = r"""(?:\\?['"])?"""
_ASSIGNED = rf"{_QUOTE}\]?[ \t]{{0,40}}[=:][ \t]{{0,40}}{_QUOTE}"
# A small number, a switch, a placeholder, or the next words of a sentence.
_NO_SECRET = r"""(?!(?:\d{1,5}|(?i:true|false|none|null))(?![\w-])|<|\$\{?[A-Z_]+\b|(?<![='"])[a-z]+ [a-z])"""
_IN_CAPITALS = (
    r"(?:TOKEN|SECRETS?|PASS(?:WORD|WD|PHRASE)|CREDENTIALS?|APIKEY|_(?:KEY|PASS|PWD|PAT|AUTH))"
    r"(?:_[A-Z\d_]+)?(?<!_FILE)(?<!_PATH)"
)
# A tokenizer's settings have such names too.
_OF_A_MODEL = "".join(f"(?<!{kind}_)" for kind in ("pad", "eos", "bos", "unk", "sep", "cls", "mask", "image", "per"))
_IN_ANY_CASE = (
    rf"(?i:{_OF_A_MODEL}(?<!unexpected )(?<!invalid )token|secret|passw(?:or)?d|credential|signature(?==)"
    r"|(?<=[?&])(?:sig|key)|(?:api|access|secret|private|account|wandb)[-_]?key(?:_id)?)"
)
_KNOWN_SHAPES = (
    r"(?:hf_|api_org_|gh[pousr]_)[A-Za-z\d]{20,}|(?:AKIA|ASIA)[A-Z\d]{16}|eyJ[\w-]{10,}\.[\w.-]{20,}"
    r"|(?:github_pat_|glpat-|sk-|xox[a-z]-|pypi-Ag|nvapi-|wandb_v1_|AIza|ya29\.)[\w-]{20,}"
)
_PATTERNS = [
    re.compile(pattern.encode())
    for pattern in (
        r"://(?P<secret>[^/\s]+)@",
        rf"(?:{_IN_CAPITALS}|{_IN_ANY_CASE}){_ASSIGNED}{_NO_SECRET}{_VALUE}",
        # An option and its value, on a command line or in Python's list of arguments.
        rf"--[\w-]{{0,40}}{_IN_ANY_CASE}(?:{_QUOTE},)?[ \t]+{_QUOTE}(?!-){_NO_SECRET}{_VALUE}",
        rf"(?:\bBearer|(?i:authorization){_ASSIGNED}\w+|wandb login(?: --\w+)*) +(?!-){_NO_SECRET}{_VALUE}",
        r"\blogin \S+\s+password (?P<secret>\S+)",
        rf"(?<![A-Za-z\d])(?P<secret>{_KNOWN_SHAPES})",
    )
]


def masked(text: bytes) -> bytes:
    """Overwrite each secret with `MASK`. The length stays, so that positions in the text still hold."""
    result = bytearray(text)
    for pattern in _PATTERNS:
        for match in pattern.finditer(text):
            start, end = match.span("secret")
            result[start:end] = MASK * (end - start)
    return bytes(result)
