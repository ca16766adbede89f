#include "ir/convolution.h"

#include "support/tensor.h"
#include "support/text.h"

#include <inttypes.h>
#include <string.h>

const char *const conv_kind_names[] = {
    [EVT_CONV_FPROP] = "fprop", [EVT_CONV_DGRAD] = "dgrad", [EVT_CONV_WGRAD] = "wgrad"};
const char *const conv_mode_names[] = {[EVT_CORRELATION] = "correlation", [EVT_CONVOLUTION] = "convolution"};

static const char *const tensor_names[CONV_TENSOR_COUNT] = {"activation", "filter", "output gradient"};

/* Each is a setting of its own even where values coincide, so that a kernel's source does not depend on that. */
enum { TAG_GROUPS = 1, TAG_PAD_BEFORE, TAG_PAD_AFTER, TAG_STRIDE, TAG_DILATION, TAG_OPEN_EXTENT };

typedef struct Settler {
    Sizes *sizes;
    const evt_convolution *options;
    const Shape *a, *b;
    Convolution *convolution;
} Settler;

ConvTensor conv_tensor_at(evt_conv_kind kind, int place) {
    static const ConvTensor tensors[][CONV_ACCUM + 1] = {
        [EVT_CONV_FPROP] = {CONV_ACTIVATION, CONV_FILTER, CONV_RESULT},
        [EVT_CONV_DGRAD] = {CONV_RESULT, CONV_FILTER, CONV_ACTIVATION},
        [EVT_CONV_WGRAD] = {CONV_RESULT, CONV_ACTIVATION, CONV_FILTER},
    };
    return tensors[kind][place];
}

static void require_not_negative(Scope *scope, const char *name, int64_t value) {
    if (value < 0)
        fail(scope, EVT_ERROR_ARGUMENT, "a convolution cannot have the negative %s %" PRId64, name, value);
}

void convolution_check_options(Scope *scope, const evt_convolution *options) {
    if ((unsigned)options->kind > EVT_CONV_WGRAD || (unsigned)options->mode > EVT_CONVOLUTION)
        fail(scope, EVT_ERROR_ARGUMENT, "the options give the convolution an unknown kind or mode");
    if (!options->kind && memcmp(options, &(evt_convolution){0}, sizeof *options) != 0)
        fail(scope, EVT_ERROR_ARGUMENT, "the options describe a convolution, but do not give its kind");
    if (options->interleave != 0 && options->interleave != 32 && options->interleave != 64)
        fail(scope, EVT_ERROR_ARGUMENT, "the interleave must be 32 or 64, not %d", options->interleave);
    require_not_negative(scope, "number of groups", options->groups);
    for (int axis = 0; axis < MAX_SPATIAL_RANK; axis++) {
        require_not_negative(scope, "padding", options->pad_before[axis]);
        require_not_negative(scope, "padding", options->pad_after[axis]);
        require_not_negative(scope, "stride", options->stride[axis]);
        require_not_negative(scope, "dilation", options->dilation[axis]);
        require_not_negative(scope, "extent", options->extents[axis]);
    }
}

static _Noreturn PRINTF_LIKE(2) void refuse(const Settler *settler, const char *format, ...) {
    Scope *scope = settler->sizes->scope;
    evt_conv_kind kind = settler->options->kind;
    Text cause = {scope};
    va_list arguments;
    va_start(arguments, format);
    text_vprintf(&cause, format, arguments);
    va_end(arguments);
    fail(scope, EVT_ERROR_ARGUMENT, "%s (the %s is %s, and the %s %s)", text_string(&cause),
         tensor_names[conv_tensor_at(kind, ARGUMENT_A)], shape_text(scope, settler->a),
         tensor_names[conv_tensor_at(kind, ARGUMENT_B)], shape_text(scope, settler->b));
}

static const char *axis_name(const Convolution *convolution, int axis) {
    static const char *const names[MAX_SPATIAL_RANK] = {"depth", "height", "width"};
    return names[axis + MAX_SPATIAL_RANK - convolution->rank];
}

static Size setting(const Settler *settler, int tag, int axis, int64_t value) {
    return size_tagged_setting(settler->sizes, tag * MAX_SPATIAL_RANK + axis, value);
}

static Size last_extent(const Shape *shape) { return shape->extents[shape->rank - 1]; }

static void require_groups_divide(const Settler *settler, Size count, const char *things) {
    Size groups = settler->convolution->groups;
    if (!size_divides(groups, count))
        refuse(settler, "%" PRId64 " groups do not divide the %" PRId64 " %s", groups->value, count->value, things);
}

static void settle_channels(const Settler *settler) {
    Convolution *convolution = settler->convolution;
    const Shape *a = settler->a, *b = settler->b;
    evt_conv_kind kind = convolution->kind;
    Size groups = convolution->groups;
    convolution->images = a->extents[0];
    convolution->filters = kind == EVT_CONV_FPROP ? b->extents[0] : last_extent(a);
    if (kind == EVT_CONV_DGRAD) {
        if (!size_equal(b->extents[0], convolution->filters))
            refuse(settler, "the channels disagree: the output gradient has %" PRId64 ", for %" PRId64 " filters",
                   convolution->filters->value, b->extents[0]->value);
        convolution->group_channels = last_extent(b);
        convolution->channels = size_multiply(last_extent(b), groups);
    } else {
        convolution->channels = last_extent(kind == EVT_CONV_FPROP ? a : b);
        require_groups_divide(settler, convolution->channels, "channels");
        convolution->group_channels = size_divide(convolution->channels, groups);
    }
    require_groups_divide(settler, convolution->filters, "filters");
    if (kind == EVT_CONV_FPROP && !size_equal(last_extent(b), convolution->group_channels))
        refuse(settler, "the channels disagree: the activation has %" PRId64 "%s, but the filter has %" PRId64,
               convolution->group_channels->value, groups->value > 1 ? " in each group" : "", last_extent(b)->value);
    if (kind == EVT_CONV_WGRAD && !size_equal(b->extents[0], convolution->images))
        refuse(settler, "the batch sizes disagree: %" PRId64 " and %" PRId64, a->extents[0]->value,
               b->extents[0]->value);
}

static Size padded_input(const Convolution *convolution, int axis) {
    return size_add(convolution->input[axis], size_add(convolution->pad_before[axis], convolution->pad_after[axis]));
}

/* From the first of `count` points that are `step` apart to the last, both included. */
static Size span_of(const Settler *settler, const char *name, int axis, Size count, Size step) {
    if ((double)(count->value - 1) * (double)step->value > (double)TENSOR_MAX_ELEMENTS)
        refuse(settler, "a size overflows: the %s spans over 2^48 elements in %s", name,
               axis_name(settler->convolution, axis));
    return size_plus(size_multiply(size_plus(count, -1), step), 1);
}

static Size filter_span(const Settler *settler, int axis) {
    const Convolution *convolution = settler->convolution;
    return span_of(settler, "dilated filter", axis, convolution->filter[axis], convolution->dilation[axis]);
}

static Size output_span(const Settler *settler, int axis) {
    const Convolution *convolution = settler->convolution;
    return span_of(settler, "strided output gradient", axis, convolution->output[axis], convolution->stride[axis]);
}

static Size forward_extent(const Settler *settler, int axis) {
    const Convolution *convolution = settler->convolution;
    Size padded = padded_input(convolution, axis), span = filter_span(settler, axis);
    if (!size_at_most(span, padded))
        refuse(settler, "the filter is larger than the padded input: in %s it spans %" PRId64 "%s, of %" PRId64,
               axis_name(convolution, axis), span->value,
               span->value > convolution->filter[axis]->value ? " with its dilation" : "", padded->value);
    return size_plus(size_divide(size_subtract(padded, span), convolution->stride[axis]), 1);
}

/* Where no extent fits, these give one that the forward extent then refuses. */
static Size smallest_input(const Settler *settler, int axis) {
    const Convolution *convolution = settler->convolution;
    Size padded = size_plus(size_add(output_span(settler, axis), filter_span(settler, axis)), -1);
    return size_maximum(size_subtract(padded, size_add(convolution->pad_before[axis], convolution->pad_after[axis])),
                        size_literal(settler->sizes, 1));
}

static Size smallest_filter(const Settler *settler, int axis) {
    const Convolution *convolution = settler->convolution;
    Size one_more_output = size_add(output_span(settler, axis), convolution->stride[axis]);
    Size slack = size_subtract(padded_input(convolution, axis), one_more_output);
    return size_maximum(size_plus(size_divide(slack, convolution->dilation[axis]), 2), size_literal(settler->sizes, 1));
}

static Size spatial_extent(const Settler *settler, int operand, int axis) {
    Size extent = (operand == ARGUMENT_A ? settler->a : settler->b)->extents[1 + axis];
    if (size_is(extent, 0))
        refuse(settler, "the %s has a %s of 0", tensor_names[conv_tensor_at(settler->options->kind, operand)],
               axis_name(settler->convolution, axis));
    return extent;
}

static void settle_window(const Settler *settler, int axis) {
    const evt_convolution *options = settler->options;
    Convolution *convolution = settler->convolution;
    convolution->pad_before[axis] = setting(settler, TAG_PAD_BEFORE, axis, options->pad_before[axis]);
    convolution->pad_after[axis] = setting(settler, TAG_PAD_AFTER, axis, options->pad_after[axis]);
    convolution->stride[axis] = setting(settler, TAG_STRIDE, axis, options->stride[axis] ? options->stride[axis] : 1);
    convolution->dilation[axis] =
        setting(settler, TAG_DILATION, axis, options->dilation[axis] ? options->dilation[axis] : 1);
}

static void settle_extents(const Settler *settler, int axis) {
    Convolution *convolution = settler->convolution;
    evt_conv_kind kind = convolution->kind;
    Size *const extents[CONV_TENSOR_COUNT] = {convolution->input, convolution->filter, convolution->output};
    for (int operand = ARGUMENT_A; operand <= ARGUMENT_B; operand++)
        extents[conv_tensor_at(kind, operand)][axis] = spatial_extent(settler, operand, axis);
    int64_t asked = settler->options->extents[axis];
    Size *open = &extents[conv_tensor_at(kind, CONV_ACCUM)][axis];
    if (asked > TENSOR_MAX_ELEMENTS)
        refuse(settler, "a size overflows: accum's %s is over 2^48", axis_name(convolution, axis));
    if (asked)
        *open = setting(settler, TAG_OPEN_EXTENT, axis, asked);
    else if (kind != EVT_CONV_FPROP)
        *open = kind == EVT_CONV_DGRAD ? smallest_input(settler, axis) : smallest_filter(settler, axis);
    Size forward = forward_extent(settler, axis);
    if (!convolution->output[axis])
        convolution->output[axis] = forward;
    if (!size_equal(forward, convolution->output[axis]))
        refuse(settler,
               "the sizes disagree: in %s, an input of %" PRId64 " and a filter of %" PRId64
               " give an output of %" PRId64 " with this padding, stride and dilation, not %" PRId64,
               axis_name(convolution, axis), convolution->input[axis]->value, convolution->filter[axis]->value,
               forward->value, convolution->output[axis]->value);
}

static void require_countable(const Settler *settler) {
    Shape accum = convolution_shape(settler->convolution, CONV_ACCUM);
    double count = 1;
    for (int axis = 0; axis < accum.rank; axis++)
        count *= accum.extents[axis]->value ? (double)accum.extents[axis]->value : 1;
    if (count > (double)TENSOR_MAX_ELEMENTS)
        refuse(settler, "a size overflows: accum would have the shape %s, with over 2^48 elements",
               shape_text(settler->sizes->scope, &accum));
}

const Convolution *convolution_settle(Sizes *sizes, const evt_convolution *options, const Shape *a, const Shape *b) {
    Convolution *convolution = NEW(sizes->scope, Convolution, 1);
    Settler settler = {sizes, options, a, b, convolution};
    if (a->rank != b->rank || a->rank < 3 || a->rank > MAX_SPATIAL_RANK + 2)
        refuse(&settler, "A and B must have one rank: 3, 4 or 5 for a convolution in 1-D, 2-D or 3-D");
    convolution->kind = options->kind;
    convolution->flipped = options->mode == EVT_CONVOLUTION;
    convolution->rank = a->rank - 2;
    convolution->interleave = options->interleave;
    convolution->groups =
        options->groups > 1 ? setting(&settler, TAG_GROUPS, 0, options->groups) : size_literal(sizes, 1);
    settle_channels(&settler);
    for (int axis = 0; axis < convolution->rank; axis++) {
        settle_window(&settler, axis);
        settle_extents(&settler, axis);
    }
    require_countable(&settler);
    return convolution;
}

static Shape tensor_shape(const Convolution *convolution, ConvTensor tensor) {
    const Size first[CONV_TENSOR_COUNT] = {convolution->images, convolution->filters, convolution->images};
    const Size *const spatial[CONV_TENSOR_COUNT] = {convolution->input, convolution->filter, convolution->output};
    const Size last[CONV_TENSOR_COUNT] = {convolution->channels, convolution->group_channels, convolution->filters};
    Shape shape = {1, {first[tensor]}};
    for (int axis = 0; axis < convolution->rank; axis++)
        shape.extents[shape.rank++] = spatial[tensor][axis];
    shape.extents[shape.rank++] = last[tensor];
    return shape;
}

Shape convolution_shape(const Convolution *convolution, int place) {
    return tensor_shape(convolution, conv_tensor_at(convolution->kind, place));
}

Size convolution_letter(const Convolution *convolution, char letter) {
    static const char *const letters[CONV_TENSOR_COUNT] = {"dhw", "trs", "zpq"};
    for (int tensor = 0; tensor < CONV_TENSOR_COUNT; tensor++)
        for (int axis = 0; axis < convolution->rank; axis++)
            if (letter == letters[tensor][axis + MAX_SPATIAL_RANK - convolution->rank])
                return tensor_shape(convolution, (ConvTensor)tensor).extents[1 + axis];
    if (letter == 'n')
        return convolution->images;
    if (letter == 'c')
        return convolution->channels;
    return letter == 'k' ? convolution->filters : NULL;
}
