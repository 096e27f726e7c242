"""The base of records whose inputs need no values of their own."""

import numpy as np

from testops.data.inputs import draw
from testops.spec.record import Case, Record
from testops.spec.values import Value


class Drawn(Record):
    """Every input follows the case's pattern."""

    def values(self, case: Case, rng: np.random.Generator) -> dict[str, Value]:
        return {n: draw(rng, x, case.pattern, case.value) for n, x in self.inputs(case).items()}
