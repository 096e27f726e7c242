#include "runtime/cpu.h"

#include <sched.h>
#include <unistd.h>

#include "api.h"
#include "runtime/cgroup.h"

static cache_sizes caches = {32 << 10, 512 << 10, 16 << 20};
static int usable_cores;

static int64_t cores_in_affinity_mask(void) {
#ifdef __linux__
    cpu_set_t mask;
    if (!sched_getaffinity(0, sizeof mask, &mask)) return CPU_COUNT(&mask);
#endif
    return sysconf(_SC_NPROCESSORS_ONLN);
}

static void inspect(void) {
    const int64_t cores = min64(cores_in_affinity_mask(), cgroup_cores(""));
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

void keep_off_this_core(pthread_t thread) {
#ifdef __linux__
    cpu_set_t mask;
    const int core = sched_getcpu();
    if (core < 0 || sched_getaffinity(0, sizeof mask, &mask) || CPU_COUNT(&mask) < 2) return;
    CPU_CLR(core, &mask);
    pthread_setaffinity_np(thread, sizeof mask, &mask);
#else
    (void)thread;
#endif
}

void allow_all_cores(void) {
#ifdef __linux__
    cpu_set_t mask;
    if (!sched_getaffinity(getpid(), sizeof mask, &mask)) sched_setaffinity(0, sizeof mask, &mask);
#endif
}
