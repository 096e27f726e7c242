"""Ops that copy values from one type or layout to another."""

from backend.devices.torch.common import Params, T, computes, row_index


@computes("SET_ROWS")
def _set_rows(p: Params, out: T, rows: T, index: T) -> T:
    return out.index_put_(row_index(index, out.shape[:-2]), rows.to(out.dtype))


@computes("GET_ROWS")
def _get_rows(p: Params, out: T, x: T, index: T) -> T:
    return x[row_index(index, x.shape[:-2])]


for _op in ("CPY", "CONT", "DUP"):
    computes(_op)(lambda p, out, x: x)
