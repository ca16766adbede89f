/* How each of the visitor's tensors travels, and in which sweep over the accumulators each thing happens. */
#pragma once

#include "codegen/fuse/fusion.h"

enum { PATCH_ROWS = 16, PATCH_COLUMNS = 64 };

typedef enum Route {
    ROUTE_TMA,     // in either direction
    ROUTE_VECTORS, // stores by computed addresses, as in staging.cuh's Spread
    ROUTE_ALONG,
    ROUTE_DOWN,
    ROUTE_UNIFORM, // loads: one value for a tile
    ROUTE_ROW,
    ROUTE_COLUMN,
    ROUTE_DIRECT, // element by element
    ROUTE_PAIRS,  // two columns at a time
    ROUTE_QUADS,  // random numbers, four to a draw
} Route;

/* A tensor map whose coordinates are digits of the batch, the row and the column. */
typedef struct Boxes {
    TensorMapRecipe map;
    const Index *coordinates[3];
    int span;     // of a patch's columns, how many are adjacent in the tensor
    bool repeats; // each span has the same elements
} Boxes;

typedef struct PatchStore {
    const Store *ways[2]; // two if their elements alternate in memory
    int way_count, vector_bytes, sweep;
    Route route;
    Boxes boxes;
} PatchStore;

typedef struct Fetch {
    const Expr *expr; // a load, or random numbers
    Route route;
    Boxes boxes;
    int slot_offset;
} Fetch;

typedef struct Epilogue {
    LIST(PatchStore) stores;
    LIST(Fetch) fetches;
    LIST(const KernelReduction *) reductions;
    ExprList ranges; // the windows of the stores and reductions. A patch skips the work of those that it is not in
    int last_sweep;
    int input_sweep;             // that reads the staged inputs
    ExprList carried;            // from that sweep to later ones, in place of the accumulators; sorted
    int input_bytes, slot_bytes; // of one patch in a warp's staging buffer
    bool uses_tma;
    bool may_roll; // see place.cuh
    int cost;      // about how many instructions for each accumulator, loads and stores included
    int registers; // about how many it needs beside the accumulators
} Epilogue;

Epilogue epilogue_route(Lowering *lowering, const Fusion *fusion, bool has_tma);

int epilogue_sweep_of(const Epilogue *epilogue, const KernelReduction *reduction);

/* What that sweep computes for each element. */
ExprList epilogue_sweep_exprs(Scope *scope, const Epilogue *epilogue, int sweep);

/* The roots and what they depend on in that sweep, where a carried value depends on nothing. */
ExprList epilogue_reachable(Scope *scope, const Epilogue *epilogue, int sweep, ExprList roots);

/* What a store computes: a cast to the stored type is left to the store itself, which rounds alike. */
const Expr *store_source(const Store *store);

/* The same, unless the cast itself is carried. */
const Expr *epilogue_source(const Epilogue *epilogue, const Store *store);

/* "D is stored by TMA" and the like. */
void epilogue_describe(Lowering *lowering, const Epilogue *epilogue);
