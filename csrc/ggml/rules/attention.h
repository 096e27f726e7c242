#pragma once

#include "ggml/rules/rule.h"

/* Both only let a backend do less: sum in f16, or expect few keys to be unmasked. */
enum { ATTENTION_PRECISION = 3, ATTENTION_MOST_KEYS = 4 };

#define ROPE_WORDS                                                                                 \
    {INTEGER(1, "n_dims"),     INTEGER(2, "mode"),          FLAG(3, "exact_ramp"),                 \
     INTEGER(4, "n_ctx_orig"), FLOAT(5, "freq_base"),       FLOAT(6, "freq_scale"),                \
     FLOAT(7, "ext_factor"),   FLOAT(8, "attn_factor"),     FLOAT(9, "beta_fast"),                 \
     FLOAT(10, "beta_slow"),   INTEGERS(11, 4, "sections"), INTEGER(15, "offset")}

static const rule attention_rules[] = {
    {.op = "ROPE", .params = ROPE_WORDS},
    {.op = "ROPE_BACK", .params = ROPE_WORDS},
    {.op = "FLASH_ATTN_EXT",
     .params = {FLOAT(0, "scale"), FLOAT(1, "max_bias"), FLOAT(2, "logit_softcap")},
     .other_words = BIT(ATTENTION_PRECISION) | BIT(ATTENTION_MOST_KEYS)},
    {.op = "DIAG_MASK_INF", .params = {INTEGER(0, "n_past")}},
    {.op = "DIAG_MASK_ZERO", .params = {INTEGER(0, "n_past")}},
    {.op = "TIMESTEP_EMBEDDING", .params = {INTEGER(0, "dim"), INTEGER(1, "max_period")}},
    {.op = "ADD_REL_POS", .other_words = BIT(0) /* whether it is in place */},
    {0},
};
