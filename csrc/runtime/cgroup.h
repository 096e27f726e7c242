/* The CPU quota of a container or a systemd slice. */
#pragma once

#include <stdint.h>

/* The cores that the tightest quota allows, in this process's cgroup and those above it, of either
 * version; INT64_MAX without one. Every path is looked up under `root`, which is "" but in tests.
 */
int64_t cgroup_cores(const char *root);
