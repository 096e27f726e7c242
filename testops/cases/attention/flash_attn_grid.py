"""FLASH_ATTN_EXT: which cases there are."""

from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np

from testops.data.inputs import TILE_EDGES, chance, extent, pick
from testops.data.masks import MASKINGS
from testops.spec.params import CACHE_TYPES, FLOAT_TYPES
from testops.spec.record import Case, Record

TYPES = [*FLOAT_TYPES, *CACHE_TYPES]
# Kernels switch on the number of queries: one, a few, and whole tiles.
QUERIES = [1, 8, 65]
_HEAD_SIZES = [(n, n) for n in (40, 64, 72, 80, 96, 128, 256)] + [(192, 128), (576, 512)]


def _cases(op: Record, cache: list[str] | str = "f16", **choices: object) -> Iterator[Case]:
    """Small cases, with K and V of one type."""
    for type in [cache] if isinstance(cache, str) else cache:
        small = {"hsk": 64, "hsv": 64, "nh": 2, "kv": 113, "nb": QUERIES}
        yield from op.cases(**{**small, "type_K": type, "type_V": type, **choices})


def grid(op: Record) -> Iterator[Case]:
    cases = partial(_cases, op)
    for hsk, hsv in _HEAD_SIZES:
        yield from cases(["f16", "q8_0"], hsk=hsk, hsv=hsv, nr23=[(1, 1), (4, 1)], nb=[1, 3, 35])
    for mask, max_bias in ((0, 0), (1, 0), (1, 8)):
        options = {"mask": mask, "max_bias": max_bias, "sinks": [0, 1], "logit_softcap": [0, 10]}
        yield from cases(["f32", "f16", "q4_0"], nr23=(3, 2), kv=256, nb=[1, 3, 75], **options)
    yield from cases(TYPES, nr23=(4, 1), kv=[113, 512], permute=[(0, 1, 2, 3), (0, 2, 1, 3)])
    yield from cases(type_K=TYPES, type_V=TYPES, nb=[1, 33], kv=70)
    yield from cases(["f16", "bf16", "q8_0"], type_Q=["f16", "bf16"], m_prec=["f32", "bf16"])
    yield from cases(["f16", "q8_0"], hsk=576, hsv=512, nh=1, nr23=(16, 1), v_is_view_of_k=1)
    yield from cases(["f16", "q8_0"], nr23=[(1, 1), (8, 1)], kv=[40, 65, 300], mask=0, causal=1)
    yield from cases(kv=[65, 300], causal=1, sinks=1, max_bias=8)
    yield from cases(nh=1, nr23=[(n, 1) for n in (2, 3, 5, 6, 7, 12, 17, 32)], nb=[1, 2, 5, 19])
    # Many heads side by side, as in llama.cpp's cache, which shorten a tile.
    yield from cases(["f16", "q8_0"], hsk=128, hsv=128, nh=12, kv=300, nb=1, permute=(0, 2, 1, 3))
    yield from cases(kv=1024, n_kv_max=257, q_head_padding=4, kv_view=0)
    yield from cases(["f8_e4m3", "q1_0", "q2_0", "nvfp4", "q4_K"], hsk=256, hsv=256, kv=70)
    listed = partial(cases, nr23=(4, 3), n_cells=300, kv=200, nb=[1, 19])
    yield from listed(["f32", "f16", "q8_0"], listing=["scattered", "runs"])
    yield from listed(listing="holes", mask=[0, 1], causal=[0, 1], pattern=["uniform", "nan_key"])
    yield from listed(n_cells=[1, 50], sinks=1, hsv=32, v_is_view_of_k=1)


def edges(op: Record) -> Iterator[Case]:
    cases = partial(_cases, op)
    mean = partial(cases, nh=1, pattern="constant", masking="zero")  # the output is a mean of V
    common = ["f32", "f16", "bf16", "q8_0"]
    # V summed in f16 overflows, or stalls at 2048.
    yield from mean(TYPES, kv=64, value=40000)
    yield from mean(TYPES, kv=4096)
    # A fully masked row; masked leading tiles; the masks that models use.
    yield from cases(common, kv=[1, 113], masking="empty_rows", sinks=[0, 1])
    yield from cases(common, kv=[65, 513], masking="last_key")
    yield from cases(kv=[256, 300], nr23=(2, 2), mask_heads=[1, 2], masking=list(MASKINGS))
    # Tile padding enters the row maximum, or turns finite under a softcap.
    yield from mean(common, kv=[1, 17, 113, 257], masking="low")
    yield from mean(common, kv=[1, 17, 65, 257], nb=[1, 8, 64], logit_softcap=1)
    # The mask broadcast on the wrong axis, by division, or with the stride of a packed one.
    yield from cases(kv=2, mask_heads=2, pattern="ramp", masking="one_key")
    yield from cases(nr23=(4, 4), mask_ne23=[(1, 1), (2, 1), (1, 2), (4, 2), (8, 4)], kv=40)
    yield from cases(common, mask_view=[0, 1], mask_extra_rows=[0, 7], masking="window")
    # ALiBi past the last power of two, and numbered by K's heads.
    for heads, group in ((3, 1), (1, 5), (3, 2), (3, 4), (11, 3)):
        yield from cases(nh=heads, nr23=(group, 1), max_bias=8, masking="distance")
    # A sink dropped, or counted once for each range of keys.
    yield from mean(common, kv=[1, 2], sinks=1)
    yield from cases(common, nh=1, nr23=(4, 1), kv=4099, nb=[1, 3], sinks=1)
    # NaN leaks from a masked key, or is swallowed.
    yield from cases(TYPES, pattern="nan_key", masking=["padded", "causal", "window"])
    yield from cases(common, pattern="nan_key", mask=0, causal=1)
    yield from cases(common, pattern="nan_query", logit_softcap=[0, 10])
    for type, pattern in product(TYPES, ("large", "tiny", "outliers", "ties", "extreme")):
        yield from cases(type, pattern=pattern, nb=[1, 35])
    yield from cases(common, pattern="scaled", value=[1e-3, 1e5])  # q narrowed to f16
    # q rounded to 8 bits for each block, which one loud channel makes coarse.
    loud = partial(cases, pattern=["q_channel", "k_channel"], value=[20, 100], nb=[1, 8, 35])
    yield from loud(["f16", "q4_0", "q5_1", "q8_0"], nh=1)
    # Enough rows for a kernel to round whole tiles to 16 bits, where no key is masked.
    many = partial(cases, nh=1, nr23=(2, 1), nb=49, kv=197, mask=0)
    for pattern in op.patterns:
        yield from many(["bf16", "q4_0"], pattern=pattern, value=100)
    yield from many(hsk=[1, 17, 72], hsv=[1, 33], causal=[0, 1], logit_softcap=10)
    yield from many(mask=1, masking=["random", "lowest", "distance"], max_bias=[0, 8])
    yield from many(pattern="constant", value=40000, kv=4097, sinks=1)
    # A finite mask overflows, or lies below the number that the maximum starts from.
    yield from cases(common, m_prec=["f32", "bf16"], masking="lowest", nb=[3, 35])
    yield from mean(common, kv=[17, 300], masking="sunk")
    yield from cases(nh=8, kv=40, nb=3, masking="sunk", sinks=1, max_bias=8)  # underflows f32
    # Both sides of each tile edge, and odd numbers of blocks.
    yield from cases(["f16", "q8_0"], nr23=(2, 1), kv=[0, *TILE_EDGES, 511, 513, 1025], nb=[1, 19])
    yield from cases(nr23=[(1, 1), (3, 1)], nb=[0, *TILE_EDGES], kv=70, masking="causal")
    for hsk, hsv in zip(TILE_EDGES, reversed(TILE_EDGES), strict=True):
        yield from cases(["f32", "f16", "bf16"], hsk=hsk, hsv=hsv, nb=[1, 19], kv=37)
    yield from cases(list(CACHE_TYPES), hsk=[32, 96], hsv=[32, 160], nb=[1, 19], kv=37)
    # Key ranges split between threads, some wholly masked; races; 32-bit offsets.
    long = partial(cases, nh=1, nr23=(4, 1), kv=8193, nb=[1, 4])
    yield from long(["f16", "q8_0"], masking=["random", "window", "padded", "empty_rows"])
    yield from long(pattern="large")
    yield from long(repeats=20)
    yield from cases(nr23=(2, 1), kv=300, nb=130, repeats=20)
    yield from cases(hsk=32, hsv=32, nh=1, kv=[70001], nb=2)
    yield from mean(["f32", "f16"], hsk=8, hsv=8, kv=400_000, nb=1, mask=0, value=0.3)
    yield from cases(hsk=32, hsv=32, nh=1, kv=[2049, 3073, 7000], nb=[2, 19], q_range=20)
    yield from cases(hsk=32, hsv=32, nh=1, kv=3, nb=65537)
    yield from cases(nb=[2, 19], mask_heads=2, far=["q", "k", "v", "mask", "out"])
    yield from cases(["f16", "q8_0"], nh=1, nb=[1, 19], kv=9, far=["k", "v"])


def perf(op: Record) -> Iterator[Case]:
    llama = partial(_cases, op, hsk=128, hsv=128, nh=8, nr23=(4, 1), kv_view=0, masking="causal")
    yield from llama(kv=[512, 4096], nb=512)
    yield from llama(hsk=64, hsv=64, nh=3, nr23=(3, 1), kv=2048, nb=2048)
    yield from llama(kv=8192, nb=[1, 8])
    yield from llama("q8_0", kv=8192, nb=1)
    yield from llama("q8_0", kv=4096, nb=512)
    yield from llama(kv=2048, n_cells=8192, nr23=(4, 4), nb=1, listing=["scattered", "runs"])


def random(op: Record, rng: np.random.Generator) -> Case:
    type_k, hsk = pick(rng, TYPES), extent(rng, 260)
    mask, same = chance(rng, 0.7), chance(rng, 0.7)
    group, hsv = extent(rng, 8), hsk if chance(rng) else extent(rng, 260)
    long = chance(rng, 0.05)
    return op.case(
        hsk=hsk,
        hsv=hsv,
        nh=1 if long else extent(rng, 3),
        nr23=(group, extent(rng, 2)),
        kv=extent(rng, 10_000 if long else 600),
        nb=extent(rng, 8 if long else 80),
        mask=mask,
        sinks=chance(rng, 0.3),
        max_bias=8 * (mask and chance(rng, 0.3)),
        logit_softcap=pick(rng, (0, 0, 0, 1, 30)),
        type_K=type_k,
        type_V=type_k if same else pick(rng, TYPES),
        permute=pick(rng, ((0, 1, 2, 3), (0, 2, 1, 3))),
        kv_view=chance(rng),
        v_is_view_of_k=same and hsv <= hsk and chance(rng, 0.1),
        q_head_padding=pick(rng, (0, 0, 0, 3)),
        mask_heads=pick(rng, (1, 1, group)),
        type_Q=pick(rng, ("f32", "f32", *FLOAT_TYPES)),
        m_prec=pick(rng, ("f16", "f16", *FLOAT_TYPES)),
        causal=chance(rng, 0.2),
        n_cells=extent(rng, 600) * chance(rng, 0.15),
        listing=pick(rng, ("scattered", "runs", "holes")),
        mask_view=mask and chance(rng, 0.2),
        masking=pick(rng, MASKINGS) if mask and chance(rng) else "random",
        pattern=pick(rng, op.patterns) if chance(rng, 0.4) else "uniform",
    )
