#include "ops/attention/masking.h"

#include "kernels/mask.h"
#include "ops/logit_terms.h"

enum { SCAN = 256, SCAN_PIECE = 1 << 16 };

/* Of `count` keys from `first`, how many hold `value` before another does, from either end. */
static int64_t run_of(float value, const attention *a, int thread, const char *row, int64_t first,
                      int64_t count, bool backwards) {
    const sim_tensor *mask = a->mask;
    _Alignas(CACHE_LINE) float terms[SCAN];
    for (int64_t done = 0; done < count && !gives_up(a, thread, done / SCAN); done += SCAN) {
        const int64_t part = min64(SCAN, count - done);
        const int64_t start = first + (backwards ? count - done - part : done);
        mask_to_f32(mask->type, row + start * mask->nb[0], mask->nb[0], terms, part);
        for (int64_t i = part; i % LANES; i++) terms[i] = value;
        for (int64_t seen = 0; seen < part; seen += LANES) {
            const int64_t i = backwards ? round_up(part, LANES) - LANES - seen : seen;
            const vi32 differing = vf32_load(terms + i) != value;
            if (!vi32_any(differing)) continue;
            const uint64_t bits = vu8_top_bits((vu8)differing);
            return done + (backwards ? part - 1 - i - (63 - __builtin_clzll(bits)) / 4
                                     : i + __builtin_ctzll(bits) / 4);
        }
    }
    return count;
}

static void scan_rows(const void *job, int64_t begin, int64_t end, int thread) {
    const attention *a = job;
    const sim_tensor *mask = a->mask;
    const int64_t rows = min64(mask->ne[1], a->q->ne[1]), keys = mask->ne[0];
    for (int64_t i = begin; i < end; i++) {
        const char *row = tensor_at(mask, 2, i / rows) + i % rows * mask->nb[1];
        const int64_t first = run_of(-INFINITY, a, thread, row, 0, keys, false);
        const int64_t clear_end = first + run_of(0, a, thread, row, first, keys - first, false);
        const int64_t last =
            keys - run_of(-INFINITY, a, thread, row, clear_end, keys - clear_end, true);
        a->spans[i] = (key_span){first, clear_end, last};
    }
}

static void scan_lists(const void *job, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const attention *a = job;
    for (int64_t batch = begin; batch < end; batch++) {
        key_span span = {0, 0, a->keys};
        while (span.clear_end < a->keys && listed_row(a, batch, span.clear_end) >= 0)
            span.clear_end++;
        while (span.end > span.clear_end && listed_row(a, batch, span.end - 1) < 0) span.end--;
        a->list_spans[batch] = span;
    }
}

void find_spans(const attention *a) {
    const int64_t grain = SCAN_PIECE / (a->keys + SCAN);
    parallel_for(a->team, span_count(a), grain, scan_rows, a);
    if (a->list) parallel_for(a->team, a->q->ne[3], grain, scan_lists, a);
}

row_masking masking_of(const attention *a, attention_row row) {
    const sim_tensor *mask = a->mask;
    const int64_t keys = a->keys, queries = a->q->ne[1];
    row_masking masking = {.span = {0, keys, keys}, .batch = row.batch};
    if (mask) {
        const int64_t slice = row.head % mask->ne[2] + row.batch % mask->ne[3] * mask->ne[2];
        masking.span = a->spans[mask->ne[1] > 1 ? slice * queries + row.query : slice];
        masking.mask = mask_row(mask, row.query, row.head, row.batch);
        masking.slope = alibi_slope(a->params[ATTENTION_MAX_BIAS], row.head, a->q->ne[2]);
    }
    key_span limit = a->list ? a->list_spans[row.batch] : (key_span){0, keys, keys};
    if (a->params[ATTENTION_CAUSAL]) limit.end = min64(limit.end, row.query + keys - queries + 1);
    masking.span.end = min64(masking.span.end, limit.end);
    masking.span.clear_end = min64(masking.span.clear_end, min64(limit.clear_end, limit.end));
    return masking;
}

bool mask_terms(const attention *a, const row_masking *row, int64_t first, int64_t count,
                float *terms) {
    const int64_t before_end = max64(0, min64(count, row->span.end - first));
    if (row->mask)
        mask_to_f32(a->mask->type, row->mask + first * a->mask->nb[0], a->mask->nb[0], terms,
                    before_end);
    else
        memset(terms, 0, round_up(count, LANES) * sizeof(float));
    if (a->list)
        for (int64_t i = max64(0, a->list_spans[row->batch].clear_end - first); i < before_end; i++)
            if (listed_row(a, row->batch, first + i) < 0) terms[i] = -INFINITY;
    vi32 seen = {0};
    for (int64_t i = 0; i < count; i += LANES) {
        const vf32 term = vf32_pad(vf32_load(terms + i), before_end - i, -INFINITY);
        seen |= term != -INFINITY;
        vf32_store(terms + i, row->mask ? term * row->slope : term);
    }
    return vi32_any(seen);
}
