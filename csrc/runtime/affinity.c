#include "runtime/affinity.h"

#include <unistd.h>

#include "runtime/topology.h"

int64_t fast_cores_allowed(void) {
#ifdef __linux__
    cpu_set_t mask;
    if (!sched_getaffinity(0, sizeof mask, &mask)) {
        bool allowed[CPU_SETSIZE];
        for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) allowed[cpu] = CPU_ISSET(cpu, &mask);
        return fast_cores("", allowed, CPU_SETSIZE);
    }
#endif
    return sysconf(_SC_NPROCESSORS_ONLN);
}

void bar_this_core(pthread_t thread, core_bar *bar) {
#ifdef __linux__
    const int core = sched_getcpu();
    if (core < 0 || pthread_getaffinity_np(thread, sizeof bar->before, &bar->before)) return;
    bar->during = bar->before;
    CPU_CLR(core, &bar->during);
    bar->set = CPU_ISSET(core, &bar->before) && CPU_COUNT(&bar->during) &&
               !pthread_setaffinity_np(thread, sizeof bar->during, &bar->during);
#else
    (void)thread, (void)bar;
#endif
}

void lift_bar(core_bar *bar) {
#ifdef __linux__
    cpu_set_t mask; /* the host may have pinned the thread meanwhile */
    if (bar->set && !sched_getaffinity(0, sizeof mask, &mask) && CPU_EQUAL(&mask, &bar->during))
        sched_setaffinity(0, sizeof bar->before, &bar->before);
#endif
    bar->set = false;
}
