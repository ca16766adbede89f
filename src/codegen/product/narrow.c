#include "codegen/product/narrow.h"

#include "codegen/product/view.h"

enum { TILE_ROWS = 128, ELEMENT_BYTES = 2, WGMMA_BYTES = 32, BARRIER_BYTES = 512, WARPS = 8 };
enum { MOST_RUN_UNITS = 1024, SWIZZLE_UNITS = 8, SWIZZLE_ALIGNMENT = 1024, MOST_SLOTS = 2, MOST_SLABS = 128 };
/* A stage's steps are unrolled, and ptxas takes time for the square of their number. */
enum { MOST_STAGE_STEPS = 28 };
/* Short runs share a stage, which saves barriers, up to these sizes. */
enum { SHARED_STAGE_BYTES = 24576, SHARED_STAGE_STEPS = 18 };
/* A smaller problem gains too little to be worth a kernel of its own. */
enum { FEWEST_ROWS = 8192 };
enum { FEWEST_STAGES = 3, AMPLE_STAGES = 4, MOST_EPILOGUE_REGISTERS = 72 };

static int round_up(int value, int multiple) { return (value + multiple - 1) / multiple * multiple; }
static int at_most(int value, int limit) { return value < limit ? value : limit; }

static bool is_at_most(Size size, int64_t most) { return size_at_most(size, size_literal(size->table, most)); }

static int w_axis(const Lowering *lowering) { return lowering->convolution->rank - 1; }

static bool is_asked_for(const evt_options *options) {
    return options->tile[0] == TILE_ROWS && options->tile[1] && options->schedule == EVT_SCHEDULE_PINGPONG;
}

static bool options_allow(const evt_options *options) {
    return options->cluster <= 1 && options->split_k <= 1 &&
           (is_asked_for(options) || (!options->tile[0] && !options->tile[1] && !options->stages &&
                                      options->schedule != EVT_SCHEDULE_COOPERATIVE));
}

static bool kind_suits(const Lowering *lowering, const Mainloop *mainloop) {
    const Convolution *convolution = lowering->convolution;
    return convolution && mainloop->is_hopper && !lowering->sizes->wants_generality &&
           type_bits(mainloop->types[0]) == 8 * ELEMENT_BYTES && convolution->kind != EVT_CONV_WGRAD &&
           !product_has_residues(convolution) && size_is(convolution->groups, 1);
}

/* Of the narrowest tile that holds all the columns; 0 if none does. */
static int choose_width(const Lowering *lowering, const ProductKernel *product) {
    int widest = product->epilogue.registers > MOST_EPILOGUE_REGISTERS ? 64 : 128;
    for (int width = 64; width <= widest; width += 64)
        if (product->fusion.widths >> width / 64 & 1 && is_at_most(lowering->n, width))
            return width;
    return 0;
}

/* Sets how k is cut into runs, taps and steps. */
static bool divide_depth(const Lowering *lowering, Narrow *narrow) {
    const Convolution *convolution = lowering->convolution;
    Size bytes = size_times(product_channels(convolution), ELEMENT_BYTES), taps = convolution->filter[w_axis(lowering)];
    Size steps = size_minimum(size_divide_up(bytes, lowering_literal(lowering, WGMMA_BYTES)),
                              lowering_literal(lowering, STEP_BYTES / WGMMA_BYTES));
    Size slabs =
        size_multiply(product_taps(convolution), size_divide_up(bytes, lowering_literal(lowering, STEP_BYTES)));
    if ((narrow->is_stem ? !is_at_most(bytes, STEP_BYTES) : size_is(taps, 1)) ||
        !is_at_most(size_multiply(taps, steps), MOST_STAGE_STEPS) || !is_at_most(slabs, MOST_SLABS))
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
    const Convolution *convolution = lowering->convolution;
    int w = w_axis(lowering);
    Size extent = convolution->kind == EVT_CONV_DGRAD ? convolution->output[w] : convolution->input[w];
    return size_subtract(size_add(product_axis(convolution, w).lower, narrow->line_units), extent);
}

/* Sets the length of a line, and of a run that holds any tile's windows. Fails unless that saves a third of A's loads.
 */
static bool measure_runs(const Lowering *lowering, Narrow *narrow) {
    Size windows = product_axis(lowering->convolution, w_axis(lowering)).grid;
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
    if (!is_at_most(units, at_most(MOST_RUN_UNITS, narrow->taps * TILE_ROWS * 2 / 3)) ||
        !is_at_most(narrow->line_units, 1 << 30) ||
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
    tiling->slots = slot_bytes ? at_most((room - ring_bytes) / all_warps, MOST_SLOTS) : 1;
    tiling->staging_bytes = tiling->slots * slot_bytes;
    tiling->shared_bytes = filter_bytes + ring_bytes + WARPS * tiling->staging_bytes + BARRIER_BYTES;
    return true;
}

void narrow_propose(Lowering *lowering, ProductKernel *product) {
    if (!options_allow(lowering->options) || !kind_suits(lowering, &product->mainloop) ||
        (!is_asked_for(lowering->options) && is_at_most(lowering->m, FEWEST_ROWS - 1)))
        return;
    Narrow narrow = {lowering->convolution != lowering->dag->convolution, choose_width(lowering, product)};
    if (!narrow.width || !divide_depth(lowering, &narrow) || !place_windows(lowering, &narrow) ||
        !measure_runs(lowering, &narrow))
        return;
    narrow.stage_runs = runs_in_a_stage(&narrow);
    if (!share_memory(lowering, &narrow, product->epilogue.slot_bytes, &(Tiling){0}))
        return;
    product->mainloop.narrow = scope_copy(lowering->scope, &narrow, 1, sizeof narrow);
    evt_options *options = scope_copy(lowering->scope, lowering->options, 1, sizeof *options);
    options->tile[0] = TILE_ROWS;
    options->tile[1] = narrow.width;
    options->schedule = EVT_SCHEDULE_PINGPONG;
    options->cluster = options->split_k = 1;
    lowering->options = options;
}

void narrow_settle(Lowering *lowering, ProductKernel *product) {
    const Narrow *narrow = product->mainloop.narrow;
    if (narrow && share_memory(lowering, narrow, product->epilogue.slot_bytes, &product->tiling))
        plan_note(lowering, "the filter stays in shared memory, and each pixel is loaded once for a whole row of taps");
    else
        product->mainloop.narrow = NULL;
}

void narrow_adapt_map(const Lowering *lowering, const Narrow *narrow, const Operand *operand, TensorMapRecipe *map) {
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

void narrow_write_config(Text *text, const Narrow *narrow) {
    text_printf(text,
                "    static constexpr int RUNS = %d, STAGE_RUNS = %d, RUN_UNITS = %d, UNIT_BYTES = %d, "
                "RUN_SWIZZLE = %d;\n",
                narrow->runs, narrow->stage_runs, narrow->run_units, narrow->unit_bytes, narrow->run_swizzle);
    text_printf(text, "    static constexpr int WINDOW_STEP = %d, TAP_DISTANCE = %d, SLAB_ROW_BYTES = %d;\n",
                narrow->window_step, narrow->tap_distance, narrow->slab_row_bytes);
    text_printf(text, "    static constexpr int TAPS = %d, TAP_STEPS = %d, TAP_BYTES = %d;\n", narrow->taps,
                narrow->tap_steps, narrow->tap_bytes);
}
