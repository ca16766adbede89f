#include "codegen/product/mainloop.h"

#include "codegen/product/stem.h"
#include "codegen/product/view.h"

/* Coordinates are 32-bit, with room for a ragged tile. */
static void require_addressable(Size size, const char *what) {
    if (!size_at_most(size, size_literal(size->table, INT32_MAX - (1 << 20) + 1)))
        fail(size->table->scope, EVT_ERROR_ARGUMENT, "%s is %lld, and the limit is 2^31 - 2^20", what,
             (long long)size->value);
}

static void require_limits(const Lowering *lowering, const Mainloop *mainloop) {
    const Convolution *convolution = lowering->convolution;
    require_addressable(lowering->batches, convolution ? "the number of groups, times taps or residues," : "l");
    require_addressable(lowering->m, convolution ? "the number of the product's rows" : "m");
    require_addressable(lowering->n, convolution ? "the number of channels in a group" : "n");
    require_addressable(convolution ? size_times(mainloop->steps, mainloop->step) : lowering->k,
                        convolution ? "the length of each sum" : "k");
    for (int axis = 0; convolution && axis < convolution->rank; axis++) {
        Size padding = size_add(convolution->pad_before[axis], convolution->pad_after[axis]);
        require_addressable(size_add(size_add(convolution->input[axis], padding), convolution->stride[axis]),
                            "a padded extent plus its stride");
    }
}

static bool is_between(Size size, int64_t least, int64_t most) {
    return size_at_most(size_literal(size->table, least), size) && size_at_most(size, size_literal(size->table, most));
}

static const int corner_limits[] = {[1] = 1 << 15, [2] = 1 << 7, [3] = 1 << 4}; // by rank, as cuda.h states them

bool is_im2col_corner(const Lowering *lowering, Size corner) {
    int limit = corner_limits[lowering->convolution->rank];
    return is_between(corner, -limit, limit - 1);
}

/* Why wgmma and TMA's im2col mode do not serve this convolution; NULL if they do. */
static const char *im2col_obstacle(const Lowering *lowering, bool insists) {
    const Convolution *convolution = lowering->convolution;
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

/* Returns im2col's obstacle, if one remains. */
static const char *fit_im2col(Lowering *lowering, bool insists) {
    const Convolution *folded = stem_fold(lowering);
    lowering->convolution = folded ? folded : lowering->dag->convolution;
    const char *obstacle = im2col_obstacle(lowering, insists || folded);
    lowering->convolution = obstacle ? lowering->dag->convolution : lowering->convolution;
    product_read_sizes(lowering);
    return obstacle;
}

static void count_steps(const Lowering *lowering, Mainloop *mainloop) {
    const Convolution *convolution = lowering->convolution;
    Size depth = mainloop->channel_pitch = lowering->k;
    if (convolution && convolution->kind != EVT_CONV_WGRAD) {
        Size unit = lowering_literal(lowering, mainloop->is_hopper ? mainloop->step : mainloop->step * 16 / STEP_BYTES);
        mainloop->channel_pitch = size_multiply(size_divide_up(product_channels(convolution), unit), unit);
        depth = size_multiply(product_taps(convolution), mainloop->channel_pitch);
    }
    mainloop->steps = size_divide_up(depth, lowering_literal(lowering, mainloop->step));
}

static bool is_small(const Lowering *lowering) {
    return !lowering->sizes->wants_generality && size_at_most(lowering->k, lowering_literal(lowering, 256)) &&
           size_at_most(shape_count(lowering->sizes, &lowering->dag->accum->shape),
                        lowering_literal(lowering, 64 * 64));
}

/* The type in which this mainloop's tensor cores, or failing those its f32 units, hold every value of `type`. */
static evt_type multiplied_type(evt_type type, bool has_fp8, int arch) {
    if (type == EVT_I4)
        return EVT_I8;
    if (type == EVT_BOOL)
        return EVT_U8;
    if (type_is_fp8(type) && !has_fp8)
        return EVT_F16;
    return arch < 80 && (type == EVT_BF16 || type == EVT_TF32) ? EVT_F32 : type;
}

/* Measured for Hopper, and published for older GPUs (Fasi, Higham, Mikaitis and Pranesh 2021). mma.sync gets the
 * older figures, the looser ones, since the same source runs on both. */
static ProductModel product_errors(const Mainloop *mainloop) {
    if (mainloop->multiply == MULTIPLY_SCALAR)
        return (ProductModel){1, 23, 23};
    bool is_fp8 = type_is_fp8(mainloop->types[0]), is_split = mainloop->multiply == MULTIPLY_SPLIT;
    return (ProductModel){.step_products = mainloop->step / (mainloop->is_hopper ? 4 : 8),
                          .term_bits = is_fp8                ? 13
                                       : mainloop->is_hopper ? 25
                                                             : 24,
                          .sum_bits = is_fp8 ? 13 : 23,
                          .run_length = mainloop->promotes ? mainloop->step : 0,
                          .split_operands = is_split};
}

Mainloop mainloop_choose(Lowering *lowering) {
    const Convolution *convolution = lowering->convolution;
    const Node *const *operands = lowering->dag->accum->operands;
    const evt_options *options = lowering->options;
    int arch = lowering->plan->target.arch;
    bool is_f32 = operands[0]->type == EVT_F32;
    bool asks_for_hopper = options->schedule == EVT_SCHEDULE_PINGPONG || options->cluster > 1;
    Mainloop mainloop = {.is_small = (is_f32 || arch != ARCH_HOPPER) && is_small(lowering)};
    // wgmma needs f32 operands split beforehand, in two more launches; mma.sync splits them in registers.
    mainloop.is_hopper = arch == ARCH_HOPPER && (!mainloop.is_small || asks_for_hopper);
    const char *obstacle = mainloop.is_hopper && convolution ? fit_im2col(lowering, asks_for_hopper) : NULL;
    if (obstacle) {
        plan_note(lowering, scope_printf(lowering->scope, "the convolution runs on mma.sync: %s", obstacle));
        mainloop.is_hopper = false;
    }
    bool has_fp8 = mainloop.is_hopper && !(convolution && convolution->kind == EVT_CONV_WGRAD);
    for (int which = 0; which < 2; which++)
        mainloop.types[which] = multiplied_type(operands[which]->type, has_fp8, arch);
    if (mainloop.types[0] == EVT_F32)
        mainloop.multiply = arch < 80 ? MULTIPLY_SCALAR : MULTIPLY_SPLIT;
    mainloop.planes = mainloop.is_hopper && is_f32 ? 2 : 1;
    if (mainloop.planes == 2)
        mainloop.types[0] = mainloop.types[1] = EVT_TF32;
    mainloop.promotes = mainloop.multiply == MULTIPLY_SPLIT || type_is_fp8(mainloop.types[0]);
    mainloop.step = STEP_BYTES * 8 / type_bits(mainloop.types[0]);
    mainloop.errors = product_errors(&mainloop);
    count_steps(lowering, &mainloop);
    require_limits(lowering, &mainloop);
    return mainloop;
}
