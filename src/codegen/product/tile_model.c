#include "codegen/product/tile_model.h"

#include <math.h>

static const double MEMORY_BYTES_PER_CLOCK = 1620, SLICE_BYTES_PER_CLOCK = 1500;
enum { SLICE_STORE_COST = 8, SECOND_LAUNCH_CLOCKS = 5100 };

/* ceil and fmax are library calls unless the compiler may assume a newer processor, and this runs at launch. */
static int64_t divide_up(int64_t size, int64_t by) { return (size + by - 1) / by; }
static double larger(double a, double b) { return a > b ? a : b; }
static double smaller(double a, double b) { return a < b ? a : b; }

static double size_of(const int64_t *sizes, int which) { return (double)sizes[which]; }

/* Where an operand's lines start: on a line of the cache, on one of its 32-byte sectors, or within one. */
typedef enum Starts { STARTS_ON_LINES, STARTS_ON_SECTORS, STARTS_IN_SECTORS } Starts;

static Starts starts_of(const int64_t *sizes, int which) {
    int64_t pitch = sizes[SIZE_OF_A_PITCH + which];
    return pitch % 32 ? STARTS_IN_SECTORS : pitch % STEP_BYTES ? STARTS_ON_SECTORS : STARTS_ON_LINES;
}

static int processors_for(const TileMenu *menu, const Tiling *tiling) {
    return processors_in_clusters(menu->processors, config_cluster_blocks(&tiling->config));
}

static double count_waves(const TileMenu *menu, const Tiling *tiling, int64_t tiles, int slices) {
    return (double)divide_up((int64_t)smaller((double)tiles * slices, 0x1p60), processors_for(menu, tiling));
}

/* Adds the time to read the operands, of which `exposed` is the share that does not overlap, and to sum the slices. */
static double with_memory(const TileMenu *menu, const int64_t *sizes, int slices, double computing, double exposed,
                          double second_launch) {
    double batches = size_of(sizes, SIZE_OF_BATCHES), m = size_of(sizes, SIZE_OF_M), n = size_of(sizes, SIZE_OF_N);
    double rows[] = {m, n}, loading = 0;
    for (int which = 0; which < 2; which++)
        loading += batches * rows[which] / menu->reuse[which] * (starts_of(sizes, which) ? 1.19 : 1);
    loading *= size_of(sizes, SIZE_OF_STEPS) * STEP_BYTES / MEMORY_BYTES_PER_CLOCK;
    double clocks = larger(computing, loading) + exposed * smaller(computing, loading);
    if (slices > 1)
        clocks +=
            second_launch + batches * m * n * (8.0 * slices / SLICE_BYTES_PER_CLOCK + menu->epilogue_cost / 8192.0);
    return clocks;
}

/* A row that straddles two lines of the cache delays its own block, and L2 for all. One that TMA fills with zeros takes
 * longer still. The blocks of a cluster split those costs for the operand that they share. */
static double step_with_slow_loads(const Config *config, const int64_t *sizes, double multiplying, double feeding,
                                   double crowding) {
    static const double in_block[] = {0, 0.75, 1.05}, in_cache[] = {0, 2.75, 6.1},
                        zero_filled = 7.3; // clocks, by Starts
    const int sharers[] = {config_cluster_n(config), config->cluster};
    double own = 0, shared = 0, filling = 0;
    for (int which = 0; which < 2; which++) {
        double extent = size_of(sizes, SIZE_OF_M + which), rows = smaller(extent, config->tile[which]) / sharers[which];
        double tiles = (double)(divide_up(sizes[SIZE_OF_M + which], (int64_t)config->tile[which] * sharers[!which]) *
                                sharers[!which]);
        own += rows * in_block[starts_of(sizes, which)];
        shared += crowding * extent / tiles / sharers[which] * in_cache[starts_of(sizes, which)];
        filling += rows * zero_filled;
    }
    double step = larger(multiplying, larger(feeding + own, shared)) + 0.35 * smaller(multiplying, larger(own, shared));
    return step + size_of(sizes, SIZE_OF_RAGGED_STEPS) / size_of(sizes, SIZE_OF_STEPS) * larger(filling - step, 0);
}

/* Of A and B, that one block loads for a step. */
static double own_rows(const Config *config) {
    return (double)config->tile[0] / config_cluster_n(config) + (double)config->tile[1] / config->cluster;
}

/* The least that a step takes. Blocks with small tiles drift apart over many waves, and L2 then serves each alone. */
static double step_after_drifting(const Config *config, const int64_t *sizes, double waves) {
    const double clocks_per_row = 2.6;
    const int *tile = config->tile;
    if (tile[0] * tile[1] > SMALL_AREA || sizes[SIZE_OF_M] <= tile[0] || sizes[SIZE_OF_N] <= tile[1])
        return 0;
    return clocks_per_row * own_rows(config) * smaller(waves / WAVES_IN_STEP, 1);
}

/* A block on each multiprocessor, which TMA feeds. */
double estimate_persistent(const TileMenu *menu, const Tiling *tiling, const int64_t *sizes, int64_t tiles,
                           int slices) {
    const double step_clocks = 114, clocks_per_row_loaded = 1.07, tile_clocks = 860, late_patch_clocks = 1000;
    const double late_start_clocks = 1150;
    const double row_reduction_clocks = 300; // for each block of 64 rows
    const double hidden_steps = 1.2;         // of an epilogue's time, by cooperative consumers that take turns
    const double cluster_clocks = tiling->exchange_bytes && tiling->config.tile[1] > 128 ? 2400 : 800;
    const double clocks_per_own_row = 3.25, drifting = 1.08, spilling = 1.25;
    const int *tile = tiling->config.tile;
    double area = tile[0] * tile[1], waves = count_waves(menu, tiling, tiles, slices);
    // A small tile's wgmma falls short of the peak only as far as other blocks compete with it for L2.
    double crowding = smaller((double)tiles * slices / menu->processors, 1);
    double peak = area / 32 * (menu->arithmetic.multiply == MULTIPLY_SPLIT ? 3 : 1);
    double on_tensor_cores = peak * (1 + (1 / tiling->efficiency - 1) * crowding);
    // Neighbours in step share their loads of B. Those across a row have none to share, and those that drift fail to.
    double from_cache = clocks_per_own_row * crowding * own_rows(&tiling->config);
    if (tiling->exchange_bytes)
        on_tensor_cores = larger(smaller(on_tensor_cores, peak / 0.95), from_cache);
    else if (menu->drifts && waves > 2 && size_of(sizes, SIZE_OF_M) > tile[0] && tiling->config.cluster == 1)
        on_tensor_cores *= drifting;
    double feeding = step_clocks + clocks_per_row_loaded * (smaller(size_of(sizes, SIZE_OF_M), tile[0]) +
                                                            smaller(size_of(sizes, SIZE_OF_N), tile[1]));
    double steps = (double)divide_up(sizes[SIZE_OF_STEPS], slices);
    double multiplying = steps * step_with_slow_loads(&tiling->config, sizes, on_tensor_cores, feeding, crowding);
    double visiting = tile_clocks + area / 128 * (slices > 1 ? SLICE_STORE_COST : menu->epilogue_cost);
    visiting += menu->row_reductions * tiling->blocks * row_reduction_clocks;
    visiting *= tiling->may_spill && slices == 1 ? spilling : 1;
    bool takes_turns = !menu->arithmetic.promotes && steps > tiling->config.stages;
    int late_patches = tiling->late_patches + (steps > tiling->config.stages ? 0 : tiling->borrowed_slots);
    double waiting = slices > 1 ? 0 : late_patches * late_patch_clocks;
    double exposed = visiting + waiting / 2; // the other warpgroup works meanwhile
    double computing = waves * (multiplying + larger(exposed - (takes_turns ? hidden_steps * peak : 0), 0));
    if (tiling->config.schedule == EVT_SCHEDULE_PINGPONG) {
        double alone = 1.5 * visiting + waiting; // one warpgroup cannot fill the issue slots
        double hindering = (tiling->exchange_bytes ? 0.15 : 0.4) * visiting; // one that exchanges often waits
        computing = waves * larger(multiplying + hindering, (multiplying + alone) / 2) + alone;
    }
    computing = larger(computing, waves * steps * step_after_drifting(&tiling->config, sizes, waves));
    computing += config_cluster_blocks(&tiling->config) > 1 ? cluster_clocks : 0;
    // Blocks that leave half the GPU free can start beside those of a like kernel.
    computing += crowding > 0.5 ? late_start_clocks : 0;
    return with_memory(menu, sizes, slices, computing, 0.14, SECOND_LAUNCH_CLOCKS);
}

/* Of one row of a stage, by the bytes in a load. */
static double clocks_to_load(const TileMenu *menu, int unit) {
    return 1.6 + (unit == 2 ? 5.5 : unit == 4 ? 2.8 : unit == 8 ? 0.9 : 0) + (menu->is_convolution ? 2.1 : 0);
}

/* A block for each tile, whose threads load too. Those that share a multiprocessor fill each other's waits. */
double estimate_resident(const TileMenu *menu, const Tiling *tiling, const int64_t *sizes, int64_t tiles, int slices) {
    const double step_clocks = 86, tile_clocks = 280, held_load_clocks = 1170;
    const Arithmetic *arithmetic = &menu->arithmetic;
    const int *tile = tiling->config.tile;
    double area = tile[0] * tile[1], used = 1, waves = count_waves(menu, tiling, tiles, slices);
    if (arithmetic->multiply == MULTIPLY_SPLIT && arithmetic->used_columns && tile[1] == 64)
        used = arithmetic->used_columns / 64.0;
    else if (arithmetic->used_rows && tile[0] == 64)
        used = arithmetic->used_rows / 64.0;
    double step = step_clocks + area / 32 * used * (arithmetic->multiply == MULTIPLY_DIRECT ? 1.3 : 6.8) +
                  tile[0] * clocks_to_load(menu, arithmetic->units[0]) +
                  tile[1] * clocks_to_load(menu, arithmetic->units[1]);
    double steps = (double)divide_up(sizes[SIZE_OF_STEPS], slices);
    double visiting = tile_clocks + 1.5 * area / 128 * (slices > 1 ? SLICE_STORE_COST : menu->epilogue_cost);
    double stalling = 1 + 0.39 * 128 / (tiling->threads * tiling->blocks);
    double alone = steps * larger(step * stalling, arithmetic_holds_loads(arithmetic) ? held_load_clocks : 0) +
                   visiting * stalling;
    double computing =
        larger(waves * (steps * step + visiting), (double)divide_up((int64_t)waves, tiling->residency) * alone);
    if (slices > 1 && tile[0] > 128)
        computing *= 2; // a lower tile does nearly as well there, and spares a sweep over m one kernel
    return with_memory(menu, sizes, slices, computing, 0.27, 3000);
}

/* Of either mainloop for a packed operand. Unlike the others, it is reckoned from the hardware's rates, and not fitted.
 */
double estimate_packed(const TileMenu *menu, const Tiling *tiling, const int64_t *sizes, int64_t tiles, int slices) {
    const double step_clocks = 60, tile_clocks = 1500, cluster_clocks = 3000, bytes_per_clock = 40;
    const double second_launch = 2500;  // which the next product's first loads overlap
    const double issued_per_clock = 90; // of a multiprocessor's 128
    const Arithmetic *arithmetic = &menu->arithmetic;
    const int *tile = tiling->config.tile;
    bool in_cluster = tiling->sums_in_cluster && slices > 1;
    double area = tile[0] * tile[1], rows = smaller(size_of(sizes, SIZE_OF_M), tile[0]);
    double multiplying = larger(tile[0], 32) * tile[1] / 16 * (menu->rules->is_persistent ? 1 : 1.6);
    double decoding = 16.0 * tile[1] * arithmetic->decoding_cost / issued_per_clock;
    double feeding = (rows * 2 * STEP_BYTES + tile[1] * arithmetic->packed_bytes) / bytes_per_clock;
    double step = step_clocks + larger(larger(multiplying, decoding), feeding) + 0.2 * smaller(multiplying, decoding);
    double visiting =
        tile_clocks + area / 128 * (10 + (slices > 1 && !in_cluster ? SLICE_STORE_COST : menu->epilogue_cost));
    visiting += in_cluster ? cluster_clocks + 2 * area * slices / bytes_per_clock : 0;
    double waves = in_cluster ? (double)divide_up(tiles, clusters_at_once(menu->processors, slices))
                              : count_waves(menu, tiling, tiles, slices);
    double computing = waves * ((double)divide_up(sizes[SIZE_OF_STEPS], slices) * step + visiting);
    double columns = size_of(sizes, SIZE_OF_BATCHES) * size_of(sizes, SIZE_OF_N);
    double loading = columns / menu->reuse[ARGUMENT_B] * size_of(sizes, SIZE_OF_STEPS) * arithmetic->packed_bytes /
                     MEMORY_BYTES_PER_CLOCK;
    double adding = slices > 1 && !in_cluster
                        ? second_launch + columns * size_of(sizes, SIZE_OF_M) * 8 * slices / SLICE_BYTES_PER_CLOCK
                        : 0;
    return larger(computing, loading) + 0.14 * smaller(computing, loading) + adding;
}

/* Adds a kernel of rows, and storing what it reads. A close call goes to the one kernel, which needs no workspace. */
static double with_rows(const int64_t *sizes, double clocks) {
    const double bytes_per_element = 8, margin = 1.15;
    double elements = size_of(sizes, SIZE_OF_BATCHES) * size_of(sizes, SIZE_OF_M) * size_of(sizes, SIZE_OF_N);
    return margin * (clocks + SECOND_LAUNCH_CLOCKS + elements * bytes_per_element / MEMORY_BYTES_PER_CLOCK);
}

/* On average, each leaves half a tile empty. */
static int64_t tiles_of_uneven_groups(const Config *config, const int64_t *sizes) {
    int together = config_cluster_n(config) > 1 ? config->cluster : 1; // see ragged_walk.cuh
    double down = larger(size_of(sizes, SIZE_OF_M) / (config->tile[0] * together) + 0.5, 1);
    return (int64_t)(down * size_of(sizes, SIZE_OF_BATCHES)) * together * config_cluster_n(config) *
           divide_up(sizes[SIZE_OF_N], (int64_t)config->tile[1] * config_cluster_n(config));
}

/* The numbers of slices that are worth an estimate. */
static int list_splits(const TileMenu *menu, const Tiling *tiling, int64_t tiles, double steps, int *splits) {
    bool has_long_steps = menu->arithmetic.multiply == MULTIPLY_SPLIT && !menu->rules->is_persistent;
    double to_fill = processors_for(menu, tiling) / (double)tiles,
           most = menu->split_k ? 1 : steps / (has_long_steps ? 1 : menu->rules->fewest_steps);
    int count = 0;
    splits[count++] = menu->split_k ? (int)smaller(menu->split_k, steps) : 1;
    if (tiling->sums_in_cluster && !tiling_holds_sums(tiling))
        return splits[0] == 1;
    if (tiling->sums_in_cluster) {
        while (count < (int)smaller(smaller(2 * to_fill, most), MOST_CLUSTER_BLOCKS))
            splits[count] = count + 1, count++;
        return count;
    }
    const int filling[] = {(int)smaller(to_fill, most), (int)smaller(to_fill * tiling->residency, most)};
    // A few rows of f32 only stream B, which a second block on a multiprocessor slows.
    bool streams = menu->arithmetic.used_rows == 16 && filling[0] >= 0.7 * to_fill && to_fill >= 1;
    for (int i = 0; i < COUNT_OF(filling) - streams; i++)
        if (filling[i] > 1)
            splits[count++] = filling[i];
    return count;
}

TileChoice tile_choose(const TileMenu *menu, const int64_t *steps) {
    int64_t sizes[PRODUCT_SIZES];
    for (int i = 0; i < PRODUCT_SIZES; i++)
        sizes[i] = steps ? steps[menu->sizes[i]->step] : menu->sizes[i]->value;
    TileChoice best = {0, 1, INFINITY};
    bool loads_are_slow =
        starts_of(sizes, ARGUMENT_A) || starts_of(sizes, ARGUMENT_B) || sizes[SIZE_OF_RAGGED_STEPS] > 1;
    int holds = (loads_are_slow || menu->drifts ? FOR_SLOW_LOADS : 0) | (sizes[SIZE_OF_M] <= 64 ? FOR_FEW_ROWS : 0) |
                (sizes[SIZE_OF_N] <= 192 ? FOR_FEW_COLUMNS : 0);
    for (int i = 0; i < menu->tilings.count; i++) {
        const Tiling *tiling = &menu->tilings.items[i];
        if (tiling->needs & ~holds || !tile_takes_rows(tiling->config.tile[0], menu->ragged, sizes[SIZE_OF_M]))
            continue;
        const Config *config = &tiling->config;
        int64_t tiles = divide_up(sizes[SIZE_OF_M], (int64_t)config->tile[0] * config->cluster) * config->cluster *
                        divide_up(sizes[SIZE_OF_N], (int64_t)config->tile[1] * config_cluster_n(config)) *
                        config_cluster_n(config) * sizes[SIZE_OF_BATCHES];
        if (menu->ragged == RAGGED_ROWS)
            tiles = tiles_of_uneven_groups(config, sizes);
        int splits[MOST_CLUSTER_BLOCKS], count = list_splits(menu, tiling, tiles, (double)sizes[SIZE_OF_STEPS], splits);
        for (int j = 0; j < count; j++) {
            double clocks = menu->rules->estimate(menu, tiling, sizes, tiles, splits[j]);
            if (menu->defers_rows || (menu->has_rival && splits[j] > 1 && !tiling->sums_in_cluster))
                clocks = with_rows(sizes, clocks);
            if (clocks < best.clocks)
                best = (TileChoice){i, splits[j], clocks};
        }
    }
    return best;
}
