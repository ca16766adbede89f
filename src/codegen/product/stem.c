#include "codegen/product/stem.h"

static int element_bytes(const Lowering *lowering) {
    return (type_bits(lowering->dag->accum->operands[0]->type) + 7) / 8;
}

/* The fewest channels with which every window starts on 16 bytes. */
static int padded_channels(const Lowering *lowering) {
    const Convolution *convolution = lowering->dag->convolution;
    int64_t step = convolution->stride[convolution->rank - 1]->value * element_bytes(lowering);
    int padded = (int)size_pin(convolution->channels);
    while (padded * step % 16)
        padded++;
    return padded;
}

const Convolution *stem_fold(Lowering *lowering) {
    const Convolution *convolution = lowering->dag->convolution;
    int w = convolution->rank - 1;
    if (lowering->sizes->wants_generality || convolution->kind == EVT_CONV_DGRAD || !size_is(convolution->groups, 1) ||
        convolution->dilation[w]->value != 1 ||
        size_at_most(lowering_literal(lowering, 16 / element_bytes(lowering)), convolution->channels) ||
        size_is(convolution->filter[w], 1))
        return NULL;
    Convolution *folded = scope_copy(lowering->scope, convolution, 1, sizeof *folded);
    folded->channels = folded->group_channels = size_times(convolution->filter[w], padded_channels(lowering));
    folded->input[w] = convolution->output[w];
    folded->filter[w] = folded->stride[w] = lowering_literal(lowering, 1);
    folded->pad_before[w] = folded->pad_after[w] = lowering_literal(lowering, 0);
    return folded;
}

static bool is_input(const OperandRequest *request) {
    return (request->which == ARGUMENT_A) == (request->lowering->dag->convolution->kind == EVT_CONV_FPROP);
}

/* The pixels that one thread copies, which make whole vectors; 0 if it copies one element. */
static int pixels_in_a_run(const OperandRequest *request, int channels) {
    enum { LONGEST_RUN = 32 };
    int vector = preparation_run(request), pixels = 1;
    while (pixels * channels % vector)
        pixels++;
    return is_input(request) && vector > 1 && pixels * channels <= LONGEST_RUN ? pixels : 0;
}

/* The index, moved into `extent` if it may lie outside. */
static const Index *source_clamp(Exprs *exprs, CopiedElement *source, const Index *index, Size extent) {
    const Expr *clamped = expr_of_index(exprs, EXPR_CLAMPED, index, extent);
    PUSH(exprs->scope, source->clamps, clamped);
    return index_of(exprs, clamped);
}

/* What the copy holds at `in_copy`. */
static CopiedElement source_of(const OperandRequest *request, Tuple in_copy) {
    Lowering *lowering = request->lowering;
    Exprs *exprs = &lowering->exprs;
    const Convolution *original = lowering->dag->convolution;
    const Shape *given = &lowering->dag->accum->operands[request->which]->shape;
    int w = original->rank - 1, along = 1 + w, channel = 2 + w;
    CopiedElement source = {in_copy};
    if (in_copy.axes[channel]->count)
        source.at.axes[channel] = source_clamp(exprs, &source, in_copy.axes[channel], given->extents[channel]);
    else
        source.is_zero = size_at_most(given->extents[channel], in_copy.axes[channel]->constant);
    if (is_input(request))
        source.at.axes[along] = source_clamp(
            exprs, &source, index_plus(exprs, in_copy.axes[along], size_times(original->pad_before[w], -1)),
            given->extents[along]);
    else if (original->flipped)
        source.at.axes[along] =
            index_plus(exprs, index_scale(exprs, in_copy.axes[along], lowering_literal(lowering, -1)),
                       size_plus(original->filter[w], -1));
    return source;
}

Operand stem_operand(const OperandRequest *request) {
    Lowering *lowering = request->lowering;
    Exprs *exprs = &lowering->exprs;
    const Convolution *original = lowering->dag->convolution, *folded = lowering->view.convolution;
    const Shape *given = &lowering->dag->accum->operands[request->which]->shape;
    evt_type type = request->arithmetic->types[request->which];
    bool is_filter = !is_input(request);
    int w = original->rank - 1, along = 1 + w, channel = 2 + w, channels = padded_channels(lowering);
    int pixels = pixels_in_a_run(request, channels);
    Size in_a_run = lowering_literal(lowering, pixels ? pixels : 1);

    Shape walked = *given;
    walked.extents[channel] = lowering_literal(lowering, pixels ? 1 : channels);
    if (!is_filter) // with its padding, as far as the last window reaches
        walked.extents[along] = size_divide_up(
            size_add(size_multiply(size_plus(original->output[w], -1), original->stride[w]), original->filter[w]),
            in_a_run);
    Shape shape = walked;
    shape.extents[along] = size_multiply(walked.extents[along], in_a_run);
    shape.extents[channel] = lowering_literal(lowering, channels);
    Preparation preparation = {"its channels are padded, so that a row of the filter is one tap",
                               expr_coordinate(exprs, COORDINATE_ELEMENT, shape_count(lowering->sizes, &walked))};
    Tuple in_copy = tuple_unflatten(exprs, index_of(exprs, preparation.element), &walked, ALL_AXES);
    in_copy.axes[along] = index_scale(exprs, index_apart(exprs, in_copy.axes[along], walked.extents[along]), in_a_run);
    for (int j = 0; j < (pixels ? pixels * channels : 1); j++) {
        Tuple next = in_copy;
        next.axes[along] = index_plus(exprs, in_copy.axes[along], lowering_literal(lowering, j / channels));
        next.axes[channel] = index_plus(exprs, in_copy.axes[channel], lowering_literal(lowering, j % channels));
        PUSH(lowering->scope, preparation.sources, source_of(request, next));
    }

    View view = {given->extents[0], folded->channels, .channel_stride = lowering_literal(lowering, 1),
                 .group_stride = lowering_literal(lowering, 0)};
    Size stride =
        padded_elements(size_times(shape.extents[along], channels), type, is_filter ? 16 : request->line_bytes);
    view.extents[w] = is_filter ? folded->filter[w] : folded->input[w];
    view.strides[w] = is_filter ? stride : size_times(original->stride[w], channels);
    preparation.offset = tuple_flatten(exprs, &in_copy, &shape, 1U << along | 1U << channel);
    for (int axis = w; axis >= 0; axis--) {
        preparation.offset = index_add(exprs, preparation.offset, index_scale(exprs, in_copy.axes[axis], stride));
        *(axis ? &view.strides[axis - 1] : &view.outer_stride) = stride;
        *(axis ? &view.extents[axis - 1] : &view.outer) = shape.extents[axis];
        stride = size_multiply(stride, shape.extents[axis]);
    }
    preparation.plane_stride = stride;
    // Windows overlap, so no pitch of theirs is awkward for the cache.
    return (Operand){add_preparation(request, &preparation, stride), ACCESS_K_MAJOR, 16, lowering_literal(lowering, 0),
                     .view = view};
}
