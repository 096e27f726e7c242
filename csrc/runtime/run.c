/* Runs a list of nodes. */
#include "runtime/memory.h"
#include "runtime/target.h"
#include "runtime/trace.h"

static bool has_work(const sim_node *node) { return tensor_count(node->dst[0], 0) > 0; }

static sim_status check_all(const sim_node *nodes, int64_t count, int threads, sim_needs *needs,
                            sim_error *error) {
    const target *chosen = chosen_target();
    *needs = (sim_needs){0};
    for (const sim_node *node = nodes; node < nodes + count; node++) {
        const sim_status status = sim_supports(node, error);
        if (status && error) error->node = node - nodes;
        if (status) return status;
        if (!has_work(node)) continue;
        const op_spec *op = chosen->ops[node->op];
        if (op->kept_size) needs->kept = max64(needs->kept, op->kept_size(node));
        if (op->scratch_size)
            needs->scratch = max64(needs->scratch, op->scratch_size(node, threads));
    }
    for (const fuser *const *f = chosen->fusers; count > 1 && *f; f++)
        (*f)->allow_for(nodes, count, threads, needs);
    needs->kept = round_up(needs->kept, CACHE_LINE);
    needs->threads = threads;
    return SIM_OK;
}

/* With room to align memory that the caller supplies. */
static size_t total_size(const sim_needs *needs) {
    const size_t size = needs->kept + needs->held + needs->scratch;
    return size ? size + CACHE_LINE : 0;
}

size_t sim_scratch_size(const sim_node *nodes, int64_t count, int threads) {
    sim_needs needs;
    return check_all(nodes, count, team_of(threads).threads, &needs, NULL) ? 0 : total_size(&needs);
}

bool keep_source(kept_source *kept, const sim_tensor *source, int64_t format) {
    if (kept->format == format && same_view(&kept->source, source)) return true;
    kept->source = *source;
    kept->format = format;
    return false;
}

void forget_if_overwritten(kept_source *kept, const sim_node *node) {
    for (int i = 0; i < SIM_MAX_OUTPUTS; i++)
        if (kept->format && node->dst[i] && tensors_overlap(node->dst[i], &kept->source))
            kept->format = 0;
}

typedef struct {
    const sim_node *nodes, *end;
    const target *target;
    run_context *context;
    fusion_state *fusion;
    sim_status status;
    bool polls_each_node;
} node_run;

/* Gives whether the node was done before its turn. */
static bool collect_if_early(node_run *run, const sim_node *node) {
    fusion_state *fusion = run->fusion;
    if (!fusion->early_count || fusion->early[fusion->early_count - 1].node != node) return false;
    const sim_tensor *out = node->dst[0];
    const char *held = fusion->early[--fusion->early_count].held;
    if (held) memcpy(out->data, held, row_bytes(out->type, tensor_count(out, 0)));
    forget_if_overwritten(&run->context->kept, node);
    return true;
}

/* Does a node with any that fuse with it, and gives how many those are in all. */
static int run_step(node_run *run, const sim_node *node) {
    run_context *context = run->context;
    const op_spec *op = run->target->ops[node->op];
    if (op->check_values) run->status = op->check_values(node, context);
    if (run->status || context->team.stopped || !has_work(node)) return 1;
    const bool last = node + 1 == run->end;
    int done = 0;
    for (const fuser *const *f = run->target->fusers; !last && *f; f++)
        if ((done = (*f)->run(node, run->end - node, run->fusion, context))) return done;
    if (!last && node->transient == 1 && op->run_fused && has_work(node + 1) &&
        op->run_fused(node, node + 1, context))
        forget_if_overwritten(&context->kept, node + done++);
    else
        run->status = op->run(node, context);
    forget_if_overwritten(&context->kept, node + done);
    return done + 1;
}

/* A step has the nodes that it did in turn, and those that it did early. */
static void trace_step(const node_run *run, const sim_node *first, int count, int early_before) {
    struct trace *t = run->context->team.trace;
    trace_time(t, "serial");
    const int early = run->fusion->early_count;
    for (int i = 0; i < count + early - early_before; i++) {
        const sim_node *node =
            i < count ? first + i : run->fusion->early[early - 1 - i + count].node;
        trace_node(t, run->target->ops[node->op]->name, node);
    }
}

static void run_all(void *argument) {
    node_run *run = argument;
    run_context *context = run->context;
    for (const sim_node *node = run->nodes; node < run->end && !run->status;) {
        if (run->polls_each_node && context->team.interrupted(context->team.context))
            context->team.stopped = true;
        const int early_before = run->fusion->early_count;
        const bool early = collect_if_early(run, node);
        const int done = early ? 1 : run_step(run, node);
        if (context->team.trace && !early) trace_step(run, node, done, early_before);
        if (context->team.stopped)
            run->status = fail(context->error, SIM_INTERRUPTED, "interrupted");
        if (run->status && context->error) context->error->node = node - run->nodes;
        node += done;
    }
}

sim_status sim_run(const sim_node *nodes, int64_t count, const sim_options *options,
                   sim_error *error) {
    if (!sim_target(error)) return SIM_UNSUPPORTED;
    run_context context = {.team = team_of(options->threads), .error = error};
    context.team.interrupted = options->interrupted;
    context.team.context = options->context;
    sim_needs found = {0}, *needs = options->needs ? options->needs : &found;
    if (needs->threads != context.team.threads) {
        const sim_status status = check_all(nodes, count, context.team.threads, needs, error);
        if (status) return status;
    }

    const size_t size = total_size(needs);
    const bool borrows = size > (options->scratch ? options->scratch_size : 0);
    char *memory = borrows ? borrow_scratch(size) : options->scratch;
    if (borrows && !memory)
        return fail(error, SIM_NO_MEMORY, "cannot allocate %zu bytes of scratch", size);
    fusion_state fusion;
    fusion.held_size = needs->held, fusion.scratch_size = needs->scratch, fusion.early_count = 0;
    if (size) {
        context.kept.data = memory + -(uintptr_t)memory % CACHE_LINE;
        fusion.held = context.kept.data + needs->kept;
        context.scratch = fusion.held + needs->held;
    }
    node_run run = {nodes,
                    nodes + count,
                    chosen_target(),
                    &context,
                    &fusion,
                    SIM_OK,
                    options->interrupted && options->polls_each_node};
    context.team.trace = start_trace(context.team.threads);
    with_lent_threads(&context.team, options->launch, run_all, &run);
    if (context.team.trace) finish_trace(context.team.trace);
    if (borrows) return_scratch(memory);
    return run.status;
}
