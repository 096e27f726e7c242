"""Cases of the convolutions."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import backend
from backend import Tensor
from backend.ops.window.sliding import Sliding
from testops.cases.movement.moving import LAYOUT_PARAMS
from testops.cases.products.bound import STRICT_TERMS, not_finite
from testops.cases.window.windowed import Windowed, sliding_params
from testops.data.inputs import chance, draw, extent, pick
from testops.judging.rounding import SPREAD, UNDERFLOW, UNIT, magnitude, summed
from testops.judging.tolerance import tolerate
from testops.judging.trial import Trial
from testops.spec.layout import Operand, tensor
from testops.spec.params import FLOAT_TYPES, Flag, Int, Ints, Param, Type
from testops.spec.record import Case, Work, require
from testops.spec.values import Array, Value

OURS = (Type("type", "f32", later=True), *LAYOUT_PARAMS)  # of x and the output
_OFFSET = Int("kernel_offset", 0, later=True)  # in elements
_CWHN = Flag("cwhn", False)  # the channels are innermost in memory


class Conv2d(Windowed):
    name = "CONV_2D"
    names: Sequence[str] = ("stride", "padding", "dilation")
    params: tuple[Param, ...] = (
        Ints("ne_input", (19, 11, 5, 2)),
        Ints("ne_kernel", (3, 2, 5, 7)),
        Type("type_kernel", "f32"),
        *sliding_params(names, 2),
        _CWHN,
        _OFFSET,
        *OURS,
    )

    def extents(self, case: Case) -> tuple[Sequence[int], Sequence[int]]:
        """Of x and the filters, innermost first."""
        require(case.ne_input[2] == case.ne_kernel[2], "both have as many input channels")
        return case.ne_input, case.ne_kernel

    def filters(self, case: Case) -> int:
        return self.extents(case)[1][-1]

    def kernel(self, case: Case) -> tuple[int, ...]:
        return tuple(self.extents(case)[1][-3::-1])

    def sources(self, case: Case) -> dict[str, Operand]:
        image, filters = self.extents(case)
        type = case.params.get("type_kernel") or case.kernel_type
        x, weight = tensor(case.type, *image), tensor(type, *filters)
        if case.params.get("cwhn"):
            x = tensor(case.type, *(image[i] for i in (2, 0, 1, 3))).permute((2, 0, 1, 3))
            weight = tensor(type, *(filters[i] for i in (3, 2, 0, 1))).permute((3, 2, 0, 1))
        offset = case.params.get("kernel_offset", 0) * backend.dtype(type).size
        return {"x": x, "weight": weight._replace(offset=offset)}

    def shape(self, case: Case, *sources: Operand) -> Sequence[int]:
        return (sources[0].shape[0], self.filters(case), *self.positions(case, sources[0].shape))

    def call(self, out: Any, *arguments: Any) -> Tensor:
        node: Tensor = getattr(backend, self.name.lower())(*arguments, out=out)
        return node

    def apply(self, case: Case, out: Any, *sources: Tensor) -> Tensor:
        return self.call(out, *sources, None, *self.window(case))

    def values(self, case: Case, rng: np.random.Generator) -> dict[str, Value]:
        finite = "uniform" if case.pattern == "nan" else case.pattern
        x, weight = self.inputs(case).values()
        return {
            "x": draw(rng, x, case.pattern, case.value),
            "weight": draw(rng, weight, finite, case.value),
        }

    def work(self, case: Case) -> Work:
        x, weight = self.sources(case).values()
        return Work(
            2 * weight.size * x.shape[0] * math.prod(self.positions(case, x.shape)), "flops"
        )

    def max_nmse(self, case: Case) -> float:
        return 5e-4

    def samples(self) -> Iterator[Case]:
        yield from self.cases(padding0=[1, 0], padding1=[2, 0], stride0=[1, 2, 3], dilation1=[1, 3])
        yield from self.cases(type_kernel=list(FLOAT_TYPES), cwhn=[0, 1], stride1=2, dilation0=2)
        yield self.case(kernel_offset=1)

    def edges(self) -> Iterator[Case]:
        for kernel in [(1, 1, 30, 50), (3, 3, 30, 1)]:
            yield from self.cases(
                ne_input=[(3, 3, 30, 1), (41, 33, 30, 1)], ne_kernel=kernel, cwhn=[0, 1]
            )
        yield self.case(ne_input=(7, 7, 200, 1), ne_kernel=(3, 3, 200, 100), padding0=1, repeats=5)
        yield self.case(ne_input=(4, 3, 30, 2), ne_kernel=(3, 3, 30, 50))  # two positions
        yield self.case(ne_input=(70001, 1, 1, 1), ne_kernel=(3, 1, 1, 2), padding0=1)
        yield self.case(ne_input=(2, 1, 5, 1), stride0=2, stride1=2)  # the window overhangs
        yield self.case(
            ne_input=(4, 4, 4000, 1), ne_kernel=(3, 3, 4000, 2), pattern="constant", value=0.1
        )

    def perf(self) -> Iterator[Case]:
        for ne, kernel in [((56, 56, 64), 3), ((14, 14, 256), 3), ((56, 56, 128), 1)]:
            yield self.case(
                ne_input=(*ne, 1),
                ne_kernel=(kernel, kernel, ne[2], ne[2]),
                padding0=kernel // 2,
                padding1=kernel // 2,
            )
        yield self.case(
            ne_input=(3000, 1, 384, 1), ne_kernel=(3, 1, 384, 384), stride0=2, padding0=1
        )
        yield self.case(
            ne_input=(448, 448, 3, 1),
            ne_kernel=(14, 14, 3, 768),
            stride0=14,
            stride1=14,
            type_kernel="f16",
        )

    def drawn(self, rng: np.random.Generator) -> dict[str, Any]:
        (image, kernel, params), channels = self.random_window(rng, 2), extent(rng, 20)
        shapes = {
            "ne_input": (*image, channels, extent(rng, 2)),
            "ne_kernel": (*kernel, channels, extent(rng, 60)),
        }
        return {**shapes, **params, "type_kernel": pick(rng, FLOAT_TYPES), "cwhn": chance(rng, 0.2)}


class Conv2dDw(Conv2d):
    name = "CONV_2D_DW"
    params = (
        Ints("ne_input", (19, 11, 5, 2)),
        Ints("ne_kernel", (3, 2, 1, 5)),
        Type("type_kernel", "f32"),
        Int("stride", 1),
        Int("padding", 0),
        Int("dilation", 1),
        _CWHN,
        *OURS,
    )

    def extents(self, case: Case) -> tuple[Sequence[int], Sequence[int]]:
        require(case.ne_kernel[2:] == (1, case.ne_input[2]), "there is one filter for each channel")
        return case.ne_input, case.ne_kernel

    def window(self, case: Case) -> Sliding:
        return Sliding(*((case.params[name],) * 2 for name in self.names))

    def samples(self) -> Iterator[Case]:
        yield from self.cases(padding=[1, 0], stride=[1, 2, 3], dilation=[1, 2], cwhn=[0, 1])
        yield from self.cases(type_kernel=["f16", "bf16"], cwhn=[0, 1])

    def edges(self) -> Iterator[Case]:
        shapes = [(1, 1, 37, 1), (40, 30, 37, 1)]
        for size in (1, 3, 9):
            yield from self.cases(
                ne_input=shapes, ne_kernel=(size, size, 1, 37), padding=4, cwhn=[0, 1]
            )
        yield from self.cases(ne_input=(700, 4, 2, 1), ne_kernel=(3, 3, 1, 2), stride=[1, 2])
        yield self.case(ne_input=(9, 7, 259, 2), ne_kernel=(3, 3, 1, 259), padding=1, cwhn=1)

    def perf(self) -> Iterator[Case]:
        return self.cases(
            ne_input=(56, 56, 128, 1),
            ne_kernel=(3, 3, 1, 128),
            padding=1,
            stride=[1, 2],
            cwhn=[0, 1],
        )

    def drawn(self, rng: np.random.Generator) -> dict[str, Any]:
        kernel, channels = (extent(rng, 9), extent(rng, 9)), extent(rng, 40)
        shapes = {
            "ne_input": (*(2 * k + extent(rng, 40) for k in kernel), channels, extent(rng, 2)),
            "ne_kernel": (*kernel, 1, channels),
        }
        sliding = dict(zip(self.names, rng.integers((1, 0, 1), (4, 4, 3)), strict=True))
        return {**shapes, **sliding, "cwhn": chance(rng)}


_3D_SIZES = {"N": 2, "IC": 3, "ID": 5, "IH": 6, "IW": 7, "OC": 4, "KD": 2, "KH": 3, "KW": 3}


class Conv3d(Conv2d):
    name = "CONV_3D"
    names = "spd"
    params = (
        *(Int(name, size, low=int(name == "IC")) for name, size in _3D_SIZES.items()),
        *sliding_params(names, 3),
        Type("type_kernel", "f32"),
        _OFFSET,
        *OURS,
    )
    smallest_kernel = 0  # upstream checks that a sum of nothing is 0

    def extents(self, case: Case) -> tuple[Sequence[int], Sequence[int]]:
        image = (case.IW, case.IH, case.ID, case.IC, case.N)
        return image, (case.KW, case.KH, case.KD, case.IC, case.OC)

    def samples(self) -> Iterator[Case]:
        yield from self.cases(p0=[1, 0], p2=[2, 0], s0=[1, 2], s2=[1, 2], d2=[1, 2])
        yield from self.cases(type_kernel=["f16", "bf16"], s1=2, d0=2, kernel_offset=1)

    def edges(self) -> Iterator[Case]:
        return self.cases(IW=40, KD=1, KH=1, KW=[1, 5], OC=[1, 50], p1=[0, 2])

    def perf(self) -> Iterator[Case]:
        return self.cases(N=1, IC=32, ID=8, IH=32, IW=32, OC=32, KD=3, p0=1, p1=1, p2=1)

    def drawn(self, rng: np.random.Generator) -> dict[str, Any]:
        image, kernel, params = self.random_window(rng, 3)
        sizes = (extent(rng, 2), extent(rng, 6), *image[::-1], extent(rng, 20), *kernel[::-1])
        return {**dict(zip(_3D_SIZES, sizes, strict=True)), **params}


def _bound(trial: Trial) -> Array:
    """As for a matrix product: independent errors in each term, from adding and, in other backends,
    from rounding x to the filters' type; and one in proportion, for those that agree."""
    x, weight = (magnitude(trial.inputs[name], np.float64) for name in ("x", "weight"))
    transposed = "TRANSPOSE" in trial.node.op
    filters = weight.shape[transposed] // trial.params.get("channels", 1)
    terms = weight.size // max(filters, 1)
    adding = summed(min(terms, STRICT_TERMS) if trial.strict else terms)
    slips, narrowing = x * (2 * adding), 0.0
    if not trial.strict:
        narrowest = max(trial.type_of("x"), trial.type_of("weight"), key=UNIT.__getitem__)
        narrowing = UNIT[narrowest]
        slips += SPREAD * (x * narrowing + UNDERFLOW[narrowest])
    (variance,) = trial.reference(x=np.square(slips), weight=np.square(weight))
    bound: Array = np.sqrt(variance) + (adding + 2 * narrowing) * np.abs(trial.expected[0])
    return bound


def _excused(trial: Trial, actual: tuple[Array, ...]) -> tuple[Array, ...] | None:
    """A weight that is not finite may also spoil the elements at which it meets only padding."""
    if np.isfinite(trial.inputs["weight"]).all():
        return not_finite(trial, actual)
    return (~np.isfinite(actual[0]),)


tolerate("CONV_2D CONV_2D_DW CONV_3D CONV_TRANSPOSE_1D CONV_TRANSPOSE_2D", _bound, excused=_excused)
