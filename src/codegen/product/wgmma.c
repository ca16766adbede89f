/* Hopper's mainloop: kernels/mainloop/hopper.cuh. */
#include "codegen/product/wgmma.h"

#include "codegen/product/mma_sync.h"
#include "codegen/product/scales.h"
#include "codegen/product/stem.h"
#include "codegen/product/tile_model.h"
#include "codegen/product/views.h"
#include "plan/options.h"

// clang-format off
static const TileShape shapes[] = {
    {128, 256, EVT_SCHEDULE_COOPERATIVE, 1.00, FOR_PLAIN | FOR_SCALED},
    {256, 128, EVT_SCHEDULE_COOPERATIVE, 0.98, FOR_PROMOTED | FOR_SLOW_LOADS},
    {128, 192, EVT_SCHEDULE_COOPERATIVE, 0.95},
    {128, 128, EVT_SCHEDULE_COOPERATIVE, 0.88, FOR_PROMOTED | FOR_MANY_REGISTERS},
    {128,  64, EVT_SCHEDULE_COOPERATIVE, 0.65, FOR_PROMOTED},
    {128, 192, EVT_SCHEDULE_PINGPONG,    0.985, FOR_PLAIN},
    {128, 128, EVT_SCHEDULE_PINGPONG,    0.90, FOR_PLAIN},
    {128,  64, EVT_SCHEDULE_PINGPONG,    0.66, FOR_PLAIN},
    { 64, 256, EVT_SCHEDULE_PINGPONG,    0.89, FOR_ROW_REDUCTIONS | FOR_FEW_ROWS},
    { 64, 192, EVT_SCHEDULE_PINGPONG,    0.86, FOR_ROW_REDUCTIONS},
    { 64, 128, EVT_SCHEDULE_PINGPONG,    0.72, FOR_BOTH},
    { 64,  64, EVT_SCHEDULE_PINGPONG,    0.455, FOR_PLAIN},
    {0},
};
// clang-format on

/* It takes all the stages that fit beside one slot for each warp, and then all the slots. */
int wgmma_fit_tile(const Tiler *tiler, int slot_bytes, Tiling *tiling) {
    Config *config = &tiling->config;
    int operand_bytes = stage_bytes_of(tiler->arithmetic, config);
    int stage_bytes = operand_bytes + scales_bytes(tiler->arithmetic, config), all_warps = 8 * slot_bytes;
    tiling->blocks = config->tile[0] / (config->schedule == EVT_SCHEDULE_PINGPONG ? 64 : 128);
    if (tiler->fusion && tiler->fusion->exchanged_bytes) { // as exchange.cuh lays it out
        config->cluster_n =
            (int)size_pin(size_divide_up(tiler->lowering->view.n, lowering_literal(tiler->lowering, config->tile[1])));
        tiling->exchange_bytes =
            16 + 2 * config->cluster_n * PATCH_ROWS * tiling->blocks * tiler->fusion->exchanged_bytes;
    }
    int control_bytes = CONTROL_BYTES + 8 * tiling->exchange_bytes;
    int room = tiler->lowering->plan->target.shared_bytes - control_bytes;
    if (!config->stages)
        config->stages = at_most((room - all_warps) / stage_bytes, MOST_STAGES);
    config->stages = config->stages < 2 ? 2 : config->stages;
    int slots = slot_bytes ? at_most((room - config->stages * stage_bytes) / all_warps, MOST_SLOTS) : 1;
    tiling->slots = slots < 1 ? 1 : slots;
    tiling->threads = 384;
    tiling->ring_bytes = config->stages * operand_bytes;
    tiling->shared_bytes = config->stages * stage_bytes + tiling->slots * all_warps + control_bytes;
    return tiler->arithmetic->promotes ? (config->tile[1] % 128 ? config->tile[1] : 128) / 2 : 0;
}

static const TileRules rules = {"wgmma",
                                shapes,
                                .most_cluster = 2,
                                .registers = 208,
                                .is_persistent = true,
                                .fewest_steps = 4,
                                .estimate = estimate_persistent,
                                .prices_spills = true,
                                .trades_stages = true,
                                .fit = wgmma_fit_tile};

static bool is_between(Size size, int64_t least, int64_t most) {
    return size_at_most(size_literal(size->table, least), size) && size_at_most(size, size_literal(size->table, most));
}

static const int corner_limits[] = {[1] = 1 << 15, [2] = 1 << 7, [3] = 1 << 4}; // by rank, as cuda.h states them

bool is_im2col_corner(const Lowering *lowering, Size corner) {
    int limit = corner_limits[lowering->view.convolution->rank];
    return is_between(corner, -limit, limit - 1);
}

/* Why wgmma and TMA's im2col mode do not serve this convolution; NULL if they do. */
static const char *im2col_obstacle(const Lowering *lowering, bool insists) {
    const Convolution *convolution = lowering->view.convolution;
    evt_type type = lowering->dag->accum->operands[0]->type;
    int limit = corner_limits[convolution->rank], bytes = (type_bits(type) + 7) / 8;
    for (int axis = 0; axis < convolution->rank; axis++) {
        ProductAxis along = product_axis(convolution, axis);
        if (!is_im2col_corner(lowering, along.lower) || !is_im2col_corner(lowering, along.upper) ||
            !is_between(along.reach, 0, 2 * limit - 1) || !is_between(along.pixel_step, 1, 8))
            return "its padding, dilated filter or stride is too large for TMA";
    }
    if (convolution->kind == EVT_CONV_WGRAD)
        return bytes == 2 || type_is_fp8(type) ? NULL : "wgmma can sum over pixels only in 16-bit types";
    Size channels = product_channels(convolution);
    if (!size_is(convolution->groups, 1) && !size_divides(lowering_literal(lowering, STEP_BYTES / bytes), channels))
        return "a stage would run from one group's channels into the next";
    return insists || size_at_most(lowering_literal(lowering, 16 / bytes), channels)
               ? NULL
               : "it has too few channels to fill TMA's rows";
}

Refusal wgmma_accept(Lowering *lowering, ProductKernel *product, bool insists) {
    const Convolution *convolution = lowering->dag->convolution;
    if (lowering->plan->target.arch != ARCH_HOPPER)
        return (Refusal){"it needs sm_90a"};
    if (!insists && lowering->dag->accum->operands[0]->type == EVT_F32 && product_is_small(lowering))
        return (Refusal){"splitting f32 operands would take two more launches"};
    TensorCores cores = wgmma_cores;
    if (convolution) {
        const Convolution *folded = convolution->kind == EVT_CONV_FPROP ? stem_fold(lowering) : NULL;
        lowering->view = view_of_convolution(folded ? folded : convolution);
        const char *obstacle = im2col_obstacle(lowering, insists || folded);
        if (obstacle)
            return (Refusal){obstacle, true};
        cores.has_fp8 = convolution->kind != EVT_CONV_WGRAD;
    }
    product->arithmetic = arithmetic_on(lowering, cores);
    return (Refusal){0};
}

/* Where a kernel adds slices of k, the blocks of a cluster would not all reach their epilogues. Stages that are asked
 * for may leave no room for an exchange, so then the cluster must be asked for too. */
static void offer_rows_across(const Lowering *lowering, ProductKernel *product) {
    const evt_options *options = lowering->options;
    bool is_open = !options->cluster_n && !options->stages && options->cluster < 2;
    if (lowering->dag->convolution || lowering->sizes->wants_generality || options->invariant ||
        sums_in_kernel(options->split_k_mode) || (!is_open && options->cluster_n < 2))
        return;
    product->least_across = is_open ? 2 : options->cluster_n;
    product->most_across = is_open ? MOST_CLUSTER_BLOCKS : options->cluster_n;
}

static Refusal propose(Lowering *lowering, ProductKernel *product) {
    const evt_options *options = lowering->options;
    bool insists = product->is_asked_for || options->invariant || options->schedule == EVT_SCHEDULE_PINGPONG ||
                   options_ask_for_cluster(options);
    Refusal refusal = wgmma_accept(lowering, product, insists);
    if (refusal.reason)
        return refusal;
    product->widths = tile_widths(&(Tiler){lowering, &rules, &product->arithmetic});
    offer_rows_across(lowering, product);
    return refusal;
}

/* See matrix_boxes.cuh. The other way needs MN-major operands, and has steps that start anywhere. */
static bool clips_groups(Lowering *lowering, ProductKernel *product) {
    OperandRequest b = tiled_request(lowering, product, ARGUMENT_B);
    b.by_tma = true;
    return dag_raggedness(lowering->dag) == RAGGED_DEPTH && (product->arithmetic.scale_block || !may_be_mn_major(&b));
}

/* A gather slows every step a little, so rows that this many tiles read are better copied once. */
static bool is_worth_copying(const Lowering *lowering) {
    enum { MANY_ROWS = 4096, MANY_COLUMNS = 16384 };
    return lowering->sources[ARGUMENT_A].gather && !lowering->sizes->wants_generality &&
           !size_within(lowering->view.n, MANY_COLUMNS - 1) && !size_within(lowering->view.m, MANY_ROWS - 1);
}

void wgmma_find_operands(Lowering *lowering, ProductKernel *product, int stem_line_bytes) {
    OperandRequest requests[2];
    // The producer gathers one operand at most, which had better be the larger.
    int gatherer = is_gathered_along_k(lowering, ARGUMENT_B) &&
                           (!lowering->sources[ARGUMENT_A].gather || size_at_most(lowering->view.m, lowering->view.n))
                       ? ARGUMENT_B
                       : ARGUMENT_A;
    for (int which = 0; which < 2; which++) {
        requests[which] = tiled_request(lowering, product, which);
        requests[which].by_tma = true;
        requests[which].reads_often = which == ARGUMENT_A && is_worth_copying(lowering);
        requests[which].may_gather_rows = which == ARGUMENT_A && gatherer == ARGUMENT_A && !requests[which].reads_often;
        requests[which].may_gather_k = which == gatherer;
        requests[which].clips_groups = clips_groups(lowering, product);
        requests[which].line_bytes = stem_line_bytes;
    }
    operands_find(requests, product->operands, &product->arithmetic);
}

static Refusal fit(Lowering *lowering, ProductKernel *product) {
    wgmma_find_operands(lowering, product, 16);
    product->arithmetic.errors.breaks += dag_raggedness(lowering->dag) == RAGGED_DEPTH; // its steps start elsewhere
    if (!product->is_asked_for && !lowering->options->invariant && !product->fusion.exchanged_bytes &&
        !options_describe_tile(lowering->options) && !lowering->sizes->wants_generality) {
        ProductView own = lowering->view;
        if (lowering->dag->convolution)
            lowering->view = view_of_convolution(lowering->dag->convolution);
        if (mma_sync_saves_time(lowering, product))
            return (Refusal){"starting it, and copying or padding its operands, would take longer than it saves", true};
        lowering->view = own;
    }
    tiled_choose(lowering, product);
    return (Refusal){0};
}

/* One copy brings a block's whole share of B, unless boxes must be slabs or parts, or it would span two segments. */
static int b_box_columns(const ProductKernel *product) {
    const Parts *parts = &product->fusion.parts;
    bool in_slabs = product->operands[ARGUMENT_B].access == ACCESS_MN_MAJOR || (parts->count > 1 && parts->run == 64);
    int share = product->tiling.config.tile[1] / product->tiling.config.cluster;
    for (const Operand *b = &product->operands[ARGUMENT_B]; !in_slabs && b->join == JOIN_ROWS && b->next; b = b->next)
        in_slabs = !size_divides(size_literal(b->matrix.rows->table, share), b->matrix.rows);
    return in_slabs ? 64 : share;
}

/* Likewise of A, unless it is gathered by im2col. */
static int a_box_rows(const Lowering *lowering, const ProductKernel *product) {
    const Config *config = &product->tiling.config;
    if (product->operands[ARGUMENT_A].access == ACCESS_MN_MAJOR)
        return 64;
    return config->tile[0] / (config->cluster_n && !lowering->dag->convolution ? 2 : 1);
}

static TensorMapRecipe segment_map(const Lowering *lowering, const ProductKernel *product, int which,
                                   const Operand *operand) {
    int box_rows = which == ARGUMENT_A ? a_box_rows(lowering, product) : b_box_columns(product);
    return lowering->dag->convolution ? convolution_map(lowering, &product->arithmetic, operand, which, box_rows)
                                      : matrix_map(lowering, operand, box_rows);
}

TensorMapRecipe wgmma_operand_map(const Lowering *lowering, const ProductKernel *product, int which) {
    return segment_map(lowering, product, which, &product->operands[which]);
}

static Size size_at(const Lowering *lowering, int step) { return lowering->sizes->recipes.items[step]; }

/* The last place along an axis of the map from which `over` further bytes stay within the tensor; negative if none. */
static Size last_with_room(const Lowering *lowering, const TensorMapRecipe *map, int axis, Size over) {
    Size places = size_divide_up(over, size_at(lowering, map->stride_steps[axis]));
    return size_plus(size_subtract(size_at(lowering, map->extent_steps[axis]), places), -1);
}

/* wgrad's last pixel whose taps all have that room: they keep clear of the last lines of the last image. */
static Size last_pixel_with_room(const Lowering *lowering, const TensorMapRecipe *map, Size over) {
    const Convolution *convolution = lowering->view.convolution;
    ProductAxis outer = product_axis(convolution, 0);
    Size zero = lowering_literal(lowering, 0), one = lowering_literal(lowering, 1);
    Size start =
        size_subtract(last_with_room(lowering, map, convolution->rank, over), size_add(outer.lower, outer.reach));
    Size lines = size_minimum(size_maximum(size_plus(size_divide(start, outer.pixel_step), 1), zero), outer.grid);
    Size last_image = size_plus(convolution->images, -1), in_image = size_divide(lowering->view.k, convolution->images);
    Size images = size_maximum(size_plus(last_with_room(lowering, map, 1 + convolution->rank, over), 1), zero);
    Size reaches_last = size_subtract(one, size_minimum(size_maximum(size_subtract(last_image, images), zero), one));
    Size in_last = size_multiply(reaches_last, size_multiply(lines, size_divide(in_image, outer.grid)));
    return size_plus(size_add(size_multiply(size_minimum(images, last_image), in_image), in_last), -1);
}

/* Makes the rows of an MN-major map whole, and declares where they may be read so. */
static void declare_overrun(Writer *writer, TensorMapRecipe *map) {
    const Lowering *lowering = writer->lowering;
    Size extent = size_at(lowering, map->extent_steps[0]), box = lowering_literal(lowering, map->box[0]);
    Size whole = size_multiply(size_divide_up(extent, box), box);
    Size over = size_times(size_subtract(whole, extent), map->element_bytes);
    Size last_y = map->is_im2col ? last_pixel_with_room(lowering, map, over) : last_with_room(lowering, map, 1, over);
    Size last_z = map->is_im2col ? lowering_literal(lowering, -1)
                                 : size_plus(last_with_room(lowering, map, 2, over), 1 - map->box[2]);
    if (dag_raggedness(lowering->dag) == RAGGED_DEPTH) // its layers overlap, so any box might end the tensor
        last_y = last_z = lowering_literal(lowering, -STEP_BYTES);
    PARAMETER_MEMBERS(writer, "", 4, {"last_whole", size_subtract(extent, box)},
                      {"last_y", size_plus(last_y, 1 - map->box[1])}, {"last_z", last_z});
    map->extent_steps[0] = whole->step;
}

/* Each operand also gets `a_edge` or `b_edge`: see stage.cuh. Further segments have theirs in pairs. */
static void declare_maps(Writer *writer, const ProductKernel *product, int which) {
    const Lowering *lowering = writer->lowering;
    const Operand *operand = &product->operands[which];
    const char *name = which == ARGUMENT_A ? "a" : "b";
    for (int number = 0, count = operand_segments(operand); operand; operand = operand->next, number++) {
        TensorMapRecipe map = segment_map(lowering, product, which, operand), edge = map;
        if (operand->access == ACCESS_MN_MAJOR) {
            parameter_begin_segment(writer, "Overrun", scope_printf(writer->scope, "%s_overrun", name), 4, number,
                                    count);
            declare_overrun(writer, &map);
        } else {
            Size rows = operand->join         ? operand->matrix.rows
                        : which == ARGUMENT_A ? lowering->view.m
                                              : lowering->view.n;
            bool has_taps_first = lowering->dag->convolution && which == ARGUMENT_B;
            map_shorten_last_box(&edge, 1 + has_taps_first, rows);
        }
        parameter_tensor_map(writer,
                             number == 1 ? scope_printf(writer->scope, "%s_more[%d][2]", name, count - 1)
                             : number    ? ""
                                         : name,
                             operand->buffer, &map);
        parameter_tensor_map(writer, number ? "" : scope_printf(writer->scope, "%s_edge", name), operand->buffer,
                             &edge);
    }
}

void wgmma_declare_config(const Lowering *lowering, const ProductKernel *product, Declaration *declaration) {
    config_line(declaration, "bool PINGPONG = %s, PROMOTE = %s",
                boolean_text(product->tiling.config.schedule == EVT_SCHEDULE_PINGPONG),
                boolean_text(product->arithmetic.promotes));
    config_line(declaration, "bool A_MN_MAJOR = %s, B_MN_MAJOR = %s",
                boolean_text(product->operands[ARGUMENT_A].access == ACCESS_MN_MAJOR),
                boolean_text(product->operands[ARGUMENT_B].access == ACCESS_MN_MAJOR));
    const Buffer *places = product->operands[!product->operands->gather.places].gather.places;
    config_line(declaration, "Type PLACES = %s", cuda_type_name(lowering->scope, places ? places->type : EVT_I32));
    config_line(declaration, "int A_BOX = %d, B_BOX = %d, PLANES = %d, EXCHANGE_BYTES = %d",
                a_box_rows(lowering, product), b_box_columns(product), product->arithmetic.planes,
                product->tiling.exchange_bytes);
    tiled_declare_taps(lowering, declaration);
    tiled_declare_launch(lowering, product, declaration);
}

static void declare(Writer *writer, const ProductKernel *product, Declaration *declaration) {
    wgmma_declare_config(writer->lowering, product, declaration);
    for (int which = 0; which < 2; which++)
        if (product->operands[which].gather.places)
            declare_matrix(writer, &product->operands[which], which);
        else
            declare_maps(writer, product, which);
    declare_places(writer, &product->arithmetic, product->operands);
    tiled_declare_sources(writer, product, declaration);
    tiled_declare_geometry(writer, product);
}

const Mainloop wgmma_mainloop = {
    {"mainloop/hopper.cuh operands/matrix_boxes.cuh", "mainloop/hopper.cuh operands/convolution_boxes.cuh"},
    "run_wgmma",
    {"MatrixBoxes", "ConvolutionBoxes"},
    .has_tma = true,
    &rules,
    propose,
    fit,
    tiled_settle,
    declare};
