"""`make test-device`: build the wheel and two extensions, check their kernels on the card, and train briefly.

It runs under the Python that has torch, and changes nothing in it. It needs only the standard library, and no network:
everything else comes from the folder that `make device-wheels` fills.
"""

import argparse
import hashlib
import importlib.util
import json
import os
import runpy
import shutil
import site
import subprocess
import sys
import time
import zipfile
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
# The ops whose results can be compared on each kind of device.
CPU_OPS = "fused_adam,cpu_adam"
ROCM_OPS = f"{CPU_OPS},fused_lion,fused_lamb,quantizer,fp_quantizer,transformer_inference"
CUDA_OPS = f"{ROCM_OPS},fused_glu"
EXTENSIONS = ("causal-conv1d", "flash-attn")
# Each of these features multiplies the number of flash-attn's kernels, and none is compared.
UNCOMPARED_FEATURES = " ".join(f"-DFLASHATTENTION_DISABLE_{name}" for name in ("DROPOUT", "ALIBI", "SOFTCAP", "LOCAL"))


def torch_build() -> dict[str, Any]:
    torch = importlib.util.find_spec("torch")
    if not (torch and torch.origin):
        sys.exit(f"error: {sys.executable} has no torch.\n  fix: Name one that does: make test-device PYTHON=PATH")
    return runpy.run_path(str(Path(torch.origin).with_name("version.py")))


def parse_options() -> argparse.Namespace:
    torch = torch_build()
    ops, extensions = CPU_OPS, ""
    if torch.get("cuda"):
        ops, extensions = CUDA_OPS, ",".join(EXTENSIONS)
    elif torch.get("hip"):
        ops = ROCM_OPS
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wheels", type=Path, required=True)
    parser.add_argument("--reports", type=Path, required=True)
    parser.add_argument("--builds", type=Path, required=True, help="What is compiled stays here for the next run.")
    parser.add_argument("--ops", default=ops, help="Default: %(default)s.")
    parser.add_argument("--extensions", default=extensions, help="Default: %(default)s. If empty, none is built.")
    parser.add_argument("--soak", default="30s", help="Default: %(default)s. If empty, there is no soak.")
    options = parser.parse_args()
    options.extensions = [name for name in options.extensions.split(",") if name]
    if not set(options.extensions) <= set(EXTENSIONS):
        parser.error(f"--extensions takes {' and '.join(EXTENSIONS)}.")
    return options


def unpack_uv(wheels: Path, scratch: Path) -> Path:
    """Take uv out of its wheel, as the machine may have no pip."""
    found = sorted(wheels.glob("uv-*.whl"))
    if not found:
        sys.exit(f"error: {wheels} has no wheels.\n  fix: Run `make device-wheels` where there is a network.")
    with zipfile.ZipFile(found[-1]) as archive:
        uv = Path(archive.extract(next(name for name in archive.namelist() if name.endswith("/uv")), scratch))
    uv.chmod(0o755)
    return uv


def make_environments(uv: list[Any], wheels: Path, tools: Path, training: Path) -> None:
    """Make a virtualenv with opbake, and one that sees this Python's packages and can take DeepSpeed."""
    for folder in (tools, training):
        subprocess.run([*uv, "venv", "--clear", "--no-project", f"--python={sys.executable}", folder], check=True)
    subprocess.run([*uv, "pip", "install", f"--python={tools}", "--no-index", "-f", wheels, "-e", ROOT], check=True)
    sites = [entry for entry in sys.path if entry in (site.getusersitepackages(), *site.getsitepackages())]
    lines = "".join(f"import site; site.addsitedir({entry!r})\n" for entry in sites)
    (next(training.glob("lib/*/site-packages")) / "machine.pth").write_text(lines)


def build_extension(archive: Path, training: Path, archs: list[str]) -> Path:
    """Build an extension's wheel, or go on with an earlier build of the same source for the same torch and archs."""
    env = {"NVCC_APPEND_FLAGS": UNCOMPARED_FEATURES, **os.environ, "TORCH_CUDA_ARCH_LIST": ";".join(archs)}
    env["PATH"] = f"{training / 'bin'}{os.pathsep}{env['PATH']}"
    settings = [sys.version, torch_build()["__version__"], archs, env["NVCC_APPEND_FLAGS"]]
    key = hashlib.sha256(archive.read_bytes() + repr(settings).encode()).hexdigest()[:12]
    source, started = training.with_name(f"{archive.name.partition('.')[0]}-{key}"), time.monotonic()
    if not (source / "built").exists():
        # The files keep the archive's times, so ninja does not compile them again.
        shutil.unpack_archive(archive, source)
        log = source / "build.log"
        print(f"{source.name}: compiling; see {log}", flush=True)
        with log.open("w") as file:
            command = [training / "bin/python", ROOT / "scripts/build_device_extension.py"]
            if subprocess.call(command, cwd=source, env=env, stdout=file, stderr=file):
                sys.exit(f"{log.read_text(errors='replace')[-4000:]}\nerror: {source.name} does not build; see {log}")
        (source / "built").touch()
        print(f"{source.name}: built in {time.monotonic() - started:.0f} s", flush=True)
    return next(source.glob("dist/*.whl"))


def main() -> int:
    options = parse_options()
    wheels, reports, builds = options.wheels.resolve(), options.reports.resolve(), options.builds.resolve()
    env = {**os.environ, "PIP_FIND_LINKS": f"{wheels.as_uri()} {os.environ.get('PIP_FIND_LINKS', '')}"}
    tools, training = builds / "tools", builds / "training"
    uv: list[Any] = [unpack_uv(wheels, builds), "--quiet", "--no-config", "--offline"]
    install = [*uv, "pip", "install", f"--python={training}", "--no-deps", "--no-index", "-f", wheels]
    make_environments(uv, wheels, tools, training)
    reports.mkdir(parents=True, exist_ok=True)
    # A report of an earlier run must not pass for this one's.
    for name in ("verify.json", "verify.xml", "soak.json"):
        (reports / name).unlink(missing_ok=True)
    shutil.rmtree(reports / "soak", ignore_errors=True)

    def run(report: str, *arguments: object) -> int:
        command = [str(word) for word in (tools / "bin/opbake", *arguments, "--python", training, "--json")]
        with (reports / f"{report}.json").open("w") as file:
            status = subprocess.call(command, stdout=file, env=env)
        print(f"{report}: exit code {status}; see {file.name}", flush=True)
        return status

    def read(report: str) -> Any:
        return json.loads((reports / f"{report}.json").read_text())

    if status := run("wheel", "wheel", "--op", options.ops, "--install", "--output", reports):
        return status
    for name in options.extensions:
        subprocess.run([*install, "ninja", "wheel"], check=True)
        wheel = build_extension(wheels / f"extensions/{name}.tar.xz", training, read("wheel")["target"]["archs"])
        subprocess.run([*install, wheel], check=True)
    junit = reports / "verify.xml"
    status = run("verify", "verify", "--op", options.ops, "--device", "--require", "computed", "--junit", junit)
    # --require holds only for DeepSpeed's ops.
    for name in options.extensions:
        proof = read("verify").get("proof", {}).get(name)
        print(f"{name}: {proof}", flush=True)
        status = status or int(proof != "computed")
    if not options.soak:
        return status
    # With its own op, so that a fault in another does not prevent it.
    trainer = options.ops.split(",")[0]
    soaked = run("soak", "verify", "--op", trainer, "--soak", options.soak, "--evidence", reports / "soak")
    return status or soaked


if __name__ == "__main__":
    sys.exit(main())
