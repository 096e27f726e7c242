/* Rounding a product's activations for its block-type weights. */
#pragma once

#include "ops/products/product.h"

/* Equal for types of weights that read the same rounding. Never 0. */
int64_t rounding_key(int weight_type) PER_TARGET(rounding_key);
/* The bytes that each row of x takes. */
int64_t rounded_row_size(int weight_type, int64_t length) PER_TARGET(rounded_row_size);

typedef struct {
    int weight_type;
    char *to;
} rounding;

/* Reads x once, for each of `count` roundings. */
void round_activations(const sim_tensor *x, const rounding *roundings, int count, thread_team *team)
    PER_TARGET(round_activations);
