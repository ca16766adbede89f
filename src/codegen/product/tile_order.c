#include "codegen/product/tile_order.h"
#include "codegen/product/ragged.h"

enum { LOWEST_BAND = 512 }; // rows

static int tile_area(const Config *config) { return config->tile[0] * config->tile[1]; }

/* Such a ring hides little of a load's latency. That of split operands does, as its steps are longer. */
static bool has_short_ring(const ProductKernel *product) {
    return product_is_persistent(product) && product->arithmetic.planes == 1 && !product->arithmetic.packed_bytes &&
           product->tiling.config.stages < 4;
}

static Size tiles_down(const Lowering *lowering, const Config *config) {
    return size_divide_up(lowering->view.m, lowering_literal(lowering, (int64_t)config->tile[0] * config->cluster));
}

static Size tiles_across(const Lowering *lowering, const Config *config) {
    return size_divide_up(lowering->view.n,
                          lowering_literal(lowering, (int64_t)config->tile[1] * config_cluster_n(config)));
}

Size product_items(const Lowering *lowering, const ProductKernel *product) {
    const Config *config = &product->tiling.config;
    if (dag_raggedness(lowering->dag) == RAGGED_ROWS)
        return size_multiply(ragged_most_tiles_down(lowering, config->tile[0] * config->cluster),
                             tiles_across(lowering, config));
    return size_multiply(size_multiply(tiles_down(lowering, config), tiles_across(lowering, config)),
                         size_multiply(lowering->view.batches, product->slices));
}

static Size waves_of(const Lowering *lowering, const ProductKernel *product) {
    int at_once = clusters_at_once(lowering->plan->target.processors, config_cluster_blocks(&product->tiling.config));
    return size_divide_up(product_items(lowering, product), lowering_literal(lowering, at_once));
}

/* `within` for a size from 1 to `limit`, else `past`; as a recipe, so that one plan serves both. */
static Size by_limit(Size size, int64_t limit, Size within, Size past) {
    Size is_past = size_minimum(size_divide(size, size_literal(size->table, limit + 1)), size_literal(size->table, 1));
    return size_add(within, size_multiply(is_past, size_subtract(past, within)));
}

/* Of one row of A, or column of B. */
static Size line_bytes(const ProductKernel *product) {
    Size bytes = size_times(product->steps, (int64_t)STEP_BYTES * product->arithmetic.planes);
    return size_maximum(bytes, size_literal(bytes->table, 1));
}

/* A high band reads B fewer times. A low one has neighbouring blocks share more of their loads, which small tiles and
 * short rings need, and which ping-pong tiles prefer while B stays in L2 anyway. */
static Size usual_band_rows(const Lowering *lowering, const ProductKernel *product) {
    enum { LOW = 1024, HIGH = 2048, SMALL_B_BYTES = 8 << 20 };
    const Config *config = &product->tiling.config;
    Size low = lowering_literal(lowering, LOW), high = lowering_literal(lowering, HIGH);
    if (has_short_ring(product))
        return lowering_literal(lowering, LOWEST_BAND);
    if (config->schedule != EVT_SCHEDULE_PINGPONG)
        return high;
    if (tile_area(config) <= SMALL_AREA)
        return low;
    return by_limit(size_multiply(lowering->view.n, line_bytes(product)), SMALL_B_BYTES, low, high);
}

/* A wave spans a few columns of tiles whatever its order, and going along the rows then keeps its stores together.
 * Over many waves the blocks drift apart, and then share a band's rows of A only if all of those stay in L2. */
Size tile_order_band_height(const Lowering *lowering, const ProductKernel *product) {
    enum { FEW_COLUMNS = 8, RESIDENT_BYTES = 16 << 20 };
    const Config *config = &product->tiling.config;
    Size usual = usual_band_rows(lowering, product);
    Size resident = size_maximum(size_divide(lowering_literal(lowering, RESIDENT_BYTES), line_bytes(product)),
                                 lowering_literal(lowering, LOWEST_BAND));
    Size rows = by_limit(waves_of(lowering, product), WAVES_IN_STEP, usual, size_minimum(usual, resident));
    Size height = size_divide(rows, lowering_literal(lowering, (int64_t)config->tile[0] * config->cluster));
    if (dag_raggedness(lowering->dag) == RAGGED_ROWS) // each group has a B of its own, which is best read at once
        return height;
    return by_limit(tiles_across(lowering, config), FEW_COLUMNS / config_cluster_n(config),
                    lowering_literal(lowering, 1), height);
}

/* A single row of tiles streams B from memory, which is fastest with only so many bytes on their way. */
Size tile_order_ring_length(const Lowering *lowering, const ProductKernel *product) {
    enum { FEWEST_STAGES = 4, BYTES_IN_FLIGHT = 9 << 20 };
    const Config *config = &product->tiling.config;
    Size stages = lowering_literal(lowering, config->stages);
    if (!product_is_persistent(product) || lowering->options->stages || config->stages <= FEWEST_STAGES)
        return stages;
    Size processors = lowering_processors(lowering);
    int column_bytes = product->arithmetic.packed_bytes ? product->arithmetic.packed_bytes : STEP_BYTES;
    Size ample =
        size_divide(lowering_literal(lowering, BYTES_IN_FLIGHT / (config->tile[1] * column_bytes)),
                    size_minimum(size_times(product_items(lowering, product), config_cluster_n(config)), processors));
    Size further_rows = size_divide(size_plus(lowering->view.m, -1), lowering_literal(lowering, config->tile[0]));
    return size_minimum(stages, size_add(size_maximum(ample, lowering_literal(lowering, FEWEST_STAGES)),
                                         size_times(further_rows, config->stages)));
}

/* Starting while the last kernel drains saves about a microsecond, but the blocks then land wherever there is room.
 * Otherwise neighbours land side by side, and load the operands that they share more cheaply. That matters most to
 * small tiles and short rings, and only if they have neighbours both down and across. */
bool tile_order_allows_early_start(const Lowering *lowering, const ProductKernel *product) {
    const Config *config = &product->tiling.config;
    // Blocks that could share a multiprocessor would crowd onto the first to be free, and slices leave none spare.
    if (!product_is_persistent(product) && config->split_k > 1)
        return size_is_small(product->steps, 2);
    int64_t short_steps = tile_area(config) >= LARGE_AREA && !has_short_ring(product) ? 400
                          : tile_area(config) > SMALL_AREA                            ? 96
                                                                                      : 32; // of one processor
    Size neighbours = size_minimum(tiles_down(lowering, config), tiles_across(lowering, config));
    Size work = by_limit(neighbours, 1, lowering_literal(lowering, 0),
                         size_multiply(waves_of(lowering, product), product->steps));
    return size_is_small(work, short_steps);
}
