#pragma once

/* clang-format off */
#define RECURRENT_OPS(X) \
    X(gated_delta_net) X(ssm_scan) X(gated_linear_attn) X(rwkv_wkv6) X(rwkv_wkv7) \
    X(ssm_conv) X(running_conv) X(solve_tri) \
    X(dsv4_hc_comb) X(dsv4_hc_pre) X(dsv4_hc_post)
/* clang-format on */
