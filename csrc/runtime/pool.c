/* The caller waits for pieces, never for workers: one that is asleep, descheduled or could not be
 * started only loses its share to the others. */
#include "runtime/pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <time.h>

#include "runtime/cpu.h"
#include "simd/relax.h"

enum { SPIN_NS = 1000000, POLL_NS = 50000000, SPINS_PER_YIELD = 8192, MAX_PIECES = 1 << 22 };

/* A thread's unclaimed pieces. Claims swap the whole word, which names the size of the team too,
 * so a worker left over from an earlier job cannot join one that has no scratch for it. */
typedef union {
    struct {
        uint64_t begin : 24, end : 24, threads : 16;
    };
    uint64_t word;
} share;

typedef struct {
    _Alignas(2 * CACHE_LINE) _Atomic uint64_t share;
    _Atomic bool asleep;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t wake;
} worker;

typedef struct {
    thread_team *team;
    range_task *task;
    const void *job;
    int64_t count, grain, piece_size; /* a piece is one grain, unless there are millions */
} range_job;

typedef struct thread_pool {
    worker workers[SIM_MAX_THREADS];
    _Alignas(2 * CACHE_LINE) range_job current;
    _Atomic bool resting;
    _Alignas(2 * CACHE_LINE) _Atomic int64_t done_by_workers;
    _Alignas(2 * CACHE_LINE) _Atomic bool busy;
} thread_pool;

static thread_pool own, lent;
static int started; /* of our own workers */
static _Atomic bool lending;

static int64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static void poll_interrupt(thread_team *team) {
    const int64_t now = now_ns();
    if (now < team->next_poll) return;
    if (team->next_poll && team->interrupted(team->context)) team->stopped = true;
    team->next_poll = now + POLL_NS;
}

bool should_stop(thread_team *team, int thread) {
    if (thread == 0 && team->interrupted) poll_interrupt(team);
    return atomic_load_explicit(&team->stopped, memory_order_relaxed);
}

static void do_piece(const range_job *range, int64_t piece, int thread) {
    enum { GRAINS_PER_POLL = 4 };
    thread_team *team = range->team;
    const int64_t end = min64((piece + 1) * range->piece_size, range->count);
    for (int64_t begin = piece * range->piece_size; begin < end; begin += range->grain) {
        if (atomic_load_explicit(&team->stopped, memory_order_relaxed)) return;
        range->task(range->job, begin, min64(begin + range->grain, end), thread);
        if (thread == 0 && team->interrupted && ++team->grains_done % GRAINS_PER_POLL == 0)
            poll_interrupt(team);
    }
}

/* Takes the first piece of one's own share, or the last of another's. Gives -1 when none is left.
 */
static int64_t claim(thread_pool *pool, int owner, int thread) {
    _Atomic uint64_t *word = &pool->workers[owner].share;
    share seen = {.word = atomic_load_explicit(word, memory_order_relaxed)};
    while (seen.begin < seen.end && thread < (int)seen.threads) {
        share left = seen;
        const int64_t piece = owner == thread ? left.begin++ : --left.end;
        if (atomic_compare_exchange_weak(word, &seen.word, left.word)) return piece;
    }
    return -1;
}

static int64_t do_pieces(thread_pool *pool, int thread, int threads) {
    int64_t done = 0;
    for (int turn = 0; turn < threads; turn++)
        for (int64_t piece; (piece = claim(pool, (thread + turn) % threads, thread)) >= 0; done++)
            do_piece(&pool->current, piece, thread);
    return done;
}

/* Yielding now and then lets more threads than cores make progress. Gives whether it did. */
static bool spin(int64_t spins) {
    cpu_relax();
    if (spins % SPINS_PER_YIELD) return false;
    sched_yield();
    return true;
}

static void sleep_until_woken(worker *self) {
    pthread_mutex_lock(&self->lock);
    self->asleep = true;
    const share mine = {.word = self->share};
    if (mine.begin < mine.end) self->asleep = false;
    while (self->asleep) pthread_cond_wait(&self->wake, &self->lock);
    pthread_mutex_unlock(&self->lock);
    allow_all_cores();
}

static void wake(worker *sleeper) {
    keep_off_this_core(sleeper->thread);
    pthread_mutex_lock(&sleeper->lock);
    sleeper->asleep = false;
    pthread_mutex_unlock(&sleeper->lock);
    pthread_cond_signal(&sleeper->wake);
}

static share wait_for_share(worker *self) {
    for (int64_t spins = 1, deadline = 0;; spins++) {
        const share mine = {.word = atomic_load_explicit(&self->share, memory_order_relaxed)};
        if (mine.begin < mine.end) return mine;
        bool tired = atomic_load_explicit(&own.resting, memory_order_relaxed);
        if (spin(spins)) {
            if (!deadline) deadline = now_ns() + SPIN_NS;
            tired |= now_ns() > deadline;
        }
        if (tired) {
            sleep_until_woken(self);
            deadline = 0;
        }
    }
}

static void *work(void *argument) {
    worker *self = argument;
    for (;;) {
        const share mine = wait_for_share(self);
        own.done_by_workers += do_pieces(&own, (int)(self - own.workers), mine.threads);
    }
    return NULL;
}

static void forget_workers(void) {
    if (started || own.busy) memset(&own, 0, sizeof own);
    started = 0;
}

__attribute__((constructor)) static void survive_fork(void) {
    pthread_atfork(NULL, NULL, forget_workers);
}

/* Gives how many threads there are, of those wanted. Workers leave signals to the host's threads.
 */
static int start_workers(int wanted) {
    if (started + 1 >= wanted) return wanted;
    sigset_t blocked, previous;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &blocked, &previous);
    for (; started + 1 < wanted; started++) {
        worker *next = &own.workers[started + 1];
        pthread_mutex_init(&next->lock, NULL);
        pthread_cond_init(&next->wake, NULL);
        if (pthread_create(&next->thread, NULL, work, next)) break;
        pthread_detach(next->thread);
        keep_off_this_core(next->thread);
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return started + 1;
}

static void share_out(const range_job *range, int64_t pieces, int threads) {
    thread_pool *pool = range->team->pool;
    pool->current = *range;
    atomic_store_explicit(&pool->resting, false, memory_order_relaxed);
    atomic_store_explicit(&pool->done_by_workers, 0, memory_order_relaxed);
    for (int thread = threads - 1; thread >= 0; thread--) {
        worker *owner = &pool->workers[thread];
        const share part = {{pieces * thread / threads, pieces * (thread + 1) / threads, threads}};
        owner->share = part.word;
        if (owner->asleep) wake(owner);
    }
    const int64_t left_to_workers = pieces - do_pieces(pool, 0, threads);
    for (int64_t spins = 1; pool->done_by_workers != left_to_workers; spins++)
        if (spin(spins)) should_stop(range->team, 0);
}

void parallel_for(thread_team *team, int64_t count, int64_t grain, range_task *task,
                  const void *job) {
    range_job range = {team, task, job, count, max64(grain, 1), max64(grain, 1)};
    if (count <= range.grain) {
        if (count > 0) do_piece(&range, 0, 0);
        return;
    }
    range.piece_size *= ceil_div(ceil_div(count, range.grain), MAX_PIECES);
    const int64_t pieces = ceil_div(count, range.piece_size);
    /* While another caller has the workers, this one works alone. */
    if (team->threads == 1 || atomic_exchange(&team->pool->busy, true)) {
        for (int64_t piece = 0; piece < pieces; piece++) do_piece(&range, piece, 0);
        return;
    }
    const int wanted = (int)min64(team->threads, pieces);
    share_out(&range, pieces, team->pool == &own ? start_workers(wanted) : wanted);
    atomic_store_explicit(&team->pool->busy, false, memory_order_release);
}

thread_team team_of(int threads) {
    if (threads <= 0) threads = sim_default_threads();
    return (thread_team){.threads = (int)min64(threads, SIM_MAX_THREADS), .pool = &own};
}

void sim_rest(void) { atomic_store_explicit(&own.resting, true, memory_order_relaxed); }

typedef struct {
    void (*body)(void *);
    void *argument;
} lent_run;

static void take_part(void *argument, int thread) {
    const lent_run *run = argument;
    if (thread == 0) {
        run->body(run->argument);
        lent.resting = true;
    }
    for (int64_t spins = 1; !lent.resting; spins++) {
        const share mine = {.word = lent.workers[thread].share};
        if (mine.begin < mine.end)
            lent.done_by_workers += do_pieces(&lent, thread, mine.threads);
        else
            spin(spins);
    }
}

void with_lent_threads(thread_team *team, sim_launch launch, void (*body)(void *), void *argument) {
    if (!launch || team->threads == 1 || atomic_exchange(&lending, true)) return body(argument);
    team->pool = &lent;
    lent.resting = false;
    launch(take_part, &(lent_run){body, argument}, team->threads);
    lending = false;
}
