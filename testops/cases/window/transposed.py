"""Cases of the transposed convolutions, which share the bound of the others."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from backend import Tensor
from backend.ops.window.sliding import Sliding
from testops.cases.window.conv import OURS, Conv2d
from testops.cases.window.windowed import Windowed, sliding_params
from testops.data.inputs import chance, extent
from testops.spec.params import Int, Ints, Param, Type
from testops.spec.record import Case, Work, require


class ConvTranspose2d(Conv2d):
    name = "CONV_TRANSPOSE_2D"
    params: tuple[Param, ...] = (
        Type("kernel_type", "f16"),
        Ints("ne_input", (10, 7, 5, 1)),
        Ints("ne_kernel", (3, 4, 6, 5)),
        Int("stride", 1),
        Int("padding", 0, later=True),
        *OURS,
    )

    def extents(self, case: Case) -> tuple[Sequence[int], Sequence[int]]:
        require(case.ne_input[2] == case.ne_kernel[3], "both have as many input channels")
        return case.ne_input, case.ne_kernel

    def filters(self, case: Case) -> int:
        return self.extents(case)[1][-2]

    def window(self, case: Case) -> Sliding:
        return Sliding((case.stride,) * 2, (case.padding,) * 2, (1, 1))

    def positions(self, case: Case, image: Sequence[int]) -> tuple[int, ...]:
        return self.window(case).transposed_sizes(tuple(image[2:]), self.kernel(case))

    def apply(self, case: Case, out: Any, *sources: Tensor) -> Tensor:
        return self.call(out, *sources, None, *self.window(case)[:2])

    def work(self, case: Case) -> Work:
        x, weight = self.sources(case).values()
        return Work(2 * weight.size * x.shape[0] * math.prod(x.shape[2:]), "flops")

    def samples(self) -> Iterator[Case]:
        return self.cases(stride=[2, 1, 3, 5], padding=[0, 1, 4], kernel_type=["f16", "f32"])

    def edges(self) -> Iterator[Case]:
        shapes = [(1, 1, 33, 1), (40, 30, 33, 2)]
        return self.cases(ne_input=shapes, ne_kernel=[(2, 2, 9, 33), (1, 3, 1, 33)], stride=2)

    def perf(self) -> Iterator[Case]:
        return self.cases(ne_input=(64, 64, 256, 1), ne_kernel=(2, 2, 64, 256), stride=2)

    def drawn(self, rng: np.random.Generator) -> dict[str, Any]:
        (image, kernel, _), channels = self.random_window(rng, 2), extent(rng, 20)
        shapes = {
            "ne_input": (*image, channels, extent(rng, 2)),
            "ne_kernel": (*kernel, extent(rng, 20), channels),
        }
        padding = rng.integers((min(kernel) + 1) // 2) * chance(rng)
        return {**shapes, "stride": extent(rng, 4), "padding": padding}


class ConvTranspose1d(ConvTranspose2d):
    name = "CONV_TRANSPOSE_1D"
    names = "spd"
    params = (
        Ints("ne_input", (37, 5, 1, 1)),
        Ints("ne_kernel", (5, 6, 5, 1)),
        *sliding_params(names, 1),
        Type("type_kernel", "f32", later=True),
        *OURS,
    )

    def extents(self, case: Case) -> tuple[Sequence[int], Sequence[int]]:
        require(case.ne_input[1] == case.ne_kernel[2], "both have as many input channels")
        require(case.ne_input[3] == case.ne_kernel[3] == case.d0 == 1, "ne[3] and d0 are 1")
        return case.ne_input[:3], case.ne_kernel[:3]

    def window(self, case: Case) -> Sliding:
        return Windowed.window(self, case)

    def samples(self) -> Iterator[Case]:
        return self.cases(s0=[2, 1, 3, 7], p0=[0, 3], type_kernel=["f32", "f16"])

    def edges(self) -> Iterator[Case]:
        shapes = [(1, 9, 1, 1), (700, 9, 2, 1)]
        return self.cases(ne_input=shapes, ne_kernel=[(1, 1, 9, 1), (16, 30, 9, 1)], s0=[1, 8])

    def perf(self) -> Iterator[Case]:
        return self.cases(ne_input=(500, 256, 1, 1), ne_kernel=(16, 128, 256, 1), s0=8)

    def drawn(self, rng: np.random.Generator) -> dict[str, Any]:
        kernel, channels = extent(rng, 20), extent(rng, 30)
        shapes = {
            "ne_input": (extent(rng, 300), channels, 1, 1),
            "ne_kernel": (kernel, extent(rng, 30), channels, 1),
        }
        return {**shapes, "s0": extent(rng, 9), "p0": rng.integers((kernel + 1) // 2) * chance(rng)}
