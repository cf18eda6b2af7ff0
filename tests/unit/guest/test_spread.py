"""How files are shared out among layers, at ROCm's sizes. The files are sparse, and stand in for its libraries."""

import os

import pytest

from opbake.guest.steps import spread

GB = 10**9


@pytest.fixture
def spread_files(tmp_path, monkeypatch):
    def run(sizes):
        def install(_):
            for name, size in sizes.items():
                (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
                (tmp_path / name).touch(0o755)
                os.truncate(tmp_path / name, size)
            (tmp_path / "venv/empty").mkdir(0o700)
            (tmp_path / "venv/link").symlink_to("lib")

        monkeypatch.setattr(spread, "WORKSPACE", tmp_path)
        monkeypatch.setattr(spread, "install", install)
        spread.install_and_spread(None)
        shares = [tmp_path / f"shares/{number}" for number in range(spread.SHARES)]
        return [
            {str(path.relative_to(share)): path.stat().st_size for path in share.rglob("*") if path.is_file()}
            for share in shares
        ]

    return run


def test_16_gigabytes_go_into_layers_under_2_with_nothing_lost(spread_files, tmp_path, capsys):
    (tmp_path / "venv/lib").mkdir(parents=True)
    (tmp_path / "venv/lib/earlier.py").touch()
    libraries = {f"venv/lib/lib{number}.so": size * 10**8 for number, size in enumerate([16, 11, 9, 18, 10, 10, 6])}
    sizes = libraries | {f"venv/lib/kernels/{number}.co": 10**7 for number in range(800)}
    shares = spread_files(sizes)
    assert max(sum(share.values()) for share in shares) < 2 * GB
    assert sorted(item for share in shares for item in share.items()) == sorted(sizes.items())
    assert (tmp_path / "venv/lib/earlier.py").exists()
    assert (tmp_path / "shares/0/venv/empty").stat().st_mode & 0o777 == 0o700
    assert [path.is_symlink() for path in tmp_path.glob("shares/*/venv/link")] == [True]
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("sizes", [[3 * GB], [GB] * 20], ids=["one file", "more than all shares hold"])
def test_what_cannot_be_split_is_kept_with_a_warning(spread_files, capsys, sizes):
    shares = spread_files({f"venv/lib/{number}.so": size for number, size in enumerate(sizes)})
    assert sum(sum(share.values()) for share in shares) == sum(sizes)
    assert capsys.readouterr().out.count("larger than 2 GB") == 1
