#include "codegen/scalar/rows.h"

/* Shorter rows leave a team too little to do. Longer ones keep it so long that there must be enough to fill the GPU. */
enum { SHORTEST_ROW = 16, LONGEST_LONE_ROW = 1 << 17, AMPLE_ROWS = 64 };

static unsigned row_axes(const Node *node) { return node->kind == NODE_TOP ? 1U << node->axis : node->axes; }

/* For an invariant plan, the answer must not change where the rows happen to be one. */
static bool are_last(const Shape *shape, unsigned axes, bool is_invariant) {
    for (int axis = __builtin_ctz(axes); axis < shape->rank; axis++)
        if (!(axes >> axis & 1) && !(is_invariant ? size_is_literally : size_is)(shape->extents[axis], 1))
            return false;
    return true;
}

Size reduction_rows(const Node *node) {
    const Shape *shape = &node->operands[0]->shape;
    return axes_count(shape->extents[0]->table, shape, ~row_axes(node));
}

bool reduction_suits_rows(const Lowering *lowering, const Node *node) {
    const Shape *shape = &node->operands[0]->shape;
    if (!are_last(shape, row_axes(node), lowering->options->invariant))
        return false;
    if (node->kind == NODE_TOP)
        return top_is_reduction(node);
    Size length = axes_count(shape->extents[0]->table, shape, node->axes);
    return !size_is_small(length, SHORTEST_ROW - 1) &&
           (lowering->options->invariant || size_is_small(length, LONGEST_LONE_ROW) ||
            !size_is_small(reduction_rows(node), AMPLE_ROWS - 1));
}

const Node **find_row_reductions(const Lowering *lowering) {
    const Dag *dag = lowering->dag;
    const Node **found = NEW(lowering->scope, const Node *, dag->nodes.count);
    for (int id = 0; id < dag->nodes.count; id++) {
        const Node *node = dag->nodes.items[id];
        if (node == dag->accum || node->kind == NODE_PERMUTE || node->kind == NODE_SCATTER)
            continue;
        if (node->kind == NODE_REDUCE || node->kind == NODE_TOP) {
            found[id] = node;
            continue;
        }
        for (int i = 0; i < node->operand_count; i++) {
            const Node *operand = node->operands[i], *reduction = found[operand->id];
            if (!found[id] && reduction && !lowering->residences[operand->id].buffer &&
                size_divides(reduction_rows(reduction), shape_count(lowering->sizes, &node->shape)))
                found[id] = reduction;
        }
    }
    return found;
}

const bool *find_gathered_rows(const Lowering *lowering) {
    const Dag *dag = lowering->dag;
    bool *gathers = NEW(lowering->scope, bool, dag->nodes.count), *loops = NEW(lowering->scope, bool, dag->nodes.count);
    for (int id = 0; id < dag->nodes.count; id++) {
        const Node *node = dag->nodes.items[id];
        if (lowering->residences[id].buffer)
            continue;
        gathers[id] = node_gathers_rows(node);
        loops[id] = node == dag->accum || node->kind == NODE_REDUCE || node->kind == NODE_SCATTER ||
                    node->kind == NODE_TOP || lowering->residences[id].partials;
        for (int i = 0; i < (node->kind == NODE_GATHER ? 1 : node->operand_count); i++) {
            gathers[id] |= gathers[node->operands[i]->id] && node->kind != NODE_PERMUTE;
            loops[id] |= loops[node->operands[i]->id];
        }
        gathers[id] &= !loops[id];
    }
    return gathers;
}

void rows_add_write(Puller *puller, GeneralKernel *kernel, const Write *write, int axis) {
    Lowering *lowering = puller->lowering;
    Exprs *exprs = &lowering->exprs;
    const Shape *shape = &write->value->shape;
    const Index *row = index_of(exprs, kernel->element);
    Size rows = kernel->element->extent, length = lowering_literal(lowering, 1), before = length;
    int first = 0; // of the axes along a row, if it is made of whole ones: its length then has their recipe
    while (axis < 0 && first < shape->rank && (before->value != rows->value || !size_equal(before, rows)))
        before = size_multiply(before, shape->extents[first++]);
    bool is_whole = axis >= 0 || size_equal(before, rows);
    unsigned along = axis < 0 ? ALL_AXES << first : 1U << axis;
    length =
        is_whole ? axes_count(lowering->sizes, shape, along) : size_divide(shape_count(lowering->sizes, shape), rows);
    const Expr *step = expr_coordinate(exprs, COORDINATE_STEP, length);
    Tuple at;
    if (is_whole) {
        Tuple in_row = tuple_unflatten(exprs, index_of(exprs, step), shape, along);
        at = tuple_unflatten(exprs, row, shape, ~along);
        for (int i = 0; i < shape->rank; i++)
            at.axes[i] = along >> i & 1 ? in_row.axes[i] : at.axes[i];
    } else {
        at = tuple_unflatten(exprs, index_add(exprs, index_scale(exprs, row, length), index_of(exprs, step)), shape,
                             ALL_AXES);
    }
    Store store = pull_store(puller, write, &at, pull_value(puller, write->value, &at, false));
    store.window = size_is(length, 1) ? NULL : step;
    PUSH(lowering->scope, kernel->stores, store);
}
