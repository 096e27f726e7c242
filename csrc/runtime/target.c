/* Chooses the instruction set. build.py lists those it compiled in SIM_TARGETS, best first. */
#include "runtime/target.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#if defined(__x86_64__)
#include <cpuid.h>

/* clang's __builtin_cpu_supports does not know these two. A build may need neither. */
INLINE __attribute__((unused)) bool has_f16c(void) {
    unsigned a, b, c, d;
    return __get_cpuid(1, &a, &b, &c, &d) && c & bit_F16C;
}

INLINE __attribute__((unused)) bool has_avx_vnni(void) {
    enum { AVX_VNNI_BIT = 1 << 4 };
    unsigned a, b, c, d;
    return __get_cpuid_count(7, 1, &a, &b, &c, &d) && a & AVX_VNNI_BIT;
}

/* Every flag that build.py gives a target, and those that they imply: a VM may hide any one. */
#define HAS(feature) __builtin_cpu_supports(feature)
#define RUNS_avx (HAS("ssse3") && HAS("sse4.1") && HAS("sse4.2") && HAS("popcnt") && HAS("avx"))
#define RUNS_avx2 (RUNS_avx && HAS("avx2") && HAS("fma") && has_f16c() && HAS("bmi") && HAS("bmi2"))
#define RUNS_avx_vnni (RUNS_avx2 && has_avx_vnni())
#define RUNS_avx512                                                                                \
    (RUNS_avx2 && HAS("avx512f") && HAS("avx512bw") && HAS("avx512dq") && HAS("avx512vl"))
#define RUNS_avx512_vnni (RUNS_avx512 && HAS("avx512vnni"))
#define RUNS_avx512_bf16                                                                           \
    (RUNS_avx512_vnni && HAS("avx512bf16") && HAS("avx512vbmi") && HAS("avx512vbmi2"))
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#define ARMV8_2_DOT (HWCAP_ASIMDDP | HWCAP_ATOMICS | HWCAP_ASIMDRDM | HWCAP_CRC32)
#define RUNS_neon ((getauxval(AT_HWCAP) & ARMV8_2_DOT) == ARMV8_2_DOT)
#elif defined(__aarch64__) && defined(__APPLE__)
#define RUNS_neon true
#endif
#define RUNS_portable true

#define X(name) extern const target sim_target_##name;
SIM_TARGETS
#undef X

#define X(name) +1
enum { BUILT_TARGETS = 0 SIM_TARGETS };
#undef X

static const target *runnable[BUILT_TARGETS], *chosen;
static int runnable_count;
static sim_error refusal;

static void choose(void) {
#define X(name)                                                                                    \
    if (RUNS_##name) runnable[runnable_count++] = &sim_target_##name;
    SIM_TARGETS
#undef X
    chosen = runnable[0];
    const char *wanted = getenv("GGML_SIM_TARGET");
    if (!wanted || !*wanted) return;
    char names[128] = "";
    for (int i = 0, length = 0; i < runnable_count; i++) {
        if (!strcasecmp(wanted, runnable[i]->name)) {
            chosen = runnable[i];
            return;
        }
        length += snprintf(names + length, sizeof names - length, "%s%s", i ? ", " : "",
                           runnable[i]->name);
    }
    fail(&refusal, SIM_UNSUPPORTED, "GGML_SIM_TARGET is '%.40s', but this CPU and build run: %s",
         wanted, names);
}

const target *chosen_target(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, choose);
    return chosen;
}

const char *sim_target(sim_error *error) {
    const char *name = chosen_target()->name;
    if (!*refusal.message) return name;
    if (error) *error = refusal;
    return NULL;
}

const char *sim_runnable_target(int position) {
    chosen_target();
    return position >= 0 && position < runnable_count ? runnable[position]->name : NULL;
}

size_t sim_packed_layout(const sim_tensor *w, sim_tensor *packed) {
    return chosen_target()->packed_layout(w, packed);
}

void sim_pack(const sim_tensor *w, const sim_tensor *packed, int threads) {
    thread_team team = team_of(threads);
    chosen_target()->repack(w, packed, &team);
}

void sim_unpack(const sim_tensor *packed, const sim_tensor *w) {
    thread_team team = team_of(1);
    chosen_target()->repack(packed, w, &team);
}

double sim_probe_multiply(const char *type, int64_t rounds, int threads) {
    thread_team team = team_of(threads);
    return chosen_target()->probe_multiply(sim_type_id(type), rounds, &team);
}

double sim_probe_read(const void *data, size_t size, int threads) {
    thread_team team = team_of(threads);
    return chosen_target()->probe_read(data, size, &team);
}
