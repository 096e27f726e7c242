#pragma once

#include "ggml/rules/rule.h"

/* The words are pairs of widths, and the right ones show in the result's shape. */
static bool left_widths(const translation *t) {
    const int32_t *words = t->op->words;
    const double left[] = {words[0], words[2], words[4], words[6]};
    return sim_set_param(t->node, "left", left, HOST_RANK, NULL) == SIM_OK;
}

/* The words are three strides and an offset, in bytes. */
static bool window_in_elements(const translation *t) {
    const int32_t *words = t->op->words;
    const double size = (double)t->dst[0].nb[0];
    const double strides[] = {1, words[0] / size, words[1] / size, words[2] / size};
    return sim_set_param(t->node, "strides", strides, HOST_RANK, NULL) == SIM_OK &&
           set_param(t, "offset", words[3] / size);
}

/* Upper with and without the diagonal, then lower. */
static bool triangle_kind(const translation *t) {
    const uint32_t kind = t->op->words[0];
    return kind < 4 && set_param(t, "upper", kind < 2) &&
           set_param(t, "k", (int[]){0, 1, 0, -1}[kind]);
}

/* The last source of CPY and SET_ROWS is the destination, of which the result is a view. */
static const rule movement_rules[] = {
    {.op = "DUP", .core = "CPY"},
    {.op = "CONT", .core = "CPY"},
    {.op = "CPY", .params = {ALWAYS("round_activations")}, .other_sources = BIT(1)},
    {.op = "SET_ROWS", .other_sources = BIT(2)},
    {.op = "CONCAT", .params = {INTEGER(0, "dim")}},
    {.op = "FILL", .params = {FLOAT(0, "value")}},
    {.op = "ARANGE", .params = {FLOAT(0, "start"), FLOAT(2, "step")}, .other_words = BIT(1)},
    {.op = "PAD",
     .params = {FLAG(8, "circular")},
     .other_words = BITS(0, 7),
     .adjust = left_widths},
    {.op = "PAD_REFLECT_1D", .params = {INTEGER(0, "left")}, .other_words = BIT(1)},
    {.op = "ROLL", .params = {INTEGERS(0, 4, "shift")}},
    {.op = "SET", .other_words = BITS(0, 4), .adjust = window_in_elements},
    {.op = "ACC", .other_words = BITS(0, 4), .adjust = window_in_elements},
    {.op = "TRI", .other_words = BIT(0), .adjust = triangle_kind},
    {.op = "WIN_PART", .other_words = BITS(0, 2)},
    {.op = "WIN_UNPART", .other_words = BIT(0)},
    {0},
};
