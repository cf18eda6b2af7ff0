"""Real ccache, compilers and Redis, through the code that a build uses."""

import http.client
import os
import shutil
import socket
import subprocess

import pytest

from opbake.guest.steps.compiler_cache import CompilerCache
from opbake.pipeline.cache.server import CacheServer
from opbake.pipeline.cache.store import ObjectStore
from tests.support.cli import NATIVE, opbake
from tests.support.compilers import CUDA_WHEELS
from tests.support.redis import redis_server

NVCC = str(CUDA_WHEELS / "bin/nvcc")
HOST = ("c++", "-MMD", "-MF", "a.o.d", "-isystem", "torch", "-c", "a.cpp", "-o", "a.o", "-O2")
DEVICE = (NVCC, "-Itorch", "-c", "a.cu", "-o", "a.o", "-gencode=arch=compute_80,code=sm_80")


@pytest.fixture
def compile_afresh(tmp_path, monkeypatch):
    """Each call is a new machine: only what was served or stored remotely is still there. Returns the hits."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch/version.h").write_text("#define TORCH 1\n")
    (tmp_path / "a.h").write_text("#include <version.h>\n#define N 2\n")
    (tmp_path / "a.cpp").write_text('#include "a.h"\nint f() { return N + TORCH; }\n')
    (tmp_path / "a.cu").write_text('#include "a.h"\n__global__ void f(int* x) { *x = N + TORCH; }\n')

    def run(command=HOST):
        shutil.rmtree(tmp_path / "machine", ignore_errors=True)
        (tmp_path / "machine").mkdir()
        (tmp_path / "a.o").unlink(missing_ok=True)
        cache = CompilerCache(command[:1], tmp_path / "machine", tmp_path / "machine/mount")
        assert cache.run(command).returncode == 0
        assert (tmp_path / "a.o").read_bytes().startswith(b"\x7fELF")
        return cache.finish()

    return run


@pytest.fixture
def server(tmp_path, monkeypatch):
    with CacheServer(ObjectStore(tmp_path / "cache")) as server:
        monkeypatch.setenv("OPBAKE_CACHE_URL", server.url)
        yield server


@pytest.mark.parametrize("command", [HOST, DEVICE], ids=["c++", "nvcc"])
@pytest.mark.slow
def test_the_same_file_hits_and_a_changed_header_flag_or_torch_misses(compile_afresh, server, command, tmp_path):
    assert [compile_afresh(command), compile_afresh(command)] == [0, 1]
    assert compile_afresh((*command, "-DMORE")) == 0
    (tmp_path / "a.h").write_text("#include <version.h>\n#define N 3\n")
    assert compile_afresh(command) == 0
    (tmp_path / "torch/version.h").write_text("#define TORCH 2\n")
    assert [compile_afresh(command), compile_afresh(command)] == [0, 1]


@pytest.mark.parametrize(
    ("command", "arch"),
    [(HOST, f"-march={NATIVE.default_baseline.march}"), (DEVICE, "-gencode=arch=compute_90,code=sm_90")],
)
@pytest.mark.slow
def test_a_changed_arch_misses(compile_afresh, server, command, arch):
    assert [compile_afresh(command), compile_afresh((*command, arch))] == [0, 0]


def test_a_corrupt_folder_means_a_warning_and_is_mended(compile_afresh, server):
    compile_afresh()
    for entry in server.store.folder.glob("*/*"):
        entry.write_bytes(entry.read_bytes()[:-9])
    assert [compile_afresh(), compile_afresh()] == [0, 1]
    assert "corrupt entry" in "".join(server.faults)


def test_a_folder_that_cannot_be_written_means_a_warning(compile_afresh, server):
    server.store.folder.touch()
    assert compile_afresh() == 0
    assert "cannot keep" in "".join(server.faults)


def test_redis_serves_another_machine_and_its_corruption_is_a_warning(compile_afresh, monkeypatch, capsys):
    with redis_server() as port:
        monkeypatch.setenv("CCACHE_REMOTE_STORAGE", f"redis://127.0.0.1:{port}")
        assert [compile_afresh(), compile_afresh()] == [0, 1]
        assert capsys.readouterr().out == ""
        damage = "for _, key in ipairs(redis.call('keys', '*')) do redis.call('setrange', key, 60, 'damage') end"
        subprocess.run(["redis-cli", "-p", str(port), "eval", damage, "0"], check=True, capture_output=True)
        assert compile_afresh() == 0
    assert "corrupt entry" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("variable", "url"),
    [
        ("CCACHE_REMOTE_STORAGE", "redis://127.0.0.1:{}"),
        ("CCACHE_REMOTE_STORAGE", "nonsense://127.0.0.1:{}"),
        ("OPBAKE_CACHE_URL", "http://127.0.0.1:{}/x"),
    ],
)
def test_a_cache_out_of_reach_means_a_warning(compile_afresh, monkeypatch, capsys, variable, url):
    with socket.socket() as never_listening:
        never_listening.bind(("127.0.0.1", 0))
        monkeypatch.setenv(variable, url.format(never_listening.getsockname()[1]))
        assert compile_afresh() == 0
    assert "warning" in capsys.readouterr().out


@pytest.mark.parametrize("path", ["/guess/" + "a" * 33, "{root}/../" + "a" * 33])
def test_the_server_stores_only_under_its_own_path(server, path):
    connection = http.client.HTTPConnection("127.0.0.1", server.server_port)
    connection.request("PUT", path.format(root=server.root), b"")
    assert connection.getresponse().status == 403
    connection.close()
    assert server.store.usage().entries == 0


def test_the_cache_is_shown_and_pruned_by_last_use(tmp_path):
    store = ObjectStore(tmp_path)
    (tmp_path / "mine.txt").touch()
    for key in ("used", "unused"):
        store.put(key, b"x" * 68)
        os.utime(next(tmp_path.glob(f"*/{key}")), (0, 0))
    store.get("used")
    assert opbake("cache", "--cache-dir", tmp_path, "--json").json["bytes"] == 200
    assert opbake("cache", "--cache-dir", tmp_path, "--prune", "--keep-days", 7, "--json").json["entries"] == 1
    assert opbake("cache", "--cache-dir", tmp_path, "--prune", "--json").json["entries"] == 0
    assert (tmp_path / "mine.txt").exists()
