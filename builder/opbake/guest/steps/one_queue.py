"""A setuptools plugin that compiles the files of all of a package's libraries from one queue.

setuptools builds one library at a time, and without ninja one file at a time. Here it goes through its usual steps
while the shims only note the commands. Then every file is compiled, and then each library is linked.
"""

from __future__ import annotations

import functools
import importlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, Callable

from ..protocol import WORKSPACE
from .schedule import compile_all, longest_first
from .shim import FOLDER, NOTES_VARIABLE, ShimSettings, job_for


def install_plugin() -> None:
    """Make setuptools load this module, in the processes that this one starts."""
    folder = FOLDER / "python"
    metadata = folder / "opbake_guest-0.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Name: opbake-guest\nVersion: 0\n")
    hook = "[setuptools.finalize_distribution_options]\nopbake = opbake_guest.steps.one_queue:take_over\n"
    (metadata / "entry_points.txt").write_text(hook)
    (folder / "opbake_guest").symlink_to(WORKSPACE / "guest")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(folder)]))


def take_over(_distribution: object) -> None:
    """Replace the method that the subclasses of torch and of the package end up calling."""
    build_ext = importlib.import_module("setuptools.command.build_ext").build_ext
    usual = build_ext.build_extensions
    if usual.__module__ == __name__:
        return

    def build_extensions(command: Any) -> None:
        # A package's own build_extension may go on to use the library that it has just linked.
        has_own_steps = type(command).build_extension is not build_ext.build_extension
        may_wait = not has_own_steps or os.environ.get("OPBAKE_LINK_LAST") == "1"
        if may_wait and all(map(_is_plain, command.extensions)):
            _build_together(command, usual)
        else:
            usual(command)

    build_ext.build_extensions = build_extensions


def _is_plain(extension: Any) -> bool:
    """Tell whether a library must compile, and is then linked in one step."""
    return not extension.optional and "nvcc_dlink" not in extension.extra_compile_args


def _build_together(command: Any, usual: Callable[[Any], None]) -> None:
    compiler = command.compiler
    links: list[Callable[[], None]] = []
    compile_files, link = compiler.compile, compiler.link_shared_object
    with tempfile.TemporaryDirectory() as notes:

        def note_commands(sources: list[str], output_dir: str, **options: Any) -> Any:
            # Two libraries may compile the same file under different macros.
            own_folder = Path(output_dir, str(len(links) or ""))
            os.environ[NOTES_VARIABLE] = notes
            status = os.environ.pop("NINJA_STATUS")
            try:
                return compile_files(sources, output_dir=str(own_folder), **options)
            finally:
                del os.environ[NOTES_VARIABLE]
                os.environ["NINJA_STATUS"] = status

        def link_later(*arguments: Any, **options: Any) -> None:
            links.append(functools.partial(link, *arguments, **options))

        command.parallel = None
        compiler.compile, compiler.link_shared_object = note_commands, link_later
        usual(command)
        compiler.compile, compiler.link_shared_object = compile_files, link
        _compile_noted(Path(notes))
    for waiting in links:
        waiting()


def _compile_noted(notes: Path) -> None:
    settings = ShimSettings.installed()
    calls = [json.loads(note) for note in sorted(file.read_bytes() for file in notes.iterdir())]
    workers = int(os.environ["MAX_JOBS"])
    # Of a few files, one may take nearly all the time. Without threads, its archs would wait for each other.
    is_few = workers > 1 and len(calls) <= 2 * workers
    jobs = [job_for(call["command"], Path(call["folder"]), settings, keeps_threads=is_few) for call in calls]
    try:
        compile_all(longest_first(jobs), settings.cache().run, workers)
    except subprocess.CalledProcessError as failure:
        # The compiler has said why, and a traceback would bury that.
        sys.exit(failure.returncode)
