#pragma once

#define REDUCTION_OPS(X)                                                                           \
    X(soft_max)                                                                                    \
    X(rms_norm) X(norm) X(l2_norm) X(group_norm) X(sum) X(sum_rows) X(mean) X(cumsum) X(count_equal)
