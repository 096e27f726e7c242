"""POOL_1D and POOL_2D cases."""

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
from testops.judging.rounding import U32, magnitude, summed
from testops.judging.tolerance import tolerate
from testops.judging.trial import Trial
from testops.spec.layout import Operand, tensor
from testops.spec.params import Choice, Flag, Int, Ints, Param, Type
from testops.spec.record import Case
from testops.spec.values import Array

_KINDS = ["avg", "max"]


def _params(axes: int) -> tuple[Param, ...]:
    return (
        Choice("pool_type", "avg", choices=("max",)),
        Type("type_input", "f32"),
        Ints("ne_input", (21, 10, 3, 2)),
        *(Int(f"k{axis}", 3) for axis in range(axes)),
        *sliding_params("sp", axes),
        Flag("count_padding", axes == 2, later=True),  # ggml's two ops differ in this
        Type("type", "f32", later=True),  # of the output
        *LAYOUT_PARAMS,
    )


class Pool2d(Windowed):
    name = "POOL_2D"
    names = "sp"
    params = _params(2)

    def kernel(self, case: Case) -> tuple[int, ...]:
        return tuple(case.params[name] for name in ("k1", "k0") if name in case.params)

    def positions(self, case: Case, image: Sequence[int]) -> tuple[int, ...]:
        kernel, (stride, padding, _) = self.kernel(case), self.window(case)
        axes = zip(image[-len(kernel) :], kernel, stride, padding, strict=True)
        return tuple((n + 2 * p - k) // s + 1 for n, k, s, p in axes)

    def sources(self, case: Case) -> dict[str, Operand]:
        return {"x": tensor(case.type_input, *case.ne_input)}

    def shape(self, case: Case, *sources: Operand) -> Sequence[int]:
        sizes = self.positions(case, sources[0].shape)
        return (*sources[0].shape[: -len(sizes)], *sizes)

    def apply(self, case: Case, out: Any, *sources: Tensor) -> Tensor:
        kernel = self.kernel(case)
        pool = getattr(backend, f"{case.pool_type}_pool_{len(kernel)}d")
        options = {"count_include_pad": case.count_padding} if case.pool_type == "avg" else {}
        node: Tensor = pool(*sources, kernel, *self.window(case)[:2], **options, out=out)
        return node

    def samples(self) -> Iterator[Case]:
        yield from self.cases(pool_type=_KINDS, k0=[3, 1, 7], s0=[1, 2, 3], p0=[1, 0, 4])
        yield from self.cases(pool_type=_KINDS, type_input=["f16", "bf16"], p0=1)
        yield from self.cases(k0=[3, 7], s0=3, p0=4, count_padding=[0, 1])
        yield from self.cases(pool_type="max", k0=[3, 7], s0=3, p0=1, pattern="nan")

    def whole(self, width: int, **choices: Any) -> Iterator[Case]:
        """One window over each channel."""
        return self.cases(ne_input=(width, width, 3, 1), k0=width, k1=width, **choices)

    def edges(self) -> Iterator[Case]:
        yield from self.cases(
            pool_type=_KINDS, ne_input=(70, 33, 5, 1), k1=[1, 2, 30], s1=2, p1=[0, 3]
        )
        for width in (1, 7, 300):
            yield from self.whole(width, pool_type=_KINDS)
        yield from self.whole(300, pattern="constant", value=0.1)

    def perf(self) -> Iterator[Case]:
        yield self.case(pool_type="max", ne_input=(112, 112, 64, 1), s0=2, s1=2, p0=1, p1=1)
        yield self.case(ne_input=(64, 64, 1152, 1), k0=4, k1=4, s0=4, s1=4)
        yield self.case(ne_input=(7, 7, 2048, 1), k0=7, k1=7)

    def drawn(self, rng: np.random.Generator) -> dict[str, Any]:
        image, kernel, params = self.random_window(rng, 2 if "k1" in self.signature else 1)
        params |= {f"k{axis}": k for axis, k in enumerate(kernel)}
        ne = (*image, extent(rng, 20), extent(rng, 3), 1)[:4]
        return {
            "ne_input": ne,
            "pool_type": pick(rng, _KINDS),
            "count_padding": chance(rng),
            **params,
        }


class Pool1d(Pool2d):
    name = "POOL_1D"
    params = _params(1)

    def edges(self) -> Iterator[Case]:
        long = {"ne_input": (3000, 2, 1, 1), "k0": [2, 100, 3000], "s0": [1, 50]}
        yield from self.cases(pool_type=_KINDS, **long)
        yield self.case(ne_input=(3100, 1, 1, 1), k0=3000, pattern="constant", value=0.1)

    def perf(self) -> Iterator[Case]:
        return self.cases(ne_input=(1500, 1280, 1, 1), k0=2, s0=2)


def _bound(trial: Trial) -> Array | None:
    """SIM0 and CPU move a long sum to f64 every 64 terms."""
    if not trial.params["average"]:
        return None
    terms = math.prod(trial.params["kernel"])
    adding = summed(min(terms, 64) if trial.strict else terms) + U32
    bound: Array = adding * trial.reference(x=magnitude(trial.inputs["x"]))[0]
    return bound


def _excused(trial: Trial, actual: tuple[Array, ...]) -> tuple[Array, ...] | None:
    """In other backends a maximum may lose NaN, and start from the lowest finite f32."""
    if trial.strict or trial.params["average"]:
        return None
    (expected,) = trial.expected
    return (np.isnan(expected) | np.isneginf(expected) & (actual[0] <= np.finfo(np.float32).min),)


tolerate("POOL_1D POOL_2D", _bound, excused=_excused, carry=monotone)
