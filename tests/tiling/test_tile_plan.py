"""The scatter-max tile plan: its fields, and the pieces that it cuts."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import example, given, settings, strategies as st

import backend
from backend.tiling import PASSES, get_profile

CHIP = get_profile("ascend910b")
FIELDS = ["tilingKey", "idxNumPerCore", "tailBatchNum", "srcBatchNum"]
FIELDS += ["coreNumPerTail", "leftSrcNumBigCore", "leftSrcBigCoreNum"]


@pytest.mark.parametrize(
    ("rows", "tail", "max_pass", "argmax_pass"),
    [
        (49, 100, [0, 1, 469, 48824, 48, 3, 4], [0, 1, 445, 15504, 48, 3, 4]),
        (1024, 17, [0, 21, 2033, 48808, 3, 6, 2], [0, 21, 1935, 15496, 3, 6, 2]),
        (262144, 16, [0, 5461, 2796, 44736, 3, 6, 1], [0, 5461, 2650, 14144, 3, 6, 1]),
        (96, 20000, [0, 2, 2, 48824, 0, 0, 0], [1, 2, 2, 15504, 0, 0, 0]),
        (96, 50000, [1, 2, 0, 48824, 0, 0, 0], [1, 2, 0, 15504, 0, 0, 0]),
    ],
)
def test_the_worked_table(rows, tail, max_pass, argmax_pass):
    found = [[each.data()[name] for name in FIELDS] for each in CHIP.scatter_max(rows, tail, 7)]
    assert found == [max_pass, argmax_pass]


def test_the_other_fields():
    data = CHIP.scatter_max(262144, 16, 7)[1].data()
    assert {name: value for name, value in data.items() if name not in FIELDS} == {
        "srcElemNum": 4194304,
        "idxElemNum": 262144,
        "resElemNum": 112,
        "tailElemNum": 16,
        "tailSize": 64,
        "elemNumPerBlock": 8,
        "blockDim": 48,
        "workspace": 0,
        "idxBatchNum": 4095,
        "leftSrcBatchNum": 15504,
    }
    assert CHIP.scatter_max(96, 16, 7)[0].left_src_batch_num == 0


@pytest.mark.parametrize(("rows", "tail"), [(0, 5), (500, 0), (0, 0)])
def test_no_elements_give_an_empty_plan(rows, tail):
    assert [each.pieces().spans.shape for each in CHIP.scatter_max(rows, tail, 3)] == [(0, 4)] * 2


def test_tail_batch_num_does_not_wrap():
    assert CHIP.scatter_max(1, 30000, 1)[1].tail_batch_num == 0


def up8(count):
    return (count + 7) // 8 * 8


shapes = st.one_of(
    st.tuples(st.integers(0, 200), st.integers(0, 3000)),
    st.tuples(st.integers(0, 30_000), st.integers(1, 20)),
)


@settings(max_examples=300)
@given(
    shapes, st.integers(1, 80), st.sampled_from(PASSES), st.integers(0, 300) | st.integers(0, 10**5)
)
@example((20_000, 3), 2, PASSES[1], 5000)
def test_every_plan_covers_each_element_once_and_fits_its_buffer(shape, cores, stage, spare):
    rows, tail = shape
    index_bytes = 4 * up8(min(rows // cores, 4095))
    size = stage.reserve + index_bytes + 32 * stage.buffers + spare
    tiling = stage.tiling(rows, tail, 1, cores, size)
    spans, owners, used = tiling.pieces()
    row, count, column, columns = spans.T

    # Each piece is a run of the flattened source, and starts where the last one ended.
    assert ((count == 1) | (columns == tail)).all()
    assert (count * columns > 0).all()
    assert (column + columns <= tail).all()
    starts = row * tail + column
    assert [*starts, rows * tail] == [0, *(starts + count * columns)]

    share = max(rows // cores, 1)
    own = row < rows // cores * cores
    last = (row + count - 1)[own]
    assert (owners[own] == row[own] // share).all()
    assert (owners[own] == last // share).all()
    assert (row[own] % share // 4095 == last % share // 4095).all()
    assert (owners < cores).all()

    needed = stage.reserve + own * index_bytes + 4 * up8(columns) * (count + stage.buffers - 1)
    np.testing.assert_array_equal(used, needed)
    assert (needed <= size).all()


def test_a_leftover_row_is_cut_by_column():
    spans, cores, _ = CHIP.scatter_max(49, 100, 1)[0].pieces()
    assert spans[48:, 3].tolist() == [3] * 4 + [2] * 44
    assert cores[48:].tolist() == list(range(48))


def test_a_piece_that_overflows_the_buffer_is_an_error():
    tiling = CHIP.scatter_max(262144, 16, 1)[0]
    with pytest.raises(backend.InvalidValue, match="needs 196416 bytes on core 0; .* has 196352"):
        replace(tiling, tail_batch_num=tiling.tail_batch_num + 1).pieces()


def test_a_buffer_too_small_for_the_indices_and_the_blocks_is_an_error():
    get_profile("ascend910b", buffer_size=10368).scatter_max(100, 9, 1)
    with pytest.raises(backend.InvalidValue, match="buffer_size is 10367; the argmax .* 10368"):
        get_profile("ascend910b", buffer_size=10367).scatter_max(100, 9, 1)


def test_a_plan_of_too_many_pieces_is_refused():
    with pytest.raises(backend.InvalidValue, match="more than 4194304 pieces"):
        CHIP.scatter_max(2**31 - 1, 2**30, 1)[0].pieces()
