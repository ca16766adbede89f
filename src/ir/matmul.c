#include "ir/matmul.h"

static int leading_rank(const Shape *shape) { return shape->rank > 2 ? shape->rank - 2 : 0; }

/* Returns false if they do not broadcast. */
static bool settle_leading(Size *a, Size *b) {
    Size one = size_literal((*a)->table, 1);
    if (size_is_literally(*a, 1) || size_is_literally(*b, 1))
        return true;
    if (size_equal(*a, *b))
        *b = *a;
    else if (size_is(*b, 1))
        *b = one;
    else if (size_is(*a, 1))
        *a = one;
    else
        return false;
    return true;
}

Shape matmul_settle(Sizes *sizes, Shape *a, Shape *b, bool is_written) {
    const Shape given_a = *a, given_b = *b;
    const char *fault = NULL;
    if (!a->rank || !b->rank)
        fault = "each needs at least one dimension";
    else if (!size_equal(a->extents[matmul_k_axis(a, ARGUMENT_A)], b->extents[matmul_k_axis(b, ARGUMENT_B)]))
        fault = is_written ? "the first's columns and the second's rows differ in number"
                           : "A's columns and B's rows differ in number";
    for (int back = 3; !fault && back <= a->rank && back <= b->rank; back++)
        if (!settle_leading(&a->extents[a->rank - back], &b->extents[b->rank - back]))
            fault = "their batch sizes differ, and neither is 1";
    if (fault)
        fail(sizes->scope, is_written ? EVT_ERROR_SOURCE : EVT_ERROR_ARGUMENT,
             is_written ? "cannot multiply the shapes %s and %s: %s"
                        : "cannot multiply A of shape %s by B of shape %s: %s",
             shape_text(sizes->scope, &given_a), shape_text(sizes->scope, &given_b), fault);
    b->extents[matmul_k_axis(b, ARGUMENT_B)] = a->extents[matmul_k_axis(a, ARGUMENT_A)];
    Matmul matmul = matmul_of(sizes, a, b);
    Shape accum = matmul.leading;
    if (a->rank > 1)
        accum.extents[accum.rank++] = matmul.m;
    if (b->rank > 1)
        accum.extents[accum.rank++] = matmul.n;
    return accum;
}

Matmul matmul_of(Sizes *sizes, const Shape *a, const Shape *b) {
    const Shape *shapes[] = {a, b};
    Size one = size_literal(sizes, 1);
    int rank = leading_rank(a) > leading_rank(b) ? leading_rank(a) : leading_rank(b);
    Matmul matmul = {{rank},
                     one,
                     one,
                     a->extents[matmul_k_axis(a, ARGUMENT_A)],
                     {a->rank > 1 ? rank : -1, b->rank > 1 ? rank + (a->rank > 1) : -1}};
    for (int axis = 0; axis < rank; axis++)
        matmul.leading.extents[axis] = one;
    for (int operand = ARGUMENT_B; operand >= ARGUMENT_A; operand--) {
        const Shape *shape = shapes[operand];
        matmul.k_axes[operand] = matmul_k_axis(shape, operand);
        matmul.outer_axes[operand] = shape->rank > 1 ? shape->rank - 2 + operand : -1;
        if (shape->rank > 1)
            *(operand == ARGUMENT_A ? &matmul.m : &matmul.n) = shape->extents[matmul.outer_axes[operand]];
        for (int axis = 0; axis < rank; axis++) {
            int own = axis - (rank - leading_rank(shape));
            bool varies = own >= 0 && !size_is_literally(shape->extents[own], 1);
            matmul.leading_axes[operand][axis] = varies ? own : -1;
            matmul.leading.extents[axis] = varies ? shape->extents[own] : matmul.leading.extents[axis];
        }
    }
    return matmul;
}

Matmul dag_matmul(const Dag *dag) {
    const Shape *shapes[2];
    for (int i = ARGUMENT_A; i <= ARGUMENT_B; i++)
        shapes[i] = &(dag->writes_product ? dag->accum->operands[i] : dag->arguments.items[i].node)->shape;
    Raggedness ragged = dag_raggedness(dag);
    const Size *last = shapes[ARGUMENT_B]->extents + 1;
    Matmul matmul = matmul_of(dag->sizes, shapes[ARGUMENT_A],
                              ragged == RAGGED_ROWS ? &(Shape){2, {last[0], last[1]}} : shapes[ARGUMENT_B]);
    matmul.groups = ragged ? dag->accum->operands[ACCUM_OFFSETS]->shape.extents[0] : NULL;
    if (ragged == RAGGED_ROWS)
        matmul.k_axes[ARGUMENT_B]++, matmul.outer_axes[ARGUMENT_B]++;
    for (int i = ARGUMENT_A; ragged == RAGGED_DEPTH && i <= ARGUMENT_B; i++) {
        matmul.leading = (Shape){1, {matmul.groups}};
        matmul.leading_axes[i][0] = -1;
        matmul.own_axes[i]++;
    }
    return matmul;
}

bool matmul_shares(const Matmul *matmul, int operand) {
    for (int axis = 0; axis < matmul->leading.rank; axis++)
        if (matmul->leading_axes[operand][axis] >= 0)
            return false;
    return true;
}

Size matmul_letter(const Matmul *matmul, char letter) {
    if (letter == 'l')
        return shape_count(matmul->k->table, &matmul->leading);
    return letter == 'm' ? matmul->m : letter == 'n' ? matmul->n : matmul->k;
}

int matmul_operand_axis(const Matmul *matmul, int operand, int accum_axis) {
    if (accum_axis < matmul->leading.rank)
        return matmul->leading_axes[operand][accum_axis];
    return accum_axis == matmul->own_axes[operand] ? matmul->outer_axes[operand] : -1;
}

int *dag_operand_sources(Scope *scope, const Dag *dag) {
    int *sources = NEW(scope, int, dag->arguments.count);
    for (int i = 0; i < dag->arguments.count; i++)
        sources[i] = i <= ARGUMENT_B ? i : -1;
    for (int operand = ARGUMENT_B; dag->writes_product && operand >= ARGUMENT_A; operand--) {
        bool *is_moved = NEW(scope, bool, dag->accum->id);
        is_moved[dag->accum->operands[operand]->id] = true;
        for (int id = dag->accum->id - 1; id >= 0; id--) {
            const Node *node = dag->nodes.items[id];
            int moved = node_is_map(node, OP_FIELD) ? 1 : node_moved_operands(node);
            for (int i = 0; is_moved[id] && i < moved; i++)
                is_moved[node->operands[i]->id] = true;
            if (is_moved[id] && node->kind == NODE_ARGUMENT)
                sources[node->argument] = operand;
        }
    }
    return sources;
}
