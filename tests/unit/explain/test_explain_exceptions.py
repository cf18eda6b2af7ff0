"""What is read from tracebacks and clues, with no signature for the message."""

import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opbake.explain import explain_stream
from opbake.explain.searches import MAX_MATCHES
from tests.support.cli import opbake

EXIT = "failed (exitcode: 1) local_rank: 0 (pid: 40)\n"
TRAINS = "{'loss': 2.5}\n{'loss': 2.4}\n"
CHAINS = (
    "\nThe above exception was the direct cause of the following exception:\n\n",
    "\nDuring handling of the above exception, another exception occurred:\n\n",
)


def traceback(last, *files, source="call()", root="/v/lib/python3.11/site-packages"):
    """A file that does not start with a slash is in an installed package."""
    paths = [file if file.startswith("/") else f"{root}/{file}" for file in files]
    lines = [*("call()" for _ in paths[1:]), source]
    frames = "".join(f'  File "{path}", line 7, in run\n    {line}\n' for path, line in zip(paths, lines, strict=True))
    return f"Traceback (most recent call last):\n{frames}{last}\n"


def causes(log):
    return explain_stream(io.BytesIO(log.encode())).causes


def prefixed(prefix, log):
    return "".join(prefix + line for line in log.splitlines(keepends=True))


@pytest.mark.parametrize("prefix", ["", "[rank3]: ", "#9 12.40 ", "node-2: "])
@pytest.mark.parametrize(
    ("last", "line", "ending"),
    [
        ("RuntimeError: \n\n    The tiles do not fit.\n    Use fewer.", 6, "The tiles do not fit. Use fewer."),
        ("ValueError: These differ:\n- rate\n- size\nthe job ends", 4, "These differ: - rate - size"),
        ("AssertionError", 4, "AssertionError"),
        ("tiles.errors.NoRoom: 3 left", 4, "tiles.errors.NoRoom: 3 left"),
    ],
)
def test_an_exception_is_read_whole_whatever_it_is_called(prefix, last, line, ending):
    [cause] = causes(prefixed(prefix, traceback(last, "tiles/fit.py")))
    assert (cause.id, cause.line) == ("final-exception", line)
    assert cause.evidence.endswith(ending)


def test_an_unknown_exception_names_its_package_and_guesses_no_cause():
    error = "PermissionError: [Errno 13] Permission denied: '/data/set.lock'"
    [cause] = causes(traceback(error, "/job/fit.py", "datasets/builder.py", "/usr/lib/python3.11/os.py") + "+ exit 1\n")
    assert (cause.evidence, cause.where, cause.symptom) == (error, None, True)
    assert cause.cause.startswith("`PermissionError` was raised in `datasets`.")
    assert "line 7 of `/job/fit.py`" in cause.fix


@pytest.mark.parametrize("chain", CHAINS)
def test_the_inner_error_of_a_chain_comes_first(chain):
    outer = traceback("ValueError: Cannot load the config.", "transformers/auto.py", source="raise ValueError(text)")
    [cause] = causes(traceback("OSError: the disk is asleep", "tiles/io.py") + chain + outer + EXIT)
    assert (cause.id, cause.evidence) == ("python-exception", "OSError: the disk is asleep")


def test_a_lookup_that_a_library_catches_is_not_the_inner_error():
    outer = traceback("ValueError: There is no scheduler 'warm'.", "deepspeed/lr.py", source="raise ValueError(text)")
    [cause] = causes(traceback("KeyError: 'warm'", "deepspeed/lr.py") + CHAINS[1] + outer)
    assert cause.id == "framework-refused"


def test_a_worker_or_a_lazy_import_only_passes_its_error_on():
    worker = traceback("IndexError: Caught IndexError in DataLoader worker process 0.", "torch/_utils.py")
    [cause] = causes(worker + "Original " + traceback("IndexError: no row 9", "/job/rows.py"))
    assert cause.evidence == "IndexError: no row 9"
    lazy = "RuntimeError: Failed to import transformers.trainer because of the following error (look up to see its "
    [cause] = causes(traceback(lazy + "traceback):\nNo module named 'regex'", "transformers/utils/import_utils.py"))
    assert (cause.id, cause.line) == ("module-missing", 5)


@pytest.mark.parametrize(
    ("last", "files", "caller", "provider"),
    [
        ("AttributeError: module 'triton.language' has no attribute 'dot2'", ["liger/k.py"], "`liger`", "triton"),
        ("AttributeError: `np.float_` was removed in the NumPy 2.0 release.", ["wandb/a.py"], "`wandb`", "numpy"),
        ("ImportError: cannot import name 'Mapping' from 'collections'", ["old/a.py"], "`old`", "Python"),
        (
            "TypeError: Trainer.__init__() got an unexpected keyword argument 'tokenizer'",
            ["/job/fit.py", "trl/sft.py", "transformers/utils/deprecation.py"],
            "`trl`",
            "transformers",
        ),
        (
            "TypeError: TrainingArguments.__init__() got an unexpected keyword argument 'evaluation_strategy'",
            ["/job/fit.py"],
            "the calling code",
            "transformers",
        ),
        ("TypeError: pack() takes 2 positional arguments but 3 were given", ["a/x.py", "b/y.py"], "`a`", "b"),
    ],
)
def test_version_skew_names_both_sides(last, files, caller, provider):
    [cause] = causes(traceback(last, *files))
    assert (cause.id, cause.where) == ("version-skew", "image")
    assert f"{caller} uses a part of `{provider}`" in cause.cause


@pytest.mark.parametrize(
    ("last", "files"),
    [
        ("AttributeError: 'NoneType' object has no attribute 'shape'", ["trl/a.py", "transformers/b.py"]),
        ("ImportError: cannot import name 'rows' from 'data' (/job/data.py)", ["/job/fit.py"]),
        ("TypeError: score() missing 1 required positional argument: 'x'", ["a/x.py", "b/y.py", "/job/fit.py"]),
        ("RuntimeError: mat1 and mat2 shapes cannot be multiplied", ["transformers/models/llama.py"]),
    ],
)
def test_an_ordinary_bug_is_blamed_on_neither_versions_nor_the_config(last, files):
    assert [(cause.id, cause.where) for cause in causes(traceback(last, *files))] == [("final-exception", None)]


@pytest.mark.parametrize(
    ("last", "files", "package"),
    [
        (
            "ImportError: /v/site-packages/scan_cuda.so: undefined symbol: _ZN3c104cuda3setEi",
            ["mamba/a.py"],
            "scan_cuda",
        ),
        ("RuntimeError: No such operator audio::decode", ["torch/_ops.py"], "audio"),
        ("OSError: libcudart.so.12: cannot open shared object file", ["audio/load.py", "torch/_ops.py"], "audio"),
    ],
)
def test_compiled_code_for_another_stack_is_named(last, files, package):
    [cause] = causes(traceback(last, *files))
    assert f"`{package}`" in cause.cause
    assert f"`{package}`" in cause.fix


def test_a_frameworks_refusal_names_the_key_and_repeats_its_advice():
    error = "ValueError: No weights, as `stage3_gather_16bit_weights_on_model_save` is off. Please switch it on."
    [cause] = causes(traceback(error, "accelerate/accelerator.py", source="raise ValueError("))
    assert (cause.id, cause.where, cause.symptom) == ("framework-refused", "config", False)
    assert "about `stage3_gather_16bit_weights_on_model_save`" in cause.cause
    assert "Please switch it on." in cause.fix


def test_frames_that_another_rank_wrote_in_between_are_left_out():
    log = prefixed("[rank0]: ", traceback("OSError: late", "tiles/io.py")).splitlines(keepends=True)
    log.insert(-1, '[rank1]:   File "/v/site-packages/other/x.py", line 1, in wait\n')
    assert "raised in `tiles`." in causes("".join(log))[0].cause


@pytest.mark.parametrize("after", [TRAINS, "falling back to eager mode\n" + "a line\n" * 99, "Training completed.\n"])
def test_an_exception_that_the_run_got_past_is_no_cause(after):
    assert causes(traceback("ImportError: cannot import name 'x' from 'peft'", "trl/a.py") + after) == []


def test_a_jobs_farewell_is_no_sign_of_life():
    farewell = "wandb: train/loss 2.1\nwandb: Run finished successfully\nepoch 3 failed\ncleaning up\n"
    farewell += "Epoch 0:   0%|     | 0/9\nsrun: Terminating job step 81.0\nslurmstepd: *** STEP 81.0 CANCELLED\n"
    assert [cause.id for cause in causes(traceback("OSError: late", "tiles/io.py") + farewell)] == ["final-exception"]


def test_the_last_exception_is_found_after_any_number_of_handled_ones():
    log = ("OSError: busy\n" + TRAINS) * (MAX_MATCHES + 5) + TRAINS * 200 + "KeyError: 'x'\n"
    assert [cause.evidence for cause in causes(log)] == ["KeyError: 'x'"]


@pytest.mark.parametrize(
    "last",
    [
        "RuntimeError: Error building extension 'cpu_lion'",
        "subprocess.CalledProcessError: Command '['which', 'c++']' returned non-zero exit status 1.",
        "OSError: CUDA_HOME environment variable is not set.",
    ],
)
def test_an_op_that_failed_to_compile_at_run_time_should_be_precompiled(last):
    files = ("deepspeed/ops/lion/cpu_lion.py", "torch/utils/cpp_extension.py")
    [ours] = causes(traceback(last, *files, root="/opt/opbake/venv/lib/python3.11/site-packages"))
    assert ours.fix.startswith("Add `cpu_lion` under `ops:`")
    assert "gcc" not in ours.fix
    [theirs] = causes(traceback(last, *files))
    assert "`opbake wheel --python PATH --op cpu_lion --install`" in theirs.fix


def test_a_missing_compiler_is_not_blamed_on_an_op_that_was_built():
    built = "Building extension module cpu_adam...\nTime to load cpu_adam op: 30 seconds\n"
    [cause] = causes(built + traceback("RuntimeError: Failed to find C compiler.", "/opt/opbake/venv/triton/build.py"))
    assert "`compiler: true`" in cause.fix
    assert "cpu_adam" not in cause.fix


@pytest.mark.parametrize(("accelerator", "expected"), [("cpu", "trainer-on-cpu"), ("cuda", "batch-size-mismatch")])
def test_trainer_on_cpu_ranks_is_told_its_settings(accelerator, expected):
    error = "AssertionError: Check batch related parameters. train_batch_size is not equal to ... 2 != 2 * 1 * 2"
    log = f"Setting ds_accelerator to {accelerator}\n" + traceback(error, "transformers/trainer.py", "deepspeed/c.py")
    [cause] = causes(log)
    assert cause.id == expected
    assert "`use_cpu=True`" in cause.fix


def test_a_warning_alone_is_shown_as_one(tmp_path):
    log, warning = tmp_path / "job.log", "Unable to open /dev/kfd read-write: Permission denied\n"
    log.write_text(warning + EXIT)
    first = opbake("explain", log, "--json").json["causes"][0]
    assert (first["id"], first["warning"], first["where"]) == ("rocm-device-access", True, "launch")
    assert opbake("explain", log).stdout.startswith("warning: rocm-device-access (line 1)")
    log.write_text(warning + TRAINS)
    report = opbake("explain", log, "--json").json
    assert (report["causes"], [each["id"] for each in report["warnings"]]) == ([], ["rocm-device-access"])


PIECES = st.sampled_from(
    [
        *traceback("ValueError: ", "deepspeed/a.py", "/job/b.py", source="raise X(").splitlines(),
        *(
            "\n",
            "\r",
            " ",
            "[rank1]: ",
            "(",
            "\\",
            "{x}",
            "\x00\u00e9",
            "Exception:",
            "1 validation error for DeepSpeed",
        ),
        *("No module named '", "cannot import name 'a' from 'b'", "ImportError: ", "Please ", "error: "),
    ]
)


@given(st.lists(PIECES, max_size=25).map("".join))
def test_any_scramble_of_a_traceback_gives_printable_json(log):
    for cause in causes(log):
        assert (cause.evidence + cause.cause + cause.fix).isprintable()
        assert json.loads(json.dumps(cause.as_json()))["line"] >= 1
