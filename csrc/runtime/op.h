/* What the runtime asks of an op, and what it lends one. */
#pragma once

#include "runtime/cpu.h"
#include "runtime/pool.h"
#include "runtime/tensor.h"

/* Memory that outlasts a node, for a converted source that the next nodes may want too. The runtime
 * zeroes `format` when a node writes over `source`. */
typedef struct {
    char *data;
    sim_tensor source;
    int64_t format;
} kept_source;

/* Whether `source` is already kept in this nonzero format. If not, the caller must now put it
 * there. */
bool keep_source(kept_source *kept, const sim_tensor *source, int64_t format);

typedef struct {
    thread_team team;
    char *scratch; /* aligned to a cache line, like kept.data */
    kept_source kept;
    sim_error *error;
} run_context;

typedef struct {
    const char *name;
    const char *sources[SIM_MAX_SOURCES];
    int optional_sources; /* how many of the last ones may be absent */
    int extra_outputs;
    bool in_place;
    bool packed_weights; /* source 0 may be packed */
    /* A parameter of several values also has the unnamed slots that follow its own. */
    const char *params[SIM_MAX_PARAMS];

    /* Passes only what `run` can do without leaving its operands. The runtime has seen that each
     * operand is present, aligned and of a known type, with whole, dense blocks. */
    sim_status (*check)(const sim_node *node, sim_error *error);
    /* Optional: checks the values of index sources, just before the node runs. */
    sim_status (*check_values)(const sim_node *node, run_context *context);
    /* The others are called only on a checked node whose first output is not empty. */
    size_t (*scratch_size)(const sim_node *node, int threads); /* optional */
    size_t (*kept_size)(const sim_node *node);                 /* optional */
    sim_status (*run)(const sim_node *node, run_context *context);
    /* Optional: does a node and the next, which alone reads it, as one, in the larger of their
     * scratch sizes. Gives false, having done nothing, for a pair that it cannot fuse. */
    bool (*run_fused)(const sim_node *node, const sim_node *next, run_context *context);
} op_spec;

/* Writes the reason and gives `status` back. */
sim_status fail(sim_error *error, sim_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4), cold));

/* For `check`, whose `error` they use. */
#define REQUIRE(condition, ...)                                                                    \
    if (!(condition)) return fail(error, SIM_INVALID, __VA_ARGS__)
#define SUPPORT(condition, ...)                                                                    \
    if (!(condition)) return fail(error, SIM_UNSUPPORTED, __VA_ARGS__)

/* Whether a node's outputs are best written with stream_bytes: beside its sources, no cache could
 * keep them for the next node. */
INLINE bool outgrows_caches(const sim_node *node) {
    int64_t size = 0;
    for (int i = 0; i < SIM_MAX_OUTPUTS && node->dst[i]; i++) {
        if (!is_contiguous(node->dst[i])) return false;
        size += row_bytes(node->dst[i]->type, tensor_count(node->dst[i], 0));
    }
    return size > min64(cpu_caches()->l3, 32 << 20) * 5 / 8;
}

/* Lays scratch out. One function that takes its parts in turn serves both to size the scratch,
 * from a null base, and to find the parts in it. */
typedef struct {
    char *base;
    size_t size;
} scratch_layout;

INLINE void *scratch_take(scratch_layout *layout, size_t size) {
    void *part = layout->base ? layout->base + layout->size : NULL;
    layout->size += round_up(size, CACHE_LINE);
    return part;
}
