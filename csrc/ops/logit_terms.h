/* What SOFT_MAX and FLASH_ATTN_EXT add to their logits: masks, ALiBi's slopes and sinks. */
#pragma once

#include <float.h>
#include <math.h>

#include "runtime/op.h"

/* `shape` is the logits': columns, rows, heads and batches. `mask` and `sinks` may be absent. */
INLINE sim_status check_logit_terms(const int64_t shape[4], const sim_tensor *mask,
                                    const sim_tensor *sinks, double max_bias, sim_error *error) {
    REQUIRE(max_bias >= 0, "max_bias is %g; it must not be negative", max_bias);
    REQUIRE(mask || max_bias == 0, "max_bias is %g, and ALiBi needs a mask", max_bias);
    if (mask) {
        SUPPORT(type_is_float(mask->type) || mask->type == TYPE_bool, "the mask is %s",
                type_name(mask->type));
        SUPPORT(mask->rank <= 4, "the mask has rank %d, above 4", mask->rank);
        REQUIRE(mask->ne[0] == shape[0], "the mask must have one column for each logit of a row");
        REQUIRE(mask->ne[1] == 1 || mask->ne[1] >= shape[1], "the mask has too few rows");
        for (int axis = 2; axis < 4; axis++) {
            const int64_t part = mask->ne[axis], whole = shape[axis];
            REQUIRE(part == 1 || part == whole || (part && whole % part == 0),
                    "the mask's heads and batches must divide those of the logits");
        }
    }
    if (sinks) {
        SUPPORT(sinks->type == TYPE_f32, "the sinks are %s, not f32", type_name(sinks->type));
        REQUIRE(sinks->ne[0] == shape[2] && tensor_count(sinks, 1) == 1,
                "there must be one sink for each head");
    }
    return SIM_OK;
}

/* The factor on the mask. It is never 0, which would turn -infinity into NaN. */
INLINE float alibi_slope(double max_bias, int64_t head, int64_t heads) {
    if (max_bias == 0) return 1;
    const int64_t power = INT64_C(1) << (63 - __builtin_clzll(heads));
    const double steps = head < power ? head + 1 : head - power + 0.5;
    return fmaxf((float)exp2(-max_bias * steps / power), FLT_MIN);
}

/* The bytes from one row of the mask to the next: 0 when one row serves all. */
INLINE int64_t mask_row_stride(const sim_tensor *mask) { return mask->ne[1] > 1 ? mask->nb[1] : 0; }

INLINE const char *mask_row(const sim_tensor *mask, int64_t row, int64_t head, int64_t batch) {
    return (const char *)mask->data + row * mask_row_stride(mask) +
           head % mask->ne[2] * mask->nb[2] + batch % mask->ne[3] * mask->nb[3];
}

/* -infinity when there are no sinks. */
INLINE float sink_of(const sim_tensor *sinks, int64_t head) {
    return sinks ? *(const float *)((const char *)sinks->data + head * sinks->nb[0]) : -INFINITY;
}
