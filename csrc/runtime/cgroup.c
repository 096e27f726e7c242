#include "runtime/cgroup.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base.h"

enum { PATH_ROOM = 4096 };

static FILE *open_in(const char *folder, const char *name) {
    char path[PATH_ROOM];
    return snprintf(path, sizeof path, "%s/%s", folder, name) < PATH_ROOM ? fopen(path, "re")
                                                                          : NULL;
}

/* Leaves alone a number that is not there, as when the file says "max". */
static void read_numbers(const char *folder, const char *name, int64_t *first, int64_t *second) {
    FILE *file = open_in(folder, name);
    if (!file) return;
    if (fscanf(file, "%" SCNd64, first) == 1 && second && fscanf(file, "%" SCNd64, second) != 1)
        *second = 0;
    fclose(file);
}

static int64_t cores_in(const char *folder) {
    int64_t quota = 0, period = 0;
    read_numbers(folder, "cpu.max", &quota, &period);
    read_numbers(folder, "cpu.cfs_quota_us", &quota, NULL);
    read_numbers(folder, "cpu.cfs_period_us", &period, NULL);
    return quota > 0 && period > 0 ? ceil_div(quota, period) : INT64_MAX;
}

static bool lists_cpu(const char *names) {
    for (const char *at = names; (at = strstr(at, "cpu")); at++)
        if ((at == names || at[-1] == ',') && (!at[3] || at[3] == ',')) return true;
    return false;
}

/* The least quota from `group` up to the top of each mount that shows its hierarchy. */
static int64_t cores_above(const char *root, const char *group, bool unified) {
    FILE *mounts = open_in(root, "proc/self/mountinfo");
    int64_t cores = INT64_MAX;
    char *line = NULL;
    for (size_t room = 0; mounts && getline(&line, &room, mounts) > 0;) {
        char shown[1024], place[1024], type[16], options[256], folder[PATH_ROOM];
        const char *tail = strstr(line, " - ");
        if (!tail || sscanf(line, "%*s %*s %*s %1023s %1023s", shown, place) != 2 ||
            sscanf(tail, " - %15s %*s %255s", type, options) != 2)
            continue;
        if (unified ? strcmp(type, "cgroup2") : strcmp(type, "cgroup") || !lists_cpu(options))
            continue;
        /* A container's mount may start at its own group rather than at the hierarchy's top. */
        const size_t hidden = strcmp(shown, "/") ? strlen(shown) : 0;
        const char *below = strncmp(group, shown, hidden) ? "" : group + hidden;
        if (snprintf(folder, sizeof folder, "%s%s%s/", root, place, below) >= PATH_ROOM) continue;
        const char *top = folder + strlen(root) + strlen(place);
        for (char *end; (end = strrchr(folder, '/')) && end >= top;) {
            *end = 0;
            cores = min64(cores, cores_in(folder));
        }
    }
    free(line);
    if (mounts) fclose(mounts);
    return cores;
}

int64_t cgroup_cores(const char *root) {
    FILE *groups = open_in(root, "proc/self/cgroup");
    int64_t cores = INT64_MAX;
    char *line = NULL;
    /* Each line is "number:controllers:path", and version 2 names no controller. */
    for (size_t room = 0; groups && getline(&line, &room, groups) > 0;) {
        char *rest = line;
        strsep(&rest, ":");
        const char *controllers = strsep(&rest, ":"), *group = strsep(&rest, "\n");
        if (group && (!*controllers || lists_cpu(controllers)))
            cores = min64(cores, cores_above(root, group, !*controllers));
    }
    free(line);
    if (groups) fclose(groups);
    return cores;
}
