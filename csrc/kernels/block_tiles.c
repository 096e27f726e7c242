/* Block-type products with many columns: a tile of columns runs over an expanded strip. */
#include "kernels/strip_form.h"
#include "quant/formats.h"

enum {
    TILE_SUMS = STRIP_PANELS * TILE_COLUMNS,
    MAX_RUNS = 32 / 8, /* in a group */
    MAX_OFFSET_PAIRS = SEGMENT / 16 / 2,
};

/* An unrolled loop over `count` of at most `most`. Clang unrolls before it inlines, and leaves part
 * of a loop whose bound it does not know yet. */
#define FOR_EACH(i, count, most)                                                                   \
    UNROLL                                                                                         \
    for (int i = 0; i < (most); i++)                                                               \
        if (i < (count))
#define FOR_COLUMNS(c, columns) FOR_EACH(c, columns, TILE_COLUMNS)
/* Sum i of a tile is that of panel i % STRIP_PANELS and column i / STRIP_PANELS. */
#define FOR_SUMS(i, columns) FOR_EACH(i, STRIP_PANELS *(columns), TILE_SUMS)

/* Where a tile has got to in each column: `at` is on the codes of group g of a segment. Codes are
 * read at constant offsets from it, which is faster than with an index. */
typedef struct {
    const char *at[TILE_COLUMNS];
    ptrdiff_t g;
} cursor;

INLINE ptrdiff_t group_size(strip_form form) { return code_rows(form) * sizeof(int32_t); }

INLINE ptrdiff_t codes_offset(strip_form form) {
    return form.x.widened ? offsetof(activation_segment, short_codes) : 0;
}

/* The way from a cursor to its group's part of a field, which has so many words for each group. */
INLINE ptrdiff_t way_to(strip_form form, size_t field, int words, ptrdiff_t g) {
    ptrdiff_t back = g * (words * (ptrdiff_t)sizeof(int32_t) - group_size(form));
    __asm__("" : "+r"(back));
    return back + (ptrdiff_t)field - codes_offset(form);
}

INLINE void advance(cursor *x, int columns, ptrdiff_t bytes) {
    FOR_COLUMNS(c, columns) {
        x->at[c] += bytes;
        __asm__ volatile("" : "+r"(x->at[c]));
    }
}

INLINE vu32 row_for_sum(const vu32 *rows, int row, int i) {
    return rows[row * STRIP_PANELS + i % STRIP_PANELS];
}

/* With few registers, the dot products need them all. */
INLINE void keep_in_memory(vu32 *sum) { __asm__ volatile("" : "+m"(*sum)); }

INLINE void clear_sums(int columns, vu32 *sums) {
    FOR_SUMS(i, columns) {
        sums[i] = (vu32){0};
        if (VEC_REGISTERS < 32) keep_in_memory(&sums[i]);
    }
}

/* What a row's products are added to. */
typedef enum { ONTO_DOTS, ONTO_ZERO, ONTO_SEEDS } row_kind;

/* Multiplies one row of the strip with the word at `offset` in each column. A column's seed is the
 * word at `seeds`. */
INLINE void multiply_row(bool shorts, const vu32 *row, int columns, const cursor *x,
                         ptrdiff_t offset, row_kind kind, ptrdiff_t seeds, vi32 *dots) {
    vu32 weights[STRIP_PANELS];
    UNROLL
    for (int p = 0; p < STRIP_PANELS; p++) {
        weights[p] = row[p];
        /* Or the compiler loads them again for each column. */
        VEC_OPAQUE(weights[p]);
    }
    FOR_COLUMNS(c, columns) {
        vi32 word = vi32_load_splat(x->at[c] + offset);
        if (STRIP_PANELS == 2 && !shorts && kind == ONTO_DOTS) {
            vi32_dot_codes_pair(dots + 2 * c, (const vu8 *)weights, (vi8)word);
            continue;
        }
        const vi32 seed = kind == ONTO_SEEDS ? vi32_load_splat(x->at[c] + seeds) : (vi32){0};
        UNROLL
        for (int p = 0; p < STRIP_PANELS; p++) {
            vi32 dot = kind != ONTO_DOTS ? seed : dots[c * STRIP_PANELS + p];
            dot = shorts ? vi32_dot_i16(dot, (vi16)weights[p], (vi16)word)
                         : vi32_dot_codes(dot, (vu8)weights[p], (vi8)word);
            /* Or the compiler regroups the sums, and runs out of registers. */
            VEC_OPAQUE(dot);
            dots[c * STRIP_PANELS + p] = dot;
        }
        /* Or the compiler starts a sum in its register, and has to move that. */
        if (!offset) VEC_OPAQUE(word);
    }
}

/* Scales a run's dot products and adds them to the sums: integers where the form sums whole blocks,
 * otherwise floats. A long block's activations are scaled at its end. */
INLINE void add_run(strip_form form, const vu32 *rows, int sub, int columns, const cursor *x,
                    const vi32 *dots, vu32 *sums) {
    const ptrdiff_t scales = way_to(form, offsetof(activation_segment, scales), 1, x->g);
    const ptrdiff_t x_sums = way_to(form, offsetof(activation_segment, scaled_sums), 1, x->g);
    vf32 x_scale = vf32_splat(1), x_sum = {0};
    FOR_SUMS(i, columns) {
        if (!has_long_blocks(form) && i % STRIP_PANELS == 0) {
            x_scale = (vf32)vi32_load_splat(x->at[i / STRIP_PANELS] + scales);
            x_sum = (vf32)vi32_load_splat(x->at[i / STRIP_PANELS] + x_sums);
        }
        const vu32 scale = row_for_sum(rows, code_rows(form) + sub, i);
        vu32 sum = sums[i];
        if (sums_whole_blocks(form)) {
            sum = (vu32)vi32_dot_i16((vi32)sum, (vi16)dots[i], (vi16)scale);
        } else {
            const vf32 dot = vf32_from_i32(form.x.widened ? dots[i] : vi32_dot_total(dots[i]));
            sum = (vu32)vf32_fma(dot, (vf32)scale * x_scale, (vf32)sum);
        }
        if (form.has_offset && !has_long_blocks(form))
            sum =
                (vu32)vf32_fma((vf32)row_for_sum(rows, group_rows(form) - 1, i), x_sum, (vf32)sum);
        if (VEC_REGISTERS >= 32) VEC_OPAQUE(sum);
        sums[i] = sum;
        if (VEC_REGISTERS < 32) keep_in_memory(&sums[i]);
    }
}

/* The micro-kernel: adds a group's products to the sums, and moves the cursor's columns on. */
INLINE void multiply_group(strip_form form, bool long_runs, const vu32 *rows, int columns,
                           cursor *x, vu32 *sums) {
    /* Or the compiler loads what both lengths of run share ahead of the choice, and spills it. */
    if (has_long_runs(form.x)) __asm__ volatile("" : : "g"(long_runs) : "memory");
    const int length = form.x.run << long_runs, runs = 32 / length, steps = code_rows(form) / runs;
    const ptrdiff_t seeds = way_to(form,
                                   long_runs ? offsetof(activation_segment, long_seeds)
                                             : offsetof(activation_segment, seeds),
                                   runs, x->g);
    const row_kind first_row = form.x.centre            ? ONTO_SEEDS
                               : has_scaled_codes(form) ? ONTO_DOTS
                                                        : ONTO_ZERO;
    FOR_EACH(run, runs, MAX_RUNS) {
        vi32 dots[TILE_SUMS];
        FOR_SUMS(i, columns) dots[i] = has_scaled_codes(form) ? (vi32)sums[i] : (vi32){0};
        UNROLL
        for (int step = run * steps; step < (run + 1) * steps; step++)
            multiply_row(form.x.widened, rows + step * STRIP_PANELS, columns, x, 4 * step,
                         step == run * steps ? first_row : ONTO_DOTS, seeds + 4 * run, dots);
        if (has_scaled_codes(form)) {
            FOR_SUMS(i, columns) sums[i] = (vu32)dots[i];
        } else {
            add_run(form, rows, run * length / form.x.sub_block, columns, x, dots, sums);
        }
    }
    advance(x, columns, group_size(form));
}

/* Adds a long block's sums to the totals, with its offsets: those are one small product of their
 * factors with the activations' sums. The cursor has passed the last group. */
INLINE void finish_block(strip_form form, const vu32 *rows, int columns, const cursor *x,
                         const vu32 *sums, vf32 *totals) {
    const ptrdiff_t segment = -SEGMENT_GROUPS * group_size(form) - codes_offset(form);
    const ptrdiff_t scales = segment + (ptrdiff_t)offsetof(activation_segment, scales);
    const ptrdiff_t x_sums = segment + (ptrdiff_t)offsetof(activation_segment, sums);
    const int pairs = form.has_offset ? offset_pairs(form) : 0;
    vi32 offsets[TILE_SUMS];
    FOR_SUMS(i, columns) offsets[i] = (vi32){0};
    FOR_EACH(pair, pairs, MAX_OFFSET_PAIRS)
    multiply_row(true, rows + (OFFSET_FACTOR_ROWS + pair) * STRIP_PANELS, columns, x,
                 x_sums + 4 * pair, ONTO_DOTS, 0, offsets);
    vf32 x_scale = {0};
    FOR_SUMS(i, columns) {
        if (i % STRIP_PANELS == 0)
            x_scale = (vf32)vi32_load_splat(x->at[i / STRIP_PANELS] + scales);
        vf32 sum = (vf32)sums[i];
        if (sums_whole_blocks(form))
            sum = vf32_from_i32((vi32)sums[i]) * (vf32)row_for_sum(rows, BLOCK_SCALE_ROW, i);
        if (form.has_offset)
            sum = vf32_fma(vf32_from_i32(offsets[i]), (vf32)row_for_sum(rows, OFFSET_SCALE_ROW, i),
                           sum);
        totals[i] = vf32_fma(sum, x_scale, totals[i]);
        /* Keeps the totals in memory, and the compiler from holding each one's address. */
        __asm__ volatile("" ::: "memory");
    }
}

/* A byte for each group of the cursor's segment, which is zero if every column allows long runs. */
INLINE uint64_t find_risks(strip_form form, int columns, const cursor *x) {
    uint64_t any = 0;
    FOR_COLUMNS(c, columns) {
        const activation_segment *segment = (const void *)(x->at[c] - codes_offset(form));
        uint64_t risks;
        memcpy(&risks, segment->risks, sizeof risks);
        any |= risks;
    }
    return any;
}

INLINE void tile(strip_form form, int columns, const vu32 *rows, int64_t first, int64_t count,
                 const column *band, vf32 *totals, weights_ahead *next) {
    weights_ahead ahead = *next;
    cursor x;
    FOR_COLUMNS(c, columns) x.at[c] = (const char *)band[c];
    advance(&x, columns, rounded_size(form.x, first) + codes_offset(form));
    vu32 sums[TILE_SUMS];
    clear_sums(columns, sums);
    for (int64_t left = count / 32;; left -= SEGMENT_GROUPS) {
        const int groups = has_long_blocks(form) ? SEGMENT_GROUPS : min64(SEGMENT_GROUPS, left);
        /* Narrower tiles do too little of the work to be compiled twice. */
        const bool may_double = has_long_runs(form.x) && columns == TILE_COLUMNS;
        uint64_t risks = may_double ? find_risks(form, columns, &x) : 0;
        NO_UNROLL
        for (x.g = 0; x.g < groups; x.g++, rows += group_rows(form) * STRIP_PANELS) {
            UNROLL
            for (int i = 0; i < TILE_FETCHES; i++, ahead.at += ahead.step)
                fetch_line((const void *)ahead.at);
            if (may_double && __builtin_expect(!(risks & 255), 1))
                multiply_group(form, true, rows, columns, &x, sums);
            else
                multiply_group(form, false, rows, columns, &x, sums);
            risks >>= 8;
        }
        if (has_long_blocks(form)) {
            finish_block(form, rows, columns, &x, sums, totals);
            clear_sums(columns, sums);
            rows += block_rows(form) * STRIP_PANELS;
        }
        if (left <= SEGMENT_GROUPS) break;
        advance(&x, columns, segment_size(form.x) - SEGMENT_GROUPS * group_size(form));
    }
    next->at = ahead.at;
    if (has_long_blocks(form)) return;
    FOR_SUMS(i, columns) totals[i] += (vf32)sums[i];
}

#define TILE(name, kind)                                                                           \
    static void name##_tile_##kind(const vu32 *strip, int64_t first, int64_t count,                \
                                   const column *x, vf32 *totals, weights_ahead *next) {           \
        tile(strip_form_of(&name##_format), tile_width(kind), strip, first, count, x, totals,      \
             next);                                                                                \
    }
#define X(name, elements, bytes) TILE(name, 0) TILE(name, 1) TILE(name, 2)
BLOCK_TYPES(X)
#undef X

/* Whether two types' strips are multiplied alike. */
INLINE bool share_tiles(strip_form a, strip_form b) {
    return a.x.span == b.x.span && a.x.sub_block == b.x.sub_block && a.x.run == b.x.run &&
           !a.x.centre == !b.x.centre && a.x.widened == b.x.widened && a.has_offset == b.has_offset;
}

/* Takes the tiles of the first such type, so that the others' are never compiled. */
INLINE block_kernels kernels_of(const block_format *format) {
    const strip_form form = strip_form_of(format);
#define X(name, elements, bytes)                                                                   \
    if (share_tiles(form, strip_form_of(&name##_format)))                                          \
        return (block_kernels){.activations = form.x,                                              \
                               .strip_vectors =                                                    \
                                   ceil_div(segment_rows(form), SEGMENT_GROUPS) * STRIP_PANELS,    \
                               .expand = expander_for(format->type),                               \
                               .tile = {name##_tile_0, name##_tile_1, name##_tile_2}};
    BLOCK_TYPES(X)
#undef X
    __builtin_trap();
}

block_kernels tile_kernels(int type) {
    switch (type) {
#define X(name, elements, bytes)                                                                   \
    case TYPE_##name:                                                                              \
        return kernels_of(&name##_format);
        BLOCK_TYPES(X)
#undef X
    default:
        __builtin_trap();
    }
}
