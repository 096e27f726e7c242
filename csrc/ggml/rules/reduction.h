#pragma once

#include "ggml/rules/rule.h"

static const rule reduction_rules[] = {
    {.op = "NORM", .params = {FLOAT(0, "eps")}},
    {.op = "RMS_NORM", .params = {FLOAT(0, "eps")}},
    {.op = "L2_NORM", .params = {FLOAT(0, "eps")}},
    {.op = "GROUP_NORM", .params = {INTEGER(0, "num_groups"), FLOAT(1, "eps")}},
    {.op = "SOFT_MAX", .params = {FLOAT(0, "scale"), FLOAT(1, "max_bias")}},
    {0},
};
