/* One graph, on one connection. The recorder lists the graph's work:
 *
 *     node INDEX OP WORD...
 *     tensor POSITION OWNER IS_VIEW IS_KEPT ADDRESS TYPE NE... NB... NAME    (-1 for the result)
 *     end
 *
 * Then the listener asks to `read ADDRESS SIZE`, or to `compute INDEX 0`, which runs the nodes
 * before that one. When it hangs up, the rest of the graph is computed. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "ggml/recorder/recorder.h"

const char *recorder_socket(void) { return getenv("GGML_SIM_RECORD"); }

static int connect_to_listener(void) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", recorder_socket());
    const int link = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    while (link >= 0 && connect(link, (struct sockaddr *)&address, sizeof address))
        if (errno != EINTR) return close(link), -1;
    return link;
}

static bool send_all(int link, const char *data, size_t size) {
    while (size) {
        const ssize_t sent = send(link, data, size, MSG_NOSIGNAL);
        if (sent < 0 && errno != EINTR) return false;
        if (sent > 0) data += sent, size -= (size_t)sent;
    }
    return true;
}

static void list_tensor(FILE *list, int position, const host_tensor *x) {
    const host_tensor *owner = x->view_src ? x->view_src : x;
    fprintf(list, "tensor %d %" PRIuPTR " %d %d %" PRIuPTR " %s", position, (uintptr_t)owner,
            x != owner, ((x->flags | owner->flags) & HOST_OUTPUT) != 0, (uintptr_t)x->data,
            ggml.type_name(x->type));
    for (int axis = 0; axis < HOST_RANK; axis++) fprintf(list, " %" PRId64, x->ne[axis]);
    for (int axis = 0; axis < HOST_RANK; axis++) fprintf(list, " %zu", x->nb[axis]);
    fprintf(list, " %.*s\n", (int)strcspn(x->name, "\r\n"), x->name);
}

static bool send_list(int link, host_graph *graph) {
    char *text = NULL;
    size_t size = 0;
    FILE *list = open_memstream(&text, &size);
    if (!list) return false;
    for (int i = 0; i < ggml.graph_n_nodes(graph); i++) {
        const host_tensor *node = ggml.graph_nodes(graph)[i];
        if (!host_is_work(node)) continue;
        fprintf(list, "node %d %s", i, ggml.op_desc(node));
        for (int w = 0; w < HOST_WORDS; w++) fprintf(list, " %" PRId32, node->words[w]);
        fputc('\n', list);
        list_tensor(list, -1, node);
        for (int s = 0; s < HOST_SOURCES; s++)
            if (node->src[s]) list_tensor(list, s, node->src[s]);
    }
    fputs("end\n", list);
    const bool sent = !fclose(list) && send_all(link, text, size);
    free(text);
    return sent;
}

/* Each node runs as a graph of its own, so that none is fused and left unwritten. */
static int32_t compute_apart(host_backend *cpu, host_graph *graph, int first, int end) {
    enum { ARENA_SIZE = 4096 };
    void (*add_node)(host_graph *, host_tensor *) = host_symbol("ggml_graph_add_node");
    int32_t status = add_node ? HOST_SUCCESS : HOST_FAILED;
    for (int i = first; i < end && status == HOST_SUCCESS; i++) {
        if (!host_is_work(ggml.graph_nodes(graph)[i])) continue;
        host_context *context = ggml.init((host_context_options){ARENA_SIZE, NULL, true});
        host_graph *single = ggml.new_graph_custom(context, 1, false);
        add_node(single, ggml.graph_nodes(graph)[i]);
        status = ggml.backend_graph_compute_async(cpu, single);
        ggml.free(context);
    }
    return status;
}

static bool receive_line(int link, char *line, size_t room) {
    for (size_t size = 0; size < room - 1;) {
        const ssize_t got = recv(link, line + size, room - 1 - size, 0);
        if (!got || (got < 0 && errno != EINTR)) break;
        if (got > 0) size += (size_t)got;
        line[size] = 0;
        if (size && line[size - 1] == '\n') return true;
    }
    return false;
}

int32_t record_graph(host_backend *cpu, host_graph *graph) {
    const int link = connect_to_listener(), count = ggml.graph_n_nodes(graph);
    int32_t status = HOST_SUCCESS;
    int done = 0;
    char line[80], verb[16];
    uintptr_t number;
    size_t size;
    bool listening = link >= 0 && send_list(link, graph);
    while (listening && status == HOST_SUCCESS && receive_line(link, line, sizeof line) &&
           sscanf(line, "%15s %" SCNuPTR " %zu", verb, &number, &size) == 3) {
        if (!strcmp(verb, "read")) {
            listening = send_all(link, (const char *)number, size);
        } else if ((listening = number >= (uintptr_t)done && number <= (uintptr_t)count)) {
            status = compute_apart(cpu, graph, done, (int)number);
            done = (int)number;
            listening = status == HOST_SUCCESS && send_all(link, "\n", 1);
        }
    }
    if (link >= 0) close(link);
    if (status != HOST_SUCCESS) return status;
    return done ? compute_apart(cpu, graph, done, count)
                : ggml.backend_graph_compute_async(cpu, graph);
}
