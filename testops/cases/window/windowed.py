"""What the cases of the window ops share."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from backend.ops.window.sliding import Sliding
from testops.cases.movement.moving import Moving
from testops.data.inputs import chance, extent, pick
from testops.spec.params import FLOAT_TYPES, Int, Param
from testops.spec.record import Case, require


def sliding_params(names: Sequence[str], axes: int, lowest: int = 1) -> list[Param]:
    """A stride, a padding and a dilation for each axis, named as `s0`, `s1`, `p0` and so on."""
    defaults = zip(names, (1, 0, 1), strict=False)
    return [Int(f"{name}{i}", n, low=min(n, lowest)) for name, n in defaults for i in range(axes)]


class Windowed(Moving):
    """`names` are those of `sliding_params`."""

    types, sizes = FLOAT_TYPES, ("f32", "f16")
    names: Sequence[str] = "spd"
    smallest_kernel = 1

    @abstractmethod
    def kernel(self, case: Case) -> tuple[int, ...]:
        """The window's sizes, in NumPy's order."""

    def window(self, case: Case) -> Sliding:
        axes = range(len(self.kernel(case)))[::-1]
        values = [tuple(case.params[f"{name}{i}"] for i in axes) for name in self.names]
        return Sliding(*values, *[(1,) * len(axes)] * (3 - len(values)))

    def positions(self, case: Case, image: Sequence[int]) -> tuple[int, ...]:
        kernel = self.kernel(case)
        return self.window(case).positions(tuple(image[-len(kernel) :]), kernel)

    def validate(self, case: Case) -> None:
        types = [value for name, value in case.params.items() if "type" in name.split("_")]
        require(set(types) <= {*FLOAT_TYPES, "avg", "max"}, "the types are f32, f16 or bf16")
        kernel, window = self.kernel(case), self.window(case)
        require(min(kernel) >= self.smallest_kernel, "the window is not empty")
        require(min(*window.stride, *window.dilation) > 0, "strides and dilations are positive")
        sizes = self.positions(case, self.sources(case)["x"].shape)
        require(min(sizes) > 0, "the window fits in the padded image")

    def random_window(
        self, rng: np.random.Generator, axes: int
    ) -> tuple[list[int], list[int], dict[str, Any]]:
        """An image's extents, a window's and its parameters, innermost axis first."""
        image, kernel, params = [], [], dict[str, Any]()
        for axis in range(axes):
            k, s = extent(rng, 12 // axes), pick(rng, (1, 1, 2, 3, 4))
            p = int(rng.integers(4)) * chance(rng)
            d = pick(rng, (1, 1, 2, 3)) if len(self.names) > 2 else 1
            image.append(max(d * (k - 1) - 2 * p, 0) + extent(rng, (700, 50, 12)[axes - 1]))
            kernel.append(k)
            params |= {f"{name}{axis}": n for name, n in zip(self.names, (s, p, d), strict=False)}
        return image, kernel, params
