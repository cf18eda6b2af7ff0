from collections.abc import Collection

from opbake.accelerators.base import Accelerator


class Cpu(Accelerator):
    name = deepspeed_name = "cpu"
    implied_ops = ("deepspeed_shm_comm",)

    def is_shown_by(self, marks: Collection[str]) -> bool:
        return not marks

    def default_torch_index(self, torch: str, toolkit: str) -> str:
        return "cpu"
