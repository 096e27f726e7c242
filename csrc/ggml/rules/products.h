#pragma once

#include "ggml/rules/rule.h"

/* The precisions allow a backend to be less exact than ggml's CPU backend, which ignores them. */
enum { SUM_PRECISION = 0, PRODUCT_HINT = 1, ACTIVATION_PRECISION = 3 };

/* A matrix that is hinted to be Hadamard's holds its values all the same. */
static bool has_known_hint(const translation *t) {
    enum { HADAMARD = 1 };
    return (uint32_t)t->op->words[PRODUCT_HINT] <= HADAMARD;
}

#define PRODUCT                                                                                    \
    .params = {ALWAYS("round_activations")}, .adjust = has_known_hint,                             \
    .other_words = BIT(SUM_PRECISION) | BIT(PRODUCT_HINT) | BIT(ACTIVATION_PRECISION)

static const rule products_rules[] = {
    {.op = "MUL_MAT", PRODUCT},
    {.op = "MUL_MAT_ID", PRODUCT},
    {0},
};
