/* Weights in the packed buffer type. One of a block type lies there as sim_pack lays it out, until
 * a graph uses it for something other than a product: it is then unpacked where it lies, once. */
#include <pthread.h>
#include <stdio.h>

#include "ggml/plugin.h"
#include "runtime/tensor.h"
#include "runtime/topology.h"

/* Graphs run with this held for reading, since contexts on other threads may share their model. */
static pthread_rwlock_t layouts = PTHREAD_RWLOCK_INITIALIZER;
static uint64_t layout_changes;

uint64_t hold_layouts(void) {
    pthread_rwlock_rdlock(&layouts);
    return layout_changes;
}

void release_layouts(void) { pthread_rwlock_unlock(&layouts); }

static host_tensor *whole_of(const host_tensor *tensor) {
    return tensor->view_src ? tensor->view_src : (host_tensor *)tensor;
}

size_t packed_size(const host_tensor *weight, sim_tensor *packed) {
    sim_tensor stored;
    if (!host_is_passive(weight) || weight->view_src || !describe(weight, &stored)) return 0;
    const size_t size = sim_packed_layout(&stored, packed);
    packed->data = weight->data;
    return size;
}

/* `extra`, which belongs to the buffer's owner, marks a weight that has been unpacked. */
static bool lies_packed(const host_tensor *weight, sim_tensor *packed) {
    return weight->buffer && ggml.backend_buffer_get_type(weight->buffer) == &packed_buffer_type &&
           !__atomic_load_n(&weight->extra, __ATOMIC_RELAXED) && packed_size(weight, packed);
}

static bool has_padding(const sim_tensor *packed, size_t size) {
    return (int64_t)size != packed->nb[1] * packed->ne[1] * packed->ne[2] * packed->ne[3];
}

/* Whether `view` has the weight's rows in their order, as matrices whose packing is the same. */
static bool regroups_rows(const host_tensor *view, sim_tensor *packed) {
    const host_tensor *weight = view->view_src;
    sim_tensor stored, whole;
    size_t stride = weight->nb[1];
    for (int axis = 1; axis < HOST_RANK; stride *= (size_t)view->ne[axis++])
        if (view->ne[axis] > 1 && view->nb[axis] != stride) return false;
    if (view->type != weight->type || view->ne[0] != weight->ne[0] || !describe(view, &stored))
        return false;
    const size_t size = sim_packed_layout(&stored, packed);
    packed->data = weight->data;
    return size == packed_size(weight, &whole) && ggml.nbytes(view) == ggml.nbytes(weight) &&
           (view->ne[1] == weight->ne[1] || !has_padding(packed, size));
}

bool reads_packed(const host_tensor *op, int position, sim_tensor *packed) {
    const host_tensor *source = op->src[position];
    return position == 0 && lies_packed(whole_of(source), packed) && is_product(op) &&
           (!source->view_src || regroups_rows(source, packed));
}

/* ggml's standard layout of a whole weight, at `data`. */
static sim_tensor stored_at(const host_tensor *weight, const void *data) {
    sim_tensor stored;
    describe(weight, &stored);
    stored.data = (void *)data;
    return stored;
}

/* Its data is NULL where there is no memory for it. */
static sim_tensor unpacked_copy(const host_tensor *weight, const sim_tensor *packed) {
    const sim_tensor copy = stored_at(weight, malloc(ggml.nbytes(weight)));
    if (copy.data) sim_unpack(packed, &copy);
    return copy;
}

static bool unpack_in_place(host_tensor *weight) {
    sim_tensor packed;
    if (!lies_packed(weight, &packed)) return true;
    pthread_rwlock_wrlock(&layouts);
    if (lies_packed(weight, &packed)) {
        void *copy = unpacked_copy(weight, &packed).data;
        if (copy) {
            memcpy(weight->data, copy, ggml.nbytes(weight));
            __atomic_store_n(&weight->extra, (void *)weight, __ATOMIC_RELAXED);
            layout_changes++;
        }
        free(copy);
    }
    pthread_rwlock_unlock(&layouts);
    return !lies_packed(weight, &packed);
}

bool unpack_operands(const host_tensor *op) {
    sim_tensor packed;
    for (int s = 0; s < HOST_SOURCES; s++)
        if (op->src[s] && !reads_packed(op, s, &packed) && !unpack_in_place(whole_of(op->src[s])))
            return false;
    return unpack_in_place(whole_of(op));
}

/* Part of a weight, which loaders never ask for, is reached through a copy of all of it. */
typedef struct {
    char *bytes;
    sim_tensor packed, copy;
} weight_part;

static weight_part open_part(const host_tensor *tensor, size_t offset) {
    weight_part part = {.bytes = (char *)tensor->data + offset};
    if (!lies_packed(whole_of(tensor), &part.packed)) return part;
    part.copy = unpacked_copy(whole_of(tensor), &part.packed);
    if (!part.copy.data) { /* ggml gives these methods no way to fail */
        fprintf(stderr, "libggml-sim: no memory to unpack %s\n", tensor->name);
        abort();
    }
    part.bytes = (char *)part.copy.data + tensor->view_offset + offset;
    return part;
}

static void close_part(const weight_part *part, bool changed) {
    if (part->copy.data && changed) sim_pack(&part->copy, &part->packed, 1);
    free(part->copy.data);
}

/* A page lands in the memory of the thread that first writes it, so where there are several NUMA
 * nodes, all cores pack. -t is not known until a context is made. */
static int packing_threads(void) {
    static _Atomic int threads;
    if (!threads) threads = has_several_memory_nodes("") ? sim_default_threads() : 1;
    return threads;
}

/* Packs a few rows at a time, so that the file's pages are given up as fast as ours are taken. */
static void pack_whole(const host_tensor *weight, const char *data, const sim_tensor *packed) {
    enum { ROWS_PER_THREAD = 1024 }; /* whole panels, on every target */
    const bool mapped = is_mapped_file(data, ggml.nbytes(weight));
    const int threads = packing_threads();
    const int64_t rows = ROWS_PER_THREAD * threads, matrices = weight->ne[2] * weight->ne[3];
    const int64_t together = max64(1, rows / max64(1, weight->ne[1]));
    for (int64_t matrix = 0; matrix < matrices; matrix += together)
        for (int64_t row = 0; row < weight->ne[1]; row += rows) {
            sim_tensor from =
                stored_at(weight, data + matrix * weight->nb[2] + row * weight->nb[1]);
            sim_tensor to = moved_by(*packed, matrix * packed->nb[2] + row * packed->nb[1]);
            from.ne[1] = to.ne[1] = min64(rows, weight->ne[1] - row);
            from.ne[2] = to.ne[2] = min64(together, matrices - matrix);
            from.ne[3] = to.ne[3] = 1;
            sim_pack(&from, &to, threads);
            if (mapped) give_up_pages(from.data, (size_t)tensor_count(&from, 1) * weight->nb[1]);
        }
    if (threads > 1) sim_rest();
}

void packed_set(host_buffer *buffer, host_tensor *tensor, const void *data, size_t offset,
                size_t size) {
    sim_tensor packed;
    const host_tensor *weight = whole_of(tensor);
    if (!lies_packed(weight, &packed)) return plain_set(buffer, tensor, data, offset, size);
    if (size == ggml.nbytes(weight)) return pack_whole(weight, data, &packed);
    const weight_part part = open_part(tensor, offset);
    memcpy(part.bytes, data, size);
    close_part(&part, true);
}

void packed_fill(host_buffer *buffer, host_tensor *tensor, uint8_t value, size_t offset,
                 size_t size) {
    (void)buffer;
    const weight_part part = open_part(tensor, offset);
    memset(part.bytes, value, size);
    close_part(&part, true);
}

void packed_get(host_buffer *buffer, const host_tensor *tensor, void *data, size_t offset,
                size_t size) {
    (void)buffer;
    const weight_part part = open_part(tensor, offset);
    memcpy(data, part.bytes, size);
    close_part(&part, false);
}
