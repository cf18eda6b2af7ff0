"""setuptools' build_ext, made to plan every op before it compiles any."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any, Callable, Collection

from . import schedule
from .jobs import job_count
from .unity import MergedTree


def planning(
    build_ext: Any, unity: Collection[str], tree_folder: Path, run: schedule.Run, jobs: list[schedule.Job]
) -> Any:
    """`unity` names the extensions whose host files may be merged. `jobs` receives the plan."""
    from torch.utils import cpp_extension

    class PlanningBuildExt(build_ext):  # type: ignore[misc]
        build_temp: str

        def build_extensions(self) -> None:
            self.tree = MergedTree(Path("csrc").absolute(), tree_folder)
            self.temp_root = self.build_temp
            self.links: list[Callable[[], None]] = []
            super().build_extensions()
            schedule.compile_all(schedule.longest_first(jobs, self.tree), run, job_count())
            for link in self.links:
                link()

        def build_extension(self, extension: Any) -> None:
            # Some ops compile the same file under different macros, so each has its own folder of objects.
            self.build_temp = str(Path(self.temp_root, extension.name))
            link = functools.partial(type(self.compiler).link_shared_object, self.compiler)

            def plan(ninja_folder: str, *_: object, **__: object) -> None:
                own = schedule.jobs_in(ninja_folder)
                jobs.extend(schedule.merged(extension.name, own, self.tree) if extension.name in unity else own)

            def link_later(objects: list[str], *arguments: Any, **options: Any) -> None:
                self.links.append(
                    lambda: link([each for each in objects if Path(each).exists()], *arguments, **options)
                )

            cpp_extension._run_ninja_build = plan
            self.compiler.link_shared_object = link_later
            super().build_extension(extension)

    return PlanningBuildExt
