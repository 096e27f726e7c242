"""What an operand holds, and the patterns of values that every op's inputs can take."""

from typing import Any

from numpy.typing import NDArray

import backend

Array = NDArray[Any]
Value = Array | backend.Quantized

PATTERNS = ("large", "tiny", "constant", "outliers", "ties")
