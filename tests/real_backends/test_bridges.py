"""ggml:CPU and torch:cpu as backends of the executor, against the references."""

from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import ml_dtypes
import numpy as np
import pytest

import backend
from backend import constant
from backend.devices.ggml import library

needs_ggml = pytest.mark.skipif(not find_spec("llama_cpp"), reason="needs llama-cpp-python")
needs_torch = pytest.mark.skipif(not find_spec("torch"), reason="needs torch")
rng = np.random.default_rng(0)


def data(*shape, dtype=np.float32):
    return rng.uniform(-1, 1, shape).astype(dtype)


def leaf(*shape, dtype=np.float32):
    return constant(data(*shape, dtype=dtype))


def blocks(*shape, kind="q8_0"):
    with backend.using("CPU"):
        return backend.quantize(data(*shape), kind)


def values(result):
    return result.dequantize() if isinstance(result, backend.Quantized) else np.float32(result)


def attention(queries=5, keys=7, **options):
    cache = leaf(2, 2, 16, 2, 32, dtype=np.float16)[:, :, :keys].transpose(0, 1, 3, 2, 4)
    q = leaf(2, queries, 4, 32).swapaxes(1, 2)
    return backend.flash_attn_ext(q, cache[0], cache[1], **options)


def ids(*rows):
    return np.array(rows, np.int32)


GRAPHS = {
    "soft_max": lambda: backend.soft_max(leaf(3, 9), scale=0.5),
    "soft_max alibi": lambda: backend.soft_max(
        leaf(2, 6, 3, 9), data(1, 3, 4, 9, dtype=np.float16), max_bias=8, sinks=data(6)
    ),
    "soft_max strided out": lambda: backend.soft_max(leaf(3, 9), out=backend.state(data(9, 3)).T),
    "attention": lambda: attention(mask=data(2, 5, 7, dtype=np.float16)),
    "attention causal": lambda: attention(causal=True),
    "attention square causal": lambda: attention(7, 7, causal=True),
    "attention softcap": lambda: attention(logit_softcap=0.3, sinks=data(4)),
    "mul_mat groups": lambda: backend.mul_mat(leaf(2, 5, 40)[..., 3:35], leaf(3, 4, 7, 32)),
    "mul_mat vector": lambda: backend.mul_mat(leaf(5, 32, dtype=ml_dtypes.bfloat16), leaf(32)),
    "matmul f16": lambda: leaf(3, 32, dtype=np.float16) @ leaf(5, 32, dtype=np.float16).T,
    "mul_mat_id": lambda: backend.mul_mat_id(leaf(4, 5, 32), leaf(2, 1, 32), ids([3, 0], [0, 1])),
    "add repeats": lambda: leaf(4, 6) + leaf(2, 3),
    "sub broadcast view": lambda: leaf(4, 6) - leaf(6).broadcast_to((4, 6)),
    "mul scalar": lambda: leaf(4, 6, dtype=np.float16) * 3.0,
    "div": lambda: leaf(4, 6) / (leaf(4, 1) + 2.0),
    "scale": lambda: backend.scale(leaf(4, 6), 3, 0.5),
    "cast permuted": lambda: leaf(2, 3, 4).transpose(2, 0, 1).astype("f16"),
    "cast every other": lambda: leaf(5, 8)[1:, ::2].copy(),
    "set_rows": lambda: backend.set_rows(
        backend.state(data(2, 5, 8, dtype=np.float16)), leaf(2, 2, 8), ids(4, 1)
    ),
    "rms_norm": lambda: backend.rms_norm(leaf(3, 16)[:, 2:9], 0.1),
    "norm": lambda: backend.norm(leaf(3, 16), 0.1),
    "rope": lambda: backend.rope(leaf(2, 3, 16), ids(3, 9), n_dims=8, freq_factors=data(4) + 2),
    "rope yarn": lambda: backend.rope(
        leaf(2, 3, 16), ids(3, 9), neox=True, ext_factor=0.7, freq_scale=0.5, n_ctx_orig=512
    ),
    "silu": lambda: backend.silu(leaf(3, 16)),
    "gelu": lambda: backend.gelu(leaf(3, 16)),
    "swiglu halves": lambda: backend.swiglu(leaf(2, 3, 16), swapped=True),
    "geglu": lambda: backend.geglu(leaf(3, 16), leaf(3, 16)),
}


@pytest.mark.parametrize("graph", GRAPHS)
@pytest.mark.parametrize(
    "name",
    [pytest.param("ggml:CPU", marks=needs_ggml), pytest.param("torch:cpu", marks=needs_torch)],
)
def test_op_matches_reference(name, graph):
    output = GRAPHS[graph]()
    actual = values(backend.compile(output, [name]).run()).copy()
    expected = values(backend.compile(output, ["CPU"]).run())
    np.testing.assert_allclose(actual, expected, atol=0.01 if "mat" in graph else 0.002)


@needs_ggml
@pytest.mark.parametrize("repack", [False, True])
def test_block_weights_serve_changing_inputs_from_several_threads(repack):
    w = blocks(16, 64, kind="q4_0")
    product = backend.mul_mat(w, backend.input("x", (backend.extent("n", 9), 64)))
    plan = backend.compile(product, [backend.get("ggml:CPU", threads=2, repack=repack)])
    inputs = [data(n % 10, 64) for n in range(24)]
    with ThreadPoolExecutor(3) as pool:
        for x, y in zip(inputs, pool.map(lambda x: plan.run(x=x), inputs), strict=True):
            np.testing.assert_allclose(y, x @ w.dequantize().T, atol=0.05)


REFUSED = {
    "contiguous": lambda: backend.soft_max(leaf(4, 8)[:, :4]),
    "f16": lambda: backend.soft_max(leaf(4, 4, dtype=np.float16)),
    "row for each query": lambda: backend.soft_max(leaf(4, 4), data(4)),
    "x contiguous": lambda: backend.soft_max(
        backend.input("x", (4, n := backend.extent("n", 8))), leaf(4, 8)[:, :n]
    ),
    "negative": lambda: leaf(4, 4)[::-1].copy(),
    "repeat": lambda: leaf(4).broadcast_to((4, 4)).copy(),
    "4 axes": lambda: leaf(2, 2, 2, 2, 2).copy(),
    "empty": lambda: backend.mul_mat(leaf(4, 0), leaf(4, 0)),
    "rows of w": lambda: leaf(4, 4) @ leaf(4, 4),
    "n_dims is 0": lambda: backend.rope(leaf(2, 3, 4), ids(3, 9), n_dims=0),
    "no type u8": lambda: leaf(4, dtype=np.uint8).copy(),
}


@needs_ggml
@pytest.mark.parametrize("reason", REFUSED)
def test_ggml_refuses_what_would_abort(reason):
    with pytest.raises(backend.Unsupported, match=f"ggml:CPU: .*{reason}"):
        backend.compile(REFUSED[reason](), ["ggml:CPU"])


class OtherRelease:
    """The installed ggml, with some functions replaced, or removed where they are None."""

    def __init__(self, real, **functions):
        self._real, self._functions = real, functions

    def __getattr__(self, name):
        function = self._functions[name] if name in self._functions else getattr(self._real, name)
        if function is None:
            raise AttributeError(name)
        return function


@pytest.fixture
def other_release(monkeypatch):
    cpu = backend.get("ggml:CPU")
    real = cpu.device.ggml

    def replace(**functions):
        monkeypatch.setattr(cpu.device, "ggml", OtherRelease(real, **functions))
        return cpu

    replace.real = real
    return replace


def assert_runs(output, device, tolerance):
    actual = values(backend.compile(output, [device]).run()).copy()
    np.testing.assert_allclose(actual, values(backend.compile(output, ["CPU"]).run()), 0, tolerance)


@needs_ggml
def test_weights_that_need_a_scale_are_given_one(other_release):
    real = other_release.real
    cpu = other_release(
        ggml_needs_scale=lambda number: number == backend.dtype("f8_e4m3").number,
        ggml_mul_mat=None,
        ggml_mul_mat_ext=lambda context, w, x, scale, _: real.ggml_mul(
            context, real.ggml_mul_mat(context, w, x), scale
        ),
        ggml_prec_set_acc=lambda *_: True,
    )
    assert_runs(backend.mul_mat(leaf(8, 64, dtype=ml_dtypes.float8_e4m3fn), leaf(3, 64)), cpu, 0.05)


@needs_ggml
def test_queries_are_aligned_for_a_release_that_asserts_it(other_release):
    from backend.devices.ggml.library import ffi, fields

    def attend(context, q, *others):
        assert not any(stride % 16 for stride in fields(q).nb[1:4])
        return other_release.real.ggml_flash_attn_ext(context, q, *others)

    version = ffi.new("char[]", b"1.4.0")
    cpu = other_release(ggml_version=lambda: version, ggml_flash_attn_ext=attend)
    assert_runs(backend.flash_attn_ext(*(leaf(2, 2, 5, 33) for _ in "qkv")), cpu, 0.002)


@needs_ggml
def test_the_release_of_1_0_0_lacks_some_kernels_of_its_later_copies(other_release):
    norm = backend.rms_norm(leaf(3, 16, dtype=ml_dtypes.bfloat16), 0.1)
    assert other_release().supports_op(norm) is True
    assert "x is bf16" in other_release(ggml_sigmoid_back=None).supports_op(norm).reason


@needs_ggml
def test_ggml_bad_index_is_an_error():
    table = np.zeros((4, 8), np.float32)
    with backend.using("ggml:CPU"), pytest.raises(IndexError, match="is 4; it must be 0 to 3"):
        backend.set_rows(table, data(2, 8), ids(0, 4))
    assert not table.any()


@needs_ggml
def test_unknown_ggml_device_suggests_one():
    with pytest.raises(backend.UnknownBackend, match="did you mean CPU"):
        backend.get("ggml:CPU0")


@pytest.mark.parametrize("given", [".", "lib", "bin"])
def test_an_installed_libggml_is_found_from_its_prefix_or_its_programs(given, tmp_path):
    for folder in ("bin", "lib"):
        (tmp_path / folder).mkdir()
    (tmp_path / "lib/libggml.so").touch()
    assert library._find(tmp_path / given) == tmp_path.resolve() / "lib/libggml.so"


def test_missing_libraries_are_named(tmp_path):
    with pytest.raises(backend.Unavailable, match="there is no libggml"):
        backend.get("ggml:CPU", lib=tmp_path)
    with pytest.raises(backend.Unavailable, match="there is no file .*with no argument"):
        backend.load_plugin(tmp_path / "libggml-sim.so")
