#pragma once

#include "ggml/rules/rule.h"

static const rule indexing_rules[] = {
    {.op = "ARGSORT", .params = {FLAG(0, "descending")}},
    {.op = "GATHER", .adjust = decline},
    {.op = "SCATTER_MAX", .adjust = decline},
    {0},
};
