"""Compiling an extension from an empty cache: `pip wheel --no-build-isolation` with ninja, and opbake."""

import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace

from benchmarks import workshop
from benchmarks.common import STACK, Figure
from opbake.guest.protocol import ExtensionRequest, LocalSource
from opbake.model.packages import Extension
from opbake.pipeline.render.requests import step_requests

# pip could not build these at all with their own standard, and would build them for every arch.
_EVEN_THE_ODDS = "sed -i -e 's/c++17/c++20/' -e 's/+ cc_flag//' setup.py"
# They are kept along with the C++ file: a small and a large kernel of each kind.
_SIX_FILES = "flash_(fwd|fwd_split|bwd)_hdim(64_fp16|128_bf16_causal)_sm80"
_KEEP_SIX_FILES = f"sed -i -E '/\"csrc.flash_attn.src.*cu\",/{{/{_SIX_FILES}/!d}}' setup.py"
# Names are left out, as those in an unnamed namespace hold a hash of the file's path.
_HASH_SASS = """
python3 -m zipfile --extract /opt/opbake/built/*.whl /tmp/wheel
for library in $(find /tmp/wheel -name '*.so'); do cuobjdump --dump-sass $library || true; done 2> /dev/null > /tmp/sass
grep -q 'code for sm_' /tmp/sass
echo "SASS $(grep -E '^ +/\\*' /tmp/sass | sort | sha256sum)"
"""


def _run(name: str, prepare: str, recipe: str) -> tuple[float, str]:
    """Return the seconds that the recipe takes, and a hash of the machine code that it makes."""
    workshop.fill_page_cache()
    timed = f"start=$EPOCHREALTIME; {recipe}; echo TIMED $start $EPOCHREALTIME"
    _, printed = workshop.run(f"cd /opt/opbake/peers/{name}; {prepare}; {timed}; {_HASH_SASS}")
    print(*re.findall(r"^(?:\S+: [\d.]+ s|.* does not compile .*)\n", printed, re.MULTILINE), sep="", file=sys.stderr)
    start, end = re.findall(r"^TIMED (\S+) (\S+)", printed, re.MULTILINE)[0]
    return float(end) - float(start), re.findall(r"^SASS (\w+)", printed, re.MULTILINE)[0]


def _compare(
    name: str, at_least: float | None, archs: Sequence[str] = STACK["archs"], prepare: str = ":"
) -> Iterator[Figure]:
    target = replace(workshop.target_with(["fused_adam"]), archs=tuple(archs), extensions=(Extension(name, name),))
    request = step_requests(target, None, {})[f"extension-{name}"]
    assert isinstance(request, ExtensionRequest)
    assert request.extension
    variables = shlex.join(f"{variable}={value}" for variable, value in request.extension.variables.items())
    request = replace(request, pins={}, local=(LocalSource(name, f"peers/{name}", {}),))
    step = f"cd /opt/opbake; echo {shlex.quote(request.to_json())} > x.json; python3 -u -m guest.steps.extension x.json"
    own, own_sass = _run(name, prepare, step)
    yield Figure(f"{name}: opbake", own, "s")

    pip = f"env {variables} pip wheel --no-build-isolation --no-deps --no-cache-dir --wheel-dir /opt/opbake/built ."
    peer, peer_sass = _run(name, f"{prepare}; {_EVEN_THE_ODDS}; {workshop.PEER_ENVIRONMENT} MAX_JOBS=$(nproc)", pip)
    yield Figure(f"{name}: pip", peer, "s")
    yield Figure(f"{name}: pip / opbake", peer / own, "x", at_least)
    yield Figure(f"{name}: the same SASS", own_sass == peer_sass, "", at_least=1)


def torch_scatter() -> Iterator[Figure]:
    return _compare("torch-scatter", 3)


def local_project() -> Iterator[Figure]:
    return _compare("scale", 3)


def causal_conv1d() -> Iterator[Figure]:
    return _compare("causal-conv1d", 1.5)


def flash_attn() -> Iterator[Figure]:
    return _compare("flash-attn", None, ["9.0"], _KEEP_SIX_FILES)
