"""Cuts a graph into batches of nodes, each saved with the values that its nodes were given.

A batch is about a layer. Its file lasts only until it has been judged.
"""

import itertools
import mmap
import pickle
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from testops.data.memory import view_of
from testops.ggml_nodes.node import has_default_strides, operand
from testops.model.recording import Graph, Held, Step
from testops.spec.layout import Operand
from testops.spec.values import Value

# What these add to an error is large, and costly to carry through another of them.
HEAVY = ("MUL_MAT", "MUL_MAT_ID", "FLASH_ATTN_EXT", "GATED_DELTA_NET", "SSM_SCAN", "CONV_2D")
_MAX_NODES = 32
_MAX_BYTES = 1 << 28  # of a batch with several segments
_MAX_LEAD = 6
_ALIGNMENT = 64
_CACHE_PADDING = 256  # rows; attention reads a cache in multiples of this
_DESTINATION = 2  # of SET_ROWS


@dataclass(frozen=True)
class Batch:
    """The first `lead` steps are the light end of the batch before, here only to start a run."""

    steps: Sequence[Step]
    lead: int
    segments: Sequence[range]  # in none does a heavy node read what another node of it has made
    offsets: Sequence[dict[int, int]]  # in the file, of each step's sources by position


class Saved:
    """A batch, mapped from its files."""

    def __init__(self, path: Path) -> None:
        self.batch: Batch = pickle.loads(path.with_suffix(".steps").read_bytes())
        with path.open("rb") as file:
            mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self._bytes = np.frombuffer(mapping, np.uint8)

    def value(self, step: int, position: int) -> Value:
        source = self.batch.steps[step].sources[position]
        assert source is not None
        offset = self.batch.offsets[step][position]
        return view_of(self._bytes, source.layout._replace(offset=offset))

    def copy_sources(self, step: int, file: BinaryIO) -> dict[int, int]:
        """Appends a step's sources to another batch's file, and gives their offsets there."""
        offsets = {}
        for position, start in self.batch.offsets[step].items():
            source = self.batch.steps[step].sources[position]
            assert source is not None
            x = source.layout
            offsets[position] = _pad(file, x)
            file.write(self._bytes[start : start + x.end - x.offset].data)
        return offsets


def _segments(steps: Sequence[Step]) -> Iterator[list[Step]]:
    segment: list[Step] = []
    for step in steps:
        made = {each.result.owner for each in segment}
        reads_them = any(x and x.owner in made for x in step.sources)
        if len(segment) == _MAX_NODES or (step.op in HEAVY and reads_them):
            yield segment
            segment = []
        segment.append(step)
    if segment:
        yield segment


def _batches(steps: Sequence[Step]) -> Iterator[list[list[Step]]]:
    batch: list[list[Step]] = []
    for segment in _segments(steps):
        together = [step for each in (*batch, segment) for step in each]
        size = sum(x.layout.nbytes for s in together if s.op in HEAVY for x in s.sources if x)
        if batch and (len(together) > _MAX_NODES or size > _MAX_BYTES):
            yield batch
            batch = []
        batch.append(segment)
    if batch:
        yield batch


def _without_unused_rows(step: Step, graph: Graph) -> Step:
    """A cache may take gigabytes, of which a short text writes only the first rows."""
    if step.op != "SET_ROWS" or step.obstacle or not (index := step.sources[1]):
        return step
    table = step.result.layout
    if table.shape[:2] != (1, 1) or not has_default_strides(table):
        return step
    data = np.frombuffer(graph.read(index.layout), np.uint8)
    used = int(np.max(view_of(data, index.layout._replace(offset=0)), initial=0)) + 1  # type: ignore[arg-type]
    rows = min(used + -used % _CACHE_PADDING, table.shape[2])
    cut = operand(table.type, (table.shape[3], rows, 1, 1))._replace(offset=table.offset)
    result: Held = step.result._replace(layout=cut)
    return step._replace(result=result, sources=(*step.sources[:_DESTINATION], result))


def _pad(file: BinaryIO, x: Operand) -> int:
    """The offset at which `x` goes: aligned as it is in the program."""
    file.write(bytes((x.offset - file.tell()) % _ALIGNMENT))
    return file.tell()


def light_end(steps: Sequence[Step]) -> int:
    """How many of the last steps are light."""
    last = steps[-_MAX_LEAD:]
    return next((n for n, step in enumerate(reversed(last)) if step.op in HEAVY), len(last))


def save(graph: Graph, paths: Iterator[Path]) -> Iterator[Path]:
    """Has the graph computed, a batch at a time."""
    before: Saved | None = None
    for segments in _batches(graph.steps):
        path = next(paths)
        steps: list[Step] = []
        offsets: list[dict[int, int]] = []
        with path.open("wb") as file:
            file.write(bytes(_ALIGNMENT))  # an empty file cannot be mapped
            lead = light_end(before.batch.steps) if before else 0
            for index in range(-lead, 0):
                assert before is not None
                steps.append(before.batch.steps[index])
                offsets.append(before.copy_sources(index, file))
            for step in itertools.chain(*segments):
                graph.compute_up_to(step)
                steps.append(step := _without_unused_rows(step, graph))
                offsets.append({})
                for position, x in enumerate(step.sources):
                    if x and not step.obstacle and (step.op, position) != ("CPY", 1):
                        offsets[-1][position] = _pad(file, x.layout)
                        graph.copy(x.layout, file)
        ends = itertools.accumulate(map(len, segments), initial=lead)
        batch = Batch(steps, lead, [range(*pair) for pair in itertools.pairwise(ends)], offsets)
        path.with_suffix(".steps").write_bytes(pickle.dumps(batch))
        before = Saved(path)
        yield path


def discard(path: Path) -> None:
    for file in path.parent.glob(f"{path.stem}.*"):
        file.unlink()
