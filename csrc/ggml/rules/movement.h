#pragma once

#include "ggml/rules/rule.h"

/* The last source of CPY and SET_ROWS is the destination, of which the result is a view. */
static const rule movement_rules[] = {
    {.op = "DUP", .core = "CPY"},
    {.op = "CONT", .core = "CPY"},
    {.op = "CPY", .params = {ALWAYS("round_activations")}, .other_sources = BIT(1)},
    {.op = "SET_ROWS", .other_sources = BIT(2)},
    {0},
};
