/* Runs the tasks of attention/plan.h, and joins what they have gathered. */
#pragma once

#include "ops/attention/plan.h"

size_t attention_scratch(const sim_node *node, int threads) PER_TARGET(attention_scratch);
sim_status run_attention(const sim_node *node, run_context *context) PER_TARGET(run_attention);
