/* The ggml that loaded us: its functions, found by name, and which of its layouts it has. Nothing
 * under host/ knows SIM0, so any device of this library can be built on it. */
#pragma once

#include "ggml/host/abi.h"

/* X(result, name less its "ggml_", parameters). Every release since 0.9.1 exports these. */
#define HOST_FUNCTIONS(X)                                                                          \
    X(const char *, version, (void))                                                               \
    X(const char *, op_name, (int32_t))                                                            \
    X(const char *, op_desc, (const host_tensor *))                                                \
    X(const char *, type_name, (int32_t))                                                          \
    X(size_t, nbytes, (const host_tensor *))                                                       \
    X(size_t, tensor_overhead, (void))                                                             \
    X(host_context *, init, (host_context_options))                                                \
    X(void, free, (host_context *))                                                                \
    X(host_tensor *, new_tensor_2d, (host_context *, int32_t, int64_t, int64_t))                   \
    X(host_tensor *, view_1d, (host_context *, host_tensor *, int64_t, size_t))                    \
    X(host_tensor *, scale, (host_context *, host_tensor *, float))                                \
    X(host_tensor *, add, (host_context *, host_tensor *, host_tensor *))                          \
    X(void, set_output, (host_tensor *))                                                           \
    X(const char *, get_name, (const host_tensor *))                                               \
    X(void *, get_data, (const host_tensor *))                                                     \
    X(host_graph *, new_graph_custom, (host_context *, size_t, bool))                              \
    X(void, build_forward_expand, (host_graph *, host_tensor *))                                   \
    X(int, graph_n_nodes, (host_graph *))                                                          \
    X(host_tensor **, graph_nodes, (host_graph *))                                                 \
    X(void, log_internal, (int level, const char *format, ...))                                    \
    X(host_buffer_type *, backend_cpu_buffer_type, (void))                                         \
    X(const char *, backend_buft_name, (host_buffer_type *))                                       \
    X(host_buffer *, backend_buft_alloc_buffer, (host_buffer_type *, size_t))                      \
    X(size_t, backend_buft_get_alignment, (host_buffer_type *))                                    \
    X(size_t, backend_buft_get_alloc_size, (host_buffer_type *, const host_tensor *))              \
    X(bool, backend_buft_is_host, (host_buffer_type *))                                            \
    X(host_device *, backend_buft_get_device, (host_buffer_type *))                                \
    X(host_buffer *, backend_cpu_buffer_from_ptr, (void *, size_t))                                \
    X(host_buffer_type *, backend_buffer_get_type, (host_buffer *))                                \
    X(void *, backend_buffer_get_base, (host_buffer *))                                            \
    X(size_t, backend_buffer_get_size, (host_buffer *))                                            \
    X(int32_t, backend_buffer_get_usage, (host_buffer *))                                          \
    X(void, backend_buffer_clear, (host_buffer *, uint8_t))                                        \
    X(void, backend_buffer_free, (host_buffer *))                                                  \
    X(int32_t, backend_tensor_alloc, (host_buffer *, host_tensor *, void *))                       \
    X(void, backend_tensor_set, (host_tensor *, const void *, size_t, size_t))                     \
    X(void, backend_tensor_get, (const host_tensor *, void *, size_t, size_t))                     \
    X(void, backend_tensor_memset, (host_tensor *, uint8_t, size_t, size_t))                       \
    X(void *, backend_guid, (host_backend *))                                                      \
    X(const char *, backend_name, (host_backend *))                                                \
    X(void, backend_free, (host_backend *))                                                        \
    X(host_device *, backend_get_device, (host_backend *))                                         \
    X(int32_t, backend_graph_compute_async, (host_backend *, host_graph *))                        \
    X(const char *, backend_dev_name, (host_device *))                                             \
    X(const char *, backend_dev_description, (host_device *))                                      \
    X(void, backend_dev_memory, (host_device *, size_t *, size_t *))                               \
    X(int32_t, backend_dev_type, (host_device *))                                                  \
    X(void, backend_dev_get_props, (host_device *, host_properties *))                             \
    X(host_backend *, backend_dev_init, (host_device *, const char *))                             \
    X(host_buffer_type *, backend_dev_buffer_type, (host_device *))                                \
    X(host_buffer_type *, backend_dev_host_buffer_type, (host_device *))                           \
    X(host_buffer *, backend_dev_buffer_from_host_ptr, (host_device *, void *, size_t, size_t))    \
    X(bool, backend_dev_supports_op, (host_device *, const host_tensor *))                         \
    X(bool, backend_dev_supports_buft, (host_device *, host_buffer_type *))                        \
    X(bool, backend_dev_offload_op, (host_device *, const host_tensor *))                          \
    X(host_registry *, backend_dev_backend_reg, (host_device *))                                   \
    X(const char *, backend_reg_name, (host_registry *))                                           \
    X(size_t, backend_reg_dev_count, (host_registry *))                                            \
    X(host_device *, backend_reg_dev_get, (host_registry *, size_t))                               \
    X(void *, backend_reg_get_proc_address, (host_registry *, const char *))                       \
    X(size_t, backend_dev_count, (void))                                                           \
    X(host_device *, backend_dev_get, (size_t))                                                    \
    X(host_device *, backend_dev_by_type, (int32_t))

typedef struct {
#define X(result, name, parameters) result(*name) parameters;
    HOST_FUNCTIONS(X)
#undef X
} host_functions;

/* Positions, in pointers from the start of an object, of what has moved between releases. */
typedef struct {
    struct {
        int alignment, tensor_size, is_host, device;
    } buffer_type;
    struct {
        int clear, type;
    } buffer;
    struct {
        int compute, device;
    } backend;
    int api_version;
    int32_t known_flags; /* of tensors */
    bool has_use_counts, has_uid;
} host_layout;

extern host_functions ggml;
extern host_layout host;

/* Fills both in, for the ggml whose code `caller` lies in. Gives NULL, or why it cannot be used. */
const char *host_bind(const void *caller);
/* A function of that ggml, or NULL. */
void *host_symbol(const char *name);
/* The function that its CPU backend would call by this name, or NULL. That backend is often opened
 * outside the global scope. */
void *host_cpu_symbol(const char *name);

/* confirm.c: gives NULL, or the name of the first structure that is not as `host` says. Turns off
 * what is optional and cannot be confirmed. */
const char *host_confirm(void);

/* graph.c */
/* Whether the tensor is a leaf or a view, which leave nothing to do. */
bool host_is_passive(const host_tensor *tensor);
/* Whether a backend that is handed this node must compute it. */
bool host_is_work(const host_tensor *node);
/* How many nodes of the whole graph, of which this may be a split, read `node`. 0 if unknown. */
int host_use_count(const host_graph *graph, const host_tensor *node);
/* Equal for two runs of one unchanged graph. 0 if unknown. */
uint64_t host_graph_uid(const host_graph *graph);

enum { HOST_LOG_ERROR = 4 };
