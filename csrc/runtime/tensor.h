/* Shape and address arithmetic on tensors. */
#pragma once

#include "api.h"
#include "types.h"

/* The number of positions along the axes from `first` outwards: 0 counts elements, 1 rows. */
INLINE int64_t tensor_count(const sim_tensor *t, int first) {
    int64_t count = 1;
    for (int axis = first; axis < t->rank; axis++) count *= t->ne[axis];
    return count;
}

/* Whether the axes from `first` outwards have the same lengths. */
INLINE bool same_shape(const sim_tensor *a, const sim_tensor *b, int first) {
    for (int axis = first; axis < SIM_MAX_RANK; axis++)
        if (a->ne[axis] != b->ne[axis]) return false;
    return true;
}

INLINE bool same_view(const sim_tensor *a, const sim_tensor *b) { return !memcmp(a, b, sizeof *a); }

/* Whether each axis of `part` from `first` outwards fits a whole number of times in `whole`'s. */
INLINE bool divides_shape(const sim_tensor *part, const sim_tensor *whole, int first) {
    for (int axis = first; axis < SIM_MAX_RANK; axis++) {
        const int64_t small = part->ne[axis], large = whole->ne[axis];
        if (small != large && (small == 0 || large % small)) return false;
    }
    return true;
}

INLINE bool rows_are_dense(const sim_tensor *t) {
    return t->nb[0] == type_bytes(t->type) || t->ne[0] <= type_elements(t->type);
}

INLINE bool is_contiguous(const sim_tensor *t) {
    int64_t stride = row_bytes(t->type, t->ne[0]);
    for (int axis = 1; axis < t->rank; stride *= t->ne[axis++])
        if (t->ne[axis] != 1 && t->nb[axis] != stride) return false;
    return rows_are_dense(t);
}

/* The address of position `index` of `t`'s axes from `first` outwards, counted innermost first. */
INLINE char *tensor_at(const sim_tensor *t, int first, int64_t index) {
    char *at = t->data;
    if (!index) return at;
    int axis = first;
    for (; index >= t->ne[axis]; index /= t->ne[axis++]) at += index % t->ne[axis] * t->nb[axis];
    return at + index * t->nb[axis];
}

/* The same for a position of `whole`, over which `t` is broadcast by division. */
INLINE char *tensor_shared_at(const sim_tensor *t, const sim_tensor *whole, int first,
                              int64_t index) {
    char *at = t->data;
    for (int axis = first; index; index /= whole->ne[axis++])
        at += index % whole->ne[axis] / (whole->ne[axis] / t->ne[axis]) * t->nb[axis];
    return at;
}

typedef struct {
    intptr_t begin, end;
} address_range;

/* Of a tensor that is not empty. */
address_range span_of(const sim_tensor *t);

/* Whether the address ranges that two non-empty tensors span meet. */
bool tensors_overlap(const sim_tensor *a, const sim_tensor *b);

/* Rewrites tensors of one shape with as few axes as they all allow, in the same order. */
void merge_axes(sim_tensor *tensors, int count);

INLINE void swap_axes(sim_tensor *t, int first, int second) {
    const int64_t length = t->ne[first], stride = t->nb[first];
    t->ne[first] = t->ne[second], t->nb[first] = t->nb[second];
    t->ne[second] = length, t->nb[second] = stride;
}

/* The tensor of `t`'s axes from `first` outwards. */
INLINE sim_tensor outer_axes(const sim_tensor *t, int first) {
    sim_tensor outer = {.data = t->data, .type = t->type, .rank = max64(t->rank - first, 0)};
    for (int axis = 0; axis < SIM_MAX_RANK; axis++) {
        outer.ne[axis] = first + axis < SIM_MAX_RANK ? t->ne[first + axis] : 1;
        outer.nb[axis] = first + axis < SIM_MAX_RANK ? t->nb[first + axis] : 0;
    }
    return outer;
}

/* The first axis whose elements are adjacent, or -1. */
INLINE int dense_axis(const sim_tensor *t) {
    for (int axis = 0; axis < t->rank; axis++)
        if (t->ne[axis] > 1 && t->nb[axis] == type_bytes(t->type)) return axis;
    return -1;
}
