#include "runtime/workers.h"

#include <signal.h>

#include "runtime/affinity.h"
#include "runtime/clock.h"

enum { BOARDS = 4, SPIN_NS = 1000000, WOKEN_BY_EACH = 3 };

typedef struct {
    _Alignas(2 * CACHE_LINE) _Atomic bool asleep;
    bool started;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    core_bar bar; /* under the lock */
} worker;

static struct {
    board boards[BOARDS];
    seat seats[BOARDS][SIM_MAX_THREADS];
    worker workers[SIM_MAX_THREADS];
    _Alignas(2 * CACHE_LINE) _Atomic bool resting;
    int staffed[BOARDS]; /* the largest team that each has had */
} pool;

static pthread_mutex_t starting = PTHREAD_MUTEX_INITIALIZER;
static _Atomic bool used;

/* Each board's thread 1 is a different worker, so that small teams get different cores. The workers
 * of the default team form a ring, and this turns it by the board's offset, or back. */
static int turned(int place, int64_t board, int direction) {
    static const int quarters[BOARDS] = {0, 2, 1, 3};
    const int ring = board ? sim_default_threads() - 1 : 0;
    return place < ring ? (place + ring + direction * (ring * quarters[board] / 4)) % ring : place;
}

static worker *worker_as(const board *b, int thread) {
    return &pool.workers[turned(thread - 1, b - pool.boards, 1)];
}

/* Waking takes system calls, so it spreads as a tree. */
static void wake_followers(const board *b, notice job, int thread) {
    const int first = thread * WOKEN_BY_EACH + 1;
    for (int follower = first; follower < min64(first + WOKEN_BY_EACH, job.threads); follower++) {
        worker *sleeper = worker_as(b, follower);
        if (!sleeper->asleep) continue;
        pthread_mutex_lock(&sleeper->lock);
        if (sleeper->asleep) bar_this_core(sleeper->thread, &sleeper->bar);
        sleeper->asleep = false;
        pthread_mutex_unlock(&sleeper->lock);
        pthread_cond_signal(&sleeper->wake);
    }
}

static void sleep_until_woken(worker *self, const notice *seen) {
    pthread_mutex_lock(&self->lock);
    self->asleep = true;
    for (int i = 0; i < BOARDS; i++)
        if (notice_on(&pool.boards[i]).word != seen[i].word) self->asleep = false;
    while (self->asleep) pthread_cond_wait(&self->wake, &self->lock);
    lift_bar(&self->bar);
    pthread_mutex_unlock(&self->lock);
}

/* Gives whether any of them had a place for this worker. */
static bool serve_new_jobs(const worker *self, notice *seen) {
    bool served = false;
    for (int i = 0; i < BOARDS; i++) {
        board *b = &pool.boards[i];
        const notice job = notice_on(b);
        if (job.word == seen[i].word) continue;
        seen[i] = job;
        const int thread = turned((int)(self - pool.workers), i, -1) + 1;
        if (thread >= (int)job.threads) continue;
        wake_followers(b, job, thread);
        help_with_job(b, job, thread);
        served = true;
    }
    return served;
}

static void *work(void *argument) {
    worker *self = argument;
    pthread_mutex_lock(&self->lock);
    lift_bar(&self->bar);
    pthread_mutex_unlock(&self->lock);
    notice seen[BOARDS] = {0};
    for (int64_t turn = 1, deadline = 0;; turn++) {
        if (serve_new_jobs(self, seen)) turn = 1, deadline = 0;
        bool tired = atomic_load_explicit(&pool.resting, memory_order_relaxed);
        if (spin(turn)) {
            if (!deadline) deadline = now_ns() + SPIN_NS;
            tired |= now_ns() > deadline;
        }
        if (tired) sleep_until_woken(self, seen);
    }
    return NULL;
}

static void start(worker *next) {
    pthread_mutex_init(&next->lock, NULL);
    pthread_cond_init(&next->wake, NULL);
    pthread_mutex_lock(&next->lock);
    next->started = !pthread_create(&next->thread, NULL, work, next);
    if (next->started) {
        pthread_detach(next->thread);
        bar_this_core(next->thread, &next->bar);
    }
    pthread_mutex_unlock(&next->lock);
}

/* Workers leave signals to the host's threads. */
static void staff(board *b, int threads) {
    sigset_t blocked, previous;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &blocked, &previous);
    pthread_mutex_lock(&starting);
    if (!b->seats) b->seats = pool.seats[b - pool.boards];
    for (int thread = 1; thread < threads; thread++)
        if (!worker_as(b, thread)->started) start(worker_as(b, thread));
    pool.staffed[b - pool.boards] = threads;
    pthread_mutex_unlock(&starting);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
}

static void forget_workers(void) {
    if (used) memset(&pool, 0, sizeof pool);
    pthread_mutex_init(&starting, NULL);
    used = false;
}

__attribute__((constructor)) static void survive_fork(void) {
    pthread_atfork(NULL, NULL, forget_workers);
}

bool run_on_workers(const range_job *range, int64_t pieces, int threads) {
    if (!used) used = true;
    /* A team keeps to one board while it can, so that the same workers meet the same data. */
    int *index = &range->team->usual_board;
    for (int tried = 1; atomic_exchange(&pool.boards[*index].taken, true); tried++) {
        if (tried == BOARDS) return false;
        *index = (*index + 1) % BOARDS;
    }
    board *b = &pool.boards[*index];
    if (pool.staffed[*index] < threads) staff(b, threads);
    if (pool.resting) pool.resting = false;
    const notice job = post_job(b, range, pieces, threads);
    wake_followers(b, job, 0);
    finish_job(b, job);
    atomic_store_explicit(&b->taken, false, memory_order_release);
    return true;
}

void sim_rest(void) { atomic_store_explicit(&pool.resting, true, memory_order_relaxed); }
