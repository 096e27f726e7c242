"""Matrix products."""

from backend.ops.products.experts import mul_mat_id
from backend.ops.products.hadamard import hadamard
from backend.ops.products.matmul import CubeTile, matmul, mul_mat, pack
from backend.ops.products.out_prod import out_prod

__all__ = ["CubeTile", "hadamard", "matmul", "mul_mat", "mul_mat_id", "out_prod", "pack"]
