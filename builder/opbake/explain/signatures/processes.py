"""How processes end: signals, exit codes and exceptions, as shells, launchers and schedulers report them."""

from opbake.explain.signature import Kind, Signature, at_launch, in_config, in_image, on_host
from opbake.explain.signatures.phrases import IN_A_WARNING, IN_LINE, death_by

_REST_OF_LINE = f"{{:{IN_LINE}{{0,600}}+}}"

SIGNATURES = (
    on_host(
        "host-out-of-memory",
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
        "Give the job more RAM (`--mem` in Slurm), or use less host memory: fewer loader workers, no `pin_memory`, "
        "offload to NVMe instead of the CPU, and load large models under `deepspeed.zero.Init`.",
        explains=("killed",),
    ),
    at_launch(
        "job-time-limit",
        ("CANCELLED AT {...} DUE TO {:TIME LIMIT|PREEMPTION|NODE FAILURE}",),
        "Slurm ended the job, for the reason on this line.",
        "Resume from a checkpoint, with a longer `--time` if needed. If the output stopped long before, the job hung.",
        explains=("killed",),
    ),
    at_launch(
        "terminal-closed",
        (r"SignalException: Process {:\d+} got signal: 1{:(?!\d)}",),
        "The launcher got SIGHUP, as it does when its terminal or ssh connection closes. torchrun handles that signal "
        "itself, so `nohup` does not protect it.",
        "Start the job in `tmux`, with `setsid`, or from a scheduler.",
    ),
    in_config(
        "loss-scale-exhausted",
        ("Current loss scale already at minimum",),
        "Every fp16 step overflowed, down to the smallest loss scale.",
        "Train in bf16. If the loss is not finite there either, lower the learning rate and check the data.",
        kind=Kind.FAULT,
    ),
    at_launch(
        "bus-error",
        death_by(7, "SIGBUS", "Bus error"),
        "A process died of SIGBUS. In a container that is most often a full `/dev/shm` (shared memory).",
        "Run `df -h /dev/shm` in the container. If it is small, use `--shm-size=8g` or `--ipc=host`.",
        kind=Kind.FAULT,
    ),
    Signature(
        "native-assert",
        (r": Assertion `{:[^\r\n]{1,400}?}' failed", "INTERNAL ASSERT FAILED at", "] Check failed: ", "LLVM ERROR: "),
        "An assertion failed in compiled code. The line names the source file and the condition.",
        "Search that project's issues for the condition.",
        kind=Kind.SYMPTOM,
        catch_all=True,
    ),
    Signature(
        "heap-corrupted",
        (
            "double free or corruption",
            "free(): {:invalid|double free}",
            "malloc(): {:corrupted|invalid|unaligned|memory corruption}",
            "corrupted {:size vs|double-linked list}",
            "munmap_chunk(): invalid pointer",
            "*** stack smashing detected",
        ),
        "Native code damaged the process's memory.",
        "Run again with `PYTHONFAULTHANDLER=1` to see in which call.",
        kind=Kind.SYMPTOM,
    ),
    Signature(
        "segmentation-fault",
        (*death_by(11, "SIGSEGV", "Segmentation fault"), *death_by(8, "SIGFPE", "Floating point exception")),
        "A process crashed in native code.",
        "Run again with `PYTHONFAULTHANDLER=1` to see in which call. `opbake verify IMAGE --device` tests the ops.",
        kind=Kind.SYMPTOM,
    ),
    Signature(
        "killed",
        death_by(9, "SIGKILL", "Killed"),
        "A process was killed with SIGKILL: most often by the kernel when host memory ran out, otherwise by a "
        "scheduler or a person.",
        "Look for the OOM killer in the host's `dmesg`, or for OOMKilled in the container's state. If it is there, "
        "give the job more RAM, or use less host memory: fewer loader workers, and less offload to the CPU.",
        kind=Kind.SYMPTOM,
    ),
    in_image(
        "optimizer-half-built",
        ("object has no attribute 'ds_opt_{:adam|adagrad|lion}'",),
        "A CPU optimizer was cleaned up after its op had failed to load.",
        "Get the error that came before this one: run `opbake verify --python PATH --op cpu_adam`.",
        kind=Kind.ECHO,
    ),
    Signature(
        "aborted",
        (*death_by(6, "SIGABRT", "Aborted"), "terminate called {:after throwing|without an active}"),
        "A process aborted itself, as native code does on an error that nothing catches.",
        "Read that rank's last lines on stderr, and run again with `PYTHONFAULTHANDLER=1`.",
        kind=Kind.EXIT,
        explains=("terminated", "rank-failed"),
    ),
    Signature(
        "soak-failed",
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
        kind=Kind.SYMPTOM,
        explains=("collective-timeout",),
        catch_all=True,
    ),
    Signature(
        "terminated",
        (
            "Crash. signal : 15",
            r"SignalException: Process {:\d+} got signal: {:(?!1\b)}",
            "closing signal SIGTERM",
            "exits with return code = -15",
        ),
        "A process was told to end. Launchers do that to the other ranks when one fails; so do schedulers and a "
        "closed terminal.",
        "Look for an earlier error on the other ranks and nodes, then in the scheduler's record of the job.",
        kind=Kind.EXIT,
    ),
    Signature(
        "rank-failed",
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
        kind=Kind.EXIT,
        explains=("terminated",),
        catch_all=True,
    ),
    Signature(
        "cpp-exception",
        (r"what(): {:\S[^\r\n]{0,200}}",),
        "Compiled code threw an exception that nothing caught.",
        "Read this message and the frames below it. `TORCH_SHOW_CPP_STACKTRACES=1` adds more.",
        kind=Kind.ERROR,
        catch_all=True,
    ),
    Signature(
        "error-line",
        (
            r"error: {:(?<![\w-]error: )(?<![a-z] error: )}",
            r"Error{:(?<![\w.]Error)(?::| response| in| while)} ",
            r"ERROR{:(?<!\wERROR)[]:]}",
            r"FATAL{:(?<!\wFATAL)[]: ]}",
            "fatal: ",
            r"failure {:\w+\.cu:\d+} '",
        ),
        "A program reported an error that opbake has no signature for.",
        "Read this line and those just above it.",
        kind=Kind.ERROR_LINE,
        unless_after=IN_A_WARNING,
        unless_before=r"\s*(?:[\d.e-]+\s|None|ld returned|pip's dependency resolver|torch\.distributed\.elastic"
        r"|pyxis: (?:container start failed|child \d+ failed|printing ))",
    ),
)
