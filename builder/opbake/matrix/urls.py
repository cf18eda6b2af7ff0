"""URLs in the matrix and in requirements files. They end up in build contexts and images, so they hold no secret."""

import re
from urllib.parse import parse_qsl, urlsplit

from opbake.model.errors import InvalidValue

_SCHEME = re.compile(r"(git\+)?(https?|file)|git(\+(ssh|git))?|(hg|svn|bzr)\+\w+")
_SECRET_PARAMETER = re.compile(r"token|secret|passw|pwd|auth|credential|jwt|key|sig(nature)?$", re.IGNORECASE)


def check_url(url: str) -> None:
    """Refuse a URL that is malformed or holds credentials. No message repeats it."""
    try:
        parts = urlsplit(url)
        has_user, _ = "@" in parts.netloc, parts.port
    except ValueError:
        hint = "Check its host and port. A password belongs in ~/.netrc, not in the URL."
        raise InvalidValue("The URL's host or port is malformed.", hint) from None
    # The `git` in git+ssh://git@host is only an account's name.
    is_login = has_user and (parts.password is not None or not parts.scheme.endswith("ssh"))
    parameters = [name for part in (parts.query, parts.fragment) for name, _ in parse_qsl(part)]
    if is_login or any(map(_SECRET_PARAMETER.search, parameters)):
        fix = "Take them out of it, and put them in ~/.netrc."
        raise InvalidValue("The URL holds credentials, which would end up in the image.", fix)
    if not _SCHEME.fullmatch(parts.scheme) or not (parts.hostname or parts.scheme.endswith("file")):
        raise InvalidValue("The URL has no known scheme, or no host.", "Start it with https:// or git+https://.")


def without_secrets(text: str) -> str:
    return re.sub(r"(?<=://)\S*@(?=[^@\s]*/)|(?<=://)[^/\s]*@|\?\S*", "", text)
