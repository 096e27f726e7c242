/* The whole C interface of the SIM0 kernel core. cffi reads this file too, less its # lines.
 *
 * Ops, types, sources and parameters are looked up by name. No function aborts, every function
 * may be called from several threads at once, and `error` may be NULL. */
#ifndef SIM_API_H
#define SIM_API_H

#include <stddef.h>
#include <stdint.h>

enum { SIM_MAX_RANK = 8, SIM_MAX_SOURCES = 8, SIM_MAX_OUTPUTS = 2, SIM_MAX_PARAMS = 24 };
enum { SIM_MAX_THREADS = 256 };

typedef enum {
    SIM_OK,
    SIM_UNSUPPORTED, /* well formed, but no kernel takes it */
    SIM_INVALID,     /* operands or parameters that contradict each other */
    SIM_BAD_INDEX,   /* an index out of range, found before its node wrote anything */
    SIM_NO_MEMORY,
    SIM_INTERRUPTED
} sim_status;

typedef struct {
    int64_t node; /* position in the list given to sim_run */
    char message[248];
} sim_error;

/* Axes run innermost first, as in ggml; past `rank`, ne is 1 and nb is 0. Strides are signed byte
 * counts. For a block type, ne[0] counts elements and nb[0] is the size of a block. Data and
 * strides of a plain type are multiples of its size. */
typedef struct {
    void *data;
    int16_t type;
    int16_t packed; /* laid out by sim_pack */
    int32_t rank;
    int64_t ne[SIM_MAX_RANK];
    int64_t nb[SIM_MAX_RANK];
} sim_tensor;

/* Start from all zeros. An absent operand is NULL. An output never overlaps a source, unless
 * sim_op_in_place allows it. */
typedef struct {
    int32_t op;
    /* How many nodes later the output is read for the last time, if nothing but this list reads it
     * and no node writes into it meanwhile; otherwise 0. Fused nodes may then leave it unwritten.
     */
    int32_t transient;
    const sim_tensor *src[SIM_MAX_SOURCES];
    const sim_tensor *dst[SIM_MAX_OUTPUTS];
    double params[SIM_MAX_PARAMS];
} sim_node;

/* Calls `task` on up to `threads` threads at once, the caller being thread 0, and waits for all. */
typedef void (*sim_launch)(void (*task)(void *argument, int thread), void *argument, int threads);

/* What sim_run learns by checking a list of nodes: the bytes of each kind of scratch. */
typedef struct {
    int32_t threads; /* that the nodes were checked for; 0 if they have not been */
    size_t kept, held, scratch;
} sim_needs;

typedef struct {
    int32_t threads; /* 0: sim_default_threads() */
    /* When it holds less than sim_scratch_size, the core uses memory of its own. */
    void *scratch;
    size_t scratch_size;
    /* Optional. Polled on the calling thread every so often in a long run; nonzero stops it. */
    int (*interrupted)(void *context);
    void *context;
    /* Optional. Lends the run a host's threads, so that two pools do not spin for the same cores.
     */
    sim_launch launch;
    int32_t polls_each_node; /* also poll `interrupted` before every node, as ggml does */
    /* Optional. Spares a list that is run again its checks. Zero `threads` whenever a node changes
     * in anything but the values of its tensors, or their addresses by multiples of 8. */
    sim_needs *needs;
} sim_options;

/* Instruction sets. The best one is chosen unless GGML_SIM_TARGET names another. */
const char *sim_target(sim_error *error);      /* NULL when the one named cannot run here */
const char *sim_runnable_target(int position); /* best first; NULL past the last */
int sim_default_threads(void);

/* Each gives -1 for an unknown name. Types go by ggml's names: "f32", "i8", "q4_K". */
int sim_type_id(const char *name);
int sim_op_id(const char *name);
int sim_source_slot(int op, const char *name);
int sim_source_count(int op); /* optional ones included */

sim_status sim_set_param(sim_node *node, const char *name, const double *values, int count,
                         sim_error *error);
/* Whether the output may be the very same view as a source. */
int sim_op_in_place(int op);

/* These two never read tensor data. */
sim_status sim_supports(const sim_node *node, sim_error *error);
size_t sim_scratch_size(const sim_node *nodes, int64_t count, int threads);

/* Checks every node, then runs them in order. */
sim_status sim_run(const sim_node *nodes, int64_t count, const sim_options *options,
                   sim_error *error);

/* Packed weights: a layout of MUL_MAT's and MUL_MAT_ID's `w` that is private to this process.
 * sim_packed_layout describes it in `packed`, less the data pointer, and gives its size in bytes:
 * at most 1.1x the stored size, or 0 where packing would gain nothing. It packs each matrix by
 * itself, so the outer axes of `packed` can still be viewed. Align the data to 64 bytes. */
size_t sim_packed_layout(const sim_tensor *w, sim_tensor *packed);
void sim_pack(const sim_tensor *w, const sim_tensor *packed, int threads);
void sim_unpack(const sim_tensor *packed, const sim_tensor *w);

/* Asks the workers to sleep now, for a caller that hands the cores to another thread pool. */
void sim_rest(void);

/* The machine's limits, for a benchmark to time. Each gives the work it did: arithmetic operations
 * on "f32", "bf16", "i16" or "i8" held in registers (0 where the target has none), or bytes read.
 */
double sim_probe_multiply(const char *type, int64_t rounds, int threads);
double sim_probe_read(const void *data, size_t size, int threads);

#endif
