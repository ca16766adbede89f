/* The mainloop for depthwise convolutions and other narrow groups: kernels/mainloop/stencil.cuh. Its rows are all the
 * pixels, and its columns all the groups' channels. */
#include "codegen/product/pixels.h"
#include "codegen/product/views.h"
#include "codegen/product/window.h"

typedef enum Pairing { PAIRING_OWN, PAIRING_SHARED, PAIRING_CROSS } Pairing; // as in window.cuh

typedef struct Stencil {
    bool is_wgrad, is_planar, restages;
    int shifted; // ARGUMENT_A or ARGUMENT_B
    Size columns, group_columns, group_depth;
    Size strides[2][EVT_MAX_RANK]; // of A and B
    Pairing pairing;
    bool vectors, pixel_vectors;
    WindowShape shape;
    Size slabs, across, block_patches;
    int kept_slabs;
} Stencil;

enum {
    THREADS = 128,
    WGRAD_THREADS = 256,
    WARPS = THREADS / 32,
    ENTRY_BYTES = 32,
    WGRAD_SHARED_BYTES = 32 * WGRAD_THREADS
};
/* Multiply-adds that are unrolled for each accumulator. More would compile slowly, and wgrad has a register for each.
 */
enum { MOST_UNROLLED = 50 };
enum { ROOM_FOR_FILTER = 40 << 10, MOST_TILES_IN_A_BLOCK = 8, BLOCKS_PER_PROCESSOR = 32, MOST_PATCHES = 1 << 26 };

static int operand_bytes(const ProductKernel *product, int which) {
    return type_bits(product->arithmetic.types[which]) / 8;
}

/* The tensor cores pad each group to 64 columns, and take longest over 32-bit types. */
static bool groups_are_narrow(const Lowering *lowering, const Stencil *stencil) {
    evt_type type = lowering->dag->accum->operands[0]->type;
    bool is_grouped = !size_is(lowering->dag->convolution->groups, 1);
    Size taps = filter_taps(lowering->dag->convolution), depth = stencil->group_depth;
    if (!is_grouped && size_is(taps, 1) && !size_within(depth, 8))
        return false;
    if (stencil->is_wgrad)
        return size_within(size_multiply(stencil->group_columns, depth), type_bits(type) < 16                  ? 1024
                                                                         : is_grouped || type_bits(type) == 16 ? 256
                                                                                                               : 128);
    // mma.sync has more threads at work on a long sum, even for a few columns.
    if (lowering->plan->target.arch >= 80 && !size_within(stencil->group_columns, 2) && !size_within(depth, 8) &&
        !size_within(size_multiply(depth, product_taps(lowering->dag->convolution)), 100))
        return false;
    int widest = type == EVT_F32 ? 16 : is_grouped ? 8 : 4;
    if (size_within(stencil->group_columns, widest) &&
        (type == EVT_F32 ? size_within(size_multiply(depth, taps), is_grouped ? 1024 : 350) && size_within(depth, 128)
                         : size_within(depth, 64)))
        return true;
    return (is_grouped || type == EVT_F32) && (size_within(depth, is_grouped ? 4 : 2) ||
                                               (size_within(size_multiply(depth, taps), 36) && size_within(depth, 12)));
}

static Refusal propose(Lowering *lowering, ProductKernel *product) {
    const Convolution *convolution = lowering->dag->convolution;
    const evt_options *options = lowering->options;
    Refusal refusal = pixels_accept(lowering, product, 256, 1);
    if (refusal.reason)
        return refusal;
    Stencil *stencil = product->own = NEW(lowering->scope, Stencil, 1);
    bool is_dgrad = convolution->kind == EVT_CONV_DGRAD;
    stencil->is_wgrad = convolution->kind == EVT_CONV_WGRAD;
    stencil->shifted = stencil->is_wgrad ? ARGUMENT_B : ARGUMENT_A;
    stencil->columns = is_dgrad ? convolution->channels : convolution->filters;
    stencil->group_columns = size_divide(stencil->columns, convolution->groups);
    stencil->group_depth = product_channels(convolution);
    if (!product->is_asked_for && !groups_are_narrow(lowering, stencil))
        return (Refusal){"the tensor cores are faster"};
    for (int axis = 0; axis < convolution->rank; axis++)
        if (convolution->stride[axis]->value > WINDOW_LONGEST_STEP ||
            convolution->dilation[axis]->value > WINDOW_LONGEST_STEP)
            return (Refusal){"its stride or dilation is past 32,768"};
    if (!stencil->is_wgrad)
        lowering->view = view_of_pixels(lowering, lowering->dag->accum->shape.extents[1 + convolution->rank]);
    if (!size_within(lowering->view.m, 1 << 30) || !size_within(stencil->columns, 1 << 30))
        return (Refusal){"it has too many pixels or channels"};
    product->arithmetic = arithmetic_by_scalars(lowering);
    int widest = lowering->plan->target.arch < 80 ? 0x6 : ALL_WIDTHS; // whose sums leave room in shared memory
    product->widths = options->tile[1] ? 1U << options->tile[1] / 64 : (unsigned)widest;
    return (Refusal){0};
}

/* Whether the operand's channels make aligned pairs. */
static bool has_vectors(const Lowering *lowering, const ProductKernel *product, int which) {
    const Shape *shape = &lowering->dag->accum->operands[which]->shape;
    const Size *strides = ((const Stencil *)product->own)->strides[which];
    Size two = lowering_literal(lowering, 2);
    bool aligned =
        lowering_starts_aligned(lowering, product->operands[which].buffer, 2 * operand_bytes(product, which)) &&
        size_is(strides[shape->rank - 1], 1) && size_divides(two, shape->extents[shape->rank - 1]);
    for (int axis = 0; aligned && axis + 1 < shape->rank; axis++)
        aligned = size_divides(two, strides[axis]);
    return aligned;
}

static void choose_pairing(const Lowering *lowering, const ProductKernel *product, Stencil *stencil) {
    const Parts *parts = &product->fusion.parts;
    Size two = lowering_literal(lowering, 2);
    if (lowering->sizes->wants_generality)
        return;
    bool starts_even = parts->count == 1 || parts->run < 64 || size_divides(two, parts->distance);
    if (size_is(lowering->dag->convolution->groups, 1) || (starts_even && size_divides(two, stencil->group_columns)))
        stencil->pairing = size_divides(two, stencil->group_depth) ? PAIRING_CROSS : PAIRING_SHARED;
    bool are_adjacent =
        stencil->pairing == PAIRING_CROSS || (stencil->pairing == PAIRING_OWN && starts_even &&
                                              size_is(stencil->group_columns, 1) && size_is(stencil->group_depth, 1));
    stencil->vectors = are_adjacent && has_vectors(lowering, product, stencil->shifted);
    stencil->pixel_vectors = stencil->is_wgrad && has_vectors(lowering, product, ARGUMENT_A);
    const Size *strides = stencil->strides[stencil->shifted];
    int channel_axis = lowering->dag->convolution->rank + 1;
    stencil->is_planar = !size_is(strides[channel_axis], 1) && size_is(strides[channel_axis - 1], 1);
}

static int slab_depth(const Stencil *stencil) { return stencil->pairing == PAIRING_CROSS ? 2 : 1; }
static int slab_taps(const Stencil *stencil) {
    return stencil->shape.axes[0].reach.taps * stencil->shape.axes[1].reach.taps;
}
static int used_pairs(const Tiling *tiling) {
    return (tiling->used_columns ? tiling->used_columns : PATCH_COLUMNS) / 2;
}

static void divide_wgrad(Lowering *lowering, ProductKernel *product, Stencil *stencil) {
    enum { FEWEST_PATCHES = 16, MOST_SUMS_OF_TWO_BLOCKS = 36 };
    Tiling *tiling = &product->tiling;
    tiling->threads = WGRAD_THREADS;
    bool leaves_registers = 2 * slab_depth(stencil) * slab_taps(stencil) <= MOST_SUMS_OF_TWO_BLOCKS &&
                            operand_bytes(product, ARGUMENT_A) < 4;
    tiling->resident_blocks = leaves_registers ? 2 : 1;
    stencil->block_patches = pixels_slice(lowering, product, stencil->shape.patches, FEWEST_PATCHES,
                                          size_multiply(stencil->across, stencil->slabs));
}

/* A block takes several tiles, to spread the cost of its filter, while many blocks remain for each processor. */
static void divide_pixels(Lowering *lowering, ProductKernel *product, Stencil *stencil) {
    Tiling *tiling = &product->tiling;
    tiling->threads = THREADS;
    tiling->footprint = stencil->shape.axes[0].reach.pixels;
    for (int used = 8; used < PATCH_COLUMNS && !tiling->used_columns && !lowering->sizes->wants_generality; used *= 2)
        tiling->used_columns =
            tiling->config.tile[1] == PATCH_COLUMNS && size_within(stencil->columns, used) ? used : 0;
    int tile_patches = THREADS / used_pairs(tiling);
    Size patches = stencil->shape.patches;
    Size all_tiles = size_multiply(size_divide_up(patches, lowering_literal(lowering, tile_patches)), stencil->across);
    Size tiles = size_divide(all_tiles, size_times(lowering_processors(lowering), BLOCKS_PER_PROCESSOR));
    tiles = size_minimum(tiles, lowering_literal(lowering, at_most(MOST_TILES_IN_A_BLOCK, THREADS / tile_patches)));
    stencil->block_patches = size_times(size_maximum(tiles, lowering_literal(lowering, 1)), tile_patches);
    product->slices = lowering_literal(lowering, 1);
    fusion_store_partials(lowering, &product->fusion, size_divide_up(patches, lowering_literal(lowering, WARPS)),
                          tiling->config.tile[1] / product->fusion.parts.count);
}

static Size count_blocks(const Stencil *stencil) {
    Size blocks = size_multiply(size_divide_up(stencil->shape.patches, stencil->block_patches), stencil->across);
    return stencil->is_wgrad ? size_multiply(blocks, stencil->slabs) : blocks;
}

static Size magnitude(Size size) { return size_maximum(size, size_times(size, -1)); }

/* Whether all that the kernel counts in 32 bits fits them. */
static bool is_countable(const Lowering *lowering, const Stencil *stencil) {
    enum { MOST_ELEMENTS = 1 << 28 };
    const Shape *filter =
        &(stencil->is_wgrad ? lowering->dag->accum : lowering->dag->accum->operands[ARGUMENT_B])->shape;
    int across = stencil->shape.axes[0].tensor_axis;
    Size span = stencil->is_wgrad ? shape_count(lowering->sizes, filter) : lowering_literal(lowering, 0);
    for (int axis = 0; !stencil->is_wgrad && axis < filter->rank; axis++)
        span = size_add(
            span, size_multiply(size_plus(filter->extents[axis], -1), magnitude(stencil->strides[ARGUMENT_B][axis])));
    Size steps = size_maximum(magnitude(stencil->strides[ARGUMENT_A][across]),
                              magnitude(stencil->strides[stencil->shifted][across]));
    return size_within(size_maximum(span, steps), MOST_ELEMENTS) && size_within(stencil->shape.patches, MOST_PATCHES) &&
           size_within(count_blocks(stencil), 1 << 30);
}

static Refusal fit(Lowering *lowering, ProductKernel *product) {
    Stencil *stencil = product->own;
    for (int which = 0; which < 2; which++) {
        OperandRequest request = {lowering, &product->arithmetic, which, .preparations = &product->before};
        product->operands[which].buffer = operand_in_any_layout(&request, stencil->strides[which]);
    }
    if (stencil->is_wgrad)
        product->fusion.parts.count = 1, product->fusion.widths = ALL_WIDTHS;
    choose_pairing(lowering, product, stencil);
    stencil->shape = window_choose(lowering, MOST_UNROLLED / slab_depth(stencil), stencil->is_planar);
    stencil->slabs = size_multiply(stencil->shape.slabs,
                                   size_divide(stencil->group_depth, lowering_literal(lowering, slab_depth(stencil))));
    int width = 64 * __builtin_ctz(product->fusion.widths);
    stencil->across = size_divide_up(stencil->columns, lowering_literal(lowering, width));
    product->tiling = (Tiling){{{64, width, 1}, 0, EVT_SCHEDULE_COOPERATIVE, 1, 1}, .blocks = 1, .slots = 1};
    (stencil->is_wgrad ? divide_wgrad : divide_pixels)(lowering, product, stencil);
    return (Refusal){is_countable(lowering, stencil) ? NULL : "its tensors are too large"};
}

/* As StencilMemory lays it out, which asserts the total. */
static Refusal settle(Lowering *lowering, ProductKernel *product) {
    Stencil *stencil = product->own;
    Tiling *tiling = &product->tiling;
    plan_note(lowering, "the groups are narrow, so multiply-adds read the operands where they lie");
    if (stencil->is_wgrad) {
        tiling->shared_bytes = WGRAD_SHARED_BYTES;
        return (Refusal){0};
    }
    int pairs = used_pairs(tiling), chunks = tiling->config.tile[1] / PATCH_COLUMNS;
    int slab_bytes = slab_taps(stencil) * 8 * slab_depth(stencil) * (pairs + 1);
    tiling->staging_bytes = product->epilogue.slot_bytes;
    int others =
        WARPS * tiling->staging_bytes + chunks * THREADS / pairs * 8 * 16 * (pairs | 4) + THREADS * ENTRY_BYTES;
    int room = lowering->plan->target.shared_bytes - others;
    if (room < slab_bytes)
        return (Refusal){"its sums do not fit shared memory beside this epilogue"};
    int most = at_most(room, ROOM_FOR_FILTER > slab_bytes ? ROOM_FOR_FILTER : slab_bytes) / slab_bytes;
    Size slabs = size_times(stencil->slabs, chunks);
    stencil->restages = lowering->sizes->wants_generality || !size_within(slabs, most);
    stencil->kept_slabs = stencil->restages ? most : (int)size_pin(slabs);
    tiling->shared_bytes = others + stencil->kept_slabs * slab_bytes;
    // A thread holds the weights of a few rows, and some rows of the window.
    int unrolled = slab_taps(stencil) * slab_depth(stencil), registers = product->epilogue.registers;
    bool loads_words =
        stencil->pairing == PAIRING_SHARED || (stencil->vectors && operand_bytes(product, ARGUMENT_A) < 4);
    bool is_heavy = chunks > 2 || registers > 96 || (unrolled > 18 && !loads_words);
    tiling->resident_blocks = is_heavy ? 2 : unrolled <= 18 && loads_words && registers <= 64 && chunks == 1 ? 4 : 3;
    tiling->is_rolled = tiling_should_roll(tiling, &product->epilogue) && chunks > 1;
    return (Refusal){0};
}

static void declare_config(const ProductKernel *product, Declaration *declaration) {
    static const char *const pairings[] = {"own", "shared", "cross"};
    const Stencil *stencil = product->own;
    const WindowShape *shape = &stencil->shape;
    bool has_one_slab =
        stencil->is_wgrad ? !stencil->slabs->table->wants_generality && size_is(stencil->slabs, 1)
                          : !stencil->restages && stencil->kept_slabs * PATCH_COLUMNS == product->tiling.config.tile[1];
    config_line(declaration, "Type SHIFTED = %c", "AB"[stencil->shifted]);
    config_line(declaration, "Pairing PAIRING = Pairing::%s", pairings[stencil->pairing]);
    config_line(declaration, "bool IS_WGRAD = %s, PLANAR = %s, VECTORS = %s, PIXEL_VECTORS = %s",
                boolean_text(stencil->is_wgrad), boolean_text(stencil->is_planar), boolean_text(stencil->vectors),
                boolean_text(stencil->pixel_vectors));
    config_line(declaration, "bool ONE_SLAB = %s, RESTAGES = %s", boolean_text(has_one_slab),
                boolean_text(stencil->restages));
    config_line(declaration, "int AXES = %d, KEPT_SLABS = %d, SHARED_BYTES = %d", shape->rank, stencil->kept_slabs,
                product->tiling.shared_bytes);
    text_append(&declaration->config,
                "    static DEVICE constexpr Reach reach(int axis) {\n        const Reach reaches[] = {\n");
    for (int i = 0; i < shape->rank; i++) {
        WindowReach r = shape->axes[i].reach;
        text_printf(&declaration->config, "            {%d, %d, %d, %d, %d, %d, %d, %d, %d, %d, %d},\n", r.pixels,
                    r.spacing, r.taps, r.scale, r.pixel_step, r.tap_step, r.divisor, r.phase, r.lowest, r.unit,
                    r.window);
    }
    text_append(&declaration->config, "        };\n        return reaches[axis];\n    }\n");
}

static void declare(Writer *writer, const ProductKernel *product, Declaration *declaration) {
    const Lowering *lowering = writer->lowering;
    const Convolution *convolution = lowering->dag->convolution;
    const Shape *accum = &lowering->dag->accum->shape;
    const Stencil *stencil = product->own;
    declare_config(product, declaration);
    declaration->shape.blocks = count_blocks(stencil);
    declaration->shape.may_start_early = true;

    int channel = convolution->rank + 1;
    bool is_dgrad = convolution->kind == EVT_CONV_DGRAD;
    Size zero = lowering_literal(lowering, 0), origin = zero, dense[EVT_MAX_RANK], rows[EVT_MAX_RANK] = {0};
    dense_strides(lowering->sizes, accum, dense);
    dense_strides(
        lowering->sizes,
        &(Shape){accum->rank - 1, {accum->extents[0], accum->extents[1], accum->extents[2], accum->extents[3]}}, rows);
    Size shifted[EVT_MAX_RANK], filter[EVT_MAX_RANK], pixels[EVT_MAX_RANK], taps[EVT_MAX_RANK] = {zero};
    for (int axis = 0; axis <= channel; axis++) {
        shifted[axis] = size_times(stencil->strides[stencil->shifted][axis], operand_bytes(product, stencil->shifted));
        filter[axis] = stencil->is_wgrad
                           ? size_times(dense[axis], 4)
                           : size_times(stencil->strides[ARGUMENT_B][axis], operand_bytes(product, ARGUMENT_B));
        pixels[axis] = stencil->is_wgrad
                           ? size_times(stencil->strides[ARGUMENT_A][axis], operand_bytes(product, ARGUMENT_A))
                       : axis < channel ? rows[axis]
                                        : zero;
    }
    for (int axis = 1; axis < channel; axis++) {
        taps[axis] = size_times(filter[axis], convolution->flipped ? -1 : 1);
        if (convolution->flipped)
            origin = size_add(origin, size_multiply(size_plus(convolution->filter[axis - 1], -1), filter[axis]));
    }

    parameter_begin_struct(writer, "Stencil", "stencil", 8);
    parameter_member_address(writer, "shifted", product->operands[stencil->shifted].buffer);
    parameter_member_address(writer, "pixel_data", product->operands[ARGUMENT_A].buffer);
    parameter_member_address(writer, "filter",
                             stencil->is_wgrad ? product->fusion.stores.items[0].buffer
                                               : product->operands[ARGUMENT_B].buffer);
    PARAMETER_MEMBERS(writer, "", 8, {"channel_stride", shifted[channel]}, {"column_stride", pixels[channel]},
                      {"slice_stride", size_times(shape_count(lowering->sizes, accum), 4)});
    for (int i = 0; i < COUNT_OF(stencil->shape.axes); i++) {
        const WindowAxis *axis = &stencil->shape.axes[i < stencil->shape.rank ? i : 0];
        const char *within = scope_printf(writer->scope, "axes[%d].", i);
        PARAMETER_MEMBERS(writer, within, 8, {"stride", shifted[axis->tensor_axis]},
                          {"pixel_stride", pixels[axis->tensor_axis]});
        PARAMETER_MEMBERS(writer, within, 4, {"extent", axis->extent}, {"pixels", axis->pixels},
                          {"patches", axis->patches}, {"slabs", axis->slabs},
                          {"origin", size_times(axis->pad, is_dgrad ? 1 : -1)},
                          {"tap_stride", taps[axis->tensor_axis]});
    }
    const Member counts[] = {
        {"filter_origin", origin},
        {"filter_group_stride", size_multiply(is_dgrad ? stencil->group_depth : stencil->group_columns, filter[0])},
        {"filter_column_stride", filter[is_dgrad ? channel : 0]},
        {"filter_depth_stride", filter[is_dgrad ? 0 : channel]},
        {"columns", stencil->columns},
        {"group_columns", stencil->group_columns},
        {"group_depth", stencil->group_depth},
        {"part_distance", product->fusion.parts.distance},
        {"patches", stencil->shape.patches},
        {"block_patches", stencil->block_patches},
        {"across", stencil->across},
        {"slabs", stencil->slabs},
    };
    parameter_members(writer, "", 4, counts, COUNT_OF(counts));
}

const Mainloop stencil_mainloop = {
    {NULL, "mainloop/stencil.cuh"}, "run_stencil", .has_tma = false, NULL, propose, fit, settle, declare};
