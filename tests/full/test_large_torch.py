"""ROCm's torch is split over layers by its files. The CPU's real wheel stands in for it, under a lower limit."""

from dataclasses import replace

from opbake.cli.output.progress import Progress
from opbake.host.settings import Settings
from opbake.lock.machine import local_files
from opbake.lock.resolver import Resolver
from opbake.matrix import load_matrix
from opbake.model.accelerators import find_accelerator
from opbake.model.choices import Pull
from opbake.pipeline.builder import Builder
from opbake.pipeline.cache.store import ObjectStore
from opbake.pipeline.log import BuildLog
from opbake.pipeline.options import Sharing
from opbake.pipeline.render import plan_build
from tests.support.cli import write_matrix
from tests.support.images import debian, shell

LIMIT = 450_000_000
CHECK = """python3 - <<'END'
import base64, hashlib, importlib.metadata, os, torch
for file in importlib.metadata.files("torch"):
    place = file.locate()
    if file.hash:
        digest = base64.urlsafe_b64encode(hashlib.sha256(place.read_bytes()).digest())
        assert digest.rstrip(b"=").decode() == file.hash.value, file
    assert place.stat().st_mtime == place.parent.stat().st_mtime == 315619200, file
assert os.path.exists(torch.__cached__) and not os.path.exists("/opt/opbake/shares")
print(torch.ones(3).sum().item())
END
test -x /opt/opbake/venv/bin/torchrun
"""


def test_one_wheel_is_split_over_layers_and_stays_whole(engine, tmp_path):
    cpu = load_matrix(write_matrix(tmp_path, split={"accelerator": "cpu", "torch": "2.13.0"})).targets[0]
    settings = Settings.of_machine()
    lock = Resolver(settings, Pull.NEVER, print).lock(cpu, None)
    target = replace(cpu, accelerator=find_accelerator("rocm"))
    plan = plan_build(target, lock, {cpu.base: debian(engine, "bookworm")}, wheels=local_files(cpu, lock, settings))
    step = plan.contents["guest/steps/spread.py"].replace("1_900_000_000", str(LIMIT))
    stages = {name: plan.stages[name] for name in plan.leading_to("torch")}
    plan = replace(plan, stages=stages, contents={**plan.contents, "guest/steps/spread.py": step})

    builder = Builder(engine, settings, ObjectStore.at(tmp_path / "objects"))
    with BuildLog(tmp_path / "log", Progress("split"), str) as log:
        image = builder.build(plan, tmp_path, log, Sharing()).image
    history = engine.history(image.id)
    print(*history, sep="\n")
    sizes = [size for _, size in history]
    assert max(sizes) < LIMIT < sum(sizes[-17:])
    assert log.notes == []
    assert shell(engine, image.id, CHECK) == "3.0"
