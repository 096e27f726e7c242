/* The cores that threads may run on. */
#pragma once

#include <pthread.h>
#include <sched.h>

#include "base.h"

/* Of the calling thread's CPUs: those of one core count once, and efficiency cores do not count. */
int64_t fast_cores_allowed(void);

/* A scheduler that saves power wakes a thread on its waker's core, and takes milliseconds to part
 * them. So the waker bars its own core, and the thread lifts the bar once it runs. */
typedef struct {
    bool set;
#ifdef __linux__
    cpu_set_t before, during;
#endif
} core_bar;

void bar_this_core(pthread_t thread, core_bar *bar);
void lift_bar(core_bar *bar);
