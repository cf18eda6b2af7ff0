"""What `opbake wheel` is asked for, and the target that this means for one environment."""

from dataclasses import dataclass
from pathlib import Path

from packaging.version import InvalidVersion, Version

from opbake.guest.versions import toolkit_releases
from opbake.matrix import PACKAGED_MATRIX, load_matrix
from opbake.matrix.configs import ops_to_build, read_needed_ops
from opbake.matrix.resolve import ALL_OPS, with_every_op
from opbake.model.platforms import Baseline
from opbake.model.errors import BadInput
from opbake.model.ops import DEFAULT_OPS, OLDEST_DEEPSPEED, Op, find_op, why_not_on
from opbake.model.stack import DEFAULT_INDEX
from opbake.model.target import DeepSpeed, Target
from opbake.model.versions import full_version
from opbake.pipeline.venv.environment import Environment
from opbake.pipeline.venv.forks import installed_commit


@dataclass(frozen=True)
class WheelRequest:
    """Whatever is left empty is taken from the environment."""

    ops: tuple[str, ...] = ()
    configs: tuple[Path, ...] = ()
    archs: tuple[str, ...] = ()
    deepspeed: str = ""
    cpu_baseline: Baseline | None = None

    def target(self, environment: Environment) -> Target:
        accelerator, release = environment.accelerator, self._release(environment)
        ops = self._ops(accelerator.name, release)
        for invalid in filter(None, (why_not_on(environment.platform, op, release) for op in ops)):
            raise invalid
        target = Target(
            id="wheel",
            name="wheel",
            accelerator=accelerator,
            base="",
            build_base="",
            python=environment.version,
            torch=Version(environment.torch["version"]).base_version,
            torch_index=DEFAULT_INDEX,
            toolkit=toolkit_releases(environment.torch).get(accelerator.torch_toolkit, ""),
            toolchain="base",
            archs=self._archs(environment),
            deepspeed=self._installed_commit(environment) or DeepSpeed(version=str(release)),
            ops=ops,
            platform=environment.platform,
            cpu_baseline=self._baseline(environment),
            pip=(),
            system=(),
            env={},
            labels={},
            configs=self.configs,
        )
        if ALL_OPS in map(str.lower, self.ops):
            target = with_every_op(target, release)
        # The other rules are about which torch can be had, and this one is installed already.
        for invalid in accelerator.invalid_values(target):
            if invalid.key == "archs":
                raise invalid
        return target

    def _baseline(self, environment: Environment) -> Baseline:
        platform = environment.platform
        if self.cpu_baseline and self.cpu_baseline.platform is not platform:
            message = f"{self.cpu_baseline.name} is not a level of {platform.title}, which {environment.python} is for."
            raise BadInput("bad-option", message, f"Use one of: {', '.join(one.name for one in platform.baselines)}.")
        return self.cpu_baseline or platform.default_baseline

    def _installed_commit(self, environment: Environment) -> DeepSpeed | None:
        installed = environment.distributions().get("deepspeed")
        return installed_commit(installed) if installed and not self.deepspeed else None

    def _release(self, environment: Environment) -> Version:
        installed = environment.installed_version("deepspeed")
        typed = self.deepspeed or (installed and installed.base_version) or _newest_known()
        fix = f"Name a release from {OLDEST_DEEPSPEED} on, as in --deepspeed {_newest_known()}."
        try:
            release = Version(full_version(typed.strip()))
        except InvalidVersion:
            raise BadInput("bad-option", f"{typed!r} is not a DeepSpeed release.", fix) from None
        if release < Version(OLDEST_DEEPSPEED):
            raise BadInput("deepspeed-too-old", f"opbake cannot build DeepSpeed {release}.", fix)
        return release

    def _ops(self, accelerator: str, release: Version) -> tuple[Op, ...]:
        named = [find_op(name) for name in self.ops if name.lower() != ALL_OPS]
        if not (self.ops or self.configs):
            named = list(DEFAULT_OPS)
        ops, refusals = ops_to_build(named, list(map(read_needed_ops, self.configs)), accelerator, release)
        if refusals:
            raise refusals[0]
        if not (ops or self.ops):
            raise BadInput("bad-option", "The configs need no op.", "Name at least one with --op.")
        return ops

    def _archs(self, environment: Environment) -> tuple[str, ...]:
        accelerator = environment.accelerator
        if self.archs or not accelerator.default_archs:
            return tuple(dict.fromkeys(map(accelerator.parse_arch, self.archs)))
        if archs := environment.card_archs():
            return archs
        fix = f"Name the cards to build for, as in --arch {','.join(accelerator.default_archs)}."
        raise BadInput("arch-missing", f"torch finds no {accelerator.name} card here to take the arch from.", fix)


def _newest_known() -> str:
    return load_matrix(PACKAGED_MATRIX).targets[0].deepspeed.version
