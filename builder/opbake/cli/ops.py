from pathlib import Path
from typing import Annotated

from packaging.version import InvalidVersion, Version
from typer import Argument, Option

from opbake.cli.options import JsonOption, print_json
from opbake.model.errors import BadInput


def run(
    config: Annotated[
        Path, Argument(help="A DeepSpeed config, an Accelerate config, or a recipe with a `deepspeed` key.")
    ],
    accel: Annotated[
        str | None, Option(metavar="NAME", help="Also check that this accelerator has the ops that are needed.")
    ] = None,
    deepspeed: Annotated[
        str | None, Option(metavar="VERSION", help="Check the config for this DeepSpeed release. Default: the newest.")
    ] = None,
    json: JsonOption = False,
) -> int:
    """Say which ops a run needs, and which setting asks for each."""
    from opbake.cli.output.terminal import plain_console, print_checks, print_table
    from opbake.matrix.configs import read_needed_ops, with_implied
    from opbake.model.accelerators import find_accelerator
    from opbake.verify.rules.configs import checks_on, flaw_checks
    from opbake.verify.verdict import Verdict

    release = _release(deepspeed) if deepspeed else None
    needs = read_needed_ops(config)
    checks = list(flaw_checks(needs, release))
    if accel:
        accelerator = find_accelerator(accel)
        needs = with_implied(needs, accelerator)
        checks += checks_on(needs, accelerator, release)
    verdict = Verdict({}, tuple(checks))
    reasons = {need.op: need.because for need in needs.every}
    if json:
        found = {"ops": needs.certain, "maybe": needs.maybe, "reasons": reasons}
        error = {"error": verdict.error.as_json()} if verdict.error else {}
        print_json({"ok": verdict.ok, **found, "checks": verdict.as_json()["checks"], **error})
    else:
        console = plain_console()
        rows = [(op, "yes" if op in needs.certain else "maybe", reasons[op]) for op in needs.certain + needs.maybe]
        if rows:
            print_table(console, ("op", "needed", "because"), rows)
        else:
            console.print(f"{config} needs no op{'' if needs.uses_deepspeed else ': it does not use DeepSpeed'}.")
        print_checks(console, verdict.checks)
    return 0 if verdict.ok else 1


def _release(typed: str) -> Version:
    try:
        return Version(typed)
    except InvalidVersion as error:
        raise BadInput("bad-option", f"--deepspeed {typed} is not a version.", "Write one such as 0.18.9.") from error
