#pragma once

#include "ggml/rules/rule.h"

/* clang-format off */
#define SLIDING(axes) \
    INTEGERS(0, axes, "stride"), INTEGERS(axes, axes, "padding"), INTEGERS(2 * axes, axes, "dilation")
/* clang-format on */

/* The first source only lends its shape to the window. */
static bool window_of_source(const translation *t, int axes) {
    const int64_t *ne = t->src[0].ne;
    const double kernel[] = {(double)ne[0], (double)ne[1], (double)ne[2]};
    t->src[0] = t->src[1], t->node->src[1] = NULL;
    return sim_set_param(t->node, "kernel", kernel, axes, NULL) == SIM_OK;
}

/* With one axis, the words of the second may hold anything. */
static bool columns_1d_or_2d(const translation *t) {
    static const char *const names[] = {"stride", "padding", "dilation"};
    const int axes = t->op->words[6] == 1 ? 2 : 1;
    for (int i = 0; i < 3; i++) {
        const double values[] = {t->op->words[2 * i], t->op->words[2 * i + 1]};
        if (sim_set_param(t->node, names[i], values, axes, NULL)) return false;
    }
    return window_of_source(t, axes);
}

static bool columns_3d(const translation *t) { return window_of_source(t, 3); }

static bool is_plain_transpose(const translation *t) {
    return !t->op->words[1] && t->op->words[2] == 1;
}

static bool same_strides(const translation *t) {
    const double strides[] = {t->op->words[0], t->op->words[0]};
    return sim_set_param(t->node, "stride", strides, 2, NULL) == SIM_OK;
}

static bool is_max_or_average(const translation *t) { return (uint32_t)t->op->words[0] < 2; }

static bool mode_and_flags(const translation *t) {
    const uint32_t word = t->op->words[0];
    return word < BIT(10) && set_param(t, "mode", word & 0xFF) &&
           set_param(t, "align_corners", word >> 8 & 1) && set_param(t, "antialias", word >> 9);
}

static const rule window_rules[] = {
    {.op = "IM2COL", .other_words = BITS(0, 6), .adjust = columns_1d_or_2d},
    {.op = "IM2COL_3D", .params = {SLIDING(3), INTEGER(9, "channels")}, .adjust = columns_3d},
    {.op = "COL2IM_1D",
     .params = {INTEGER(0, "stride"), INTEGER(1, "channels"), INTEGER(2, "padding")}},
    {.op = "CONV_2D", .params = {SLIDING(2)}},
    {.op = "CONV_2D_DW", .params = {SLIDING(2)}},
    {.op = "CONV_3D", .params = {SLIDING(3), INTEGER(9, "channels")}, .other_words = BITS(10, 11)},
    {.op = "CONV_TRANSPOSE_1D",
     .params = {INTEGER(0, "stride")},
     .other_words = BITS(1, 2),
     .adjust = is_plain_transpose},
    {.op = "CONV_TRANSPOSE_2D", .other_words = BIT(0), .adjust = same_strides},
    {.op = "POOL_1D",
     .params = {FLAG(0, "average"), INTEGER(1, "kernel"), INTEGER(2, "stride"),
                INTEGER(3, "padding"), ALWAYS("finite")},
     .adjust = is_max_or_average},
    {.op = "POOL_2D",
     .params = {FLAG(0, "average"), INTEGERS(1, 2, "kernel"), INTEGERS(3, 2, "stride"),
                INTEGERS(5, 2, "padding"), ALWAYS("finite"), ALWAYS("count_padding")},
     .adjust = is_max_or_average},
    {.op = "UPSCALE",
     .params = {ALWAYS("ratio_in_f32")},
     .other_words = BIT(0),
     .adjust = mode_and_flags},
    {0},
};
