"""What one entry means for its accelerator, and whether its values can go together."""

import glob
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from packaging.version import Version

from opbake.matrix.configs import NeededOps, ops_to_build, read_needed_ops
from opbake.matrix.containerfile_parser import read_containerfile
from opbake.matrix.keys import CheckEntry
from opbake.matrix.requirements.reading import PackageReader
from opbake.matrix.sections import Section
from opbake.matrix.values import words
from opbake.model.accelerators import ACCELERATORS, Accelerator, find_accelerator
from opbake.model.containerfile import Containerfile
from opbake.model.errors import BadInput, InvalidValue
from opbake.model.ops import OPS, Op, available_ops, find_op, why_not_on
from opbake.model.packages import UserCheck
from opbake.model.platforms import DEFAULT_PLATFORM, Baseline, Platform, find_baseline
from opbake.model.problems import Problems
from opbake.model.stack import DEFAULT_INDEX, FROM_BASE
from opbake.model.target import DeepSpeed, Target

_REQUIRED = {
    "base": "docker.io/library/debian:bookworm-slim",
    "deepspeed": '"0.20.3"',
    "torch": '"2.14.1"',
    "python": '"3.11"',
}
ALL_OPS = "all"
_SPECIFIC_KEYS = {key for accelerator in ACCELERATORS.values() for key in accelerator.matrix_keys}

T = TypeVar("T")


class TargetFactory:
    """Makes the targets of one entry. `section` has the defaults applied; `own` does not."""

    def __init__(self, section: Section, own: Section, defaults: Section, folder: Path, problems: Problems) -> None:
        self._section = section
        self._entry = section.entry
        self._problems = problems
        self._lines: dict[tuple[str, str], int] = {}
        self._check_required()
        self._accelerator = self._find_accelerator()
        self._baselines = self._read_baselines(defaults) | self._read_baselines(own)
        self._check_own_baselines(own)
        self._ops = self._read_ops()
        self._config_files = self._find_configs(folder)
        self._configs = list(self._read_configs())
        self._packages = PackageReader(section, folder, problems)
        self._containerfile = self._read_containerfile(folder)
        self._archs: tuple[str, ...] = ()
        if self._accelerator:
            self._check_foreign_keys(self._accelerator, own)
            self._archs = self._read_archs(self._accelerator)

    def target(
        self, id: str, listed: tuple[Platform, ...], deepspeed: DeepSpeed, torch: str, python: str, platform: Platform
    ) -> Target | None:
        accelerator, entry = self._accelerator, self._entry
        if accelerator is None:
            return None
        if accelerator.name not in platform.accelerators:
            message = f"There are no {accelerator.name} images for {platform}."
            hint = f"Write platform: {DEFAULT_PLATFORM} in target {self._section.name}."
            self._report(InvalidValue(message, hint, key="platform"))
            return None
        ops = self._ops_for(accelerator, platform, deepspeed.release)
        if not torch or self._section.broken & {"torch_index", accelerator.name}:
            return None
        toolkit = getattr(entry, accelerator.name, "") or accelerator.default_toolkit(torch)
        usual_index = accelerator.default_torch_index(torch, toolkit, entry.base, platform)
        # With a vendor's own torch, `pypi` says no more than "no channel".
        typed_index = "" if (usual_index, entry.torch_index) == (FROM_BASE, DEFAULT_INDEX) else entry.torch_index
        target = Target(
            id=id,
            name=self._section.name,
            accelerator=accelerator,
            base=entry.base,
            build_base="" if entry.build_base == entry.base else entry.build_base,
            python=python,
            torch=torch,
            torch_index=typed_index or usual_index,
            toolkit=toolkit,
            toolchain=entry.toolchain or accelerator.default_toolchain(toolkit, entry.build_base),
            archs=self._archs,
            deepspeed=deepspeed,
            ops=ops,
            platform=platform,
            listed_platforms=listed,
            cpu_baseline=self._baselines.get(platform, platform.default_baseline),
            pip=(),
            system=tuple(entry.system),
            env=entry.env,
            labels=entry.labels,
            configs=tuple(self._config_files),
            compiler=bool(accelerator.torch_toolkit) if entry.compiler is None else entry.compiler,
            rdma=accelerator.collectives == "nccl" if entry.rdma is None else entry.rdma,
            build_system=tuple(entry.build_system),
            containerfile=self._containerfile,
            checks=tuple(map(_user_check, entry.checks)),
        )
        target = self._packages.add_to(target) if python else target
        if ALL_OPS in self._ops:
            target = with_every_op(target, deepspeed.release)
        for invalid in accelerator.invalid_values(target):
            self._report(invalid)
        return target

    def _report(self, invalid: InvalidValue) -> None:
        line = self._lines.get((invalid.key, invalid.value), self._section.line_of(invalid.key))
        self._problems.add(line, invalid.message, invalid.hint)

    def _is_missing(self, key: str) -> bool:
        return not getattr(self._entry, key) and key not in self._section.broken

    def _check_required(self) -> None:
        for key, example in _REQUIRED.items():
            if self._is_missing(key):
                hint = f"Add it there or under defaults:, as in {key}: {example}."
                self._report(InvalidValue(f"Target {self._section.name} has no {key}.", hint, key=key))

    def _parse(self, key: str, parse: Callable[[str], T]) -> T | None:
        typed = getattr(self._entry, key)
        return self._parse_at(self._section.line_of(key), typed, parse) if typed else None

    def _parse_at(self, line: int, typed: str, parse: Callable[[str], T]) -> T | None:
        try:
            return parse(typed)
        except InvalidValue as invalid:
            self._problems.add(line, invalid.message, invalid.hint)
            return None

    def _parse_words(self, key: str, parse: Callable[[str], str]) -> Iterator[str]:
        for item in self._section.items(key):
            for word in words(item.value):
                if name := self._parse_at(item.line, word, parse):
                    self._lines.setdefault((key, name), item.line)
                    yield name

    def _find_accelerator(self) -> Accelerator | None:
        if not self._is_missing("accelerator"):
            return self._parse("accelerator", find_accelerator)
        accelerator = ACCELERATORS.get(self._section.name.lower())
        if accelerator is None:
            hint = f"Add accelerator: with one of {', '.join(ACCELERATORS)}."
            self._report(InvalidValue(f"Target {self._section.name} has no accelerator.", hint))
        return accelerator

    def _check_foreign_keys(self, accelerator: Accelerator, own: Section) -> None:
        """Refuse a target's own keys for another accelerator. A default may be meant for other targets."""
        for key in _SPECIFIC_KEYS.difference(accelerator.matrix_keys):
            if getattr(own.entry, key):
                self._report(InvalidValue(f"{key}: does not apply to {accelerator.name}.", "Remove it.", key=key))
        if own.entry.toolchain not in ("", *accelerator.toolchains):
            message = f"{accelerator.name} has no toolchain {own.entry.toolchain!r}."
            self._report(InvalidValue(message, "Remove it.", key="toolchain"))

    def _read_baselines(self, section: Section) -> dict[Platform, Baseline]:
        baselines: dict[Platform, Baseline] = {}
        for item in section.items("cpu_baseline"):
            for word in words(item.value):
                baseline = self._parse_at(item.line, word, find_baseline)
                if baseline and baselines.setdefault(baseline.platform, baseline) != baseline:
                    message = f"cpu_baseline: has two levels for {baseline.platform.title}."
                    self._problems.add(item.line, message, "Keep the older one.")
        return baselines

    def _check_own_baselines(self, own: Section) -> None:
        """Refuse a target's own level for a platform that it lacks. A default may be meant for other targets."""
        if "platform" in self._section.broken:
            return
        for platform, baseline in self._read_baselines(own).items():
            if platform not in (self._entry.platform or [DEFAULT_PLATFORM]):
                message = f"{baseline.name} is a level of {platform}, which target {own.name} is not built for."
                self._report(
                    InvalidValue(message, f"Remove it, or add {platform} under platform:.", key="cpu_baseline")
                )

    def _read_archs(self, accelerator: Accelerator) -> tuple[str, ...]:
        if "archs" not in accelerator.matrix_keys:
            return ()
        if self._is_missing("archs") and "archs" in self._section.typed:
            self._report(InvalidValue("archs: is empty.", "List the cards to build for.", key="archs"))
        archs = dict.fromkeys(self._parse_words("archs", accelerator.parse_arch))
        return tuple(archs) if "archs" in self._section.typed else accelerator.default_archs

    def _read_ops(self) -> list[str]:
        if not self._entry.ops and not self._entry.configs:
            self._report(InvalidValue("There is no op to build.", "List at least one under ops:.", key="ops"))
        typed = self._parse_words("ops", lambda word: ALL_OPS if word.lower() == ALL_OPS else find_op(word).name)
        return list(typed if self._section.items("ops") else self._entry.ops)

    def _read_containerfile(self, folder: Path) -> Containerfile | None:
        entry = self._entry.containerfile
        if entry is None:
            return None
        path = folder / entry.file
        context = folder / entry.context if entry.context else path.parent
        if entry.context and not context.is_dir():
            hint = "Name a folder, by its path from the matrix's."
            self._report(InvalidValue(f"The context {context} is not a folder.", hint, key="containerfile"))
        try:
            return read_containerfile(path, context, self._problems)
        except BadInput as error:
            self._report(InvalidValue(error.message, error.fix, key="containerfile"))
            return None

    def _find_configs(self, folder: Path) -> dict[Path, int]:
        """Return the files under configs:, with globs expanded, and the line that names each."""
        lines: dict[Path, int] = {}
        for typed, item in zip(self._entry.configs, self._section.items("configs"), strict=True):
            paths = [folder / typed]
            if glob.escape(typed) != typed and not paths[0].exists():
                # Unlike Path.glob, this skips hidden folders such as .venv.
                names = glob.glob(typed, root_dir=folder, recursive=True)  # noqa: PTH207
                paths = [folder / name for name in sorted(names) if not (folder / name).is_dir()]
            if not paths:
                hint = "Correct it, or remove it. It is relative to the matrix's folder, and `**/` reaches subfolders."
                self._problems.add(item.line, f"No file matches {typed}.", hint)
            for path in paths:
                lines.setdefault(path, item.line)
        return lines

    def _read_configs(self) -> Iterator[NeededOps]:
        for path, line in self._config_files.items():
            try:
                needs = read_needed_ops(path)
            except BadInput as error:
                self._problems.add(line, error.message, error.fix)
                continue
            for name in needs.certain:
                self._lines.setdefault(("ops", name), line)
            yield needs

    def _ops_for(self, accelerator: Accelerator, platform: Platform, release: Version | None) -> tuple[Op, ...]:
        named = [OPS[name] for name in self._ops if name != ALL_OPS]
        ops, refusals = ops_to_build(named, self._configs, accelerator.name, release)
        for invalid in [*refusals, *filter(None, (why_not_on(platform, op, release) for op in ops))]:
            self._report(invalid)
        if not ops and not self._entry.ops and self._configs:
            self._report(InvalidValue("The configs need no op.", "List at least one under ops:.", key="ops"))
        return ops


def with_every_op(target: Target, release: Version | None) -> Target:
    """Add each op that the target's accelerator and archs can have in this release of DeepSpeed."""
    more = target.accelerator.suitable_ops(target, available_ops(target.accelerator.name, release))
    return replace(target, ops=tuple(dict.fromkeys((*more, *target.ops))))


def _user_check(entry: CheckEntry) -> UserCheck:
    words = entry.run[2:] if entry.run[:2] == ("sh", "-ec") else entry.run
    return UserCheck(entry.name or " ".join(" ".join(words).split())[:60], entry.run, entry.device, entry.timeout)
