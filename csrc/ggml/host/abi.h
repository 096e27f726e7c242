/* The parts of ggml's binary interface that have been the same in every release since 0.9.1, in
 * declarations of our own. host/confirm.c checks them against the running host. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { HOST_RANK = 4, HOST_WORDS = 16, HOST_SOURCES = 10, HOST_NAME_SIZE = 64 };
enum { HOST_INPUT = 1, HOST_OUTPUT = 2, HOST_TRAINED = 4, HOST_LOSS = 8, HOST_COMPUTE = 16 };
enum { HOST_NO_MEMORY = -2, HOST_FAILED, HOST_SUCCESS, HOST_ABORTED };
enum { HOST_CPU, HOST_GPU, HOST_INTEGRATED_GPU, HOST_ACCELERATOR };
enum { HOST_ANY_USE, HOST_WEIGHTS, HOST_ACTIVATIONS };

/* Objects whose tables of methods have grown between releases: see host/objects.h. */
typedef struct host_buffer_type host_buffer_type;
typedef struct host_buffer host_buffer;
typedef struct host_backend host_backend;

typedef struct host_context host_context;
typedef struct host_device host_device;
typedef struct host_registry host_registry;

/* Op and type numbers are the host's own, and mean something only through their names. */
typedef struct host_tensor {
    int32_t type;
    host_buffer *buffer;
    int64_t ne[HOST_RANK];
    size_t nb[HOST_RANK];
    int32_t op;
    int32_t words[HOST_WORDS]; /* ggml's op_params */
    int32_t flags;
    struct host_tensor *src[HOST_SOURCES];
    struct host_tensor *view_src;
    size_t view_offset;
    void *data;
    char name[HOST_NAME_SIZE];
    void *extra;
    char padding[8];
} host_tensor;

/* Read through host/graph.c only, which knows how much of this the host has. */
typedef struct {
    int32_t capacity, node_count, leaf_count;
    host_tensor **nodes, **gradients, **accumulators, **leaves;
    int32_t *use_counts; /* by slot of the hash set that follows */
    size_t slot_count;
    uint32_t *occupied;
    host_tensor **keys;
    int32_t order;
    uint64_t uid;
} host_graph;

typedef struct {
    size_t size;
    void *memory;
    bool without_data;
} host_context_options;

typedef struct {
    const char *name, *description;
    size_t memory_free, memory_total;
    int32_t type;
    const char *id;
    bool async, host_buffer, buffer_from_pointer, events;
    bool mmap; /* padding in releases before August 2026 */
} host_properties;

struct host_device {
    const char *(*name)(host_device *);
    const char *(*description)(host_device *);
    void (*memory)(host_device *, size_t *available, size_t *total);
    int32_t (*type)(host_device *);
    void (*properties)(host_device *, host_properties *);
    host_backend *(*new_backend)(host_device *, const char *options);
    host_buffer_type *(*buffer_type)(host_device *);
    host_buffer_type *(*host_buffer_type)(host_device *);
    host_buffer *(*buffer_from_pointer)(host_device *, void *data, size_t size, size_t largest);
    bool (*supports_op)(host_device *, const host_tensor *);
    bool (*supports_buffer_type)(host_device *, host_buffer_type *);
    bool (*wants_op)(host_device *, const host_tensor *);
    void *event_methods[3];
    host_registry *registry;
    void *context;
};

struct host_registry {
    int32_t api_version;
    const char *(*name)(host_registry *);
    size_t (*device_count)(host_registry *);
    host_device *(*device)(host_registry *, size_t index);
    void *(*function_named)(host_registry *, const char *name);
    void *context;
};
