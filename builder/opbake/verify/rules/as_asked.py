"""Is what was installed what was asked for? A stale layer cache can make it something else."""

import re

from opbake.model.checks import Finding, failed, passed, skipped, warned
from opbake.model.platforms import known_platform
from opbake.model.versions import full_version, major_minor
from opbake.verify.observations import Evidence


def _release(version: str) -> str:
    return re.split(r"[^\d.]", version)[0].rstrip(".")


def labels(evidence: Evidence) -> Finding | None:
    """Report an expectation that was not read back as it was written."""
    missing, changed = evidence.expected.missing_labels, evidence.expected.changed_labels
    if missing:
        message = f"The image lacks {', '.join(missing)}, so it was checked only against what its other labels record."
        return failed(message, "Build the image again, and leave the opbake.* labels alone.")
    if changed:
        message = f"A step after opbake's build changed {', '.join(changed)}. The image was checked against that."
        return warned(message, "Ignore this if the image was derived from opbake's, and differs on purpose.")
    return None


def platform(evidence: Evidence) -> Finding | None:
    """Report an image for another platform than it should be, and one that has run only under emulation."""
    found, baseline = evidence.platform, evidence.expected.cpu_baseline
    if baseline and baseline.platform is not found:
        message = f"The image is for {found}, and {baseline.name} is a level of {baseline.platform}."
        return failed(message, f"Build it with --platform {baseline.platform}, or name a level of {found}.")
    if known_platform(evidence.architecture) not in (None, found):
        message = f"Its configuration says {evidence.architecture}, and its Python is for {found.title}."
        return failed(message, f"Build it with --platform {found}, or registries serve it to the wrong machines.")
    if evidence.emulated:
        message = f"It ran under emulation, and not on an {found.title} CPU."
        return warned(message, f"To prove it there too, run `opbake verify` on an {found.title} machine.")
    return None


def versions(evidence: Evidence) -> Finding | None:
    expected, record, torch = evidence.expected, evidence.record, evidence.facts.torch
    if expected.deepspeed is None:
        return None
    if not torch or evidence.facts.record is None:
        return skipped("torch or DeepSpeed was not found.")
    if not record.version:
        message = f"Python imports DeepSpeed from {evidence.facts.deepspeed_folder}, which is not a built package."
        return failed(message, "Remove that copy, or take its folder off PYTHONPATH.")
    commit, kind = expected.deepspeed.ref, evidence.accelerator.torch_toolkit
    shortest = max(7, min(len(commit), len(record.git_hash)))
    pairs = {
        "DeepSpeed": (full_version(expected.deepspeed.version), _release(record.version)),
        "DeepSpeed commit": (commit[:shortest], record.git_hash[:shortest]),
        "torch": (full_version(expected.torch), _release(torch.version)),
        "toolkit": (kind and major_minor(expected.toolkit), torch.rocm_release or torch.toolkits.get(kind, "none")),
        "Python": (expected.python, evidence.facts.machine.python_version),
    }
    asked = {name: pair for name, pair in pairs.items() if pair[0]}
    wrong = [f"{name} is {found}, not {wanted}" for name, (wanted, found) in asked.items() if wanted != found]
    if expected.exact:
        allowed = {name for op in expected.ops for name in (op.name, op.companion)}
        installed = {name for name, built in record.installed_ops.items() if built}
        wrong += [f"{name} was built, but not asked for" for name in sorted(installed - allowed)]
    if evidence.facts.deepspeed_folder and any(fault.startswith("DeepSpeed") for fault in wrong):
        wrong.append(f"Python imports DeepSpeed from {evidence.facts.deepspeed_folder}")
    if wrong:
        fix = "Rebuild, and look for a later step that replaces packages. If that is meant, let it set the labels too."
        return failed(f"{'; '.join(wrong)}.", fix)
    return passed(f"As asked: {', '.join(f'{name} {wanted}' for name, (wanted, _) in asked.items())}.")
