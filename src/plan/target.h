/* The GPUs that evtc generates code for. */
#pragma once

#include "support/scope.h"

enum { ARCH_OLDEST = 75, ARCH_HOPPER = 90 };

typedef struct Target {
    int arch;         // 80 for sm_80; 90 is sm_90a
    int processors;   // guides the choice of tiles only: a launch sizes its grid for the device in hand
    int shared_bytes; // for one block
} Target;

enum { MOST_CLUSTER_BLOCKS = 8, SURVEYED_PROCESSORS = 132 };

/* How many clusters of that size run at once on so many multiprocessors.
 * A cluster must lie within one group of them,
 * and the groups differ in size, so the figures above two are those that were measured on an H100. */
static inline int clusters_on_surveyed(int blocks) {
    static const int counts[MOST_CLUSTER_BLOCKS + 1] = {0, 132, 66, 39, 30, 22, 17, 15, 15};
    return counts[blocks];
}

static inline int clusters_at_once(int processors, int blocks) {
    int count = processors * clusters_on_surveyed(blocks) / SURVEYED_PROCESSORS;
    return count ? count : 1;
}

static inline int processors_in_clusters(int processors, int blocks) {
    return blocks > 2 ? clusters_at_once(processors, blocks) * blocks : processors;
}

/* What is left of them if so many are to be spared. A cluster needs two. */
static inline int processors_left(int processors, int spared) {
    return !spared ? processors : processors - spared > 2 ? processors - spared : 2;
}

/* A typical GPU of that architecture. Fails for one that is unknown or too old. */
Target target_for_arch(Scope *scope, int arch);

/* "sm_80", "sm_90a" */
const char *target_arch_name(Scope *scope, int arch);

/* In one multiprocessor's shared memory, which keeps a kilobyte for each. */
static inline int target_blocks_that_fit(Target target, int shared_bytes) {
    return (target.shared_bytes + 1024) / (shared_bytes + 1024);
}
