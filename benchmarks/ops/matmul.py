"""Matrix products, in ggml's form and in NumPy's."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy import torch

import backend
from benchmarks.ik.ops import Node
from benchmarks.ops.workload import Check, Family, Workload, empty, to_ik, to_torch
from testops.data.inputs import draw, is_float
from testops.judging.timing import Call
from testops.spec.layout import packed
from testops.spec.values import Array, Value

_WIDEN_FROM = 16  # columns, from which converting 16-bit weights for an f32 product may pay


def _torch_products(x: Any, w: Any) -> list[Call]:
    """`x @ w`, for `w` of shape (k, m)."""
    if w.dtype == torch.int8:
        # Below AVX-512 it is a scalar loop, a hundred times slower, that nobody would use.
        has_kernel = torch.backends.cpu.get_cpu_capability() == "AVX512"
        return [lambda: torch._int_mm(x, w)] if has_kernel else []
    out = torch.empty(len(x), w.shape[1], dtype=w.dtype)
    calls: list[Call] = [lambda: torch.mm(x.to(w.dtype), w, out=out)]
    if w.dtype != torch.float32 and len(x) >= _WIDEN_FROM:
        wide = torch.empty_like(w, dtype=torch.float32)
        calls.append(lambda: torch.mm(x.float(), wide.copy_(w)))
    return calls


@dataclass(frozen=True)
class MulMat(Workload):
    """Weights (m, k) and activations (n, k), which are f32 but for bf16 and int8 weights."""

    type: str
    m: int
    k: int
    n: int

    packs = True

    @property
    def family(self) -> Family:
        return Family.FLOAT if is_float(self.type) else Family.QUANTIZED

    @property
    def label(self) -> str:
        return f"mul_mat {self.type} m {self.m}, k {self.k}, n {self.n}"

    @property
    def flops(self) -> int:
        return 2 * self.m * self.k * self.n

    @property
    def limit(self) -> str:
        if self.n == 1:
            return "read"
        return {"f32": "f32", "f16": "f32", "bf16": "bf16"}.get(self.type, "i8")

    def operands(self, rng: np.random.Generator) -> list[Value]:
        x_type = self.type if self.type in ("bf16", "i8") else "f32"
        w, x = packed(self.type, (self.m, self.k)), packed(x_type, (self.n, self.k))
        return [draw(rng, w), draw(rng, x)]

    def output(self) -> Array:
        return empty((self.n, self.m), "i32" if self.type == "i8" else "f32")

    def op(self, operands: Sequence[Any], out: Any) -> Any:
        return backend.mul_mat(*operands, out=out)

    def _sample(self, operands: Sequence[Any], rows: slice) -> list[Any]:
        return [operands[0][rows].copy(), operands[1]]

    def checker(self, operands: Sequence[Any]) -> Check:
        rows = np.s_[self.m - 1 :: -(self.m // 64 | 1)]
        max_nmse = 0 if self.type == "i8" else 5e-4
        return self.sample_checker(self._sample(operands, rows), np.s_[:, rows], max_nmse)

    def ik(self, operands: Sequence[Any]) -> Node | None:
        if self.type == "i8":
            return None
        w, x = operands
        return Node("mul_mat", [to_ik(w), to_ik(x.astype(np.float32))])

    def torch(self, operands: Sequence[Any]) -> list[Call]:
        if backend.dtype(self.type).is_block:
            return []
        w, x = map(to_torch, operands)
        return _torch_products(x, w.T)

    def numpy(self, operands: Sequence[Any]) -> list[Call]:
        (w, x), out = operands, self.output()
        # BLAS has no other type, and NumPy's own loops are a hundred times slower.
        return [lambda: np.matmul(x, w.T, out=out)] if self.type == "f32" else []


@dataclass(frozen=True)
class Matmul(MulMat):
    """`a (n, k) @ b (k, m)`, both of one type: f16 to f16, or int8 to int32."""

    packs = False

    @property
    def label(self) -> str:
        return f"matmul {self.type} ({self.n} x {self.k}) @ ({self.k} x {self.m})"

    def operands(self, rng: np.random.Generator) -> list[Value]:
        shapes = (self.k, self.m), (self.n, self.k)
        return [draw(rng, packed(self.type, shape)) for shape in shapes]

    def output(self) -> Array:
        return empty((self.n, self.m), "i32" if self.type == "i8" else self.type)

    def op(self, operands: Sequence[Any], out: Any) -> Any:
        return backend.matmul(operands[1], operands[0], out=out)

    def _sample(self, operands: Sequence[Any], rows: slice) -> list[Any]:
        return [operands[0][:, rows].copy(), operands[1]]

    def ggml(self, operands: Sequence[Any]) -> backend.Tensor:
        """ggml gets b transposed beforehand, the one layout that it takes."""
        w, x = map(backend.constant, (operands[0].T.copy(), operands[1]))
        node: backend.Tensor = backend.mul_mat(w, x, out=super().output())
        return node

    def ik(self, operands: Sequence[Any]) -> Node | None:
        return None if self.type == "i8" else super().ik([operands[0].T, operands[1]])

    def torch(self, operands: Sequence[Any]) -> list[Call]:
        b, a = map(to_torch, operands)
        return _torch_products(a, b)
