"""Do the training frameworks, the configs and the team's own checks work in this image?"""

from collections.abc import Iterator

from opbake.model.checks import Finding, failed, passed, skipped, warned
from opbake.verify.evidence import Evidence

_LAST_LINES, _LAST_CHARACTERS = 15, 1500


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
        finished = evidence.user_checks.get(check)
        if finished is None:
            yield skipped(f"{check.name}: not run, as it needs the device. {evidence.why_no_device or 'Add --device.'}")
        elif finished.ok:
            yield passed(f"{check.name}: it exited 0.")
        else:
            output = f"{finished.stdout[-_LAST_CHARACTERS:].decode(errors='replace').rstrip()}\n{finished.stderr}"
            lines = "\n".join(output.strip().splitlines()[-_LAST_LINES:])[-_LAST_CHARACTERS:]
            ending = (
                f"it was stopped, with {finished.stop_reason}"
                if finished.stop_reason
                else f"it exited {finished.status}"
            )
            fix = (
                "Raise its timeout:, or find what it waits for."
                if finished.stop_reason
                else "Fix the image or the check."
            )
            yield failed(f"{check.name}: {ending}." + (f" Its last lines:\n{lines}" if lines else ""), fix)
