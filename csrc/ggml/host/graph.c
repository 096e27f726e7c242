/* What ggml's own backends learn from inline functions of its private headers. */
#include <stdatomic.h>
#include <string.h>

#include "ggml/host/host.h"

static bool has_passive_name(int32_t op) {
    static const char *const names[] = {"NONE", "VIEW", "RESHAPE", "PERMUTE", "TRANSPOSE", NULL};
    for (const char *const *name = names; *name; name++)
        if (!strcmp(ggml.op_name(op), *name)) return true;
    return false;
}

/* Names are asked for only as ops turn up, since ggml does not say how many it has. */
bool host_is_passive(const host_tensor *tensor) {
    enum { UNSEEN, PASSIVE, ACTIVE };
    static _Atomic char seen[256];
    if ((uint32_t)tensor->op >= sizeof seen) return has_passive_name(tensor->op);
    if (seen[tensor->op] == UNSEEN)
        seen[tensor->op] = has_passive_name(tensor->op) ? PASSIVE : ACTIVE;
    return seen[tensor->op] == PASSIVE;
}

bool host_is_work(const host_tensor *node) {
    const bool skipped = host.known_flags & ~node->flags & HOST_COMPUTE;
    const bool empty = !node->ne[0] || !node->ne[1] || !node->ne[2] || !node->ne[3];
    return !skipped && !empty && !host_is_passive(node);
}

/* The set is open-addressed, and keyed by the address less its four zero bits. */
int host_use_count(const host_graph *graph, const host_tensor *node) {
    if (!host.has_use_counts || !graph->use_counts) return 0;
    for (size_t step = 0; step < graph->slot_count; step++) {
        const size_t slot = (((uintptr_t)node >> 4) + step) % graph->slot_count;
        if (!(graph->occupied[slot / 32] >> slot % 32 & 1)) break;
        if (graph->keys[slot] == node) return graph->use_counts[slot];
    }
    return 0;
}

uint64_t host_graph_uid(const host_graph *graph) { return host.has_uid ? graph->uid : 0; }
