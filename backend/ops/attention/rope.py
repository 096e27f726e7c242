"""ROPE and ROPE_BACK: rotary position embedding, with sections, frequency factors and YaRN."""

from collections.abc import Sequence
from typing import Any, TypedDict, Unpack

import numpy as np

from backend.dtypes import F32, FLOATS, INDICES
from backend.eager import call
from backend.errors import InvalidValue
from backend.ops import checks
from backend.ops.attention.rotation import Mode, pair_count, pair_positions, pair_slices, rotation
from backend.ops.spec import Op
from backend.ops.values import float64
from backend.quantized import Array
from backend.tensor import Tensor
from backend.typing import In, Out, T

POSITION_AXES = 4
REALS = ("freq_base", "freq_scale", "ext_factor", "attn_factor", "beta_fast", "beta_slow")


def rope(
    x: In[T],
    positions: In[T],
    *,
    n_dims: int | None = None,
    neox: bool = False,
    freq_factors: In[T] | None = None,
    n_ctx_orig: int = 0,
    freq_base: float = 10000.0,
    freq_scale: float = 1.0,
    ext_factor: float = 0.0,
    attn_factor: float = 1.0,
    beta_fast: float = 32.0,
    beta_slow: float = 1.0,
    truncate: bool = True,
    offset: int = 0,
    sections: Sequence[int] | None = None,
    interleaved: bool = False,
    vision: bool = False,
    out: Out[T] = None,
) -> T:
    """Turns the pairs of elements in each head by angles that follow from its token's position.

    Pair `i` turns by `position * freq_scale * freq_base ** (-2 * i / n_dims) / freq_factors[i]`.

    Parameters
    ----------
    x : (B, T, H, D) or (T, H, D), float
    positions : (T,), i32 or i64
        They may be negative. With `sections` the shape is (4, T): one row for each axis.
    n_dims, offset : int
        The `n_dims` elements from `offset` on form the pairs, and the others are copied. Both are
        even. By default the whole head turns.
    neox : bool
        A pair's elements are `n_dims / 2` apart, rather than neighbours. `sections` implies it.
    freq_factors : f32, at least one for each pair
    freq_base, freq_scale : float
        As in the formula above. Both must be positive.
    attn_factor : float
        Scales each pair.
    ext_factor, n_ctx_orig, beta_fast, beta_slow, truncate
        `ext_factor=1` turns on YaRN. Pairs that turn more than `beta_fast` times in `n_ctx_orig`
        positions then ignore `freq_scale`, those under `beta_slow` keep it, and a ramp joins the
        two; `truncate` widens it to whole pairs. The scale gains `1 + 0.1 * ln(1 / freq_scale)`.
    sections : four ints
        How many consecutive pairs follow each axis, such as time, height and width (Qwen2-VL).
        They repeat if the head has more pairs.
    interleaved : bool
        Pairs follow the first three axes in turn, and the fourth where their own has used up its
        section (Qwen3-VL). Hugging Face's models use the first there: give both the same row.
    vision : bool
        The whole head turns, `n_dims` is `D / 2`, and `i` restarts in each section.
    out : optional
        It may be `x`.

    Returns
    -------
    The shape and type of `x`.
    """
    reals = (freq_base, freq_scale, ext_factor, attn_factor, beta_fast, beta_slow)
    pairing = (neox, sections, interleaved, vision)
    params = (ROPE, n_dims, offset, pairing, n_ctx_orig, reals, truncate)
    return call(_build, (x, positions, freq_factors), params, out)


class _Options(TypedDict, total=False):
    n_dims: int | None
    neox: bool
    n_ctx_orig: int
    freq_base: float
    freq_scale: float
    ext_factor: float
    attn_factor: float
    beta_fast: float
    beta_slow: float
    truncate: bool
    offset: int
    sections: Sequence[int] | None
    interleaved: bool
    vision: bool


def rope_back(
    x: In[T],
    positions: In[T],
    *,
    freq_factors: In[T] | None = None,
    out: Out[T] = None,
    **options: Unpack[_Options],
) -> T:
    """The gradient of `rope`: turns each pair by the opposite angle, and scales it alike.

    Parameters
    ----------
    x : (B, T, H, D) or (T, H, D), float
        The gradient of `rope`'s result.
    positions, freq_factors, out, **options
        As for `rope`.

    Returns
    -------
    The gradient of `rope`'s `x`, with its shape and type.
    """
    for name in options.keys() - _Options.__optional_keys__:
        raise TypeError(f"rope_back() got an unexpected keyword argument {name!r}")
    o = {**(rope.__kwdefaults__ or {}), **options}
    reals = tuple(o[name] for name in REALS)
    pairing = (o["neox"], o["sections"], o["interleaved"], o["vision"])
    params = (ROPE_BACK, o["n_dims"], o["offset"], pairing, o["n_ctx_orig"], reals, o["truncate"])
    return call(_build, (x, positions, freq_factors), params, out)


def _build(
    x: Tensor,
    positions: Tensor,
    freq_factors: Tensor | None,
    op: Op,
    n_dims: Any,
    offset: Any,
    pairing: tuple[Any, ...],
    n_ctx_orig: Any,
    reals: tuple[Any, ...],
    truncate: Any,
    out: Any,
) -> Tensor:
    checks.operand("x", x, FLOATS, (3, 4))
    checks.operand("positions", positions, INDICES)
    params = _pairing(*pairing)
    tokens = x.shape[-3]
    wanted = (POSITION_AXES, tokens) if params["mode"] >= Mode.MULTI else (tokens,)
    rule = f"x has {tokens} tokens, so it must be {wanted}"
    checks.shape_rule("positions", positions, positions.shape == wanted, rule)
    params |= _turned_part(x, n_dims, offset, params["mode"])
    if freq_factors is not None:
        checks.operand("freq_factors", freq_factors, (F32,), (1, 1))
        pairs = pair_count(params)
        enough = checks.fixed("freq_factors", freq_factors, 0)[0] >= pairs
        checks.shape_rule("freq_factors", freq_factors, enough, f"it needs {pairs} values")
    params |= {name: checks.number(name, value) for name, value in zip(REALS, reals, strict=True)}
    for name in ("freq_base", "freq_scale"):
        if params[name] <= 0:
            raise InvalidValue(f"{name} is {params[name]}; it must be positive")
    params["n_ctx_orig"] = checks.count("n_ctx_orig", n_ctx_orig, 0, checks.INT32_MAX)
    params["exact_ramp"] = not checks.flag("truncate", truncate)
    return op.node((x, positions, freq_factors), x.dtype, x.shape, out, **params)


def _pairing(neox: Any, sections: Any, interleaved: Any, vision: Any) -> dict[str, Any]:
    neox, vision = checks.flag("neox", neox), checks.flag("vision", vision)
    interleaved = checks.flag("interleaved", interleaved)
    if sections is None:
        if interleaved or vision:
            raise InvalidValue("sections is None; interleaved and vision need it")
        return {"neox": neox, "mode": int(Mode.NEOX if neox else Mode.NORMAL), "sections": None}
    sizes = checks.counts("sections", sections, 0, checks.INT32_MAX)
    if len(sizes) != POSITION_AXES or not any(sizes):
        raise InvalidValue(f"sections is {sizes}; it must be {POSITION_AXES} counts, not all 0")
    if vision and interleaved:
        raise InvalidValue("vision and interleaved are both set; they exclude each other")
    if vision and 0 in sizes[: np.count_nonzero(sizes)]:
        raise InvalidValue(f"sections is {sizes}; with vision, the empty ones must come last")
    mode = Mode.VISION if vision else Mode.INTERLEAVED if interleaved else Mode.MULTI
    return {"neox": True, "mode": int(mode), "sections": sizes}


def _turned_part(x: Tensor, n_dims: Any, offset: Any, mode: int) -> dict[str, int]:
    (width,), offset = checks.fixed("x", x, -1), checks.count("offset", offset)
    if offset % 2 or offset > width:
        raise InvalidValue(f"offset is {offset}; it must be even and at most {width}")
    room = width - offset
    if n_dims is None:
        n_dims = width // 2 if mode == Mode.VISION else room
    n_dims = checks.integer("n_dims", n_dims)
    if n_dims % 2 or not 0 <= n_dims <= room:
        raise InvalidValue(f"n_dims is {n_dims}; it must be even and at most {room}")
    if mode == Mode.VISION and (offset or 2 * n_dims != width):
        raise InvalidValue(
            f"n_dims is {n_dims}, offset {offset}; with vision they must be {width / 2:g} and 0"
        )
    return {"n_dims": n_dims, "offset": offset}


def _reference(node: Tensor, x: Array, positions: Array, freq_factors: Array | None) -> Array:
    frequencies, gain = rotation(node.params, freq_factors)
    angles = pair_positions(node.params, float64(positions)) * frequencies
    cos, sin = gain * np.cos(angles), gain * np.sin(-angles if node.op == "ROPE_BACK" else angles)
    result = float64(x)
    first, second = (result[..., part] for part in pair_slices(node.params))
    first[...], second[...] = first * cos - second * sin, first * sin + second * cos
    return result


ROPE = Op("ROPE", ("x", "positions", "freq_factors"), _reference, in_place=("x",))
ROPE_BACK = Op("ROPE_BACK", ROPE.sources, _reference, in_place=("x",))
