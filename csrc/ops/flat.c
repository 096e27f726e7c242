#include "ops/flat.h"

#include "kernels/convert.h"

INLINE char *element_at(const sim_tensor *t, int64_t row, int64_t column) {
    return tensor_at(t, 1, row) + (column ? column / type_elements(t->type) * t->nb[0] : 0);
}

const float *read_floats(const sim_tensor *t, int64_t first, int64_t count, float *buffer) {
    const float *place = floats_place(t, first, count, NULL);
    if (place) return place;
    const int64_t width = t->ne[0];
    float *to = buffer;
    for (int64_t row = first / width, column = first % width; count; column = 0) {
        const bool whole = !column && count >= 2 * width;
        const int64_t rows = whole ? min64(count / width, t->ne[1] - row % t->ne[1]) : 1;
        const int64_t part = min64(count, width - column);
        const char *from = element_at(t, row, column);
        rows_to_f32(&(matrix_block){from, t->type, rows, part, t->nb[1], t->nb[0]}, to, width);
        row += rows, to += rows * part, count -= rows * part;
    }
    return buffer;
}

void write_floats(const sim_tensor *t, int64_t first, int64_t count, const float *values) {
    if (values == floats_place(t, first, count, NULL)) return;
    for (int64_t row = first / t->ne[0], column = first % t->ne[0]; count; row++, column = 0) {
        const int64_t part = min64(count, t->ne[0] - column);
        row_from_f32(t->type, values, element_at(t, row, column), t->nb[0], part);
        values += part, count -= part;
    }
}
