"""Objects compiled in one engine store serve a second, empty one."""

import contextlib
import hashlib

import pytest

from opbake.host.engines import ENGINES
from tests.support.builds import CPU, build
from tests.support.daemon import private_dockerd
from tests.support.redis import redis_server

OPS = ["cpu_adam", "deepspeed_shm_comm"]


@contextlib.contextmanager
def empty_store():
    with private_dockerd() as host, pytest.MonkeyPatch.context() as patch:
        patch.setenv("DOCKER_HOST", host)
        yield ENGINES["docker"]()


def test_a_folder_and_redis_each_serve_an_empty_store(docker, tmp_path, monkeypatch):
    wheels = []

    def compiled(engine, folder, redis="", **keys):
        monkeypatch.setenv("OPBAKE_CACHE_DIR", str(tmp_path / folder))
        monkeypatch.setenv("CCACHE_REMOTE_STORAGE", redis)
        report = build(engine, tmp_path, "travelling", CPU | {"ops": OPS} | keys)
        assert set(report["proof"].values()) == {"computed"}
        assert "s3cret" not in report["log"]
        wheels.append(hashlib.sha256((report["dist"] / report["wheel"]).read_bytes()).hexdigest())
        return report["compile"]["files"] - report["compile"]["cached"]

    with redis_server(password="s3cret") as port:
        redis = f"redis://s3cret@127.0.0.1:{port}"
        with empty_store() as first:
            assert compiled(first, "saved", redis) == 3
        with empty_store() as second:
            assert compiled(second, "saved") == 0
            # Another order makes the engine run the compile step again.
            assert compiled(second, "empty", redis, ops=OPS[::-1]) == 0
            assert compiled(second, "saved", ops=[*OPS, "cpu_adagrad"]) == 1
    assert wheels[0] == wheels[1] == wheels[2] != wheels[3]
