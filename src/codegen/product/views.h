/* A convolution as a batch of products: kernels/operands/taps.cuh has the table. */
#pragma once

#include "codegen/scalar/lowering.h"

ProductView view_of_convolution(const Convolution *convolution);

/* wgrad's taps are batches there. As columns, they fill the tiles that few channels would leave empty. */
ProductView view_of_filter_gradient(const Convolution *convolution, Coordinate of_taps);
static inline bool view_has_taps_in_columns(const ProductView *view) {
    return view->convolution && view->digits[COORDINATE_COLUMN].count > 1;
}

/* For a convolution: how the product walks one spatial axis. The names are ConvolutionAxis's, in taps.cuh. */
typedef struct ProductAxis {
    Size grid, pixel_step, residues, tap_step, shift_step, lower;
    Size most_taps;    // that one tile sums over
    Size upper, reach; // im2col's upper corner, and its greatest offset
} ProductAxis;
ProductAxis product_axis(const Convolution *convolution, int axis);

Size filter_taps(const Convolution *convolution);
Size product_taps(const Convolution *convolution);     // the most that one tile sums over
Size product_channels(const Convolution *convolution); // that fprop or dgrad sums over in each tap
bool product_has_residues(const Convolution *convolution);

/* About how many times the products read each element of the operands, beyond what their tiles share. */
double product_reuse(const Lowering *lowering, int which);

/* How many products of m by n by k it amounts to. */
static inline Size whole_products(const Lowering *lowering) {
    return dag_raggedness(lowering->dag) ? lowering_literal(lowering, 1) : lowering->view.batches;
}

double product_flops(const Lowering *lowering);

int64_t greatest_common_divisor(int64_t a, int64_t b);
