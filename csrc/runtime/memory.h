/* Scratch for callers that bring none. One buffer is kept between runs, so that they take no page
 * faults. */
#pragma once

#include "base.h"

enum { HUGE_PAGE = 2 << 20 };

/* Aligned to a cache line, or NULL. */
void *borrow_scratch(size_t size);
void return_scratch(void *scratch);
