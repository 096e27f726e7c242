"""Matrix products."""

from backend.ops.products.matmul import CubeTile, matmul, mul_mat, mul_mat_id, pack

__all__ = ["CubeTile", "matmul", "mul_mat", "mul_mat_id", "pack"]
