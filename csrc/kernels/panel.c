#include "kernels/panel.h"

#define X(name, elements, bytes)                                                                   \
    _Static_assert(elements % 32 == 0 && SEGMENT % elements == 0,                                  \
                   #name ": a segment is whole blocks of whole groups");                           \
    _Static_assert(SEGMENT / elements * bytes <= 4 * MAX_SEGMENT_WORDS,                            \
                   #name ": a segment must fit its buffer");
BLOCK_TYPES(X)
#undef X

INLINE void turn_rows(const char *rows, int64_t stride, int size, vu32 *restrict words,
                      const char *ahead) {
    for (int64_t done = 0; done < size; done += 16, words += 4) {
        vu32_load_columns(words, rows + done, stride);
        if (!ahead) continue;
        UNROLL
        for (int i = 0; i < 16 * LANES; i += CACHE_LINE) fetch_line(ahead + done * LANES + i);
    }
}

NOINLINE static void turn_edge(const panel *from, int64_t offset, int size, segment_buffer *to) {
    char copy[LANES][4 * MAX_SEGMENT_WORDS];
    for (int row = 0; row < LANES; row++) {
        memset(copy[row], 0, round_up(size, 16));
        if (row < from->rows) memcpy(copy[row], from->data + row * from->stride + offset, size);
    }
    turn_rows(copy[0], sizeof copy[0], size, to->words, NULL);
}

void turn_segment(const panel *from, int64_t offset, int size, segment_buffer *to,
                  const char *ahead) {
    if (from->rows == LANES && offset + round_up(size, 16) <= from->readable)
        turn_rows(from->data + offset, from->stride, size, to->words, ahead);
    else
        turn_edge(from, offset, size, to);
}
