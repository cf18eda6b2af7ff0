"""The steps that one rank takes, and what it measures on the way."""

from __future__ import annotations

import importlib
import math
import os
import resource
import socket
import statistics
import time
from collections import Counter
from pathlib import Path
from typing import Any

import torch
import torch.distributed

from .heartbeat import Heartbeat, NotFinite
from .soak_request import FEWEST_STEPS, MOST_SAMPLES, SHM_COMM, SoakRequest
from .trainers import trainer_for
from .transformer import SHARED_ROWS, Batches
from .usage import count_calls

# Large enough that latency does not count, and small enough that one round over slow sockets is no stall.
_MEASURED_BYTES_ON_CARDS = 256 << 20
_MEASURED_BYTES_ON_CPU = 8 << 20
_MEASURED_ROUNDS = 5


class _Training:
    def __init__(self, request: SoakRequest, heartbeat: Heartbeat) -> None:
        self.request, self.heartbeat, self.device = request, heartbeat, request.device.name
        rank, size = int(os.environ["RANK"]), request.size
        self.calls: Counter[str] = Counter()
        for plugin in request.device.torch_plugins:
            importlib.import_module(plugin)
        self.card = getattr(torch, self.device) if request.device.has_cards else None
        if self.card:
            self.take_card(rank % request.ranks)
        if request.run.framework == "deepspeed":
            count_calls(request.counted_ops, self.calls)
        heartbeat.beat(0, "setting up")
        torch.manual_seed(0)
        self.trainer = trainer_for(request)
        self.batches = Batches(rank, size.rows, size.length)
        if request.world_size > request.ranks:
            heartbeat.tell(bus_bandwidth=self.measure_bus_bandwidth())

    def take_card(self, index: int) -> None:
        """Take a card. On a node of a cluster, also say which one, as the job's variables may give it to two ranks."""
        assert self.card
        self.card.set_device(index)
        if self.request.meeting:
            properties = self.card.get_device_properties(index)
            marks = [getattr(properties, name, "") for name in ("uuid", "pci_domain_id", "pci_bus_id", "pci_device_id")]
            # Older releases of torch have none of these, and some cards have a UUID of zeros.
            if str(marks[0]).strip("0-"):
                self.heartbeat.tell(card=" ".join(map(str, (socket.gethostname(), *marks))))

    def measure_bus_bandwidth(self) -> float:
        """Time an all-reduce, and return the bytes a second that each link carries, as nccl-tests defines it."""
        size = _MEASURED_BYTES_ON_CARDS if self.card else _MEASURED_BYTES_ON_CPU
        values, times = torch.zeros(size // 4, dtype=torch.float32, device=self.device), []
        for _ in range(1 + _MEASURED_ROUNDS):
            self.heartbeat.beat(0, "setting up")
            started = time.monotonic()
            torch.distributed.all_reduce(values)
            # Reading a value waits for the card.
            values[0].item()
            times.append(time.monotonic() - started)
        ranks = self.request.world_size
        # The first round also makes the connections.
        return 2 * (ranks - 1) / ranks * size / statistics.median(times[1:])

    def run(self) -> None:
        seconds = self.request.seconds
        step = 1
        self.tell_sample(step, *self.take_step(step))
        # The first step also makes the optimizer's state and compiles kernels, which is not training.
        self.calls.clear()
        started = sampled = time.monotonic()
        over = False
        while not over:
            step += 1
            loss, logits = self.take_step(step)
            now = time.monotonic()
            over, due = self.agree(
                step >= FEWEST_STEPS and now - started >= seconds, now - sampled >= seconds / MOST_SAMPLES
            )
            if due or over:
                sampled = now
                self.tell_sample(step, loss, logits)
        self.heartbeat.beat(step, "finishing")
        if self.card:
            self.card.synchronize()
        self.heartbeat.tell(calls=self.calls, precision=self.trainer.precision)

    def take_step(self, step: int) -> tuple[float, Any]:
        """Take a step, checking the numbers before they are shared. Afterwards every rank would have the NaN."""
        self.heartbeat.beat(step, "forward")
        tokens, labels = (tensor.to(self.device) for tensor in self.batches.next())
        logits = self.trainer.forward(tokens).float()
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten())
        value = loss.item()
        if not math.isfinite(value):
            spoilt = not self.own_state_is_finite()
            raise NotFinite(f"its loss is {value}" + (", from its share of the optimizer" if spoilt else ""), spoilt)
        self.heartbeat.beat(step, "backward")
        self.trainer.backward(loss)
        # In fp16 an overflow is how the loss scale is found.
        if self.trainer.precision != "fp16" and not self.trainer.model.own_gradient.isfinite().all():
            raise NotFinite("its gradient is not finite", own_fault=True)
        self.heartbeat.beat(step, "optimizer")
        self.trainer.step()
        self.heartbeat.beat(step, "all-reduce")
        if SHM_COMM in self.request.run.ops:
            self.reduce_through_shared_memory(logits.detach().flatten())
        return value, logits.detach()

    def own_state_is_finite(self) -> bool:
        for parameter, state in self.trainer.optimizer.state.items():
            for tensor in filter(torch.is_tensor, (parameter, *state.values())):
                share = tensor.to_local() if hasattr(tensor, "to_local") else tensor
                if not share.isfinite().all():
                    return False
        return True

    def reduce_through_shared_memory(self, values: Any) -> None:
        expected = values.clone()
        # The op spins while it waits, so the ranks are lined up first.
        torch.distributed.all_reduce(expected)
        if not torch.allclose(torch.ops.deepspeed.inference_all_reduce(values), expected, atol=1e-3):
            raise RuntimeError(f"{SHM_COMM} and torch.distributed give different sums")
        self.calls[SHM_COMM] += 1

    def agree(self, *votes: bool) -> list[bool]:
        """Pool the ranks' votes. Their clocks differ, and all must stop, or sample, at the same step."""
        tally = torch.tensor(votes, dtype=torch.float32).to(self.device)
        torch.distributed.all_reduce(tally)
        return [count > 0 for count in tally.tolist()]

    def tell_sample(self, step: int, loss: float, logits: Any) -> None:
        # Pages of files come and go with the machine's cache.
        _, resident, of_files = map(int, Path("/proc/self/statm").read_text().split()[:3])
        sample = {
            "step": step,
            "loss": loss,
            "witness": logits[:SHARED_ROWS].abs().mean().item(),
            "host_bytes": (resident - of_files) * resource.getpagesize(),
            "device_bytes": self.card.memory_allocated() if self.card else 0,
        }
        self.heartbeat.tell(sample=sample)


def train(request: SoakRequest, heartbeat: Heartbeat) -> None:
    _Training(request, heartbeat).run()
