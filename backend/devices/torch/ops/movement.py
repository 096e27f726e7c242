"""Ops that move or convert values, and compute nothing."""

from backend.devices.torch.common import Params, T, computes, row_index


@computes("SET_ROWS")
def _set_rows(p: Params, out: T, rows: T, index: T) -> T:
    return out.index_put_(row_index(index, out.shape[:-2]), rows.to(out.dtype))


computes("CPY")(lambda p, out, x: x)
