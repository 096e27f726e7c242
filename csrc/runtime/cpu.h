/* Facts about this machine that tuning may depend on. */
#pragma once

#include "base.h"

typedef struct {
    int64_t l1, l2, l3; /* bytes of data cache; the first two are a core's own */
} cache_sizes;

const cache_sizes *cpu_caches(void);
