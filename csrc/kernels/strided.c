/* A block is copied a plane at a time, by the routine that suits its two innermost axes. */
#include "kernels/strided.h"

#include "kernels/move.h"

enum { SHORTEST_STREAM = 1024, SHORTEST_FILL = 16, SHORTEST_TRANSPOSE = 4, SHORT_LOOP = 8 };

typedef struct {
    int64_t size;
    copy_axis along, across;
    bool streams;
} plane;

typedef void plane_copy(plane p, char *to, const char *from);

#define FOR_ROWS(p, to, from)                                                                      \
    for (int64_t row = 0; row < p.across.count; row++, to += p.across.to, from += p.across.from)

/* An element of `part` to twice `part` bytes is two moves that overlap. */
INLINE void move_in_two(int part, plane p, char *to, const char *from) {
    const int64_t second = p.size - part;
    FOR_ROWS(p, to, from) {
        _Pragma("GCC unroll 2") for (int64_t i = 0; i < p.along.count; i++) {
            memcpy(to + i * p.along.to, from + i * p.along.from, part);
            memcpy(to + i * p.along.to + second, from + i * p.along.from + second, part);
        }
    }
}

static void move_plane(plane p, char *to, const char *from) {
    if (p.size > 32 && p.size <= 64) return move_in_two(32, p, to, from);
    if (p.size >= 16 && p.size <= 32) return move_in_two(16, p, to, from);
    if (p.size > 8 && p.size < 16) return move_in_two(8, p, to, from);
    if (p.size > 4 && p.size < 8) return move_in_two(4, p, to, from);
    FOR_ROWS(p, to, from)
    WITH_SIZE(p.size, move_spaced, to, p.along.to, from, p.along.from, p.along.count);
}

static void stream_plane(plane p, char *to, const char *from) {
    FOR_ROWS(p, to, from)
    for (int64_t i = 0; i < p.along.count; i++)
        stream_bytes(to + i * p.along.to, from + i * p.along.from, p.size);
    vec_stream_fence();
}

INLINE vu8 repeated(int size, const char *element) {
    int64_t bits = 0;
    memcpy(&bits, element, size);
    return vec_splat(size, bits);
}

/* Each row is adjacent copies of one element, which is aligned to its size. */
static void fill_plane(plane p, char *to, const char *from) {
    const int64_t bytes = p.along.count * p.size;
    const bool streams = p.streams && bytes >= SHORTEST_STREAM;
    FOR_ROWS(p, to, from) {
        const vu8 v = p.size == 4   ? repeated(4, from)
                      : p.size == 2 ? repeated(2, from)
                      : p.size == 1 ? repeated(1, from)
                                    : repeated(8, from);
        if (bytes <= VEC_BYTES) {
            vu8_store_part(to, v, bytes);
            continue;
        }
        vu8_store(to, v);
        for (int64_t i = -(uintptr_t)to % VEC_BYTES; i + VEC_BYTES <= bytes; i += VEC_BYTES)
            streams ? vu8_stream(to + i, v) : vu8_store(to + i, v);
        vu8_store(to + bytes - VEC_BYTES, v);
    }
    if (streams) vec_stream_fence();
}

INLINE void transpose_square(plane p, char *to, const char *from, int64_t columns, int64_t rows) {
    vu32 square[LANES];
    UNROLL
    for (int i = 0; i < LANES; i++) {
        const char *column = from + min64(i, columns - 1) * p.along.from;
        square[i] = (vu32)(rows == LANES ? vf32_load(column) : vf32_load_part(column, rows));
    }
    vu32_transpose(square);
    UNROLL
    for (int i = 0; i < LANES; i++) {
        if (i >= rows) continue;
        if (columns == LANES)
            vf32_store(to + i * p.across.to, (vf32)square[i]);
        else
            vf32_store_part(to + i * p.across.to, (vf32)square[i], columns);
    }
}

/* For 32-bit elements that are adjacent along the target's rows and across the source's. */
static void transpose_plane(plane p, char *to, const char *from) {
    enum { AHEAD = 32 };
    for (int64_t column = 0; column < p.along.count; column += LANES) {
        const int64_t columns = min64(LANES, p.along.count - column);
        for (int64_t row = 0; row < p.across.count; row += LANES) {
            char *target = to + row * p.across.to + 4 * column;
            const char *source = from + column * p.along.from + 4 * row;
            /* The source's lines lie too far apart for the CPU to foresee. */
            for (int i = AHEAD; i < AHEAD + LANES && column + i < p.along.count; i++)
                fetch_line(source + i * p.along.from);
            if (columns == LANES && row + LANES <= p.across.count)
                transpose_square(p, target, source, LANES, LANES);
            else
                transpose_square(p, target, source, columns, min64(LANES, p.across.count - row));
        }
    }
}

/* As few axes as the strides allow, innermost first; adjacent elements become one larger one. */
static int merge(const strided_copy *copy, copy_axis *axes, int64_t *size) {
    int rank = 0;
    for (int i = copy->rank - 1; i >= 0; i--) {
        const copy_axis next = copy->axes[i], last = rank ? axes[rank - 1] : (copy_axis){0};
        if (next.count == 1) continue;
        if (!rank && next.to == *size && next.from == *size)
            *size *= next.count;
        else if (rank && next.to == last.count * last.to && next.from == last.count * last.from)
            axes[rank - 1].count *= next.count;
        else
            axes[rank++] = next;
    }
    while (rank < 2) axes[rank++] = (copy_axis){1, 0, 0};
    return rank;
}

static void swap(copy_axis *a, copy_axis *b) {
    const copy_axis kept = *a;
    *a = *b, *b = kept;
}

/* Brings the two axes that the routine works on first. */
static plane_copy *choose(const strided_copy *copy, copy_axis *axes, int rank, int64_t size) {
    const int64_t row_size = axes->count * size;
    const bool is_word = size == copy->size && size <= 8 && !(size & (size - 1));
    if (is_word && axes->to == size && !axes->from && row_size >= SHORTEST_FILL) return fill_plane;
    if (size == 4 && axes->to == 4 && axes->count >= SHORTEST_TRANSPOSE) {
        for (int i = 1; i < rank; i++)
            if (axes[i].from == 4 && axes[i].count >= SHORTEST_TRANSPOSE)
                return swap(&axes[1], &axes[i]), transpose_plane;
    }
    if (size <= CACHE_LINE && axes->count < SHORT_LOOP && axes[1].count > axes->count)
        swap(&axes[0], &axes[1]);
    return copy->streams && size >= SHORTEST_STREAM ? stream_plane : move_plane;
}

void copy_strided(const strided_copy *copy) {
    copy_axis axes[MAX_COPY_AXES];
    int64_t size = copy->size, planes = 1;
    const int rank = merge(copy, axes, &size);
    plane_copy *routine = choose(copy, axes, rank, size);
    for (int i = 2; i < rank; i++) planes *= axes[i].count;
    for (int64_t index = 0; index < planes; index++) {
        int64_t to = 0, from = 0;
        for (int64_t i = 2, rest = index; rest; i++) {
            const int64_t position = take_digit(&rest, axes[i].count);
            to += position * axes[i].to, from += position * axes[i].from;
        }
        routine((plane){size, axes[0], axes[1], copy->streams}, copy->to + to, copy->from + from);
    }
}
