/* Block-type weights that are not packed, times one column, along the rows as they are stored. It
 * spares turning them, for the types whose codes lie in runs as long as a vector. An output matrix
 * that is tied to the embeddings is never packed, and is usually of such a type. */
#pragma once

#include "kernels/block_direct.h"

/* As multiply_direct. Gives false, and does nothing, for another type or vector width. */
bool multiply_along_rows(int type, const bundle *weights, int64_t count, column x, vf32 *totals)
    PER_TARGET(multiply_along_rows);
