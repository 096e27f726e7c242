/* Included in every file, this turns the avx2 target into avx_vnni, with SIMDe's portable forms of
 * its two instructions. */
#if defined(__AVX2__) && !defined(STAND_IN)
#include <simde/x86/avx512/dpbusd.h>
#include <simde/x86/avx512/dpwssd.h>

/* Inlined, they would make the kernels slow to compile. */
#define STAND_IN(instruction, routine)                                                             \
    __attribute__((noinline, unused)) static __m256i instruction##_stand_in(                       \
        __m256i sum, __m256i a, __m256i b) {                                                       \
        return routine(sum, a, b);                                                                 \
    }
STAND_IN(vpdpbusd, simde_mm256_dpbusd_epi32)
STAND_IN(vpdpwssd, simde_mm256_dpwssd_epi32)

#define __AVXVNNI__ 1
#define ACCUMULATE(instruction, sum, a, b)                                                         \
    (vi32) instruction##_stand_in((__m256i)(sum), (__m256i)(a), (__m256i)(b))
#endif
