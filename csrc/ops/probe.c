#include "ops/probe.h"

#include "simd/simd.h"
#include "types.h"

enum { CHAINS = 12, READ_STREAMS = 4, FETCH_DISTANCE = 1024, READ_PIECE = 1 << 22 };

INLINE vi32 multiply_add(int type, vi32 sum, vi32 a, vi32 b) {
    switch (type) {
    case TYPE_i8:
        return vi32_dot_codes(sum, (vu8)a, (vi8)b);
    case TYPE_i16:
        return vi32_dot_i16(sum, (vi16)a, (vi16)b);
#if VEC_DOT_BF16
    case TYPE_bf16:
        return (vi32)vf32_dot_bf16((vf32)sum, (vu16)a, (vu16)b);
#endif
    default:
        return (vi32)vf32_fma((vf32)a, (vf32)b, (vf32)sum);
    }
}

INLINE void multiply_rounds(int type, int64_t rounds) {
    vi32 sums[CHAINS] = {0}, a = {0}, b = {0};
    UNROLL
    for (int chain = 0; chain < CHAINS; chain++) VEC_OPAQUE(sums[chain]);
    VEC_OPAQUE(b);
    while (rounds--) {
        UNROLL
        for (int chain = 0; chain < CHAINS; chain++) {
            VEC_OPAQUE(a);
            sums[chain] = multiply_add(type, sums[chain], a, b);
        }
    }
    UNROLL
    for (int chain = 0; chain < CHAINS; chain++) VEC_OPAQUE(sums[chain]);
}

static void multiply(const void *job, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const int type = *(const int *)job;
    if (type == TYPE_i8) multiply_rounds(TYPE_i8, end - begin);
    if (type == TYPE_i16) multiply_rounds(TYPE_i16, end - begin);
    if (type == TYPE_bf16) multiply_rounds(TYPE_bf16, end - begin);
    if (type == TYPE_f32) multiply_rounds(TYPE_f32, end - begin);
}

double probe_multiply(int type, int64_t rounds, thread_team *team) {
    if (type != TYPE_f32 && type != TYPE_i16 && type != TYPE_i8 &&
        !(type == TYPE_bf16 && VEC_DOT_BF16))
        return 0;
    parallel_for(team, rounds * team->threads, 1 << 14, multiply, &type);
    return 2.0 * rounds * team->threads * CHAINS * VEC_BYTES / type_bytes(type);
}

static void read_pieces(const void *data, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const int64_t stream = (end - begin) * CACHE_LINE;
    const char *at = (const char *)data + begin * READ_STREAMS * CACHE_LINE;
    vu8 seen = {0};
    for (int64_t offset = 0; offset < stream; offset += VEC_BYTES) {
        UNROLL
        for (int i = 0; i < READ_STREAMS; i++) {
            fetch_line(at + i * stream + offset + FETCH_DISTANCE);
            seen |= vu8_load(at + i * stream + offset);
        }
    }
    VEC_OPAQUE(seen);
}

double probe_read(const void *data, size_t size, thread_team *team) {
    enum { STEP = READ_STREAMS * CACHE_LINE };
    parallel_for(team, size / STEP, READ_PIECE / STEP, read_pieces, data);
    return size / STEP * STEP;
}
