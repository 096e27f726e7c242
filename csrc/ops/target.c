/* What the runtime sees of this instruction set. */
#include "runtime/target.h"
#include "ops/ops.h"
#include "ops/probe.h"

#define X(name) &op_##name,
static const op_spec *const ops[OP_COUNT] = {OPS(X)};

static size_t packed_layout(const sim_tensor *w, sim_tensor *packed) {
    *packed = *w;
    return 0;
}

const target JOIN(sim_target, SIM_TARGET) = {
    .name = STRING(SIM_TARGET),
    .ops = ops,
    .op_count = OP_COUNT,
    .packed_layout = packed_layout,
    .probe_multiply = probe_multiply,
    .probe_read = probe_read,
};
