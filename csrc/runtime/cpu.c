#include "runtime/cpu.h"

#include <pthread.h>
#include <unistd.h>

#include "api.h"
#include "runtime/affinity.h"
#include "runtime/cgroup.h"

static cache_sizes caches = {32 << 10, 512 << 10, 16 << 20};
static int usable_cores;

static void inspect(void) {
    const int64_t cores = min64(fast_cores_allowed(), cgroup_cores(""));
    usable_cores = (int)max64(1, min64(cores, SIM_MAX_THREADS));
#ifdef _SC_LEVEL1_DCACHE_SIZE
    const cache_sizes found = {sysconf(_SC_LEVEL1_DCACHE_SIZE), sysconf(_SC_LEVEL2_CACHE_SIZE),
                               sysconf(_SC_LEVEL3_CACHE_SIZE)};
    if (found.l1 > 0) caches.l1 = found.l1;
    if (found.l2 > 0) caches.l2 = found.l2;
    if (found.l3 > 0) caches.l3 = found.l3;
#endif
}

static pthread_once_t inspected = PTHREAD_ONCE_INIT;

const cache_sizes *cpu_caches(void) {
    pthread_once(&inspected, inspect);
    return &caches;
}

int sim_default_threads(void) {
    pthread_once(&inspected, inspect);
    return usable_cores;
}
