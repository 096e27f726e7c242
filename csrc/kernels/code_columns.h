/* A block-type cache's codes as 16-bit integers, two to a word, for code_product.h. They lose
 * nothing, so no key has a part in how another is read. */
#pragma once

#include "kernels/convert.h"

enum {
    COLUMN_KEYS = 128,
    COLUMN_WIDTH = 32,
    COLUMN_WORDS = COLUMN_WIDTH / 2,
    STRIP_LANES = 2 * LANES, /* a strip is two vectors for each word of a sum */
};

/* One block from each of some keys. The last key is repeated up to a multiple of COLUMN_WIDTH. */
typedef struct {
    vi16 words[COLUMN_KEYS * COLUMN_WORDS / LANES];
    vf32 scales[COLUMN_KEYS / LANES]; /* NaN where a value may not be finite */
    int64_t keys;                     /* with the repeats */
    float largest_code;
} code_column;

/* Whether a type's values are just codes times a scale. */
bool has_code_columns(int type) PER_TARGET(has_code_columns);

/* A lane is a key. Of each four elements, one word holds the even ones and the next the odd. */
void unpack_keys(const matrix_block *k, int64_t block, code_column *to) PER_TARGET(unpack_keys);

/* A lane is an element, and a word holds the keys that lie LANES apart in a strip's worth. Of each
 * eight elements, four are in a strip's first vector and four in its second. */
void unpack_values(const matrix_block *v, int64_t block, code_column *to) PER_TARGET(unpack_values);

/* Where unpack_values puts the four elements from `first` on, among those of a whole row. */
INLINE int64_t value_lane(int64_t first) {
    return (first & -STRIP_LANES) + first / 4 % 2 * LANES + first % STRIP_LANES / 8 * 4;
}
