#pragma once

#include "ggml/rules/rule.h"

enum { ROPE_MODE = 2, ROPE_NEOX = 2 };
/* Both only let a backend do less: sum in f16, or expect few keys to be unmasked. */
enum { ATTENTION_PRECISION = 3, ATTENTION_MOST_KEYS = 4 };

static bool has_known_mode(const translation *t) { return !(t->op->words[ROPE_MODE] & ~ROPE_NEOX); }

static const rule attention_rules[] = {
    {.op = "ROPE",
     .params = {INTEGER(1, "n_dims"), FLAG(ROPE_MODE, "neox"), FLAG(3, "exact_ramp"),
                INTEGER(4, "n_ctx_orig"), FLOAT(5, "freq_base"), FLOAT(6, "freq_scale"),
                FLOAT(7, "ext_factor"), FLOAT(8, "attn_factor"), FLOAT(9, "beta_fast"),
                FLOAT(10, "beta_slow"), INTEGER(15, "offset")},
     .other_words = BITS(11, 14), /* sections, which only other modes use */
     .adjust = has_known_mode},
    {.op = "FLASH_ATTN_EXT",
     .params = {FLOAT(0, "scale"), FLOAT(1, "max_bias"), FLOAT(2, "logit_softcap")},
     .other_words = BIT(ATTENTION_PRECISION) | BIT(ATTENTION_MOST_KEYS)},
    {0},
};
