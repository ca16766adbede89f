#include "ir/ragged.h"

#include "ir/build.h"

#include <inttypes.h>

static void require_suitable(const Dag *dag, const Node *a, const Node *b, const Node *offsets) {
    Scope *scope = dag->scope;
    if (a->shape.rank != 2 || b->shape.rank < 2 || b->shape.rank > 3)
        fail(scope, EVT_ERROR_SOURCE,
             "with offsets, the operands are (m, k) and (g, k, n), for groups of rows, or (m, k) and (k, n), for "
             "groups along k; these are %s and %s",
             shape_text(scope, &a->shape), shape_text(scope, &b->shape));
    const char *name = node_quoted_name(scope, offsets);
    if (!type_is_integer(offsets->type))
        fail(scope, EVT_ERROR_SOURCE, "offsets are integers, but %s is %s; declare it, as in 'ends: i32[8]'", name,
             type_name(offsets->type));
    if (offsets->shape.rank != 1 || size_is(offsets->shape.extents[0], 0))
        fail(scope, EVT_ERROR_SOURCE, "offsets are a vector with an end for each group, but %s has the shape %s", name,
             shape_text(scope, &offsets->shape));
    if (b->shape.rank == 3 && !size_equal(offsets->shape.extents[0], b->shape.extents[0]))
        fail(scope, EVT_ERROR_SOURCE,
             "%s has %" PRId64 " offsets, but the second operand has %" PRId64
             " matrices; give where each group ends, with no leading 0",
             name, offsets->shape.extents[0]->value, b->shape.extents[0]->value);
}

/* The first group whose offset passes a row is also the first whose clamped end does. */
static const Node *groups_of_rows(Dag *dag, const Node *offsets, Size rows) {
    Size groups = offsets->shape.extents[0], one = size_literal(dag->sizes, 1);
    const Node *passes = dag_binary(dag, OP_GREATER, offsets, dag_index(dag, &(Shape){2, {rows, one}}, 0));
    const Node *choices[] = {passes, dag_index(dag, &offsets->shape, 0), dag_size(dag, size_plus(groups, -1))};
    return dag_reduce(dag, REDUCE_MIN, dag_map(dag, OP_WHERE, choices), 1U << 1);
}

Node ragged_product(Dag *dag, const Node *a, const Node *b, const Node *offsets) {
    require_suitable(dag, a, b, offsets);
    Size groups = offsets->shape.extents[0];
    Shape left = a->shape, right = {2, {b->shape.extents[b->shape.rank - 2], b->shape.extents[b->shape.rank - 1]}};
    Shape plain = matmul_settle(dag->sizes, &left, &right, true);
    bool by_rows = b->shape.rank == 3;
    const Node **operands = NEW(dag->scope, const Node *, ACCUM_GROUPS + 1);
    operands[ARGUMENT_A] = a;
    operands[ARGUMENT_B] =
        dag_reshape(dag, b, by_rows ? &(Shape){3, {groups, right.extents[0], right.extents[1]}} : &right);
    operands[ACCUM_OFFSETS] = offsets;
    operands[ACCUM_GROUPS] = by_rows ? groups_of_rows(dag, offsets, plain.extents[0]) : NULL;
    return (Node){.kind = NODE_ACCUM,
                  .type = type_widened(a->type),
                  .shape = by_rows ? plain : (Shape){3, {groups, plain.extents[0], plain.extents[1]}},
                  .operand_count = ACCUM_GROUPS + by_rows,
                  .operands = operands};
}

const Node *dag_group_index(Dag *dag) {
    if (dag_raggedness(dag) != RAGGED_ROWS)
        fail(dag->scope, EVT_ERROR_SOURCE, "group_index() gives each row's group, so it must follow %s",
             dag_raggedness(dag) ? "a product with groups of rows; with groups along k, the group is index(0)"
                                 : "a product such as 'accum = matmul(A, B, offsets=ends)'");
    return dag_drop_axes(dag, dag->accum->operands[ACCUM_GROUPS], 1U << 1);
}
