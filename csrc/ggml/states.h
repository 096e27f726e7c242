/* llama.cpp gathers a recurrent layer's states from its cache, and copies the new ones back. */
#pragma once

#include "ggml/rules/rule.h"

enum { UNREAD = -1 }; /* as a node's `transient`: nothing reads its output, so it is left out */

/* Rewrites a translated list, whose node i points into storage[i], so that the ops work on the
 * cache itself. Gives the number of nodes that remain. */
int keep_states_in_place(sim_node *nodes, operands *storage, int count);
