#include "kernels/columns.h"

#include "simd/simd.h"

void turn_floats(char *to, int64_t to_stride, const char *from, int64_t from_stride, int64_t rows,
                 int64_t columns) {
    if (rows < LANES || columns < 4) {
        for (int64_t c = 0; c < columns; c++)
            for (int64_t r = 0; r < rows; r++)
                memcpy(to + c * to_stride + 4 * r, from + r * from_stride + 4 * c, 4);
        return;
    }
    /* The last tile in each direction moves back to fit, and repeats some of its neighbour. */
    for (int64_t row = 0; row < rows; row += LANES) {
        const int64_t r = min64(row, rows - LANES);
        for (int64_t column = 0; column < columns; column += 4) {
            const int64_t c = min64(column, columns - 4);
            vu32 turned[4];
            vu32_load_columns(turned, from + r * from_stride + 4 * c, from_stride);
            UNROLL
            for (int i = 0; i < 4; i++) vu8_store(to + (c + i) * to_stride + 4 * r, (vu8)turned[i]);
        }
    }
}
