"""Do transformers and Accelerate work with this DeepSpeed?"""

from opbake.model.checks import Finding, failed, passed, skipped, warned
from opbake.verify.observations import Evidence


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
        if any(config.by_accelerate and config.needs.uses_deepspeed for config in evidence.expected.configs):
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
