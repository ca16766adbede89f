/* The mainloop for 16-bit convolutions with few channels in a group: kernels/mainloop/halo.cuh.
 * kernels/operands/cells.cuh explains the terms. */
#include "codegen/product/pixels.h"
#include "codegen/product/tiled.h"
#include "codegen/product/views.h"

typedef struct Halo {
    bool is_wgrad;
    Size width, depth; // a group's columns, and the channels in each of its taps
    int bundle, octets, group_tiles, pixel_bytes;
    int extents[MAX_SPATIAL_RANK], bytes; // of one cell's halo, w first
    int terms, pairs, stages;
    Size along[MAX_SPATIAL_RANK], cells, in_block, bundles, residues, column_tiles, depth_tiles, slabs;
} Halo;

enum { CELL_PIXELS = 64, MOST_RESIDUES = 64, MOST_TERMS = 1024, LONGEST_HALO = 1024, MOST_CELLS = 1 << 24 };
enum { WGRAD_WARPS = 8, MOST_WGRAD_TILES = 32 }; // of 16x8 sums in one warp

static const Refusal too_large = {"its filter and the halos do not fit shared memory"};

static int cell_extent(int rank, int inner) { return rank == 1 ? CELL_PIXELS : inner < 2 ? 8 : 1; }

static int octets_up_to(Size channels, int most) {
    Size octets = size_divide_up(channels, size_literal(channels->table, 8));
    return size_within(octets, most) ? (int)size_pin(octets) : most;
}

/* Tiles of 64 columns, and stages of 64 channels, would be mostly padding; yet there is enough for the tensor cores. */
static bool is_fastest(const Lowering *lowering, const Halo *halo) {
    const Convolution *convolution = lowering->dag->convolution;
    bool is_grouped = !size_is(convolution->groups, 1);
    bool is_thin = size_within(halo->width, 32) || size_within(halo->depth, is_grouped ? 56 : 32);
    Size taps = filter_taps(convolution);
    if (!is_thin || (!is_grouped && size_is(taps, 1) && !product_has_residues(convolution)))
        return false;
    if (halo->is_wgrad)
        return !size_within(size_multiply(halo->width, halo->depth), 32);
    return !size_within(halo->depth, convolution->kind == EVT_CONV_FPROP && !is_grouped ? 7 : 4) &&
           !size_within(size_multiply(halo->depth, taps), 36);
}

/* As many groups as make runs of 64 bytes, or for wgrad of 128. Their columns must be whole octets. */
static int choose_bundle(const Lowering *lowering, const Halo *halo) {
    int widest = halo->octets > halo->group_tiles ? halo->octets : halo->group_tiles;
    int bundle = (halo->is_wgrad ? 8 : 4) / widest;
    if (!halo->is_wgrad && !size_divides(lowering_literal(lowering, 8), halo->width))
        return 1;
    while (bundle > 1 && (bundle & (bundle - 1) ||
                          !size_divides(lowering_literal(lowering, bundle), lowering->dag->convolution->groups)))
        bundle--;
    return bundle ? bundle : 1;
}

static bool measure_cells(const Lowering *lowering, Halo *halo) {
    const Convolution *convolution = lowering->dag->convolution;
    Size taps = filter_taps(convolution);
    halo->residues = lowering_literal(lowering, 1);
    int64_t pixels = 1;
    halo->cells = convolution->images;
    for (int inner = 0; inner < convolution->rank; inner++) {
        int axis = convolution->rank - 1 - inner, extent = cell_extent(convolution->rank, inner);
        ProductAxis along = product_axis(convolution, axis);
        Size reach = size_add(size_times(along.pixel_step, extent - 1), along.reach);
        if (!size_within(reach, LONGEST_HALO) || convolution->stride[axis]->value > LONGEST_HALO)
            return false;
        pixels *= halo->extents[inner] = (int)size_pin(reach) + 1;
        halo->along[inner] = size_divide_up(along.grid, lowering_literal(lowering, extent));
        halo->cells = size_multiply(halo->cells, halo->along[inner]);
        halo->residues = size_multiply(halo->residues, along.residues);
    }
    if (pixels > LONGEST_HALO * 4L || !size_within(size_times(taps, halo->octets), MOST_TERMS) ||
        !size_within(halo->residues, MOST_RESIDUES) ||
        !size_within(size_multiply(halo->cells, halo->residues), MOST_CELLS))
        return false;
    halo->terms = (int)size_pin(taps) * halo->octets;
    halo->pixel_bytes = 16 * (halo->bundle * halo->octets | 1);
    halo->bytes = (int)pixels * halo->pixel_bytes;
    return true;
}

static Refusal propose(Lowering *lowering, ProductKernel *product) {
    const Convolution *convolution = lowering->dag->convolution;
    Refusal refusal = pixels_accept(lowering, product, 64, 16);
    if (refusal.reason)
        return refusal;
    evt_type type = lowering->dag->accum->operands[0]->type;
    if (lowering->plan->target.arch < 80 || (type_bits(type) != 16 && !type_is_fp8(type)))
        return (Refusal){"it needs sm_80, and f16, bf16 or fp8"};
    Halo *halo = product->own = NEW(lowering->scope, Halo, 1);
    halo->is_wgrad = convolution->kind == EVT_CONV_WGRAD;
    halo->width = size_divide(convolution->kind == EVT_CONV_DGRAD ? convolution->channels : convolution->filters,
                              convolution->groups);
    halo->depth = product_channels(convolution);
    if (!product->is_asked_for && !is_fastest(lowering, halo))
        return (Refusal){"another is faster"};
    if (!halo->is_wgrad && !size_within(halo->width, PATCH_COLUMNS))
        return (Refusal){"a group has more than 64 columns"};
    halo->octets = octets_up_to(halo->depth, halo->is_wgrad ? 8 : MOST_TERMS + 1);
    halo->group_tiles = octets_up_to(halo->width, 8);
    halo->bundle = choose_bundle(lowering, halo);
    halo->bundles = size_divide(convolution->groups, lowering_literal(lowering, halo->bundle));
    if (!measure_cells(lowering, halo))
        return too_large;
    bool has_large_filter = halo->terms * halo->bundle * halo->group_tiles > 144;
    if (!product->is_asked_for && has_large_filter &&
        size_within(size_multiply(halo->cells, convolution->groups), halo->is_wgrad ? 64 : 512))
        return (Refusal){"it has too few cells to be worth so large a filter in each block"};
    product->arithmetic = arithmetic_on(lowering, mma_sync_cores);
    if (!halo->is_wgrad)
        lowering->view = view_of_pixels(lowering, size_times(halo->width, halo->bundle));
    else if (!size_divides(lowering_literal(lowering, 8), convolution->output[convolution->rank - 1]))
        product->arithmetic.errors.step_products = 1; // a line's last step may have so few pixels
    product->widths = 1U << 1;
    return (Refusal){size_within(lowering->view.m, 1 << 30) ? NULL : "it has too many pixels"};
}

static Refusal divide_wgrad(Lowering *lowering, ProductKernel *product, Halo *halo) {
    enum { FEWEST_CELLS = 2 };
    Tiling *tiling = &product->tiling;
    int all_pairs = (halo->terms + 1) / 2, warps = WGRAD_WARPS / halo->bundle;
    int slabs = (all_pairs - 1) / (warps * at_most(MOST_WGRAD_TILES / halo->group_tiles, 16)) + 1;
    halo->pairs = (all_pairs - 1) / (warps * slabs) + 1;
    halo->slabs = lowering_literal(lowering, slabs);
    halo->column_tiles = size_divide_up(halo->width, lowering_literal(lowering, 8L * halo->group_tiles));
    halo->depth_tiles = size_divide_up(halo->depth, lowering_literal(lowering, 8L * halo->octets));
    int stage_bytes = halo->bytes + CELL_PIXELS * 16 * (halo->bundle * halo->group_tiles | 1);
    bool leaves_registers = halo->pairs * halo->group_tiles <= 12;
    tiling->resident_blocks =
        leaves_registers && target_blocks_that_fit(lowering->plan->target, 3 * stage_bytes + 16) > 1 ? 2 : 1;
    halo->stages = 6;
    while (halo->stages > 1 &&
           target_blocks_that_fit(lowering->plan->target, halo->stages * stage_bytes + 16) < tiling->resident_blocks)
        halo->stages--;
    tiling->threads = 32 * WGRAD_WARPS;
    tiling->shared_bytes = halo->stages * stage_bytes + 16;
    Size blocks =
        size_multiply(size_multiply(halo->slabs, halo->bundles), size_multiply(halo->column_tiles, halo->depth_tiles));
    halo->in_block = pixels_slice(lowering, product, halo->cells, FEWEST_CELLS, blocks);
    return halo->stages > 1 && size_within(size_multiply(blocks, product->slices), 1 << 30) ? (Refusal){0} : too_large;
}

static Refusal fit(Lowering *lowering, ProductKernel *product) {
    Halo *halo = product->own;
    for (int which = 0; which < 2; which++) {
        OperandRequest request = tiled_request(lowering, product, which);
        request.least_unit = 4;
        request.by_elements = which == ARGUMENT_B && !halo->is_wgrad;
        product->operands[which] = operand_find(&request);
    }
    Tiling *tiling = &product->tiling;
    *tiling = (Tiling){{{64, 64, 16}, 0, EVT_SCHEDULE_COOPERATIVE, 1, 1}, .blocks = 1, .slots = 1};
    if (halo->is_wgrad)
        return divide_wgrad(lowering, product, halo);
    tiling->footprint = at_most(cell_extent(lowering->dag->convolution->rank, 0), PATCH_ROWS);
    for (tiling->used_columns = 8; tiling->used_columns < 8 * halo->bundle * halo->group_tiles;)
        tiling->used_columns *= 2;
    product->slices = halo->column_tiles = halo->depth_tiles = halo->slabs = lowering_literal(lowering, 1);
    halo->terms = round_up(halo->terms + (halo->octets % 2 ? (int)size_pin(halo->residues) - 1 : 0), 2);
    Size fours = size_divide_up(halo->cells, lowering_literal(lowering, 4));
    fusion_store_partials(lowering, &product->fusion,
                          size_times(size_multiply(fours, halo->residues), CELL_PIXELS / PATCH_ROWS), PATCH_COLUMNS);
    return (Refusal){0};
}

/* As HaloBlock lays it out, which asserts the total. The blocks make one wave, so that each loads its filter once. */
static Refusal settle(Lowering *lowering, ProductKernel *product) {
    Halo *halo = product->own;
    Tiling *tiling = &product->tiling;
    plan_note(lowering, "a group has few channels, so all its taps read the same pixels in shared memory");
    if (halo->is_wgrad)
        return (Refusal){0};
    int tiles = halo->bundle * halo->group_tiles, for_warp = product->epilogue.slot_bytes + halo->bytes;
    int for_block = 16 + halo->terms * (128 * tiles + 4) + 4 * MOST_RESIDUES;
    int most_warps = tiles <= 4 && product->epilogue.registers <= 48 ? 16 : 8; // that have registers enough
    int of_four = at_most(target_blocks_that_fit(lowering->plan->target, 4 * for_warp + for_block), most_warps / 4);
    int of_eight = at_most(target_blocks_that_fit(lowering->plan->target, 8 * for_warp + for_block), most_warps / 8);
    int warps = 2 * of_eight >= of_four ? 8 : 4;
    if (!of_four)
        return too_large;
    tiling->threads = 32 * warps;
    tiling->resident_blocks = warps == 8 ? of_eight : of_four;
    tiling->staging_bytes = product->epilogue.slot_bytes;
    tiling->shared_bytes = warps * for_warp + for_block;
    Size shares = size_divide(size_times(lowering_processors(lowering), tiling->resident_blocks), halo->bundles);
    shares = size_times(size_maximum(shares, lowering_literal(lowering, 1)), 4);
    halo->in_block = size_times(size_divide_up(halo->cells, shares), 4);
    return (Refusal){0};
}

static void declare(Writer *writer, const ProductKernel *product, Declaration *declaration) {
    const Lowering *lowering = writer->lowering;
    const Convolution *convolution = lowering->dag->convolution;
    const Halo *halo = product->own;
    int rank = convolution->rank;
    tiled_declare_taps(lowering, declaration);
    config_line(declaration, "int THREADS = %d, SHARED_BYTES = %d, A_UNIT = %d, B_UNIT = %d", product->tiling.threads,
                product->tiling.shared_bytes, product->operands[ARGUMENT_A].unit, product->operands[ARGUMENT_B].unit);
    config_line(declaration, "int BUNDLE = %d, OCTETS = %d, GROUP_TILES = %d, PIXEL_BYTES = %d", halo->bundle,
                halo->octets, halo->group_tiles, halo->pixel_bytes);
    config_line(declaration, "int TERMS = %d, PAIRS = %d, RING = %d", halo->terms, halo->pairs, halo->stages);
    text_printf(&declaration->config,
                "    static DEVICE constexpr int halo(int axis) { return axis == 0 ? %d : axis == 1 ? %d : %d; }\n",
                halo->extents[0], rank > 1 ? halo->extents[1] : 1, rank > 2 ? halo->extents[2] : 1);
    Size blocks =
        size_multiply(size_multiply(halo->slabs, halo->bundles), size_multiply(halo->column_tiles, halo->depth_tiles));
    declaration->shape.blocks = size_multiply(blocks, size_divide_up(halo->cells, halo->in_block));
    declaration->shape.may_start_early = true;

    for (int which = 0; which < 2; which++)
        declare_view(writer, &product->operands[which], which);
    declare_convolution(writer, &product->arithmetic, product->operands);
    parameter_begin_struct(writer, "Cells", "cells", 4);
    Size along[MAX_SPATIAL_RANK];
    for (int axis = 0; axis < rank; axis++)
        along[axis] = halo->along[rank - 1 - axis];
    declare_per_axis(writer, "along", along, 4);
    declare_per_axis(writer, "extents", lowering->dag->accum->shape.extents + 1, 4);
    PARAMETER_MEMBERS(writer, "", 4, {"images", convolution->images}, {"count", halo->cells},
                      {"in_block", halo->in_block}, {"bundles", halo->bundles}, {"residues", halo->residues},
                      {"column_tiles", halo->column_tiles}, {"depth_tiles", halo->depth_tiles}, {"slabs", halo->slabs});
    if (halo->is_wgrad)
        parameter_named_address(writer, "slices", product->fusion.stores.items[0].buffer);
}

const Mainloop halo_mainloop = {
    {NULL, "mainloop/halo.cuh"}, "run_halo", .has_tma = false, NULL, propose, fit, settle, declare};
