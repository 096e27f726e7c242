"""`ggml-sim` and `testops` as commands."""

import os
import signal
import subprocess
import sys

import pytest

import ggml_sim
from benchmarks import synthetic
from ggml_sim import compare, launch


def run(*words, **settings):
    return subprocess.run(words, capture_output=True, text=True, **settings)


def test_path_and_versions(command):
    assert run(*command, "path").stdout == f"{ggml_sim.plugin_path()}\n"
    assert run(*command, "--version").stdout == f"ggml-sim {ggml_sim.__version__}\n"
    shown = run(sys.executable, "-m", "testops", "--version").stdout
    assert shown == f"testops {ggml_sim.__version__}\n"


def test_run_passes_on_arguments_input_and_status(command, tmp_path):
    script = 'printf "[%s]" "$@"; cat; wait; exit 7'
    arguments = ["--", "--help", "a b", ""]
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    done = run(*command, "run", "sh", "-c", script, "sh", *arguments, input="in", env=environment)
    assert (done.returncode, done.stdout) == (7, "[--][--help][a b][]in")
    assert done.stderr == "ggml-sim: sh ended without using SIM0\n"
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGPIPE, signal.SIGKILL])
def test_run_passes_on_signals(command, number):
    line = [*command, "run", "sh", "-c", "echo started; exec sleep 60"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(number)
        assert b"without using SIM0" in process.stderr.read()
    assert process.returncode == -number


def test_the_line_is_written_before_the_program_has_ended(tmp_path):
    """By the program's own process: here there is no watcher to do it."""
    (tmp_path / "token").mkdir()
    environment = launch.environment_for(["true"], os.environ)
    environment |= {"GGML_SIM_RUN_TOKEN": str(tmp_path / "token"), "GGML_SIM_RUN_UNUSED": "unused"}
    assert run("env", "true", env=environment | {"GGML_SIM_RUN_PID": "1"}).stderr == ""
    assert (
        run("sh", "-c", "GGML_SIM_RUN_PID=$$ exec env true", env=environment).stderr == "unused\n"
    )


@pytest.mark.parametrize(
    ("word", "named"),
    [
        *((word, True) for word in ["SIM0", "--device=sim0", "CUDA0,SIM0", "exps=SIM0_PACKED"]),
        ("SIM0/CUDA0", True),
        *((word, False) for word in ["/data/sim0/m.gguf", "sim0.gguf", "What is SIM0?"]),
    ],
)
def test_a_real_gpu_comes_first_unless_sim0_is_named_as_a_device(word, named):
    assert ("GGML_SIM_RUN_GIVES_WAY" not in launch.environment_for(["x", word], {})) == named


def test_run_names_a_missing_program(command):
    done = run(*command, "run", "no-such-program")
    assert done.returncode == 127
    assert done.stderr == "ggml-sim: cannot run 'no-such-program': No such file or directory\n"


def test_run_keeps_the_users_own_backend_and_device(command):
    environment = os.environ | {"GGML_BACKEND_PATH": "theirs.so", "LLAMA_ARG_DEVICE": "CUDA1"}
    script = "echo $GGML_BACKEND_PATH $LLAMA_ARG_DEVICE"
    assert run(*command, "run", "sh", "-c", script, env=environment).stdout == "theirs.so CUDA1\n"


def test_another_backend_package_is_named(tmp_path):
    (tmp_path / "backend").mkdir()
    assert run(sys.executable, "-m", "testops", "--list-ops", cwd=tmp_path).returncode == 0
    (tmp_path / "backend/__init__.py").write_text("raise SystemExit('the wrong package')")
    done = run(sys.executable, "-m", "testops", "--list-ops", cwd=tmp_path)
    assert done.returncode == 2
    assert f"{tmp_path / 'backend'} hides" in done.stderr


def test_compare_refuses_what_is_no_model(command):
    done = run(*command, "compare", __file__)
    assert (done.returncode, done.stderr) == (2, f"ggml-sim: {__file__} is not a GGUF file\n")


def test_compare_names_a_missing_file_beside_another_backend_package(command, tmp_path):
    (tmp_path / "backend.py").write_text("raise SystemExit('the wrong package')")
    done = run(*command, "compare", "absent.gguf", cwd=tmp_path)
    assert done.stderr == "ggml-sim: absent.gguf: No such file or directory\n"


def test_compare_in_llama_cpp_python(plugin, tmp_path, capsys, monkeypatch):
    synthetic.write(synthetic.Design(2, 256, 512, 4, 2, 512), tmp_path / "model")
    monkeypatch.setattr(compare, "TURNS", 1)
    assert compare.report(tmp_path / "model", "llama-cpp-python", 2, 0.1) == 0
    assert "The outputs agree" in capsys.readouterr().out
    monkeypatch.setattr("ggml_sim.python_host.MAX_NMSE", 0)
    assert compare.report(tmp_path / "model", "llama-cpp-python", 2, 0.1) == 1
    assert "The outputs DIFFER" in capsys.readouterr().out
