#include "runtime/tensor.h"

typedef struct {
    intptr_t begin, end;
} address_range;

static address_range span_of(const sim_tensor *t) {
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
