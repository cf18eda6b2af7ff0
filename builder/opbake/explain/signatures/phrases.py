"""Wordings and surroundings that several signatures share."""

import re

# Where the newlines are gone, a line ends at what begins the next.
IN_LINE = r"(?:(?!\[rank\d|\[\d{4}-|Traceback |File \x22)[^\r\n])"
#: Libraries quote the error of an optional import in a warning, and carry on.
IN_A_WARNING = "|".join(f"{mark}{IN_LINE}{{0,400}}" for mark in ("Warning:", "warning:", "WARN", r"INFO\b"))
AFTER_A_DEVICE_ERROR = ("device-error", "math-library-error", "nccl-error")
#: Python prints what a finalizer or an exit handler raises, and carries on.
IGNORED = f"Exception ignored(?:(?!Error: ).)*|--- Logging error(?:(?!Error: ).)*|{IN_A_WARNING}"


def header_not_found(header: str) -> tuple[str, ...]:
    """List how gcc, clang, nvcc's own front end and MSVC report a missing header."""
    return (
        f"fatal error: {header}: No such file",
        f"fatal error: '{header}' file not found",
        f'cannot open source file "{header}"',
        f"Cannot open include file: '{header}'",
    )


def program_not_found(*programs: str) -> tuple[str, ...]:
    """List how tools report a missing program. Scripts probe for programs, so a shell needs an error to follow."""
    folder = r"{:(?:[\w/.+-]{0,200}[/-])?}"
    then_fails = r"{:(?=\s{0,9}\Z|[\s\S]{0,400}?(?:ninja: build stopped|[Ee]rror:|ERROR|FAILED|\*\*\*))}"
    messages: list[str] = []
    for name in programs:
        whole_name = rf"{name}{{:(?<![\w.]{re.escape(name)})}}"
        messages += (
            f"No such file or directory: '{folder}{name}'",
            f"command '{folder}{name}' failed: No such file",
            f"unable to execute '{folder}{name}': No such file",
            f"{whole_name}: not found{then_fails}",
            f"{whole_name}: command not found{then_fails}",
            f"{whole_name}: No such file or directory{then_fails}",
        )
    return tuple(messages)


def death_by(number: int, name: str, description: str) -> tuple[str, ...]:
    """List how launchers, the soak, Python, shells, MPI, UCX and Slurm report a death by one signal."""
    return (
        rf"exits with return code = -{number}{{:(?!\d)}}",
        rf"(exitcode: -{number})",
        rf"exit code{{::?}} {128 + number}{{:(?!\d)}}",
        # A launcher that exits with its rank's -N gives 256 - N.
        rf"exit status {{:(?:{128 + number}|{256 - number})(?!\d)}}",
        rf"exited with code {128 + number}{{:(?!\d)}}",
        f"Signal {number} ({name}) received",
        f"terminated with signal {name}",
        f" failed first, {{...}}: {{...}} {name}",
        f"died with <Signals.{name}:",
        f"Caught signal {number} ({description}",
        f"exited on signal {number} ({description}",
        f"is killed by signal: {description}",
        f"Fatal Python error: {description}",
        f"{description} (core dumped)",
        rf": line {{:\d+: +\d+}} {description}",
        f"srun: error: {{...}}: {description}",
        rf"{description}{{:(?:(?<![^\n]{description})|(?<=[\d\]Z] {description}))(?=\r?\n|\Z)}}",
    )
