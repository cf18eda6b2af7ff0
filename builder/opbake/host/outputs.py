"""Knowing what opbake itself has written, so that it never becomes an input and nothing else is replaced."""

import json
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from pathlib import Path

from opbake.model.platforms import DEFAULT_PLATFORM

OUTPUT_MARK = ".opbake-output"
"""Lists, one to a line, the paths or patterns that opbake writes in its folder."""
BAKE_FILE = "docker-bake.json"

# Up to 0.2.1, the mark of a rendered context was empty, and the folders under dist/ had none.
_OLD_CONTEXT = ("Containerfile", "guest", "steps", "find-links", "team", "local")
_OLD_LOGS = ("build.log", "running.log")
_OLD_EVIDENCE = (
    *_OLD_LOGS,
    *("SHA256SUMS", "report.json", "previous-report.json", "sbom.cdx.json", "junit.xml", "summary.md", "pushed.txt"),
    *("seccomp.json", "deepspeed-*.whl", "soak", "tagged", ".tagged", "context-????????"),
)
_OLD_SOAK = f"{'[0-9]' * 8}-{'[0-9]' * 6}-[0-9]*"


def mark_output(folder: Path, *patterns: str) -> None:
    """Create a folder, and record the names that opbake writes there. Its other files stay the team's."""
    folder.mkdir(parents=True, exist_ok=True)
    missing = [pattern for pattern in patterns if pattern not in marked_in(folder)]
    if missing:
        write_mark(folder, [*marked_in(folder), *missing])


def write_mark(folder: Path, paths: Iterable[str]) -> None:
    (folder / OUTPUT_MARK).write_text("".join(f"{path}\n" for path in paths), "utf-8", "surrogateescape")


def marked_in(folder: Path) -> list[str]:
    """Return what a folder's mark lists, or nothing if it has none."""
    mark = folder / OUTPUT_MARK
    if not mark.is_file():
        return []
    return mark.read_text("utf-8", "surrogateescape").splitlines() or list(_OLD_CONTEXT)


def own_entries(folder: Path, home: Path) -> set[Path]:
    """Return those entries of a folder that opbake wrote. `home` is the matrix's folder."""
    entries = list(folder.iterdir())
    patterns = {OUTPUT_MARK, *(path.partition("/")[0] for path in marked_in(folder))}
    dist_folders = (home / "dist", Path.cwd() / "dist")
    if folder.parent in dist_folders and _is_old_evidence([entry.name for entry in entries]):
        patterns.update(_OLD_EVIDENCE)
    if folder.parent in dist_folders and folder.name == "verify":
        patterns.add(_OLD_SOAK)
    return {entry for entry in entries if _matches(entry.name, patterns) or is_own_bake_file(entry)}


def _is_old_evidence(names: list[str]) -> bool:
    if {"SHA256SUMS", "report.json", "summary.md"} <= set(names):
        return True
    # A build that was interrupted, and `opbake wheel`, leave a log and no checksums.
    return any(log in names for log in _OLD_LOGS) and all(_matches(name, _OLD_EVIDENCE) for name in names)


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def bake_file(platforms: Mapping[str, str]) -> str:
    """Return the bake file, given each target's platform by id. It tags for staging, as no image is checked yet."""
    builds = {
        target_id.replace(".", "_"): {
            "context": target_id,
            "dockerfile": "Containerfile",
            "network": "${NETWORK}",
            "platforms": [platform],
            "tags": [f"${{STAGING}}:{target_id}"],
        }
        for target_id, platform in platforms.items()
    }
    variables = {"STAGING": {"default": "localhost/opbake-unverified"}, "NETWORK": {"default": "default"}}
    bake = {"variable": variables, "group": {"default": {"targets": list(builds)}}, "target": builds}
    return json.dumps(bake, indent=2) + "\n"


def is_own_bake_file(path: Path) -> bool:
    """Tell whether a file is a bake file that opbake wrote, and that nobody has edited since."""
    if path.name != BAKE_FILE or not path.is_file():
        return False
    try:
        bake = json.loads(path.read_bytes())
        builds = bake["target"].values()
        for build in builds:
            # Up to 0.4.0, it named no platform.
            build.setdefault("platforms", [str(DEFAULT_PLATFORM)])
        return bool(bake == json.loads(bake_file({build["context"]: build["platforms"][0] for build in builds})))
    except (ValueError, LookupError, TypeError, AttributeError):
        return False
