#pragma once

#include "ggml/rules/rule.h"

/* Before 1.0, SUM is defined only on contiguous rows, and ggml's own kernel asserts that. */
static bool sums_whole_rows(const translation *t) { return t->op->src[0]->nb[0] == t->op->nb[0]; }

static const rule reduction_rules[] = {
    {.op = "SUM", .adjust = sums_whole_rows},
    {.op = "NORM", .params = {FLOAT(0, "eps")}},
    {.op = "RMS_NORM", .params = {FLOAT(0, "eps")}},
    {.op = "L2_NORM", .params = {FLOAT(0, "eps")}},
    {.op = "GROUP_NORM", .params = {INTEGER(0, "num_groups"), FLOAT(1, "eps")}},
    {.op = "SOFT_MAX", .params = {FLOAT(0, "scale"), FLOAT(1, "max_bias")}},
    {0},
};
