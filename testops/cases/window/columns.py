"""IM2COL, IM2COL_3D and COL2IM_1D cases."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import backend
from backend import Tensor
from testops.cases.movement.moving import LAYOUT_PARAMS
from testops.cases.window.windowed import Windowed, sliding_params
from testops.data.inputs import chance, extent, pick
from testops.judging.carry import monotone
from testops.judging.rounding import magnitude, summed
from testops.judging.tolerance import exact, tolerate
from testops.judging.trial import Trial
from testops.spec.layout import Operand, tensor
from testops.spec.params import FLOAT_TYPES, Flag, Int, Ints, Param, Type
from testops.spec.record import Case, require
from testops.spec.values import Array

# The filters only lend their shape, so `type_kernel` changes nothing.
_TYPES = (Type("type_input", "f32"), Type("type_kernel", "f16"), Type("dst_type", "f32"))


class Im2col(Windowed):
    name = "IM2COL"
    params: tuple[Param, ...] = (
        *_TYPES,
        Ints("ne_input", (10, 10, 3, 2)),
        Ints("ne_kernel", (3, 3, 3, 1)),
        *sliding_params("spd", 2, lowest=0),
        Flag("is_2D", True),
        *LAYOUT_PARAMS,
    )
    type_name = "dst_type"

    def kernel(self, case: Case) -> tuple[int, ...]:
        return tuple(case.ne_kernel[: 1 + case.is_2D][::-1])

    def sources(self, case: Case) -> dict[str, Operand]:
        require(case.is_2D or case.ne_input[3] == 1, "with one axis, ne_input[3] is 1")
        return {"x": tensor(case.type_input, *case.ne_input[: 3 + case.is_2D])}

    def shape(self, case: Case, *sources: Operand) -> Sequence[int]:
        images, channels, *image = sources[0].shape
        return (images, *self.positions(case, image), channels * math.prod(self.kernel(case)))

    def apply(self, case: Case, out: Any, *sources: Tensor) -> Tensor:
        return backend.im2col(sources[0], self.kernel(case), *self.window(case), out=out)

    def samples(self) -> Iterator[Case]:
        yield from self.cases(p0=[1, 0], p1=[2, 0], s0=[1, 2, 3], s1=[1, 2], d0=[1, 2])
        yield from self.cases(type_input=["f16", "bf16"], dst_type=["f32", "f16"], d1=2)
        yield from self.rows([(70, 40, 2, 1)], s0=[1, 2, 3], p0=[0, 3], d0=[1, 3])

    def rows(self, shapes: list[tuple[int, ...]], **choices: Any) -> Iterator[Case]:
        return self.cases(ne_input=shapes, ne_kernel=(3, 1, 1, 1), is_2D=0, **choices)

    def edges(self) -> Iterator[Case]:
        yield from self.rows([(n, 2, 1, 1) for n in (1, 16, 17, 32, 33, 70001)], p0=1, s0=[1, 2, 4])
        yield from self.cases(
            ne_input=(30, 29, 2, 1), ne_kernel=(14, 14, 2, 1), s0=14, s1=14, dst_type=["f32", "f16"]
        )
        yield from self.cases(ne_kernel=[(7, 2, 3, 1), (19, 2, 3, 1)], p0=21, p1=1, s0=3, d1=2)
        yield self.case(ne_input=(2, 2, 3, 1), p0=9, s1=4)  # windows of nothing but padding

    def perf(self) -> Iterator[Case]:
        yield from self.rows([(3000, 384, 1, 1)], s0=[1, 2], p0=1, dst_type=["f16", "f32"])
        yield self.case(ne_input=(64, 64, 32, 1), p0=1, p1=1, dst_type="f16")
        yield self.case(
            ne_input=(448, 448, 3, 1), ne_kernel=(14, 14, 3, 1), s0=14, s1=14, dst_type="f16"
        )

    def drawn(self, rng: np.random.Generator) -> dict[str, Any]:
        is_2d = chance(rng)
        image, kernel, params = self.random_window(rng, 1 + is_2d)
        ne_input = (*image, extent(rng, 40), extent(rng, 2), 1)[:4]
        return {"ne_input": ne_input, "ne_kernel": (*kernel, 1, 1, 1)[:4], "is_2D": is_2d, **params}


class Im2col3d(Im2col):
    name = "IM2COL_3D"
    params = (
        *_TYPES,
        Ints("ne_input", (9, 7, 6, 4)),
        Ints("ne_kernel", (3, 2, 3, 1)),
        Int("IC", 2, low=1),
        *sliding_params("spd", 3),
        Flag("v", False),  # a window that is 2 shorter on each axis
        *LAYOUT_PARAMS,
    )

    def kernel(self, case: Case) -> tuple[int, ...]:
        return tuple(case.ne_kernel[2::-1])

    def sources(self, case: Case) -> dict[str, Operand]:
        x = tensor(case.type_input, *case.ne_input)
        planes, *image = (n - 2 * case.v for n in x.shape)
        require(min(planes, *image) >= 0, "v needs extents of at least 2")
        strides = (x.strides[0] * case.IC, *x.strides)
        return {"x": x._replace(shape=(planes // case.IC, case.IC, *image), strides=strides)}

    def samples(self) -> Iterator[Case]:
        yield from self.cases(p0=[1, 0], p2=[2, 0], s0=[1, 2], s2=[1, 2], d1=[1, 2], v=[0, 1])

    def edges(self) -> Iterator[Case]:
        yield self.case(ne_kernel=(7, 2, 3, 1), p0=2, p2=1, d2=2)
        yield from self.cases(ne_input=(40, 9, 7, 14), IC=[1, 7], p1=3, s1=3, d0=3, d2=3)

    def perf(self) -> Iterator[Case]:
        return self.cases(ne_input=(32, 32, 8, 8), ne_kernel=(3, 3, 3, 1), IC=8, dst_type="f16")

    def drawn(self, rng: np.random.Generator) -> dict[str, Any]:
        (image, kernel, params), channels = self.random_window(rng, 3), extent(rng, 6)
        ne_input = (*image, channels * extent(rng, 2))
        return {"ne_input": ne_input, "ne_kernel": (*kernel, 1), "IC": channels, **params}


class Col2im(Windowed):
    name = "COL2IM_1D"
    params = (
        Type("type", "f32"),
        Int("K", 4),
        Int("OC", 3, low=1),
        Int("T_in", 7),
        *sliding_params("sp", 1),
        Flag("view", False, later=True),  # one element into its buffer
        *LAYOUT_PARAMS,
    )
    names = "sp"

    def kernel(self, case: Case) -> tuple[int, ...]:
        return (case.K,)

    def positions(self, case: Case, image: Sequence[int]) -> tuple[int, ...]:
        return self.window(case).transposed_sizes((case.T_in,), (case.K,))

    def sources(self, case: Case) -> dict[str, Operand]:
        x = tensor(case.type, case.K * case.OC, case.T_in)
        return {"x": x._replace(offset=x.strides[-1] * case.view)}

    def shape(self, case: Case, *sources: Operand) -> Sequence[int]:
        return (case.OC, *self.positions(case, ()))

    def apply(self, case: Case, out: Any, *sources: Tensor) -> Tensor:
        return backend.col2im_1d(sources[0], case.OC, case.s0, case.p0, out=out)

    def samples(self) -> Iterator[Case]:
        return self.cases(K=[4, 5, 16], s0=[2, 1, 8], p0=[0, 3], view=[0, 1])

    def edges(self) -> Iterator[Case]:
        yield from self.cases(type=list(FLOAT_TYPES), K=[1, 37], s0=[3, 19], OC=5, T_in=[1, 400])
        yield self.case(K=3000, OC=1, T_in=300, pattern="constant", value=0.1)

    def perf(self) -> Iterator[Case]:
        yield self.case(K=16, OC=256, T_in=750, s0=8)
        yield self.case(K=4, OC=64, T_in=9000, s0=2)

    def drawn(self, rng: np.random.Generator) -> dict[str, Any]:
        kernel, stride = extent(rng, 40), pick(rng, (1, 2, 3, 8, 20))
        sizes = {"K": kernel, "OC": extent(rng, 20), "T_in": extent(rng, 300)}
        return {**sizes, "s0": stride, "p0": rng.integers((kernel + 1) // 2)}


def _col2im_bound(trial: Trial) -> Array:
    x, (stride,) = trial.inputs["x"], trial.params["stride"]
    terms = min(math.ceil(x.shape[1] / trial.params["channels"] / stride), len(x))
    bound: Array = summed(terms - 1) * trial.reference(x=magnitude(x))[0]
    return bound


tolerate("IM2COL IM2COL_3D", exact, carry=monotone)
tolerate("COL2IM_1D", _col2im_bound, carry=monotone)
