#include "codegen/product/views.h"

int64_t greatest_common_divisor(int64_t a, int64_t b) { return b ? greatest_common_divisor(b, a % b) : a; }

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

ProductView view_of_filter_gradient(const Convolution *convolution, Coordinate of_taps) {
    ProductView view = view_empty(convolution->images->table);
    view.convolution = convolution;
    Size filters = size_divide(convolution->filters, convolution->groups);
    view_add_digit(&view, COORDINATE_BATCH, (ViewDigit){convolution->groups, 0, filters});
    view_add_axis(&view, COORDINATE_ROW, 0, filters);
    view.k = convolution->images;
    for (int axis = 0; axis < convolution->rank; axis++) {
        view_add_axis(&view, of_taps, 1 + axis, convolution->filter[axis]);
        view.k = size_multiply(view.k, convolution->output[axis]);
    }
    view_add_axis(&view, COORDINATE_COLUMN, 1 + convolution->rank,
                  size_divide(convolution->channels, convolution->groups));
    return view;
}

ProductView view_of_convolution(const Convolution *convolution) {
    if (convolution->kind == EVT_CONV_WGRAD)
        return view_of_filter_gradient(convolution, COORDINATE_BATCH);
    ProductView view = view_empty(convolution->images->table);
    view.convolution = convolution;
    bool is_dgrad = convolution->kind == EVT_CONV_DGRAD;
    view_add_axis(&view, COORDINATE_ROW, 0, convolution->images);
    for (int axis = 0; axis < convolution->rank; axis++) {
        ProductAxis along = product_axis(convolution, axis);
        if (!is_dgrad) {
            view_add_axis(&view, COORDINATE_ROW, 1 + axis, along.grid);
            continue;
        }
        view_add_digit(&view, COORDINATE_ROW, (ViewDigit){along.grid, 1 + axis, convolution->stride[axis]});
        view_add_axis(&view, COORDINATE_BATCH, 1 + axis, along.residues);
        view.reached[1 + axis] = size_multiply(along.grid, along.residues);
    }
    Size columns = size_divide(is_dgrad ? convolution->channels : convolution->filters, convolution->groups);
    view_add_digit(&view, COORDINATE_BATCH, (ViewDigit){convolution->groups, 1 + convolution->rank, columns});
    view_add_axis(&view, COORDINATE_COLUMN, 1 + convolution->rank, columns);
    view.k = size_multiply(product_taps(convolution), product_channels(convolution));
    return view;
}

Size filter_taps(const Convolution *convolution) {
    Size taps = convolution->filter[0];
    for (int axis = 1; axis < convolution->rank; axis++)
        taps = size_multiply(taps, convolution->filter[axis]);
    return taps;
}

double product_reuse(const Lowering *lowering, int which) {
    const Convolution *convolution = lowering->view.convolution;
    return convolution && (which == ARGUMENT_A ? !view_has_taps_in_columns(&lowering->view)
                                               : convolution->kind == EVT_CONV_WGRAD)
               ? (double)filter_taps(convolution)->value
               : 1;
}

double product_flops(const Lowering *lowering) {
    const Convolution *convolution = lowering->dag->convolution;
    if (!convolution)
        return 2.0 * (double)whole_products(lowering)->value * (double)lowering->view.m->value *
               (double)lowering->view.n->value * (double)lowering->view.k->value;
    double flops = 2.0 * (double)convolution->images->value * (double)convolution->filters->value *
                   (double)convolution->channels->value / (double)convolution->groups->value *
                   (double)filter_taps(convolution)->value;
    for (int axis = 0; axis < convolution->rank; axis++)
        flops *= (double)convolution->output[axis]->value;
    return flops;
}
