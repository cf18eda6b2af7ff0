"""Launchers, ssh, and the arguments and variables that they hand to a script."""

from opbake.explain.signature import Kind, at_launch, in_config, in_image
from opbake.explain.signatures.phrases import IN_A_WARNING, program_not_found

SIGNATURES = (
    at_launch(
        "ssh-failed",
        (
            "was not reachable via ssh",
            "Permission denied (publickey",
            "Host key verification failed",
            "ssh: Could not resolve hostname",
            "ssh: connect to host {...} port",
            "Permission denied, please try again",
            "Bad owner or permissions on {...}.ssh",
            "_exchange_identification: ",
        ),
        "The launcher cannot log in to a node over ssh without a password.",
        "Check that `ssh HOST true` works for every host in the hostfile, from where you launch. On one node, remove "
        "the hostfile. Without ssh, start each node with `--no_ssh --node_rank N`.",
        kind=Kind.CATCHABLE,
        explains=("mpi-refused",),
        unless_after=r"git@[\w.-]+: ",
    ),
    in_image(
        "pdsh-missing",
        (r"launcher '{:\w+}' not installed", *program_not_found("pdsh", "ssh", "mpirun", "numactl")),
        "The launcher needs a program that is not installed: pdsh and ssh for several nodes, or the one that this "
        "line names.",
        "Install it on every node (under `system:` in an opbake matrix), or start each node with `--no_ssh`.",
    ),
    at_launch(
        "pdsh-failed",
        (
            "rcmd: socket: Permission denied",
            "pdsh@{...}: connect: ",
            "pdsh@{...}module path {...} insecure",
            "pdsh@{...}no modules found",
        ),
        "pdsh could not start the command on a node. By default it may use rsh instead of ssh.",
        "Set `PDSH_RCMD_TYPE=ssh`, and try `pdsh -w HOST true`. Root must own the folder of pdsh's modules.",
        kind=Kind.CATCHABLE,
    ),
    at_launch(
        "hostfile-invalid",
        (
            "Hostfile {:contains|is empty}",
            "Error: No slot '{...}' specified on host",
            "Error: Hostname '{...}' not found in hostfile",
            "no extra nodes available via hostfile",
        ),
        "The hostfile is malformed, or does not have the hosts and slots that the launcher's options ask for.",
        "Write one `HOST slots=N` line for each node, and choose GPUs with `--include HOST:0,1`.",
    ),
    at_launch(
        "local-rank-argument",
        (
            "unrecognized arguments: {...}--local{:[-_]}rank",
            "No such option: --local{:[-_]}rank",
            "not used by the HfArgumentParser: ['--local{:[-_]}rank",
        ),
        "The launcher passes `--local_rank` or `--local-rank` to a script whose argument parser does not accept it.",
        "Add both spellings to the parser, or read LOCAL_RANK from the environment and launch with `deepspeed "
        "--no_local_rank` or `torchrun`.",
    ),
    at_launch(
        "bad-argument",
        (
            ": error: unrecognized arguments: ",
            ": error: the following arguments are required: ",
            ": error: argument {...}: {:invalid|expected|not allowed|ignored}",
            ": error: ambiguous option: ",
            "Some {:specified arguments|keys} are not used by the HfArgumentParser",
        ),
        "The program's argument parser rejected its command line.",
        "Compare the arguments with its `--help`. The launcher's options go before the script's name.",
        catch_all=True,
    ),
    at_launch(
        "no-launcher",
        (
            "environment variable {:RANK|WORLD_SIZE|MASTER_ADDR|MASTER_PORT} expected, but not set",
            "KeyError: '{:LOCAL_RANK|RANK|WORLD_SIZE|MASTER_ADDR}'",
            "DeepSpeed requires the LOCAL_RANK environment variable",
            "Error: Default process group has not been initialized",
            "DeepSpeed backend not set, please initialize it",
        ),
        "Distributed training is not set up: no launcher set the rank variables, or the script did not initialize it.",
        "Launch with `deepspeed`, `torchrun` or `accelerate launch`, and call `deepspeed.init_distributed()` first.",
        kind=Kind.CATCHABLE,
    ),
    at_launch(
        "mpi-fallback",
        ("Error: No module named 'mpi4py'",),
        "mpi4py is not installed. DeepSpeed imports it when no launcher has set RANK, WORLD_SIZE and the other rank "
        "variables.",
        "Launch with `deepspeed`, `torchrun` or `accelerate launch`. Install mpi4py only if you use `mpirun`.",
        kind=Kind.CATCHABLE,
        unless_after=IN_A_WARNING,
    ),
    at_launch(
        "mpi-refused",
        (
            "has detected an attempt to run as root",
            "There are not enough slots available in the system",
            "was unable to reliably start one or more daemons",
            "An error occurred in MPI_Init",
            'appears to have been direct launched using "srun"',
        ),
        "MPI could not start the ranks, for the reason on this line.",
        "Try `mpirun -np N hostname` with the same hosts. The `deepspeed` launcher and `torchrun` need no MPI.",
    ),
    at_launch(
        "script-not-found",
        (
            ": can't open file '{...}': [Errno",
            ": cd: {...}: No such file or directory",
            ": bad interpreter: ",
            "$'{:.r}': command not found",
        ),
        "The script or its folder cannot be opened, or it has Windows line endings.",
        "Use the same absolute path on every node and in the container, and save shell scripts with Unix line endings.",
    ),
    in_image(
        "command-not-found",
        (
            ": command not found",
            "execve(): {...}: No such file",
            r"bash: {:(?:line \d+: )?/[^\s:]{1,200}}: No such file",
            r"sh: {:\d+}: {...}: not found",
        ),
        "The shell found no program of that name.",
        "Install it, or put the virtualenv's `bin` on PATH. Over ssh, other nodes get PATH from `.deepspeed_env`.",
        kind=Kind.ERROR_LINE,
        catch_all=True,
    ),
    at_launch(
        "not-executable",
        (r": line {:\d+: [^\s:]{1,200}}: Permission denied", r"sh: {:(?:\d+: )?[./][^\s:]{1,200}}: Permission denied"),
        "The shell may not run or open this file.",
        "If it is a program, run `chmod +x` on it, and check that its file system is not mounted `noexec`.",
        kind=Kind.ERROR_LINE,
    ),
    in_config(
        "cuda-after-fork",
        ("Cannot re-initialize CUDA in forked subprocess",),
        "A forked process, such as a data loader worker, used the GPU after its parent had.",
        "Keep GPU work out of the data set, set `num_workers=0`, or use the `spawn` start method.",
    ),
)
