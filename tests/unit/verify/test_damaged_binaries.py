"""The readers on damaged and oversized input: an answer or a clean refusal, in bounded time and memory.

The offload bundles are assembled here to Clang's layout, and put into a real library. tests/full reads hipcc's own.
"""

import contextlib
import io
import os
import struct
import subprocess
import time
import tracemalloc
import zlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opbake.explain.log_text import zstd
from opbake.guest.probe.elf import spans
from opbake.model.accelerators import ACCELERATORS, Fit
from tests.support.compilers import cpu_library, cuda_library, read_binary

PLAIN = b"__CLANG_OFFLOAD_BUNDLE__"
PACKERS = {"zlib": (0, zlib.compressobj), "zstd": (1, zstd.ZstdCompressor)}
# Values that sizes, counts and offsets go wrong on.
EDGES = st.sampled_from([0, 1, 47, 2**15, 2**16 - 1, 2**31, 2**32 - 1, 2**40, 2**63 - 1, 2**63, 2**64 - 1])


def bundle(*archs):
    names = [b"host-x86_64-unknown-linux--", *(b"hipv4-amdgcn-amd-amdhsa--" + arch.encode() for arch in archs)]
    code = len(PLAIN) + 8 + sum(24 + len(name) for name in names)
    table = b"".join(struct.pack("<QQQ", code, 64, len(name)) + name for name in names)
    return PLAIN + struct.pack("<Q", len(names)) + table + bytes(64)


def compressed(plain, packer="zstd", version=3, zero_mebibytes=0):
    method, start = PACKERS[packer]
    stream = start()
    payload = b"".join(map(stream.compress, [plain, *[bytes(1 << 20)] * zero_mebibytes])) + stream.flush()
    layout = {2: "<4sHHII8x", 3: "<4sHHQQ8x"}[version]
    size = struct.calcsize(layout) + len(payload)
    return struct.pack(layout, b"CCOB", version, method, size, len(plain) + (zero_mebibytes << 20)) + payload


def library_with(folder, section, content):
    (folder / "section").write_bytes(content)
    library = cpu_library(folder)
    subprocess.run(["objcopy", f"--add-section={section}={folder / 'section'}", library], check=True)
    return library


@contextlib.contextmanager
def bounded(mebibytes=8, seconds=5):
    """Processor time, which a busy machine does not stretch."""
    tracemalloc.start()
    started = time.process_time()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < mebibytes << 20
        assert time.process_time() - started < seconds
    finally:
        tracemalloc.stop()


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    bundles = bundle("gfx90a:xnack-", "gfx942") + compressed(bundle("gfx942")) + compressed(bundle("gfx90a"), "zlib", 2)
    return {
        "cuda": cuda_library(tmp_path_factory.mktemp("cuda"), "sm_80 compute_90", "sm_90a"),
        "rocm": library_with(tmp_path_factory.mktemp("rocm"), ".hip_fatbin", bundles),
    }


def test_the_undamaged_bundles_are_read(sound):
    assert read_binary(sound["rocm"]).sources["hip"] == [{"gfx90a:xnack-", "gfx942"}, {"gfx942"}, {"gfx90a"}]


@pytest.mark.parametrize(
    ("name", "section", "card"), [("cuda", ".nv_fatbin", "8.0"), ("rocm", ".hip_fatbin", "gfx942")]
)
@settings(max_examples=300)
@given(data=st.data())
@pytest.mark.slow
def test_damage_gives_archs_or_a_clean_refusal(sound, name, section, card, data):
    library, accelerator = bytearray(sound[name].read_bytes()), ACCELERATORS[name]
    ((code, _),), (table,) = spans(io.BytesIO(library), section.encode()), struct.unpack_from("<Q", library, 40)
    places = st.integers(0, 63) | st.integers(code, code + 700) | st.integers(table, len(library) - 8)
    for place in data.draw(st.lists(places, min_size=1, max_size=6)):
        value = data.draw(st.binary(min_size=1, max_size=4) | EDGES.map(lambda edge: edge.to_bytes(8, "little")))
        library[place : place + len(value)] = value
    damaged = sound[name].with_name("damaged.so")
    damaged.write_bytes(library[: data.draw(st.just(len(library)) | st.integers(0, len(library)))])
    with bounded():
        binary = read_binary(damaged)
        assert all(accelerator.fit(card, code) in Fit for code in binary.sources[accelerator.torch_toolkit])
        assert all(level > 3 for level in binary.features_above(3).values())


@pytest.mark.parametrize("packer", PACKERS)
def test_a_bundle_that_unpacks_to_256_mib_is_not_unpacked(tmp_path, packer):
    library = library_with(tmp_path, ".hip_fatbin", compressed(bundle("gfx942"), packer, zero_mebibytes=256))
    with bounded():
        assert read_binary(library).targets == {"gfx942"}


def fat_binary(entries):
    entry = struct.pack("<H2xIQ12xI8xQ", 2, 48, 0, 80, 0)
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, 48 * entries) + entry * entries


@pytest.mark.parametrize(
    ("section", "content"),
    [
        (".nv_fatbin", fat_binary(0) * 70_000),
        (".nv_fatbin", fat_binary(30_000)),
        (".hip_fatbin", b"".join(bundle(*(f"gfx{n}x{m}" for m in range(50))) for n in range(100))),
        (".hip_fatbin", bundle(*["gfx942"] * 10_000)),
        (".hip_fatbin", bundle("gfx" + "9" * 100_000)),
    ],
    ids=["fat binaries", "their entries", "targets", "a bundle's entries", "a name"],
)
def test_too_many_of_anything_is_refused(tmp_path, section, content):
    assert "claims more than" in read_binary(library_with(tmp_path, section, content)).device_damage


def test_a_library_of_thousands_of_source_files_is_read(tmp_path):
    """A bundle larger than the part that is sent of it comes last."""
    large = compressed(bundle("gfx950") + os.urandom(1 << 20))
    binary = read_binary(library_with(tmp_path, ".hip_fatbin", bundle("gfx942").ljust(4096, b"\0") * 3000 + large))
    assert (binary.sources["hip"], binary.device_damage) == ([{"gfx942"}, {"gfx950"}], "")


@pytest.mark.parametrize(("count", "refusal"), [(4000, "overlap"), (60_000, "sections")])
def test_sections_that_each_span_the_whole_file_are_refused(sound, tmp_path, count, refusal):
    library = bytearray(sound["cuda"].read_bytes())
    struct.pack_into("<Q", library, 40, len(library))
    struct.pack_into("<HH", library, 60, count, 0)
    (tmp_path / "damaged.so").write_bytes(library + struct.pack("<IIQQQQ24x", 0, 1, 4, 0, 0, len(library)) * count)
    with bounded():
        assert refusal in read_binary(tmp_path / "damaged.so").damage
