/* The tiles that a mainloop offers, which of them fit, and which to take. */
#pragma once

#include "codegen/fuse/epilogue.h"
#include "codegen/product/mainloop.h"

typedef struct Tiling {
    Config config;
    int blocks; // of 64 rows, in one warpgroup
    int threads, shared_bytes;
    int slots, staging_bytes; // for each warp
    int borrowed_slots;       // further ones, in a stage that the mainloop lends
    int late_patches;         // whose inputs must wait for a slot
    bool is_rolled;           // the loop over patches
    double efficiency;        // the share of the tensor cores' peak that its mainloop reaches
} Tiling;

enum { SIZE_OF_BATCHES, SIZE_OF_M, SIZE_OF_N, SIZE_OF_STEPS, PRODUCT_SIZES };

/* All that the choice depends on, apart from the sizes. */
typedef struct TileMenu {
    LIST(Tiling) tilings;
    Mainloop mainloop;
    int processors, epilogue_cost, row_reductions;
    int split_k;     // 0 to choose
    double reuse[2]; // see product_reuse
    Size sizes[PRODUCT_SIZES];
    int slot_bytes; // of the fused epilogue, even if parallel split-K replaces it
    int chosen;
} TileMenu;

typedef struct TileChoice {
    int tiling, split_k;
} TileChoice;

/* Refuses options that are impossible whatever the program. */
void options_validate(Scope *scope, const evt_options *options);

/* Bit w is set if the options allow a tile 64 w columns wide. Refuses them if they allow none. */
unsigned tile_widths(const Lowering *lowering, const Mainloop *mainloop);

/* The tilings worth considering under the options, or a refusal. */
TileMenu *tile_menu(Lowering *lowering, const Mainloop *mainloop, const Fusion *fusion, const Epilogue *epilogue,
                    bool awkward_pitch);

/* Lists every configuration that can be asked for in the plan's alternatives. */
void tile_list_alternatives(Lowering *lowering, const Mainloop *mainloop);

/* The same tile with room for another epilogue. */
Tiling tiling_refit(const Lowering *lowering, const Mainloop *mainloop, const Tiling *tiling, const Fusion *fusion,
                    const Epilogue *epilogue);

/* The fastest by a model of waves, memory traffic and the epilogue's cost. `steps` has the value of each of the
 * plan's size steps, or is NULL for the problem that was planned. */
TileChoice tile_choose(const TileMenu *menu, const int64_t *steps);
