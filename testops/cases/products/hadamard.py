"""MUL_MAT_HADAMARD cases: MUL_MAT with a hint, on which a backend may take the fast transform."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

import backend
from backend.ops.products.hadamard import hinted_product
from testops.cases.products.mul_mat import MulMat, batches
from testops.data.inputs import draw, extent, pick
from testops.spec.layout import Operand, tensor
from testops.spec.params import FLOAT_TYPES, CaseTooLarge, UnknownParameter
from testops.spec.record import Case, require
from testops.spec.values import PATTERNS, Value

_LARGEST = 1 << 14  # its matrix takes 1 GiB
_FREE = ("type_b", "m", "n", "k", "bs", "nr")  # upstream prints MUL_MAT's others too


class MulMatHadamard(MulMat):
    name = "MUL_MAT_HADAMARD"
    patterns = PATTERNS

    def validate(self, case: Case) -> None:
        require(case.type_b in FLOAT_TYPES, "type_b is a float type")
        require(case.m == case.k and case.k.bit_count() == 1, "m and k are one power of two")
        if any(case.params[p.name] != p.default for p in self.params if p.name not in _FREE):
            raise UnknownParameter(f"only {', '.join(_FREE)} may be set")
        if case.k > _LARGEST:
            raise CaseTooLarge(f"too large: k is at most {_LARGEST:,}")

    def as_upstream(self, case: Case) -> Case:
        return super().as_upstream(case.replace(type_b="f32") if case.type_b == "bf16" else case)

    def inputs(self, case: Case) -> dict[str, Operand]:
        return {"x": tensor(case.type_b, case.k, case.n, *batches(case))}

    def values(self, case: Case, rng: np.random.Generator) -> dict[str, Value]:
        return {"x": draw(rng, self.inputs(case)["x"], case.pattern, case.value)}

    def graph(
        self, case: Case, x: Mapping[str, backend.Tensor], out: Mapping[str, Any]
    ) -> Sequence[backend.Tensor]:
        return [hinted_product(x["x"], case.k, out["out"])]

    def _sized(self, sizes: Sequence[int], **choices: Any) -> Iterator[Case]:
        return (case for k in sizes for case in self.cases(m=k, k=k, **choices))

    def grid(self) -> Iterator[Case]:
        yield from self._sized([2**power for power in range(11)], n=[1, 9])
        yield from self._sized([8, 128], type_b=list(FLOAT_TYPES), n=4, bs=(2, 3), nr=(2, 1))

    def edges(self) -> Iterator[Case]:
        yield from self._sized([64], n=[0, 1025])
        yield from self._sized([256], n=3, pattern=list(PATTERNS))
        yield from self._sized([64], n=3, far=["x", "out"])

    def perf(self) -> Iterator[Case]:
        return self._sized([64, 128, 512], n=[32, 2048])

    def random(self, rng: np.random.Generator) -> Case:
        k = 2 ** int(rng.integers(10))
        return self.case(type_b=pick(rng, FLOAT_TYPES), m=k, k=k, n=extent(rng, 70))
