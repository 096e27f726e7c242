#include "ops/indexing/sort/select.h"

#include "kernels/order.h"

/* A radix sort takes four passes of narrow digits or, for many keys, three of wide ones. Threads
 * share a pass in runs of keys, each with counts of its own. */
enum { NARROW_BITS = 8, WIDE_BITS = 11, WORTH_WIDE = 4096, RUN_KEYS = 1 << 15, MOST_RUNS = 1024 };

static int64_t runs_of(int64_t count) { return min64(ceil_div(count, RUN_KEYS), MOST_RUNS); }

sort_memory take_sort_memory(scratch_layout *layout, int64_t count) {
    sort_memory memory = {0};
    int32_t **lists[] = {&memory.order, &memory.kept, &memory.positions};
    for (int i = 0; i < COUNT_OF(lists); i++)
        *lists[i] = scratch_take(layout, (count + LANES) * sizeof(int32_t));
    if (count <= MOST_RANKED) return memory;
    for (int i = 0; i < 2; i++) memory.pairs[i] = scratch_take(layout, count * sizeof(uint64_t));
    memory.counts = scratch_take(layout, (runs_of(count) << WIDE_BITS) * sizeof(uint32_t));
    return memory;
}

/* A pair is a key, made unsigned, above its position. */
typedef struct {
    const int32_t *keys; /* in the first pass, which makes the pairs */
    int32_t *order;      /* in the last, which keeps only their positions */
    uint64_t *from, *to;
    uint32_t *counts;
    int64_t run;
    int shift, digits;
} radix_pass;

static void count_digits(const void *job, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const radix_pass p = *(const radix_pass *)job;
    uint32_t *counts = p.counts + begin / p.run * p.digits;
    memset(counts, 0, p.digits * sizeof *counts);
    if (p.keys)
        for (int64_t i = begin; i < end; i++)
            p.from[i] = (uint64_t)((uint32_t)p.keys[i] ^ 0x80000000u) << 32 | i;
    for (int64_t i = begin; i < end; i++) counts[p.from[i] >> p.shift & (p.digits - 1)]++;
}

static void place_pairs(const void *job, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const radix_pass p = *(const radix_pass *)job;
    uint32_t *places = p.counts + begin / p.run * p.digits;
    for (int64_t i = begin; i < end; i++) {
        const uint64_t pair = p.from[i];
        const uint32_t place = places[pair >> p.shift & (p.digits - 1)]++;
        if (p.order)
            p.order[place] = (int32_t)pair;
        else
            p.to[place] = pair;
    }
}

static void counts_to_places(uint32_t *counts, int64_t digits, int64_t runs) {
    uint32_t place = 0;
    for (int64_t digit = 0; digit < digits; digit++) {
        for (int64_t i = digit; i < runs * digits; i += digits) {
            const uint32_t count = counts[i];
            counts[i] = place, place += count;
        }
    }
}

static void sort_keys(thread_team *team, const int32_t *keys, int64_t count,
                      const sort_memory *memory) {
    if (count <= MOST_RANKED) return rank_keys(keys, (int)count, memory->order);
    const int bits = count < WORTH_WIDE ? NARROW_BITS : WIDE_BITS;
    const int64_t run = ceil_div(count, runs_of(count));
    for (int shift = 32, side = 0; shift < 64; shift += bits, side = !side) {
        const radix_pass pass = {.keys = shift == 32 ? keys : NULL,
                                 .order = shift + bits >= 64 ? memory->order : NULL,
                                 .from = memory->pairs[side],
                                 .to = memory->pairs[!side],
                                 .counts = memory->counts,
                                 .run = run,
                                 .shift = shift,
                                 .digits = 1 << bits};
        parallel_for(team, count, run, count_digits, &pass);
        if (team->stopped) return;
        counts_to_places(pass.counts, pass.digits, ceil_div(count, run));
        parallel_for(team, count, run, place_pairs, &pass);
    }
}

/* Of the minima of some groups of keys, the one in place `wanted` is a limit that enough keys meet.
 * With twice as many groups as that, about 1.4 times enough do, and only those are sorted. */
const int32_t *least_keys(thread_team *team, const int32_t *keys, int64_t count, int64_t wanted,
                          const sort_memory *memory) {
    enum { LONGEST_UNINTERRUPTED = 1 << 25 };
    const int64_t groups = round_up(2 * wanted, LANES);
    int32_t *order = memory->order;
    if (count < 3 * groups || count > LONGEST_UNINTERRUPTED)
        return sort_keys(team, keys, count, memory), order;
    group_minima(keys, count, memory->kept, groups);
    sort_keys(team, memory->kept, groups, memory);
    if (team->stopped) return order;
    const int32_t limit = memory->kept[order[wanted - 1]];
    count = keep_least(keys, count, limit, wanted, memory->kept, memory->positions);
    sort_keys(team, memory->kept, count, memory);
    if (team->stopped) return order;
    for (int64_t i = 0; i < wanted; i++) order[i] = memory->positions[order[i]];
    return order;
}
