"""How processes end: signals, exit codes and exceptions, as shells, launchers and schedulers report them."""

from opbake.explain.signature import Kind, Signature
from opbake.explain.signatures.phrases import IGNORED, IN_LINE, death_by

_REST_OF_LINE = f"{{:{IN_LINE}{{0,600}}+}}"
_EXCEPTIONS = (rf"Error: {{:(?<=\wError: )}}{_REST_OF_LINE}", f"Exception: {_REST_OF_LINE}")
# A dying program may still print the indented rest of the message, an unfinished progress bar and some farewells.
_LAST_WORDS = r"(?>[\r\n]*[^\r\n]{0,50}?(?:\t| {4}|wandb:|\[W\d|(?<!100)%\|)[^\r\n]{0,250})"
_AT_THE_END = rf"{{:(?={_LAST_WORDS}{{0,10}}\s{{0,9}}\Z)}}"
_READ_THE_TRACEBACK = (
    "Read the traceback above this line. `opbake verify IMAGE` tells whether the image is sound apart from your code."
)

SIGNATURES = (
    Signature(
        "host-out-of-memory",
        Kind.CAUSE,
        (
            "ut of memory: Kill{:(?:ed)?} process",
            "Detected {:\\d+} oom{:[-_]}kill event",
            "Reason: OOMKilled",
            "DefaultCPUAllocator: {:can.t allocate|not enough} memory",
            "OSError: [Errno 12] Cannot allocate memory",
            "instance of 'std::bad_alloc'",
            "due to the node running low on memory",
        ),
        "The host, or the job's share of it, ran out of memory.",
        "Raise the memory limit, or use less: fewer loader workers, no `pin_memory`, offload to NVMe in place of "
        "the CPU, and load large models under `deepspeed.zero.Init`.",
        explains=("killed",),
    ),
    Signature(
        "job-time-limit",
        Kind.CAUSE,
        ("CANCELLED AT {...} DUE TO {:TIME LIMIT|PREEMPTION|NODE FAILURE}",),
        "Slurm ended the job, for the reason on this line.",
        "Resume from a checkpoint, with a longer `--time` if need be. If the output stopped long before, the job hung.",
        explains=("killed",),
    ),
    Signature(
        "loss-scale-exhausted",
        Kind.FAULT,
        ("Current loss scale already at minimum",),
        "Every fp16 step overflowed, down to the smallest loss scale.",
        "Train in bf16. If the loss is not finite there either, lower the learning rate and check the data.",
    ),
    Signature(
        "bus-error",
        Kind.FAULT,
        death_by(7, "SIGBUS", "Bus error"),
        "A process died of SIGBUS. In a container that is most often a full `/dev/shm` (shared memory), which is "
        "64 MB by default; a mapped file that shrank does the same.",
        "Run `df -h /dev/shm` in the container. If it is small, use `--shm-size=8g` or `--ipc=host`. If not, look "
        "for a data set or library that was rewritten while in use.",
    ),
    Signature(
        "segmentation-fault",
        Kind.SYMPTOM,
        death_by(11, "SIGSEGV", "Segmentation fault"),
        "A process crashed in native code.",
        "Run again with `PYTHONFAULTHANDLER=1` to see in which call. `opbake verify IMAGE --device` shows whether "
        "the ops fit this torch and run.",
    ),
    Signature(
        "killed",
        Kind.SYMPTOM,
        death_by(9, "SIGKILL", "Killed"),
        "A process was killed with SIGKILL: most often by the kernel when host memory ran out, else by a scheduler "
        "or a person.",
        "Look for `Out of memory` in the host's `dmesg`, or for OOMKilled in the container's state. If it is not "
        "there, ask the scheduler why the job ended.",
    ),
    Signature(
        "optimizer-half-built",
        Kind.ECHO,
        ("object has no attribute 'ds_opt_{:adam|adagrad|lion}'",),
        "A CPU optimizer was cleaned up after its op had failed to load.",
        "Get the error that came before this one: run `opbake verify --python PATH --op cpu_adam`.",
    ),
    Signature(
        "aborted",
        Kind.EXIT,
        (*death_by(6, "SIGABRT", "Aborted"), "terminate called {:after throwing|without an active}"),
        "A process aborted itself, as native code does on an error that nothing catches.",
        "Read that rank's last lines on stderr, and run again with `PYTHONFAULTHANDLER=1 "
        "TORCH_SHOW_CPP_STACKTRACES=1`.",
        explains=("terminated", "rank-failed"),
    ),
    Signature(
        "soak-failed",
        Kind.SYMPTOM,
        (
            rf"[opbake] {{:ranks? [\d, ]{{1,200}}}}failed first, {_REST_OF_LINE}",
            f"[opbake] every rank {_REST_OF_LINE}",
            "[opbake] the loss does not fall",
            "[opbake] the ranks disagree",
            "[opbake] {:host|device} memory creeps on",
        ),
        "The soak failed in the way that this line says.",
        "Read the ranks' stacks and the cards' state, which are saved beside this log. Then soak an image that used "
        "to pass: if it fails too, suspect the machine; if not, `opbake diff` the two.",
        explains=("collective-timeout",),
        catch_all=True,
    ),
    Signature(
        "terminated",
        Kind.EXIT,
        (
            "Crash. signal : 15",
            "SignalException: Process {...} got signal",
            "closing signal SIGTERM",
            "exits with return code = -15",
        ),
        "A process was told to end. Launchers do that to the other ranks when one fails; so do schedulers and a "
        "closed terminal.",
        "Look for an earlier error on the other ranks and nodes, then in the scheduler's record of the job.",
    ),
    Signature(
        "rank-failed",
        Kind.EXIT,
        (
            "exits with return code = {:-?[1-9]}",
            "failed (exitcode: {:-?[1-9]}",
            "errors.ChildFailedError",
            "ssh exited with exit code",
            "srun: error: {...}Exited with exit code",
            "mpirun detected that one or more processes exited",
            "CalledProcessError: Command {...}{:torchrun|python|deepspeed}{:[^\\n]{0,2000}}returned non-zero",
        ),
        "The launcher saw a rank fail.",
        "Get that rank's own output, with stderr: `torchrun --tee 3`, or `deepspeed --enable_each_rank_log DIR`.",
        explains=("terminated",),
        catch_all=True,
    ),
    Signature(
        "final-exception",
        Kind.SYMPTOM,
        tuple(exception + _AT_THE_END for exception in _EXCEPTIONS),
        "The log ends with a Python exception that opbake has no signature for.",
        _READ_THE_TRACEBACK,
        catch_all=True,
        only_at_end=True,
        unless_after=IGNORED,
    ),
    Signature(
        "python-exception",
        Kind.ERROR,
        _EXCEPTIONS,
        "Python raised an exception that opbake has no signature for.",
        _READ_THE_TRACEBACK,
        catch_all=True,
        unless_after=IGNORED,
        # The program said that it would try again, or went on training.
        unless_before=r".{0,300}?Retrying|(?:.*?\bloss['\x22]?[:= ]+\d){2}",
    ),
)
