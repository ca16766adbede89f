/* Shapes, views and concatenation. */
#include "ir/build.h"

#include <inttypes.h>

int dag_axis(Dag *dag, int64_t axis, int rank) {
    if (axis < -rank || axis >= rank)
        fail(dag->scope, EVT_ERROR_SOURCE, "dimension %" PRId64 " is out of range for %d dimension%s", axis, rank,
             rank == 1 ? "" : "s");
    return (int)(axis < 0 ? axis + rank : axis);
}

void dag_append_extent(Dag *dag, Shape *shape, Size extent) {
    if (shape->rank == EVT_MAX_RANK)
        fail(dag->scope, EVT_ERROR_SOURCE, "too many dimensions: the limit is %d", EVT_MAX_RANK);
    shape->extents[shape->rank++] = extent;
}

static bool is_negative(Size size) { return !size_at_most(size_literal(size->table, 0), size); }

/* NULL if they do not broadcast. A literal 1 goes first, since it needs no guard. */
static Size broadcast_extents(Size left, Size right) {
    Size one = size_literal(left->table, 1);
    if (left == one)
        return right;
    if (right == one || size_equal(left, right) || size_equal(right, one))
        return left;
    return size_equal(left, one) ? right : NULL;
}

Shape dag_broadcast_shapes(Dag *dag, const Shape *left, const Shape *right) {
    Shape shape = left->rank >= right->rank ? *left : *right;
    for (int back = 1; back <= left->rank && back <= right->rank; back++) {
        Size extent = broadcast_extents(left->extents[left->rank - back], right->extents[right->rank - back]);
        if (!extent)
            fail(dag->scope, EVT_ERROR_SOURCE, "the shapes %s and %s do not broadcast", shape_text(dag->scope, left),
                 shape_text(dag->scope, right));
        shape.extents[shape.rank - back] = extent;
    }
    return shape;
}

int node_misplaced_axis(const Node *node, const Shape *partner) {
    const Shape *shape = &node->shape;
    int shift = partner->rank - shape->rank, long_axes = 0;
    for (int axis = 0; axis < shape->rank; axis++)
        long_axes += !size_is_literally(shape->extents[axis], 1);
    if (shift < 0 || (shift == 0 && (node->kind != NODE_ARGUMENT || long_axes > 1)))
        return -1;
    for (int axis = 0; axis < shape->rank; axis++) {
        Size own = shape->extents[axis], met = partner->extents[axis + shift];
        for (int meant = 0; own != met && meant < partner->rank; meant++)
            if (own == partner->extents[meant] && !size_is_literal(own) && !size_is_literal(met) && !size_is(own, 1))
                return meant;
    }
    return -1;
}

static const Node *view_of(Dag *dag, const Node *operand, Node *view) {
    view->type = operand->type;
    view->operand_count = 1;
    view->operands = &operand;
    const Node *node = dag_intern(dag, view);
    view->operands = NULL;
    return node;
}

static const Node *with_shape(Dag *dag, NodeKind kind, const Node *operand, const Shape *shape) {
    if (shape_identical(&operand->shape, shape))
        return operand;
    return view_of(dag, operand, &(Node){.kind = kind, .shape = *shape});
}

const Node *dag_broadcast(Dag *dag, const Node *operand, const Shape *shape) {
    Shape common = dag_broadcast_shapes(dag, shape, &operand->shape);
    if (!shape_equal(&common, shape))
        fail(dag->scope, EVT_ERROR_SOURCE, "the shape %s does not broadcast to %s",
             shape_text(dag->scope, &operand->shape), shape_text(dag->scope, shape));
    return with_shape(dag, NODE_BROADCAST, operand, shape);
}

static Size extents_product(Dag *dag, const Shape *shape, int begin, int end) {
    Size product = size_literal(dag->sizes, 1);
    for (int axis = begin; axis < end; axis++)
        product = size_multiply(product, shape->extents[axis]);
    return product;
}

/* Whichever way this answers, the reshape is right, so only a match needs a guard. */
static bool cancels(Size left, Size right) { return left->value == right->value && size_equal(left, right); }

/* The extent at `open`, or NULL if there is none. Axes that the given extents account for are cancelled first, so that
 * (m, n) as (-1, 32, 128) has m rows, not m * n / 4096. */
static Size open_extent(Dag *dag, const Shape *from, const Shape *to, int open) {
    Size one = size_literal(dag->sizes, 1);
    Size before = extents_product(dag, to, 0, open), after = extents_product(dag, to, open + 1, to->rank);
    int begin = 0, end = from->rank;
    for (int axis = 1; before != one && axis <= end; axis++)
        if (cancels(extents_product(dag, from, 0, axis), before)) {
            begin = axis;
            before = one;
        }
    for (int axis = end - 1; after != one && axis >= begin; axis--)
        if (cancels(extents_product(dag, from, axis, from->rank), after)) {
            end = axis;
            after = one;
        }
    Size rest = extents_product(dag, from, begin, end), given = size_multiply(before, after);
    return size_divides(given, rest) ? size_divide(rest, given) : NULL;
}

const Node *dag_reshape(Dag *dag, const Node *operand, const Shape *shape) {
    Shape result = *shape;
    int open = -1;
    for (int axis = 0; axis < shape->rank; axis++) {
        if (!is_negative(shape->extents[axis]))
            continue;
        if (open >= 0 || !size_is(shape->extents[axis], -1))
            fail(dag->scope, EVT_ERROR_SOURCE, "the new shape %s may hold one -1, and no other negative extent",
                 shape_text(dag->scope, shape));
        open = axis;
    }
    if (open >= 0)
        result.extents[open] = open_extent(dag, &operand->shape, shape, open);
    if (open >= 0 ? !result.extents[open]
                  : !size_equal(shape_count(dag->sizes, shape), shape_count(dag->sizes, &operand->shape)))
        fail(dag->scope, EVT_ERROR_SOURCE, "cannot reshape %s to %s", shape_text(dag->scope, &operand->shape),
             shape_text(dag->scope, shape));
    return with_shape(dag, NODE_RESHAPE, operand, &result);
}

const Node *dag_insert_axis(Dag *dag, const Node *operand, int64_t axis) {
    int rank = operand->shape.rank + 1, inserted = dag_axis(dag, axis, rank);
    Shape shape = {0};
    for (int i = 0; i < rank; i++)
        dag_append_extent(dag, &shape,
                          i == inserted ? size_literal(dag->sizes, 1) : operand->shape.extents[i - (i > inserted)]);
    return with_shape(dag, NODE_RESHAPE, operand, &shape);
}

const Node *dag_repeat(Dag *dag, const Node *operand, Size times, int axis) {
    Shape joined = operand->shape;
    joined.extents[axis] = size_multiply(joined.extents[axis], times);
    operand = dag_insert_axis(dag, operand, axis + 1);
    Shape spread = operand->shape;
    spread.extents[axis + 1] = times;
    return dag_reshape(dag, dag_broadcast(dag, operand, &spread), &joined);
}

const Node *dag_drop_axes(Dag *dag, const Node *operand, unsigned axes) {
    Shape shape = {0};
    for (int axis = 0; axis < operand->shape.rank; axis++)
        if (!(axes >> axis & 1))
            dag_append_extent(dag, &shape, operand->shape.extents[axis]);
    return with_shape(dag, NODE_RESHAPE, operand, &shape);
}

const Node *dag_permute(Dag *dag, const Node *operand, const int64_t *order) {
    Node node = {.kind = NODE_PERMUTE, .shape.rank = operand->shape.rank};
    unsigned seen = 0;
    bool moves = false;
    for (int axis = 0; axis < node.shape.rank; axis++) {
        int from = dag_axis(dag, order[axis], node.shape.rank);
        if (seen >> from & 1)
            fail(dag->scope, EVT_ERROR_SOURCE, "the permutation names dimension %d twice", from);
        seen |= 1U << from;
        moves |= from != axis;
        node.order[axis] = from;
        node.shape.extents[axis] = operand->shape.extents[from];
    }
    return moves ? view_of(dag, operand, &node) : operand;
}

const Node *dag_slice(Dag *dag, const Node *operand, int axis, Size start, Size count, int64_t step) {
    if (count == operand->shape.extents[axis] && step == 1)
        return operand;
    Node node = {.kind = NODE_SLICE, .shape = operand->shape, .axis = axis, .start = start, .step = step};
    node.shape.extents[axis] = count;
    return view_of(dag, operand, &node);
}

/* Clamps with guards, not with min and max, so that x[:64] has the literal extent 64. */
static Size clamp_bound(Size bound, Size extent, Size lowest, Size highest) {
    if (!is_negative(bound))
        return bound == lowest || size_at_most(bound, highest) ? bound : highest;
    bound = size_add(extent, bound);
    return size_at_most(lowest, bound) ? bound : lowest;
}

const Node *dag_slice_range(Dag *dag, const Node *operand, int axis, Size start, Size stop, int64_t step) {
    if (step == 0)
        fail(dag->scope, EVT_ERROR_SOURCE, "the step of a slice cannot be 0");
    bool forward = step > 0;
    Size extent = operand->shape.extents[axis], zero = size_literal(dag->sizes, 0);
    Size lowest = forward ? zero : size_literal(dag->sizes, -1), highest = size_add(extent, lowest);
    Size first = forward ? lowest : highest, end = forward ? highest : lowest;
    if (start)
        first = clamp_bound(start, extent, lowest, highest);
    if (stop)
        end = clamp_bound(stop, extent, lowest, highest);
    Size length = forward ? size_subtract(end, first) : size_subtract(first, end);
    if (!start && !stop)
        length = extent;
    else if (start && stop && is_negative(length))
        return dag_slice(dag, operand, axis, zero, zero, 1);
    Size count = size_divide_up(length, size_literal(dag->sizes, forward ? step : -step));
    return dag_slice(dag, operand, axis, first, count, step);
}

static evt_type common_type(const Node *const *operands, int count) {
    evt_type type = operands[0]->type;
    for (int i = 1; i < count; i++)
        if (operands[i]->type != type)
            type = type_is_float(type) ? EVT_F32 : type_widened(operands[i]->type);
    return type;
}

const Node *dag_concat(Dag *dag, const Node *const *operands, int count, int64_t axis) {
    const Shape *first = &operands[0]->shape;
    Node node = {.kind = NODE_CONCAT,
                 .type = common_type(operands, count),
                 .shape = *first,
                 .operand_count = count,
                 .operands = NEW(dag->scope, const Node *, count),
                 .axis = dag_axis(dag, axis, first->rank)};
    Size total = size_literal(dag->sizes, 0);
    for (int i = 0; i < count; i++) {
        const Shape *shape = &operands[i]->shape;
        node.shape.extents[node.axis] = shape->extents[node.axis];
        if (!shape_equal(&node.shape, shape))
            fail(dag->scope, EVT_ERROR_SOURCE,
                 "cannot join the shapes %s and %s along dimension %d%s; make their other extents equal, or join along "
                 "the one in which they differ",
                 shape_text(dag->scope, first), shape_text(dag->scope, shape), node.axis,
                 operands[0]->name && operands[i]->name
                     ? scope_printf(dag->scope, ", those of '%s' and '%s'", operands[0]->name, operands[i]->name)
                     : "");
        total = size_add(total, shape->extents[node.axis]);
        node.operands[i] = operands[i]->type == node.type ? operands[i] : dag_cast(dag, operands[i], node.type);
    }
    node.shape.extents[node.axis] = total;
    return count == 1 ? operands[0] : dag_intern(dag, &node);
}
