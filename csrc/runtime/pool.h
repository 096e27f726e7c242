/* The thread pool: fork and join, with the caller as thread 0. */
#pragma once

#include "api.h"
#include "base.h"

/* The threads of one run, and whether it has been asked to stop. */
typedef struct {
    int threads;
    struct board *lent;  /* where a host's threads look for work, or NULL for the core's own */
    struct trace *trace; /* NULL unless times are being recorded */
    int (*interrupted)(void *context);
    void *context;
    _Atomic bool stopped;
    /* Only the caller uses these, so they keep off the line that the workers read. */
    _Alignas(CACHE_LINE) int64_t next_poll, grains_done;
    int usual_board;
} thread_team;

/* Does items [begin, end). `thread` is below the team's count, and picks the scratch to use. */
typedef void range_task(const void *job, int64_t begin, int64_t end, int thread);

/* Does items [0, count) in pieces of `grain`, and returns when all are done. One piece runs on the
 * caller at no cost; a hand-over costs about 0.2 us, so make a piece worth a few microseconds. Each
 * thread starts on its own consecutive share, which keeps its data in its cache from call to call,
 * and then takes from the far end of the others'. Any thread may do any piece, so a result must not
 * depend on which. A team that has been stopped skips its pieces. */
void parallel_for(thread_team *team, int64_t count, int64_t grain, range_task *task,
                  const void *job);

/* For a piece that may run long, to ask every so often, and to give up if so. It reads the clock.
 */
bool should_stop(thread_team *team, int thread);

/* A team that nothing interrupts, of the default size when `threads` is 0. */
thread_team team_of(int threads);

/* Runs `body` on the caller, with the threads that `launch` brings as the team's workers. */
void with_lent_threads(thread_team *team, sim_launch launch, void (*body)(void *), void *argument);
