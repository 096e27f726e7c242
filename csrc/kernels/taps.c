#include "kernels/taps.h"

#include "kernels/move.h"
#include "kernels/strided.h"

INLINE vf32 even_lanes(vf32 low, vf32 high) {
    const vu32 a = vu32_even_quads((vu32)low, (vu32)high),
               b = vu32_odd_quads((vu32)low, (vu32)high);
    return (vf32)vu32_zip_low(vu32_zip_low(a, b), vu32_zip_high(a, b));
}

INLINE void copy_adjacent(const float *from, float *to, int64_t count) {
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        vf32 v = vf32_load(from + i);
        VEC_OPAQUE(v); /* or the compiler calls memcpy */
        vf32_store(to + i, v);
    }
    if (i < count) vf32_store(to + i, vf32_load_part(from + i, count - i));
}

/* Vector `i` of `span` floats, with zeros past their end. */
INLINE vf32 load_within(const float *from, int i, int64_t span) {
    span -= i * LANES;
    if (span >= LANES) return vf32_load(from + i * LANES);
    return span > 0 ? vf32_load_part(from + i * LANES, span) : (vf32){0};
}

/* Every second or fourth float, of LANES times as many or of `span`. */
INLINE vf32 load_every(int step, const float *from, int64_t span) {
    const vf32 low = even_lanes(load_within(from, 0, span), load_within(from, 1, span));
    if (step == 2) return low;
    return even_lanes(low, even_lanes(load_within(from, 2, span), load_within(from, 3, span)));
}

INLINE void copy_every(int step, const float *from, float *to, int64_t count) {
    for (; count > LANES; count -= LANES, from += step * LANES, to += LANES)
        vf32_store(to, load_every(step, from, step * LANES));
    vf32_store(to, load_every(step, from, step * (count - 1) + 1));
}

static void copy_rows(matrix_block from, float *to, int64_t stride) {
    if (from.type != TYPE_f32) return rows_to_f32(&from, to, stride);
    if (from.depth_stride == 4) {
        for (; from.rows--; from.data += from.row_stride, to += stride)
            copy_adjacent((const float *)from.data, to, from.depth);
    } else if (from.depth_stride == 8) {
        for (; from.rows--; from.data += from.row_stride, to += stride)
            copy_every(2, (const float *)from.data, to, from.depth);
    } else if (from.depth_stride == 16) {
        for (; from.rows--; from.data += from.row_stride, to += stride)
            copy_every(4, (const float *)from.data, to, from.depth);
    } else if (from.row_stride != 4) {
        for (; from.rows--; from.data += from.row_stride, to += stride)
            move_spaced(4, (char *)to, 4, from.data, from.depth_stride, from.depth);
    } else {
        copy_strided(&(strided_copy){(char *)to, from.data, 4, .rank = 2,
                                     .axes = {{from.rows, 4 * stride, from.row_stride},
                                              {from.depth, 4, from.depth_stride}}});
    }
}

static void fill_rows(float value, int64_t rows, int64_t count, float *to, int64_t stride) {
    for (; count > 0 && rows--; to += stride)
        for (int64_t i = 0; i < count; i += LANES) vf32_store(to + i, vf32_splat(value));
}

void read_tap(const window *w, const window_tile *tile, int64_t tap, float outside, float *to,
              int64_t stride) {
    const window_axis *x = &w->axes[0], *y = &w->axes[1], *z = &w->axes[2];
    int64_t shift[WINDOW_AXES];
    for (int i = 0; i < WINDOW_AXES; i++)
        shift[i] = take_digit(&tap, w->axes[i].kernel) * w->axes[i].dilation - w->axes[i].padding;
    /* The positions along a row at which the tap is inside. */
    const int64_t low = ceil_div(max64(-shift[0], 0), x->stride);
    const int64_t high = min64(x->out, ceil_div(max64(x->in - shift[0], 0), x->stride));

    int64_t plane = tile->first, done = 0;
    int64_t row_start = -take_digit(&plane, x->out), row = take_digit(&plane, y->out);
    for (; row_start < tile->count; row_start += x->out) {
        const int64_t at_y = row * y->stride + shift[1], at_z = plane * z->stride + shift[2];
        const int64_t begin = max64(row_start + low, 0), end = min64(row_start + high, tile->count);
        if (++row == y->out) row = 0, plane++;
        if (begin >= end || at_y < 0 || at_y >= y->in || at_z < 0 || at_z >= z->in) continue;
        const int64_t at_x = (begin - row_start) * x->stride + shift[0];
        fill_rows(outside, tile->channels, begin - done, to + done, stride);
        copy_rows((matrix_block){tile->data + at_x * x->step + at_y * y->step + at_z * z->step,
                                 tile->type, tile->channels, end - begin, tile->channel_step,
                                 end - begin > 1 ? x->stride * x->step : type_bytes(tile->type)},
                  to + begin, stride);
        done = end;
    }
    fill_rows(outside, tile->channels, tile->count - done, to + done, stride);
}
