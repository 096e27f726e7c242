/* SIM0 as a ggml backend: what the adapter's files share. The adapter only translates. */
#pragma once

#include <stdlib.h>

#include "base.h"
#include "ggml/host/objects.h"
#include "ggml/rules/rule.h"

/* device.c */
extern host_device sim_device;
extern host_registry sim_registry;

/* entry.c: for when SIM0 has computed something. */
void announce_use(void);

/* buffer.c: plain memory for activations and the KV cache, packed for weights, and shared for what
 * llama.cpp keeps on the CPU. */
extern host_buffer_type plain_buffer_type, packed_buffer_type, shared_buffer_type;
void make_buffer_types(void);
void plain_set(host_buffer *, host_tensor *, const void *data, size_t offset, size_t size);

/* budget.c: for llama.cpp's --fit. */
/* Whether there is a buffer, but an empty one that only stands for its type. */
bool is_placeholder(host_buffer *buffer);
/* To be shown each tensor that a scheduler places. */
void note_for_budget(const host_tensor *tensor);
/* What to report for a tensor of ours that takes `size` bytes. In a dry run, starts the adding up.
 */
size_t budgeted_size(const host_tensor *tensor, size_t size);
bool is_adding_up(void);
void end_adding_up(void);
void forget_dry_run(void);

/* mapped.c */
/* Whether the bytes lie in a shared, read-only mapping, and are enough to be worth giving up. */
bool is_mapped_file(const void *data, size_t size);
void give_up_pages(const void *data, size_t size);

/* weights.c */
/* As sim_packed_layout: 0 for a tensor that is stored as it is. */
size_t packed_size(const host_tensor *weight, sim_tensor *packed);
/* Whether the op takes this source as the packed weight that it is, or is a view of. */
bool reads_packed(const host_tensor *op, int position, sim_tensor *packed);
/* Gives its other operands ggml's standard layout. False when out of memory. */
bool unpack_operands(const host_tensor *op);
/* Keeps every weight's layout as it is until released. Gives a count of past changes. */
uint64_t hold_layouts(void);
void release_layouts(void);
void packed_fill(host_buffer *, host_tensor *, uint8_t value, size_t offset, size_t size);
void packed_set(host_buffer *, host_tensor *, const void *data, size_t offset, size_t size);
void packed_get(host_buffer *, const host_tensor *, void *data, size_t offset, size_t size);

/* placement.c */
bool belongs_elsewhere(const host_tensor *op);

/* scales.c */
enum { MOST_SCALING_NODES = 3 };
/* NULL unless the op is a product that carries one. */
const host_tensor *weight_scale(const host_tensor *op);
/* Fills the nodes that follow the op's own, which use scaling_room(op) bytes at `room`. Gives how
 * many there are, or -1 for a scale that is not understood. */
int translate_scaling(const host_tensor *op, void *room, sim_node *nodes, operands *storage);
size_t scaling_room(const host_tensor *op);
bool supports_scaling(const host_tensor *op);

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
