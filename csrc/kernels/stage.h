/* Copies blocks of plain types, of any strides, into the words that the kernels read. */
#pragma once

#include "kernels/words.h"

/* A panel holds one word of each of PANEL_ROWS rows, then their next words, and so on. */
enum {
    PANEL_VECTORS = VEC_REGISTERS / 8,
    PANEL_ROWS = PANEL_VECTORS * LANES,
    PANEL_BYTES = PANEL_VECTORS * VEC_BYTES,
};

/* Both leave a gap, which keeps neighbours out of each other's cache sets. */
INLINE int64_t staged_row_stride(int64_t words) {
    return (ceil_div(4 * round_up(words, LANES) + 4, CACHE_LINE) | 1) * CACHE_LINE;
}
INLINE int64_t staged_panel_stride(int64_t words) { return (words | 1) * PANEL_BYTES; }

/* Makes word_rows. WORDS_BF16 also takes dense f32 rows, which it rounds. */
void stage_rows(word_kind kind, const matrix_block *x, char *to, int64_t stride)
    PER_TARGET(stage_rows);
/* Makes panels of biased weights, the last one padded to whole vectors. */
void stage_panels(word_kind kind, const matrix_block *w, char *to, int64_t panel_stride)
    PER_TARGET(stage_panels);
