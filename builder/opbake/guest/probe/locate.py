"""Prints the Python that has DeepSpeed. One file with no imports of ours, as any Python 3 may get it."""

import glob
import os
import subprocess
import sys

# The image may print too, at start-up or at exit.
MARK = "[opbake:python] "
PREFIXES = (
    "/opt/*",
    "/opt/*/*",
    "/opt/*/envs/*",
    "/*env*",
    "/.venv",
    "/*/*env*",
    "/*/.venv",
    "/*conda*",
    "/root/*",
    "/root/*/envs/*",
    "/home/*/*",
    "/home/*/.venv",
    "/home/*/*/envs/*",
    "/usr/local",
    "/usr",
)
HAS_DEEPSPEED = "import sys; del sys.path[0]; import importlib.util as u; sys.exit(not u.find_spec('deepspeed'))"


def main() -> None:
    named = [os.environ[name] for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if name in os.environ]
    folders = os.get_exec_path() + [prefix + "/bin" for prefix in named + list(PREFIXES)]
    names = ("python3", "python", "python3.[0-9]", "python3.[0-9][0-9]")
    found = [path for folder in folders for name in names for path in sorted(glob.glob(folder + "/" + name))]  # noqa: PTH207
    for python in [sys.executable, *found]:
        if os.access(python, os.X_OK) and subprocess.call([python, "-c", HAS_DEEPSPEED], stdout=2) == 0:
            print("\n" + MARK + python, flush=True)
            return


if __name__ == "__main__":
    main()
