"""Python exceptions that no other signature quotes. `opbake.explain.python.meaning` chooses among these."""

from dataclasses import replace

from opbake.explain.signature import Kind, Signature, at_launch, in_config, in_image

_UNKNOWN = Signature(
    "python-exception",
    (),
    "`{type}` was raised{place}. opbake has no signature for it.",
    "{step}",
    kind=Kind.ERROR,
)
#: The same, where the log shows no other failure.
FINAL_EXCEPTION = replace(_UNKNOWN, id="final-exception")

SIGNATURES = (
    in_config(
        "config-invalid",
        (),
        "DeepSpeed rejects `{setting}` in its config.",
        "Correct `{setting}`. {remedy}",
        kind=Kind.CATCHABLE,
    ),
    in_image(
        "module-missing",
        (),
        "The Python that runs the job does not have `{module}`.",
        "Install `{distribution}` for that Python (under `pip:` in an opbake matrix), unless the module is part of the "
        "code that imports it. Then check PYTHONPATH, or take another release of that code.",
        kind=Kind.CATCHABLE,
    ),
    in_image(
        "version-skew",
        (),
        "This looks like version skew: {caller} uses a part of `{provider}` that the installed version does not have.",
        "If that part is new, upgrade `{provider}`. If it was removed, upgrade {caller} or install an older "
        "`{provider}`.",
        kind=Kind.CATCHABLE,
    ),
    at_launch(
        "module-shadowed",
        (),
        "Python found something other than the whole `{module}` package: a file or folder of that name may hide it, "
        "or it is in an import cycle.",
        "Rename any `{module}.py` or `{module}/` in the working directory and on PYTHONPATH, or else reinstall it.",
        kind=Kind.CATCHABLE,
    ),
    in_image(
        "requirement-unmet",
        (),
        "A package that {raiser} needs is missing or has the wrong version.",
        "{advice}Install, upgrade or downgrade {needed} (under `pip:` in an opbake matrix).",
        kind=Kind.CATCHABLE,
    ),
    in_config(
        "framework-refused",
        (),
        "`{framework}` stopped the run on purpose, for the reason in this message.{about}",
        "{advice}Check {settings} in the config or the script. If another package makes the call, upgrade "
        "`{framework}` and that package.",
        kind=Kind.CATCHABLE,
    ),
    at_launch(
        "launch-refused",
        (),
        "The `{framework}` launcher refused to start the job, for the reason in this message.",
        "{advice}Correct the launcher's options, its config or the hostfile.",
        kind=Kind.CATCHABLE,
    ),
    Signature(
        "wrapped-exception",
        (),
        "An import or another process failed, and this exception only passes that on.",
        "Find the original exception above or below this line. For an import, run it alone with `python -c`.",
        kind=Kind.ECHO,
    ),
    _UNKNOWN,
)
