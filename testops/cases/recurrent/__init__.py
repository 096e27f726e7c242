"""Linear recurrences, and the small ops that the same models use."""

from testops.cases.recurrent import recurrence_bound  # noqa: F401 (it registers the bounds)
from testops.cases.recurrent.delta_net import GatedDeltaNet
from testops.cases.recurrent.hyper_connections import HcComb, HcPost, HcPre
from testops.cases.recurrent.linear_attention import GatedLinearAttn, RwkvWkv6, RwkvWkv7
from testops.cases.recurrent.solve_tri import SolveTri
from testops.cases.recurrent.ssm import SsmConv, SsmScan
from testops.spec.record import Record

RECORDS: tuple[Record, ...] = (
    GatedDeltaNet(),
    SsmConv(),
    SsmScan(),
    GatedLinearAttn(),
    RwkvWkv6(),
    RwkvWkv7(),
    SolveTri(),
    HcComb(),
    HcPre(),
    HcPost(),
)
