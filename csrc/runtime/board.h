/* Where a caller posts one job at a time, and where threads claim its pieces.
 *
 * Posting is one store, however many threads there are, and each thread reports on a cache line of
 * its own. The caller waits for pieces, never for threads: one that is asleep, descheduled or could
 * not be started only loses its share to the others. */
#pragma once

#include <stdatomic.h>

#include "runtime/pool.h"

enum { MOST_PIECES_IN_SHARE = 255 };

typedef struct {
    thread_team *team;
    range_task *task;
    const void *job;
    int64_t count, grain, piece_size; /* a piece is one grain, unless a share would have too many */
} range_job;

/* Jobs are numbered from 1. The number is in every word that threads share, so that a thread left
 * over from one job cannot take part in the next, and nothing is cleared between jobs. */
typedef union {
    struct {
        uint64_t threads : 16, number : 48;
    };
    uint64_t word;
} notice;

typedef struct {
    _Alignas(2 * CACHE_LINE) _Atomic uint64_t share;
    _Alignas(CACHE_LINE) _Atomic uint64_t report;
} seat;

typedef struct board {
    _Alignas(2 * CACHE_LINE) _Atomic uint64_t notice;
    _Atomic int64_t pieces;
    range_job range; /* only for a thread that holds a piece */
    _Alignas(2 * CACHE_LINE) seat *seats;
    _Alignas(2 * CACHE_LINE) _Atomic bool taken;
} board;

INLINE notice notice_on(const board *b) { return (notice){.word = b->notice}; }

/* The caller's two steps. There are no more threads than pieces. */
notice post_job(board *b, const range_job *range, int64_t pieces, int threads);
void finish_job(board *b, notice job);

/* The part of any other thread below the job's count. */
void help_with_job(board *b, notice job, int thread);

void do_piece(const range_job *range, int64_t piece, int thread);

/* One turn of a wait. Yielding now and then lets more threads than cores make progress. Gives
 * whether it did. */
bool spin(int64_t turn);
