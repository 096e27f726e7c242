/* The ops of one target. */
#pragma once

#include "runtime/op.h"

#define OPS(X)                                                                                     \
    X(soft_max)                                                                                    \
    X(flash_attn_ext)                                                                              \
    X(mul_mat)                                                                                     \
    X(mul_mat_id)                                                                                  \
    X(add)                                                                                         \
    X(sub)                                                                                         \
    X(mul)                                                                                         \
    X(div)                                                                                         \
    X(scale)                                                                                       \
    X(cpy)                                                                                         \
    X(set_rows)                                                                                    \
    X(rms_norm)                                                                                    \
    X(norm)                                                                                        \
    X(rope)                                                                                        \
    X(silu)                                                                                        \
    X(gelu)                                                                                        \
    X(swiglu)                                                                                      \
    X(geglu)                                                                                       \
    X(argmax)                                                                                      \
    X(gather)                                                                                      \
    X(get_rows)                                                                                    \
    X(scatter_max)

#define X(name) extern const op_spec op_##name PER_TARGET(op_##name);
OPS(X)
#undef X

/* What sim_node.op holds. */
#define X(name) OP_##name,
enum { OPS(X) OP_COUNT };
#undef X
