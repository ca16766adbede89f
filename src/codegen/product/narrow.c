/* The mainloop for a convolution whose whole filter fits in shared memory: kernels/mainloop/narrow.cuh. It takes the
 * operands and the visitor of wgmma's ping-pong tiles. kernels/operands/runs.cuh explains the terms. */
#include "codegen/product/tile_model.h"
#include "codegen/product/views.h"
#include "codegen/product/wgmma.h"

typedef struct Narrow {
    bool is_stem;
    int width; // of a tile
    int runs, stage_runs, run_units, unit_bytes, run_swizzle;
    int window_step, tap_distance, taps, tap_steps, tap_bytes, slab_row_bytes;
    Size line_units, line_gap;
} Narrow;

static const TileShape shapes[] = {
    {128, 128, EVT_SCHEDULE_PINGPONG, 1, FOR_PLAIN}, {128, 64, EVT_SCHEDULE_PINGPONG, 1, FOR_PLAIN}, {0}};
static const TileRules rules = {"narrow",
                                shapes,
                                .most_cluster = 1,
                                .registers = 208,
                                .is_persistent = true,
                                .fit = wgmma_fit_tile,
                                .estimate = estimate_persistent};

enum { TILE_ROWS = 128, ELEMENT_BYTES = 2, WGMMA_BYTES = 32, BARRIER_BYTES = 512, WARPS = 8 };
enum { MOST_RUN_UNITS = 1024, SWIZZLE_UNITS = 8, SWIZZLE_ALIGNMENT = 1024, MOST_OWN_SLOTS = 2, MOST_SLABS = 128 };
/* A stage's steps are unrolled, and ptxas takes time for the square of their number. */
enum { MOST_STAGE_STEPS = 28 };
/* Short runs share a stage, which saves barriers, up to these sizes. */
enum { SHARED_STAGE_BYTES = 24576, SHARED_STAGE_STEPS = 18 };
/* A smaller problem gains too little to be worth a kernel of its own. */
enum { FEWEST_ROWS = 8192 };
enum { FEWEST_STAGES = 3, AMPLE_STAGES = 4, MOST_EPILOGUE_REGISTERS = 72 };

static int w_axis(const Lowering *lowering) { return lowering->view.convolution->rank - 1; }

static bool has_own_tile(const evt_options *options) {
    return options->tile[0] == TILE_ROWS && options->tile[1] && options->schedule == EVT_SCHEDULE_PINGPONG;
}

static bool options_allow(const evt_options *options, bool asked_for) {
    bool leaves_tile = !options->tile[0] && !options->tile[1] && (asked_for || !options->stages);
    return !options_ask_for_cluster(options) && options->split_k <= 1 &&
           options->schedule != EVT_SCHEDULE_COOPERATIVE &&
           (leaves_tile || ((asked_for || has_own_tile(options)) && options->tile[1] <= 128));
}

static bool kind_suits(const Lowering *lowering) {
    const Convolution *convolution = lowering->dag->convolution;
    return convolution && !lowering->sizes->wants_generality &&
           type_bits(lowering->dag->accum->operands[0]->type) == 8 * ELEMENT_BYTES &&
           convolution->kind != EVT_CONV_WGRAD && !product_has_residues(convolution) && size_is(convolution->groups, 1);
}

/* Of the narrowest tile that holds all the columns; 0 if none does. */
static int choose_width(const Lowering *lowering, const ProductKernel *product) {
    int widest = product->epilogue.registers > MOST_EPILOGUE_REGISTERS ? 64 : 128;
    for (int width = 64; width <= widest; width += 64)
        if (product->fusion.widths >> width / 64 & 1 && size_within(lowering->view.n, width))
            return width;
    return 0;
}

/* Sets how k is cut into runs, taps and steps. */
static bool divide_depth(const Lowering *lowering, Narrow *narrow) {
    const Convolution *convolution = lowering->view.convolution;
    Size bytes = size_times(product_channels(convolution), ELEMENT_BYTES), taps = convolution->filter[w_axis(lowering)];
    Size steps = size_minimum(size_divide_up(bytes, lowering_literal(lowering, WGMMA_BYTES)),
                              lowering_literal(lowering, STEP_BYTES / WGMMA_BYTES));
    Size slabs =
        size_multiply(product_taps(convolution), size_divide_up(bytes, lowering_literal(lowering, STEP_BYTES)));
    if ((narrow->is_stem ? !size_within(bytes, STEP_BYTES) : size_is(taps, 1)) ||
        !size_within(size_multiply(taps, steps), MOST_STAGE_STEPS) || !size_within(slabs, MOST_SLABS))
        return false;
    narrow->taps = (int)size_pin(taps);
    narrow->runs = (int)size_pin(slabs) / narrow->taps;
    narrow->tap_steps = (int)size_pin(steps);
    narrow->tap_bytes = narrow->is_stem ? (int)size_pin(bytes) : narrow->tap_steps * WGMMA_BYTES;
    narrow->slab_row_bytes = narrow->tap_steps > 2 ? STEP_BYTES : narrow->tap_steps * WGMMA_BYTES;
    narrow->unit_bytes = narrow->is_stem ? STEP_BYTES : narrow->slab_row_bytes;
    return true;
}

/* Strides and dilations are the same for every problem of a plan, so their values may be read. */
static bool place_windows(const Lowering *lowering, Narrow *narrow) {
    const Convolution *convolution = lowering->dag->convolution;
    int w = w_axis(lowering), unit = narrow->unit_bytes;
    int64_t pixel_bytes = narrow->is_stem ? narrow->tap_bytes / size_pin(convolution->filter[w]) : unit;
    int64_t step = convolution->stride[w]->value * pixel_bytes, distance = convolution->dilation[w]->value * unit;
    if (step > (int64_t)MOST_RUN_UNITS * unit || distance > (int64_t)MOST_RUN_UNITS * unit)
        return false;
    narrow->window_step = (int)step;
    narrow->tap_distance = (int)distance;
    // Eight windows an odd number of 16 bytes apart are in different banks as they are.
    narrow->run_swizzle = step % 32 ? 16 : unit;
    return true;
}

/* im2col's upper corner along w, with which its walk takes in whole lines. */
static Size upper_corner(const Lowering *lowering, const Narrow *narrow) {
    const Convolution *convolution = lowering->view.convolution;
    int w = w_axis(lowering);
    Size extent = convolution->kind == EVT_CONV_DGRAD ? convolution->output[w] : convolution->input[w];
    return size_subtract(size_add(product_axis(convolution, w).lower, narrow->line_units), extent);
}

/* Sets the length of a line, and of a run that holds any tile's windows. Fails unless that saves a third of A's loads.
 */
static bool measure_runs(const Lowering *lowering, Narrow *narrow) {
    Size windows = product_axis(lowering->view.convolution, w_axis(lowering)).grid;
    Size unit = lowering_literal(lowering, narrow->unit_bytes), all_steps = size_times(windows, narrow->window_step);
    int64_t last_tap = (int64_t)(narrow->taps - 1) * narrow->tap_distance;
    narrow->line_units = size_divide_up(size_plus(all_steps, last_tap + narrow->tap_bytes - narrow->window_step), unit);
    narrow->line_gap = size_subtract(size_multiply(narrow->line_units, unit), all_steps);

    Size line_ends = size_divide_up(lowering_literal(lowering, TILE_ROWS - 1), windows);
    int64_t first_window = narrow->window_step % narrow->unit_bytes ? narrow->unit_bytes - 16 : 0;
    Size bytes = size_plus(size_multiply(line_ends, size_maximum(narrow->line_gap, lowering_literal(lowering, 0))),
                           first_window + (int64_t)(TILE_ROWS - 1) * narrow->window_step + last_tap +
                               (int64_t)narrow->tap_steps * WGMMA_BYTES);
    Size units = size_times(size_divide_up(bytes, size_times(unit, SWIZZLE_UNITS)), SWIZZLE_UNITS);
    if (!size_within(units, at_most(MOST_RUN_UNITS, narrow->taps * TILE_ROWS * 2 / 3)) ||
        !size_within(narrow->line_units, 1 << 30) ||
        (!narrow->is_stem && !is_im2col_corner(lowering, upper_corner(lowering, narrow))))
        return false;
    narrow->run_units = (int)size_pin(units);
    return true;
}

static int runs_in_a_stage(const Narrow *narrow) {
    int runs = at_most(SHARED_STAGE_BYTES / (narrow->run_units * narrow->unit_bytes),
                       SHARED_STAGE_STEPS / (narrow->taps * narrow->tap_steps));
    while (runs > 1 && narrow->runs % runs)
        runs--;
    return runs ? runs : 1;
}

/* Takes at most the stages that `tiling` has, so that asking for the result is never refused. Each warp gets a second
 * slot before the ring gets more than ample stages. */
static bool share_memory(const Lowering *lowering, const Narrow *narrow, int slot_bytes, Tiling *tiling) {
    int filter_bytes = narrow->runs * narrow->taps * narrow->width * narrow->slab_row_bytes;
    int stage_bytes = narrow->stage_runs * narrow->run_units * narrow->unit_bytes, all_warps = WARPS * slot_bytes;
    int room = (lowering->plan->target.shared_bytes - BARRIER_BYTES - filter_bytes) & -SWIZZLE_ALIGNMENT;
    int asked = lowering->options->stages, with_two_slots = (room - 2 * all_warps) / stage_bytes;
    int most = !asked && with_two_slots >= AMPLE_STAGES ? with_two_slots : (room - all_warps) / stage_bytes;
    if (most < (asked ? asked : FEWEST_STAGES))
        return false;
    tiling->config.stages = at_most(tiling->config.stages, most);
    int ring_bytes = round_up(tiling->config.stages * stage_bytes, SWIZZLE_ALIGNMENT);
    tiling->slots = slot_bytes ? at_most((room - ring_bytes) / all_warps, MOST_OWN_SLOTS) : 1;
    tiling->staging_bytes = tiling->slots * slot_bytes;
    tiling->shared_bytes = filter_bytes + ring_bytes + WARPS * tiling->staging_bytes + BARRIER_BYTES;
    return true;
}

static Refusal propose(Lowering *lowering, ProductKernel *product) {
    const evt_options *options = lowering->options;
    if (!options_allow(options, product->is_asked_for))
        return (Refusal){"it has only the ping-pong tiles 128x64 and 128x128, with neither clusters nor split-K"};
    if (lowering->plan->target.arch != ARCH_HOPPER || !kind_suits(lowering))
        return (Refusal){"it runs on sm_90a, and takes a 16-bit fprop, or a dgrad of stride 1, with one group"};
    Refusal refusal =
        wgmma_accept(lowering, product, product->is_asked_for || options->schedule == EVT_SCHEDULE_PINGPONG);
    if (refusal.reason)
        return (Refusal){refusal.reason};
    if (!product->is_asked_for && !has_own_tile(options) && size_within(lowering->view.m, FEWEST_ROWS - 1))
        return (Refusal){"the problem is too small"};
    Narrow *narrow = product->own = NEW(lowering->scope, Narrow, 1);
    narrow->is_stem = lowering->view.convolution != lowering->dag->convolution;
    if (!size_within(lowering->view.n, 128) || !divide_depth(lowering, narrow) || !place_windows(lowering, narrow) ||
        !measure_runs(lowering, narrow))
        return (Refusal){"the filter is too large, or its windows overlap too little"};
    narrow->stage_runs = runs_in_a_stage(narrow);
    // Left open, the fusion may ask for a wider tile, which a later mainloop then has.
    product->widths =
        tile_widths(&(Tiler){lowering, product->is_asked_for ? &rules : wgmma_mainloop.tiles, &product->arithmetic});
    return (Refusal){0};
}

static const Refusal no_room = {"the filter does not fit a tile, or shared memory, beside this epilogue"};

static Refusal fit(Lowering *lowering, ProductKernel *product) {
    Narrow *narrow = product->own;
    narrow->width = choose_width(lowering, product);
    if (!narrow->width || !share_memory(lowering, narrow, product->epilogue.slot_bytes, &(Tiling){0}))
        return no_room;
    product->fusion.widths = 1U << narrow->width / 64;
    wgmma_find_operands(lowering, product, STEP_BYTES); // runs take lines in whole units
    tiled_choose(lowering, product);
    return (Refusal){0};
}

static Refusal settle(Lowering *lowering, ProductKernel *product) {
    tiled_settle(lowering, product);
    lowering->plan->alternatives.count = 0; // the other tile is too narrow, or only wastes columns
    plan_note(lowering, "the filter stays in shared memory, and each pixel is loaded once for a whole row of taps");
    return share_memory(lowering, product->own, product->epilogue.slot_bytes, &product->tiling) ? (Refusal){0}
                                                                                                : no_room;
}

/* Changes an operand's map from what wgmma's mainloop reads to runs or slabs. */
static void adapt_map(const Lowering *lowering, const Narrow *narrow, const Operand *operand, TensorMapRecipe *map) {
    int slab_depth = narrow->slab_row_bytes / ELEMENT_BYTES, unit = narrow->unit_bytes / ELEMENT_BYTES;
    if (operand->access == ACCESS_MN_MAJOR) {
        map->box[2] = slab_depth;
    } else if (!map->is_im2col) {
        map->box[0] = slab_depth;
        map->swizzle_bytes = narrow->slab_row_bytes;
    } else {
        if (narrow->is_stem) {
            map->extent_steps[0] = lowering_literal(lowering, unit)->step;
            map_set_axis(map, 1, narrow->line_units, lowering_literal(lowering, unit), narrow->run_units);
        } else {
            map->upper_steps[0] = upper_corner(lowering, narrow)->step;
            map->pixel_step_steps[0] = lowering_literal(lowering, 1)->step;
        }
        map->box[0] = unit;
        map->box[1] = narrow->run_units;
        map->swizzle_bytes = narrow->run_swizzle > 16 ? narrow->run_swizzle : 0;
    }
}

static void declare(Writer *writer, const ProductKernel *product, Declaration *declaration) {
    const Narrow *narrow = product->own;
    wgmma_declare_config(writer->lowering, product, declaration);
    config_line(declaration, "int RUNS = %d, STAGE_RUNS = %d, RUN_UNITS = %d, UNIT_BYTES = %d, RUN_SWIZZLE = %d",
                narrow->runs, narrow->stage_runs, narrow->run_units, narrow->unit_bytes, narrow->run_swizzle);
    config_line(declaration, "int WINDOW_STEP = %d, TAP_DISTANCE = %d, SLAB_ROW_BYTES = %d", narrow->window_step,
                narrow->tap_distance, narrow->slab_row_bytes);
    config_line(declaration, "int TAPS = %d, TAP_STEPS = %d, TAP_BYTES = %d", narrow->taps, narrow->tap_steps,
                narrow->tap_bytes);
    for (int which = 0; which < 2; which++) {
        TensorMapRecipe map = wgmma_operand_map(writer->lowering, product, which);
        adapt_map(writer->lowering, narrow, &product->operands[which], &map);
        parameter_tensor_map(writer, which == ARGUMENT_A ? "a" : "b", product->operands[which].buffer, &map);
    }
    declare_convolution(writer, &product->arithmetic, product->operands);
    parameter_variable(writer, "line_gap", narrow->line_gap);
    tiled_declare_geometry(writer, product);
}

const Mainloop narrow_mainloop = {{NULL, "mainloop/narrow.cuh operands/convolution_boxes.cuh"},
                                  "run_narrow_product",
                                  .has_tma = true,
                                  &rules,
                                  propose,
                                  fit,
                                  settle,
                                  declare};
