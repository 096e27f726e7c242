#pragma once

/* clang-format off */
#define ATTENTION_OPS(X) \
    X(flash_attn_ext) X(flash_attn_rows) X(rope) X(rope_back) X(lightning_indexer) X(top_k_mask) \
    X(diag_mask_inf) X(diag_mask_zero) X(timestep_embedding) X(get_rel_pos) X(add_rel_pos)
/* clang-format on */
