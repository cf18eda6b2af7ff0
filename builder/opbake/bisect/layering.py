"""Keeping a trial's `pip:` packages out of the layers that take long to build.

Some of them, such as numpy and fsspec, are also required by torch or DeepSpeed, and so lie below the compile step.
A trial leaves those layers as they are, and installs its own versions over them.
"""

from opbake.bisect.changes import Kind
from opbake.bisect.ends import End
from opbake.bisect.mixing import Mixer, Names
from opbake.lock.format import Lock, Pin

_EARLY_LAYERS = ("torch", "requirements", "toolchain")


class _Overlaid(Lock):
    """A lock in which a later layer replaces some pins of an earlier one."""

    replaced: dict[str, dict[str, Pin]]

    def layer(self, name: str) -> dict[str, Pin]:
        return self.replaced[name] if name in self.replaced else super().layer(name)


def is_below_packages(mixer: Mixer, name: str) -> bool:
    """Tell whether a change is to what the ops are compiled on, and not to a `pip:` package or what that requires."""
    if mixer.changes[name].kind in (Kind.BASE, Kind.TOOL, Kind.KEY):
        return True
    locks = (mixer.good.lock, mixer.bad.lock)
    layers = {layer for lock in locks if name in lock.packages for layer in lock.packages[name].layers}
    return "extras" not in layers and not layers.isdisjoint(_EARLY_LAYERS)


def quick_to_build(mixer: Mixer, made: Names, *, also_compiled_with: bool) -> End:
    """Return what to build for a trial. With `also_compiled_with`, the compile steps get its own versions too."""
    end = mixer.end(made)
    # The ends are built just as `build` builds them. On a base with torch, a later layer keeps what it finds.
    if end is mixer.bad or end.target.base_brings_torch:
        return end
    below = frozenset(name for name in made - mixer.of_kind(Kind.FOLLOWER) if is_below_packages(mixer, name))
    under = mixer.end(mixer.resolved(below)).lock
    replaced = {layer: under.layer(layer) for layer in _EARLY_LAYERS}
    kept = replaced["torch"] | replaced["requirements"]
    own = end.lock.layer("torch") | end.lock.layer("requirements")
    if not kept.keys() <= end.lock.packages.keys():
        # No later layer can take a package away.
        return end
    newer = {name: pin for name, pin in end.lock.packages.items() if name in own | kept}
    newer = {name: pin for name, pin in newer.items() if name not in kept or kept[name].sha256 != pin.sha256}
    if not newer:
        return end
    replaced["deepspeed"] = end.lock.layer("deepspeed") | newer
    if also_compiled_with:
        replaced["toolchain"] = end.lock.layer("toolchain") | newer
    return End(end.target, _Overlaid(**dict(end.lock), replaced=replaced))
