import hashlib
import subprocess
import sys

from opbake.guest.protocol import FIXED_TIME
from opbake.guest.steps.reproducible import reproducibly


def install(root, made):
    """As uv does it from a wheel's file, beside a package of an earlier layer."""
    (root / "lib/earlier").mkdir(parents=True, exist_ok=True)
    with reproducibly(root):
        (root / "lib/demo-1.dist-info").mkdir(exist_ok=True)
        (root / "lib/demo-1.dist-info/uv_cache.json").write_text(made)
        (root / "lib/demo-1.dist-info/RECORD").write_text(f"demo.py,,\ndemo-1.dist-info/uv_cache.json,{made},1\n")
        (root / "lib/demo.py").write_text("WORDS = 'a' in {'a', 'b', 'c', 'd', 'e'}\nprint('first')")
        (root / "lib/template.py").write_text("def {{ name }}():")
    files = (path for path in root.rglob("*") if path.is_file())
    return {path: (path.stat().st_mtime, hashlib.sha256(path.read_bytes()).digest()) for path in files}


def test_two_installs_leave_the_same_bytes_and_times(tmp_path):
    first = install(tmp_path, "yesterday")
    assert install(tmp_path, "today") == first
    assert {time for time, _ in first.values()} == {FIXED_TIME} == {(tmp_path / "lib").stat().st_mtime}
    assert [path.name.split(".")[0] for path in first if path.suffix == ".pyc"] == ["demo"]


def test_a_later_patch_to_a_source_file_takes_effect(tmp_path):
    install(tmp_path, "today")
    source = tmp_path / "lib/demo.py"
    source.write_text(source.read_text().replace("first", "later"))
    assert subprocess.check_output([sys.executable, "-B", "-c", "import demo"], cwd=source.parent) == b"later\n"
