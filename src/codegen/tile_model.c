/* Estimates a product's time, in clocks of an H100, from rates fitted to its timings. */
#include "codegen/tiling.h"

#include <math.h>

static const double MEMORY_BYTES_PER_CLOCK = 1800, BYTES_PER_CLOCK_AND_PROCESSOR = 40;
static const double SECOND_LAUNCH_CLOCKS = 5000, SLICE_BYTES_PER_CLOCK = 2000;
enum { SLICE_STORE_COST = 12, FEWEST_STEPS_IN_A_SLICE = 4 };

/* ceil and fmax are library calls unless the compiler may assume a newer processor, and this runs at launch. */
static int64_t divide_up(int64_t size, int64_t by) { return (size + by - 1) / by; }
static double larger(double a, double b) { return a > b ? a : b; }
static double smaller(double a, double b) { return a < b ? a : b; }

static double estimate_clocks(const TileMenu *menu, const Tiling *tiling, const int64_t *sizes, int64_t tiles,
                              int slices) {
    double area = tiling->config.tile[0] * tiling->config.tile[1], items = (double)tiles * slices;
    double waves = (double)divide_up((int64_t)smaller(items, 0x1p60), menu->processors);
    double steps = (double)divide_up(sizes[SIZE_OF_STEPS], slices);
    double multiplying = steps * area / 32 * (menu->mainloop.multiply == MULTIPLY_SPLIT ? 3 : 1) / tiling->efficiency;
    double visiting = area / 128 * (slices > 1 ? SLICE_STORE_COST : menu->epilogue_cost);
    double computing = waves * (multiplying + visiting);
    if (tiling->config.schedule == EVT_SCHEDULE_PINGPONG) {
        double alone = 1.5 * visiting; // one warpgroup cannot fill the issue slots
        computing = waves * larger(multiplying + 0.4 * visiting, (multiplying + alone) / 2) + alone;
    }

    double batches = (double)sizes[SIZE_OF_BATCHES], m = (double)sizes[SIZE_OF_M], n = (double)sizes[SIZE_OF_N];
    double operand_bytes = batches * (m + n) * (double)sizes[SIZE_OF_STEPS] * STEP_BYTES / menu->reuse;
    double loading = operand_bytes /
                     smaller(MEMORY_BYTES_PER_CLOCK, smaller(items, menu->processors) * BYTES_PER_CLOCK_AND_PROCESSOR);
    double clocks = larger(computing, loading) + 0.15 * smaller(computing, loading); // they overlap imperfectly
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
        double to_fill = smaller(menu->processors / (double)tiles, depth / FEWEST_STEPS_IN_A_SLICE);
        int splits[] = {menu->split_k ? (int)smaller(menu->split_k, depth) : 1, menu->split_k ? 1 : (int)to_fill};
        for (int j = 0; j < (splits[1] > 1 ? 2 : 1); j++) {
            double clocks = estimate_clocks(menu, tiling, sizes, tiles, splits[j]);
            if (clocks < best_clocks) {
                best = (TileChoice){i, splits[j]};
                best_clocks = clocks;
            }
        }
    }
    return best;
}
