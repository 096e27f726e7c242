#pragma once

#include "ggml/rules/rule.h"

/* The precisions allow a backend to be less exact than ggml's CPU backend, which ignores them. */
enum { SUM_PRECISION = 0, PRODUCT_HINT = 1, ACTIVATION_PRECISION = 3 };

/* The source that holds the weights' scale, which scales.c applies. The next one is the scale by
 * which a backend may quantize the activations, and ggml's CPU backend ignores that too. */
enum { MATRIX_SCALE = 2, EXPERT_SCALE = 3 };

static bool has_known_hint(const translation *t) {
    enum { HADAMARD = 1 };
    return (uint32_t)t->op->words[PRODUCT_HINT] <= HADAMARD;
}

#define PRODUCT(scale)                                                                             \
    .adjust = has_known_hint, .other_sources = BITS(scale, scale + 1),                             \
    .other_words = BIT(SUM_PRECISION) | BIT(PRODUCT_HINT) | BIT(ACTIVATION_PRECISION)

static const rule products_rules[] = {
    {.op = "MUL_MAT",
     .params = {ALWAYS("round_activations"), FLAG(PRODUCT_HINT, "hadamard")},
     PRODUCT(MATRIX_SCALE)},
    {.op = "MUL_MAT_ID", .params = {ALWAYS("round_activations")}, PRODUCT(EXPERT_SCALE)},
    {0},
};
