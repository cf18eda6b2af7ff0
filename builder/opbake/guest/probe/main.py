"""The order of the questions. torch and DeepSpeed are imported once, and each op is asked about in a fork."""

from __future__ import annotations

import importlib.util
import os
import shutil
import sys
from functools import partial
from pathlib import Path
from typing import Any

from ..protocol import Request
from ..versions import package_folder, read_literals, torch_build
from . import configs, device, frameworks, loading, runtime_jit
from .isolation import Facts, Question, isolated
from .jit import has_python_headers, what_jit_lacks
from .packages import examine_packages


def _through_triton(outcome: dict[str, Any]) -> bool:
    return any(part in file for file in outcome.get("files", ()) for part in ("/triton/runtime/", "/triton/backends/"))


class Probe:
    def __init__(self, request: Request) -> None:
        self.request = request
        self.ops = request["ops"]
        self.accelerator = request["accelerator"]
        self.ask = partial(isolated, seconds=request["seconds"])
        self.facts = Facts()
        self.toolkits: dict[str, str] = {}
        self.record: dict[str, Any] = {}

    def run(self) -> None:
        self.facts.tell("machine", _machine())
        self.facts.tell("session", self.ask(self.session))

    def session(self) -> None:
        device.hide_gpus()
        self.read_installation()
        self.choose_accelerator()
        self.ask_vendor()
        import torch

        archs = getattr(torch._C, "_cuda_getArchFlags", lambda: "")() or ""
        self.facts.tell("torch_archs", archs.split())
        # These need only torch, so they run beside the questions about DeepSpeed.
        packages = Question(partial(examine_packages, self.request, self.ask), self.request["seconds"])
        build = None
        if package_folder("triton"):
            self.facts.tell("triton", "routed", self.ask(runtime_jit.routed_to_triton))
            build = Question(runtime_jit.build_with_triton, self.request["seconds"])
        if self.toolkits and os.environ.get("DS_ACCELERATOR") == "cuda":
            self.import_with_device()
        imported = self.ask(self.ask_ops)
        if imported["status"] == "error" and self.toolkits and package_folder("triton"):
            # Some pairs of DeepSpeed and Triton import only where there is a GPU.
            device.hide_triton()
            retried = self.ask(self.ask_ops)
            if retried["status"] == "ok":
                self.facts.tell("deviceless_import_error", imported["detail"])
                imported = retried
        self.facts.tell("imported", imported)
        if build:
            self.facts.tell("triton", "built", build.answer())
        self.facts.tell("packages", packages.answer())

    def read_installation(self) -> None:
        torch, deepspeed = package_folder("torch"), package_folder("deepspeed")
        if torch:
            build = torch_build(torch)
            self.toolkits = build["toolkits"]
            self.facts.tell("torch", build)
        if deepspeed:
            record = deepspeed / "git_version_info_installed.py"
            self.record = read_literals(record) if record.exists() else {}
            self.facts.tell("record", self.record)
            self.facts.tell("deepspeed_folder", str(deepspeed))

    def choose_accelerator(self) -> None:
        """Do what DeepSpeed's detection would do if the card were here."""
        if self.accelerator or self.toolkits:
            os.environ.setdefault("DS_ACCELERATOR", self.accelerator or "cuda")

    def ask_vendor(self) -> None:
        if importlib.util.find_spec(device.GAUDI_BRIDGE):
            self.facts.tell("bridges", [device.GAUDI_BRIDGE])
            for name, kernel in ((op["name"], kernel) for op in self.ops for kernel in op["vendor_kernels"]):
                for mode in ("0", "1"):
                    answer = self.ask(partial(device.has_hpu_kernel, kernel, mode))
                    self.facts.tell("ops", name, "vendor", f"PT_HPU_LAZY_MODE={mode}", answer)

    def import_with_device(self) -> None:
        def without_triton() -> None:
            device.hide_triton()
            device.import_with_simulated_gpu()

        outcome = self.ask(device.import_with_simulated_gpu)
        if _through_triton(outcome):
            # Triton's driver cannot be simulated. What it will need is known, and the rest can still be tried.
            has_compiler = any(map(shutil.which, (os.environ.get("CC", "gcc"), "clang")))
            self.facts.tell("triton_can_compile", has_compiler and has_python_headers())
            outcome = self.ask(without_triton)
        self.facts.tell("imported_with_device", outcome)

    def ask_ops(self) -> None:
        importlib.import_module("deepspeed")
        loading.forbid_jit()
        # torch's optimizers import much of the compiler stack; once here is cheaper than once in each fork.
        importlib.import_module("torch._dynamo")
        for op in self.ops:
            if loading.builder_of(op["name"]):
                self.ask_op(op)
        for number, config in enumerate(self.request["configs"]):
            if config["config"] is not None:
                self.facts.tell("configs", str(number), self.ask(partial(configs.parse, **config)))
        self.ask_frameworks()

    def ask_frameworks(self) -> None:
        from deepspeed import get_accelerator

        on_cpu = {"device": "cpu", "has_cards": False, "can_train": get_accelerator()._name == "cpu"}
        frameworks.exercise({**self.request, **on_cpu}, self.facts)

    def ask_op(self, op: Request) -> None:
        from .numerics import compare, compare_without_cpuinfo

        name = op["name"]
        tell = partial(self.facts.tell, "ops", name)
        tell("library", self.ask(partial(loading.read_library, name)))
        loaded = self.ask(partial(loading.load, name))
        tell("loaded", loaded)
        if loaded["status"] == "ok":
            computed = self.ask(partial(compare, name))
            if computed.get("detail", "").startswith("JSONDecodeError"):
                tell("cpuinfo_fails", True)
                computed = self.ask(partial(compare_without_cpuinfo, name))
            tell("computed", computed)
        elif not self.record.get("installed_ops", {}).get(name):
            toolkits = self.toolkits if op["kernels"] else {}
            tell("jit_lacks", self.ask(partial(what_jit_lacks, toolkits, op["libraries"])))


def main(request: Request) -> None:
    Probe(request).run()


def _machine() -> dict[str, Any]:
    cpu = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    flags = next((line.split()[2:] for line in cpu.splitlines() if line.startswith("flags")), [])
    return {
        "python": sys.executable,
        "python_version": "{}.{}".format(*sys.version_info),
        "python_full_version": "{}.{}.{}".format(*sys.version_info),
        "cpu_flags": flags,
        "settings": {name: os.environ[name] for name in ("DS_ACCELERATOR", "PT_HPU_LAZY_MODE") if name in os.environ},
    }
