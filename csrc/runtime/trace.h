/* Appends the times of every run to the file that GGML_SIM_TRACE names, for benchmarks/scaling.
 *
 * With GGML_SIM_TRACE_PIECES set too, the work is cut as for the run's threads, but the caller does
 * every piece, and times each. The file has a line for each event:
 *
 *     run THREADS
 *     serial NS                  the caller worked alone
 *     piece NS                   one piece of a job
 *     join NS                    the end of a job; its whole time, if pieces are not timed
 *     node OP OUTPUT SOURCE...   did the work since the last node, with any listed next to it
 *
 * An operand is written as TYPE:BYTES:LENGTHxLENGTH..., innermost axis first. */
#pragma once

#include "api.h"
#include "base.h"

/* NULL unless a trace is wanted. */
struct trace *start_trace(int threads);
void finish_trace(struct trace *t);
bool traces_pieces(void);

/* Gives the time since the last event to this one. Writing it down is not timed. */
void trace_time(struct trace *t, const char *event);
void trace_node(struct trace *t, const char *op, const sim_node *node);
