#include "runtime/pool.h"

#include "runtime/clock.h"
#include "runtime/trace.h"
#include "runtime/workers.h"

enum { POLL_NS = 50000000 };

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

static void share_out(const range_job *range, int64_t pieces, int threads) {
    board *lent = range->team->lent;
    if (lent) return finish_job(lent, post_job(lent, range, pieces, threads));
    if (run_on_workers(range, pieces, threads)) return;
    for (int64_t piece = 0; piece < pieces; piece++) do_piece(range, piece, 0);
}

static void trace_job(struct trace *t, const range_job *range, int64_t pieces, int threads) {
    trace_time(t, "serial");
    if (traces_pieces()) {
        for (int64_t piece = 0; piece < pieces; piece++) {
            do_piece(range, piece, 0);
            trace_time(t, "piece");
        }
    } else {
        share_out(range, pieces, threads);
    }
    trace_time(t, "join");
}

void parallel_for(thread_team *team, int64_t count, int64_t grain, range_task *task,
                  const void *job) {
    range_job range = {team, task, job, count, max64(grain, 1), count};
    if (count <= range.grain || team->threads == 1) return do_piece(&range, 0, 0);
    const int64_t grains = ceil_div(count, range.grain);
    range.piece_size = range.grain * ceil_div(grains, MOST_PIECES_IN_SHARE * team->threads);
    const int64_t pieces = ceil_div(count, range.piece_size);
    const int threads = (int)min64(team->threads, pieces);
    if (team->trace) return trace_job(team->trace, &range, pieces, threads);
    share_out(&range, pieces, threads);
}

thread_team team_of(int threads) {
    if (threads <= 0) threads = sim_default_threads();
    return (thread_team){.threads = (int)min64(threads, SIM_MAX_THREADS)};
}

typedef struct {
    board board;
    void (*body)(void *);
    void *argument;
    _Atomic bool over;
} lent_run;

static void take_part(void *argument, int thread) {
    lent_run *run = argument;
    if (thread == 0) {
        run->body(run->argument);
        run->over = true;
    }
    notice seen = {0};
    for (int64_t turn = 1; !run->over; turn++) {
        const notice job = notice_on(&run->board);
        if (job.word != seen.word && thread < (int)job.threads)
            help_with_job(&run->board, job, thread);
        else
            spin(turn);
        seen = job;
    }
}

void with_lent_threads(thread_team *team, sim_launch launch, void (*body)(void *), void *argument) {
    if (!launch || team->threads == 1 || (team->trace && traces_pieces())) return body(argument);
    seat seats[team->threads];
    memset(seats, 0, sizeof seats);
    lent_run run = {.board.seats = seats, .body = body, .argument = argument};
    team->lent = &run.board;
    launch(take_part, &run, team->threads);
    team->lent = NULL;
}
