/* MUL_MAT on floats and int8: its scratch, and the rounds in which its tasks run. */
#include "ops/products/plain_product.h"

#include "kernels/stage.h"
#include "ops/movement/arrange.h"
#include "ops/products/plain_task.h"
#include "ops/products/product.h"
#include "ops/products/tuning.h"

/* One term more, and products of -128 and -128 would pass the largest i32. */
enum { MAX_INT_DEPTH = INT32_MAX / (128 * 128) };

static void size_steps(plain_job *p) {
    const plain_plan *plan = &p->plan;
    const int64_t words = word_count(plan->kind, plan->depth.step);
    p->x_stride = staged_row_stride(words);
    p->x_step_size = plan->columns.task * p->x_stride;
    if (plan->staging == X_IN_PLACE) p->x_stride = plan->x.nb[1], p->x_step_size = 4 * words;
    if (plan->maker) { /* its panels lie side by side */
        p->word_stride = staged_row_stride(plan->rows.step + LANES - 1);
        p->panel_stride = PANEL_BYTES;
        p->w_step_size = words * p->word_stride;
    } else {
        const int64_t rows = plan->reading == READ_PANELS ? plan->rows.step : 1;
        p->word_stride = PANEL_BYTES;
        p->panel_stride = staged_panel_stride(words);
        p->w_step_size =
            plan->reading == READ_ROWS ? 0 : ceil_div(rows, PANEL_ROWS) * p->panel_stride;
    }
    p->row_steps = ceil_div(plan->rows.staged, plan->rows.step);
    p->sums_stride = staged_row_stride(ceil_div(plan->rows.task, plan->rows.step) *
                                       round_up(plan->rows.step, LANES));
}

static size_t prepare(const sim_node *node, const weight_maker *maker, int threads, char *scratch,
                      plain_job *p) {
    const plain_plan *plan = &p->plan;
    plan_plain_product(node, maker, threads, &p->plan);
    size_steps(p);

    scratch_layout own = {0}, all = {.base = scratch};
    if (plan->staging == X_BY_TASK)
        scratch_take(&own, ceil_div(plan->depth.x_staged, plan->depth.step) * p->x_step_size);
    p->w_offset = own.size;
    scratch_take(&own,
                 ceil_div(plan->depth.w_staged, plan->depth.step) * p->row_steps * p->w_step_size);
    p->sums_offset = own.size;
    scratch_take(&own, plan->columns.task * p->sums_stride);
    p->thread_size = own.size;
    p->scratch = scratch_take(&all, threads * own.size);
    p->round = 1;
    if (plan->depth.tasks > 1) {
        p->partial_size = 4 * plan->out.ne[0] * plan->out.ne[1] * plan->matrices;
        p->round = min64(plan->depth.tasks, PARTIAL_BYTES / p->partial_size + 1);
        p->totals = scratch_take(&all, 2 * p->partial_size);
        p->partials = scratch_take(&all, p->round * p->partial_size);
    }
    p->bands.round = plan->columns.tasks * plan->matrices * p->round;
    if (plan->staging == X_SHARED) {
        p->bands.steps = ceil_div(plan->depth.task, plan->depth.step);
        const int64_t size = p->bands.steps * p->x_step_size;
        p->bands.round = min64(p->bands.round, max64(SHARED_X_BYTES / size, 1));
        p->bands.data = scratch_take(&all, p->bands.round * size);
    }
    return all.size;
}

static char *output_row(const sim_tensor *out, int64_t row) {
    return tensor_at(out, 2, row / out->ne[1]) + row % out->ne[1] * out->nb[1];
}

static void add_partials(const void *job, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const plain_job *p = job;
    const sim_tensor *out = &p->plan.out;
    const int64_t m = out->ne[0];
    for (int64_t row = begin; row < end; row++) {
        double *total = p->totals + m * row; /* which holds any i32 too */
        char *first = p->partials + 4 * m * row;
        const bool integers = p->plan.kind == WORDS_INT;
        const bool rounds = !integers && p->plan.depth.tasks <= MAX_ADDED_STEPS && p->plan.splits_k;
        if (!p->first_piece) memset(total, 0, m * sizeof *total);
        for (int64_t piece = 0; piece < p->pieces; piece++) {
            const char *partial = first + piece * p->partial_size;
            for (int64_t i = 0; i < m; i++)
                total[i] += integers ? (double)((int32_t *)partial)[i] : ((float *)partial)[i];
            for (int64_t i = 0; rounds && i < m; i++) total[i] = (float)total[i];
        }
        if (p->first_piece + p->pieces < p->plan.depth.tasks) continue;
        for (int64_t i = 0; i < m; i++) {
            if (integers)
                ((int32_t *)first)[i] = (int32_t)total[i];
            else
                ((float *)first)[i] = (float)total[i];
        }
        store_sums(out->type, first, output_row(out, row), out->nb[0], m);
    }
}

static void multiply_pieces(plain_job *p) {
    const plain_plan *plan = &p->plan;
    const int64_t bands = plan->columns.tasks * plan->matrices * p->pieces;
    for (p->bands.first = 0; p->bands.first < bands && !p->team->stopped;
         p->bands.first += p->bands.round) {
        const int64_t count = min64(p->bands.round, bands - p->bands.first);
        if (plan->staging == X_SHARED)
            parallel_for(p->team, count * p->bands.steps, STAGING_PIECE / p->x_step_size,
                         stage_bands, p);
        parallel_for(p->team, count * plan->rows.tasks, plan->grain, run_plain_tasks, p);
    }
}

void multiply_plain(const sim_node *node, const weight_maker *maker, run_context *context) {
    if (!node->src[PRODUCT_W]->ne[0]) return fill_tensor(&context->team, node->dst[0], 0);
    plain_job p;
    prepare(node, maker, context->team.threads, context->scratch, &p);
    p.team = &context->team;
    const plain_plan *plan = &p.plan;
    for (p.first_piece = 0; p.first_piece < plan->depth.tasks; p.first_piece += p.round) {
        if (context->team.stopped) break;
        p.pieces = min64(p.round, plan->depth.tasks - p.first_piece);
        multiply_pieces(&p);
        if (plan->depth.tasks > 1)
            parallel_for(&context->team, plan->out.ne[1] * plan->matrices,
                         ADDING_PIECE / (plan->out.ne[0] * p.pieces), add_partials, &p);
    }
}

size_t plain_product_scratch(const sim_node *node, const weight_maker *maker, int threads) {
    plain_job p;
    return node->src[PRODUCT_W]->ne[0] ? prepare(node, maker, threads, NULL, &p) : 0;
}

static sim_status run(const sim_node *node, run_context *context) {
    multiply_plain(node, NULL, context);
    return SIM_OK;
}

static size_t scratch_size(const sim_node *node, int threads) {
    return plain_product_scratch(node, NULL, threads);
}

static bool is_tile(const double *sizes, int count) {
    for (int i = 0; i < count; i++)
        if (!(sizes[i] >= 1 && sizes[i] <= INT32_MAX) || (int)sizes[i] % (int)sizes[0])
            return false;
    return true;
}

static sim_status check(const sim_node *node, sim_error *error) {
    const int w = node->src[PRODUCT_W]->type, x = node->src[PRODUCT_X]->type;
    const int out = node->dst[0]->type;
    const double *params = node->params;
    SUPPORT(w == TYPE_i8 ? x == TYPE_i8 && out == TYPE_i32
                         : type_fits_f32(w) && type_is_float(x) && type_is_float(out),
            "no kernel multiplies %s by %s into %s", type_name(w), type_name(x), type_name(out));
    REQUIRE(w != TYPE_i8 || node->src[PRODUCT_W]->ne[0] <= MAX_INT_DEPTH,
            "an i32 holds the sum of at most %d products of i8", MAX_INT_DEPTH);
    SUPPORT(!node->src[PRODUCT_W]->packed, "%s weights are never packed", type_name(w));
    if (!params[TILE_M] && !params[TILE_K] && !params[TILE_N] && !params[SPLIT_K]) return SIM_OK;
    REQUIRE(is_tile(params + TILE_M, 2) && is_tile(params + TILE_K, 3) &&
                is_tile(params + TILE_N, 2),
            "a cube tile's sizes are positive, and each L0 divides its L1");
    REQUIRE(!params[SPLIT_K] || type_bytes(out) == 4, "split_k needs an f32 or i32 output, not %s",
            type_name(out));
    return SIM_OK;
}

const product_method plain_product = {.check = check, .scratch_size = scratch_size, .run = run};
