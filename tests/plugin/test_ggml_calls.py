"""What the plugin takes, declines and promises, asked through ggml's own functions."""

import ctypes as c
from functools import partial

import gguf
import numpy as np
import pytest

from backend.devices.ggml import library

F32, F16, Q8_0, I32 = 0, 1, 8, 26
SUCCESS, ABORTED = 0, 1
WORDS, FLAGS, SOURCES = 84, 148, 152  # offsets in a tensor


class Options(c.Structure):
    _fields_ = (("size", c.c_size_t), ("memory", c.c_void_p), ("no_alloc", c.c_bool))


class Host:
    """Calls `ggml_NAME` as `.NAME`, with every whole number and result as 64 bits."""

    def __init__(self):
        self._library = c.CDLL(str(library._find(None)))
        self.context = self.init(Options(1 << 20, None, True))
        self.device = self.backend_dev_by_name(b"SIM0")
        self.stream = self.backend_dev_init(self.device, None)
        self.plain = self.backend_dev_buffer_type(self.device)
        extra = self.optional("ggml_backend_dev_get_extra_bufts")(self.device)
        self.packed = c.c_void_p.from_address(extra).value

    @staticmethod
    def _call(function, *arguments):
        function.restype = c.c_int64
        return function(*(c.c_int64(a) if isinstance(a, int) else a for a in arguments))

    def __getattr__(self, name):
        return partial(self._call, getattr(self._library, f"ggml_{name}"))

    def optional(self, name):
        registry = self.backend_dev_backend_reg(self.device)
        address = self.backend_reg_get_proc_address(registry, name.encode())
        return partial(self._call, c.CFUNCTYPE(c.c_int64)(address))

    def supports(self, node):
        return bool(self.backend_dev_supports_op(self.device, node) & 0xFF)

    def is_host(self, buffer_type):
        return bool(self.backend_buft_is_host(buffer_type) & 0xFF)

    def holding(self, values, kind, buffer_type):
        raw = gguf.quantize(values, gguf.GGMLQuantizationType(kind))
        tensor = self.new_tensor_2d(self.context, kind, *values.shape[::-1])
        self.backend_alloc_ctx_tensors_from_buft(self.context, buffer_type)
        self.backend_tensor_set(tensor, raw.ctypes.data, 0, raw.nbytes)
        return tensor

    def compute(self, node):
        graph = self.new_graph(self.context)
        self.build_forward_expand(graph, node)
        self.backend_alloc_ctx_tensors_from_buft(self.context, self.plain)
        return self.backend_graph_compute(self.stream, graph) & 0xFFFFFFFF

    def result(self, node):
        assert self.supports(node)
        assert self.compute(node) == SUCCESS
        return self.memory(node).view(np.float32)

    def memory(self, tensor):
        return np.frombuffer(c.string_at(self.get_data(tensor), self.nbytes(tensor)), np.uint8)


@pytest.fixture
def ggml(plugin):
    return Host()


def assert_close(actual, expected):
    assert np.square(actual - expected.ravel()).sum() < 1e-3 * np.square(expected).sum()


@pytest.mark.parametrize("op", ["add", "mul_mat", "swiglu_split"])
@pytest.mark.parametrize(
    ("offset", "value"),
    [
        (WORDS + 4 * 5, 1),
        (WORDS + 4 * 15, 1),
        (FLAGS, 64),
        (SOURCES + 16, None),
        (SOURCES + 72, None),
    ],
    ids=["word 5", "word 15", "flag", "source 2", "source 9"],
)
def test_what_a_newer_ggml_might_add_is_declined(ggml, op, offset, value):
    x = ggml.new_tensor_2d(ggml.context, F32, 32, 4)
    node = getattr(ggml, op)(ggml.context, x, x)
    assert ggml.supports(node)
    (c.c_int32 if value else c.c_int64).from_address(node + offset).value = value or x
    assert not ggml.supports(node)


def add_source(node, position, source):
    """As the constructors of a later ggml do."""
    c.c_int64.from_address(node + SOURCES + 8 * position).value = source


@pytest.mark.parametrize("count", [1, 40])
def test_a_product_is_multiplied_by_its_weights_scale(ggml, rng, count):
    w, x, scale = (rng.normal(size=s).astype(np.float32) for s in ((40, 64), (3, 64), (1, count)))
    activations = ggml.holding(x, F32, ggml.plain)
    weights, factors = ggml.holding(w, Q8_0, ggml.packed), ggml.holding(scale, F32, ggml.plain)
    product = ggml.mul_mat(ggml.context, weights, ggml.add(ggml.context, activations, activations))
    add_source(product, 2, factors)
    assert_close(ggml.result(ggml.add(ggml.context, product, product)), 4 * x @ w.T * scale)


@pytest.mark.parametrize("shape", [(1, 1), (1, 4), (4, 32)])
def test_each_expert_has_its_own_scale_and_a_skipped_slot_has_none(ggml, rng, shape):
    w, x, scale = (rng.normal(size=s).astype(np.float32) for s in ((128, 64), (3, 64), shape))
    chosen = np.array([[2, 0], [-1, 1], [1, 2]], np.int32)
    by_expert = np.broadcast_to(scale.T if shape == (1, 4) else scale, (4, 32))
    expected = np.einsum("tumk,tk->tum", w.reshape(4, 32, 64)[chosen], x) * by_expert[chosen]
    expected[chosen < 0] = 0
    if scale.size > 1:
        scale.reshape(4, -1)[3] = np.nan
    ids = ggml.new_tensor_2d(ggml.context, I32, 2, 3)
    weights, activations, factors = (ggml.holding(each, F32, ggml.plain) for each in (w, x, scale))
    ggml.backend_tensor_set(ids, chosen.ctypes.data, 0, chosen.nbytes)
    experts = ggml.reshape_3d(ggml.context, weights, 64, 32, 4)
    tokens = ggml.reshape_3d(ggml.context, activations, 64, 1, 3)
    product = ggml.mul_mat_id(ggml.context, experts, tokens, ids)
    add_source(product, 3, factors)
    assert_close(ggml.result(product), expected)


def test_an_abort_callback_stops_a_short_run_between_nodes(ggml):
    x = ggml.holding(np.ones((1, 8), np.float32), F32, ggml.plain)
    first = ggml.add(ggml.context, x, x)
    second = ggml.add(ggml.context, first, x)
    assert ggml.compute(second) == SUCCESS
    for node in first, second:
        ggml.backend_tensor_memset(node, 0, 0, 32)
    once_first_is_done = c.CFUNCTYPE(c.c_bool, c.c_void_p)(lambda _: bool(ggml.memory(first).any()))
    ggml.optional("ggml_backend_set_abort_callback")(ggml.stream, once_first_is_done, None)
    assert ggml.compute(second) == ABORTED
    assert ggml.memory(first).any() and not ggml.memory(second).any()


def test_an_f16_weight_runs_from_the_packed_buffer(ggml, rng):
    w, x = rng.normal(size=(2, 8, 64)).astype(np.float32)
    sources = ggml.holding(w, F16, ggml.packed), ggml.holding(x, F32, ggml.plain)
    assert_close(ggml.result(ggml.mul_mat(ggml.context, *sources)), x @ w.T)


@pytest.mark.parametrize(
    ("shape", "stays_packed"), [((2, 64, 64), True), ((32, 4, 64), None), ((1, 64, 128), False)]
)
def test_a_reshaped_packed_weight_is_unpacked_at_most_once(ggml, rng, shape, stays_packed):
    matrices, _, columns = shape
    w = rng.normal(size=(128, 64)).astype(np.float32)
    x = rng.normal(size=(matrices, columns)).astype(np.float32)
    weight, activations = ggml.holding(w, Q8_0, ggml.packed), ggml.holding(x, F32, ggml.plain)
    row = ggml.holding(w[:1], F32, ggml.plain)
    packed = ggml.memory(weight)
    reshaped = ggml.reshape_3d(ggml.context, weight, *shape[::-1])
    batched = ggml.reshape_3d(ggml.context, activations, columns, 1, matrices)
    product = ggml.mul_mat(ggml.context, reshaped, batched)
    for _ in range(2):
        assert_close(ggml.result(product), w.reshape(shape) @ x[..., None])
        assert_close(ggml.result(ggml.mul_mat(ggml.context, weight, row)), w @ w[0])
    if stays_packed is not None:  # else it depends on the target's vectors
        stored = gguf.quantize(w, gguf.GGMLQuantizationType.Q8_0).ravel()
        assert not np.array_equal(packed, stored)
        np.testing.assert_array_equal(ggml.memory(weight), packed if stays_packed else stored)


def test_a_dry_run_books_the_cache_to_the_device(ggml):
    """The calls that llama.cpp's --fit makes."""
    cache = ggml.new_tensor_2d(ggml.context, F16, 1024, 1 << 24)
    c.c_int64.from_address(cache + 8).value = ggml.backend_buft_alloc_buffer(ggml.plain, 0)
    assert ggml.is_host(ggml.plain)
    assert ggml.backend_alloc_ctx_tensors_from_buft_size(ggml.context, ggml.plain) == 32 << 30
    assert not ggml.is_host(ggml.plain)
    ggml.supports(cache)
    assert ggml.is_host(ggml.plain)
