"""Gradients, the loss and the optimisers' steps."""

from testops.cases.training.loss import CrossEntropyLoss, CrossEntropyLossBack
from testops.cases.training.optimizer import OptStepAdamw, OptStepSgd
from testops.cases.training.rows import RmsNormBack, SigmoidBack, SiluBack, Sleep, SoftMaxBack
from testops.cases.training.sums import GetRowsBack, RepeatBack
from testops.cases.training.windows import Im2colBack, Pool2dBack
from testops.spec.record import Record

RECORDS: tuple[Record, ...] = (
    SiluBack(),
    SigmoidBack(),
    RmsNormBack(),
    SoftMaxBack(),
    RepeatBack(),
    GetRowsBack(),
    Im2colBack(),
    Pool2dBack(),
    CrossEntropyLoss(),
    CrossEntropyLossBack(),
    OptStepAdamw(),
    OptStepSgd(),
    Sleep(),
)
