/* Facts about this machine that tuning may depend on. */
#pragma once

#include <pthread.h>

#include "base.h"

typedef struct {
    int64_t l1, l2, l3; /* bytes of data cache; the first two are a core's own */
} cache_sizes;

const cache_sizes *cpu_caches(void);

/* A scheduler that saves power wakes a thread on its waker's core, and takes milliseconds to part
 * them. So the waker bars its own core, and the thread lifts the bar once it runs. */
void keep_off_this_core(pthread_t thread);
void allow_all_cores(void);
