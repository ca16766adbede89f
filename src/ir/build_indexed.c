/* Reading, adding and storing at places that a tensor gives. */
#include "ir/build.h"

#include <inttypes.h>

static int axis_of_places(Dag *dag, const Node *operand, const Node *places, int64_t axis) {
    if (places->shape.rank != operand->shape.rank)
        fail(dag->scope, EVT_ERROR_SOURCE,
             "indices of the shape %s need as many dimensions as the shape %s has; add one with ids[..., None]",
             shape_text(dag->scope, &places->shape), shape_text(dag->scope, &operand->shape));
    return dag_axis(dag, axis, operand->shape.rank);
}

/* Their common shape, but for `extent` along the axis. */
static Shape shape_across(Dag *dag, const Node *operand, const Node *places, int axis, Size extent) {
    Shape left = operand->shape, right = places->shape;
    left.extents[axis] = right.extents[axis] = extent;
    return dag_broadcast_shapes(dag, &left, &right);
}

static void require_countable(Dag *dag, Size extent, const char *operation) {
    if (!size_within(extent, INT32_MAX))
        fail(dag->scope, EVT_ERROR_SOURCE, "'%s' takes at most 2^31 - 1 elements along a dimension, not %" PRId64,
             operation, extent->value);
}

const Node *dag_gather(Dag *dag, const Node *operand, const Node *places, int64_t axis) {
    Node node = {.kind = NODE_GATHER,
                 .type = operand->type,
                 .operand_count = 2,
                 .operands = (const Node *[]){operand, places},
                 .axis = axis_of_places(dag, operand, places, axis)};
    node.shape = shape_across(dag, operand, places, node.axis, places->shape.extents[node.axis]);
    if (size_is(operand->shape.extents[node.axis], 0) && !dag->is_for_gradients)
        return dag_broadcast(dag, dag_number(dag, node.type, node_missing(&node)), &node.shape);
    return dag_intern(dag, &node);
}

const Node *dag_scatter(Dag *dag, const Node *operand, const Node *places, Size extent, int64_t axis) {
    int along = axis_of_places(dag, operand, places, axis);
    Shape terms = dag_broadcast_shapes(dag, &operand->shape, &places->shape), spread = places->shape;
    spread.extents[along] = terms.extents[along];
    if (!size_at_most(size_literal(dag->sizes, 0), extent))
        fail(dag->scope, EVT_ERROR_SOURCE, "the size %" PRId64 " is negative", extent->value);
    require_countable(dag, extent, "add_along_axis");
    require_countable(dag, terms.extents[along], "add_along_axis");
    if (!shape_equal(&operand->shape, &terms))
        operand = dag_broadcast(dag, operand, &terms);
    if (!shape_equal(&places->shape, &spread))
        places = dag_broadcast(dag, places, &spread);
    return dag_intern(dag, &(Node){.kind = NODE_SCATTER,
                                   .type = type_widened(operand->type),
                                   .shape = shape_across(dag, operand, places, along, extent),
                                   .operand_count = 2,
                                   .operands = (const Node *[]){operand, places},
                                   .axis = along});
}

const Node *dag_top(Dag *dag, Reducer reducer, const Node *operand, Size count, int64_t axis) {
    Node node = {.kind = NODE_TOP,
                 .type = reducer == REDUCE_MAX ? operand->type : EVT_I32,
                 .shape = operand->shape,
                 .operand_count = 1,
                 .operands = &operand,
                 .axis = dag_axis(dag, axis, operand->shape.rank),
                 .reducer = reducer};
    Size extent = operand->shape.extents[node.axis];
    if (!size_at_most(size_literal(dag->sizes, 0), count) || !size_at_most(count, extent))
        fail(dag->scope, EVT_ERROR_SOURCE, "'topk' cannot take %" PRId64 " elements along dimension %d of the shape %s",
             count->value, node.axis, shape_text(dag->scope, &operand->shape));
    require_countable(dag, extent, "topk");
    node.shape.extents[node.axis] = count;
    if (reducer == REDUCE_MAX && dag->is_for_gradients)
        return dag_gather(dag, operand, dag_top(dag, REDUCE_ARGMAX, operand, count, axis), axis);
    return dag_intern(dag, &node);
}

const Node *dag_places_along(Dag *dag, const Node *places, int rank, int axis) {
    Shape shape = {rank};
    for (int i = 0; i < rank; i++)
        shape.extents[i] = i == axis ? shape_count(dag->sizes, &places->shape) : size_literal(dag->sizes, 1);
    return dag_reshape(dag, places, &shape);
}

const Node *dag_contents(Dag *dag, int number, evt_type type, const Shape *shape) {
    return dag_intern(dag, &(Node){.kind = NODE_CONTENTS, .type = type, .shape = *shape, .argument = number});
}

const Node *dag_store(Dag *dag, const Node *before, const Node *slices, const Node *places, int axis,
                      const Node *values) {
    Slices *region = NEW(dag->scope, Slices, 1);
    for (int i = 0; i < before->shape.rank; i++) {
        region->starts[i] = size_literal(dag->sizes, 0);
        region->counts[i] = slices->shape.extents[i];
        region->steps[i] = 1;
    }
    for (; slices->kind == NODE_SLICE; slices = slices->operands[0]) {
        region->starts[slices->axis] = slices->start;
        region->steps[slices->axis] = slices->step;
    }
    const Node *operands[] = {before, values, places ? dag_places_along(dag, places, 1, 0) : NULL};
    return dag_intern(dag, &(Node){.kind = NODE_STORE,
                                   .type = before->type,
                                   .shape = before->shape,
                                   .operand_count = places ? 3 : 2,
                                   .operands = operands,
                                   .axis = places ? axis : 0,
                                   .region = region});
}

static bool lies_below(const Slices *low, const Slices *high, int axis) {
    Size ends[2];
    for (int i = 0; i < 2; i++) {
        const Slices *region = i ? high : low;
        Size last =
            size_add(region->starts[axis], size_times(size_plus(region->counts[axis], -1), region->steps[axis]));
        ends[i] = (region->steps[axis] > 0) == (i == 0) ? last : region->starts[axis];
    }
    return ends[0]->value < ends[1]->value && !size_at_most(ends[1], ends[0]);
}

bool stores_are_apart(const Node *left, const Node *right) {
    for (int axis = 0; axis < left->shape.rank; axis++)
        if (lies_below(left->region, right->region, axis) || lies_below(right->region, left->region, axis))
            return true;
    return false;
}
