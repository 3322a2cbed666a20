"""What the runtime finds out about its machine."""

import ctypes
import os
import platform
import subprocess
import zlib

import numpy as np
import pytest

from schedules.host import cpu_features
from schedules.host.native import building
from schedules.host.native.machine import machine_library
from tests.helpers import python_running
from tests.schedules.host.native.programs import HERE, Static, folder, output_of, subject

CPUS = sorted(os.sched_getaffinity(0))
ALL = len(CPUS)
needs_two_cpus = pytest.mark.skipif(ALL < 2, reason="needs two CPUs")


def test_the_checksum_is_zlibs():
    data = np.random.default_rng(0).integers(256, size=1 << 20, dtype=np.uint8)
    for size in (*range(300), 4095, 4096, 4097, 1_000_003):
        for start in (0, 1, 13):
            piece = data[start : start + size]
            assert machine_library().topi_checksum(piece.ctypes.data, size) == zlib.crc32(piece)


def cores_in(root, files, counts_siblings=False):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return machine_library().topi_usable_cores(bytes(root), counts_siblings)


def version_1(group, quota):
    return {f"cpu{group}/cpu.cfs_quota_us": quota, f"cpu{group}/cpu.cfs_period_us": 100000}


@needs_two_cpus
@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/", {}, ALL),
        ("0::/", {"cpu.max": "max 100000"}, ALL),
        ("0::/", {"cpu.max": "100000 100000"}, 1),
        ("0::/", {"cpu.max": "1000 100000"}, 1),
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", {"cpu.max": "900000000 100000"}, ALL),
        ("0::/", {"cpu.max": "100000 0"}, ALL),
        ("0::/a/b", {"a/b/cpu.max": "50000 50000", "a/cpu.max": "max 100000"}, 1),
        ("0::/a/b", {"a/b/cpu.max": "400000 100000", "a/cpu.max": "100000 100000"}, 1),
        ("0::/a/b", {"a/c/cpu.max": "100000 100000"}, ALL),
        ("0::/pods/a:b", {"pods/a:b/cpu.max": "100000 100000"}, 1),
        ("0::/the/hosts/name", {"cpu.max": "100000 100000"}, 1),
        ("4:cpu,cpuacct:/a", version_1("/a", 100000), 1),
        ("4:cpuacct,cpu:/a", version_1("/a", -1), ALL),
        ("5:memory:/m\n4:cpu:/a/b\n0::/", version_1("/a/b", -1) | version_1("/a", 90000), 1),
        ("4:cpu:/docker/name", version_1("", 100000), 1),
        ("3:cpuset:/a\n4:cpu:/b", version_1("/a", 100000), ALL),
        ("nonsense\n\n0::/" + "a" * 5000, {"cpu.max": "nonsense"}, ALL),
    ],
    ids=lambda value: str(value)[:40],
)
def test_quotas(tmp_path, groups, files, cores):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    assert cores_in(tmp_path, files | {"proc/self/cgroup": groups}) == cores


@needs_two_cpus
@pytest.mark.parametrize("between", ",-")
def test_a_cores_second_thread_counts_only_if_asked(tmp_path, between):
    name = "sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    files = {name.format(cpu): f"{CPUS[0]}{between}{CPUS[1]}" for cpu in CPUS[:2]}
    assert cores_in(tmp_path, {}) == ALL
    assert cores_in(tmp_path, files) == ALL - 1
    assert cores_in(tmp_path, files, counts_siblings=True) == ALL


@needs_two_cpus
def test_workers_have_every_cpu_though_openmp_pinned_the_caller():
    script = f"""
        import os, time, torch
        import relay_frontend as relay
        from schedules.host import cores

        def masks():
            return [os.sched_getaffinity(int(task)) for task in os.listdir("/proc/self/task")]

        assert len(os.sched_getaffinity(0)) == 1 and cores.usable_cpus() == {set(CPUS)}
        before = masks().count({set(CPUS)})
        model = relay.load({str(subject(Static).path())!r}, threads=3)
        inputs = torch.empty(1, 8, 32, 32), torch.empty(70).half(), torch.empty(70).bool()
        while masks().count({set(CPUS)}) < before + 2:
            model(*inputs)
            time.sleep(0.01)
    """
    env = os.environ | {"OMP_PROC_BIND": "close"}
    subprocess.run(python_running(script), env=env, timeout=120, check=True)


@pytest.fixture(scope="module")
def lacking_on():
    if platform.machine() != "x86_64":
        pytest.skip("asks for x86's features")
    sources = HERE / "made_up_cpu.c", building.SOURCES / "errors.c"
    path = folder() / "made_up_cpu.so"
    output_of("cc", *building.FLAGS, f"-I{building.SOURCES}", "-shared", *sources, "-o", path)
    function = ctypes.CDLL(path).lacking_on
    function.restype = ctypes.c_uint64
    return function


@pytest.mark.parametrize(
    ("last_leaf", "avx10", "xcr0", "lacked", "kept"),
    [
        (0x24, 2, 0x800E7, "", "avxifma avx10.2 egpr"),
        (0x24, 2, 0xE7, "egpr ndd", "avx512f avx10.2"),
        (0x24, 1, 0x800E7, "avx10.2", "avx512f egpr"),
        (0x24, 2, 0x7, "avx512f avx512vl avx10.2", "avx2 avxifma"),
        (0x24, 2, 0x3, "avx avx2 fma avx512f", "sse4.2 bmi2"),
        (5, 2, 0x800E7, "avx2 bmi2", "avx"),
    ],
)
def test_a_feature_needs_its_leaf_its_version_and_the_os(
    lacking_on, last_leaf, avx10, xcr0, lacked, kept
):
    lacking = cpu_features.named_by("x86_64", lacking_on(last_leaf, avx10, xcr0))
    assert lacking >= set(lacked.split()) and lacking.isdisjoint(kept.split())
