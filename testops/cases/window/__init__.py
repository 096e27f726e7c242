"""Ops over sliding windows: convolutions, pooling and resizing."""

from testops.cases.window.columns import Col2im, Im2col, Im2col3d
from testops.cases.window.conv import Conv2d, Conv2dDw, Conv3d
from testops.cases.window.pool import Pool1d, Pool2d
from testops.cases.window.resize import Upscale
from testops.cases.window.transposed import ConvTranspose1d, ConvTranspose2d
from testops.spec.record import Record

RECORDS: tuple[Record, ...] = (
    Im2col(),
    Im2col3d(),
    Col2im(),
    Conv2d(),
    Conv2dDw(),
    Conv3d(),
    ConvTranspose1d(),
    ConvTranspose2d(),
    Pool1d(),
    Pool2d(),
    Upscale(),
)
