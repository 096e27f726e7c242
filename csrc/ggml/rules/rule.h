/* How a node of ggml's becomes a node of the core.
 *
 * With no rule, it is the core's op of the same name (for UNARY and GLU, the function's name), with
 * the same sources in the same positions, and its result as the output. A rule lists only what is
 * more. A source, a nonzero word of op_params or a flag that nothing accounts for declines the
 * node, since it may be something that a newer ggml has added. */
#pragma once

#include <string.h>

#include "api.h"
#include "ggml/host/host.h"

/* `node` points into `src` and `dst`. Until a graph is allocated, their data is NULL. */
typedef struct {
    sim_tensor src[SIM_MAX_SOURCES], dst[SIM_MAX_OUTPUTS];
} operands;

typedef struct {
    const host_tensor *op;
    sim_node *node;
    sim_tensor *src, *dst;
} translation;

/* A parameter of the core's op, from `count` words. Older releases leave newer words at zero. */
typedef struct {
    const char *name;
    enum { AS_FLOAT, AS_INTEGER, AS_FLAG, AS_ONE } kind;
    int word, count;
} parameter;

/* clang-format off */
#define FLOAT(word, name) {name, AS_FLOAT, word, 1}
#define INTEGER(word, name) {name, AS_INTEGER, word, 1}
#define INTEGERS(first_word, count, name) {name, AS_INTEGER, first_word, count}
#define FLAG(word, name) {name, AS_FLAG, word, 1}
#define ALWAYS(name) {name, AS_ONE, 0, 0}
/* clang-format on */
#define BIT(position) (1u << (position))
#define BITS(first, last) (BIT((last) + 1) - BIT(first))

typedef struct {
    const char *op;   /* ggml's name; NULL ends a family's list */
    const char *core; /* the core's, where it differs */
    parameter params[HOST_WORDS];
    unsigned other_words;   /* those that `adjust` reads, or that cannot change the result */
    unsigned other_sources; /* those that the core is not given */
    /* Optional. Runs last, and may change anything. False declines the node. */
    bool (*adjust)(const translation *t);
} rule;

/* What follows is for `adjust`. */

static inline float float_word(const host_tensor *op, int word) {
    float value;
    memcpy(&value, &op->words[word], sizeof value);
    return value;
}

static inline bool set_param(const translation *t, const char *name, double value) {
    return sim_set_param(t->node, name, &value, 1, NULL) == SIM_OK;
}

static inline void set_source(const translation *t, int position, sim_tensor source) {
    t->src[position] = source;
    t->node->src[position] = &t->src[position];
}

static inline void set_output(const translation *t, int position, sim_tensor output) {
    t->dst[position] = output;
    t->node->dst[position] = &t->dst[position];
}

static inline sim_tensor moved_by(sim_tensor tensor, int64_t bytes) {
    if (tensor.data) tensor.data = (char *)tensor.data + bytes;
    return tensor;
}

/* A contiguous tensor that starts `first` elements into `whole`, which is contiguous and of a plain
 * type. The shape is innermost first: dense_part(t->dst[0], 0, SHAPE(columns, rows)). */
#define SHAPE(...)                                                                                 \
    (int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), (int64_t[]) { __VA_ARGS__ }
static inline sim_tensor dense_part(sim_tensor whole, int64_t first, int rank, const int64_t *ne) {
    sim_tensor part = moved_by(whole, first * whole.nb[0]);
    part.rank = rank > HOST_RANK ? rank : HOST_RANK;
    int64_t stride = whole.nb[0];
    for (int axis = 0; axis < SIM_MAX_RANK; stride *= part.ne[axis++]) {
        part.ne[axis] = axis < rank ? ne[axis] : 1;
        part.nb[axis] = axis < part.rank ? stride : 0;
    }
    return part;
}

/* For an op of the core whose name a later ggml may give to something else. */
static inline bool decline(const translation *t) {
    (void)t;
    return false;
}
