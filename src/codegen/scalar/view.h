/* accum as a batch of matrix products. A mainloop chooses which of accum's axes make the batches, rows and columns,
 * and all that follows the product is planned from that alone. */
#pragma once

#include "codegen/scalar/index.h"

enum { NO_AXIS = -1 }; // of the batches that are a ragged product's groups of rows

/* One digit of a coordinate, which moves `weight` along an axis of accum. */
typedef struct ViewDigit {
    Size extent;
    int axis;
    Size weight;
} ViewDigit;

typedef struct ViewDigits {
    int count;
    ViewDigit items[EVT_MAX_RANK]; // outermost first
} ViewDigits;

typedef struct ProductView {
    ViewDigits digits[COORDINATE_COLUMN + 1];
    Size batches, m, n, k;
    Size reached[EVT_MAX_RANK];     // how far the digits go along an axis that they may overshoot; else NULL
    const Convolution *convolution; // as the mainloop walks it, which for a stem is not the DAG's
} ProductView;

ProductView view_empty(Sizes *sizes); // every size is 1

/* Appends a digit, or a whole axis as one, and counts it in the batches, m or n. */
void view_add_digit(ProductView *view, Coordinate coordinate, ViewDigit digit);
void view_add_axis(ProductView *view, Coordinate coordinate, int axis, Size extent);

Shape view_extents(const ProductView *view, Coordinate coordinate);

/* The element of accum at a batch, row and column. A row that may lie outside accum must pass `row_tests`. */
Tuple view_element(Exprs *exprs, const ProductView *view, const Shape *accum, const Index *const *coordinates,
                   ExprList *row_tests);
