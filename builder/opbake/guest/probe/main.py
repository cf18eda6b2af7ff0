"""The order of the questions. torch and DeepSpeed are imported once, and each op is asked about in a fork."""

from __future__ import annotations

import importlib.util
import itertools
import os
import shutil
import sys
from functools import partial
from pathlib import Path
from typing import Any

from ..versions import package_folder, read_literals, torch_build
from . import config_parsing, device, frameworks, numerics, prebuilt, triton_build
from .distributions import examine_packages
from .isolation import Facts, Question, isolated
from .jit import has_python_headers, what_jit_lacks
from .launchers import try_launchers
from .probe_requests import Device, OpQuestion, ProbeRequest
from .rdma import examine_rdma


def _through_triton(outcome: dict[str, Any]) -> bool:
    return any(part in file for file in outcome.get("files", ()) for part in ("/triton/runtime/", "/triton/backends/"))


class Probe:
    def __init__(self, request: ProbeRequest) -> None:
        self.request = request
        self.ask = partial(isolated, seconds=request.seconds)
        self.facts = Facts()
        self.toolkits: dict[str, str] = {}
        self.record: dict[str, Any] = {}

    def run(self) -> None:
        self.facts.tell("machine", _machine())
        if self.request.rdma:
            self.facts.tell("rdma", {"status": "skip", "detail": "torch does not import"})
        self.facts.tell("session", self.ask(self.session))

    def session(self) -> None:
        device.hide_gpus()
        self.read_installation()
        self.choose_accelerator()
        self.ask_vendor()
        importlib.import_module("torch")
        archs = self.ask(device.torch_archs)
        if archs["status"] != "ok":
            raise RuntimeError(f"torch cannot list its archs: {archs['detail']}")
        self.facts.tell("torch_archs", archs["value"])
        if self.request.rdma:
            self.facts.tell("rdma", self.ask(examine_rdma))
        # These need only torch, so they run beside the questions about DeepSpeed.
        packages = Question(partial(examine_packages, self.request.packages, self.ask), self.request.seconds)
        build = None
        if package_folder("triton"):
            self.facts.tell("triton", "routed", self.ask(triton_build.routed_to_triton))
            build = Question(triton_build.build_with_triton, self.request.seconds)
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
        """Choose as DeepSpeed's detection would if the card were here."""
        if self.request.accelerator or self.toolkits:
            os.environ.setdefault("DS_ACCELERATOR", self.request.accelerator or "cuda")

    def ask_vendor(self) -> None:
        if not importlib.util.find_spec(device.GAUDI_BRIDGE):
            return
        self.facts.tell("bridges", [device.GAUDI_BRIDGE])
        for op in self.request.ops:
            for kernel, mode in itertools.product(op.vendor_kernels, ("0", "1")):
                answer = self.ask(partial(device.has_hpu_kernel, kernel, mode))
                self.facts.tell("ops", op.name, "vendor", f"PT_HPU_LAZY_MODE={mode}", answer)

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
        import deepspeed

        prebuilt.forbid_jit()
        # torch's optimizers import much of the compiler stack; once here is cheaper than once in each fork.
        importlib.import_module("torch._dynamo")
        self.facts.tell("loaded_modules", [name for name in list(sys.modules) if "." not in name])
        launchers = Question(partial(try_launchers, self.ask), self.request.seconds) if self.request.launchers else None
        for op in self.request.ops:
            if prebuilt.builder_of(op.name):
                self.ask_op(op)
        for number, config in enumerate(self.request.configs):
            if config:
                self.facts.tell("configs", str(number), self.ask(partial(config_parsing.parse, config)))
        is_for_cpu = deepspeed.get_accelerator()._name == "cpu"
        frameworks.exercise(Device(), self.request.seconds, self.facts, can_train=is_for_cpu)
        if launchers:
            self.facts.tell("launchers", launchers.answer())

    def ask_op(self, op: OpQuestion) -> None:
        tell = partial(self.facts.tell, "ops", op.name)
        tell("library", self.ask(partial(prebuilt.read_library, op.name)))
        loaded = self.ask(partial(prebuilt.load, op.name))
        tell("loaded", loaded)
        if loaded["status"] != "ok":
            if not self.record.get("installed_ops", {}).get(op.name):
                toolkits = self.toolkits if op.has_kernels else {}
                tell("jit_lacks", self.ask(partial(what_jit_lacks, toolkits, op.libraries)))
            return
        if "aio" in op.libraries and self.ask(partial(self.would_hang, loaded["value"]["path"])).get("value"):
            tell("would_hang", True)
            tell("computed", {"status": "skip", "detail": "it would hang, as io_pgetevents is denied here"})
            return
        computed = self.ask(partial(numerics.compare, op.name))
        if computed.get("detail", "").startswith("JSONDecodeError"):
            tell("cpuinfo_fails", True)
            computed = self.ask(partial(numerics.compare_without_cpuinfo, op.name))
        tell("computed", computed)

    def would_hang(self, library: str) -> bool:
        return prebuilt.would_hang(library, self.request.io_pgetevents[os.uname().machine])


def main(request: ProbeRequest) -> None:
    Probe(request).run()


def _machine() -> dict[str, Any]:
    cpu = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    flags = next((line.split()[2:] for line in cpu.splitlines() if line.startswith(("flags", "Features"))), [])
    return {
        "python": sys.executable,
        "python_version": "{}.{}".format(*sys.version_info),
        "python_full_version": "{}.{}.{}".format(*sys.version_info),
        "processor": os.uname().machine,
        "cpu_flags": flags,
        "settings": {name: os.environ[name] for name in ("DS_ACCELERATOR", "PT_HPU_LAZY_MODE") if name in os.environ},
    }
