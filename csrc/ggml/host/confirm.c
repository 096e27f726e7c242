/* Checks our declarations against the running host, using only its public functions.
 *
 * Data is confirmed on objects that the host makes. A table of methods is confirmed by handing the
 * host a decoy, whose every slot notes that it was called. */
#include <stdlib.h>
#include <string.h>

#include "ggml/host/objects.h"

static int called;

/* Whatever type of method one of these stands in for, it reads no argument. Its result passes for
 * a pointer that is not null, a large size, and false. */
#define DECOY(eights, ones)                                                                        \
    static uintptr_t decoy_##eights##ones(void) { return called = 8 * eights + ones, 1 << 20; }
#define ADDRESS(eights, ones) decoy_##eights##ones,
#define EIGHT(X, n) X(n, 0) X(n, 1) X(n, 2) X(n, 3) X(n, 4) X(n, 5) X(n, 6) X(n, 7)
#define EACH_SLOT(X) EIGHT(X, 0) EIGHT(X, 1) EIGHT(X, 2) EIGHT(X, 3)
EACH_SLOT(DECOY)
static void *decoys[HOST_SLOTS] = {EACH_SLOT(ADDRESS)};

#define CALLS(call, slot) (called = -1, (call), called == (int)(slot))
#define SLOT(type, member) (offsetof(type, member) / sizeof(void *))

enum { F32 = 0, COLUMNS = 6, ROWS = 5, VIEW_OFFSET = 24, GRAPH_CAPACITY = 16 };
enum { ARENA_SIZE = 1 << 16, DATA_SIZE = 256 };

/* The graph of sum = scaled + scaled, where scaled = 2 * view and view is a row of matrix. */
typedef struct {
    _Alignas(64) char arena[ARENA_SIZE], data[DATA_SIZE];
    host_context *context;
    host_tensor *matrix, *view, *scaled, *sum;
    host_graph *graph;
    host_buffer *buffer;
} specimen;

static bool confirm_tensors(specimen *s) {
    enum { OBJECT_HEADER = 32, TWO = 0x40000000 };
    if (ggml.tensor_overhead() != OBJECT_HEADER + sizeof(host_tensor)) return false;
    s->context = ggml.init((host_context_options){ARENA_SIZE, s->arena, true});
    if (!s->context) return false;
    const host_tensor *matrix = s->matrix = ggml.new_tensor_2d(s->context, F32, COLUMNS, ROWS);
    const host_tensor *half = ggml.new_tensor_2d(s->context, F32 + 1, COLUMNS, ROWS);
    s->buffer = ggml.backend_cpu_buffer_from_ptr(s->data, DATA_SIZE);
    ggml.backend_tensor_alloc(s->buffer, s->matrix, s->data);
    s->view = ggml.view_1d(s->context, s->matrix, COLUMNS, VIEW_OFFSET);
    s->scaled = ggml.scale(s->context, s->view, 2);
    s->sum = ggml.add(s->context, s->scaled, s->scaled);
    ggml.set_output(s->sum);
    const int64_t ne[] = {COLUMNS, ROWS, 1, 1};
    const size_t nb[] = {4, 4 * COLUMNS, 4 * COLUMNS * ROWS, 4 * COLUMNS * ROWS};
    /* The op's number is trusted as an index only once a change to it has shown in its name. */
    host_tensor renamed = *s->sum;
    renamed.op = s->scaled->op;
    return matrix->type == F32 && half->type == F32 + 1 && matrix->buffer == s->buffer &&
           !memcmp(matrix->ne, ne, sizeof ne) && !memcmp(matrix->nb, nb, sizeof nb) &&
           matrix->data == s->data && ggml.get_data(matrix) == s->data && !matrix->extra &&
           ggml.get_name(matrix) == matrix->name && s->view->view_src == matrix &&
           s->view->view_offset == VIEW_OFFSET && s->scaled->words[0] == TWO &&
           s->scaled->src[0] == s->view && s->sum->src[1] == s->scaled &&
           s->sum->flags == HOST_OUTPUT && !strcmp(ggml.op_desc(&renamed), "SCALE");
}

static bool in_arena(const specimen *s, const void *start, size_t count, size_t size) {
    const size_t offset = (uintptr_t)start - (uintptr_t)s->arena;
    return offset < ARENA_SIZE && count <= (ARENA_SIZE - offset) / size;
}

static bool confirm_graphs(specimen *s) {
    host_graph *graph = s->graph = ggml.new_graph_custom(s->context, GRAPH_CAPACITY, false);
    ggml.build_forward_expand(graph, s->sum);
    /* The list of nodes comes straight after the structure. */
    const size_t size = (size_t)((char *)ggml.graph_nodes(graph) - (char *)graph);
    const bool known = (size == sizeof *graph || size == offsetof(host_graph, uid)) &&
                       graph->nodes == ggml.graph_nodes(graph);
    host.has_uid &= known && size == sizeof *graph;
    host.has_use_counts = known && in_arena(s, graph->keys, graph->slot_count, sizeof(void *)) &&
                          in_arena(s, graph->use_counts, graph->slot_count, sizeof(int32_t)) &&
                          in_arena(s, graph->occupied, graph->slot_count / 32 + 1, 4);
    if (host_use_count(graph, s->view) != 1 || host_use_count(graph, s->scaled) != 2)
        host.has_use_counts = false;
    return host_is_passive(s->view) && host_is_work(s->scaled);
}

static bool confirm_buffer_types(specimen *s) {
    host_buffer_type *type = (host_buffer_type *)decoys;
    return ggml.backend_buft_get_device(type) == decoys[host.buffer_type.device] &&
           CALLS(ggml.backend_buft_name(type), BUFFER_TYPE_NAME) &&
           CALLS(ggml.backend_buft_alloc_buffer(type, 1), BUFFER_TYPE_ALLOCATE) &&
           CALLS(ggml.backend_buft_get_alignment(type), host.buffer_type.alignment) &&
           CALLS(ggml.backend_buft_is_host(type), host.buffer_type.is_host) &&
           CALLS(ggml.backend_buft_get_alloc_size(type, s->view), host.buffer_type.tensor_size);
}

static bool confirm_buffers(specimen *s) {
    if (ggml.backend_buffer_get_type((host_buffer *)decoys) != decoys[host.buffer.type])
        return false;
    host_buffer *buffer = s->buffer;
    memcpy(buffer, decoys, host.buffer.type * sizeof(void *));
    /* Batched methods follow `clear` and `reset`. A host prefers them, and we have none. */
    for (int slot = host.buffer.clear + 2; slot < host.buffer.type; slot++)
        ((void **)buffer)[slot] = NULL;
    char byte = 0;
    const bool confirmed = CALLS(ggml.backend_buffer_get_base(buffer), BUFFER_BASE) &&
                           CALLS(ggml.backend_buffer_clear(buffer, 0), host.buffer.clear) &&
                           CALLS(ggml.backend_tensor_memset(s->matrix, 0, 0, 1), BUFFER_FILL) &&
                           CALLS(ggml.backend_tensor_set(s->matrix, &byte, 0, 1), BUFFER_SET) &&
                           CALLS(ggml.backend_tensor_get(s->matrix, &byte, 0, 1), BUFFER_GET);
    s->buffer = NULL;
    return CALLS(ggml.backend_buffer_free(buffer), BUFFER_FREE) && confirmed;
}

static bool confirm_backends(specimen *s) {
    host_backend *backend = (host_backend *)decoys;
    return ggml.backend_guid(backend) == decoys[BACKEND_GUID] &&
           ggml.backend_get_device(backend) == decoys[host.backend.device] &&
           CALLS(ggml.backend_name(backend), BACKEND_NAME) &&
           CALLS(ggml.backend_free(backend), BACKEND_FREE) &&
           CALLS(ggml.backend_graph_compute_async(backend, s->graph), host.backend.compute);
}

/* The host zeroes the structure before a device fills it in, which shows its size. */
static bool confirm_properties(void) {
    struct {
        host_properties known;
        char beyond[512];
    } room;
    memset(&room, 1, sizeof room);
    if (!CALLS(ggml.backend_dev_get_props((host_device *)decoys, &room.known),
               SLOT(host_device, properties)) ||
        room.known.mmap || !room.beyond[0])
        return false;
    host_device *cpu = ggml.backend_dev_by_type(HOST_CPU);
    if (!cpu) return true;
    ggml.backend_dev_get_props(cpu, &room.known);
    const host_properties *p = &room.known;
    return p->name == ggml.backend_dev_name(cpu) && !strcmp(p->name, "CPU") &&
           p->description == ggml.backend_dev_description(cpu) && p->type == HOST_CPU && !p->id &&
           !p->async && !p->host_buffer && p->buffer_from_pointer && !p->events;
}

static bool confirm_devices(specimen *s) {
    host_device *d = (host_device *)decoys;
    size_t bytes;
#define METHOD(call, member) CALLS(ggml.backend_dev_##call, SLOT(host_device, member))
    return ggml.backend_dev_backend_reg(d) == d->registry && METHOD(name(d), name) &&
           METHOD(description(d), description) && METHOD(memory(d, &bytes, &bytes), memory) &&
           METHOD(type(d), type) && METHOD(init(d, NULL), new_backend) &&
           METHOD(buffer_type(d), buffer_type) && METHOD(host_buffer_type(d), host_buffer_type) &&
           METHOD(buffer_from_host_ptr(d, s->data, 1, 1), buffer_from_pointer) &&
           METHOD(supports_op(d, s->sum), supports_op) && METHOD(offload_op(d, s->sum), wants_op) &&
           METHOD(supports_buft(d, ggml.backend_cpu_buffer_type()), supports_buffer_type) &&
           confirm_properties();
}

static bool confirm_registries(void) {
    host_registry *r = (host_registry *)decoys;
    host_device *cpu = ggml.backend_dev_by_type(HOST_CPU);
    return (!cpu || cpu->registry->api_version == host.api_version) &&
           CALLS(ggml.backend_reg_name(r), SLOT(host_registry, name)) &&
           CALLS(ggml.backend_reg_dev_count(r), SLOT(host_registry, device_count)) &&
           CALLS(ggml.backend_reg_dev_get(r, 0), SLOT(host_registry, device)) &&
           CALLS(ggml.backend_reg_get_proc_address(r, ""), SLOT(host_registry, function_named));
}

const char *host_confirm(void) {
    static specimen s;
    memset(&s.context, 0, sizeof s - offsetof(specimen, context));
    const char *unknown = !confirm_tensors(&s)        ? "tensors"
                          : !confirm_graphs(&s)       ? "graphs"
                          : !confirm_buffer_types(&s) ? "buffer types"
                          : !confirm_buffers(&s)      ? "buffers"
                          : !confirm_backends(&s)     ? "backends"
                          : !confirm_devices(&s)      ? "devices"
                          : !confirm_registries()     ? "the backend registry"
                                                      : NULL;
    if (s.buffer) ggml.backend_buffer_free(s.buffer);
    if (s.context) ggml.free(s.context);
    return unknown;
}
