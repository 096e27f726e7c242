"""Every type: its layout and values against libggml, and casts."""

import ctypes
import runpy
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import backend
from backend import codecs, dtypes
from testops.case import parse
from testops.check import check
from testops.data.blocks import random_blocks

QUANT = Path(__file__).parents[2] / "csrc/quant"
SEARCHED = ["q2_K", "q3_K", "q4_K", "q5_K", "q6_K", "iq4_xs", "nvfp4"]


@pytest.fixture(params=["CPU", "SIM0"])
def pinned(request):
    with backend.using(request.param):
        yield


@pytest.fixture(scope="module")
def libggml():
    if not (package := find_spec("llama_cpp")):
        pytest.skip("needs llama-cpp-python")
    backend.get("ggml:CPU")
    library = ctypes.CDLL(None)
    library.ggml_version.restype = library.ggml_type_name.restype = ctypes.c_char_p
    if library.ggml_version().startswith(b"0."):
        pytest.skip(f"{package.name} has a ggml before 1.0")
    return library


def convert(function, source, target, count):
    function(*(ctypes.c_void_p(x.ctypes.data) for x in (source, target)), ctypes.c_int64(count))
    return target


@pytest.mark.parametrize("dtype", [dtypes.F8, *backend.block_types()], ids=str)
def test_any_bytes_read_as_ggml_reads_them(libggml, rng, dtype):
    assert libggml.ggml_type_name(dtype.number).decode() == dtype.name
    assert libggml.ggml_blck_size(dtype.number) == dtype.block
    assert libggml.ggml_type_size(dtype.number) == dtype.size
    raw = rng.integers(256, size=(2048, dtype.size), dtype=np.uint8)
    expected = np.empty((len(raw), dtype.block), np.float32)
    if dtype.name == "q8_1":  # ggml only writes it; it is q8_0 with a sum after the scale
        convert(
            libggml.dequantize_row_q8_0, np.delete(raw, [2, 3], 1).copy(), expected, expected.size
        )
    else:
        convert(getattr(libggml, f"dequantize_row_{dtype}"), raw, expected, expected.size)
    stored = backend.Quantized(raw, dtype) if dtype.is_block else raw.view(dtype.numpy)
    # An offset may be applied with or without fusing, and an infinite scale in either order.
    finite = np.isfinite(expected).all(axis=1)
    slack = 2.0**-22 * np.abs(expected[finite]).max(axis=1, keepdims=True)
    for name in ["CPU"] if dtype in dtypes.ACTIVATION_TYPES else ["CPU", "SIM0"]:
        with backend.using(name):
            values = backend.cast(stored, "f32")
        assert (np.abs(values[finite] - expected[finite]) <= slack).all(), name
        assert not np.isfinite(values[~finite]).all(axis=1).any(), name


@pytest.mark.parametrize("name", ["q1_0", "q2_0", "tq1_0", "tq2_0"])
def test_cpu_encodes_as_ggml_does(libggml, rng, name):
    x = rng.integers(-64, 65, (8, 256)).astype(np.float32)
    with backend.using("CPU"):
        raw = backend.quantize(x, name).raw
    function = getattr(libggml, f"quantize_row_{name}_ref")
    assert_array_equal(raw, convert(function, x, np.empty_like(raw), x.size))


@pytest.mark.parametrize("blocks", [1, 48])  # many are encoded together
def test_q8_0_rounds_ties_away_from_zero(pinned, rng, blocks):
    ties = (rng.integers(-126, 126, (3, blocks, 32)) + 0.5).astype(np.float32)
    x = np.nextafter(ties, ties * np.float32([0, 1, 2])[:, None, None])  # and their neighbours
    x[..., 0] = 127  # for a scale of 1
    expected = np.trunc(x.astype(np.float64) + np.copysign(0.5, x))
    for rows, codes in zip(x, expected, strict=True):
        assert_array_equal(
            backend.cast(backend.quantize(rows.ravel(), "q8_0"), "f32"), codes.ravel()
        )


def test_f8_rounds_to_even_and_saturates(pinned):
    steps = np.arange(127, dtype=np.uint8).view(dtypes.F8.numpy).astype(np.float32)
    halfway = (steps[:-1] + steps[1:]) / 2
    assert_array_equal(backend.cast(halfway, "f8_e4m3").view(np.uint8), np.arange(1, 127) & ~1)
    ends = backend.cast(np.float32([465, 1e30, -np.inf, np.nan]), "f8_e4m3")
    assert_array_equal(ends.astype(np.float32), [448, 448, -448, np.nan])


@pytest.mark.parametrize("name", ["i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64"])
def test_a_float_becomes_an_integer_within_its_range(name):
    limits = np.iinfo(backend.dtype(name).numpy)
    x = np.float32([2.9, -2.9, 300, 3e9, -3e9, 1e19, 2**31, 2**63, 2**64, 1e30, -1e30])
    expected = [min(max(int(value), limits.min), limits.max) for value in x]
    assert backend.cast(x, name).tolist() == expected
    ends = backend.cast(np.float32([np.inf, -np.inf, np.nan]), name)
    assert ends.tolist() == [limits.max, limits.min, 0]


def test_a_type_that_needs_a_search_is_declined():
    assert "q4_K" not in codecs.ENCODED
    with pytest.raises(backend.Unsupported, match="can be encoded, not q4_K"):
        backend.quantize(np.ones(256, np.float32), "q4_K")


class Encoder:
    """ggml's own encoder, given values that have been spoiled."""

    name = "encoder"

    def __init__(self, library, spoil):
        self.library, self.spoil = library, spoil

    def supports_op(self, node):
        return True

    def compute(self, node, inputs, outputs):
        x = np.ascontiguousarray(self.spoil(inputs[0], node.dtype), np.float32)
        function = getattr(self.library, f"quantize_row_{node.dtype}_ref")
        convert(function, x, outputs[0].raw, x.size)


def flip_largest(x, dtype):
    return np.where(x == x.max(), -x, x)


@pytest.mark.parametrize("name", SEARCHED)
def test_a_wrong_encoder_is_caught(libggml, name):
    def passes(spoil):
        case = parse(f"CPY(type_src=f32,type_dst={name},ne_src=[256,4,4,4])")
        return check(case, Encoder(libggml, spoil)).status.name == "OK"

    def rounded_twice(x, dtype):  # which doubles the error
        with backend.using("ggml:CPU"):
            error = backend.quantize(x, dtype).dequantize() - x
        return x + np.roll(error, 1)

    assert passes(lambda x, dtype: x)
    assert not passes(flip_largest)
    assert not passes(rounded_twice)


@pytest.mark.parametrize("name", ["cont", "dup"])
def test_a_copy_is_contiguous_and_keeps_its_bytes(pinned, rng, name):
    x = rng.integers(-9, 9, (3, 4, 5), np.int16).transpose(2, 0, 1)
    y = getattr(backend, name)(x)
    assert y.flags.c_contiguous
    assert_array_equal(y, x, strict=True)
    blocks = random_blocks(rng, "iq2_s", (3, 256))[::-1]
    assert_array_equal(getattr(backend, name)(blocks).raw, blocks.raw)


def test_the_codebooks_are_those_of_gguf():
    header = runpy.run_path(str(QUANT / "codebooks.py"))["header"]()
    assert (QUANT / "codebooks.h").read_text() == header + "\n"
