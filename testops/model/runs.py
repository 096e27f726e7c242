"""Which runs of a batch are tried whole, and whether a run's results are right."""

import itertools
from collections.abc import Iterator, Sequence, Set

import numpy as np

import backend
from testops.data.inputs import plain
from testops.judging.compare import Comparison
from testops.judging.oracle import compare
from testops.judging.rig import same
from testops.model.batches import HEAVY, Batch, light_end
from testops.model.bench import Bench, OneByOne
from testops.model.recording import Step
from testops.spec.values import Value

# A run passes at once if it gives what its nodes, which passed, give one by one: to these shares
# of its values, which are far inside any bound.
_AGREEMENT, _AGREEMENT_OF_PRODUCTS = 2.0**-22, 2.0**-13
# Where one product feeds another no bound says much, and rounding alone stays far below this.
_DEEP_NMSE = 1e-2
_CHOOSING = ("ARGSORT", "TOP_K", "ARGMAX")  # a rounding error may change the choice


def spans(batch: Batch, sound: Set[int]) -> Iterator[range]:
    """Runs of the steps in `sound`, which may shrink meanwhile. Short ones come first, since a
    product's bound would hide a small fault beside it: chains of light nodes, then each segment
    with the light nodes before it, and then the whole batch."""
    steps, seen = batch.steps, set()
    whole = range(len(steps))
    families = [
        (whole[batch.lead :], HEAVY),
        *((whole[s.start - light_end(steps[: s.start]) : s.stop], ()) for s in batch.segments),
        (whole, _CHOOSING),
    ]
    for within, left_out in families:
        chosen = {i for i in sound if steps[i].op not in left_out}
        for is_chosen, group in itertools.groupby(within, chosen.__contains__):
            indices = list(group)
            span = range(indices[0], indices[-1] + 1)
            if is_chosen and len(span) > 1 and span.stop > batch.lead and span not in seen:
                seen.add(span)
                yield span


def is_deep(steps: Sequence[Step]) -> bool:
    """Whether a heavy node depends on another."""
    inexact: set[int] = set()
    for step in steps:
        depends = any(x and x.owner in inexact for x in step.sources)
        if depends and step.op in HEAVY:
            return True
        if depends or step.op in HEAVY:
            inexact.add(step.result.owner)
    return False


def _agree(first: Value, second: Value, steps: Sequence[Step]) -> bool:
    if same(first, second):
        return True
    if plain(first).dtype.kind in "iu":
        return False
    a, b = (plain(each).astype(np.float32) for each in (first, second))
    if is_deep(steps):
        are_finite_alike = np.array_equal(np.isfinite(a), np.isfinite(b))
        return are_finite_alike and Comparison("", "f32", b, a).nmse() <= _DEEP_NMSE
    share = _AGREEMENT_OF_PRODUCTS if any(s.op in HEAVY for s in steps) else _AGREEMENT
    scale = np.abs(b) + np.abs(b).mean(axis=-1, keepdims=True)
    return bool(((a == b) | (np.abs(a - b) / scale <= share)).all())


def is_right(bench: Bench, steps: Sequence[Step], device: backend.Backend, strict: bool) -> bool:
    try:
        whole, apart = bench.run(device), bench.run(OneByOne(device))
    except backend.Unsupported:  # a node, in the layout that the run gives it
        return True
    except Exception:
        return False
    with np.errstate(all="ignore"):
        if all(_agree(whole[name], apart[name], steps) for name in whole):
            return True
    if is_deep(steps):
        return False
    actual = {name: plain(y) for name, y in whole.items()}
    return not any(each.wrong.any() for each in compare(bench.expectations(strict), actual))
