/* The engine of the ops that only rearrange elements. Each source is placed in the output at an
 * offset, and a rule says what lies beyond its edges. */
#pragma once

#include "runtime/op.h"

typedef enum { EDGE_UNTOUCHED, EDGE_CONSTANT, EDGE_WRAP, EDGE_REFLECT } edge_rule;

typedef struct {
    const sim_tensor *from;       /* of the output's type; not empty, if it wraps or reflects */
    int64_t offset[SIM_MAX_RANK]; /* where its first element lands, which may be outside */
} placement;

typedef struct {
    const sim_tensor *to;
    edge_rule edges;
    uint64_t constant; /* the bytes of an element */
    bool streams;
    int count;
    placement parts[SIM_MAX_SOURCES];
} arrangement;

/* A task is a tile of the output, which every part writes while it is in the cache. */
void arrange(thread_team *team, const arrangement *plan) PER_TARGET(arrange);

/* For tensors of one shape. */
INLINE void copy_tensor(thread_team *team, const sim_tensor *to, const sim_tensor *from) {
    arrange(team, &(arrangement){.to = to, .count = 1, .parts = {{.from = from}}});
}

/* Sets each element, of a plain type, to these bytes. */
INLINE void fill_tensor(thread_team *team, const sim_tensor *to, uint64_t constant) {
    const sim_tensor nothing = {.type = to->type};
    const bool streams = outgrows_caches(&(sim_node){.dst = {to}});
    arrange(team, &(arrangement){to, EDGE_CONSTANT, constant, streams, .count = 1,
                                 .parts = {{.from = &nothing}}});
}

/* The bytes of `value` in a plain type. Gives false where it cannot make them. */
bool encode_element(int type, double value, uint64_t *bytes) PER_TARGET(encode_element);

/* Whether parameters are whole numbers that are safe to do arithmetic on. */
INLINE bool are_integers(const double *values, int count) {
    for (int i = 0; i < count; i++)
        if (!(values[i] > -0x1p50 && values[i] < 0x1p50) || values[i] != (int64_t)values[i])
            return false;
    return true;
}

/* For `check`: the output has the type of `x`, which has no blocks. */
#define SUPPORT_PLAIN_MOVE(x, out)                                                                 \
    SUPPORT(!type_is_block((x)->type) && (x)->type == (out)->type, "no kernel moves %s into %s",   \
            type_name((x)->type), type_name((out)->type))
