/* The two ways to multiply matrices, which MUL_MAT and MUL_MAT_ID choose between. */
#pragma once

#include "runtime/op.h"

/* MUL_MAT's sources and parameter slots. */
enum { PRODUCT_W, PRODUCT_X };
enum { ROUND_ACTIVATIONS, SPLIT_K, TILE_M, TILE_K = TILE_M + 2, TILE_N = TILE_K + 3 };
enum { HADAMARD = TILE_N + 2 }; /* w is known to be the orthonormal matrix of Sylvester */

enum { MOST_TOGETHER = 6 }; /* products in one job */

/* Where a column is read and written: its row of x, and of the output. */
typedef struct {
    int64_t x, out;
} column_route;

/* As in op_spec, for a MUL_MAT node whose shapes are known to agree. */
typedef struct {
    sim_status (*check)(const sim_node *node, sim_error *error);
    size_t (*scratch_size)(const sim_node *node, int threads);
    size_t (*kept_size)(const sim_node *node);
    sim_status (*run)(const sim_node *node, run_context *context);
} product_method;

extern const product_method plain_product PER_TARGET(plain_product);
extern const product_method block_product PER_TARGET(block_product);

INLINE const product_method *method_for(const sim_tensor *w) {
    return type_is_block(w->type) ? &block_product : &plain_product;
}

/* How many consecutive rows of x, counted through its outer axes, meet the same matrix of w. */
INLINE int64_t rows_per_matrix(const sim_tensor *w, const sim_tensor *x) {
    int64_t rows = x->ne[1];
    for (int axis = 2; axis < x->rank; axis++) {
        if (w->ne[axis] != 1) return rows * (x->ne[axis] / w->ne[axis]);
        rows *= x->ne[axis];
    }
    return rows;
}
