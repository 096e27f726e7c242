"""Ops that take or give indices."""

from testops.cases.indexing.argmax import Argmax
from testops.cases.indexing.gather import Gather
from testops.cases.indexing.get_rows import GetRows
from testops.cases.indexing.scatter_max import ScatterMax
from testops.cases.indexing.sort import Argsort, TopK
from testops.spec.record import Record

RECORDS: tuple[Record, ...] = (
    Argmax(),
    Argsort(),
    TopK(),
    Gather(),
    GetRows(),
    ScatterMax(),
)
