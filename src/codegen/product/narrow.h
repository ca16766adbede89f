/* The narrow mainloop, for a convolution whose whole filter fits in shared memory. It takes the operands and the
 * visitor of a ping-pong tile, so it can give way to that until the last step of planning. kernels/operands/runs.cuh
 * explains the terms. */
#pragma once

#include "codegen/product/kernel.h"

typedef struct Narrow {
    bool is_stem;
    int width; // of a tile
    int runs, stage_runs, run_units, unit_bytes, run_swizzle;
    int window_step, tap_distance, taps, tap_steps, tap_bytes, slab_row_bytes;
    Size line_units, line_gap;
} Narrow;

/* If the product suits and the options allow, sets its mainloop's `narrow`, and leaves the options only that tile. */
void narrow_propose(Lowering *lowering, ProductKernel *product);

/* Shares out shared memory beside the final epilogue, or else withdraws the proposal. */
void narrow_settle(Lowering *lowering, ProductKernel *product);

/* Changes an operand's map from what the ordinary mainloop reads to runs or slabs. */
void narrow_adapt_map(const Lowering *lowering, const Narrow *narrow, const Operand *operand, TensorMapRecipe *map);

/* Its members of Config. */
void narrow_write_config(Text *text, const Narrow *narrow);
