#include "codegen/scalar/view.h"

ProductView view_empty(Sizes *sizes) {
    Size one = size_literal(sizes, 1);
    return (ProductView){.batches = one, one, one, one};
}

void view_add_digit(ProductView *view, Coordinate coordinate, ViewDigit digit) {
    ViewDigits *digits = &view->digits[coordinate];
    Size *count = coordinate == COORDINATE_BATCH ? &view->batches : coordinate == COORDINATE_ROW ? &view->m : &view->n;
    digits->items[digits->count++] = digit;
    *count = size_multiply(*count, digit.extent);
}

void view_add_axis(ProductView *view, Coordinate coordinate, int axis, Size extent) {
    view_add_digit(view, coordinate, (ViewDigit){extent, axis, size_literal(extent->table, 1)});
}

Shape view_extents(const ProductView *view, Coordinate coordinate) {
    Shape shape = {view->digits[coordinate].count};
    for (int i = 0; i < shape.rank; i++)
        shape.extents[i] = view->digits[coordinate].items[i].extent;
    return shape;
}

Tuple view_element(Exprs *exprs, const ProductView *view, const Shape *accum, const Index *const *coordinates,
                   ExprList *row_tests) {
    Tuple at = {0};
    for (int axis = 0; axis < accum->rank; axis++)
        at.axes[axis] = index_zero(exprs);
    for (Coordinate coordinate = COORDINATE_BATCH; coordinate <= COORDINATE_COLUMN; coordinate++) {
        Shape extents = view_extents(view, coordinate);
        Tuple values = tuple_unflatten(exprs, coordinates[coordinate], &extents, ALL_AXES);
        for (int i = 0; i < extents.rank; i++) {
            ViewDigit digit = view->digits[coordinate].items[i];
            if (digit.axis != NO_AXIS)
                at.axes[digit.axis] =
                    index_add(exprs, at.axes[digit.axis], index_scale(exprs, values.axes[i], digit.weight));
        }
    }
    for (int axis = 0; axis < accum->rank; axis++)
        if (view->reached[axis] && !size_equal(view->reached[axis], accum->extents[axis]))
            PUSH(exprs->scope, *row_tests, expr_of_index(exprs, EXPR_BELOW, at.axes[axis], accum->extents[axis]));
    return at;
}
