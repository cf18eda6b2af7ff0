from collections.abc import Collection

from opbake.model.accelerators.base import Accelerator


class Cpu(Accelerator):
    name = deepspeed_name = "cpu"
    build_gigabytes = 5

    def matches_torch(self, marks: Collection[str]) -> bool:
        return not marks

    def default_torch_index(self, torch: str, toolkit: str) -> str:
        return "cpu"
