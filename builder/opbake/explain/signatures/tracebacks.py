"""Python exceptions that no other signature quotes. `opbake.explain.python.meaning` chooses among these."""

from dataclasses import replace

from opbake.explain.signature import Kind, Signature, Where

_UNKNOWN = Signature(
    "python-exception",
    Kind.ERROR,
    (),
    "`{type}` was raised{place}{callers}. opbake has no signature for it.",
    "{step} `opbake verify IMAGE` shows whether the image is sound apart from your code.",
)
#: The same, where the log shows no other failure.
FINAL_EXCEPTION = replace(_UNKNOWN, id="final-exception")

SIGNATURES = (
    Signature(
        "config-invalid",
        Kind.CATCHABLE,
        (),
        "DeepSpeed rejects `{setting}` in its config.",
        "Correct `{setting}`. {remedy} `opbake verify IMAGE --config FILE` checks a config before you train.",
        Where.CONFIG,
    ),
    Signature(
        "module-missing",
        Kind.CATCHABLE,
        (),
        "The Python that runs the job does not have `{module}`.",
        "Install `{distribution}` for that Python, on every node (under `pip:` in an opbake matrix, where the "
        "`packages` check imports it). If it is your own module, check PYTHONPATH.",
        Where.IMAGE,
    ),
    Signature(
        "version-skew",
        Kind.CATCHABLE,
        (),
        "This looks like version skew: {caller} uses a part of `{provider}` that the installed version does not have.",
        "If that part is new, upgrade `{provider}`. If it was removed, upgrade {caller} or install an older "
        "`{provider}`. `pip check`, and the `packages` and `frameworks` checks of `opbake verify`, find many such "
        "pairs.",
        Where.IMAGE,
    ),
    Signature(
        "module-shadowed",
        Kind.CATCHABLE,
        (),
        "Python found something other than the whole `{module}` package: a file or folder of that name may hide it, "
        "or it is in an import cycle.",
        "Rename any `{module}.py` or `{module}/` in the working directory and on PYTHONPATH. If there is none, "
        "reinstall `{module}` in the release that matches this torch.",
        Where.LAUNCH,
    ),
    Signature(
        "requirement-unmet",
        Kind.CATCHABLE,
        (),
        "A package that {raiser} needs is missing or has the wrong version.",
        "{advice}Install, upgrade or downgrade {needed} (under `pip:` in an opbake matrix). The `packages` check "
        "of `opbake verify` finds unmet requirements.",
        Where.IMAGE,
    ),
    Signature(
        "framework-refused",
        Kind.CATCHABLE,
        (),
        "`{framework}` stopped the run on purpose, for the reason in this message.{about}",
        "{advice}Change {settings} in the config or the script; `opbake verify IMAGE --config FILE` checks a config. "
        "If another package makes the call, upgrade `{framework}` and that package.",
        Where.CONFIG,
    ),
    Signature(
        "launch-refused",
        Kind.CATCHABLE,
        (),
        "The `{framework}` launcher refused to start the job, for the reason in this message.",
        "{advice}Correct the launcher's options, its config or the hostfile.",
        Where.LAUNCH,
    ),
    Signature(
        "wrapped-exception",
        Kind.ECHO,
        (),
        "An import or another process failed, and this exception only passes that on.",
        "Find the original exception above or below this line. For an import, run it alone with `python -c`.",
    ),
    _UNKNOWN,
)
