#include "runtime/topology.h"

#include <stdio.h>
#include <stdlib.h>

enum { PATH_ROOM = 4096, LINE_ROOM = 4096 };

/* Empty if there is no such file. */
typedef struct {
    char text[LINE_ROOM];
} line;

static line first_line(const char *root, const char *name) {
    char path[PATH_ROOM];
    line found = {""};
    snprintf(path, sizeof path, "%s/sys/devices/%s", root, name);
    FILE *file = fopen(path, "re");
    if (!file) return found;
    if (!fgets(found.text, sizeof found.text, file)) found.text[0] = 0;
    fclose(file);
    return found;
}

static line about_cpu(const char *root, int cpu, const char *fact) {
    char name[128];
    snprintf(name, sizeof name, "system/cpu/cpu%d/%s", cpu, fact);
    return first_line(root, name);
}

/* For a list such as "0-3,8". */
static bool lists(const line *list, int number) {
    for (char *at = (char *)list->text; *at >= '0' && *at <= '9'; at += *at == ',') {
        const long first = strtol(at, &at, 10), last = *at == '-' ? strtol(at + 1, &at, 10) : first;
        if (first <= number && number <= last) return true;
    }
    return false;
}

static bool follows_a_sibling(const char *root, const bool *allowed, int cpu) {
    const line siblings = about_cpu(root, cpu, "topology/thread_siblings_list");
    for (int other = 0; other < cpu; other++)
        if (allowed[other] && lists(&siblings, other)) return true;
    return false;
}

/* Intel lists its efficiency cores. ARM rates every core, and the little ones at under half. */
int64_t fast_cores(const char *root, const bool *allowed, int count) {
    const line efficient = first_line(root, "cpu_atom/cpus");
    int64_t capacities[count], best = 0, cores = 0;
    for (int cpu = 0; cpu < count; cpu++) {
        capacities[cpu] = -1;
        if (!allowed[cpu] || follows_a_sibling(root, allowed, cpu)) continue;
        const line rating = about_cpu(root, cpu, "cpu_capacity");
        capacities[cpu] = lists(&efficient, cpu) ? 0 : max64(1, atol(rating.text));
        best = max64(best, capacities[cpu]);
    }
    for (int cpu = 0; cpu < count; cpu++) cores += 2 * capacities[cpu] >= best;
    return cores;
}

bool has_several_memory_nodes(const char *root) {
    const line nodes = first_line(root, "system/node/has_cpu");
    return strpbrk(nodes.text, ",-");
}
