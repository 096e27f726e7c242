/* Nodes that SIM0 could run, and turns down to steer where llama.cpp puts things. */
#include "ggml/plugin.h"

static host_buffer *buffer_of(const host_tensor *tensor) {
    return tensor->view_src ? tensor->view_src->buffer : tensor->buffer;
}

/* Whether llama.cpp put the tensor there because its layer is SIM0's. */
static bool is_on_device(const host_tensor *tensor) {
    host_buffer_type *type =
        buffer_of(tensor) ? ggml.backend_buffer_get_type(buffer_of(tensor)) : NULL;
    return type == &plain_buffer_type || type == &packed_buffer_type;
}

/* A loader places a weight by offering it in an empty buffer of each type in turn (plain, packed,
 * shared) and taking the first that supports its op. An offer differs from the empty buffers of
 * --fit in not yet being marked as holding weights. */
static bool has_better_place(const host_tensor *op) {
    const host_tensor *weight = op->src[0];
    if (!is_product(op) || !is_placeholder(weight->buffer) || !is_on_device(weight) ||
        ggml.backend_buffer_get_usage(weight->buffer) != HOST_ANY_USE)
        return false;
    /* An output matrix tied to the embeddings shares their buffer instead of doubling. */
    if (!strcmp(weight->name, "token_embd.weight")) return true;
    sim_tensor packed;
    return ggml.backend_buffer_get_type(weight->buffer) == &plain_buffer_type &&
           packed_size(weight, &packed);
}

/* llama.cpp turns each of these off for the whole model if it finds one running anywhere but on its
 * layer's device. */
static bool must_stay_with_layer(const host_tensor *op) {
    static const char *const prefixes[] = {"FLASH_ATTN_EXT", "GATED_DELTA_NET", "LIGHTNING_INDEXER",
                                           "DSV4_HC_", "TOP_K_MASK"};
    for (int i = 0; i < COUNT_OF(prefixes); i++)
        if (!strncmp(ggml.op_name(op->op), prefixes[i], strlen(prefixes[i]))) return true;
    return false;
}

/* A source that the node's own layer computed. The streams that HC_PRE mixes are the last layer's,
 * or the embeddings, which stay with the CPU wherever the layers are. All layers share a mask. */
static const host_tensor *source_in_layer(const host_tensor *op) {
    const char *name = ggml.op_name(op->op);
    return op->src[!strcmp(name, "DSV4_HC_PRE") || !strcmp(name, "TOP_K_MASK")];
}

/* Tells by the node's cache, or else by the nearest weight that it comes from. */
static bool layer_is_elsewhere(const host_tensor *op) {
    enum { MOST_STEPS = 32 };
    for (int step = 0; op && step < MOST_STEPS; step++, op = source_in_layer(op)) {
        bool foreign_weight = false;
        for (int s = 0; s < HOST_SOURCES; s++) {
            if (!op->src[s] || !buffer_of(op->src[s])) continue;
            const int32_t usage = ggml.backend_buffer_get_usage(buffer_of(op->src[s]));
            if (usage != HOST_ACTIVATIONS && is_on_device(op->src[s])) return false;
            foreign_weight |= usage == HOST_WEIGHTS;
        }
        if (foreign_weight) return true;
    }
    return false;
}

bool belongs_elsewhere(const host_tensor *op) {
    return has_better_place(op) || (must_stay_with_layer(op) && layer_is_elsewhere(op));
}
