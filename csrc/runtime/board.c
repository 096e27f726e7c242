#include "runtime/board.h"

#include <sched.h>

#include "simd/relax.h"

enum {
    SPINS_PER_YIELD = 1024,
    GRAINS_PER_POLL = 4,
    CLAIMED_PART = 8, /* of what is left of its own share, which a thread takes at once */
    /* A thread that runs out looks at so many others' shares. It looks at the rest only if the job
     * lasts a few microseconds more, since all looking at all takes quadratic time. */
    NEIGHBOURS = 3,
    PATIENCE = 64
};

/* What is unclaimed of a thread's pieces. With an earlier job's number, all of them are. */
typedef union {
    struct {
        uint64_t begin : 8, end : 8, number : 48;
    };
    uint64_t word;
} share;

typedef union {
    struct {
        uint64_t done : 16, number : 48;
    };
    uint64_t word;
} report;

typedef struct {
    board *board;
    notice job;
    int thread;
    int64_t pieces, done;
} participant;

bool spin(int64_t turn) {
    cpu_relax();
    if (turn % SPINS_PER_YIELD) return false;
    sched_yield();
    return true;
}

void do_piece(const range_job *range, int64_t piece, int thread) {
    thread_team *team = range->team;
    const int64_t end = min64((piece + 1) * range->piece_size, range->count);
    for (int64_t begin = piece * range->piece_size; begin < end; begin += range->grain) {
        if (atomic_load_explicit(&team->stopped, memory_order_relaxed)) return;
        range->task(range->job, begin, min64(begin + range->grain, end), thread);
        if (thread == 0 && team->interrupted && ++team->grains_done % GRAINS_PER_POLL == 0)
            should_stop(team, 0);
    }
}

/* Takes the first few pieces of one's own share, or the last of another's, and gives their range.
 * It is empty if none is left. */
static share claim(const participant *self, int owner, int64_t size) {
    _Atomic uint64_t *word = &self->board->seats[owner].share;
    share seen = {.word = atomic_load_explicit(word, memory_order_relaxed)};
    for (;;) {
        share left = seen.number < self->job.number ? (share){{0, size, self->job.number}} : seen;
        if (left.number != self->job.number || left.begin == left.end) return (share){0};
        share taken = left;
        if (owner == self->thread)
            taken.end = left.begin += ceil_div(left.end - left.begin, CLAIMED_PART);
        else
            taken.begin = --left.end;
        if (atomic_compare_exchange_weak(word, &seen.word, left.word)) return taken;
    }
}

/* Empties the shares from `nearest` to `farthest` places after one's own. */
static void empty_shares(participant *self, int nearest, int farthest) {
    const int threads = self->job.threads;
    for (int distance = nearest; distance <= farthest && distance < threads; distance++) {
        const int owner = (self->thread + distance) % threads;
        const int64_t first = self->pieces * owner / threads, before = self->done;
        const int64_t size = self->pieces * (owner + 1) / threads - first;
        for (share taken; (taken = claim(self, owner, size)).end;)
            for (int64_t piece = taken.begin; piece < taken.end; piece++, self->done++)
                do_piece(&self->board->range, first + piece, self->thread);
        const report latest = {{self->done, self->job.number}};
        if (self->done > before)
            atomic_store_explicit(&self->board->seats[self->thread].report, latest.word,
                                  memory_order_release);
        if (notice_on(self->board).word != self->job.word) return;
    }
}

/* Were `pieces` already the next job's, this one would have nothing left to claim. */
static participant start_on(board *b, notice job, int thread) {
    participant self = {b, job, thread, atomic_load_explicit(&b->pieces, memory_order_acquire), 0};
    empty_shares(&self, 0, NEIGHBOURS);
    return self;
}

void help_with_job(board *b, notice job, int thread) {
    participant self = start_on(b, job, thread);
    if (job.threads <= NEIGHBOURS + 1) return;
    for (int turn = 0; turn < PATIENCE; turn++, cpu_relax())
        if (notice_on(b).word != job.word) return;
    empty_shares(&self, NEIGHBOURS + 1, SIM_MAX_THREADS);
}

notice post_job(board *b, const range_job *range, int64_t pieces, int threads) {
    const notice job = {{threads, notice_on(b).number + 1}};
    b->range = *range;
    atomic_store_explicit(&b->pieces, pieces, memory_order_release);
    b->notice = job.word;
    return job;
}

static int64_t pieces_done(const board *b, notice job) {
    int64_t done = 0;
    for (int thread = 0; thread < (int)job.threads; thread++) {
        const report latest = {.word = b->seats[thread].report};
        if (latest.number == job.number) done += latest.done;
    }
    return done;
}

void finish_job(board *b, notice job) {
    participant self = start_on(b, job, 0);
    for (int64_t turn = 1; pieces_done(b, job) < self.pieces; turn++) {
        if (turn == PATIENCE / 4) empty_shares(&self, NEIGHBOURS + 1, SIM_MAX_THREADS);
        if (spin(turn)) should_stop(b->range.team, 0);
    }
}
