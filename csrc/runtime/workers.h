/* The core's own threads. They serve a few boards, so that callers share them. */
#pragma once

#include "runtime/board.h"

/* Does a job, starting and waking workers as needed. Gives false, having done nothing, while other
 * callers have every board. */
bool run_on_workers(const range_job *range, int64_t pieces, int threads);
