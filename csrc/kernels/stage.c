/* A block is read in lines that follow its dense axis. They are stored as they come when the
 * destination's vectors run the same way, and transposed when they do not. */
#include "kernels/stage.h"

enum { TERMS_AHEAD = 8 };

typedef struct {
    char *data;
    int64_t line_stride, panel_stride;
    uint32_t bias;
} destination;

INLINE char *vector_at(const destination *to, uint64_t line, uint64_t vector) {
    return to->data + line * to->line_stride + vector / PANEL_VECTORS * to->panel_stride +
           vector % PANEL_VECTORS * VEC_BYTES;
}

INLINE void copy_along_rows(word_kind kind, int type, matrix_block from, destination to) {
    const int64_t terms = LANES * word_terms(kind), whole = from.depth / terms;
    const int64_t step = terms * type_bytes(type), rest = from.depth % terms;
    for (int64_t row = 0; row < from.rows; row++, from.data += from.row_stride) {
        for (int64_t i = 0; i < whole; i++) {
            fetch_line(from.data + 4 * from.row_stride + i * step);
            const vu32 words = words_load(kind, type, from.data + i * step, true, 0);
            vu8_store(vector_at(&to, row, i), (vu8)(words ^ to.bias));
        }
        if (!rest) continue;
        const vu32 words = words_load(kind, type, from.data + whole * step, false, rest);
        vu8_store(vector_at(&to, row, whole), (vu8)(words ^ to.bias));
    }
}

/* One word of each of `rows` adjacent rows, made of `terms` terms that are `stride` apart. */
INLINE vu32 interleave(word_kind kind, int type, const char *from, int64_t stride, int64_t terms,
                       bool whole, int64_t rows) {
    if (kind == WORDS_F32) return words_load(kind, type, from, whole, rows);
    if (kind == WORDS_INT && !VEC_DOT_WIDE && LANES == 8 && whole) {
        /* Each quad holds both terms of every row, and takes its own to the top of their halves. */
        const vu32 both =
            vu32_join_low((vu32)load_bytes(from, 8), (vu32)load_bytes(from + stride, 8));
        const vi32 places = vi32_iota() * 0x01000100 + 0x08000000;
        return (vu32)((vi16)vu8_shuffle((vu8)both, (vu8)places) >> 8);
    }
    vu32 words = {0};
    UNROLL
    for (int i = 0; i < word_terms(kind); i++) {
        if (i >= terms) break;
        const vu8 bytes = whole ? load_bytes(from + i * stride, LANES * type_bytes(type))
                                : vu8_load_part(from + i * stride, rows * type_bytes(type));
        const vu32 term = kind == WORDS_BF16 ? vu32_from_u16((vu16)bytes)
                          : VEC_DOT_WIDE     ? (vu32)vi32_from_u8(bytes)
                                             : (vu32)vi32_from_i8((vi8)bytes) & 0xFFFF;
        words |= term << 32 / word_terms(kind) * i;
    }
    return words;
}

/* Into L1. No prefetcher follows runs that lie so far apart. */
INLINE void fetch_run(const char *start, int64_t size) {
    for (int64_t at = 0; at < size; at += CACHE_LINE) __builtin_prefetch(start + at);
    __builtin_prefetch(start + size - 1);
}

INLINE void copy_across_rows(word_kind kind, int type, matrix_block from, destination to) {
    const int64_t step = LANES * type_bytes(type), stride = from.depth_stride;
    for (int64_t word = 0; word < word_count(kind, from.depth); word++) {
        const int64_t terms = from.depth - word * word_terms(kind);
        const char *line = from.data + word * word_terms(kind) * stride;
        int64_t i = 0;
        char *panel = vector_at(&to, word, 0);
        UNROLL
        for (int t = 0; t < word_terms(kind); t++)
            fetch_run(line + (TERMS_AHEAD + t) * stride, from.rows * type_bytes(type));
        for (; terms >= word_terms(kind) && (i + PANEL_VECTORS) * LANES <= from.rows;
             panel += to.panel_stride) {
            UNROLL
            for (int v = 0; v < PANEL_VECTORS; v++, i++) {
                vu32 words = interleave(kind, type, line + i * step, stride, 4, true, 0);
                vu8_store(panel + v * VEC_BYTES,
                          (vu8)(weight_bias(kind) ? words ^ to.bias : words));
            }
        }
        for (; i * LANES < from.rows; i++) {
            const int64_t rows = min64(LANES, from.rows - i * LANES);
            const vu32 words = interleave(kind, type, line + i * step, stride, terms, false, rows);
            vu8_store(vector_at(&to, word, i), (vu8)(words ^ to.bias));
        }
    }
}

/* Takes whole squares of words only. */
INLINE void transpose_rows(word_kind kind, int type, matrix_block from, destination to) {
    const int64_t terms = LANES * word_terms(kind);
    for (int64_t row = 0; row < from.rows; row += LANES) {
        for (int64_t i = 0; i < from.depth / terms; i++) {
            const char *at = from.data + row * from.row_stride + i * terms * type_bytes(type);
            vu32 square[LANES];
            if (terms * type_bytes(type) == VEC_BYTES) {
                UNROLL
                for (int j = 0; j < LANES; j += 4)
                    vu32_load_columns(square + j, at + 4 * j, from.row_stride);
            } else {
                UNROLL
                for (int j = 0; j < LANES; j++, at += from.row_stride)
                    square[j] = words_load(kind, type, at, true, 0);
                vu32_transpose(square);
            }
            char *words = vector_at(&to, i * LANES, row / LANES);
            UNROLL
            for (int j = 0; j < LANES; j++)
                vu8_store(words + j * to.line_stride, (vu8)(square[j] ^ weight_bias(kind)));
        }
    }
}

typedef enum { ALONG_ROWS, ACROSS_ROWS, TRANSPOSING } copy_order;

INLINE void copy_as(word_kind kind, int type, copy_order order, const matrix_block *from,
                    const destination *to) {
    if (order == ALONG_ROWS) copy_along_rows(kind, type, *from, *to);
    if (order == ACROSS_ROWS) copy_across_rows(kind, type, *from, *to);
    if (order == TRANSPOSING) transpose_rows(kind, type, *from, *to);
}

static NOINLINE void copy(word_kind kind, copy_order order, const matrix_block *from,
                          const destination *to) {
#define X(words, stored)                                                                           \
    if (kind == WORDS_##words && from->type == TYPE_##stored)                                      \
        return copy_as(WORDS_##words, TYPE_##stored, order, from, to);
    WORD_SOURCES(X)
#undef X
}

static bool is_dense_along(const matrix_block *b) {
    return b->depth_stride == type_bytes(b->type) || b->depth == 1;
}

static bool is_dense_across(const matrix_block *b) { return b->row_stride == type_bytes(b->type); }

INLINE void gather(int size, matrix_block from, char *to) {
    for (int64_t row = 0; row < from.rows; row++, from.data += from.row_stride, to += VEC_BYTES)
        for (int64_t i = 0; i < from.depth; i++)
            memcpy(to + i * size, from.data + i * from.depth_stride, size);
}

/* Up to a square of words, of any strides. Each vector stored is of one row if `along`. */
static void copy_square(word_kind kind, matrix_block from, bool along, const destination *to) {
    vu32 dense[LANES], square[LANES];
    if (!is_dense_along(&from) && !is_dense_across(&from)) {
        const int size = type_bytes(from.type);
        size == 4   ? gather(4, from, (char *)dense)
        : size == 2 ? gather(2, from, (char *)dense)
                    : gather(1, from, (char *)dense);
        from = (matrix_block){(char *)dense, from.type, from.rows, from.depth, VEC_BYTES, size};
    }
    const copy_order order = is_dense_along(&from) ? ALONG_ROWS : ACROSS_ROWS;
    if ((order == ALONG_ROWS) == along) return copy(kind, order, &from, to);
    UNROLL
    for (int i = 0; i < LANES; i++) square[i] = (vu32){0};
    copy(kind, order, &from, &(destination){(char *)square, VEC_BYTES, 0, to->bias});
    vu32_transpose(square);
    const int64_t lines = along ? from.rows : word_count(kind, from.depth);
    for (int i = 0; i < lines; i++) vu8_store(vector_at(to, i, 0), (vu8)square[i]);
}

/* Leaves out the corner of `done_rows` by `done_depth`. */
static void copy_squares(word_kind kind, const matrix_block *from, int64_t done_rows,
                         int64_t done_depth, bool along, const destination *to) {
    const int64_t terms = LANES * word_terms(kind);
    for (int64_t row = 0; row < from->rows; row += LANES) {
        for (int64_t k = row < done_rows ? done_depth : 0; k < from->depth; k += terms) {
            matrix_block square = *from;
            square.data += row * from->row_stride + k * from->depth_stride;
            square.rows = min64(LANES, from->rows - row);
            square.depth = min64(terms, from->depth - k);
            const int64_t word = word_count(kind, k);
            destination part = *to;
            part.data = along ? vector_at(to, row, word / LANES) : vector_at(to, word, row / LANES);
            copy_square(kind, square, along, &part);
        }
    }
}

/* With one term to a word, the rows of a block are the panels of its transpose. */
static void transpose_to_rows(const matrix_block *x, const destination *to) {
    const matrix_block turned = {x->data,          x->type,         x->depth & -LANES,
                                 x->rows & -LANES, x->depth_stride, x->row_stride};
    copy(WORDS_F32, TRANSPOSING, &turned, to);
    copy_squares(WORDS_F32, x, turned.depth, turned.rows, true, to);
}

static void round_rows(const matrix_block *x, char *to, int64_t stride) {
    for (int64_t row = 0; row < x->rows; row++, to += stride) {
        vu8_store(to + 2 * (x->depth - 1) / VEC_BYTES * VEC_BYTES, (vu8){0});
        row_from_f32(TYPE_bf16, (const float *)(x->data + row * x->row_stride), to, 2, x->depth);
    }
}

static void note_bias_corrections(const matrix_block *x, char *to, int64_t stride) {
    const vu32 bias = (vu32){0} + weight_bias(WORDS_INT);
    for (int64_t row = 0; row < x->rows; row++, to += stride) {
        vu32 excess = {0};
        for (int64_t k = 0; k < x->depth; k += VEC_BYTES)
            excess = words_multiply_add(WORDS_INT, excess, bias, (vu32)vu8_load(to + k));
        ((uint32_t *)(to + stride))[-1] = -vec_fold(FOLD_SUM_I32, excess)[0];
    }
}

void stage_rows(word_kind kind, const matrix_block *x, char *to, int64_t stride) {
    const destination rows = {to, stride, PANEL_BYTES, 0};
    if (kind == WORDS_BF16 && x->type == TYPE_f32)
        round_rows(x, to, stride);
    else if (is_dense_along(x))
        copy(kind, ALONG_ROWS, x, &rows);
    else if (kind == WORDS_F32 && is_dense_across(x))
        transpose_to_rows(x, &rows);
    else
        copy_squares(kind, x, 0, 0, true, &rows);
    if (weight_bias(kind)) note_bias_corrections(x, to, stride);
}

void stage_panels(word_kind kind, const matrix_block *w, char *to, int64_t panel_stride) {
    const destination panels = {to, PANEL_BYTES, panel_stride, weight_bias(kind)};
    if (is_dense_across(w)) return copy(kind, ACROSS_ROWS, w, &panels);
    matrix_block whole = *w;
    whole.rows = is_dense_along(w) ? w->rows & -LANES : 0;
    whole.depth &= -LANES * word_terms(kind);
    copy(kind, TRANSPOSING, &whole, &panels);
    copy_squares(kind, w, whole.rows, whole.depth, false, &panels);
}
