#include "runtime/tensor.h"

address_range span_of(const sim_tensor *t) {
    address_range span = {(intptr_t)t->data, (intptr_t)t->data + type_bytes(t->type)};
    for (int axis = 0; axis < t->rank; axis++) {
        const int64_t steps = axis ? t->ne[axis] : t->ne[0] / type_elements(t->type);
        const int64_t reach = (steps - 1) * t->nb[axis];
        *(reach < 0 ? &span.begin : &span.end) += reach;
    }
    return span;
}

bool tensors_overlap(const sim_tensor *a, const sim_tensor *b) {
    const address_range first = span_of(a), second = span_of(b);
    return first.begin < second.end && second.begin < first.end;
}

static bool continues(const sim_tensor *t, int inner, int outer) {
    return t->nb[outer] * (inner ? 1 : type_elements(t->type)) == t->nb[inner] * t->ne[inner];
}

void merge_axes(sim_tensor *tensors, int count) {
    sim_tensor *end = tensors + count;
    int last = 0;
    for (int axis = 1; axis < tensors->rank; axis++) {
        const int64_t length = tensors->ne[axis];
        bool joins = true;
        for (const sim_tensor *t = tensors; t < end && length != 1; t++)
            joins &= continues(t, last, axis);
        if (!joins && tensors->ne[last] != 1) last++;
        for (sim_tensor *t = tensors; t < end && last != axis; t++) {
            t->ne[last] *= length;
            if (!joins) t->nb[last] = t->nb[axis];
            t->ne[axis] = 1, t->nb[axis] = 0;
        }
    }
    for (sim_tensor *t = tensors; t < end; t++) t->rank = last + 1;
}
