/* A device that hands all its work to the host's CPU backend, and on the way shows each graph to
 * `testops model`. It takes SIM0's place when GGML_SIM_RECORD names that command's socket. */
#pragma once

#include "ggml/host/objects.h"

/* device.c */
host_registry *recorder_registry(void);

/* session.c */
const char *recorder_socket(void);
/* Computes the graph on `cpu`, at the pace of whoever listens on the socket. */
int32_t record_graph(host_backend *cpu, host_graph *graph);
