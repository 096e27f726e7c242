/* Copying a block of any rank and strides, whose elements are only bytes. */
#pragma once

#include "base.h"

enum { MAX_COPY_AXES = 16 };

/* Strides count bytes. One of 0 in the source repeats an element. */
typedef struct {
    int64_t count, to, from;
} copy_axis;

typedef struct {
    char *to;
    const char *from;
    int64_t size; /* of an element */
    bool streams; /* long runs go past the cache */
    int rank;
    copy_axis axes[MAX_COPY_AXES]; /* outermost first, and none empty */
} strided_copy;

void copy_strided(const strided_copy *copy) PER_TARGET(copy_strided);
