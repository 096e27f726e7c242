"""The thread pool, as on a machine with more cores than this one."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PARTS = "pool", "board", "workers", "affinity", "topology", "trace"


def test_callers_share_the_workers(tmp_path):
    sources = [ROOT / f"csrc/runtime/{part}.c" for part in PARTS]
    flags = ["-pthread", "-D_GNU_SOURCE", f"-I{ROOT}/csrc", "-o", tmp_path / "callers"]
    subprocess.run(["cc", *flags, *sources, Path(__file__).with_name("callers.c")], check=True)
    done = subprocess.run([tmp_path / "callers"], capture_output=True, text=True, timeout=60)
    assert done.stdout == "done\n"


@pytest.mark.skipif(sys.platform != "linux", reason="needs affinity masks")
def test_a_worker_stays_where_the_host_pins_it():
    script = """if True:
        import os, time, numpy as np, backend
        before, x = set(os.listdir("/proc/self/task")), np.ones(1 << 20, "f")
        with backend.using(backend.get("SIM0", threads=2)):
            backend.silu(x)
            time.sleep(0.1)
            [worker] = map(int, set(os.listdir("/proc/self/task")) - before)
            os.sched_setaffinity(worker, pinned := {min(os.sched_getaffinity(0))})
            for _ in range(3):
                backend.silu(x)
                time.sleep(0.05)
        print(os.sched_getaffinity(worker) == pinned)
    """
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert done.stdout == "True\n", done.stderr
