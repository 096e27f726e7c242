/* Several callers share the workers of a machine said to have 16 cores. Every item of every job
 * must be done once, by a thread number that is in range and that no other thread has at the time.
 */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "runtime/pool.h"

enum { CALLERS = 6, JOBS = 40, MOST_ITEMS = 3000 };

int sim_default_threads(void) { return 16; }

typedef struct {
    int threads, visits[MOST_ITEMS];
    _Atomic bool busy[SIM_MAX_THREADS];
} tally;

static void require(bool condition, const char *fault) {
    if (condition) return;
    puts(fault);
    exit(1);
}

static void visit(const void *job, int64_t begin, int64_t end, int thread) {
    tally *t = (tally *)job;
    require(thread < t->threads && !atomic_exchange(&t->busy[thread], true), "wrong thread");
    for (int64_t i = begin; i < end; i++) t->visits[i]++;
    if (begin % 97 == 0) sched_yield();
    t->busy[thread] = false;
}

static void *call(void *argument) {
    static const int sizes[] = {2, 5, 16, 64};
    unsigned seed = (uintptr_t)argument;
    for (int job = 0; job < JOBS; job++) {
        tally t = {.threads = sizes[rand_r(&seed) % COUNT_OF(sizes)]};
        const int count = rand_r(&seed) % (job % 4 ? 80 : MOST_ITEMS);
        thread_team team = team_of(t.threads);
        parallel_for(&team, count, 1 + job % 3, visit, &t);
        for (int i = 0; i < MOST_ITEMS; i++) require(t.visits[i] == (i < count), "wrong items");
        if (job % 2) sim_rest();
    }
    return NULL;
}

int main(void) {
    pthread_t callers[CALLERS];
    for (uintptr_t i = 0; i < CALLERS; i++) pthread_create(&callers[i], NULL, call, (void *)i);
    for (int i = 0; i < CALLERS; i++) pthread_join(callers[i], NULL);
    puts("done");
}
