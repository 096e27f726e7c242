"""llama.cpp's programs under `ggml-sim run`, against plain runs."""

import http.client
import json
import os
import re
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import replace

import gguf
import numpy as np
import pytest
from plugin_models import SMALL, write_adapter, write_bert, write_qwen35

from benchmarks import synthetic
from ggml_sim import compare

pytestmark = pytest.mark.fetched

TEXT = "Small boats came in with the tide, and the gulls came in after them. " * 3


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    synthetic.write(SMALL, folder / "llama")
    write_adapter(folder / "adapter")
    write_bert(folder / "bert")
    write_qwen35(folder / "qwen35")
    return folder


def assert_ran_on_sim(log, most_splits=2):
    """The embeddings' lookup may be a split of the CPU's."""
    assert log.count("ggml-sim: SIM0 is in use") == 1 and "without using" not in log
    splits = re.findall(r"graph splits = (\d+)(?: \(with.*?, (\d+))?", log)[-1]
    assert max(int(count) for count in splits if count) <= most_splits


def assert_close(actual, expected, bound=2e-3):
    assert np.square(np.subtract(actual, expected)).sum() < bound * np.square(expected).sum()


def test_a_named_device_is_left_alone(programs, models):
    line = ["llama-bench", "-m", models / "llama", "-p", 4, "-n", 1, "-r", 1, "-v"]
    assert_ran_on_sim(programs.run(True, *line).stderr)
    assert "ended without using SIM0" in programs.run(True, *line, "-dev", "none").stderr


def test_a_wrapper_script_may_use_descriptors_of_its_own(programs, command, models):
    line = programs.line(False, "llama-bench", "-m", models / "llama", "-p", 4, "-n", 0, "-v")
    script = 'exec 3>&1 4>&1 5>&1 6>&1 7>&1 8>&1 9>&1; "$@" & exit'
    wrapped = [*command, "run", "bash", "-c", script, "bash", *line]
    assert_ran_on_sim(subprocess.run(wrapped, capture_output=True, errors="replace").stderr)


def test_compare(programs, models, monkeypatch, capsys, tmp_path):
    model = tmp_path / "a, b" / "c,d.gguf"
    model.parent.mkdir()
    model.symlink_to(models / "llama")
    monkeypatch.setenv("PATH", str(programs.folder), prepend=os.pathsep)
    assert compare.report(model, None, 2, 0.1) == 0
    printed = capsys.readouterr().out
    assert re.search(r"^generate +4 +[\d.]+ +[\d.]+ +[\d.]+x", printed, re.MULTILINE)
    assert "The outputs agree" in printed


def test_fit_shrinks_the_context_as_without_the_plugin(programs, tmp_path):
    design = replace(SMALL, layers=32, kv_heads=4, context=1 << 24)
    synthetic.write(design, tmp_path / "long")

    def context(sim, *flags):
        line = ["llama-fit-params", "-m", tmp_path / "long", "-ub", 32, *flags]
        return int(programs.run(sim, *line).stdout.split()[1])

    plain = context(False)
    for flags in [], ["-nkvo"], ["-ngl", 8], ["-ngl", 0]:
        sim = context(True, *flags)
        cache = sim * 32 * 2 * 256 * 2
        assert 0 < cache < os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), flags
        assert not plain or 0.9 * plain < sim < 1.02 * plain  # older releases fit only to a GPU


@pytest.fixture(scope="module")
def large_model(tmp_path_factory):
    """A quarter of it is one packed matrix, of which a loader may hold a second copy."""
    path = tmp_path_factory.mktemp("models") / "large"
    design = replace(SMALL, width=1024, hidden=2048, vocabulary=32768, tied=False)
    synthetic.write(replace(design, exceptions={"ffn_up": "F16"}), path)
    return path


def test_peak_memory(programs, large_model):
    # A child's peak starts from its parent's, so the parent must be small.
    script = "import os, sys; child = os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]); "
    script += "print(os.wait4(child, 0)[2].ru_maxrss)"

    has_modes = "--load-mode" in programs.run(False, "llama-bench", "--help").stdout

    def peak(sim, mmap):
        loading = ["-lm", "mmap" if mmap else "none"] if has_modes else ["-mmp", mmap]
        line = ["-m", large_model, "-p", 0, "-n", 1, "-r", 1, *loading, "--no-warmup"]
        line = [sys.executable, "-c", script, *programs.line(sim, "llama-bench", *line)]
        done = subprocess.run(line, capture_output=True, text=True)
        assert "tg1" in done.stdout and ("SIM0 is in use" in done.stderr) == sim
        return int(done.stdout.split()[-1])

    assert max(peak(True, 0), peak(True, 1)) < 1.1 * peak(False, 0)


@contextmanager
def serving(line, log):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def ask(path, body=None):
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
            connection.request("POST" if body else "GET", path, body and json.dumps(body))
            return json.load(connection.getresponse())

    line = [*line, "--host", "127.0.0.1", "--port", str(port)]
    with log.open("w") as output, subprocess.Popen(line, stdout=output, stderr=output) as server:
        try:
            for _ in range(1200):
                assert server.poll() is None, log.read_text(errors="replace")[-2000:]
                with suppress(ConnectionError):
                    if ask("/health").get("status") == "ok":
                        break
                time.sleep(0.05)
            yield ask
        finally:
            server.terminate()
    # Plain llama.cpp 6999 crashes on leaving if its model has no cache.
    assert server.returncode == 0 or "--embeddings" in line


@pytest.fixture
def embedding(programs, tmp_path):
    """From the server, since llama-embedding may end before its logger has printed the result."""

    def embed(sim, *arguments):
        line = programs.line(sim, "llama-server", "--embeddings", "-c", 64, "-v", *arguments)
        with serving(line, tmp_path / "log") as ask:
            [answer] = ask("/embedding", {"content": TEXT[:40]})
        return answer["embedding"], (tmp_path / "log").read_text(errors="replace")

    return embed


def test_flash_attention_stays_on_with_layers_on_the_cpu(embedding, models):
    _, log = embedding(True, "-m", models / "llama", "--pooling", "last", "-ngl", 2)
    assert re.search("Flash Attention (was auto, set to )?enabled", log)
    assert "SIM0 is in use" in log


@pytest.mark.parametrize("name", ["bert", "qwen35"])
def test_embeddings(programs, embedding, models, name):
    libraries = programs.folder.parent.glob("**/libllama.*")
    if not any(name.encode() in library.read_bytes() for library in libraries):
        pytest.skip(f"this llama.cpp has no {name}")
    arguments = ["-m", models / name, "--pooling", "mean"]
    (sim, log), (plain, _) = (embedding(side, *arguments) for side in (True, False))
    assert_close(sim, plain, 1e-4)
    assert_ran_on_sim(log)
    assert "set to disabled" not in log


def test_imatrix(programs, models, tmp_path):
    def sums(sim):
        output = tmp_path / f"{sim}.gguf"
        line = ["-m", models / "llama", "-p", TEXT, "-c", 32, "--chunks", 2, "-o", output, "-v"]
        log = programs.run(sim, "llama-imatrix", *line).stderr
        return {tensor.name: tensor.data for tensor in gguf.GGUFReader(output).tensors}, log

    (sim, log), (plain, _) = sums(True), sums(False)
    assert_ran_on_sim(log)
    assert sim.keys() == plain.keys() and len(sim) >= 7 * SMALL.layers
    for name in sim:
        assert_close(sim[name], plain[name])


def test_server_with_parallel_requests_an_adapter_and_a_restored_slot(programs, models, tmp_path):
    def session(sim):
        line = ["-m", models / "llama", "--lora", models / "adapter", "-np", 3, "-c", 768, "-v"]
        line += ["-ctk", "q8_0", "-ctv", "q8_0", "-fa", "on", "--slot-save-path", tmp_path]
        with serving(programs.line(sim, "llama-server", *line), tmp_path / f"{sim}.log") as ask:

            def complete(slot, prompt, **more):
                """The log-probability of each word, and how many tokens came from the cache."""
                body = {"prompt": list(prompt), "id_slot": slot, "n_predict": 1, "n_probs": 512}
                answer = ask("/completion", body | {"logit_bias": [[300, 100]]} | more)
                ranked = answer["completion_probabilities"][0]["top_logprobs"]
                values = np.array([p["logprob"] for p in sorted(ranked, key=lambda p: p["id"])])
                return values - values.mean(), answer["timings"]["cache_n"]

            prompts = [range(270 + 50 * slot, 290 + 55 * slot) for slot in range(3)]
            with ThreadPoolExecutor() as pool:
                answers = [logits for logits, _ in pool.map(complete, range(3), prompts)]
            ask("/slots/0?action=save", {"filename": "slot"})
            assert ask("/slots/2?action=restore", {"filename": "slot"})["n_restored"] >= 20
            continued, cached = complete(2, [*prompts[0], 400])
            assert cached >= 19
            unadapted, _ = complete(1, prompts[0], lora=[{"id": 0, "scale": 0}])
            assert np.square(unadapted - answers[0]).sum() > 0.1 * np.square(unadapted).sum()
            return [*answers, continued]

    assert_close(session(True), session(False), 5e-3)
    assert_ran_on_sim((tmp_path / "True.log").read_text(errors="replace"))
