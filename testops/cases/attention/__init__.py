"""Attention, and the ops that encode positions."""

import backend
from testops.cases.attention.flash_attn import Attention
from testops.cases.attention.flash_attn_back import AttentionBack
from testops.cases.attention.indexer import LightningIndexer
from testops.cases.attention.masks import DiagonalMask, TopKMask
from testops.cases.attention.positions import AddRelPos, GetRelPos, TimestepEmbedding
from testops.cases.attention.rope import Rope, RopeBack
from testops.spec.record import Record

RECORDS: tuple[Record, ...] = (
    Attention(),
    AttentionBack(),
    LightningIndexer(),
    TopKMask(),
    DiagonalMask("DIAG_MASK_INF", backend.diag_mask_inf),
    DiagonalMask("DIAG_MASK_ZERO", backend.diag_mask_zero),
    Rope(),
    RopeBack(),
    TimestepEmbedding(),
    GetRelPos(),
    AddRelPos(),
)
