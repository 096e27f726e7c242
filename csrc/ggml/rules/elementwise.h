#pragma once

#include "ggml/rules/rule.h"

enum { GLU_SWAPPED = 1 };

/* The one-tensor form of GLU holds gate and up as the halves of each row. */
static bool split_halves(const translation *t) {
    if (t->op->src[1]) return true;
    sim_tensor first = t->src[0];
    first.ne[0] = t->op->ne[0];
    const int swapped = t->op->words[GLU_SWAPPED] != 0;
    set_source(t, swapped, first);
    set_source(t, !swapped, moved_by(first, first.ne[0] * first.nb[0]));
    return true;
}

#define GATED .other_words = BIT(GLU_SWAPPED), .adjust = split_halves

static const rule elementwise_rules[] = {
    {.op = "SCALE", .params = {FLOAT(0, "scale"), FLOAT(1, "bias")}},
    {.op = "GEGLU", GATED},
    {.op = "SWIGLU", GATED},
    {0},
};
