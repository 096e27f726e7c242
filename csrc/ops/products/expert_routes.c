#include "ops/products/expert_routes.h"

expert_routes take_routes(const sim_node *node, scratch_layout *layout) {
    const int64_t slots = tensor_count(node->dst[0], 1);
    expert_routes taken = {0};
    taken.routes = scratch_take(layout, slots * sizeof(column_route));
    taken.bands = scratch_take(layout, slots * sizeof(band));
    taken.ends = scratch_take(layout, node->src[PRODUCT_W]->ne[2] * sizeof(int64_t));
    return taken;
}

void find_routes(const sim_node *node, int64_t most, int64_t unit, expert_routes *found) {
    const sim_tensor *ids = node->src[PRODUCT_IDS];
    const int64_t experts = node->src[PRODUCT_W]->ne[2], tokens = ids->ne[1], used = ids->ne[0];
    const int64_t given = node->src[PRODUCT_X]->ne[1]; /* rows of x, by each token */
    int64_t *ends = memset(found->ends, 0, experts * sizeof *ends);
    for (int64_t token = 0; token < tokens; token++)
        for (int64_t slot = 0, id; slot < used; slot++)
            if ((id = id_at(ids, token, slot)) != SKIPPED) ends[id]++;

    for (int64_t expert = 0; expert < experts; expert++) {
        const int64_t count = ends[expert], end = found->column_count + count;
        if (!count) continue;
        const int64_t width = round_up(ceil_div(count, ceil_div(count, most)), unit);
        for (int64_t c = ends[expert] = found->column_count; c < end; c += width)
            found->bands[found->band_count++] = (band){expert, c, min64(c + width, end)};
        found->widest = max64(found->widest, min64(width, count));
        found->column_count = end;
    }

    for (int64_t token = 0; token < tokens; token++)
        for (int64_t slot = 0, row = 0, id; slot < used;
             slot++, row = row + 1 < given ? row + 1 : 0)
            if ((id = id_at(ids, token, slot)) != SKIPPED)
                found->routes[ends[id]++] =
                    (column_route){token * given + row, token * used + slot};
}

void clear_skipped_rows(const sim_tensor *ids, const sim_tensor *out) {
    for (int64_t token = 0; token < ids->ne[1]; token++)
        for (int64_t slot = 0; slot < ids->ne[0]; slot++) {
            if (id_at(ids, token, slot) != SKIPPED) continue;
            char *row = tensor_at(out, 1, token * ids->ne[0] + slot);
            for (int64_t i = 0; i < out->ne[0]; i++)
                memset(row + i * out->nb[0], 0, type_bytes(out->type));
        }
}
