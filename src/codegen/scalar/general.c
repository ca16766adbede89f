#include "codegen/scalar/general.h"

#include <stdlib.h>

Tuple general_kernel_start(Lowering *lowering, GeneralKernel *kernel, const Buffer *buffer, const Shape *shape) {
    int order[EVT_MAX_RANK];
    for (int axis = 0; axis < shape->rank; axis++) {
        int place = axis;
        for (; place > 0 && buffer->argument != WORKSPACE &&
               llabs(buffer->strides[order[place - 1]]->value) < llabs(buffer->strides[axis]->value);
             place--)
            order[place] = order[place - 1];
        order[place] = axis;
    }
    Shape walked = {shape->rank};
    for (int place = 0; place < shape->rank; place++)
        walked.extents[place] = shape->extents[order[place]];
    kernel->element = expr_coordinate(&lowering->exprs, COORDINATE_ELEMENT, shape_count(lowering->sizes, shape));
    Tuple in_order = tuple_unflatten(&lowering->exprs, index_of(&lowering->exprs, kernel->element), &walked, ALL_AXES),
          at = {0};
    for (int place = 0; place < shape->rank; place++)
        at.axes[order[place]] = in_order.axes[place];
    return at;
}

GeneralKernel copying_kernel(Lowering *lowering, const char *purpose, const Buffer *to, const Buffer *from,
                             const Shape *shape) {
    Exprs *exprs = &lowering->exprs;
    GeneralKernel kernel = {purpose};
    Tuple at = general_kernel_start(lowering, &kernel, to, shape);
    const Expr *value = from ? expr_load(exprs, from, buffer_offset(exprs, from, &at, shape), from->name)
                             : expr_constant(exprs, to->type, 0);
    PUSH(lowering->scope, kernel.stores, lowering_store(lowering, to, shape, &at, value));
    return kernel;
}
