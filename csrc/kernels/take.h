/* Copying the elements that indices choose. */
#pragma once

#include "base.h"

/* Where a grid starts, and the bytes from one place to the next, along a line and across lines. */
typedef struct {
    char *data;
    int64_t along, across;
} grid;

/* Each element of `to` comes from its place in `from`, moved on by its index times `stride`. */
typedef struct {
    grid from, index, to;
    int64_t count, lines;
    int64_t size; /* of an element: any number of bytes */
    int index_type;
    int64_t stride, length; /* a negative index first has `length` added */
    bool streams;           /* as stream_bytes does */
} take_block;

void take(const take_block *block) PER_TARGET(take);
