"""llama.cpp with the plugin against plain llama.cpp, on small models with random weights."""

import os
import re
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest

llama_cpp = pytest.importorskip("llama_cpp")
pytestmark = pytest.mark.usefixtures("plugin")

from benchmarks import synthetic  # noqa: E402
from ggml_sim.llama import Llama, nmse  # noqa: E402

DENSE = synthetic.Design(layers=2, width=256, hidden=512, heads=4, kv_heads=2, vocabulary=512)
DESIGNS = {
    "dense": DENSE,
    "f16": replace(DENSE, kind="F16", embedding_kind="F16", exceptions={}),
    "moe": replace(DENSE, experts=4, experts_used=4),  # so that rounding cannot change the choice
    "mixed": replace(DENSE, exceptions={"ffn_up": "IQ3_S"}),
}
TOKENS = np.random.default_rng(0).integers(DENSE.vocabulary, size=100).tolist()


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name, design in DESIGNS.items():
        synthetic.write(design, folder / name)
    return lambda name="dense", sim=True, threads=2, **more: Llama(
        folder / name, sim, threads, **more
    )


def continuation(model):
    """The logits of a prompt's end, and of each token after it."""
    steps = [TOKENS[:70], *([token] for token in TOKENS[70:76])]
    return np.concatenate([model.decode(step, keep=4).copy() for step in steps])


def assert_matches_plain(load, use=continuation, bound=2e-3):
    with load(sim=True) as sim, load(sim=False) as plain:
        assert nmse(use(sim), use(plain)) < bound


@pytest.mark.parametrize("name", DESIGNS)
def test_logits_match(load, name):
    assert_matches_plain(partial(load, name), bound=1e-5 if name == "f16" else 2e-3)


@pytest.mark.parametrize(
    "settings",
    [
        {"cache": "q8_0"},
        {"flash_attn_type": llama_cpp.LLAMA_FLASH_ATTN_TYPE_DISABLED},
        {"mmap": False},
        {"layers": 0},
        {"layers": 2},
        {"offload_kqv": False},
        {"threads": 1},
        {"threads": 5},
    ],
    ids=str,
)
def test_logits_match_with_settings(load, settings):
    assert_matches_plain(partial(load, **settings))


@pytest.mark.parametrize("cache", ["f16", "q8_0"])
def test_default_flags_keep_the_model_in_one_piece(load, cache):
    with load(cache=cache) as model:
        assert re.search("Flash Attention enabled|flash_attn += enabled", model.log)
        assert "SIM0_PACKED model buffer" in model.log
        assert model.splits <= 2


@pytest.mark.parametrize("unified", [False, True])
def test_several_sequences(load, unified):
    def use(model):
        first = model.decode(TOKENS[:30], TOKENS[30:47], TOKENS[50:51]).copy()
        return np.concatenate([first, model.decode([1], [2], [3])])

    assert_matches_plain(partial(load, n_seq_max=3, kv_unified=unified), use)


@pytest.mark.parametrize("cache", ["f16", "q8_0"])
def test_context_shift(load, cache):
    def use(model):
        model.decode(TOKENS[:60])
        model.shift(4, 30)
        return model.decode(TOKENS[60:63], keep=3)

    assert_matches_plain(partial(load, cache=cache), use)


def test_saved_state_continues_exactly(load):
    with load() as first, load() as second:
        first.decode(TOKENS[:60])
        second.restore(first.save())
        np.testing.assert_array_equal(first.decode([7]), second.decode([7]))


def test_tied_embeddings_are_stored_once(load):
    def weight_mib(model):
        lines = [line for line in model.log.splitlines() if "model buffer size" in line]
        return sum(float(line.split()[-2]) for line in lines)

    with load(mmap=False) as sim, load(sim=False, mmap=False) as plain:
        assert weight_mib(sim) < 1.1 * weight_mib(plain)


@pytest.mark.parametrize(
    "settings", [{"layers": 0}, {"layers": 2}, {"offload_kqv": False}], ids=str
)
def test_flash_attention_stays_on_with_part_of_the_model_on_the_cpu(load, settings):
    with load(**settings) as model:
        assert "Flash Attention enabled" in model.log


def test_one_call_gives_a_model_on_sim0_beside_another_backend_package(tmp_path):
    synthetic.write(DENSE, tmp_path / "model")
    (tmp_path / "backend.py").write_text("raise SystemExit('the wrong package')")
    script = """if True:
        import ggml_sim
        model = ggml_sim.load_llama("model", n_ctx=64)
        model.eval([1, 2, 3])
        print(model.n_tokens, model.n_threads == model.n_threads_batch)
    """
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert done.stdout == b"3 True\n"
    assert b"SIM0_PACKED model buffer" in done.stderr


def test_openmp_threads_are_shared_with_a_host_outside_the_global_scope(tmp_path):
    if not hasattr(llama_cpp.llama_cpp._lib, "GOMP_parallel"):
        pytest.skip("this llama.cpp has no OpenMP")
    synthetic.write(DENSE, tmp_path / "model")
    script = """if True:
        import ctypes, os, ggml_sim, llama_cpp
        before = len(os.listdir("/proc/self/task"))
        ggml_sim.load_llama("model", n_ctx=64, n_threads=3).eval(list(range(32)))
        llama_cpp.llama_cpp._lib.GOMP_parallel(ctypes.CDLL(None).getpid, None, 3, 0)
        print(len(os.listdir("/proc/self/task")) - before)
    """
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert done.stdout == b"2\n"


@pytest.mark.fetched
@pytest.mark.skipif("GGML_SIM_MODEL" not in os.environ, reason="needs GGML_SIM_MODEL=smollm2.gguf")
def test_real_model_answers():
    with Llama(Path(os.environ["GGML_SIM_MODEL"]), sim=True, threads=2) as model:
        tokens = model.tokenize("one, two, three, four, five,")  # no next token is a near tie
        for _ in range(5):
            tokens.append(int(model.decode(tokens[model.length() :]).argmax()))
        assert tokens[-5:] == model.tokenize(" six, seven, eight")
