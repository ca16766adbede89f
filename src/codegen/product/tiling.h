/* The tiles that a mainloop offers, which of them fit, and which to take. */
#pragma once

#include "codegen/fuse/epilogue.h"
#include "codegen/product/arithmetic.h"

typedef struct Tiling {
    Config config;
    int blocks;           // of 64 rows, in one warpgroup
    bool is_side_by_side; // as its rules say
    int threads, shared_bytes;
    int ring_bytes;           // of those, what a persistent mainloop's stages take
    int resident_blocks;      // that registers must leave room for, if more than one
    int residency;            // about how many blocks share a multiprocessor, if they are not persistent
    int slots, staging_bytes; // for each warp
    int borrowed_slots;       // further ones, in a stage that the mainloop lends
    int exchange_bytes;       // for each warp, where rows span a cluster
    int late_patches;         // whose inputs must wait for a slot
    int used_columns;         // if fewer than a patch has
    int footprint;            // pixels across a patch, if its rows are a rectangle of them
    int needs;                // of FOR_SOME_SIZES, what must hold for it to be considered
    bool sums_in_cluster;     // if k is split
    bool is_rolled;           // the loop over patches
    bool may_spill;           // its accumulators leave the epilogue too few registers
    double efficiency;        // the share of the tensor cores' peak that a persistent mainloop reaches
} Tiling;

/* Of one warpgroup. */
static inline int tiling_columns(const Tiling *tiling) { return tiling->config.tile[1] >> tiling->is_side_by_side; }

static inline bool tiling_holds_sums(const Tiling *tiling) {
    return tiling->ring_bytes >= 4 * tiling->config.tile[0] * tiling->config.tile[1];
}

/* The visitor takes 64 rows at least, and stops short of that only at the product's end or a group's. */
static inline bool tile_takes_rows(int tile_rows, Raggedness ragged, int64_t rows) {
    return tile_rows >= 64 || ragged || rows <= tile_rows;
}

static inline bool sums_in_kernel(evt_split_mode mode) { return mode == EVT_SPLIT_SERIAL || mode == EVT_SPLIT_CLUSTER; }

enum { MOST_SLOTS = 4 };
enum { SMALL_AREA = 128 * 128, LARGE_AREA = 128 * 256 };
enum { WAVES_IN_STEP = 16 };  // after which the blocks have drifted apart
enum { CONTROL_BYTES = 512 }; // of barriers and flags

/* When a tile is considered without being asked for. Few are, so that a sweep over sizes compiles few kernels. */
enum { FOR_PLAIN = 1, FOR_PROMOTED = 2, FOR_BOTH = 3, FOR_ROW_REDUCTIONS = 4, FOR_SLOW_LOADS = 8, FOR_FEW_ROWS = 16 };
enum { FOR_FEW_COLUMNS = 32, FOR_SCALED = 64, FOR_MANY_REGISTERS = 128 };
enum { FOR_SOME_SIZES = FOR_SLOW_LOADS | FOR_FEW_ROWS | FOR_FEW_COLUMNS };

/* What slows TMA down. */
typedef struct Loads {
    Size pitches[2];   // in bytes, of A's lines and B's
    Size ragged_steps; // that it must fill with zeros
} Loads;

typedef struct TileShape {
    int m, n;
    evt_schedule schedule;
    double efficiency;
    int usual;
} TileShape;

typedef struct Tiler {
    Lowering *lowering;
    const struct TileRules *rules;
    const Arithmetic *arithmetic;
    const Fusion *fusion; // NULL until it is found
} Tiler;

struct TileMenu;

/* `sizes` are the menu's, and `tiles` counts those of one slice. */
typedef double TileEstimate(const struct TileMenu *menu, const Tiling *tiling, const int64_t *sizes, int64_t tiles,
                            int slices);

/* What a mainloop tells the tiler. */
typedef struct TileRules {
    const char *name;
    const TileShape *shapes; // up to one of zeros
    int most_cluster;
    int registers;    // that a thread has for accumulators and the epilogue
    int fewest_steps; // in a slice of k; 0 if it does not split k
    bool is_persistent;
    bool is_side_by_side;      // two warpgroups share a tile's columns, and not its rows
    bool prefers_cluster_sums; // to a second kernel, for split-K
    bool prices_spills;        // in its estimate, so that such a tile stays on offer
    bool trades_stages;        // for slots, where the epilogue needs them more

    /* Given the shape, and the stages if they are asked for, sets the rest but for the staging. Returns the registers
     * that it needs beside the accumulators. */
    int (*fit)(const Tiler *tiler, int slot_bytes, Tiling *tiling);
    TileEstimate *estimate;
} TileRules;

static inline int at_most(int value, int limit) { return value < limit ? value : limit; }

static inline int stage_bytes_of(const Arithmetic *arithmetic, const Config *config) {
    return arithmetic->planes * (config->tile[0] + config->tile[1]) * STEP_BYTES;
}

enum {
    SIZE_OF_BATCHES,
    SIZE_OF_M,
    SIZE_OF_N,
    SIZE_OF_STEPS,
    SIZE_OF_RAGGED_STEPS,
    SIZE_OF_A_PITCH,
    SIZE_OF_B_PITCH,
    PRODUCT_SIZES
};

/* All that the choice depends on, apart from the sizes. */
typedef struct TileMenu {
    LIST(Tiling) tilings;
    const TileRules *rules;
    Arithmetic arithmetic;
    int processors, epilogue_cost, row_reductions;
    int split_k; // 0 to choose
    bool drifts; // its blocks wait for scattered loads or scales, and so fall out of step with their neighbours
    bool is_convolution;
    bool has_rival;   // its tiles must hold whole rows, which a kernel of rows might finish sooner
    bool defers_rows; // it is that rival
    double reuse[2];  // see product_reuse
    Size sizes[PRODUCT_SIZES];
    int slot_bytes; // of the fused epilogue, even if parallel split-K replaces it
    int chosen;
    Raggedness ragged; // the sizes are then those of equal groups
} TileMenu;

typedef struct TileChoice {
    int tiling, split_k;
    double clocks;
} TileChoice;

/* How slices of k are to be added, if there are several. */
evt_split_mode tile_split_mode(const Tiler *tiler, int tile_rows);

/* Bit w is set if the options allow a tile 64 w columns wide. Refuses them if they allow none. */
unsigned tile_widths(const Tiler *tiler);

/* Whether any tile of those widths fits the GPU, for a mainloop that can leave the product to another. */
bool tile_has_room(const Tiler *tiler, unsigned widths, int slot_bytes);

/* The tilings worth considering under the options, or a refusal. */
TileMenu *tile_menu(const Tiler *tiler, const Fusion *fusion, const Epilogue *epilogue, Loads loads);

/* Lists every configuration of the mainloop that can be asked for in the plan's alternatives. */
void tile_list_alternatives(const Tiler *tiler);

bool tiling_should_roll(const Tiling *tiling, const Epilogue *epilogue);

/* The same tile with room for another epilogue. */
Tiling tiling_refit(const Tiler *tiler, const Tiling *tiling, const Fusion *fusion, const Epilogue *epilogue);

/* The fastest by a model of waves, memory traffic and the epilogue's cost. `steps` has the value of each of the
 * plan's size steps, or is NULL for the problem that was planned. */
TileChoice tile_choose(const TileMenu *menu, const int64_t *steps);
