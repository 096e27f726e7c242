/* llama.cpp's --fit loads a model into empty buffers, plans its graphs, and adds up what the
 * tensors would need. Where there is a device, it holds against that one's memory only the device's
 * own buffers, and of those only the ones that are not "host". But SIM0's memory is the CPU's, so
 * all of it must count. A dry run stays on one thread. */
#include "ggml/plugin.h"

/* Our buffers must be host buffers to the scheduler, or the CPU backend could not stand in for a
 * declined node. So they say otherwise only from the adding up until the thread next places or
 * allocates anything. */
static _Thread_local bool adding_up;

/* The caches that -nkvo or -ngl leave in ggml's own buffers. One weight of ours claims their size.
 */
static _Thread_local struct {
    const host_tensor **tensors, *claimant;
    size_t count, bytes;
} outside;

bool is_placeholder(host_buffer *buffer) { return buffer && !ggml.backend_buffer_get_size(buffer); }

static bool is_imagined(const host_tensor *tensor) {
    return !tensor->data && is_placeholder(tensor->buffer);
}

bool is_adding_up(void) { return adding_up; }

void end_adding_up(void) { adding_up = false; }

void forget_dry_run(void) {
    free(outside.tensors);
    memset(&outside, 0, sizeof outside);
}

void note_for_budget(const host_tensor *tensor) {
    if (tensor->view_src || !is_imagined(tensor)) return;
    host_buffer_type *type = ggml.backend_buffer_get_type(tensor->buffer);
    if (ggml.backend_buft_get_device(type) == &sim_device) {
        if (ggml.backend_buffer_get_usage(tensor->buffer) == HOST_WEIGHTS)
            outside.claimant = tensor;
        return;
    }
    if (type != ggml.backend_cpu_buffer_type()) return;
    for (size_t i = 0; i < outside.count; i++)
        if (outside.tensors[i] == tensor) return;
    const host_tensor **longer = realloc(outside.tensors, (outside.count + 1) * sizeof *longer);
    if (!longer) return;
    outside.tensors = longer;
    outside.tensors[outside.count++] = tensor;
    outside.bytes += ggml.nbytes(tensor);
}

size_t budgeted_size(const host_tensor *tensor, size_t size) {
    if (!is_imagined(tensor)) return size;
    adding_up = true;
    return size + (tensor == outside.claimant ? outside.bytes : 0);
}
