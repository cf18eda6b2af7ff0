import pytest

from opbake.cli.output.progress import Progress
from opbake.guest.protocol import COMPILED_MARK
from opbake.pipeline.log import BuildLog


@pytest.fixture
def first_error(tmp_path):
    def read(*lines):
        with BuildLog(tmp_path / "build.log", Progress("test"), str) as log:
            for line in lines:
                log.write(line)
            return log.first_error()

    return read


def test_the_compilers_error_is_shown_not_what_follows_from_it(first_error):
    error = first_error(
        "[opbake] installing torch",
        "ERROR: harmless, as this stage went on to succeed",
        "[opbake] compiling",
        "[1/2] c++ -Werror=format-security -c a.cpp",
        "\x1b[1ma.h:7:10: fatal error: b.h: No such file or directory\x1b[0m",
        "ninja: build stopped: subcommand failed.",
        "RuntimeError: Error compiling objects for extension",
        "[opbake:failed]",
        "[opbake] installing extras",
    )
    assert error.message == "a.h:7:10: fatal error: b.h: No such file or directory"
    assert "while compiling" in error.fix


def test_steps_that_run_side_by_side_are_kept_apart(first_error):
    error = first_error(
        "#8 0.1 [opbake] installing extras",
        "#9 0.2 [opbake] compiling",
        "#9 0.3 error: another step's",
        "#8 1.0 error: No solution found",
        "#8 1.0   cause: a needs torch==1",
        "#8 1.1 [opbake:failed]",
    )
    assert error.message == "error: No solution found\n  cause: a needs torch==1"


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("c++: fatal error: Killed signal terminated program cc1plus", "out-of-memory"),
        ("Error: committing container: write /x: no space left on device", "disk-full"),
    ],
)
def test_what_the_machine_lacks_exits_3(first_error, line, code):
    assert (first_error(line).code, first_error(line).exit_code) == (code, 3)


def test_a_secret_that_is_a_common_word_does_not_garble_what_a_step_reports(tmp_path):
    with BuildLog(tmp_path / "log", Progress("test"), lambda line: line.replace("cache", "***")) as log:
        log.write(COMPILED_MARK + '{"files": 3, "cached": 2, "seconds": 1}')
    assert log.compiled == {"files": 3, "cached": 2, "seconds": 1}
    assert "cache" not in (tmp_path / "log").read_text()


def test_an_error_of_an_instruction_that_succeeded_is_not_shown(first_error):
    lines = ("[opbake] compiling", "error: harmless", "STEP 4/5: COPY --from=3f /a /a", "Error: 3f: image not known")
    assert first_error(*lines, "[opbake:failed]").message == "Error: 3f: image not known"
