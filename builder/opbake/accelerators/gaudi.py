import re
from collections.abc import Collection, Iterator
from types import MappingProxyType

from opbake.accelerators.base import Accelerator
from opbake.errors import Mistake
from opbake.guest.probe.device import GAUDI_BRIDGE
from opbake.target import DEFAULT_INDEX, Target

_VENDOR_IMAGE = re.compile(r"gaudi-docker/(?P<release>[\d.]+)/.*pytorch-installer-(?P<torch>\d[\d.]*)")


class Gaudi(Accelerator):
    name = "gaudi"
    aliases = ("hpu", "habana")
    deepspeed_name = "hpu"
    matrix_keys = ("gaudi",)
    vendor_kernels = MappingProxyType({"fused_adam": "hpu::optimizer_adamw"})
    base_brings_torch = True
    accelerate_caveats = MappingProxyType({"cpu_adam": "Accelerate refuses offload unless PT_HPU_LAZY_MODE=0."})
    device_files = "sys/bus/pci/drivers/habanalabs/*:*"
    kernel_module = "habanalabs"

    def is_shown_by(self, marks: Collection[str]) -> bool:
        return GAUDI_BRIDGE in marks

    def mistakes(self, target: Target) -> Iterator[Mistake]:
        if target.torch_index != DEFAULT_INDEX:
            yield Mistake("Gaudi's torch comes with the base image.", "Remove torch_index.", key="torch_index")
        if not (image := _VENDOR_IMAGE.search(target.base)):
            return
        for key, typed, named in (
            ("gaudi", target.toolkit, image["release"]),
            ("torch", target.torch, image["torch"]),
        ):
            if typed and not f"{named}.".startswith(f"{typed}."):
                hint = f'Write {key}: "{named}", or choose another base.'
                yield Mistake(f"The base has {key} {named}, not {typed}.", hint, key=key, value=typed)

    def run_flags(self, engine: str) -> tuple[str, ...]:
        return ("--runtime=habana", "--env=HABANA_VISIBLE_DEVICES=all", "--cap-add=sys_nice")
