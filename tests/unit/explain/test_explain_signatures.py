"""Every signature against sample logs.

In `data`, `== id` opens a section and a blank line separates its logs. In a log of several lines, `! ` marks
the root.
"""

import io
import re
from pathlib import Path
from string import Formatter

import pytest

from opbake.explain import explain_stream
from opbake.explain.messages import Digest, Message
from opbake.explain.signature import Kind
from opbake.explain.signatures import SIGNATURES
from opbake.explain.signatures.tracebacks import FINAL_EXCEPTION

DATA = Path(__file__).with_name("data")
IDS = [signature.id for signature in (*SIGNATURES, FINAL_EXCEPTION)]
DRESSES = {
    "plain": "{}\n",
    "BuildKit": "#14 88.31 {}\n",
    "pdsh and CRLF": "node-07: {}\r\n",
    "Actions and colour": "2026-01-09T10:00:01.1234567Z \x1b[1;31m{}\x1b[0m\n",
}
# Either another line than the label's comes first, or the cure was one that the log does not point to.
KNOWN_MISSES = {
    "ssbuild/chatglm_finetuning 175",
    "deepspeedai/DeepSpeed 1816",
    "MakazhanAlpamys/Soup 336",
    "texttron/tevatron 108",
    "deepspeedai/DeepSpeed 533",
    "pytorch/pytorch 35710",
    "NovaSky-AI/SkyRL 1382",
    "deepspeedai/DeepSpeed 2503",
    "OpenGVLab/InternImage 111",
    "bigcode-project/starcoder 96",
    "NVIDIA/nccl-tests 14",
    "interTwin-eu/itwinai 481",
    "ROCm/rccl-tests 16",
    "ROCm/rccl 1728",
    "princeton-ddss/blackfish 366",
    "sylabs/singularity 35",
}


def samples(*files):
    for file in files:
        for section in re.split(r"(?m)^== ", (DATA / file).read_text(encoding="utf-8"))[1:]:
            title, _, logs = section.partition("\n")
            for log in logs.strip("\n").split("\n\n"):
                yield pytest.param(title, log.split("\n"), id=title)


FAILURES = list(samples(*sorted(set(DATA.glob("*.txt")) - {DATA / "healthy.txt"})))


def causes_in(lines, dress):
    log = "".join(dress.format(line.removeprefix("! ")) for line in lines)
    return explain_stream(io.BytesIO(log.encode())).causes


@pytest.mark.parametrize(("expected", "lines"), FAILURES)
def test_the_root_is_found_on_its_line_and_all_else_is_folded(expected, lines):
    root = next((number for number, line in enumerate(lines, 1) if line.startswith("! ")), 1)
    for name, dress in DRESSES.items():
        causes = causes_in(lines, dress)
        assert [(cause.id, cause.line) for cause in causes] == [(expected, root)], name
        assert lines[root - 1].removeprefix("! ").strip() in causes[0].evidence


@pytest.mark.parametrize(("expected", "lines"), FAILURES)
def test_the_root_is_found_with_the_newlines_gone(expected, lines):
    for dress in ("{} ", "{}", "{}\\n"):
        assert [(cause.id, cause.line) for cause in causes_in(lines, dress)] == [(expected, 1)], dress


@pytest.mark.parametrize(("title", "lines"), list(samples(*sorted(DATA.glob("reported/*.txt")))))
def test_a_public_report_gets_its_line_and_useful_advice(title, lines):
    report, _, words = title.partition(": ")
    advice = [root.fix for root in causes_in(lines, "{}\n")[:1] if lines[root.line - 1].startswith("! ")]
    said = "".join(advice).replace("`", "").lower()
    is_useful = any(word in said for word in words.replace("`", "").lower().split("|"))
    assert is_useful == (report not in KNOWN_MISSES)


@pytest.mark.parametrize(("title", "lines"), list(samples("healthy.txt")))
def test_a_healthy_log_has_no_cause(title, lines):
    for dress in (*DRESSES.values(), "{} "):
        assert causes_in(lines, dress) == [], dress


def test_every_signature_has_one_id_and_a_sample():
    assert sorted({sample.id for sample in FAILURES}) == sorted(IDS)


@pytest.mark.parametrize("signature", SIGNATURES, ids=lambda signature: signature.id)
def test_a_signature_is_well_formed(signature):
    used = {name for _, name, _, _ in Formatter().parse(signature.cause + signature.fix) if name}
    for notation in signature.messages:
        assert not notation.startswith("{"), "a message starts with literal text"
        assert used <= {*Message(notation).pattern.groupindex, "package"}, notation
    assert signature.where or signature.kind not in (Kind.CAUSE, Kind.CATCHABLE)
    assert set(signature.explains) <= set(IDS) - {signature.id}


def test_a_message_is_ruled_out_only_by_words_that_it_must_have():
    message = Message("cannot open {name} for reading now")
    assert message.may_be_in(Digest(b"xcannot open a.txt for reading nowhere"))
    assert not message.may_be_in(Digest(b"cannot open a.txt for writing now"))
    assert message.pattern.search(b"cannot\n  open a.txt for reading now")["name"] == b"a.txt"
