/* The sizes by which products are cut up. Those that follow from a cache are shares of it. */
#pragma once

#include "simd/simd.h"

/* Block-type weights. A piece is what is worth handing to another thread. */
enum {
    ROUNDING_RUN = 2048,    /* elements of one column that are rounded together */
    ROUNDING_PIECE = 16384, /* elements */
    DIRECT_PIECE = 1 << 15, /* weights times columns */
    TILED_PIECE = 1 << 21,
    TILED_PIECES_PER_THREAD = 6,
    MAX_BAND = 264,           /* columns that share one expansion: whole tiles */
    GATED_EXPERT_COLUMNS = 4, /* on average, from which a gated op joins the products */
    BUSY_PERCENT = 85,        /* of the threads' time, below which few columns are cut along k */
    MAX_SLICED_OUTPUTS = 1 << 14, /* over all slices, since one thread adds them up */
    MIN_BAND = 64,
    MAX_CHUNK_BYTES = 36 << 10, /* of an expanded strip */
    CHUNK_SLACK = 96,           /* elements by which a row's last chunk may be longer */
    LONG_CHUNK = 4,             /* chunks that are expanded at once, */
    LONG_CHUNK_COLUMNS = 64,    /* where a band has this many columns */
    SLAB_ELEMENTS = 1 << 20,    /* that OUT_PROD dequantizes at a time */
    MAX_F32_DEPTH = 1 << 17,    /* a longer row's parts are added in f64 */
};

/* A size that follows the tile, which is twice as wide on a target with 32 vector registers. */
#define BY_REGISTERS(with_16, with_32) (VEC_REGISTERS == 16 ? (with_16) : (with_32))

/* Plain weights. A word is 32 bits of a row: see kernels/words.h. */
enum {
    TASK_WORK = 1 << 17,   /* multiply-adds */
    POLLED_WORK = 1 << 26, /* a task with more asks, as it goes, whether to stop */
    TASK_OVERHEAD = 2048,  /* starting a task costs as much as this many */
    TASKS_PER_THREAD = 8,
    LONG_TASKS_PER_THREAD = 4, /* at least */
    MEMORY_COLUMNS = 8,        /* reading a weight costs about as much as this many multiply-adds */
    LONG_RUN = 4096,           /* bytes of a row that memory gives at full speed */
    FEW_COLUMNS = 64,
    MAX_ADDED_STEPS = 256, /* into one f32 sum; the sums of a longer row are added in f64 */
    PARTIAL_BYTES = 8 << 20,
    ADDING_PIECE = 1 << 15,
    CONVERTING_PIECE = 1 << 14, /* elements that are dequantized or transformed */

    /* x, staged once for all tasks */
    LEAST_SHARED_X = 1 << 14, /* elements of a band; fewer are staged sooner than threads join */
    MOST_SHARED_X = 1 << 23,
    SHARED_X_BYTES = 8 << 20, /* of the bands of one round */
    STAGING_PIECE = 1 << 15,  /* bytes */
    SHARING_GAIN = 4,         /* how many times fewer rows are then worth a task */

    /* MUL_MAT_ID */
    MAX_GATHERED = 256, /* columns */
    EXPERT_ROWS_UNIT = 96,
    LONGEST_EXPERT_TASK = 1 << 29, /* multiply-adds; nothing can interrupt one */

    /* row_dot */
    DOT_PASSES = 3,             /* over the weights, at most */
    DOT_WORDS_PER_COLUMN = 16,  /* of a row, at least, in one pass */
    DOTS_WORDS_PER_COLUMN = 48, /* and in several */
    DOT_ROWS_UNIT = 12,         /* every height of its tiles divides this */
    DOT_LANE_WORDS = 2048,      /* that one lane adds up, at most */
    DOT_WORTHWHILE_ROWS = 128,

    /* stream_product */
    STREAM_WORDS = 960,
    STREAM_WORTHWHILE_ROWS = 2048,

    /* outer_product, straight on the weights */
    MAX_DIRECT_COLUMNS = BY_REGISTERS(12, 48), /* each tile of them reads the weights again */
    MAX_DIRECT_F32_COLUMNS = BY_REGISTERS(6, 48),
    DIRECT_LEAST_WORDS = 16,
    DIRECT_MOST_WORDS = 128,
    DIRECT_SUMS = 8192,
    DIRECT_LEAST_ROWS = 512,
    DIRECT_WORTHWHILE_ROWS = 1024,

    /* outer_product, on staged panels */
    MAX_TASK_ROWS = 2048,
    /* Staged at a time from (k, m) weights, with few columns and with many. */
    FEW_ACROSS_WORDS = BY_REGISTERS(256, 96),
    FEW_ACROSS_ROWS = BY_REGISTERS(128, 64),
    MANY_ACROSS_ROWS = 128,
    FEW_WORTHWHILE_ROWS = 512,
    MANY_WORTHWHILE_ROWS = 1024,
    /* For one step of a task's many columns; more where it has to pay for making its weights. */
    X_EIGHTHS_OF_L2 = 3,
    MADE_X_EIGHTHS_OF_L2 = BY_REGISTERS(16, 7),
    L1_BYTES_PER_WORD = 96, /* of a step, with many columns */
};
