"""Attention, and the ops that encode positions."""

from backend.ops.attention.flash_attn import flash_attn_ext
from backend.ops.attention.rope import rope, rope_back

__all__ = ["flash_attn_ext", "rope", "rope_back"]
