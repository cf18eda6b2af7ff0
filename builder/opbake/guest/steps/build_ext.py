"""setuptools' build_ext, made to plan every op before it compiles any.

torch writes each op's commands to a ninja file, and then calls its private `_run_ninja_build`. Replacing that function
is how the commands are collected. Where a torch no longer works this way, it compiles the op itself.
"""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any, Callable, Collection

from ..protocol import note
from . import schedule
from .jobs import job_count
from .narrow import NarrowHeaders


def planning(
    build_ext: Any, unity: Collection[str], tree_folder: Path, run: schedule.Run, jobs: list[schedule.Job]
) -> Any:
    """Return the planning subclass. It may merge the host files of the extensions in `unity`, and fills `jobs`."""
    from torch.utils import cpp_extension

    run_ninja: Any = getattr(cpp_extension, "_run_ninja_build", None)
    headers = NarrowHeaders(Path(cpp_extension.include_paths()[0]))

    class PlanningBuildExt(build_ext):  # type: ignore[misc]
        build_temp: str

        def build_extensions(self) -> None:
            self.tree = schedule.MergedTree(Path("csrc").absolute(), tree_folder)
            self.temp_root = self.build_temp
            self.planned: set[Path] = set()
            self.links: list[Callable[[set[Path]], None]] = []
            super().build_extensions()
            merged_away = self.planned - schedule.compile_all(schedule.longest_first(jobs), run, job_count())
            for link in self.links:
                link(merged_away)

        def build_extension(self, extension: Any) -> None:
            # Some ops compile the same file under different macros, so each has its own folder of objects.
            self.build_temp = str(Path(self.temp_root, extension.name))
            cpp_extension._run_ninja_build = functools.partial(self.plan, extension.name)
            self.compiler.link_shared_object = self.link_later
            planned_before = len(jobs)
            super().build_extension(extension)
            if len(jobs) == planned_before:
                note("warning: this torch compiles the ops itself, with no cache and more slowly; upgrade opbake")

        def plan(self, name: str, *arguments: Any, **options: Any) -> None:
            folder = Path(self.build_temp).absolute()
            if not (folder / "build.ninja").is_file():
                run_ninja(*arguments, **options)
                return
            own = schedule.jobs_in(folder, Path.cwd())
            self.planned.update(job.output for job in own)
            own = schedule.merged(name, own, self.tree) if name in unity else own
            jobs.extend(schedule.narrowed(job, headers) for job in own)

        def link_later(self, objects: list[str], *arguments: Any, **options: Any) -> None:
            def link(merged_away: set[Path]) -> None:
                kept = [file for file in objects if Path(file).absolute() not in merged_away]
                type(self.compiler).link_shared_object(self.compiler, kept, *arguments, **options)

            self.links.append(link)

    return PlanningBuildExt
