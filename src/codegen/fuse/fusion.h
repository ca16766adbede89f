/* Decides what the product's kernel computes and stores. General kernels do the rest. */
#pragma once

#include "codegen/fuse/pieces.h"

enum { ALL_WIDTHS = 0x1E };

/* An epilogue is unrolled up to 192 times, so past these it compiles slowly and runs out of registers. */
enum { BUDGET_INSTRUCTIONS = 150, BUDGET_STORES = 8, BUDGET_LOADS = 16, BUDGET_REDUCTIONS = 8 };

typedef struct Fusion {
    Parts parts;
    unsigned widths; // as in Fuser
    const Expr *batch, *row, *column;
    ExprList row_tests;
    StoreList stores; // outputs, and values that general kernels go on from
    LIST(Partial) partials;
    bool *is_written; // by the lowering's write
    LIST(const char *) cuts;
    const Expr *row_group, *column_tile; // once partials are stored
    bool splits_patches;                 // it would store blocks that are not whole patches, so it is of no use
    int cost;            // about how many instructions it spends on each accumulator, apart from loads and stores
    int exchanged_bytes; // the largest state that the blocks of a cluster exchange, or 0
} Fusion;

/* Fuses all that tiles of these widths can, within the epilogue's budget; or nothing, if the options say so. */
Fusion fusion_find(Lowering *lowering, Widths widths);

/* For parallel split-K: each slice only stores its sums. */
Fusion fusion_of_slices(Lowering *lowering, Size slices);

/* All that the kernel computes. */
ExprList fusion_exprs(Lowering *lowering, const Fusion *fusion);

/* budget.c: sets the cost, and says why the epilogue is over its budget, if it is. */
const char *fusion_measure(Lowering *lowering, Fusion *fusion);

/* Whether one patch may lie in both; NULL stands for all columns. An estimate, which records no guard. */
bool windows_meet(const Expr *left, const Expr *right);

/* Adds the stores of partial reductions, one for each warpgroup's rows and each tile's columns. */
void fusion_store_partials(Lowering *lowering, Fusion *fusion, Size row_groups, int tile_columns);

/* fusion_stores.c: adds the stores of the fused outputs, and of what general kernels go on from. */
void fusion_add_stores(Fuser *fuser, Fusion *fusion);
