import re
from collections.abc import Collection, Iterator

from opbake.guest.probe.device import GAUDI_BRIDGE
from opbake.model.accelerators.base import Accelerator
from opbake.model.errors import InvalidValue
from opbake.model.platforms import Platform
from opbake.model.stack import FROM_BASE, Stack
from opbake.model.versions import major_minor

_ALL_CARDS = ("--env=HABANA_VISIBLE_DEVICES=all", "--cap-add=sys_nice")
_VENDOR_IMAGE = re.compile(r"gaudi-docker/(?P<release>[\d.]+)/.*pytorch-installer-(?P<torch>\d[\d.]*)")


class Gaudi(Accelerator):
    name = "gaudi"
    aliases = ("hpu", "habana")
    deepspeed_name = "hpu"
    matrix_keys = ("gaudi",)
    accelerate_offload_caveat = "Accelerate refuses offload unless PT_HPU_LAZY_MODE=0."
    device_files = "sys/bus/pci/drivers/habanalabs/*:*"
    kernel_module = "habanalabs"
    device_nodes = ("/dev/accel/accel[0-9]*",)
    device_prerequisites = "the habanalabs driver, and habana-container-runtime registered with the engine as `habana`"
    collectives = "hccl"
    torch_plugins = (f"{GAUDI_BRIDGE}.torch.core", f"{GAUDI_BRIDGE}.torch.distributed.hccl")
    monitors = (("hl-smi",),)
    cache_folders = (("HABANA_LOGS", "habana_logs"),)
    modules_variable = "HABANA_VISIBLE_MODULES"
    module_id_file = "/sys/class/accel/{}/device/module_id"
    log_variable = "HABANA_LOGS"
    log_files = ("dfa_log.txt",)

    def matches_torch(self, marks: Collection[str]) -> bool:
        return GAUDI_BRIDGE in marks

    def default_torch_index(self, torch: str, toolkit: str, base: str, platform: Platform) -> str:
        return FROM_BASE

    def invalid_values(self, stack: Stack) -> Iterator[InvalidValue]:
        if not stack.base_brings_torch:
            yield InvalidValue("Gaudi's torch comes with the base image.", "Remove torch_index.", key="torch_index")
        if not (image := _VENDOR_IMAGE.search(stack.base)):
            return
        for key, typed, named in (
            ("gaudi", stack.toolkit, image["release"]),
            ("torch", stack.torch, image["torch"]),
        ):
            if typed and not f"{named}.".startswith(f"{typed}."):
                hint = f'Write {key}: "{named}", or choose another base.'
                yield InvalidValue(f"The base has {key} {named}, not {typed}.", hint, key=key, value=typed)

    def run_flags(self, engine: str) -> tuple[str, ...]:
        return ("--runtime=habana", *_ALL_CARDS)

    def device_flag_choices(self, engine: str) -> tuple[tuple[str, ...], ...]:
        # Podman also takes a runtime that is not registered, by its path.
        by_path = (("--runtime=/usr/bin/habana-container-runtime", *_ALL_CARDS),) if engine == "podman" else ()
        return (self.run_flags(engine), *by_path)

    def driver_mismatch(self, driver: str, toolkit: str) -> str:
        # The driver is numbered like the release, as in 1.21.0-ca59b5a.
        if driver and toolkit and major_minor(driver) != major_minor(toolkit):
            return f"the image is for release {toolkit}, and the machine's driver is {driver}"
        return ""
