"""Imports, threads, fork, signals and memory: what needs a process of its own."""

import shutil
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import backend

ROOT = Path(__file__).parents[2]
PRELUDE = "import os, sys, time\nimport numpy as np\n"
linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def run(script, folder=ROOT):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@linux
def test_import_starts_no_thread_and_loads_nothing_heavy():
    script = """
        threads, modules = len(os.listdir("/proc/self/task")), set(sys.modules)
        import backend
        heavy = {"gguf", "torch", "cffi", "_cffi_backend", "importlib.metadata", "ml_dtypes"}
        print(len(os.listdir("/proc/self/task")) - threads, heavy & set(sys.modules) - modules)
    """
    assert run(script) == "0 set()"


def test_a_stale_or_missing_extension_is_an_error(tmp_path):
    for name in "backend", "csrc", "ggml_sim":
        shutil.copytree(ROOT / name, tmp_path / name)
    shutil.copy(ROOT / "build.py", tmp_path)
    script = """
        import backend
        try:
            backend.soft_max([1.0])
        except backend.Unavailable as error:
            print(error)
    """
    with (tmp_path / "csrc/api.h").open("a") as header:
        header.write("\n")
    assert "older than csrc/: run `python build.py`" in run(script, tmp_path)
    for built in tmp_path.glob("backend/devices/sim/_core*"):
        built.unlink()
    assert "not built" in run(script, tmp_path)


def test_a_numpy_with_another_abi_is_an_error():
    script = """
        import ctypes as c
        import backend
        version = c.CFUNCTYPE(c.c_uint)(lambda: 0x3000000)
        table = (c.c_void_p * 512)(c.cast(version, c.c_void_p))
        signature = c.PYFUNCTYPE(c.py_object, c.c_void_p, c.c_char_p, c.c_void_p)
        new_capsule = signature(("PyCapsule_New", c.pythonapi))
        np._core._multiarray_umath._ARRAY_API = new_capsule(table, None, None)
        try:
            backend.get("SIM0")
        except backend.Unavailable as error:
            print(error)
    """
    assert run(script).endswith("NumPy 2's ABI, 0x2000000, and this NumPy has 0x3000000")


def test_fork_after_use_and_an_idle_pool():
    script = """
        import backend
        x = np.ones((512, 1024), np.float32)
        with backend.using(backend.get("SIM0", threads=4)):
            before = backend.soft_max(x)
            if os.fork() == 0:
                os._exit(int(not np.array_equal(backend.soft_max(x), before)))
            assert os.wait()[1] == 0
            assert np.array_equal(backend.soft_max(x), before)
        time.sleep(0.2)
        start = time.process_time()
        time.sleep(0.3)
        print(time.process_time() - start)
    """
    assert float(run(script)) < 0.03


def test_ctrl_c_stops_a_long_call_and_the_next_one_works():
    script = """
        import signal, backend
        q = np.broadcast_to(np.ones(64, np.float32), (1, 1, 20_000, 64))
        k = np.ones((1, 1, 20_000, 64), np.float16)
        y = backend.constant(q)
        for _ in range(2000):  # many minutes of work
            y = backend.flash_attn_ext(y, k, k).swapaxes(1, 2)
        plan = backend.compile(y, "SIM0")
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        try:
            plan.run()
        except KeyboardInterrupt:
            print(backend.soft_max([0.0, 0.0]))
    """
    assert run(script) == "[0.5 0.5]"


@linux
def test_failed_allocations_and_100_000_calls_that_leak_nothing():
    script = """
        import resource, backend
        def pages(field):
            with open("/proc/self/statm") as file:
                return int(file.read().split()[field])
        x = np.ones((4, 4), np.float32)
        plan = backend.compile(backend.silu(backend.input("x", x.shape)) + x)
        def work(calls):
            for i in range(calls // 2):
                backend.scale(x, i if i % 16 == 0 else 1)
                plan.run(x=x)
        work(40_000)
        before = pages(1)
        work(100_000)
        print((pages(1) - before) * resource.getpagesize())

        limit = pages(0) * resource.getpagesize() + (1 << 30)
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        try:
            backend.silu(np.broadcast_to(x, (1 << 28, 4, 4)))
        except MemoryError as error:
            print(error)
    """
    growth, message = run(script).splitlines()
    assert int(growth) < 2 << 20
    assert message == "could not allocate 17,179,869,184 bytes"


def test_eight_threads_call_at_once_with_more_workers_than_cores():
    crowded = backend.get("SIM0", threads=13)

    def work(seed):
        x = np.full((300, 1024), seed, np.float32)
        with backend.using(crowded):
            return all((backend.scale(x, 2, i % 3) == 2 * seed + i % 3).all() for i in range(12))

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(8)))


def test_fork_while_another_thread_runs_a_plan_that_writes_state():
    script = """
        import signal, threading, backend
        inside, forked, parent = threading.Event(), threading.Event(), os.getpid()
        class Waits:
            name = "WAITS"
            def supports_op(self, node):
                return node.op == "SILU"
            def compute(self, node, inputs, outputs):
                outputs[0][...] = 1
                if os.getpid() == parent:
                    inside.set()
                    forked.wait()
        total = backend.state(np.zeros(1, np.float32))
        total += backend.silu(total)
        plan = backend.compile(total, [Waits, "SIM0"])
        threading.Thread(target=plan.run).start()
        inside.wait()
        if os.fork() == 0:
            signal.alarm(20)
            os._exit(int(plan.run()[0]) + 6)
        forked.set()
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert run(script) == "7"
