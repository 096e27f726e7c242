/* How Linux says that CPUs and memory are arranged. Every path is looked up under `root`, which is
 * "" but in tests. */
#pragma once

#include "base.h"

/* How many cores the allowed ones of `count` CPUs lie on. Efficiency cores count only if there are
 * no others, since every join would wait for them. */
int64_t fast_cores(const char *root, const bool *allowed, int count);

bool has_several_memory_nodes(const char *root);
