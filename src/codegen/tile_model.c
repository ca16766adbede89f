/* Estimates a product's time, in clocks of an H100, from rates fitted to its timings. */
#include "codegen/tiling.h"

#include <math.h>

static const double MEMORY_BYTES_PER_CLOCK = 1800, BYTES_PER_CLOCK_AND_PROCESSOR = 40;
static const double SECOND_LAUNCH_CLOCKS = 5000, SLICE_BYTES_PER_CLOCK = 2000;
enum { SLICE_STORE_COST = 12, FEWEST_STEPS_IN_A_SLICE = 4 };

static double tile_count(const Tiling *tiling, ProductSizes sizes) {
    const Config *config = &tiling->config;
    return ceil((double)sizes.m / (config->tile[0] * config->cluster)) * config->cluster *
           ceil((double)sizes.n / config->tile[1]) * (double)sizes.batches;
}

static double estimate_clocks(const TileMenu *menu, const Tiling *tiling, ProductSizes sizes, int slices) {
    const Mainloop *mainloop = &menu->mainloop;
    double area = tiling->config.tile[0] * tiling->config.tile[1], items = tile_count(tiling, sizes) * slices;
    double waves = ceil(items / menu->processors), steps = ceil(ceil((double)sizes.k / mainloop->step) / slices);
    double multiplying = steps * area / 32 * (mainloop->multiply == MULTIPLY_SPLIT ? 3 : 1) / tiling->efficiency;
    double visiting = area / 128 * (slices > 1 ? SLICE_STORE_COST : menu->epilogue_cost);
    double computing = waves * (multiplying + visiting);
    if (tiling->config.schedule == EVT_SCHEDULE_PINGPONG) {
        double alone = 1.5 * visiting; // one warpgroup cannot fill the issue slots
        computing = waves * fmax(multiplying + 0.4 * visiting, (multiplying + alone) / 2) + alone;
    }

    double operand_bytes =
        (double)(sizes.m + sizes.n) * (double)sizes.k * (double)sizes.batches * STEP_BYTES / mainloop->step;
    double loading =
        operand_bytes / fmin(MEMORY_BYTES_PER_CLOCK, fmin(items, menu->processors) * BYTES_PER_CLOCK_AND_PROCESSOR);
    double clocks = fmax(computing, loading) + 0.15 * fmin(computing, loading); // they overlap imperfectly
    if (slices > 1) {
        double elements = (double)sizes.m * (double)sizes.n * (double)sizes.batches;
        clocks +=
            SECOND_LAUNCH_CLOCKS + elements * (8.0 * slices / SLICE_BYTES_PER_CLOCK + menu->epilogue_cost / 8192.0);
    }
    return clocks;
}

TileChoice tile_choose(const TileMenu *menu, ProductSizes sizes) {
    TileChoice best = {0, 1};
    double best_clocks = INFINITY, steps = ceil((double)sizes.k / menu->mainloop.step);
    for (int i = 0; i < menu->tilings.count; i++) {
        const Tiling *tiling = &menu->tilings.items[i];
        double to_fill = fmin(menu->processors / tile_count(tiling, sizes), steps / FEWEST_STEPS_IN_A_SLICE);
        int splits[] = {menu->split_k ? (int)fmin(menu->split_k, steps) : 1, menu->split_k ? 1 : (int)to_fill};
        for (int j = 0; j < (splits[1] > 1 ? 2 : 1); j++) {
            double clocks = estimate_clocks(menu, tiling, sizes, splits[j]);
            if (clocks < best_clocks) {
                best = (TileChoice){i, splits[j]};
                best_clocks = clocks;
            }
        }
    }
    return best;
}
