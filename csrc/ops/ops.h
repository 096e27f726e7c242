/* The ops of one target. Each family lists its own, as X(name, ...) for the op_spec op_name. */
#pragma once

#include "ops/attention/list.h"
#include "ops/elementwise/list.h"
#include "ops/indexing/list.h"
#include "ops/movement/list.h"
#include "ops/products/list.h"
#include "ops/recurrent/list.h"
#include "ops/reduction/list.h"
#include "ops/window/list.h"
#include "runtime/op.h"

/* clang-format off */
#define OPS(X) \
    ELEMENTWISE_OPS(X) REDUCTION_OPS(X) INDEXING_OPS(X) MOVEMENT_OPS(X) \
    PRODUCTS_OPS(X) ATTENTION_OPS(X) WINDOW_OPS(X) RECURRENT_OPS(X)
/* clang-format on */

#define X(name, ...) extern const op_spec op_##name PER_TARGET(op_##name);
OPS(X)
#undef X

/* What sim_node.op holds. */
#define X(name, ...) OP_##name,
enum { OPS(X) OP_COUNT };
#undef X
