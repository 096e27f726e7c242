"""ROPE: rotary position embedding, with frequency factors and YaRN."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from backend.dtypes import F32, FLOATS, INDICES
from backend.eager import call
from backend.errors import InvalidValue
from backend.ops import checks
from backend.ops.spec import Op
from backend.ops.values import float64
from backend.quantized import Array
from backend.tensor import Tensor

_POSITIVE = ("freq_base", "freq_scale")
_REAL = (*_POSITIVE, "ext_factor", "attn_factor", "beta_fast", "beta_slow")


def rope(
    x: Any,
    positions: Any,
    *,
    n_dims: int | None = None,
    neox: bool = False,
    freq_factors: Any = None,
    n_ctx_orig: int = 0,
    freq_base: float = 10000.0,
    freq_scale: float = 1.0,
    ext_factor: float = 0.0,
    attn_factor: float = 1.0,
    beta_fast: float = 32.0,
    beta_slow: float = 1.0,
    out: Any = None,
) -> Any:
    """Rotates the first `n_dims` of each head of `x (B, T, H, D)` by its token's position.

    The pairs are neighbours, or with `neox` half of `n_dims` apart.
    """
    reals = (freq_base, freq_scale, ext_factor, attn_factor, beta_fast, beta_slow)
    return call(_build, (x, positions, freq_factors), (n_dims, neox, n_ctx_orig, reals), out)


def _build(
    x: Tensor,
    positions: Tensor,
    freq_factors: Tensor | None,
    n_dims: Any,
    neox: Any,
    n_ctx_orig: Any,
    reals: tuple[Any, ...],
    out: Any,
) -> Tensor:
    checks.operand("x", x, FLOATS, (3, 4))
    checks.operand("positions", positions, INDICES)
    tokens, _, width = x.shape[-3:]
    checks.shape_rule(
        "positions", positions, positions.shape == (tokens,), f"x has {tokens} tokens"
    )
    n_dims = width if n_dims is None else checks.integer("n_dims", n_dims)
    if n_dims % 2 or not 0 <= n_dims <= width or type(n_dims) is not int:
        raise InvalidValue(f"n_dims is {n_dims}; it must be fixed, even and at most {width}")
    if freq_factors is not None:
        checks.operand("freq_factors", freq_factors, (F32,), (1, 1))
        enough = freq_factors.size >= n_dims // 2
        checks.shape_rule("freq_factors", freq_factors, enough, f"it needs {n_dims // 2} values")
    params = {name: checks.number(name, value) for name, value in zip(_REAL, reals, strict=True)}
    for name in _POSITIVE:
        if params[name] <= 0:
            raise InvalidValue(f"{name} is {params[name]}; it must be positive")
    params["n_ctx_orig"] = checks.integer("n_ctx_orig", n_ctx_orig)
    checks.number("n_ctx_orig", n_ctx_orig, minimum=0)
    params |= {"n_dims": n_dims, "neox": checks.flag("neox", neox)}
    return ROPE.node((x, positions, freq_factors), x.dtype, x.shape, out, **params)


def _yarn_ramp(params: Mapping[str, Any]) -> Array:
    """1 for pairs that turn over beta_fast times in the original context; 0 under beta_slow."""
    n_dims = params["n_dims"]
    turns = np.array([params["beta_fast"], params["beta_slow"]])
    wavelengths = np.log(params["n_ctx_orig"] / (2 * np.pi * turns))
    fast, slow = n_dims * wavelengths / (2 * np.log(params["freq_base"]))
    low, high = np.fmax(0, np.floor(fast)), np.fmin(n_dims - 1, np.ceil(slow))
    ramp: Array = 1 - np.clip((np.arange(n_dims // 2) - low) / np.fmax(0.001, high - low), 0, 1)
    return ramp


def rotation(params: Mapping[str, Any], freq_factors: Array | None) -> tuple[Array, float]:
    """Each pair's angle per position, and the factor on its length."""
    pairs = params["n_dims"] // 2
    frequencies = params["freq_base"] ** (-np.arange(pairs) / pairs)
    if freq_factors is not None:
        frequencies /= float64(freq_factors[:pairs])
    stretch, gain = params["freq_scale"], params["attn_factor"]
    if params["ext_factor"]:
        gain *= 1 - 0.1 * math.log(stretch)
        stretch = stretch + (1 - stretch) * params["ext_factor"] * _yarn_ramp(params)
    return frequencies * stretch, gain


def _reference(node: Tensor, x: Array, positions: Array, freq_factors: Array | None) -> Array:
    params = node.params
    pairs = params["n_dims"] // 2
    frequencies, gain = rotation(params, freq_factors)
    angles = float64(positions)[:, None, None] * frequencies
    cos, sin = gain * np.cos(angles), gain * np.sin(angles)

    result = float64(x)
    rotated = result[..., : 2 * pairs]
    halves = rotated[..., :pairs], rotated[..., pairs:]
    first, second = halves if params["neox"] else (rotated[..., ::2], rotated[..., 1::2])
    first[...], second[...] = first * cos - second * sin, first * sin + second * cos
    return result


ROPE = Op("ROPE", ("x", "positions", "freq_factors"), _reference, in_place=("x",))
