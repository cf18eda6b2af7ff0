from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from packaging.version import InvalidVersion, Version
from typer import Argument, Option

from opbake.cli.options import JsonOption, print_json
from opbake.model.errors import BadInput


def run(
    config: Annotated[Path, Argument(help="A DeepSpeed config, an Accelerate config, or a recipe that names one.")],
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
    from opbake.matrix.configs import with_implied
    from opbake.model.accelerators import find_accelerator
    from opbake.verify.rules.config_checks import NEWEST, judge_config
    from opbake.verify.training_config import TrainingConfig
    from opbake.verify.verdict import Verdict

    release = _release(deepspeed) if deepspeed else NEWEST
    accelerator = find_accelerator(accel) if accel else None
    training = TrainingConfig.read(config)
    needs = with_implied(training.needs, accelerator) if accelerator else training.needs
    verdict = Verdict({}, tuple(judge_config(training, accelerator, release)))
    reasons = {need.op: need.because for need in needs.every}
    if json:
        found = {"ops": needs.certain, "maybe": needs.maybe, "reasons": reasons}
        error = {"error": verdict.error.as_json()} if verdict.error else {}
        print_json({"ok": verdict.ok, **found, "checks": list(map(asdict, verdict.checks)), **error})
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
