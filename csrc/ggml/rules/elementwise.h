#pragma once

#include "ggml/rules/rule.h"
#include "kernels/map.h"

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
#define PLAIN_GATED(name, NAME, ...) {.op = #NAME, GATED},

static const rule elementwise_rules[] = {
    {.op = "SCALE", .params = {FLOAT(0, "scale"), FLOAT(1, "bias")}},
    {.op = "CLAMP", .params = {FLOAT(0, "min"), FLOAT(1, "max")}},
    {.op = "LEAKY_RELU", .params = {FLOAT(0, "negative_slope")}},
    {.op = "XIELU",
     .params = {FLOAT(1, "alpha_n"), FLOAT(2, "alpha_p"), FLOAT(3, "beta"), FLOAT(4, "eps")}},
    {.op = "SWIGLU_OAI", GATED, .params = {FLOAT(2, "alpha"), FLOAT(3, "limit")}},
    {.op = "SWIGLU_CLAMP", GATED, .params = {FLOAT(3, "limit")}},
    GATED_MAPS(PLAIN_GATED) /* an op's first rule is the one that counts */
    {0},
};
