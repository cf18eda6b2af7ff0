"""Do the training frameworks, the configs and the team's own checks work in this image?"""

from collections.abc import Iterator

from opbake.model.checks import Finding, failed, passed, skipped, warned
from opbake.model.packages import UserCheck
from opbake.verify.evidence import Evidence

_LAST_LINES, _LAST_CHARACTERS = 15, 1500
_FLOOD_BYTES = 16 << 20


def frameworks(evidence: Evidence) -> Finding | None:
    versions = evidence.facts.frameworks.versions
    if not versions:
        return None
    on_device = evidence.device and evidence.device.frameworks
    facts = on_device or evidence.facts.frameworks
    names = " and ".join(f"{name} {version}" for name, version in versions.items())
    subject = f"{names}, with DeepSpeed {evidence.record.version}"
    if facts.result.status == "skip":
        return skipped(f"Not run: {facts.result}.")
    if facts.result.tried_jit and evidence.expected.packages is None:
        message = f"{subject}: training would compile an op, so it was not tried."
        return warned(message, "Precompile the ops that every run loads.")
    if facts.result.broke and "transformers" not in versions and "transformers" in facts.result.detail:
        message = f"{subject}: Accelerate cannot start DeepSpeed without transformers, which the image lacks."
        if any(config.by_accelerate for config in evidence.expected.configs):
            return failed(message, "Add transformers under pip:.")
        return warned(message, "Add transformers under pip:, unless your script calls deepspeed.initialize itself.")
    if facts.result.broke:
        step = next(reversed(facts.steps), "starting")
        fix = "Choose releases of transformers, accelerate and DeepSpeed that were made for each other."
        return failed(f"{subject}, failed at {step}: {facts.result}", fix)
    done = f"{subject}. These worked: {'; '.join(facts.steps)}."
    if "accelerate" not in versions:
        return passed(f"{done} Trainer and its DeepSpeed integration need accelerate, which the image lacks.")
    if "transformers" not in versions:
        return passed(f"{done} No training step was taken, as that needs transformers.")
    if evidence.accelerator.device_nodes and not on_device:
        return passed(f"{done} No training step was taken, as that needs --device.")
    return passed(done)


def configs(evidence: Evidence) -> Iterator[Finding]:
    deepspeed = f"DeepSpeed {evidence.record.version}"
    for number, config in enumerate(evidence.expected.configs):
        answer = evidence.facts.configs.get(number)
        if config.filled is None:
            yield skipped(f"{config.name} does not use DeepSpeed.")
        elif answer is None:
            yield skipped(f"{config.name} was not parsed, because DeepSpeed does not import.")
        elif not answer.ok:
            reason = " ".join(str(answer).split())
            yield failed(f"{deepspeed} rejects {config.name}: {reason}", "Change the setting that it names.")
        elif not config.has_batch_size:
            message = f"{deepspeed} accepts {config.name} only once it is given a batch size."
            yield warned(message, 'Unless your script adds one, set train_micro_batch_size_per_gpu, if only to "auto".')
        else:
            yield passed(f"{deepspeed} accepts {config.name}.")


def user_checks(evidence: Evidence) -> Iterator[Finding]:
    for check in evidence.expected.checks:
        yield _user_check(evidence, check)


def _user_check(evidence: Evidence, check: UserCheck) -> Finding:
    finished = evidence.user_checks.get(check)
    if finished is None:
        return skipped(f"{check.name}: not run, as it needs the device. {evidence.why_no_device or 'Add --device.'}")
    if finished.ok:
        return passed(f"{check.name}: it exited 0.")
    if not finished.stop_reason:
        ending, fix = f"it exited {finished.status}", "Fix the image or the check."
    elif finished.output_bytes > _FLOOD_BYTES:
        ending = f"it was stopped after {check.timeout} s and {finished.output_bytes >> 20:,} MiB of output"
        fix = "Look for a loop that prints without end, or make the check print less."
    else:
        ending, fix = f"it was stopped, with {finished.stop_reason}", "Raise its timeout:, or find what it waits for."
    output = f"{finished.stdout[-_LAST_CHARACTERS:].decode(errors='replace').rstrip()}\n{finished.stderr}"
    last_lines = "\n".join(output.strip().splitlines()[-_LAST_LINES:])[-_LAST_CHARACTERS:]
    message = f"{check.name}: {ending}."
    if last_lines:
        message += f" Its last lines:\n{last_lines}"
    return failed(message, fix)
