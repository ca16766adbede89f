/* Estimates a product's time, in clocks of an H100, from rates fitted to its timings. */
#include "codegen/product/tiling.h"

#include <math.h>

static const double MEMORY_BYTES_PER_CLOCK = 1620, SLICE_BYTES_PER_CLOCK = 1500, SECOND_LAUNCH_CLOCKS = 5100;
static const double STEP_CLOCKS = 114, CLOCKS_PER_ROW_LOADED = 1.07, TILE_CLOCKS = 860, LATE_PATCH_CLOCKS = 1000;
static const double ROW_REDUCTION_CLOCKS = 300; // for each block of 64 rows
static const double HIDDEN_STEPS = 1.2;         // of an epilogue's time, by cooperative consumers that take turns
static const double LOAD_LATENCY_CLOCKS = 1100;
enum { SLICE_STORE_COST = 8, FEWEST_STEPS_IN_A_SLICE = 4 };

/* ceil and fmax are library calls unless the compiler may assume a newer processor, and this runs at launch. */
static int64_t divide_up(int64_t size, int64_t by) { return (size + by - 1) / by; }
static double larger(double a, double b) { return a > b ? a : b; }
static double smaller(double a, double b) { return a < b ? a : b; }

static double estimate_clocks(const TileMenu *menu, const Tiling *tiling, const int64_t *sizes, int64_t tiles,
                              int slices) {
    double batches = (double)sizes[SIZE_OF_BATCHES], m = (double)sizes[SIZE_OF_M], n = (double)sizes[SIZE_OF_N];
    const int *tile = tiling->config.tile;
    double area = tile[0] * tile[1], items = (double)tiles * slices;
    double waves = (double)divide_up((int64_t)smaller(items, 0x1p60), menu->processors);
    // A small tile's wgmma falls short of the peak only as far as other blocks compete with it for L2.
    double crowding = menu->rules->is_persistent ? smaller(items / menu->processors, 1) : 1;
    const Arithmetic *arithmetic = &menu->arithmetic;
    double peak = area / 32 * (arithmetic->multiply == MULTIPLY_SPLIT ? 3 : 1);
    if (arithmetic->used_columns && tile[1] == 64)
        peak *= arithmetic->used_columns / 64.0;
    else if (arithmetic->used_rows && tile[0] == 64)
        peak *= arithmetic->used_rows / 64.0;
    double on_tensor_cores = peak * (1 + (1 / tiling->efficiency - 1) * crowding);
    double feeding = STEP_CLOCKS + CLOCKS_PER_ROW_LOADED * (smaller(m, tile[0]) + smaller(n, tile[1]));
    double steps = (double)divide_up(sizes[SIZE_OF_STEPS], slices);
    double multiplying = steps * larger(on_tensor_cores, feeding);
    double visiting = TILE_CLOCKS + area / 128 * (slices > 1 ? SLICE_STORE_COST : menu->epilogue_cost);
    visiting += menu->row_reductions * tiling->blocks * ROW_REDUCTION_CLOCKS;
    bool takes_turns = menu->rules->is_persistent && !menu->arithmetic.promotes && steps > tiling->config.stages;
    int late_patches = tiling->late_patches + (steps > tiling->config.stages ? 0 : tiling->borrowed_slots);
    double waiting = slices > 1 ? 0 : late_patches * LATE_PATCH_CLOCKS;
    double exposed = visiting + waiting / 2; // the other warpgroup works meanwhile
    double computing = waves * (multiplying + larger(exposed - (takes_turns ? HIDDEN_STEPS * peak : 0), 0));
    if (tiling->config.schedule == EVT_SCHEDULE_PINGPONG) {
        double alone = 1.5 * visiting + waiting; // one warpgroup cannot fill the issue slots
        computing = waves * larger(multiplying + 0.4 * visiting, (multiplying + alone) / 2) + alone;
    }
    if (tiling->residency) { // blocks that share a multiprocessor fill each other's waits
        double wait = LOAD_LATENCY_CLOCKS / (arithmetic->holds_loads ? 1 : tiling->config.stages - 1);
        double alone = LOAD_LATENCY_CLOCKS + larger(multiplying, steps * wait) + visiting;
        double overlapped = tiling->residency > 1 && waves > 1 ? smaller(multiplying, visiting) * waves / 2 : 0;
        computing = larger(computing - overlapped, (double)divide_up((int64_t)waves, tiling->residency) * alone);
    }

    double loading = batches * (m / menu->reuse[0] + n / menu->reuse[1]) * (double)sizes[SIZE_OF_STEPS] * STEP_BYTES /
                     MEMORY_BYTES_PER_CLOCK;
    double clocks = larger(computing, loading) + 0.14 * smaller(computing, loading); // they overlap imperfectly
    if (slices > 1)
        clocks += SECOND_LAUNCH_CLOCKS +
                  batches * m * n * (8.0 * slices / SLICE_BYTES_PER_CLOCK + menu->epilogue_cost / 8192.0);
    return clocks;
}

TileChoice tile_choose(const TileMenu *menu, const int64_t *steps) {
    int64_t sizes[PRODUCT_SIZES];
    for (int i = 0; i < PRODUCT_SIZES; i++)
        sizes[i] = steps ? steps[menu->sizes[i]->step] : menu->sizes[i]->value;
    TileChoice best = {0, 1};
    double best_clocks = INFINITY, depth = (double)sizes[SIZE_OF_STEPS];
    for (int i = 0; i < menu->tilings.count; i++) {
        const Tiling *tiling = &menu->tilings.items[i];
        const Config *config = &tiling->config;
        int64_t tiles = divide_up(sizes[SIZE_OF_M], (int64_t)config->tile[0] * config->cluster) * config->cluster *
                        divide_up(sizes[SIZE_OF_N], config->tile[1]) * sizes[SIZE_OF_BATCHES];
        double to_fill = menu->processors / (double)tiles, most = menu->split_k ? 1 : depth / FEWEST_STEPS_IN_A_SLICE;
        int splits[] = {menu->split_k ? (int)smaller(menu->split_k, depth) : 1, (int)smaller(to_fill, most),
                        (int)smaller(to_fill * tiling->residency, most)};
        for (int j = 0; j < COUNT_OF(splits); j++) {
            if (j && splits[j] <= 1)
                continue;
            double clocks = estimate_clocks(menu, tiling, sizes, tiles, splits[j]);
            if (clocks < best_clocks) {
                best = (TileChoice){i, splits[j]};
                best_clocks = clocks;
            }
        }
    }
    return best;
}
