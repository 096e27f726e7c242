"""Attention, and the ops that encode positions."""

from testops.cases.attention.flash_attn import Attention
from testops.cases.attention.rope import Rope, RopeBack
from testops.spec.record import Record

RECORDS: tuple[Record, ...] = (
    Attention(),
    Rope(),
    RopeBack(),
)
