/* Primitives for products of plain types. */
#pragma once

#include "simd/simd.h"

/* Widens the first half of the bytes. */
INLINE vi16 vi16_from_i8(vi8 v) {
#if VEC_BYTES == 64
    return (vi16)_mm512_cvtepi8_epi16(_mm512_castsi512_si256((__m512i)v));
#elif VEC_BYTES == 32
    return (vi16)_mm256_cvtepi8_epi16(_mm256_castsi256_si128((__m256i)v));
#else
    return (vi16){v[0], v[1], v[2], v[3], v[4], v[5], v[6], v[7]};
#endif
}
