"""Where to look when a failure is not known, but its message holds one of the system's or Python's stock phrases."""

import re

_STEPS = {
    "permission denied|read-only file system": "Check that the job's user (`id`) has permission for that path. In a "
    "container, mount a writable folder there, or point HOME and the caches at one.",
    "operation not permitted": "Check the container's capabilities and seccomp profile, and the user that it runs as.",
    "no such file|not a directory": "Check that the path exists where the job runs: in the container, on every node.",
    "connection refused|name or service not known|name resolution|max retries exceeded|network is unreachable": "Check "
    "the address, the proxy variables and the firewall from inside the container.",
    "input/output error": "Check the mount that holds the path, and the host's `dmesg`.",
    "MemoryError": "Check the memory limit of the host and the container.",
    "SyntaxError|'type' object is not subscriptable": "Check that this code supports the Python version that runs it.",
    "JSONDecodeError|HjsonDecodeError": "Check the file's syntax. For a DeepSpeed config, run `opbake ops CONFIG`.",
    "size mismatch|in loading state_dict": "Check that the checkpoint was saved from this model and ZeRO stage.",
    "torch._dynamo|torch._inductor": "Run once with `TORCH_COMPILE_DISABLE=1` to rule out torch.compile.",
}


def next_step_for(evidence: str) -> str:
    """It claims no cause. Empty if there is nothing to add."""
    return next((step for phrase, step in _STEPS.items() if re.search(phrase, evidence, re.IGNORECASE)), "")
