/* SIM0 as a ggml backend: what the adapter's files share. The adapter only translates. */
#pragma once

#include <stdlib.h>

#include "base.h"
#include "ggml/host/objects.h"
#include "ggml/rules/rule.h"

/* device.c */
extern host_device sim_device;
extern host_registry sim_registry;

/* buffer.c: ordinary memory for activations and the KV cache, and weights laid out by sim_pack. */
extern host_buffer_type plain_buffer_type, packed_buffer_type;
void make_buffer_types(void);
/* As sim_packed_layout: 0 for a tensor that is stored as it is. */
size_t packed_weight(const host_tensor *tensor, sim_tensor *packed);
bool in_packed_buffer(const host_tensor *tensor);

/* stream.c */
host_backend *stream_new(host_device *device, const char *options);
void stream_set_threads(host_backend *backend, int threads);
void stream_set_abort_callback(host_backend *backend, bool (*callback)(void *), void *data);

/* translate.c */
bool is_product(const host_tensor *op);
/* The tensor in ggml's standard layout. False for a type that the core lacks. */
bool describe(const host_tensor *tensor, sim_tensor *out);
/* Fills `node`, which then points into `storage`. False where no rule covers the whole of `op`. */
bool translate(const host_tensor *op, sim_node *node, operands *storage);
