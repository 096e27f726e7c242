#pragma once

#include "ggml/rules/rule.h"

static const rule window_rules[] = {
    {0},
};
