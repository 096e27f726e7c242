/* The fast Walsh-Hadamard transform. */
#pragma once

#include "simd/simd.h"

/* Multiplies by Sylvester's matrix over the root of `count`: a power of two, at least LANES. `to`
 * may be `from`. */
void hadamard_transform(const float *from, float *to, int64_t count) PER_TARGET(hadamard_transform);
