/* Runs a list of nodes. */
#include "runtime/memory.h"
#include "runtime/target.h"
#include "runtime/trace.h"

typedef struct {
    size_t kept, scratch;
} memory_needs;

static bool has_work(const sim_node *node) { return tensor_count(node->dst[0], 0) > 0; }

static sim_status check_all(const sim_node *nodes, int64_t count, int threads, memory_needs *needs,
                            sim_error *error) {
    const op_spec *const *ops = chosen_target()->ops;
    *needs = (memory_needs){0};
    for (const sim_node *node = nodes; node < nodes + count; node++) {
        const sim_status status = sim_supports(node, error);
        if (status && error) error->node = node - nodes;
        if (status) return status;
        if (!has_work(node)) continue;
        const op_spec *op = ops[node->op];
        if (op->kept_size) needs->kept = max64(needs->kept, op->kept_size(node));
        if (op->scratch_size)
            needs->scratch = max64(needs->scratch, op->scratch_size(node, threads));
    }
    needs->kept = round_up(needs->kept, CACHE_LINE);
    return SIM_OK;
}

/* With room to align memory that the caller supplies. */
static size_t total_size(memory_needs needs) {
    return needs.kept + needs.scratch ? needs.kept + needs.scratch + CACHE_LINE : 0;
}

size_t sim_scratch_size(const sim_node *nodes, int64_t count, int threads) {
    memory_needs needs;
    return check_all(nodes, count, team_of(threads).threads, &needs, NULL) ? 0 : total_size(needs);
}

bool keep_source(kept_source *kept, const sim_tensor *source, int64_t format) {
    if (kept->format == format && same_view(&kept->source, source)) return true;
    kept->source = *source;
    kept->format = format;
    return false;
}

static void forget_if_overwritten(kept_source *kept, const sim_node *node) {
    for (int i = 0; i < SIM_MAX_OUTPUTS; i++)
        if (kept->format && node->dst[i] && tensors_overlap(node->dst[i], &kept->source))
            kept->format = 0;
}

typedef struct {
    const sim_node *nodes, *end;
    run_context *context;
    sim_status status;
    bool polls_each_node;
} node_run;

static void run_all(void *argument) {
    node_run *run = argument;
    run_context *context = run->context;
    const op_spec *const *ops = chosen_target()->ops;
    for (const sim_node *node = run->nodes; node < run->end && !run->status; node++) {
        const sim_node *first = node;
        const op_spec *op = ops[node->op];
        if (run->polls_each_node && context->team.interrupted(context->team.context))
            context->team.stopped = true;
        sim_status status = op->check_values ? op->check_values(node, context) : SIM_OK;
        if (!status && !context->team.stopped && has_work(node)) {
            const bool fusable = node->transient && op->run_fused && node + 1 < run->end;
            if (fusable && has_work(node + 1) && op->run_fused(node, node + 1, context))
                forget_if_overwritten(&context->kept, node++);
            else
                status = op->run(node, context);
            forget_if_overwritten(&context->kept, node);
        }
        if (context->team.trace) {
            trace_time(context->team.trace, "serial");
            for (const sim_node *done = first; done <= node; done++)
                trace_node(context->team.trace, ops[done->op]->name, done);
        }
        if (context->team.stopped) status = fail(context->error, SIM_INTERRUPTED, "interrupted");
        if (status && context->error) context->error->node = node - run->nodes;
        run->status = status;
    }
}

sim_status sim_run(const sim_node *nodes, int64_t count, const sim_options *options,
                   sim_error *error) {
    if (!sim_target(error)) return SIM_UNSUPPORTED;
    run_context context = {.team = team_of(options->threads), .error = error};
    context.team.interrupted = options->interrupted;
    context.team.context = options->context;
    memory_needs needs;
    const sim_status status = check_all(nodes, count, context.team.threads, &needs, error);
    if (status) return status;

    const size_t size = total_size(needs);
    const bool borrows = size > (options->scratch ? options->scratch_size : 0);
    char *memory = borrows ? borrow_scratch(size) : options->scratch;
    if (borrows && !memory)
        return fail(error, SIM_NO_MEMORY, "cannot allocate %zu bytes of scratch", size);
    if (size) {
        context.kept.data = memory + -(uintptr_t)memory % CACHE_LINE;
        context.scratch = context.kept.data + needs.kept;
    }
    node_run run = {nodes, nodes + count, &context, SIM_OK,
                    options->interrupted && options->polls_each_node};
    context.team.trace = start_trace(context.team.threads);
    with_lent_threads(&context.team, options->launch, run_all, &run);
    if (context.team.trace) finish_trace(context.team.trace);
    if (borrows) return_scratch(memory);
    return run.status;
}
