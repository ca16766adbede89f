#include "codegen/product/view.h"

static int64_t greatest_common_divisor(int64_t a, int64_t b) { return b ? greatest_common_divisor(b, a % b) : a; }

ProductAxis product_axis(const Convolution *convolution, int axis) {
    Size stride = convolution->stride[axis], dilation = convolution->dilation[axis], filter = convolution->filter[axis];
    Size pad = convolution->pad_before[axis], one = size_literal(pad->table, 1);
    Size span = size_multiply(size_plus(filter, -1), dilation);
    if (convolution->kind != EVT_CONV_DGRAD)
        return (ProductAxis){convolution->output[axis],
                             stride,
                             one,
                             one,
                             dilation,
                             size_times(pad, -1),
                             convolution->kind == EVT_CONV_WGRAD ? one : filter,
                             size_subtract(convolution->pad_after[axis], span),
                             span};
    // Strides and dilations are the same for every problem of a plan, so their values may be read.
    int64_t common = greatest_common_divisor(stride->value, dilation->value);
    ProductAxis result = {
        size_divide_up(convolution->input[axis], stride),    one,
        size_minimum(stride, convolution->input[axis]),      size_setting(pad->table, stride->value / common),
        size_setting(pad->table, -dilation->value / common), size_divide_up(size_subtract(pad, span), stride)};
    result.most_taps = size_divide_up(filter, result.tap_step);
    result.upper = size_add(result.lower, size_subtract(result.grid, convolution->output[axis]));
    result.reach = size_subtract(size_divide_up(pad, stride), result.lower);
    return result;
}

Size product_taps(const Convolution *convolution) {
    Size taps = product_axis(convolution, 0).most_taps;
    for (int axis = 1; axis < convolution->rank; axis++)
        taps = size_multiply(taps, product_axis(convolution, axis).most_taps);
    return taps;
}

Size product_channels(const Convolution *convolution) {
    return size_divide(convolution->kind == EVT_CONV_DGRAD ? convolution->filters : convolution->channels,
                       convolution->groups);
}

bool product_has_residues(const Convolution *convolution) {
    bool strided = false;
    for (int axis = 0; axis < convolution->rank; axis++)
        strided |= convolution->stride[axis]->value > 1;
    return strided && convolution->kind == EVT_CONV_DGRAD;
}

static Shape pixel_shape(const Convolution *convolution) {
    Shape shape = {1 + convolution->rank, {convolution->images}};
    for (int axis = 0; axis < convolution->rank; axis++)
        shape.extents[1 + axis] = product_axis(convolution, axis).grid;
    return shape;
}

/* The group is the first axis for wgrad, and else the last. */
static Shape batch_shape(const Convolution *convolution) {
    bool is_wgrad = convolution->kind == EVT_CONV_WGRAD;
    Shape shape = {1 + convolution->rank};
    shape.extents[is_wgrad ? 0 : convolution->rank] = convolution->groups;
    for (int axis = 0; axis < convolution->rank; axis++)
        shape.extents[is_wgrad + axis] =
            is_wgrad ? convolution->filter[axis] : product_axis(convolution, axis).residues;
    return shape;
}

void product_read_sizes(Lowering *lowering) {
    const Node *accum = lowering->dag->accum;
    const Convolution *convolution = lowering->convolution;
    if (!convolution) {
        const Shape *shape = &accum->shape, *a = &accum->operands[0]->shape;
        lowering->batches = shape->rank == 3 ? shape->extents[0] : lowering_literal(lowering, 1);
        lowering->m = shape->extents[shape->rank - 2];
        lowering->n = shape->extents[shape->rank - 1];
        lowering->k = a->extents[a->rank - 1];
        return;
    }
    Shape pixels = pixel_shape(convolution), batches = batch_shape(convolution);
    Size filters = size_divide(convolution->filters, convolution->groups);
    bool is_wgrad = convolution->kind == EVT_CONV_WGRAD;
    lowering->batches = shape_count(lowering->sizes, &batches);
    lowering->m = is_wgrad ? filters : shape_count(lowering->sizes, &pixels);
    lowering->n =
        convolution->kind == EVT_CONV_FPROP ? filters : size_divide(convolution->channels, convolution->groups);
    lowering->k = is_wgrad ? shape_count(lowering->sizes, &pixels)
                           : size_multiply(product_taps(convolution), product_channels(convolution));
}

Tuple product_element(Lowering *lowering, const Index *batch, const Index *row, const Index *column,
                      ExprList *row_tests) {
    Exprs *exprs = &lowering->exprs;
    const Convolution *convolution = lowering->convolution;
    int last = lowering->dag->accum->shape.rank - 1;
    Tuple at = {{batch}};
    if (!convolution) {
        at.axes[last - 1] = row;
        at.axes[last] = column;
        return at;
    }
    Shape pixels = pixel_shape(convolution), batches = batch_shape(convolution);
    Tuple layer = tuple_unflatten(exprs, batch, &batches, ALL_AXES);
    if (convolution->kind == EVT_CONV_WGRAD) {
        layer.axes[0] = index_add(exprs, index_scale(exprs, layer.axes[0], lowering->m), row);
        layer.axes[last] = column;
        return layer;
    }
    at = tuple_unflatten(exprs, row, &pixels, ALL_AXES);
    at.axes[last] = index_add(exprs, index_scale(exprs, layer.axes[convolution->rank], lowering->n), column);
    for (int axis = 0; convolution->kind == EVT_CONV_DGRAD && axis < convolution->rank; axis++) {
        Size stride = convolution->stride[axis], extent = convolution->input[axis];
        at.axes[1 + axis] = index_add(exprs, index_scale(exprs, at.axes[1 + axis], stride), layer.axes[axis]);
        if (!size_equal(size_multiply(pixels.extents[1 + axis], batches.extents[axis]), extent))
            PUSH(lowering->scope, *row_tests, expr_of_index(exprs, EXPR_BELOW, at.axes[1 + axis], extent));
    }
    return at;
}

static double filter_taps(const Convolution *convolution) {
    double taps = 1;
    for (int axis = 0; axis < convolution->rank; axis++)
        taps *= (double)convolution->filter[axis]->value;
    return taps;
}

double product_reuse(const Lowering *lowering, int which) {
    const Convolution *convolution = lowering->convolution;
    return convolution && (which == ARGUMENT_A || convolution->kind == EVT_CONV_WGRAD) ? filter_taps(convolution) : 1;
}

double product_flops(const Lowering *lowering) {
    const Convolution *convolution = lowering->dag->convolution;
    if (!convolution)
        return 2.0 * (double)lowering->batches->value * (double)lowering->m->value * (double)lowering->n->value *
               (double)lowering->k->value;
    double flops = 2.0 * (double)convolution->images->value * (double)convolution->filters->value *
                   (double)convolution->channels->value / (double)convolution->groups->value * filter_taps(convolution);
    for (int axis = 0; axis < convolution->rank; axis++)
        flops *= (double)convolution->output[axis]->value;
    return flops;
}
