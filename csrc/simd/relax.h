/* The one instruction that the runtime needs beyond C, at baseline flags. */
#pragma once

#include "base.h"

INLINE void cpu_relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}
