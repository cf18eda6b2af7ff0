"""The stages of a rendered Containerfile: what each needs, and a key for everything that goes into it."""

import hashlib
import re
from collections.abc import Collection, Mapping
from pathlib import Path, PurePosixPath

from opbake.host.trees import hash_of
from opbake.matrix.containerfile import instructions_in
from opbake.model.containerfile import Instruction, stages_of

# A registry gets no source code, and none of the stages that change with nearly every release.
_NEVER_SHARED = re.compile(r"source|compile|extras|local|extension-.*|updated|packages|final|team-.*")
# apt, dnf and pip install bytecode that Python checks against the times of its sources.
_KEEPS_FILE_TIMES = re.compile(
    r"(build-)?(python|tools)|build-packages|compiler|toolchain|system|updated|final|team-.*"
)


class StageGraph:
    def __init__(self, files: Mapping[str, str | Path], base_ids: Mapping[str, str]) -> None:
        """`base_ids` has the image id of each base whose name does not pin its contents."""
        instructions = list(instructions_in(str(files["Containerfile"])))
        self._files = files
        self._base_ids = base_ids
        self._stages = {stage.name: stage.instructions for stage in stages_of(instructions)}
        self._arguments = instructions[: len(instructions) - sum(map(len, self._stages.values()))]
        self._keys: dict[str, str] = {}
        self.last = list(self._stages)[-1]

    def needs(self, stage: str) -> list[str]:
        origins = (origin for each in self._stages[stage] for origin in each.origins)
        return [name for name in dict.fromkeys(origins) if name in self._stages]

    def leading_to(self, stage: str, at_hand: Collection[str] = ()) -> list[str]:
        """The stage and all that it needs, in the file's order. What a stage at hand needs is left out."""
        needed = {stage}
        for name in reversed(self._stages):
            needed.update(self.needs(name) if name in needed and name not in at_hand else ())
        return [name for name in self._stages if name in needed]

    def containerfile(self, stage: str, images: Mapping[str, str]) -> str:
        """One that builds this stage, and starts from `images` in place of the stages that they stand for."""
        lines = list(map(str, self._arguments))
        for name in self.leading_to(stage, images):
            lines += [f"FROM {images[name]} AS {name}"] if name in images else map(str, self._stages[name])
        return "\n".join(lines) + "\n"

    def key(self, stage: str) -> str:
        if stage not in self._keys:
            steps = self._stages[stage]
            parts = [
                list(map(str, steps)),
                list(map(self._copied, steps)),
                [self._base_ids.get(origin) for origin in steps[0].origins],
                list(map(self.key, self.needs(stage))),
            ]
            self._keys[stage] = hashlib.sha256(repr(parts).encode()).hexdigest()[:32]
        return self._keys[stage]

    def _copied(self, step: Instruction) -> object:
        """Mounted wheels need no hash here, as the step's request has it."""
        sources = step.arguments.split()[:-1] if step.keyword == "COPY" and not step.origins else []
        copied = {
            place: content
            for place, content in self._files.items()
            if any(PurePosixPath(place).is_relative_to(source) for source in sources)
        }
        texts = sorted((place, text) for place, text in copied.items() if isinstance(text, str))
        return texts, hash_of({place: path for place, path in copied.items() if isinstance(path, Path)})


def is_shareable(stage: str) -> bool:
    return not _NEVER_SHARED.fullmatch(stage)


def has_fixed_times(stage: str) -> bool:
    return not _KEEPS_FILE_TIMES.fullmatch(stage)
