"""Where to look when a failure is not known, but its message holds one of the system's or Python's stock phrases.

The patterns are in lower case.
"""

HINTS = {
    "permission denied|read-only file system": "Check that the job's user (`id`) has permission for that path. In a "
    "container, mount a writable folder there, or point HOME and the caches at one.",
    "operation not permitted": "Check the container's capabilities and seccomp profile, and the user that it runs as.",
    "no such file|not a directory": "Check that the path exists where the job runs: in the container, on every node.",
    "connection refused|name or service not known|name resolution|max retries exceeded|network is unreachable": "Check "
    "the address, the proxy variables and the firewall from inside the container.",
    "file exists|directory not empty": "If several ranks make or remove this path, let only one of them do it.",
    "timed? ?out": "Check that the other side is up and can be reached, and raise the timeout if it is only slow.",
    "unicodedecodeerror": "Check the file's encoding, or set `PYTHONUTF8=1`.",
    "input/output error": "Check the mount that holds the path, and the host's `dmesg`.",
    "memoryerror": "Check the memory limit of the host and the container.",
    "syntaxerror|unsupported operand type.s. for .: .type|'type' object is not subscriptable": "Check that this code "
    "supports the Python version that runs it.",
    "jsondecodeerror": "Check the file's syntax. For a DeepSpeed config, run `opbake ops CONFIG`.",
    "size mismatch|in loading state_dict": "Check that the checkpoint was saved from this model and ZeRO stage.",
    "torch._dynamo|torch._inductor": "Run once with `TORCH_COMPILE_DISABLE=1` to rule out torch.compile.",
}
