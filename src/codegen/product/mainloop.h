/* What a mainloop is to the planner: a row of plan/mainloops.def, which proposes, fits and declares a product's kernel.
 */
#pragma once

#include "codegen/product/operands.h"
#include "codegen/product/tiling.h"

/* Where an operand's scales lie, for a batch and a row or column. */
typedef struct ScaleLines {
    const Expr *first;  // a load of the first block's; NULL if it has none
    const Expr *exists; // NULL, or else they are NaN unless this holds
    Size stride;
} ScaleLines;

typedef struct ProductKernel {
    const struct Mainloop *mainloop;
    bool is_asked_for; // or else its mainloop also refuses what a later row runs faster
    Arithmetic arithmetic;
    unsigned widths;               // bit w: it may take a tile of 64 w columns
    int least_across, most_across; // see Widths
    int part_granule;              // likewise
    Fusion fusion;
    Epilogue epilogue;
    Operand operands[2];
    ScaleLines scales[2];
    Gather offsets;           // of a ragged product; their extent is that of what they divide
    ExprList in_loop;         // what the mainloop computes itself, and so may load for
    GeneralKernelList before; // prepare the operands and the workspace
    Tiling tiling;
    Size slices, steps;                  // steps of k in each slice
    const Buffer *slice_sums, *arrivals; // for serial split-K
    bool stores_sums;                    // in slices, by itself, so that it has no visitor
    void *own;                           // what only its mainloop reads
} ProductKernel;

/* Why a mainloop does not run a product; it does if there is no reason. */
typedef struct Refusal {
    const char *reason;
    bool is_notable; // users would expect it to run, so `explain` tells them
} Refusal;

/* A kernel's launch, and the members of its Config that only its mainloop reads. */
typedef struct Declaration {
    KernelShape shape;
    Text config;
} Declaration;

typedef struct Mainloop {
    const char *headers[2];  // of kernels/, with spaces between them: for a GEMM, and for a convolution
    const char *entry;       // the function there
    const char *policies[2]; // how it finds the operands, if that and a walk are further template arguments
    bool has_tma;            // on Hopper, the visitor may use it
    const TileRules *tiles;  // if it chooses from a menu

    /* Sets the lowering's view, the arithmetic and the widths. */
    Refusal (*propose)(Lowering *lowering, ProductKernel *product);

    /* Given the fusion: sets the operands, the tiling and the slices, and has the fusion store its partial results. */
    Refusal (*fit)(Lowering *lowering, ProductKernel *product);

    /* Given the final epilogue: shares out shared memory. */
    Refusal (*settle)(Lowering *lowering, ProductKernel *product);

    /* Declares its parameters, and completes the declaration. */
    void (*declare)(Writer *writer, const ProductKernel *product, Declaration *declaration);
} Mainloop;

#define MAINLOOP(file, name) extern const Mainloop file##_mainloop;
#include "plan/mainloops.def"
#undef MAINLOOP

/* For a product with k = 0. It is in no table, since nothing else can be asked for there. */
extern const Mainloop empty_mainloop;

/* Whether the options name a tile or its like, which only the mainloops with menus understand. */
static inline bool options_describe_tile(const evt_options *options) {
    return options->tile[0] || options->tile[1] || options->tile[2] || options->stages || options->schedule ||
           options->cluster || options->cluster_n || options->split_k_mode == EVT_SPLIT_CLUSTER;
}

static inline bool options_ask_for_cluster(const evt_options *options) {
    return options->cluster > 1 || options->cluster_n > 1 || options->split_k_mode == EVT_SPLIT_CLUSTER;
}
