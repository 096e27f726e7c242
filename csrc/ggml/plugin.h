/* SIM0 as a ggml backend: what the adapter's files share. The adapter only translates. */
#ifndef SIM_GGML_PLUGIN_H
#define SIM_GGML_PLUGIN_H

#include "api.h"
#include "ggml-backend-impl.h"
#include "ggml-impl.h"

#if GGML_BACKEND_API_VERSION != 2 && GGML_BACKEND_API_VERSION != 3
#error "libggml-sim supports versions 2 and 3 of ggml's backend API"
#endif

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

static inline bool is_product(const struct ggml_tensor *op) {
    return op->op == GGML_OP_MUL_MAT || op->op == GGML_OP_MUL_MAT_ID;
}

/* device.c */
extern struct ggml_backend_device plugin_device;

/* buffer.c: ordinary memory for activations and the KV cache, and weights laid out by sim_pack. */
extern struct ggml_backend_buffer_type plain_buffer_type, packed_buffer_type;
/* As sim_packed_layout: 0 for a tensor that is stored as it is. */
size_t packed_layout(const struct ggml_tensor *tensor, sim_tensor *packed);
bool in_packed_buffer(const struct ggml_tensor *tensor);

/* stream.c */
ggml_backend_t stream_new(ggml_backend_dev_t device, const char *params);
void stream_set_threads(ggml_backend_t backend, int threads);
void stream_set_abort_callback(ggml_backend_t backend, ggml_abort_callback callback, void *data);

/* translate.c */
typedef struct {
    sim_tensor src[SIM_MAX_SOURCES], dst;
} operands;

/* The name of the first op that the host numbers differently from our headers, or NULL. */
const char *renumbered_op(void);
/* Looks the core's names up. Comes before the functions below. */
void resolve_names(void);
/* The tensor in ggml's standard layout. False for a type that the core lacks. */
bool describe(const struct ggml_tensor *tensor, sim_tensor *out);
/* Fills `node`, which then points into `storage`. False where the core has no such op. */
bool translate(const struct ggml_tensor *op, sim_node *node, operands *storage);

#endif
