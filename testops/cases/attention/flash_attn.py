"""FLASH_ATTN_EXT: what its case strings mean."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

import backend
from backend.ops.attention.flash_attn import CACHE_FLOATS
from testops.cases.attention import flash_attn_bound, flash_attn_grid as attention_grid
from testops.cases.attention.flash_attn_data import draw_case_mask, draw_qkv, draw_rows
from testops.data.inputs import cast, poison, uniform
from testops.data.masks import MASKINGS
from testops.judging.tolerance import tolerate
from testops.spec.layout import Operand, require_permutation, tensor
from testops.spec.params import FLOAT_TYPES, Choice, Flag, Float, Int, Ints, Type
from testops.spec.record import Case, Record, Work, require
from testops.spec.values import PATTERNS, Value


class Attention(Record):
    name = "FLASH_ATTN_EXT"
    params = (
        Int("hsk", 128, low=1),
        Int("hsv", 128, low=1),
        Int("nh", 32, low=1),
        Ints("nr23", (1, 1), low=1),
        Int("kv", 96),
        Int("nb", 8),
        Flag("mask", True),
        Flag("sinks", False),
        Float("max_bias", 0.0, low=0),
        Float("logit_softcap", 0.0, low=0),
        Choice("prec", "f32", choices=("bf16", "def")),  # leave to sum coarsely, which none takes
        Type("type_K", "f16"),
        Type("type_V", "f16"),
        Ints("permute", (0, 1, 2, 3)),
        Flag("kv_view", True, later=True),
        Flag("v_is_view_of_k", False, later=True),
        Int("n_kv_max", 0, later=True),
        Int("q_head_padding", 0, later=True),
        Int("mask_heads", 1, later=True, low=1),
        Ints("mask_ne23", (0, 0), later=True),
        Int("q_range", 1, later=True),
        Int("n_cells", 0, later=True),  # rows of one shared cache, of which each batch lists kv
        # The rest are ours.
        Choice("listing", "scattered", True, ("runs", "holes")),
        Type("type_Q", "f32", later=True),
        Type("m_prec", "f16", later=True),
        Flag("causal", False, later=True),
        Flag("mask_view", False, later=True),
        Int("mask_extra_rows", 0, later=True),
        Choice("masking", "random", True, MASKINGS),
    )
    patterns = (
        *PATTERNS,
        "scaled",
        "ramp",
        "extreme",
        "nan_query",
        "nan_key",
        "q_channel",
        "k_channel",
    )
    aliases = {"type_KV": ("type_K", "type_V"), "hs": ("hsk", "hsv")}  # noqa: RUF012
    axes = ("batch", "query", "head", "column")

    def translate(self, settings: dict[str, str]) -> dict[str, str]:
        """The cases with a list of rows, and old releases, print the parts of nr23 apart."""
        if "nr23" in settings or not settings.keys() & {"gqa", "nr", "n_slices"}:
            return settings
        rest = dict(settings)
        group = rest.pop("gqa" if "gqa" in rest else "nr", "1")
        batches = rest.pop("n_slices", "1")
        return rest | {"nr23": f"[{group},{batches}]"}

    def validate(self, case: Case) -> None:
        require({case.type_Q, case.m_prec} <= {*FLOAT_TYPES}, "type_Q and m_prec are float types")
        require(
            is_cache_type(case.type_K) and is_cache_type(case.type_V),
            "type_K and type_V are float or block types",
        )
        require(case.mask or not case.max_bias, "max_bias needs mask=1")
        require(case.n_kv_max <= case.kv, "n_kv_max is at most kv")
        require_permutation(case.permute)
        require(
            all(case.permute[axis] == i for i, axis in enumerate(case.permute)),
            "permute must be its own inverse",
        )
        heads, batches = _mask_slices(case)
        require(
            heads * batches and case.nh * case.nr23[0] % heads == case.nr23[1] % batches == 0,
            "the mask's heads and batches must divide those of q",
        )
        if case.v_is_view_of_k:
            require(
                case.type_K == case.type_V and case.hsv <= case.hsk,
                "v_is_view_of_k needs type_K = type_V and hsv <= hsk",
            )

    def inputs(self, case: Case) -> dict[str, Operand]:
        heads, batches = case.nh * case.nr23[0], case.nr23[1]
        hsk, hsv = _padded(case.hsk, case.type_K), _padded(case.hsv, case.type_V)

        def permuted(type: str, ne: tuple[int, ...], window: bool) -> Operand:
            stored = [ne[axis] for axis in case.permute]
            whole = tensor(type, stored[0], stored[1] * (1 + window), *stored[2:])
            return whole.view(stored).permute(case.permute)

        q = permuted(case.type_Q, (hsk + case.q_head_padding, case.nb, heads, batches), False)

        def cache(type: str, width: int) -> Operand:
            if case.n_cells:
                return tensor(type, width, case.nh, case.n_cells, 1).permute((0, 2, 1, 3))
            return permuted(type, (width, case.kv, case.nh, batches), case.kv_view)

        k = cache(case.type_K, hsk)
        operands = {"q": q.view((hsk, case.nb, heads, batches)), "k": k}
        if case.v_is_view_of_k:
            operands["v"] = k.view((hsv, *k.shape[2::-1])).sharing("k")
        else:
            operands["v"] = cache(case.type_V, hsv)
        if case.mask:
            outer = (case.nb + case.mask_extra_rows, *_mask_slices(case))
            whole = tensor(case.m_prec, case.kv * (1 + case.mask_view), *outer)
            operands["mask"] = whole.view((case.kv, *outer))
        if case.sinks:
            operands["sinks"] = tensor("f32", heads)
        if case.n_cells:
            operands["rows"] = tensor("i32", case.kv, batches)
        return operands

    def outputs(self, case: Case) -> dict[str, Operand]:
        hsv = _padded(case.hsv, case.type_V)
        return {"out": tensor("f32", hsv, case.nh * case.nr23[0], case.nb, case.nr23[1])}

    def values(self, case: Case, rng: np.random.Generator) -> dict[str, Value]:
        operands = self.inputs(case)
        values = draw_qkv(case, rng, operands)
        if case.mask:
            values["mask"] = draw_case_mask(case, rng, operands["mask"])
        if case.n_cells:
            values["rows"] = rows = draw_rows(case, rng)
            if case.mask and case.listing != "holes":  # ggml asks that the mask hide the padding
                slices = _mask_slices(case)[1]
                padding = (rows < 0).reshape(len(rows) // slices, slices, 1, 1, case.kv).any(axis=0)
                np.copyto(values["mask"], cast(np.array(-np.inf), case.m_prec), where=padding)
        if case.sinks:
            reach = 0 if case.pattern == "constant" else 10
            values["sinks"] = uniform(rng, "f32", operands["sinks"].shape, -reach, reach)
        if case.pattern == "nan_query":
            poison(values["q"], np.s_[:, :, ::2, -values["q"].dtype.itemsize :])
        if case.pattern == "nan_key":  # the last key, and each that no query sees
            keys = np.arange(case.kv) == case.kv - 1
            if case.mask:
                keys |= np.isinf(values["mask"][:, :, : case.nb]).all(axis=(0, 1, 2))
            if case.n_cells:
                keys = ~np.isin(np.arange(case.n_cells), rows[:, ~keys])
            for name in {"k", "v"} & values.keys():
                poison(values[name], np.s_[:, :, keys])
        if case.v_is_view_of_k:
            del values["v"]
        return values

    def graph(
        self, case: Case, x: Mapping[str, backend.Tensor], out: Mapping[str, Any]
    ) -> Sequence[backend.Tensor]:
        result = backend.flash_attn_ext(
            *(x["q"], x["k"], x["v"], x.get("mask")),
            scale=case.hsk**-0.5,
            max_bias=case.max_bias,
            logit_softcap=case.logit_softcap,
            sinks=x.get("sinks"),
            causal=case.causal,
            rows=x.get("rows"),
            out=out["out"],
        )
        return [result]

    def work(self, case: Case) -> Work:
        pairs = case.nb * case.kv
        if case.causal or (case.mask and case.masking == "causal"):
            seeing = min(case.nb, case.kv)
            pairs = seeing * case.kv - seeing * (seeing - 1) // 2
        heads = case.nh * case.nr23[0] * case.nr23[1]
        return Work(2 * heads * pairs * (case.hsk + case.hsv), "flops")

    def max_nmse(self, case: Case) -> float:
        return 5e-4

    def grid(self) -> Iterator[Case]:
        return attention_grid.grid(self)

    def edges(self) -> Iterator[Case]:
        return attention_grid.edges(self)

    def perf(self) -> Iterator[Case]:
        return attention_grid.perf(self)

    def random(self, rng: np.random.Generator) -> Case:
        return attention_grid.random(self, rng)


def is_cache_type(type: str) -> bool:
    return backend.dtype(type).is_block or backend.dtype(type) in CACHE_FLOATS


def _padded(size: int, type: str) -> int:
    return size + -size % backend.dtype(type).block


def _mask_slices(case: Case) -> tuple[int, int]:
    heads, batches = case.mask_ne23 if any(case.mask_ne23) else (case.mask_heads, case.nr23[1])
    return heads, batches


tolerate(
    "FLASH_ATTN_EXT FLASH_ATTN_ROWS",
    flash_attn_bound.bound,
    quick=flash_attn_bound.quick_bound,
    excused=flash_attn_bound.excused,
)
