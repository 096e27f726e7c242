/* Panels: LANES rows of block-type weights, turned so that each row has a lane. A row is cut into
 * segments of 256 elements, and a vector of a segment holds the same 32-bit word of each row's.
 * Where a type has a `lead`, those of a few blocks are gathered in a vector ahead of the blocks.
 * That is all that packing does; weights that are not packed are turned a segment at a time as they
 * are used. */
#pragma once

#include "quant/format.h"

enum { SEGMENT = 256, SEGMENT_GROUPS = SEGMENT / 32, MAX_SEGMENT_WORDS = 68 };

typedef struct {
    const char *data;
    int64_t stride;   /* from row to row; when packed, a panel's size over LANES */
    int64_t readable; /* bytes that may be read from the start of every row */
    int rows;
    bool packed;
} panel;

/* Room to turn a segment in. */
typedef struct {
    vu32 words[MAX_SEGMENT_WORDS];
} segment_buffer;

INLINE int64_t segment_words(int type, int64_t elements) {
    return ceil_div(row_bytes(type, elements), 4);
}

/* The words in a packed panel ahead of element `first`, which starts a segment or ends the row. */
INLINE int64_t words_before(int type, int64_t first) {
    return first / SEGMENT * segment_words(type, SEGMENT) + segment_words(type, first % SEGMENT);
}

/* The blocks whose leads share a vector. */
INLINE int blocks_per_lead(const block_format *format) {
    return format->lead ? 4 / format->lead : 1;
}

/* Block `index` of a turned segment. */
INLINE block_reader panel_block(const block_format *format, const char *words, size_t index) {
    const size_t bytes = type_bytes(format->type), lead = format->lead;
    const size_t place = index % blocks_per_lead(format);
    const char *start = words + (index - place) * bytes * LANES;
    return (block_reader){.at = start + (lead ? VEC_BYTES : 0) + place * (bytes - lead) * LANES,
                          .layout = ACROSS_ROWS,
                          .lead = lead,
                          .lead_at = start + place * lead * LANES};
}

/* Turns `count` elements from `first`, which starts a segment, of a panel that is not packed.
 * Missing rows give zeros. */
void turn_segment(const panel *from, int type, int64_t first, int count, segment_buffer *to)
    PER_TARGET(turn_segment);

/* The reverse: writes them to a panel that is not packed. */
void restore_segment(const char *words, int type, int64_t first, int count, const panel *to)
    PER_TARGET(restore_segment);

/* The turned words of those elements, packed or not. */
INLINE const char *panel_segment(const panel *from, int type, int64_t first, int count,
                                 segment_buffer *buffer) {
    if (from->packed)
        return from->data + first / SEGMENT * segment_words(type, SEGMENT) * VEC_BYTES;
    turn_segment(from, type, first, count, buffer);
    return (const char *)buffer;
}
