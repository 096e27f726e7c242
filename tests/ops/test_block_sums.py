"""Block-type products whose 16-bit sums come near their limit, and whose rows are cut in chunks."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import backend
from testops.data.blocks import extreme_blocks, random_blocks


def assert_exact(w, x):
    """`x` holds whole numbers and a 127 in each span, so rounding it to 8 bits changes nothing."""
    with backend.using("SIM0"):
        result = backend.mul_mat(w, x.astype(np.float32))
    values = w.dequantize().astype(float)
    sizes = np.abs(x) @ np.abs(values).T + np.abs(x).sum(axis=1, keepdims=True) * values.std()
    assert_allclose((result - x @ values.T) / sizes, 0, atol=1e-6)


@pytest.mark.parametrize("type", ["q5_K", "iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs"])
@pytest.mark.parametrize("signs", [[1], [-1], [1, -1]])
def test_no_size_of_activations_overflows_a_long_run(type, signs):
    # Twelve columns of each size fill whole tiles, so that no neighbour forces the short runs.
    x = np.repeat(np.arange(56, 128), 12)[:, None] * np.resize(signs, 256)
    x[:, 0] = 127
    assert_exact(extreme_blocks(type, (48, 256)), x)


@pytest.mark.parametrize(
    ("type", "k"), [("q4_K", 4352), ("q6_K", 8448), ("q4_0", 4160), ("q4_0", 4256), ("q8_0", 2208)]
)
@pytest.mark.parametrize("n", [21, 70])
def test_every_chunk_of_a_row_is_added(rng, type, k, n):
    x = rng.integers(-127, 128, (n, k))
    x[:, ::32] = 127
    assert_exact(random_blocks(rng, type, (48, k)), x)
