/* The threads share one list of parts of experts. For each, a thread gathers the columns that chose
 * the expert, multiplies alone, and puts the results in their places. */
#include "ops/products/plain_experts.h"

#include "ops/products/expert_routes.h"
#include "ops/products/plain_product.h"
#include "ops/products/tuning.h"

static sim_tensor matrix_like(const sim_tensor *t, int64_t length, int64_t rows) {
    sim_tensor matrix = {
        .type = t->type, .packed = t->packed, .rank = 2, .nb = {t->nb[0], t->nb[1]}};
    for (int axis = 0; axis < SIM_MAX_RANK; axis++) matrix.ne[axis] = axis ? 1 : length;
    matrix.ne[1] = rows;
    return matrix;
}

static sim_tensor dense_like(const sim_tensor *t, int64_t length, int64_t rows) {
    sim_tensor matrix = matrix_like(t, length, rows);
    matrix.nb[0] = type_bytes(t->type);
    matrix.nb[1] = row_bytes(t->type, length);
    return matrix;
}

const sim_node *describe_expert(expert_product *p, const sim_node *node, int64_t rows,
                                int64_t columns) {
    const sim_tensor *w = node->src[PRODUCT_W];
    p->w = matrix_like(w, w->ne[0], rows);
    p->x = dense_like(node->src[PRODUCT_X], w->ne[0], columns);
    p->out = dense_like(node->dst[0], rows, columns);
    p->node = (sim_node){.src = {&p->w, &p->x}, .dst = {&p->out}};
    p->node.params[ROUND_ACTIVATIONS] = node->params[ROUND_ACTIVATIONS];
    return &p->node;
}

typedef struct {
    const sim_node *node;
    expert_routes routes;
    int64_t widest, rows, parts; /* columns of a band; rows of a part; parts of an expert */
    char *own;                   /* for each thread: x, the output, and the product's scratch */
    size_t x_size, out_size, own_size;
} experts_job;

/* The ids are not known when scratch is sized, so the cut must not depend on them. */
static int64_t rows_in_part(const sim_node *node, int64_t widest, int threads) {
    const sim_tensor *w = node->src[PRODUCT_W];
    const int64_t slots = tensor_count(node->dst[0], 1), depth = max64(w->ne[0], 1);
    const int64_t bands = max64(ceil_div(slots, widest), ceil_div(min64(slots, w->ne[2]), 2));
    const int64_t parts = threads > 1 ? ceil_div(TASKS_PER_THREAD * threads, bands) : 1;
    const int64_t least = TASK_WORK / depth / (widest + MEMORY_COLUMNS);
    const int64_t rows = min64(max64(ceil_div(w->ne[1], parts), least),
                               LONGEST_EXPERT_TASK / depth / (widest + MEMORY_COLUMNS) + 1);
    return min64(round_up(rows, EXPERT_ROWS_UNIT), w->ne[1]);
}

static experts_job plan(const sim_node *node, int threads, scratch_layout *layout) {
    const sim_tensor *x = node->src[PRODUCT_X], *out = node->dst[0];
    experts_job job = {node, take_routes(node, layout),
                       .widest = min64(tensor_count(out, 1), MAX_GATHERED)};
    job.rows = rows_in_part(node, job.widest, threads);
    job.parts = ceil_div(out->ne[0], job.rows);
    job.x_size = round_up(job.widest * row_bytes(x->type, x->ne[0]), CACHE_LINE);
    job.out_size = round_up(job.widest * row_bytes(out->type, job.rows), CACHE_LINE);
    job.own = scratch_take(layout, 0);
    return job;
}

/* Raises a thread's scratch to what a band of this many columns needs. */
static void allow_for(experts_job *job, int64_t columns) {
    const int64_t heights[] = {job->rows, job->node->dst[0]->ne[0] % job->rows};
    for (int i = 0; i < COUNT_OF(heights) && heights[i]; i++) {
        expert_product p;
        const sim_node *product = describe_expert(&p, job->node, heights[i], columns);
        const size_t size = round_up(plain_product_scratch(product, NULL, 1), CACHE_LINE);
        job->own_size = max64(job->own_size, job->x_size + job->out_size + size);
    }
}

size_t plain_experts_scratch(const sim_node *node, int threads) {
    scratch_layout layout = {0};
    experts_job job = plan(node, threads, &layout);
    for (int64_t columns = 1; columns <= job.widest; columns++) allow_for(&job, columns);
    return layout.size + threads * job.own_size;
}

/* Between a row of `dense` and one whose elements are `stride` bytes apart. */
static void move_row(const sim_tensor *dense, int64_t row, char *spread, int64_t stride,
                     bool gathering) {
    char *own = (char *)dense->data + row * dense->nb[1];
    const int64_t size = dense->nb[1], run = stride == dense->nb[0] ? size : dense->nb[0];
    for (int64_t done = 0; done < size; done += run, spread += stride)
        memcpy(gathering ? own + done : spread, gathering ? spread : own + done, run);
}

static void multiply_experts(const void *argument, int64_t begin, int64_t end, int thread) {
    const experts_job *job = argument;
    const sim_tensor *w = job->node->src[PRODUCT_W], *x = job->node->src[PRODUCT_X];
    const sim_tensor *out = job->node->dst[0];
    char *own = job->own + thread * job->own_size;
    run_context alone = {.team = team_of(1), .scratch = own + job->x_size + job->out_size};
    for (int64_t i = begin; i < end; i++) {
        const band columns = job->routes.bands[i / job->parts];
        const column_route *routes = job->routes.routes + columns.begin;
        const int64_t row = i % job->parts * job->rows, count = columns.end - columns.begin;
        expert_product p;
        describe_expert(&p, job->node, min64(job->rows, w->ne[1] - row), count);
        p.w.data = tensor_at(w, 2, columns.expert) + row * w->nb[1];
        p.x.data = own;
        p.out.data = own + job->x_size;
        if (count == 1 && rows_are_dense(x))
            p.x.data = tensor_at(x, 1, routes->x);
        else if (i == begin || !row) /* or else they are there from the last part */
            for (int64_t c = 0; c < count; c++)
                move_row(&p.x, c, tensor_at(x, 1, routes[c].x), x->nb[0], true);
        multiply_plain(&p.node, NULL, &alone);
        for (int64_t c = 0; c < count; c++)
            move_row(&p.out, c, tensor_at(out, 1, routes[c].out) + row * out->nb[0], out->nb[0],
                     false);
    }
}

void multiply_plain_experts(const sim_node *node, run_context *context) {
    experts_job job =
        plan(node, context->team.threads, &(scratch_layout){.base = context->scratch});
    find_routes(node, job.widest, 1, &job.routes);
    clear_skipped_rows(node->src[PRODUCT_IDS], node->dst[0]);
    bool allowed[MAX_GATHERED + 1] = {0};
    for (const band *b = job.routes.bands; b < job.routes.bands + job.routes.band_count; b++) {
        if (!allowed[b->end - b->begin]) allow_for(&job, b->end - b->begin);
        allowed[b->end - b->begin] = true;
    }
    const int64_t work =
        job.rows * node->src[PRODUCT_W]->ne[0] * (job.routes.widest + MEMORY_COLUMNS);
    parallel_for(&context->team, job.routes.band_count * job.parts,
                 TASK_WORK / (work + TASK_OVERHEAD), multiply_experts, &job);
}
