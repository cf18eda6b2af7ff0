"""An image that stops just short of compiling. Every recipe runs in a fresh container of it."""

import functools
import os
import shutil
import tempfile
import time
from pathlib import Path

from unearth import PackageFinder

from benchmarks.common import STACK, TRAINING_SET, write_matrix
from opbake.cli.output.progress import Progress
from opbake.host.engines import Sandbox, pick_engine
from opbake.host.settings import Settings
from opbake.host.settings.secrets import mounted_secrets
from opbake.matrix import load_matrix
from opbake.model.choices import Pull
from opbake.model.target import Target
from opbake.pipeline.bases import acquire_bases
from opbake.pipeline.log import BuildLog
from opbake.pipeline.render import plan_build
from opbake.pipeline.render.output import write_context
from opbake.pipeline.render.requests import step_requests
from opbake.pipeline.render.team_steps import SECRET_MOUNTS

# The peers get the toolkit ready-made, and no ccache: cold, it would only slow them down.
_TAIL = f"""
FROM toolchain
COPY guest /opt/opbake/guest
COPY --from=source /opt/opbake/source /opt/opbake/source
COPY --from=tools /opt/opbake/tools /opt/opbake/tools
COPY peers /opt/opbake/peers
RUN {" ".join(SECRET_MOUNTS)} sh /opt/opbake/guest/steps/step.sh \\
    pip install --no-deps --target /opt/oracle "nvidia-cuda-cuobjdump==13.*" "nvidia-cuda-nvdisasm==13.*"
RUN cp /opt/oracle/nvidia/cu13/bin/* /usr/local/bin/
RUN cd /opt/opbake && python3 -c "from guest.toolkits.cuda import *; Cuda.find_all()[0].completed(Path('/opt/peer'))"
"""
_EXTENSIONS = {"torch-scatter": "2.1.2", "causal-conv1d": "1.7.0", "flash-attn": "2.8.3"}
PEER_ENVIRONMENT = (
    "export CUDA_HOME=/opt/peer/cuda DS_ACCELERATOR=cuda TORCH_CUDA_ARCH_LIST='8.0;9.0' TORCH_NO_COMPILER_WRAPPER=1"
)


def target_with(ops: list[str]) -> Target:
    with tempfile.TemporaryDirectory() as folder:
        return load_matrix(write_matrix(Path(folder), benchmark=STACK | {"ops": ops})).targets[0]


def _fetch_extensions(folder: Path) -> None:
    shutil.copytree(Path(__file__).parents[1] / "tests/projects/scale", folder / "scale")
    finder = PackageFinder(no_binary=[":all:"])
    for name, version in _EXTENSIONS.items():
        release = finder.find_best_match(f"{name}=={version}").best
        assert release
        finder.download_and_unpack(release.link, folder / name)


@functools.cache
def _image() -> str:
    engine, target, settings = pick_engine(), target_with(TRAINING_SET), Settings.of_machine()
    with tempfile.TemporaryDirectory() as folder, BuildLog(Path(os.devnull), Progress("workshop"), str) as log:
        bases = acquire_bases(target, None, engine, Pull(os.getenv("OPBAKE_PULL", "missing")), log)
        plan = plan_build(target, bases=bases)
        stages = "\n".join(stage.text for stage in plan.stages.values() if stage.name in plan.leading_to("compile"))
        write_context(Path(folder), plan.files | {"Containerfile": stages + _TAIL})
        _fetch_extensions(Path(folder, "peers"))
        with mounted_secrets(settings) as secrets:
            if image := engine.build(Path(folder), secrets, log.write):
                return image.id
        raise log.first_error()


def run(script: str, stdin: str = "") -> tuple[float, str]:
    """Returns the seconds taken and what was printed."""
    engine, image, started = pick_engine(), _image(), time.monotonic()
    finished = engine.run(image, ["bash", "-ec", script], Sandbox.AS_ROOT, stdin=stdin.encode(), timeout=4 * 3600)
    if not finished.ok:
        raise SystemExit(f"{script}\n{finished.stdout.decode()[-2000:]}\n{finished.stderr[-2000:]}")
    return time.monotonic() - started, finished.stdout.decode()


def fill_page_cache() -> None:
    """Keep the first recipe from reading torch and the compilers from disk, while the others read from memory."""
    run("find /opt/opbake /usr -type f -exec cat {} + > /dev/null")


def opbake_recipe(ops: list[str]) -> str:
    request = step_requests(target_with(ops), None, {})["compile"].to_json()
    return f"cd /opt/opbake; echo '{request}' > request.json; python3 -u -m guest.steps.compile request.json"


def documented_recipe(ops: list[str], *, ninja: bool) -> str:
    variables = " ".join(f"{op.variable}=1" for op in target_with(ops).ops) + (" DS_ENABLE_NINJA=1" if ninja else "")
    pip = "pip wheel --no-build-isolation --no-deps --no-cache-dir --wheel-dir /opt/opbake/wheel /opt/opbake/source"
    return f"{PEER_ENVIRONMENT}; {variables} {pip}"
