"""Records of f32 ops whose inputs are each drawn from a range of their own."""

from collections.abc import Mapping

import numpy as np

from testops.data.inputs import chance, draw, pick, uniform
from testops.spec.record import Case, Record, require
from testops.spec.values import Value


class Ranged(Record):
    """The pattern applies to the `patterned` inputs alone: the others must stay in their range."""

    patterned: tuple[str, ...]

    def ranges(self, case: Case) -> Mapping[str, tuple[float, float]]:
        """Those that are not from -1 to 1."""
        return {}

    def validate(self, case: Case) -> None:
        require(case.params.get("type", "f32") == "f32", "type is f32")

    def values(self, case: Case, rng: np.random.Generator) -> dict[str, Value]:
        ranges = self.ranges(case)
        return {
            name: draw(rng, x, case.pattern, case.value)
            if name in self.patterned and case.pattern != "uniform"
            else uniform(rng, x.type, x.shape, *ranges.get(name, (-1, 1)))
            for name, x in self.inputs(case).items()
        }

    def random_pattern(self, rng: np.random.Generator) -> str:
        return pick(rng, self.patterns) if chance(rng, 0.3) else "uniform"
