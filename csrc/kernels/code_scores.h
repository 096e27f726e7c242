/* Attention's first product for block-type keys, in integers. Queries lie across the lanes, rounded
 * to 8 bits for each 32 elements, and four of a key's own codes are broadcast at a time. */
#pragma once

#include "kernels/lookahead.h"
#include "kernels/stage.h"

/* 32 elements of a key, each `scale * code + offset`. */
typedef struct {
    uint8_t codes[32];
    float scale, offset;
} key_group;

/* Whether keys of this type are quicker to score as codes than as floats. */
bool has_quick_codes(int type) PER_TARGET(has_quick_codes);

/* Writes each key's groups after the last's. */
void stage_codes(const matrix_block *k, key_group *to) PER_TARGET(stage_codes);

/* Rounds in place a panel of floats, which has PANEL_VECTORS for each of `depth` elements and uses
 * the first `vectors`. A NaN or an infinity spoils its own query only. */
void round_queries(vf32 *panel, int vectors, int64_t depth) PER_TARGET(round_queries);

typedef struct {
    const key_group *data;
    int64_t keys, groups;
    int type;
} key_codes;

enum { SCORED_KEYS = 4 };

/* Writes a panel's width of logits for each key, and on to a multiple of SCORED_KEYS. Each
 * SCORED_KEYS keys are a turn of `next`. */
void score_codes(const vf32 *rounded, int vectors, const key_codes *k, vf32 *logits,
                 lookahead *next) PER_TARGET(score_codes);
