#include "codegen/product/pixels.h"

Refusal pixels_accept(const Lowering *lowering, const ProductKernel *product, int widest, int depth) {
    const evt_options *options = lowering->options;
    const int *tile = options->tile;
    if (!lowering->dag->convolution)
        return (Refusal){"it takes only convolutions"};
    bool is_wgrad = lowering->dag->convolution->kind == EVT_CONV_WGRAD;
    widest = is_wgrad ? 64 : widest;
    if ((tile[0] && tile[0] != 64) || tile[1] % 64 || tile[1] > widest || (tile[2] && tile[2] != depth))
        return (Refusal){
            scope_printf(lowering->scope, "its tiles are 64xNx%d, for a multiple of 64 up to %d", depth, widest)};
    if (options->stages || options_ask_for_cluster(options) || options->schedule == EVT_SCHEDULE_PINGPONG)
        return (Refusal){"it has no choice of stages, clusters or schedule"};
    if (options->split_k > 1 && (!is_wgrad || sums_in_kernel(options->split_k_mode)))
        return (Refusal){"only its wgrad splits k, in parallel"};
    bool is_for_tiles =
        options_describe_tile(options) || (is_wgrad && options->split_k) || lowering->sizes->wants_generality;
    return (Refusal){is_for_tiles && !product->is_asked_for ? "the options are for a mainloop with tiles" : NULL};
}

ProductView view_of_pixels(const Lowering *lowering, Size columns) {
    const Shape *shape = &lowering->dag->accum->shape;
    int channel_axis = shape->rank - 1;
    ProductView view = view_empty(lowering->sizes);
    if (columns != shape->extents[channel_axis])
        view_add_digit(&view, COORDINATE_BATCH,
                       (ViewDigit){size_divide(shape->extents[channel_axis], columns), channel_axis, columns});
    for (int axis = 0; axis < channel_axis; axis++)
        view_add_axis(&view, COORDINATE_ROW, axis, shape->extents[axis]);
    view_add_axis(&view, COORDINATE_COLUMN, channel_axis, columns);
    view.k = lowering->view.k;
    view.convolution = lowering->dag->convolution;
    return view;
}

Size pixels_slice(Lowering *lowering, ProductKernel *product, Size units, int fewest, Size blocks_in_slice) {
    Tiling *tiling = &product->tiling;
    Size wave = lowering_literal(lowering, (int64_t)lowering->plan->target.processors * tiling->resident_blocks);
    Size wanted =
        size_minimum(size_divide(wave, blocks_in_slice), size_divide(units, lowering_literal(lowering, fewest)));
    if (lowering->options->split_k)
        wanted = lowering_literal(lowering, lowering->options->split_k);
    Size in_slice = size_divide_up(units, size_maximum(wanted, lowering_literal(lowering, 1)));
    product->slices = size_divide_up(units, in_slice);
    product->fusion = fusion_of_slices(lowering, product->slices);
    product->stores_sums = true;
    tiling->config.split_k = (int)product->slices->value;
    tiling->config.split_k_mode = EVT_SPLIT_PARALLEL;
    return in_slice;
}
