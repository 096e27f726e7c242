"""Softmax and attention."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy import torch

import backend
from benchmarks.ik.ops import Node
from benchmarks.ops.workload import Check, Family, Workload, empty, to_ik, to_torch
from testops.data.inputs import draw, plain, storage, uniform
from testops.judging.timing import Call
from testops.spec.layout import packed
from testops.spec.values import Array, Value

MASKINGS = ("causal", "mask", "full")  # "mask" is causal too, but given as an array
_IK_KEY_STEP, _IK_MASK_ROW_STEP = 256, 16  # to which ik_llama.cpp pads its cache and its mask


def _mask(visible: Array, columns: int) -> Array:
    """Row r keeps its first `visible[r]` columns."""
    return np.where(np.arange(columns) < visible[:, None], np.float16(0), np.float16(-np.inf))


def _numpy_softmax(x: Array, out: Array) -> Array:
    np.subtract(x, x.max(-1, keepdims=True), out=out)
    np.exp(out, out=out)
    out *= 1 / out.sum(-1, keepdims=True)
    return out


@dataclass(frozen=True)
class Softmax(Workload):
    heads: int
    rows: int
    columns: int
    masked: bool = False  # an f16 triangle, shared by the heads
    type: str = "f32"

    family = Family.SOFTMAX

    @property
    def label(self) -> str:
        heads = f"{self.heads} x " * (self.heads > 1)
        return f"soft_max {self.type} {heads}{self.rows} x {self.columns}" + ", mask" * self.masked

    def operands(self, rng: np.random.Generator) -> list[Value]:
        x = uniform(rng, self.type, (self.heads, self.rows, self.columns), -4, 4)
        visible = -(-np.arange(1, self.rows + 1) * self.columns // self.rows)
        return [x, _mask(visible, self.columns)] if self.masked else [x]

    def output(self) -> Array:
        return empty((self.heads, self.rows, self.columns), self.type)

    def op(self, operands: Sequence[Any], out: Any) -> Any:
        return backend.soft_max(*operands, out=out)

    def checker(self, operands: Sequence[Any]) -> Check:
        part = np.s_[..., self.rows - 1 :: -(self.rows // 8 | 1), :]
        max_nmse = 1e-4 if self.type == "bf16" else 1e-6
        return self.sample_checker([x[part].copy() for x in operands], part, max_nmse)

    def torch(self, operands: Sequence[Any]) -> list[Call]:
        x, out = to_torch(operands[0]), to_torch(self.output())
        if not self.masked:
            return [lambda: torch.softmax(x, -1, out=out)]
        mask, logits = to_torch(operands[1]).to(x.dtype), torch.empty_like(x)
        return [lambda: torch.softmax(torch.add(x, mask, out=logits), -1, out=out)]

    def numpy(self, operands: Sequence[Any]) -> list[Call]:
        if self.type != "f32":  # NumPy has no vector code for 16-bit floats
            return []
        x, out = operands[0], self.output()
        if not self.masked:
            return [lambda: _numpy_softmax(x, out)]
        mask = operands[1].astype(np.float32)
        return [lambda: _numpy_softmax(np.add(x, mask, out=out), out)]


@dataclass(frozen=True)
class Attention(Workload):
    heads: int
    kv_heads: int
    size: int
    queries: int
    keys: int
    type: str = "f16"  # of K and V; queries are f32
    masking: str = "causal"

    family = Family.ATTENTION
    limit = "f32"

    @property
    def label(self) -> str:
        return (
            f"attention {self.type} {self.heads}/{self.kv_heads} heads of {self.size},"
            f" {self.queries} x {self.keys}, {self.masking}"
        )

    @property
    def _visible(self) -> Array:
        if self.masking == "full":
            return np.full(self.queries, self.keys)
        return np.arange(self.keys - self.queries, self.keys) + 1

    @property
    def flops(self) -> int:
        return 4 * self.size * self.heads * int(self._visible.sum())

    def operands(self, rng: np.random.Generator) -> list[Value]:
        q = uniform(rng, "f32", (1, self.heads, self.queries, self.size))
        cache = packed(self.type, (1, self.kv_heads, self.keys, self.size))
        mask = [_mask(self._visible, self.keys)] if self.masking == "mask" else []
        return [q, draw(rng, cache), draw(rng, cache), *mask]

    def output(self) -> Array:
        return empty((1, self.queries, self.heads, self.size), "f32")

    def op(self, operands: Sequence[Any], out: Any) -> Any:
        return backend.flash_attn_ext(*operands, causal=self.masking == "causal", out=out)

    def checker(self, operands: Sequence[Any]) -> Check:
        q, k, v, *mask = operands
        last = [q[:, -1:, -64:], k[:, -1:], v[:, -1:], *(rows[-64:] for rows in mask)]
        return self.sample_checker(last, np.s_[:, -64:, -1:], 5e-4)

    def ik(self, operands: Sequence[Any]) -> Node | None:
        spare_keys, spare_rows = -self.keys % _IK_KEY_STEP, -self.queries % _IK_MASK_ROW_STEP

        def padded(cache: Value) -> Value:
            rows = np.pad(storage(cache), [(0, 0), (0, 0), (0, spare_keys), (0, 0)])
            return backend.Quantized(rows, self.type) if rows.dtype == np.uint8 else rows

        q, k, v = operands[:3]
        mask = _mask(np.pad(self._visible, (0, spare_rows)), self.keys + spare_keys)
        sources = [*map(to_ik, (q, padded(k), padded(v), mask))]
        return Node("flash_attn_ext", sources, (self.size**-0.5, 0, 0))

    def _peer_mask(self) -> Array | None:
        if self.masking == "full" or self.queries == 1:
            return None
        return _mask(self._visible, self.keys).astype(np.float32)

    def torch(self, operands: Sequence[Any]) -> list[Call]:
        """On a cache that was widened to f32 beforehand, and on a 16-bit one as it is."""
        q, k, v = (to_torch(plain(x)) for x in operands[:3])
        square = self.masking != "full" and self.queries == self.keys
        mask = None if square else self._peer_mask()

        def in_type(dtype: Any) -> Call:
            keys, values = k.to(dtype), v.to(dtype)
            bias = None if mask is None else to_torch(mask).to(dtype)
            return lambda: torch.nn.functional.scaled_dot_product_attention(
                q.to(dtype), keys, values, bias, is_causal=square, enable_gqa=True
            ).transpose(1, 2)

        return [in_type(dtype) for dtype in dict.fromkeys([torch.float32, k.dtype])]

    def numpy(self, operands: Sequence[Any]) -> list[Call]:
        if self.type != "f32":
            return []
        q, k, v = (x[0] for x in operands[:3])
        group, mask, out = self.heads // self.kv_heads, self._peer_mask(), self.output()
        scores = empty((group, self.queries, self.keys), "f32")
        flat = scores.reshape(-1, self.keys)

        def call() -> Array:
            for head, rows in enumerate(q.reshape(self.kv_heads, -1, self.size)):
                np.matmul(rows * self.size**-0.5, k[head].T, out=flat)
                if mask is not None:
                    np.add(scores, mask, out=scores)
                mixed = (_numpy_softmax(flat, flat) @ v[head]).reshape(group, -1, self.size)
                out[0, :, head * group : (head + 1) * group] = mixed.transpose(1, 0, 2)
            return out

        return [call]
