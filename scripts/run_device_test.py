"""`make test-device`: build the wheel, check its kernels on this machine's card, and train briefly.

It runs under the Python that has torch, and changes nothing in it. It needs only the standard library, and no network:
everything else comes from the folder that `make device-wheels` fills.
"""

import argparse
import importlib.util
import os
import runpy
import shutil
import site
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
# The ops whose results can be compared on each kind of device.
CPU_OPS = "fused_adam,cpu_adam"
ROCM_OPS = f"{CPU_OPS},fused_lion,fused_lamb,quantizer,fp_quantizer,transformer_inference"
CUDA_OPS = f"{ROCM_OPS},fused_glu"


def comparable_ops() -> str:
    torch = importlib.util.find_spec("torch")
    if not (torch and torch.origin):
        sys.exit(f"error: {sys.executable} has no torch.\n  fix: Name one that does: make test-device PYTHON=PATH")
    build = runpy.run_path(str(Path(torch.origin).with_name("version.py")))
    return CUDA_OPS if build.get("cuda") else ROCM_OPS if build.get("hip") else CPU_OPS


def unpack_uv(wheels: Path, scratch: Path) -> Path:
    """The machine may have no pip."""
    found = sorted(wheels.glob("uv-*.whl"))
    if not found:
        sys.exit(f"error: {wheels} has no wheels.\n  fix: Run `make device-wheels` where there is a network.")
    with zipfile.ZipFile(found[-1]) as archive:
        uv = Path(archive.extract(next(name for name in archive.namelist() if name.endswith("/uv")), scratch))
    uv.chmod(0o755)
    return uv


def make_environments(wheels: Path, scratch: Path) -> tuple[Path, Path]:
    """Return the opbake command, and a virtualenv that sees this Python's packages and can take DeepSpeed."""
    uv: list[Any] = [unpack_uv(wheels, scratch), "--quiet", "--no-config", "--offline"]
    tools, training = scratch / "tools", scratch / "training"
    for folder in (tools, training):
        subprocess.run([*uv, "venv", "--no-project", f"--python={sys.executable}", folder], check=True)
    subprocess.run([*uv, "pip", "install", f"--python={tools}", "--no-index", "-f", wheels, "-e", ROOT], check=True)
    sites = [each for each in sys.path if each in (site.getusersitepackages(), *site.getsitepackages())]
    lines = "".join(f"import site; site.addsitedir({each!r})\n" for each in sites)
    (next(training.glob("lib/*/site-packages")) / "machine.pth").write_text(lines)
    return tools / "bin/opbake", training


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wheels", type=Path, required=True)
    parser.add_argument("--reports", type=Path, required=True)
    parser.add_argument("--ops", help="Default: every op whose results can be compared on this device.")
    parser.add_argument("--soak", default="30s")
    options = parser.parse_args()
    ops, wheels, reports = options.ops or comparable_ops(), options.wheels.resolve(), options.reports.resolve()
    env = {**os.environ, "PIP_FIND_LINKS": f"{wheels.as_uri()} {os.environ.get('PIP_FIND_LINKS', '')}"}

    with tempfile.TemporaryDirectory(prefix="opbake-device-") as scratch:
        opbake, training = make_environments(wheels, Path(scratch))
        reports.mkdir(parents=True, exist_ok=True)
        # A report of an earlier run must not pass for this one's.
        for name in ("verify.json", "verify.xml", "soak.json"):
            (reports / name).unlink(missing_ok=True)
        shutil.rmtree(reports / "soak", ignore_errors=True)

        def run(report: str, *arguments: object) -> int:
            command = [str(each) for each in (opbake, *arguments, "--python", training, "--json")]
            with (reports / f"{report}.json").open("w") as file:
                status = subprocess.call(command, stdout=file, env=env)
            print(f"{report}: exit code {status}; see {file.name}", flush=True)
            return status

        if status := run("wheel", "wheel", "--op", ops, "--install", "--output", reports):
            return status
        junit = reports / "verify.xml"
        compared = run("verify", "verify", "--op", ops, "--device", "--require", "computed", "--junit", junit)
        # With its own op, so that a fault in another does not prevent it.
        trainer = ops.split(",")[0]
        soaked = run("soak", "verify", "--op", trainer, "--soak", options.soak, "--evidence", reports / "soak")
        return compared or soaked


if __name__ == "__main__":
    sys.exit(main())
