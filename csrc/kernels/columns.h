/* Turns rows into lanes, for the kernels that give each row a lane of its own. */
#pragma once

#include "base.h"

/* to[c][r] = from[r][c], touching nothing else. Strides count bytes. */
void turn_floats(char *to, int64_t to_stride, const char *from, int64_t from_stride, int64_t rows,
                 int64_t columns) PER_TARGET(turn_floats);
