"""Linear recurrences, and the small ops that the same models use."""

from backend.ops.recurrent.hyper_connections import dsv4_hc_comb, dsv4_hc_post, dsv4_hc_pre
from backend.ops.recurrent.linear_attention import (
    gated_delta_net,
    gated_linear_attn,
    rwkv_wkv6,
    rwkv_wkv7,
)
from backend.ops.recurrent.solve_tri import solve_tri
from backend.ops.recurrent.ssm import ssm_conv, ssm_scan

__all__ = [
    "dsv4_hc_comb",
    "dsv4_hc_post",
    "dsv4_hc_pre",
    "gated_delta_net",
    "gated_linear_attn",
    "rwkv_wkv6",
    "rwkv_wkv7",
    "solve_tri",
    "ssm_conv",
    "ssm_scan",
]
