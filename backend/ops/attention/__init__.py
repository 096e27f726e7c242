"""Attention, and the ops that encode positions."""

from backend.ops.attention.flash_attn import flash_attn_ext
from backend.ops.attention.flash_attn_back import flash_attn_back
from backend.ops.attention.indexer import lightning_indexer
from backend.ops.attention.masks import diag_mask_inf, diag_mask_zero, top_k_mask
from backend.ops.attention.positions import add_rel_pos, get_rel_pos, timestep_embedding
from backend.ops.attention.rope import rope, rope_back

__all__ = [
    "add_rel_pos",
    "diag_mask_inf",
    "diag_mask_zero",
    "flash_attn_back",
    "flash_attn_ext",
    "get_rel_pos",
    "lightning_indexer",
    "rope",
    "rope_back",
    "timestep_embedding",
    "top_k_mask",
]
