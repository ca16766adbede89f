#include "codegen/product/window.h"

#include "codegen/fuse/epilogue.h"
#include "codegen/product/views.h"

#include <limits.h>

/* Registers hold a few rows of a window, and each of its elements is a load to compile. */
enum { WIDEST_WINDOW = 48, LARGEST_WINDOW = 180 };

static WindowAxis spatial_axis(const Convolution *convolution, int axis) {
    bool is_dgrad = convolution->kind == EVT_CONV_DGRAD;
    // Strides and dilations are the same for every problem of a plan, so their values may be read.
    return (WindowAxis){1 + axis,
                        (is_dgrad ? convolution->output : convolution->input)[axis],
                        (is_dgrad ? convolution->input : convolution->output)[axis],
                        convolution->filter[axis],
                        convolution->pad_before[axis],
                        (int)convolution->stride[axis]->value,
                        (int)convolution->dilation[axis]->value};
}

/* Innermost first, but that axes with one pixel and one tap go last. */
static WindowShape order_axes(const Lowering *lowering) {
    const Convolution *convolution = lowering->dag->convolution;
    WindowShape shape = {0};
    int last = convolution->rank;
    for (int axis = convolution->rank - 1; axis >= 0; axis--) {
        WindowAxis along = spatial_axis(convolution, axis);
        bool is_trivial = !lowering->sizes->wants_generality && size_is(along.filter, 1) && size_is(along.pixels, 1);
        shape.axes[is_trivial ? last-- : shape.rank++] = along;
    }
    shape.axes[shape.rank] = (WindowAxis){
        0, convolution->images, convolution->images, lowering_literal(lowering, 1), lowering_literal(lowering, 0), 1,
        1};
    shape.rank = convolution->rank + 1;
    return shape;
}

static bool is_short(const WindowAxis *axis, int most) { return size_is_small(axis->pixels, most); }

/* A square loads the least if taps go both ways, and a line if they go one. */
static int pixels_across(const WindowAxis *x, const WindowAxis *y, bool is_planar) {
    if (is_short(x, 2))
        return is_short(x, 1) ? 1 : 2;
    if (is_short(y, 1))
        return PATCH_ROWS;
    if (size_is(y->filter, 1) && !is_short(x, 8))
        return x->stride > 2 ? 4 : PATCH_ROWS / x->stride;
    return is_short(y, 2) || (is_planar && !is_short(x, 12)) ? 8 : 4;
}

static WindowReach reach_with(const WindowAxis *axis, bool is_dgrad, WindowReach reach) {
    reach.scale = is_dgrad ? 1 : axis->stride;
    reach.divisor = is_dgrad ? axis->stride : 1;
    reach.pixel_step = reach.scale * reach.spacing;
    reach.tap_step = is_dgrad ? -axis->dilation : axis->dilation;
    int highest = INT_MIN, first = 0;
    reach.lowest = INT_MAX;
    for (int i = 0; i < reach.pixels * reach.taps; i++) {
        int scaled = i % reach.pixels * reach.pixel_step + i / reach.pixels * reach.tap_step + reach.phase;
        if (scaled % reach.divisor)
            continue;
        int position = scaled / reach.divisor;
        first = highest == INT_MIN ? position : first;
        reach.unit = (int)greatest_common_divisor(reach.unit, position > first ? position - first : first - position);
        reach.lowest = position < reach.lowest ? position : reach.lowest;
        highest = position > highest ? position : highest;
    }
    reach.unit = reach.unit ? reach.unit : 1;
    reach.window = (highest - reach.lowest) / reach.unit + 1;
    return reach;
}

/* The most taps that divide the filter and fit. A dilated filter overlaps itself only for pixels as far apart. A
 * strided dgrad unrolls its whole filter, or else takes pixels that all meet the same taps. */
static WindowReach choose_reach(const WindowAxis *axis, bool is_dgrad, int pixels, int most_taps, int widest) {
    bool has_residues = is_dgrad && axis->stride > 1;
    bool spreads =
        axis->stride == 1 && axis->dilation > 1 && pixels > 1 && !is_short(axis, pixels * axis->dilation - 1);
    int64_t filter = most_taps > 1 ? size_pin(axis->filter) : 1;
    int most = has_residues ? most_taps * axis->stride : most_taps;
    for (int taps = filter < most ? (int)filter : most; taps > 1; taps--) {
        if (filter % taps || (has_residues && (taps < filter || pixels % axis->stride)))
            continue;
        WindowReach reach = {pixels, spreads ? axis->dilation : 1, taps};
        if (has_residues)
            reach.phase = (int)size_pin(size_modulo(axis->pad, size_literal(axis->pad->table, axis->stride)));
        reach = reach_with(axis, is_dgrad, reach);
        if (reach.window <= widest)
            return reach;
    }
    return reach_with(axis, is_dgrad, (WindowReach){pixels, has_residues && pixels > 1 ? axis->stride : 1, 1});
}

WindowShape window_choose(const Lowering *lowering, int most_taps, bool is_planar) {
    bool is_dgrad = lowering->dag->convolution->kind == EVT_CONV_DGRAD;
    WindowShape shape = order_axes(lowering);
    WindowAxis *x = &shape.axes[0], *y = &shape.axes[1];
    int across = pixels_across(x, y, is_planar);
    WindowReach along = x->reach = choose_reach(x, is_dgrad, across, most_taps, WIDEST_WINDOW);
    y->reach = choose_reach(y, is_dgrad, PATCH_ROWS / across, most_taps / along.taps, LARGEST_WINDOW / along.window);
    shape.patches = shape.slabs = lowering_literal(lowering, 1);
    for (WindowAxis *axis = x; axis < x + shape.rank; axis++) {
        if (axis > y)
            axis->reach = choose_reach(axis, is_dgrad, 1, 1, 1);
        int spacing = axis->reach.spacing;
        Size spans = size_divide_up(axis->pixels, lowering_literal(lowering, (int64_t)axis->reach.pixels * spacing));
        axis->patches = size_minimum(size_times(spans, spacing), axis->pixels);
        axis->slabs = size_divide(axis->filter, lowering_literal(lowering, axis->reach.taps));
        shape.patches = size_multiply(shape.patches, axis->patches);
        shape.slabs = size_multiply(shape.slabs, axis->slabs);
    }
    return shape;
}
