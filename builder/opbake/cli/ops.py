from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from opbake.cli.options import JsonOption, print_json


def run(
    config: Annotated[Path, Argument(help="A DeepSpeed config, or an Accelerate config.")],
    accel: Annotated[
        str | None, Option(metavar="NAME", help="Also report the ops that this accelerator lacks.")
    ] = None,
    json: JsonOption = False,
) -> int:
    """Say which ops a run needs, and which setting asks for each."""
    from opbake.cli.output.terminal import plain_console, print_checks, print_table
    from opbake.matrix.configs import read_needed_ops, with_implied
    from opbake.model.accelerators import find_accelerator
    from opbake.verify.rules.configs import checks_on
    from opbake.verify.verdict import Verdict

    needs = read_needed_ops(config)
    verdict = Verdict({}, ())
    if accel:
        accelerator = find_accelerator(accel)
        needs = with_implied(needs, accelerator)
        verdict = Verdict({}, tuple(checks_on(needs, accelerator)))
    reasons = {need.op: need.because for need in needs.every}
    console = plain_console()
    if json:
        found = {"ops": needs.certain, "maybe": needs.maybe, "reasons": reasons}
        error = {"error": verdict.error.as_json()} if verdict.error else {}
        print_json({"ok": verdict.ok, **found, "checks": verdict.as_json()["checks"], **error})
    elif reasons:
        rows = [(op, "yes" if op in needs.certain else "maybe", reasons[op]) for op in needs.certain + needs.maybe]
        print_table(console, ("op", "needed", "because"), rows)
        print_checks(console, verdict.checks)
    else:
        console.print(f"{config} needs no op{'' if needs.uses_deepspeed else ': it does not use DeepSpeed'}.")
    return 0 if verdict.ok else 1
