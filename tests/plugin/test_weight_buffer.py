"""Each block type through the buffer that packs weights as they load."""

import numpy as np
import pytest

import backend
from backend.devices.ggml import library
from backend.devices.ggml.device import Device
from backend.devices.ggml.memory import Upload, pointer
from testops.data.blocks import random_blocks
from testops.spec.params import BLOCK_TYPES

pytestmark = [pytest.mark.parametrize("kind", BLOCK_TYPES), pytest.mark.usefixtures("plugin")]


def weights(rng, kind, *outer):
    dtype = backend.dtype(kind)
    return random_blocks(rng, kind, (*outer, 3 * dtype.block))


def assert_runs_from_own_copy(product, w):
    expected = backend.compile(product, ["CPU"]).run()
    plan = backend.compile(product, [backend.get("ggml:SIM0", repack=True)])
    w.raw[...] = 0
    assert np.square(plan.run() - expected).sum() < 1e-4 * np.square(expected).sum()


@pytest.mark.parametrize("outer", [(64,), (203,), (2, 176)], ids=str)
@pytest.mark.parametrize("columns", [1, 5, 37])
def test_mul_mat(rng, kind, outer, columns):
    w = weights(rng, kind, *outer)
    x = rng.uniform(-1, 1, (4, columns, w.shape[-1])).astype(np.float32)
    assert_runs_from_own_copy(backend.mul_mat(w, backend.constant(x)), w)


@pytest.mark.parametrize("tokens", [1, 19])
def test_mul_mat_id(rng, kind, tokens):
    w = weights(rng, kind, 5, 48)
    x = rng.uniform(-1, 1, (tokens, 1, w.shape[-1])).astype(np.float32)
    ids = np.array([rng.permutation(5)[:2] for _ in range(tokens)], np.int32)
    assert_runs_from_own_copy(backend.mul_mat_id(w, backend.constant(x), ids), w)


def test_part_of_a_weight_is_written_and_read_in_ggmls_layout(rng, kind):
    ggml = library.load(None)
    device = Device(ggml, "SIM0", 1)
    w, patch = weights(rng, kind, 64), weights(rng, kind, 2).raw
    upload = Upload(device, w, device.weight_buffer_types()[0]).fill()
    row = w.raw.shape[1]

    ggml.ggml_backend_tensor_set(upload.tensor, pointer(patch), 15 * row, patch.nbytes)
    read = np.empty((60, row), np.uint8)
    ggml.ggml_backend_tensor_get(upload.tensor, pointer(read), 3 * row, read.nbytes)
    w.raw[15:17] = patch
    np.testing.assert_array_equal(read, w.raw[3:63])
