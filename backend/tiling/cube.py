"""What a cube tile takes of a core's buffers, and the tiles that PyPTO refuses.

The rules are those of PyPTO's `set_cube_tile_shapes`, and the sizes those of its platform files.
"""

from typing import NamedTuple

from backend.tensor import Tensor

_FRACTAL = 16  # elements along each side of what the cube multiplies at once
_BLOCK_BYTES = 32
_ACCUMULATOR_BYTES = 4  # f32 or i32, whatever the output's type


class CubeBuffers(NamedTuple):
    """Bytes in, or of, each buffer. L0A and L0B hold the factors' blocks, and L0C their product."""

    l0a: int
    l0b: int
    l0c: int
    l1: int


def has_tile(node: Tensor) -> bool:
    return node.op == "MUL_MAT" and bool(node.params["tile_k"])


def _a(node: Tensor) -> Tensor:
    a = node.sources[1]
    assert a is not None
    return a


def _alignment(node: Tensor) -> int:
    return max(_FRACTAL, _BLOCK_BYTES // _a(node).dtype.size)


def use(node: Tensor) -> CubeBuffers:
    """A block is clipped to its matrix, and then padded to whole fractals."""
    a, unit = _a(node), _alignment(node)
    lengths = {"m": node.shape[-2], "k": a.shape[-1], "n": node.shape[-1]}
    (m0, m1), (k0, k_a, k_b), (n0, n1) = (
        [-(-min(size, int(length)) // unit) * unit for size in node.params[f"tile_{axis}"]]
        for axis, length in lengths.items()
    )
    if node.params["split_k"]:
        k_a = k_b = min(k_a, k_b)
    size = a.dtype.size
    staged = (m1 * k_a + n1 * k_b) * size
    return CubeBuffers(m0 * k0 * size, n0 * k0 * size, m0 * n0 * _ACCUMULATOR_BYTES, staged)


def objection(node: Tensor, capacity: CubeBuffers) -> str | None:
    a = _a(node)
    units = dict.fromkeys("kn", _alignment(node))
    if a.strides[-2] == a.dtype.size != a.strides[-1]:  # stored as (k, m)
        units["m"] = _BLOCK_BYTES // a.dtype.size
    for axis, unit in units.items():
        if (size := node.params[f"tile_{axis}"][0]) % unit:
            return f"its {axis} in L0 is {size}, and for {a.dtype} must be a multiple of {unit}"
    for name, used, room in zip(CubeBuffers._fields, use(node), capacity, strict=True):
        if used > room:
            return f"it takes {used} bytes of {name.upper()}, which has {room}"
    return None
