/* What the runtime sees of this instruction set. */
#include "runtime/target.h"
#include "ops/fusion/fusion.h"
#include "ops/ops.h"
#include "ops/probe.h"
#include "ops/products/pack.h"

#define X(name, ...) &op_##name,
static const op_spec *const ops[OP_COUNT] = {OPS(X)};
static const fuser *const fusers[] = {&siblings, &chains, NULL};

const target JOIN(sim_target, SIM_TARGET) = {
    .name = STRING(SIM_TARGET),
    .ops = ops,
    .op_count = OP_COUNT,
    .fusers = fusers,
    .packed_layout = packed_layout,
    .repack = repack,
    .probe_multiply = probe_multiply,
    .probe_read = probe_read,
};
