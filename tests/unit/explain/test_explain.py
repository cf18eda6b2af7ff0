"""Reading logs in every form, folding what they say, and showing it."""

import bz2
import gzip
import io
import json
import lzma
import subprocess
import tracemalloc
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from rich.console import Console

from opbake.cli.output.causes import print_causes
from opbake.explain import Cause, explain_file, explain_stream
from opbake.explain.log_text import BLOCK_BYTES, zstd
from opbake.explain.markdown import causes_markdown
from opbake.explain.scanner import REACH
from opbake.explain.searches import MAX_MATCHES
from opbake.explain.window import MARGIN
from tests.support.cli import COMMAND, opbake

STEP = "step 12 of 900 took 0.41 s\n"
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.\n"
TIMEOUT = "Watchdog caught collective operation timeout: WorkNCCL(SeqNum=7)\n"
EXIT = "failed (exitcode: 1) local_rank: 2 (pid: 40)\n"
HEADER = "ops.cu:3:10: fatal error: cusparse.h: No such file or directory\n"
# In UTF-16, the second character holds the byte of a line feed.
LOG = "r\u010a\u00e9sum\u00e9\n" + STEP + OOM + EXIT
FAR = STEP * (2 * REACH // len(STEP))

FORMS = {
    "UTF-8 with a mark": LOG.encode("utf-8-sig"),
    "UTF-16 with a mark": LOG.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16-LE": LOG.encode("utf-16-le"),
    "UTF-16-BE": LOG.encode("utf-16-be"),
    "UTF-16 cut inside a character": LOG.encode("utf-16")[:-1],
    "UTF-16 appended to UTF-8": (STEP * 2).replace("s", "s" * 300).encode() + OOM.encode("utf-16-le"),
    "UTF-32": LOG.encode("utf-32"),
    "CR alone": LOG.replace("\n", "\r").encode(),
    "progress bars": LOG.replace("step", " 10%|#  |\r 90%|###|\rstep").replace("torch", "99%\rtorch").encode(),
    "invalid bytes": b"\xff\xc3\x80\x80" + LOG.encode("cp1252", "replace"),
    "zeros from log rotation": bytes(9000) + LOG.encode(),
    "no-break spaces": LOG.replace(" ", "\u00a0").encode(),
    "colour inside the message": LOG.replace("CUDA out", "\x1b[01;31m\x1b[KCUDA\x1b[m\x1b[K out").encode(),
    "colour spelt out": LOG.replace("CUDA out", r"\u001b[1mCUDA^[[0m out").encode(),
    "gzip": gzip.compress(LOG.encode()),
    "gzip in two members": gzip.compress(LOG.encode()[:70]) + gzip.compress(LOG.encode()[70:]),
    "UTF-16 in gzip": gzip.compress(LOG.encode("utf-16")),
    "bzip2": bz2.compress(LOG.encode()),
    "xz": lzma.compress(LOG.encode()),
    "zstd": zstd.compress(LOG.encode()),
}


def explain(log):
    return explain_stream(io.BytesIO(log.encode() if isinstance(log, str) else log)).causes


def outline(log):
    return [(cause.id, [each.id for each in cause.follow_ons]) for cause in explain(log)]


def piped(data, *options):
    return subprocess.run([*COMMAND, "explain", "-", *options], input=data, capture_output=True, check=False)


@pytest.mark.parametrize("data", FORMS.values(), ids=FORMS)
def test_every_form_of_a_log_gives_the_same_cause(data, tmp_path):
    (tmp_path / "misnamed.gz").write_bytes(data)
    [cause] = explain_file(tmp_path / "misnamed.gz")
    assert (cause.id, cause.line, cause.evidence) == ("device-out-of-memory", 3, OOM.strip())


@pytest.mark.parametrize("form", ["UTF-16-BE", "UTF-16 in gzip", "invalid bytes", "zstd"])
def test_standard_input_takes_those_forms_too(form):
    done = piped(FORMS[form], "--json")
    assert done.returncode == 0
    assert [(each["id"], each["line"]) for each in json.loads(done.stdout)["causes"]] == [("device-out-of-memory", 3)]


@pytest.mark.parametrize("edge", [BLOCK_BYTES - MARGIN, BLOCK_BYTES])
def test_a_message_is_found_once_wherever_the_blocks_are_cut(edge):
    line = HEADER.replace("fatal error: ", "\x1b[01;31mfatal error: \x1b[m").encode()
    for shift in range(-20, len(line) + 20, 3):
        lines, rest = divmod(edge - shift, len(STEP))
        [cause] = explain(STEP.encode() * lines + b"." * rest + line + STEP.encode() * 1000)
        assert (cause.id, cause.line, cause.count) == ("missing-cuda-header", lines + 1, 1)
        assert cause.evidence == "." * rest + HEADER.strip()


def test_one_enormous_line_takes_little_memory_and_gives_short_evidence():
    packed = gzip.compress(b"x" * 1_000_000) * 30 + gzip.compress(OOM.strip().encode() + b"y" * 1_000_000)
    tracemalloc.start()
    [cause] = explain(packed)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 10_000_000
    assert (cause.line, len(cause.evidence)) == (1, 500)
    assert OOM.strip() in cause.evidence


@given(st.binary(max_size=300), st.text(max_size=700), st.text(max_size=700))
def test_whatever_surrounds_a_message_its_evidence_is_short_and_printable(noise, before, after):
    [cause] = explain(STEP.encode() * 40 + noise + f"{before} [ ] {HEADER.strip()} {after}".encode())
    assert len(cause.evidence) <= 500
    assert cause.evidence.isprintable()
    assert "fatal error: cusparse.h: No such file" in cause.evidence


def test_repeats_and_follow_on_errors_fold_under_the_root():
    ranks = "".join(f"[rank{rank}]: {OOM}" for rank in (5, 0, 1, 2))
    [cause] = explain(f"[rank7]: {TIMEOUT}{ranks}{EXIT}")
    assert (cause.id, cause.line, cause.count, cause.ranks) == ("device-out-of-memory", 2, 4, (0, 1, 2, 5))
    follow_ons = [(each.id, each.line, each.ranks) for each in cause.follow_ons]
    assert follow_ons == [("collective-timeout", 1, (7,)), ("rank-failed", 6, (2,))]


@pytest.mark.parametrize("prefix", ["[rank3]: ", "[default3]:", " 3: ", "[1,3]<stderr>:", "[PG ID 0 Rank 3] "])
def test_each_launchers_prefix_names_the_rank(prefix):
    assert explain(STEP + prefix + OOM)[0].ranks == (3,)


def test_unrelated_causes_each_stand_with_their_own_follow_ons():
    log = HEADER + "ninja: build stopped: subcommand failed.\n" + OOM + EXIT
    assert outline(log) == [("missing-cuda-header", ["build-failed"]), ("device-out-of-memory", ["rank-failed"])]


def test_a_symptom_long_after_a_cause_is_not_put_down_to_it():
    assert outline(OOM + FAR + TIMEOUT + EXIT) == [
        ("device-out-of-memory", []),
        ("collective-timeout", ["rank-failed"]),
    ]


def test_an_exception_that_the_run_survived_is_not_the_root():
    assert outline("OSError: busy\n" + FAR + TIMEOUT) == [("collective-timeout", [])]
    [cause] = explain("OSError: busy\n" + FAR + "KeyError: 'x'\n" + EXIT)
    assert (cause.id, cause.evidence) == ("python-exception", "KeyError: 'x'")


def test_a_warning_does_not_take_the_blame_for_what_a_cause_explains():
    warning = "optimum-habana v1 has been validated for SynapseAI v1.20.0 but the driver version is v1.21.0\n"
    assert outline(warning + OOM + "Segmentation fault (core dumped)\n") == [
        ("device-out-of-memory", ["segmentation-fault"])
    ]


def test_a_symptom_is_called_one_and_a_cause_is_not():
    [symptom], [cause] = explain(TIMEOUT), explain(HEADER)
    assert symptom.symptom
    assert "symptom" in symptom.cause
    assert "only the messenger" in symptom.cause
    assert not cause.symptom
    assert "`cusparse.h`" in cause.cause


def test_counting_stops_but_the_search_for_other_failures_does_not():
    [cause] = explain(TIMEOUT * (MAX_MATCHES + 5) + OOM)
    assert (cause.id, cause.line) == ("device-out-of-memory", MAX_MATCHES + 6)
    assert [(each.count, each.counted_all) for each in cause.follow_ons] == [(MAX_MATCHES, False)]


def test_a_flood_of_harmless_matches_does_not_hide_a_real_one():
    symbol = "a.so: undefined symbol: _ZN3c105ErrorD1Ev\n"
    [cause] = explain(f"UserWarning: no images: {symbol}" * (MAX_MATCHES + 5) + f"ImportError: {symbol}")
    assert (cause.id, cause.line) == ("torch-abi-mismatch", MAX_MATCHES + 6)


def test_a_build_that_opbake_refused_is_explained_in_the_refusals_words():
    refusal = {"code": "op-skipped", "message": 'No "gds" in {this} caf\u00e9.\nSorry.', "fix": "Remove it."}
    [cause] = explain(f"[opbake:error] {json.dumps(refusal)}\n[opbake:failed]\n")
    assert (cause.cause, cause.fix) == ('No "gds" in {this} caf\u00e9. Sorry.', "Remove it.")


def test_evidence_leaves_out_the_password_of_an_index():
    [cause] = explain("error: Failed to fetch: `https://me:hunter2@mirror.example/simple/`\n")
    assert cause.evidence == "error: Failed to fetch: `https://***@mirror.example/simple/`"


def test_json_has_the_promised_keys(tmp_path):
    (tmp_path / "job.log").write_text(STEP + OOM + EXIT)
    ran = opbake("explain", tmp_path / "job.log", "--json")
    [cause] = ran.json["causes"]
    assert (ran.status, ran.json["schema"], ran.json["complete"]) == (0, 1, True)
    assert (cause["id"], cause["line"], cause["evidence"]) == ("device-out-of-memory", 2, OOM.strip())
    assert cause["cause"] == "The device ran out of memory."
    assert "micro batch" in cause["fix"]
    assert cause["follow_ons"] == [{"id": "rank-failed", "line": 3, "evidence": EXIT.strip(), "count": 1, "ranks": [2]}]


@pytest.mark.parametrize("log", [b"", STEP.encode()])
def test_a_healthy_log_exits_0_with_no_cause(log):
    done = piped(log)
    assert (done.returncode, done.stdout) == (0, b"No known failure in this log.\n")
    assert json.loads(piped(log, "--json").stdout)["causes"] == []


def test_a_cut_off_archive_is_explained_as_far_as_it_goes():
    done = piped(gzip.compress((OOM + "".join(f"step {n}\n" for n in range(5000))).encode())[:2000], "--json")
    report = json.loads(done.stdout)
    assert (done.returncode, report["complete"], report["causes"][0]["id"]) == (0, False, "device-out-of-memory")
    assert b"damaged" in done.stderr


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress, zstd.compress])
def test_a_log_that_is_cut_off_anywhere_is_never_called_complete(compress):
    first, second = compress(OOM.encode()), compress(STEP.encode())
    for length in range(6, len(first + second) + 1):
        explanation = explain_stream(io.BytesIO((first + second)[:length]))
        assert bool(explanation.damage) == (length not in (len(first), len(first + second))), length
        assert explanation.causes or length < len(first), length


@pytest.mark.parametrize(
    ("name", "said"), [("absent.log", "No such file"), (".", "Is a directory"), ("logs.zip", "unzip -p")]
)
def test_what_is_not_a_log_is_bad_input(name, said, tmp_path):
    with zipfile.ZipFile(tmp_path / "logs.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("job.log", OOM)
    ran = opbake("explain", tmp_path / name, "--json")
    assert (ran.status, ran.json["ok"]) == (2, False)
    assert said in ran.stderr


def test_markdown_and_json_exclude_each_other():
    assert opbake("explain", "-", "--json", "--markdown").status == 2


def test_the_terminal_shows_the_root_its_ranks_and_what_followed():
    log = "".join(f"[rank{rank}]: {OOM}" for rank in (0, 1, 2, 5)) + EXIT
    lines = piped(log.encode()).stdout.decode().splitlines()
    assert lines[:2] == ["root cause: device-out-of-memory (line 1; 4 times; ranks 0-2, 5)", f"  > [rank0]: {OOM[:-1]}"]
    assert lines[-1] == "    rank-failed (line 5; rank 2)"
    assert piped(log.encode(), "--markdown").stdout.startswith(b"**Root cause: `device-out-of-memory`** (line 1;")


def test_log_text_stays_text_in_a_terminal():
    log = f"\x1b]0;title\x07\x1b[2J\x9b\u202e[bold red]:smile:[/nothing]\x08 {OOM}"
    console = Console(file=io.StringIO(), width=1000)
    print_causes(console, explain(log))
    assert f"  > [bold red]:smile:[/nothing] {OOM}" in console.file.getvalue()


MARKUP = st.lists(
    st.sampled_from(["`", "```", "\\", "\n", " ", "# ", "<img src=x>", "[a](b)", "![a](b)", "*a*", "_a_", "~~a~~", "a"])
).map("".join)


@given(MARKUP, MARKUP, MARKUP)
def test_log_text_stays_text_in_markdown(evidence, cause, fix):
    markdown = causes_markdown([Cause("some-id", 1, evidence, cause, fix)])
    blocks = MarkdownIt("commonmark").enable("strikethrough").parse(markdown)
    paragraph = ["paragraph_open", "inline", "paragraph_close"]
    assert [block.type for block in blocks] == [*paragraph, "fence", *paragraph, *paragraph]
    assert blocks[3].content.split() == evidence.split()
    for prose in (blocks[5], blocks[8]):
        marked_up = [each.type for each in prose.children if each.type not in ("text", "code_inline")]
        assert marked_up == ["strong_open", "strong_close"]
