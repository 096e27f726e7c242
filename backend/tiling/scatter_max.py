"""The tile plan of Ascend's ScatterMaxV1 and ScatterMaxArgmaxV1, and the pieces that it cuts."""

from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np

from backend.errors import InvalidValue
from backend.quantized import Array

ELEMENT_BYTES, BLOCK_BYTES = 4, 32
BLOCK = BLOCK_BYTES // ELEMENT_BYTES
MAX_INDEX_BATCH = 4095
MAX_PIECES = 1 << 22
SMALL_TAIL, LARGE_TAIL = 0, 1


def _ceil_div(count: Any, size: Any) -> Any:
    return -(-count // size)


def _padded_bytes(elements: Any) -> Any:
    return BLOCK_BYTES * _ceil_div(elements, BLOCK)


def _cut(starts: Array, lengths: Array, step: int) -> tuple[Array, Array, Array]:
    """Cuts ranges into parts of at most `step`. Gives each part's range, start and length."""
    counts = _ceil_div(lengths, step)
    if counts.sum(dtype=float) > MAX_PIECES:
        raise InvalidValue(f"the tile plan has more than {MAX_PIECES} pieces; raise buffer_size")
    whose = np.repeat(np.arange(len(counts)), counts)
    offsets = (np.arange(len(whose)) - (np.cumsum(counts) - counts)[whose]) * step
    return whose, starts[whose] + offsets, np.minimum(lengths[whose] - offsets, step)


def _table(*columns: Any) -> Array:
    return np.stack(np.broadcast_arrays(*columns), axis=1, dtype=np.int64)


class Pieces(NamedTuple):
    """What the cores load at a time, in row order."""

    spans: Array  # (n, 4): row, rows, column, columns
    cores: Array
    buffer_bytes: Array  # of the unified buffer, with the reserve


class Pass(NamedTuple):
    name: str
    reserve: int  # bytes of the unified buffer
    buffers: int

    def tiling(self, rows: int, tail: int, slots: int, cores: int, buffer_size: int) -> Tiling:
        sizes = (self, buffer_size, cores, rows * tail, rows, slots * tail, tail)
        if not rows or not tail:
            return Tiling(*sizes)
        usable, per_core, leftover = buffer_size - self.reserve, rows // cores, rows % cores
        index_batch = min(per_core, MAX_INDEX_BATCH)
        free = usable - _padded_bytes(index_batch)
        if (short := self.buffers * BLOCK_BYTES - free) > 0:
            raise InvalidValue(
                f"buffer_size is {buffer_size}; the {self.name} pass of SCATTER_MAX needs "
                f"{buffer_size + short} for its reserve, {index_batch} indices and "
                f"{self.buffers * BLOCK_BYTES} bytes of data"
            )
        fit = free // _padded_bytes(tail)
        large = per_core > 0 and fit < self.buffers
        sharing = min(cores // leftover, tail) if leftover else 0
        big_share = sharing and _ceil_div(tail, sharing)
        return Tiling(
            *sizes,
            tiling_key=LARGE_TAIL if large else SMALL_TAIL,
            idx_num_per_core=per_core,
            idx_batch_num=index_batch,
            tail_batch_num=fit if large else max(fit - (self.buffers - 1), 0),
            src_batch_num=free // BLOCK_BYTES // self.buffers * BLOCK,
            core_num_per_tail=sharing,
            left_src_num_big_core=big_share,
            left_src_big_core_num=sharing and tail - sharing * (big_share - 1),
            left_src_batch_num=sharing and usable // BLOCK_BYTES // self.buffers * BLOCK,
        )


PASSES = (Pass("max", 1024, 1), Pass("argmax", 10240, 3))


@dataclass(frozen=True)
class Tiling:
    """One pass's plan. The fields from `block_dim` on are the operator's own."""

    stage: Pass
    buffer_size: int
    block_dim: int
    src_elem_num: int
    idx_elem_num: int
    res_elem_num: int
    tail_elem_num: int
    tiling_key: int = SMALL_TAIL
    idx_num_per_core: int = 0
    idx_batch_num: int = 0
    tail_batch_num: int = 0
    src_batch_num: int = 0
    core_num_per_tail: int = 0
    left_src_num_big_core: int = 0
    left_src_big_core_num: int = 0
    left_src_batch_num: int = 0

    def data(self) -> dict[str, int]:
        """The tiling data, under the operator's names."""
        data = {}
        for field in fields(self)[2:]:
            first, *rest = field.name.split("_")
            data[first + "".join(map(str.title, rest))] = getattr(self, field.name)
        tail_size = ELEMENT_BYTES * self.tail_elem_num
        return data | {"tailSize": tail_size, "elemNumPerBlock": BLOCK, "workspace": 0}

    def pieces(self) -> Pieces:
        """Every core's work. A piece that would overflow the unified buffer is an error."""
        tables = [np.empty((0, 6), np.int64)]
        if self.idx_num_per_core:
            tables.append(self._own_rows())
        if self.core_num_per_tail:
            tables.append(self._leftover_rows())
        table = np.concatenate(tables)
        pieces = Pieces(table[:, :4].copy(), table[:, 4], table[:, 5] + self.stage.reserve)
        if len(table) and pieces.buffer_bytes.max() > self.buffer_size:
            worst = pieces.buffer_bytes.argmax()
            raise InvalidValue(
                f"the piece at row {table[worst, 0]} needs {pieces.buffer_bytes[worst]} bytes on "
                f"core {pieces.cores[worst]}; the unified buffer has {self.buffer_size}"
            )
        return pieces

    def _own_rows(self) -> Array:
        share, tail, buffers = self.idx_num_per_core, self.tail_elem_num, self.stage.buffers
        cores = np.arange(self.block_dim)
        core, first, count = _cut(cores * share, np.full_like(cores, share), self.idx_batch_num)
        index_bytes = _padded_bytes(self.idx_batch_num)
        if self.tiling_key == SMALL_TAIL:
            batch, row, rows = _cut(first, count, self.tail_batch_num)
            used = index_bytes + (rows + buffers - 1) * _padded_bytes(tail)
            return _table(row, rows, 0, tail, core[batch], used)
        batch, row, _ = _cut(first, count, 1)
        line, column, columns = _cut(0 * row, np.full_like(row, tail), self.src_batch_num)
        used = index_bytes + buffers * _padded_bytes(columns)
        return _table(row[line], 1, column, columns, core[batch[line]], used)

    def _leftover_rows(self) -> Array:
        first_row = self.idx_num_per_core * self.block_dim
        busy = np.arange((self.idx_elem_num - first_row) * self.core_num_per_tail)
        row, place = np.divmod(busy, self.core_num_per_tail)
        small, big_cores = self.left_src_num_big_core - 1, self.left_src_big_core_num
        starts, shares = place * small + np.minimum(place, big_cores), small + (place < big_cores)
        core, column, columns = _cut(starts, shares, self.left_src_batch_num)
        used = self.stage.buffers * _padded_bytes(columns)
        return _table(first_row + row[core], 1, column, columns, core, used)
