#pragma once

#include "ggml/rules/rule.h"

static const rule reduction_rules[] = {
    {.op = "NORM", .params = {FLOAT(0, "eps")}},
    {.op = "RMS_NORM", .params = {FLOAT(0, "eps")}},
    {.op = "SOFT_MAX", .params = {FLOAT(0, "scale"), FLOAT(1, "max_bias")}},
    {0},
};
