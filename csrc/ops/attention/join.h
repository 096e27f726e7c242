/* From what a row has gathered to its output. */
#pragma once

#include "ops/attention/block.h"

/* Joins `count` partial results, which it spoils, and the sink. Gives whether the output is finite.
 */
bool write_row(const attention *a, attention_row row, float *partials, int64_t count)
    PER_TARGET(write_row);
