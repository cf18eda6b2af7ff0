"""Refusing an image into which the team's steps wrote one of the secrets that they were given."""

import json
from collections.abc import Collection, Mapping

from opbake.host.engines import Engine, Image
from opbake.host.engines.layer_search import Match, search_image
from opbake.host.files import write_atomically
from opbake.host.settings import Settings
from opbake.host.settings.netrc import entries_for_build
from opbake.host.settings.passwords import passwords_in
from opbake.host.settings.redaction import HIDDEN
from opbake.model.errors import Failed
from opbake.model.target import Target
from opbake.model.text import first_few
from opbake.pipeline.log import BuildLog

_LAST_OWN_STAGE = "DS_ACCELERATOR="
"""The `final` stage starts by setting this, and the team's steps follow it."""
_REFUSED_LAYERS = "refused-layers.json"
_FIX = (
    "Change the step in {containerfile} so that it stores no login: each RUN already has the machine's indexes and "
    "$NETRC. If a tool writes the file, delete it in the same RUN, as a later step leaves it in the layer. "
    "The refused image stays in the engine's store without a tag; do not share it."
)


def refuse_leaked_secrets(
    engine: Engine, image: Image, target: Target, settings: Settings, hosts: Collection[str], log: BuildLog
) -> None:
    """Search the team's layers for the build's passwords and tokens. `hosts` are those that the build was given."""
    if not target.containerfile:
        return
    sources = _sources_by_text(settings, hosts)
    # The engine may reuse a refused layer after its token has changed, when no search would find the old one.
    record = target.folder / "dist" / target.id / _REFUSED_LAYERS
    refused: dict[str, list[str]] = json.loads(record.read_bytes()) if record.exists() else {}
    if not (sources or refused):
        return
    log.stage("searching your steps' layers for secrets")
    searched = search_image(engine, image.id, sources, after_step=_LAST_OWN_STAGE)
    leaks = []
    for digest, matches in searched.layers.items():
        if matches:
            refused[digest] = [_described(match, sources) for match in matches]
        leaks += refused.get(digest, [])
    metadata = searched.metadata.encode(errors="replace")
    leaks += [_described(Match("its ENV, LABEL or history", text), sources) for text in sources if text in metadata]
    if not leaks:
        return
    record.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(record, json.dumps(refused).encode())
    message = f"Your steps wrote a password or a token into the image: {first_few(list(dict.fromkeys(leaks)), 5)}."
    raise Failed("secret-in-image", message, _FIX.format(containerfile=target.containerfile.path))


def _sources_by_text(settings: Settings, hosts: Collection[str]) -> dict[bytes, str]:
    """Map each text that would prove a leak to the setting that it comes from."""
    netrc = entries_for_build(settings.files.get("netrc"), settings.variables, hosts)
    sources: dict[bytes, str] = {}
    for password in passwords_in(settings.variables, netrc):
        for text in password.telltales:
            sources.setdefault(text.encode(errors="replace"), password.source)
    return sources


def _described(match: Match, sources: Mapping[bytes, str]) -> str:
    """Name a match's file and setting. A file's name can hold a secret too."""
    path = match.path
    for text in sources:
        path = path.replace(text.decode(), HIDDEN)
    return f"{path} (from {sources[match.text]})"
