#include "codegen/product/tiled.h"

#include "codegen/product/ragged.h"
#include "codegen/product/scales.h"
#include "codegen/product/tile_order.h"
#include "codegen/product/views.h"
#include "codegen/scalar/general.h"
#include "ir/convolution.h"

bool product_is_small(const Lowering *lowering) {
    return !lowering->sizes->wants_generality && size_at_most(lowering->view.k, lowering_literal(lowering, 256)) &&
           size_at_most(shape_count(lowering->sizes, &lowering->dag->accum->shape),
                        lowering_literal(lowering, 64 * 64));
}

OperandRequest tiled_request(Lowering *lowering, ProductKernel *product, int which) {
    const Parts *parts = &product->fusion.parts;
    bool in_parts = which == ARGUMENT_B && parts->count > 1 && parts->run == 64;
    return (OperandRequest){lowering, &product->arithmetic, which,
                            in_parts ? parts->distance : lowering_literal(lowering, 64), &product->before};
}

static Loads find_loads(const Lowering *lowering, const ProductKernel *product) {
    const Convolution *convolution = lowering->view.convolution;
    Size zero = lowering_literal(lowering, 0), step = lowering_literal(lowering, product->arithmetic.step);
    Loads loads = {{zero, zero}, zero};
    if (product->mainloop->tiles->most_cluster == 1)
        return loads;
    for (int which = 0; which < 2; which++)
        loads.pitches[which] = size_times(product->operands[which].pitch, STEP_BYTES / product->arithmetic.step);
    bool has_taps = convolution && convolution->kind != EVT_CONV_WGRAD;
    loads.ragged_steps = size_minimum(size_modulo(has_taps ? product_channels(convolution) : lowering->view.k, step),
                                      lowering_literal(lowering, 1));
    if (has_taps)
        loads.ragged_steps = size_multiply(loads.ragged_steps, product_taps(convolution));
    return loads;
}

static void add_serial_workspace(Lowering *lowering, ProductKernel *product) {
    const Config *config = &product->tiling.config;
    Size slice_tiles = size_times(product_items(lowering, product), config_cluster_blocks(config));
    Shape *counters = NEW(lowering->scope, Shape, 1);
    int rows = 64 * product->tiling.blocks, groups = product->tiling.is_side_by_side ? 2 : config->tile[0] / rows;
    *counters = (Shape){1, {size_times(size_divide(slice_tiles, product->slices), groups)}};
    product->slice_sums =
        lowering_temporary(lowering, "slices", EVT_F32,
                           size_times(slice_tiles, (int64_t)groups * rows * tiling_columns(&product->tiling)));
    product->arrivals = lowering_temporary(lowering, "arrivals", EVT_I32, counters->extents[0]);
    GeneralKernel clearing =
        copying_kernel(lowering, "clears the counters of serial split-K", product->arrivals, NULL, counters);
    PUSH(lowering->scope, product->before, clearing);
}

/* Slices have equal numbers of steps, so there may be fewer than were asked for. */
static void split_k(Lowering *lowering, ProductKernel *product, int slices, evt_split_mode mode) {
    Size steps = product->arithmetic.steps;
    product->steps = size_divide_up(steps, lowering_literal(lowering, slices));
    product->slices = slices > 1 ? size_divide_up(steps, product->steps) : lowering_literal(lowering, 1);
    if (slices == 1)
        return;
    if (mode == EVT_SPLIT_CLUSTER && !tiling_holds_sums(&product->tiling))
        mode = EVT_SPLIT_PARALLEL; // which was not asked for then
    if (mode == EVT_SPLIT_SERIAL)
        add_serial_workspace(lowering, product);
    if (mode == EVT_SPLIT_PARALLEL)
        product->fusion = fusion_of_slices(lowering, product->slices);
    product->tiling.config.split_k = slices;
    product->tiling.config.split_k_mode = mode;
}

void tiled_store_partials(Lowering *lowering, ProductKernel *product) {
    const Tiling *tiling = &product->tiling;
    fusion_store_partials(lowering, &product->fusion,
                          size_divide_up(lowering->view.m, lowering_literal(lowering, 64 * tiling->blocks)),
                          tiling_columns(tiling) / product->fusion.parts.count);
}

static Tiler tiler_of(Lowering *lowering, const ProductKernel *product) {
    return (Tiler){lowering, product->mainloop->tiles, &product->arithmetic, &product->fusion};
}

/* Many rows must have the slices that few rows need, so only long sums are cut, and only where that costs them little.
 */
static int invariant_slices(const Lowering *lowering, const ProductKernel *product) {
    enum { SHORTEST_SLICE = 4096, MOST_SLICES = 4, NARROWEST_TILE = 128 };
    int slices = product->mainloop->tiles->prefers_cluster_sums ? MOST_SLICES : 1;
    while (slices > 1 &&
           (size_within(lowering->view.k, slices * SHORTEST_SLICE - 1) ||
            !size_within(lowering->view.n,
                         (int64_t)NARROWEST_TILE * clusters_at_once(lowering->plan->target.processors, slices))))
        slices--;
    return slices;
}

/* Partial results follow the tile's width, so that must not follow m. */
static void fix_width(Fusion *fusion) {
    enum { USUAL_WIDTH = 1 << 2 };
    if (fusion->partials.count)
        fusion->widths = fusion->widths & USUAL_WIDTH ? USUAL_WIDTH : fusion->widths & -fusion->widths;
}

void tiled_choose(Lowering *lowering, ProductKernel *product) {
    scales_find(lowering, product);
    if (lowering->options->invariant)
        fix_width(&product->fusion);
    Tiler tiler = tiler_of(lowering, product);
    TileMenu *menu = tile_menu(&tiler, &product->fusion, &product->epilogue, find_loads(lowering, product));
    if (lowering->options->invariant && !menu->split_k)
        menu->split_k = invariant_slices(lowering, product);
    menu->drifts |= dag_raggedness(lowering->dag) == RAGGED_ROWS && product->operands[ARGUMENT_A].gather.places;
    menu->drifts |= product->arithmetic.scale_block > 0;
    ragged_even_out(lowering, menu);
    ragged_find_offsets(lowering, product);
    TileChoice choice = tile_choose(menu, NULL);
    menu->chosen = choice.tiling;
    lowering->plan->menu = menu;
    product->tiling = menu->tilings.items[choice.tiling];
    split_k(lowering, product, choice.split_k, tile_split_mode(&tiler, product->tiling.config.tile[0]));
    tiled_store_partials(lowering, product);
}

Refusal tiled_settle(Lowering *lowering, ProductKernel *product) {
    Tiler tiler = tiler_of(lowering, product);
    product->tiling = tiling_refit(&tiler, &product->tiling, &product->fusion, &product->epilogue);
    tile_list_alternatives(&tiler);
    bool lacks_room = product->tiling.config.split_k_mode == EVT_SPLIT_CLUSTER && !tiling_holds_sums(&product->tiling);
    return (Refusal){lacks_room ? "its stages are too few to pass a slice's sums through" : NULL};
}

void tiled_declare_launch(const Lowering *lowering, const ProductKernel *product, Declaration *declaration) {
    KernelShape *shape = &declaration->shape;
    shape->blocks = product_items(lowering, product);
    if (!size_at_most(shape->blocks, lowering_literal(lowering, 1 << 30)))
        fail(lowering->scope, EVT_ERROR_ARGUMENT, "the problem is too large: it has more than 2^30 tiles and slices");
    shape->may_start_early = tile_order_allows_early_start(lowering, product);
    if (product->tiling.config.split_k_mode == EVT_SPLIT_CLUSTER) {
        shape->cluster = (int)size_pin(product->slices);
    } else if (product_is_persistent(product)) {
        Size clusters = size_divide(size_times(lowering_processors(lowering), clusters_on_surveyed(shape->cluster)),
                                    lowering_literal(lowering, SURVEYED_PROCESSORS));
        clusters = size_maximum(clusters, lowering_literal(lowering, 1));
        shape->blocks = size_times(size_minimum(shape->blocks, clusters), shape->cluster);
    }
}

void tiled_declare_geometry(Writer *writer, const ProductKernel *product) {
    const Lowering *lowering = writer->lowering;
    const Member members[] = {
        {"rows", lowering->view.m},
        {"columns", product->fusion.column->extent},
        {"batches", lowering->view.batches},
        {"slices", product->slices},
        {"steps", product->steps},
        {"all_steps", product->arithmetic.steps},
        {"band", tile_order_band_height(lowering, product)},
        {"part_distance", product->fusion.parts.distance},
        {"ring", tile_order_ring_length(lowering, product)},
    };
    parameter_begin_struct(writer, "Geometry", "geometry", 4);
    parameter_members(writer, "", 4, members, COUNT_OF(members));
    if (product->arrivals) {
        parameter_begin_struct(writer, "SliceWorkspace", "slices", 8);
        parameter_member_address(writer, "sums", product->slice_sums);
        parameter_member_address(writer, "arrivals", product->arrivals);
    }
}

void tiled_declare_sources(Writer *writer, const ProductKernel *product, Declaration *declaration) {
    const Operand *a = &product->operands[ARGUMENT_A], *b = &product->operands[ARGUMENT_B];
    if (writer->lowering->dag->convolution)
        return;
    config_line(declaration, "int DEPTH_SEGMENTS = %d, COLUMN_SEGMENTS = %d", operand_segments(a),
                b->join == JOIN_ROWS ? operand_segments(b) : 1);
    config_line(declaration, "bool A_GATHERED = %s, B_GATHERED = %s", boolean_text(a->gather.places),
                boolean_text(b->gather.places));
    declare_joins(writer, &product->arithmetic, product->operands);
    for (int which = 0; which < 2; which++)
        declare_gather(writer, &product->operands[which].gather, which == ARGUMENT_A ? "a_gather" : "b_gather");
    ragged_declare(writer, product, declaration);
    scales_declare(writer, product);
}

void tiled_declare_taps(const Lowering *lowering, Declaration *declaration) {
    const Convolution *convolution = lowering->dag->convolution;
    if (!convolution)
        return;
    config_line(declaration, "Kind KIND = Kind::%s", conv_kind_names[convolution->kind]);
    config_line(declaration, "int RANK = %d", convolution->rank);
    config_line(declaration, "bool STRIDED = %s", boolean_text(product_has_residues(convolution)));
}
