/* Functions of one or two floats, element by element. */
#pragma once

#include "base.h"

#define MAP_FUNCTIONS(X) X(ADD) X(SUB) X(MUL) X(DIV) X(SCALE) X(SILU) X(GELU) X(SWIGLU) X(GEGLU)

#define X(name) MAP_##name,
typedef enum { MAP_FUNCTIONS(X) } map_function;
#undef X

typedef struct {
    map_function function;
    float scale, bias;
} mapping;

/* `y` may be `a` or `b`. A function of one float ignores `b`, which must still be readable. */
void map_floats(const mapping *map, const float *a, const float *b, float *y, int64_t count)
    PER_TARGET(map_floats);
