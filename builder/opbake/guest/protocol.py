"""What every build step shares: its request, and the lines by which it reports to the host."""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any, Callable, Dict

STAGE_MARK = "[opbake] "
ERROR_MARK = "[opbake:error] "
FAILED_MARK = "[opbake:failed]"
TOOLS = Path("/opt/opbake/tools")
FIND_LINKS = Path("/run/find-links")
BUILT = Path("/opt/opbake/built")
BASE_PACKAGES = Path("/opt/opbake/base-packages.txt")
"""The name and version of each Python package that came with the base image."""

FIXED_TIME = 315619200
"""For files in layers and wheels. It is the start of 1980, as a zip cannot hold an earlier date."""

Request = Dict[str, Any]


class StepError(Exception):
    def __init__(self, code: str, message: str, fix: str) -> None:
        super().__init__(message)
        self.fields = {"code": code, "message": message, "fix": fix}


def stage(name: str) -> None:
    print(STAGE_MARK + name, flush=True)


def canonical_name(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def find_links() -> list[str]:
    mounted = [str(FIND_LINKS)] if FIND_LINKS.is_dir() else []
    return [*mounted, *os.environ.get("OPBAKE_FIND_LINKS", "").split()]


def run_step(step: Callable[[Request], None]) -> None:
    """Run `step` on the request file that the command line names."""
    try:
        step(json.loads(Path(sys.argv[1]).read_text(encoding="utf-8")))
    except StepError as refusal:
        print(ERROR_MARK + json.dumps(refusal.fields), flush=True)
        sys.exit(1)
    except subprocess.CalledProcessError as error:
        # The tool has said why. A traceback would bury that, and might show an index's password.
        sys.exit(error.returncode)
