"""A ggml newer than any that we know is either used rightly or refused."""

import os
import subprocess
from pathlib import Path

import pytest

import ggml_sim
from backend.devices.ggml import library

pytestmark = pytest.mark.usefixtures("plugin")


def load_in_host(folder, alteration, **variables):
    ggml, program = library._find(None), folder / "host"
    source = Path(__file__).with_name("altered_host.c")
    flags = ["-D_GNU_SOURCE", f"-D{alteration}", "-rdynamic", f"-Wl,-rpath,{ggml.parent}", "-ldl"]
    subprocess.run(["cc", source, ggml, *flags, "-o", program], check=True)
    return subprocess.run(
        [program, ggml_sim.plugin_path()],
        env=os.environ | variables,
        capture_output=True,
        text=True,
        check=True,
    )


@pytest.mark.parametrize(
    ("alteration", "structure"),
    [
        ("LARGER_TENSOR", "tensors"),
        ("MOVED_COMPUTE", "backends"),
        ("LONGER_BUFFER_TABLE", "buffers"),
        ("SWAPPED_TYPE_METHODS", "buffer types"),
        ("INSERTED_DEVICE_METHOD", "devices"),
        ("LARGER_PROPERTIES", "devices"),
    ],
)
def test_another_layout_is_refused_in_one_line(tmp_path, alteration, structure):
    done = load_in_host(tmp_path, alteration)
    assert done.stdout == "without SIM0\n"
    [line] = done.stderr.splitlines()
    assert line.startswith(f"libggml-sim: not loaded: the layout of {structure} in this ggml")


def test_another_version_with_the_same_layout_is_taken(tmp_path):
    assert load_in_host(tmp_path, "NEW_VERSION").stdout == "with SIM0\n"


def test_a_real_gpu_keeps_its_work(tmp_path):
    assert load_in_host(tmp_path, "REAL_GPU").stdout == "with SIM0\n"
    done = load_in_host(tmp_path, "REAL_GPU", GGML_SIM_RUN_GIVES_WAY="1")
    assert done.stdout == "without SIM0\n"
