#include "fuzz/conv_case.h"

#include "support/tensor.h"
#include "support/text.h"

/* Below 1 if the filter does not fit. */
static int64_t output_extent(const ConvNumbers *numbers, int axis) {
    int64_t room = numbers->input[axis] + numbers->pad_before[axis] + numbers->pad_after[axis] -
                   (numbers->filter[axis] - 1) * numbers->dilation[axis] - 1;
    return room < 0 ? 0 : room / numbers->stride[axis] + 1;
}

static evt_tensor tensor_of(const ConvNumbers *numbers, ConvTensor which) {
    evt_tensor tensor = {.rank = numbers->rank + 2,
                         .shape = {which == CONV_FILTER ? numbers->filters : numbers->images}};
    for (int axis = 0; axis < numbers->rank; axis++)
        tensor.shape[axis + 1] = which == CONV_RESULT ? output_extent(numbers, axis)
                                                      : (which == CONV_FILTER ? numbers->filter : numbers->input)[axis];
    tensor.shape[numbers->rank + 1] =
        which == CONV_RESULT ? numbers->filters : numbers->channels / (which == CONV_FILTER ? numbers->groups : 1);
    return tensor;
}

evt_tensor conv_case_tensor(const ConvCase *conv, int place) {
    return tensor_of(&conv->numbers, conv_tensor_at(conv->kind, place));
}

int64_t conv_case_depth(const ConvCase *conv) {
    const ConvNumbers *numbers = &conv->numbers;
    bool is_wgrad = conv->kind == EVT_CONV_WGRAD;
    int64_t depth = is_wgrad ? numbers->images
                             : (conv->kind == EVT_CONV_FPROP ? numbers->channels : numbers->filters) / numbers->groups;
    for (int axis = 0; axis < numbers->rank; axis++)
        depth *= is_wgrad ? output_extent(numbers, axis) : numbers->filter[axis];
    return depth;
}

/* The rare long strides, dilations and pads are past what a tensor map can describe. */
static void pick_axis(Dice *dice, ConvNumbers *numbers, int axis, bool is_pointwise) {
    static const int longest[] = {[1] = 300, [2] = 30, [3] = 11};
    int filter = is_pointwise ? 1 : ONE_NUMBER(dice, 1, 2, 3, 3, 3, 3, 4, 5, 7);
    int dilation = dice_percent(dice, 78) ? 1 : ONE_NUMBER(dice, 2, 2, 2, 3, 3, 4, 18);
    int reach = (filter - 1) * dilation, padding = is_pointwise && dice_percent(dice, 80) ? 0 : dice_below(dice, 10);
    numbers->filter[axis] = filter;
    numbers->dilation[axis] = dilation;
    numbers->stride[axis] = dice_percent(dice, 55) ? 1 : ONE_NUMBER(dice, 2, 2, 2, 2, 2, 3, 3, 4, 9);
    numbers->pad_before[axis] = padding < 3 ? 0 : padding < 7 ? reach / 2 : dice_below(dice, reach + 3);
    numbers->pad_after[axis] = padding < 7 ? numbers->pad_before[axis] : dice_below(dice, reach + 3);
    if (dice_percent(dice, 2))
        (dice_percent(dice, 50) ? numbers->pad_before : numbers->pad_after)[axis] = numbers->rank == 3 ? 17 : 130;
    numbers->input[axis] = dice_between(dice, 1, longest[numbers->rank]);
    while (output_extent(numbers, axis) < 1)
        numbers->input[axis]++;
}

/* Of one group: narrow, ragged or aligned. */
static int pick_channels(Dice *dice) {
    if (dice_percent(dice, 22))
        return dice_percent(dice, 4) ? 0 : ONE_NUMBER(dice, 1, 1, 2, 3, 3, 3, 4, 5, 7);
    if (dice_percent(dice, 22))
        return dice_between(dice, 9, 140);
    return ONE_NUMBER(dice, 8, 8, 16, 16, 24, 32, 32, 40, 48, 64, 64, 64, 72, 96, 128, 128, 160, 256);
}

static ConvNumbers pick_numbers(Dice *dice, int interleave, bool is_roomy) {
    ConvNumbers numbers = {ONE_NUMBER(dice, 1, 2, 2, 2, 3)};
    bool is_pointwise = dice_percent(dice, 10), is_narrow = !interleave && dice_percent(dice, 22);
    numbers.images = dice_percent(dice, 1) ? 0 : dice_between(dice, 1, is_roomy && dice_percent(dice, 30) ? 40 : 4);
    numbers.groups = dice_percent(dice, 78) ? 1 : dice_between(dice, 2, 4);
    if (is_narrow)
        numbers.groups = ONE_NUMBER(dice, 3, 8, 12, 32, 33, 64, 72, 144);
    bool is_depthwise = dice_percent(dice, 55);
    int64_t *counts[] = {&numbers.channels, &numbers.filters};
    for (int i = 0; i < COUNT_OF(counts); i++) {
        int in_group = !is_narrow     ? pick_channels(dice)
                       : is_depthwise ? 1 + (i == 1 && dice_percent(dice, 20))
                                      : ONE_NUMBER(dice, 1, 2, 3, 4, 4, 8, 16);
        *counts[i] = numbers.groups * (interleave ? interleave * (1 + in_group % 3) : in_group);
    }
    for (int axis = 0; axis < numbers.rank; axis++)
        pick_axis(dice, &numbers, axis, is_pointwise);
    return numbers;
}

static bool is_affordable(const ConvCase *conv, int64_t most_elements, int64_t most_products) {
    evt_tensor accum = conv_case_tensor(conv, CONV_ACCUM);
    bool fits = tensor_count(&accum) <= most_elements && tensor_count(&accum) * conv_case_depth(conv) <= most_products;
    for (int place = ARGUMENT_A; place <= ARGUMENT_B; place++) {
        evt_tensor operand = conv_case_tensor(conv, place);
        fits &= tensor_count(&operand) <= 2 * most_elements;
    }
    // A kernel's tiles are at least this wide and deep, however narrow the groups.
    enum { TILE_PRODUCTS = 8 * 8 };
    evt_tensor result = tensor_of(&conv->numbers, CONV_RESULT);
    int64_t padded = conv->numbers.groups * conv->numbers.images * TILE_PRODUCTS;
    for (int axis = 0; axis < conv->numbers.rank; axis++)
        padded *= result.shape[axis + 1] * conv->numbers.filter[axis];
    return fits && padded <= most_products;
}

ConvCase conv_case_pick(Dice *dice, evt_conv_kind kind, evt_type operand_type, int64_t most_elements,
                        int64_t most_products) {
    ConvCase conv = {kind, dice_percent(dice, 30) ? EVT_CONVOLUTION : EVT_CORRELATION};
    if ((operand_type == EVT_I8 || operand_type == EVT_U8 || operand_type == EVT_I4) && dice_percent(dice, 50))
        conv.interleave = operand_type == EVT_I4 ? 64 : 32;
    do
        conv.numbers = pick_numbers(dice, conv.interleave, most_elements > 1 << 18);
    while (!is_affordable(&conv, most_elements, most_products));
    return conv;
}

evt_convolution conv_case_options(const ConvCase *conv) {
    if (conv->kind == EVT_CONV_NONE)
        return (evt_convolution){0};
    const ConvNumbers *numbers = &conv->numbers;
    evt_convolution options = {conv->kind, conv->mode, (int32_t)numbers->groups, conv->interleave};
    for (int axis = 0; axis < numbers->rank; axis++) {
        options.pad_before[axis] = (int32_t)numbers->pad_before[axis];
        options.pad_after[axis] = (int32_t)numbers->pad_after[axis];
        options.stride[axis] = (int32_t)numbers->stride[axis];
        options.dilation[axis] = (int32_t)numbers->dilation[axis];
        options.extents[axis] = conv->kind == EVT_CONV_FPROP ? 0 : conv_case_tensor(conv, CONV_ACCUM).shape[axis + 1];
    }
    return options;
}

const char *conv_case_text(Scope *scope, const ConvCase *conv) {
    Text text = {scope};
    text_printf(&text, "--conv %s %s", conv_kind_names[conv->kind], conv_numbers_text(scope, &conv->numbers));
    if (conv->mode != EVT_CORRELATION)
        text_printf(&text, " --mode %s", conv_mode_names[conv->mode]);
    if (conv->interleave)
        text_printf(&text, " --interleave %d", conv->interleave);
    return text_string(&text);
}

char conv_case_letter(const ConvCase *conv, int64_t extent, bool prefers_channels) {
    static const char *const letters[] = {
        [CONV_ACTIVATION] = "ndhwc", [CONV_FILTER] = "ktrsc", [CONV_RESULT] = "nzpqk"};
    ConvTensor which = conv_tensor_at(conv->kind, CONV_ACCUM);
    evt_tensor accum = conv_case_tensor(conv, CONV_ACCUM);
    for (int i = 0; i < accum.rank; i++) {
        int axis = prefers_channels ? accum.rank - 1 - i : i;
        bool has_letter = which != CONV_FILTER || axis + 1 < accum.rank || conv->numbers.groups == 1;
        if (has_letter && accum.shape[axis] == extent)
            return letters[which][axis ? axis + MAX_SPATIAL_RANK - conv->numbers.rank : 0];
    }
    return 0;
}

static void lower(int64_t *value, int64_t to) { *value = to < *value ? to : *value; }

/* To the least, by half, or by one. */
static int64_t shortened(int64_t value, int step, int64_t least) {
    const int64_t candidates[] = {least, (value + 1) / 2, value - 1};
    return candidates[step] > least ? candidates[step] : least;
}

bool conv_case_simplify(ConvCase *conv, int choice) {
    enum { STEPS = 3, WHOLE_PARTS = 6, AXIS_PARTS = 6 };
    ConvNumbers *numbers = &conv->numbers;
    int part = choice / STEPS, step = choice % STEPS, axis = (part - WHOLE_PARTS) / AXIS_PARTS;
    if (conv->kind == EVT_CONV_NONE || (part >= WHOLE_PARTS && axis >= numbers->rank))
        return false;
    int64_t groups = numbers->groups, channels = numbers->channels / groups, filters = numbers->filters / groups;
    int64_t *whole[] = {&groups, &numbers->images, &channels, &filters};
    if (part < COUNT_OF(whole)) {
        lower(whole[part], shortened(*whole[part], step, 1));
    } else if (part == COUNT_OF(whole)) {
        conv->mode = EVT_CORRELATION;
    } else if (part < WHOLE_PARTS) {
        conv->interleave = 0;
    } else {
        int64_t *along[] = {numbers->pad_before, numbers->pad_after, numbers->dilation,
                            numbers->stride,     numbers->filter,    numbers->input};
        int which = (part - WHOLE_PARTS) % AXIS_PARTS;
        lower(&along[which][axis], shortened(along[which][axis], step, which >= 2));
    }
    numbers->groups = groups;
    numbers->channels = groups * channels;
    numbers->filters = groups * filters;
    return true;
}
