/* The kernels that compute a DAG, and all that is needed to launch them. */
#pragma once

#include "ir/accuracy.h"
#include "ir/repacking.h"
#include "plan/launch_data.h"
#include "plan/target.h"
#include "support/embedded.h"

/* The files of kernels/, which generated source includes by these paths. */
extern const EmbeddedFile kernel_files[];

/* The choices that the options can override. */
typedef struct Config {
    int tile[3]; // m, n, k
    int stages;
    evt_schedule schedule;
    int cluster;
    int split_k;
    evt_split_mode split_k_mode;
    const char *mainloop; // NULL if there is no product to compute
    int cluster_n;        // `cluster` counts the blocks along m. 0 is 1, and is not spelled out
} Config;

static inline int config_cluster_n(const Config *config) { return config->cluster_n ? config->cluster_n : 1; }
static inline int config_cluster_blocks(const Config *config) { return config->cluster * config_cluster_n(config); }

typedef struct KernelReport {
    const char *name;    // its entry point in the source
    const char *purpose; // "product and epilogue", "prepares B: its rows are not 16-byte aligned"
    int threads, shared_bytes;
    int64_t blocks;
} KernelReport;

typedef struct Plan {
    const Dag *dag; // optimised
    Target target;  // less the spare processors
    int spare_processors;
    const char *source; // every kernel; includes kernel_files
    LaunchData launch;
    ErrorModel errors;
    Config config;
    LIST(Config) alternatives;  // every possible tile, schedule and cluster of its mainloop, the chosen one too
    LIST(KernelReport) kernels; // in launch order
    LIST(const char *) notes;   // what was not fused and why; how each tensor is loaded or stored
    int64_t workspace_bytes, kept_bytes; // the latter are part of the former
    int64_t bytes_moved;                 // each kernel's tensors, once each
    int64_t bytes_outside;               // of those, what other kernels than the product's move
    int epilogue_cost;                   // about how many instructions for each accumulator
    double flops;
    bool has_streams;             // its mainloop reads the right operand in a layout of its own
    Repackings repackable;        // the prepared inputs that could be those streams. Holds only for ones that are dense
    const struct TileMenu *menu;  // what the configuration was chosen from
    const struct TileMenu *rival; // NULL, or that of another way to fuse, which was found slower
} Plan;

/* The source with the files that it includes written out in place. */
const char *plan_standalone_source(Scope *scope, const Plan *plan);
