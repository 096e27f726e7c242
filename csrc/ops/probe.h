/* Work that runs at the machine's limits, for benchmarks to measure kernels against. */
#pragma once

#include "runtime/pool.h"

/* Both give the work that they did: operations, or 0 for a type that is not multiplied; bytes. */
double probe_multiply(int type, int64_t rounds, thread_team *team) PER_TARGET(probe_multiply);
double probe_read(const void *data, size_t size, thread_team *team) PER_TARGET(probe_read);
