#include "kernels/panel.h"

#include "quant/formats.h"

#define X(name, elements, bytes)                                                                   \
    _Static_assert(elements % 32 == 0 && SEGMENT % elements == 0,                                  \
                   #name ": a segment is whole blocks of whole groups");                           \
    _Static_assert(SEGMENT / elements * bytes <= 4 * MAX_SEGMENT_WORDS,                            \
                   #name ": a segment must fit its buffer");
BLOCK_TYPES(X)
#undef X

enum { TURN_BYTES = 16 }; /* of each row at a time, so a turn may read and write past its end */
enum { PADDED_BYTES = 4 * MAX_SEGMENT_WORDS + TURN_BYTES };

INLINE void turn_bytes(const char *rows, int64_t stride, int size, vu32 *restrict words) {
    NO_UNROLL
    for (int64_t done = 0; done < size; done += TURN_BYTES, words += TURN_BYTES / 4)
        vu32_load_columns(words, rows + done, stride);
}

INLINE void turn_blocks(const block_format *format, const char *rows, int64_t stride, int count,
                        vu32 *words) {
    const int bytes = type_bytes(format->type), lead = format->lead;
    if (!lead) return turn_bytes(rows, stride, row_bytes(format->type, count), words);
    const int blocks = count / type_elements(format->type);
    NO_UNROLL
    for (int i = 0; i < blocks; i++, rows += bytes) {
        const block_reader block = panel_block(format, (const char *)words, i);
        if (i % blocks_per_lead(format) == 0) vu8_store((char *)block.lead_at, (vu8){0});
        UNROLL
        for (int row = 0; row < LANES; row++)
            memcpy((char *)block.lead_at + row * lead, rows + row * stride, lead);
        turn_bytes(rows + lead, stride, bytes - lead, (vu32 *)block.at);
    }
}

/* Copies rows that are too few, or too near the end of their memory, so they can be turned. */
NOINLINE static void pad_rows(const panel *from, int64_t offset, int size,
                              char to[LANES][PADDED_BYTES]) {
    for (int row = 0; row < LANES; row++) {
        memset(to[row], 0, size + TURN_BYTES);
        if (row < from->rows) memcpy(to[row], from->data + row * from->stride + offset, size);
    }
}

INLINE void turn(const block_format *format, const panel *from, int64_t first, int count,
                 segment_buffer *to) {
    const int64_t offset = row_bytes(format->type, first), size = row_bytes(format->type, count);
    const int64_t last_turn = format->lead ? type_bytes(format->type) - format->lead : size;
    char padded[LANES][PADDED_BYTES];
    const bool at_edge =
        from->rows < LANES ||
        offset + size - last_turn + round_up(last_turn, TURN_BYTES) > from->readable;
    if (at_edge) pad_rows(from, offset, size, padded);
    turn_blocks(format, at_edge ? padded[0] : from->data + offset,
                at_edge ? PADDED_BYTES : from->stride, count, to->words);
}

INLINE int lead_of(int type) {
#define X(name, elements, bytes) type == TYPE_##name ? name##_format.lead:
    return BLOCK_TYPES(X) 0;
#undef X
}

void turn_segment(const panel *from, int type, int64_t first, int count, segment_buffer *to) {
    switch (type) {
#define X(name, elements, bytes)                                                                   \
    case TYPE_##name:                                                                              \
        return turn(&name##_format, from, first, count, to);
        BLOCK_TYPES(X)
#undef X
    }
}

void restore_segment(const char *words, int type, int64_t first, int count, const panel *to) {
    const block_format format = {.type = type, .lead = lead_of(type)};
    const int bytes = type_bytes(type), lead = format.lead;
    for (int i = 0; i < count / type_elements(type); i++) {
        const block_reader block = panel_block(&format, words, i);
        for (int row = 0; row < to->rows; row++) {
            char *stored = (char *)to->data + row * to->stride + row_bytes(type, first) + i * bytes;
            memcpy(stored, block.lead_at + row * lead, lead);
            for (int byte = 0; byte < bytes - lead; byte += 4)
                memcpy(stored + lead + byte, block.at + byte * LANES + 4 * row,
                       min64(4, bytes - lead - byte));
        }
    }
}
