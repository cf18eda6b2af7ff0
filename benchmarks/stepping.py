"""cpu_adam as opbake builds it, beside the one that JIT builds with -march=native."""

import statistics
from collections.abc import Iterator

from benchmarks import workshop
from benchmarks.common import Figure

_ROUNDS = 5
_STEP = """
import statistics, sys, time
started = time.monotonic()
import torch
from deepspeed.ops.adam import DeepSpeedCPUAdam
from deepspeed.ops.op_builder.builder import OpBuilder
OpBuilder.simd_width = lambda self: "-D__AVX256__"
parameter = torch.nn.Parameter(torch.randn(1 << 24))
parameter.grad = torch.randn(1 << 24)
optimizer = DeepSpeedCPUAdam([parameter])
optimizer.step()
first, steps = time.monotonic() - started, []
for _ in range(200):
    started = time.monotonic()
    optimizer.step()
    steps.append(time.monotonic() - started)
print("timed", sys.argv[1], first, statistics.median(steps))
"""


def cpu_adam() -> Iterator[Figure]:
    script = f"""
        cat > /tmp/step.py
        {workshop.PEER_ENVIRONMENT}
        cp -r /opt/opbake/source /tmp/source
        pip install --quiet --no-build-isolation --no-deps --target /tmp/jit /tmp/source
        ({workshop.opbake_recipe(["cpu_adam"])})
        pip install --quiet --no-deps --target /tmp/prebuilt /opt/opbake/wheel/*.whl
        for round in $(seq {_ROUNDS}); do
            for kind in jit prebuilt; do PYTHONPATH=/tmp/$kind python3 /tmp/step.py $kind; done
        done
    """
    lines = [line.split()[1:] for line in workshop.run(script, _STEP)[1].splitlines() if line.startswith("timed")]
    step = {}
    for kind in ("jit", "prebuilt"):
        rounds = [(float(first), float(median)) for name, first, median in lines if name == kind]
        step[kind] = statistics.median(seconds for _, seconds in rounds)
        yield Figure(f"cpu_adam, import to first step: {kind}", rounds[0][0], "s")
        yield Figure(f"cpu_adam, one step of 2^24 parameters: {kind}", step[kind] * 1000, "ms")
    yield Figure("cpu_adam, speed against -march=native", step["jit"] / step["prebuilt"], "x", 0.95)
