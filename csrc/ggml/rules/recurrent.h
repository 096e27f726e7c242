#pragma once

#include "ggml/rules/rule.h"

static const rule recurrent_rules[] = {
    {0},
};
