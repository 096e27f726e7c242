"""What the core learns about the machine: its CPU quota, its cores and its instruction sets."""

import ctypes
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import backend

CSRC = Path(__file__).parents[2] / "csrc"
UNLIMITED = 2**63 - 1
V2 = "30 1 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate"
V1 = "31 1 0:27 {} /sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpu,cpuacct"
CPUSET = "32 1 0:28 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset"


def v1_quota(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": 100000}


MACHINES = {
    "version 2 in a container": ("0::/", [V2], {"cpu.max": "250000 100000"}, 3),
    "no quota": ("0::/a", [V2], {"a/cpu.max": "max 100000"}, UNLIMITED),
    "a quota on a parent": (
        "0::/a/b/c",
        [V2],
        {"a/cpu.max": "200000 100000", "a/b/cpu.max": "max 100000", "a/b/c/cpu.max": "8 1"},
        2,
    ),
    "a quota on a sibling": ("0::/a", [V2], {"b/cpu.max": "100000 100000"}, UNLIMITED),
    "version 1": (
        "3:cpuset:/x\n2:cpu,cpuacct:/a/b",
        [CPUSET, V1.format("/")],
        v1_quota("cpu/a", 400000) | v1_quota("cpu/a/b", -1) | v1_quota("cpuset/x", 1),
        4,
    ),
    "version 1 mounted at its group": (
        "2:cpu,cpuacct:/docker/id/job",
        [V1.format("/docker/id")],
        v1_quota("cpu", 600000) | v1_quota("cpu/job", 50000),
        1,
    ),
    "no cgroups": ("", [], {}, UNLIMITED),
}


@pytest.fixture(scope="module")
def runtime(tmp_path_factory):
    path = tmp_path_factory.mktemp("runtime") / "runtime.so"
    sources = [CSRC / "runtime/cgroup.c", CSRC / "runtime/topology.c"]
    subprocess.run(["cc", "-shared", "-fPIC", f"-I{CSRC}", *sources, "-o", path], check=True)
    library = ctypes.CDLL(path)
    library.cgroup_cores.restype = library.fast_cores.restype = ctypes.c_int64
    library.has_several_memory_nodes.restype = ctypes.c_bool
    return library


def write_files(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return bytes(root)


@pytest.mark.parametrize("machine", MACHINES)
def test_the_quota_is_followed(machine, runtime, tmp_path):
    groups, mounts, limits, cores = MACHINES[machine]
    files = {f"sys/fs/cgroup/{name}": text for name, text in limits.items()}
    files |= {"proc/self/cgroup": groups, "proc/self/mountinfo": "\n".join(mounts)}
    assert runtime.cgroup_cores(write_files(tmp_path, files)) == cores


def each_cpu(fact, *values):
    return {f"sys/devices/system/cpu/cpu{i}/{fact}": value for i, value in enumerate(values)}


SMT = each_cpu("topology/thread_siblings_list", "0,2", "1,3", "0,2", "1,3")
HYBRID = each_cpu("topology/thread_siblings_list", "0-1", "0-1", "2-3", "2-3", 4, 5, 6)
HYBRID["sys/devices/cpu_atom/cpus"] = "4-6"


@pytest.mark.parametrize(
    ("files", "allowed", "cores"),
    [
        ({}, [1, 0, 1, 1], 3),
        (SMT, [1, 1, 1, 1], 2),
        (SMT, [1, 0, 1, 0], 1),
        (SMT, [0, 0, 1, 1], 2),
        (HYBRID, [1] * 7, 2),
        (HYBRID, [0, 0, 0, 0, 1, 1, 1], 3),
        (each_cpu("cpu_capacity", 400, 400, 850, 850, 1024), [1] * 5, 3),
    ],
)
def test_siblings_and_efficiency_cores_are_not_counted(files, allowed, cores, runtime, tmp_path):
    assert runtime.fast_cores(write_files(tmp_path, files), bytes(allowed), len(allowed)) == cores


@pytest.mark.parametrize(("nodes", "several"), [("0", False), ("0-1", True), ("0,2", True)])
def test_numa_nodes_are_noticed(nodes, several, runtime, tmp_path):
    root = write_files(tmp_path, {"sys/devices/system/node/has_cpu": nodes})
    assert runtime.has_several_memory_nodes(root) == several


@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu-user"
)
@pytest.mark.parametrize("hidden", ["", "f16c", "bmi1", "bmi2", "fma"])
def test_avx2_is_chosen_only_with_every_flag_that_it_is_built_with(hidden):
    if "avx2" not in backend.get("SIM0").targets():
        pytest.skip("needs the avx2 target")
    core = sys.modules["backend.devices.sim._core"].__file__
    script = (
        f"import importlib.machinery as m, importlib.util as u\n"
        f"loader = m.ExtensionFileLoader('backend.devices.sim._core', {core!r})\n"
        "core = u.module_from_spec(u.spec_from_loader(loader.name, loader))\n"
        "print(core.ffi.string(core.lib.sim_runnable_target(0)).decode())"
    )
    cpu = f"Haswell,-{hidden}" if hidden else "Haswell"
    command = ["qemu-x86_64", "-cpu", cpu, os.path.realpath(sys.executable), "-c", script]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    env["GLIBC_TUNABLES"] = "glibc.cpu.hwcaps=-AVX2,-BMI2"  # its own routines assume BMI1
    done = subprocess.run(command, capture_output=True, text=True, env=env)
    assert done.stdout.strip() == ("portable" if hidden else "avx2"), done.stderr
