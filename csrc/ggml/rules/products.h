#pragma once

#include "ggml/rules/rule.h"

/* The precisions allow a backend to be less exact than ggml's CPU backend, which ignores them. */
enum { SUM_PRECISION = 0, PRODUCT_HINT = 1, ACTIVATION_PRECISION = 3 };

static bool has_known_hint(const translation *t) {
    enum { HADAMARD = 1 };
    return (uint32_t)t->op->words[PRODUCT_HINT] <= HADAMARD;
}

#define PRODUCT                                                                                    \
    .adjust = has_known_hint,                                                                      \
    .other_words = BIT(SUM_PRECISION) | BIT(PRODUCT_HINT) | BIT(ACTIVATION_PRECISION)

static const rule products_rules[] = {
    {.op = "MUL_MAT",
     .params = {ALWAYS("round_activations"), FLAG(PRODUCT_HINT, "hadamard")},
     PRODUCT},
    {.op = "MUL_MAT_ID", .params = {ALWAYS("round_activations")}, PRODUCT},
    {0},
};
