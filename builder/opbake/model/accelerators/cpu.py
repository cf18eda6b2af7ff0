from collections.abc import Collection

from opbake.model.accelerators.base import Accelerator
from opbake.model.platforms import Platform
from opbake.model.stack import DEFAULT_INDEX, Stack


class Cpu(Accelerator):
    name = deepspeed_name = "cpu"
    build_gigabytes = 5

    def matches_torch(self, marks: Collection[str]) -> bool:
        return not marks

    def runtime_packages(self, stack: Stack) -> tuple[str, ...]:
        # The launcher calls it for --bind_cores_to_rank.
        return ("numactl",)

    def default_torch_index(self, torch: str, toolkit: str, base: str, platform: Platform) -> str:
        return "cpu" if platform.has_cuda_on_pypi(torch) else DEFAULT_INDEX
