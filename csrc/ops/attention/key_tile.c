#include "ops/attention/key_tile.h"

enum { ROWS_AHEAD = 12 };

static matrix_block stored_rows(const attention *a, const sim_tensor *t, attention_row row,
                                int64_t first, int64_t count) {
    const char *head = (char *)t->data + row.head / a->group * t->nb[2] +
                       row.batch / (a->q->ne[3] / t->ne[3]) * t->nb[3];
    return (matrix_block){head + first * t->nb[1], t->type, count, t->ne[0], t->nb[1], t->nb[0]};
}

/* Padding becomes zero bytes, which are finite in every type. */
static matrix_block copied_rows(const attention *a, const sim_tensor *t, attention_row row,
                                int64_t first, int64_t count, char *to) {
    const char *head = stored_rows(a, t, row, 0, 0).data;
    const int64_t size = stored_row_size(t);
    for (int64_t i = 0; i < count; i++) {
        const int64_t place = listed_row(a, row.batch, first + i);
        const int64_t ahead = listed_row(a, row.batch, min64(first + i + ROWS_AHEAD, a->keys - 1));
        for (int64_t byte = 0; ahead >= 0 && byte < size; byte += CACHE_LINE)
            fetch_line(head + ahead * t->nb[1] + byte);
        if (place < 0)
            memset(to + i * size, 0, size);
        else
            memcpy(to + i * size, head + place * t->nb[1], size);
    }
    return (matrix_block){to, t->type, count, t->ne[0], size, type_bytes(t->type)};
}

/* The row at which the keys start, or -1 if they are not consecutive. */
static int64_t first_row(const attention *a, int64_t batch, int64_t first, int64_t count) {
    if (!a->list) return first;
    const int64_t start = listed_row(a, batch, first);
    for (int64_t i = 1; i < count; i++)
        if (listed_row(a, batch, first + i) != start + i) return -1;
    return max64(start, -1);
}

key_tile tile_of(const attention *a, attention_row row, int64_t first, int64_t count,
                 char *listed) {
    const int64_t start = first_row(a, row.batch, first, count);
    if (start < 0) {
        const matrix_block k = copied_rows(a, a->k, row, first, count, listed);
        const matrix_block v =
            copied_rows(a, a->v, row, first, count, listed + listed_part_size(a, a->k));
        return (key_tile){k, v, first, k.data, v.data, false};
    }
    key_tile tile = {stored_rows(a, a->k, row, start, count),
                     stored_rows(a, a->v, row, start, count), .first = first};
    look_past(a, &tile, 0, 1);
    return tile;
}
