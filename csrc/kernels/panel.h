/* Panels: LANES rows of block-type weights, turned so that each row has a lane. A row is cut into
 * segments of 256 elements, and vector i of a segment holds the 32-bit word i of each row's. That
 * is all that packing does, so it knows no type and adds no size; weights that are not packed are
 * turned a segment at a time as they are used. */
#pragma once

#include "simd/simd.h"
#include "types.h"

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

/* Turns `size` bytes of each row of an unpacked panel. Missing rows give zeros. Meanwhile it
 * prefetches as many bytes from `ahead`, unless that is NULL. */
void turn_segment(const panel *from, int64_t offset, int size, segment_buffer *to,
                  const char *ahead) PER_TARGET(turn_segment);

/* The turned words of `count` elements from `first`, which starts a segment. */
INLINE const char *panel_segment(const panel *from, int type, int64_t first, int count,
                                 segment_buffer *buffer, const char *ahead) {
    if (from->packed)
        return from->data + first / SEGMENT * segment_words(type, SEGMENT) * VEC_BYTES;
    turn_segment(from, row_bytes(type, first), row_bytes(type, count), buffer, ahead);
    return (const char *)buffer;
}
