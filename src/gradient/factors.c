/* The factors of the products that give the operands' gradients: accum's gradient, and the other operand. */
#include "gradient/parts.h"
#include "ir/matmul.h"

const Node *gradient_transposed(Dag *dag, const Node *node) {
    int64_t order[EVT_MAX_RANK], last = node->shape.rank - 1;
    for (int axis = 0; axis <= last; axis++)
        order[axis] = axis < last - 1 ? axis : 2 * last - 1 - axis;
    return dag_permute(dag, node, order);
}

bool gradient_joins_batches(const Dag *dag, int operand) {
    if (dag->convolution || dag_raggedness(dag) || operand == ARGUMENT_A)
        return false;
    Matmul matmul = dag_matmul(dag);
    return matmul_shares(&matmul, operand);
}

static const Node *with_batches_joined(Dag *dag, const Node *node) {
    Shape rows = node->shape;
    Size columns = rows.extents[--rows.rank];
    return dag_reshape(dag, node, &(Shape){2, {shape_count(dag->sizes, &rows), columns}});
}

/* As evt_gradient_text has the caller arrange it. */
static Shape arranged_gradient_shape(const Dag *dag, int operand, bool is_transposed) {
    Matmul matmul = dag_matmul(dag);
    bool joins = gradient_joins_batches(dag, operand);
    Size rows = joins ? size_multiply(matmul_letter(&matmul, 'l'), matmul.m) : matmul.m;
    Shape shape = joins ? (Shape){0} : matmul.leading;
    shape.extents[shape.rank++] = is_transposed ? matmul.n : rows;
    shape.extents[shape.rank++] = is_transposed ? rows : matmul.n;
    return shape;
}

static const Node *arranged_other(Dag *dag, int operand, const Node *other, bool is_transposed) {
    if (other->shape.rank == 1)
        other = dag_insert_axis(dag, other, operand == ARGUMENT_A);
    if (gradient_joins_batches(dag, operand))
        other = with_batches_joined(dag, other);
    return is_transposed ? other : gradient_transposed(dag, other);
}

/* NULL if the first operands lead to none. */
static const Node *first_input(const Node *node) {
    node = node_first_source(node);
    return node->kind == NODE_ARGUMENT && node->shape.rank ? node : NULL;
}

const Node *gradient_write_product(Dag *dag, int operand, const Node *other, bool is_transposed, StepRequest *request) {
    const Node *whole = other;
    while (other->kind == NODE_RESHAPE && shape_equal(&other->shape, &other->operands[0]->shape))
        other = other->operands[0]; // it only gave the operand accum's recipes
    const Node *input = first_input(other);
    if (dag_raggedness(dag)) { // only a product that is written out can have offsets
        request->offsets = dag->accum->operands[ACCUM_OFFSETS];
        if (!input)
            input = other = whole;
    } else if (!input || input == other) {
        return input;
    }
    int side = (operand == ARGUMENT_A) != is_transposed ? ARGUMENT_A : ARGUMENT_B;
    Shape shape = arranged_gradient_shape(dag, operand, is_transposed);
    request->factors[side] = request->operands[side] = dag_placeholder(dag, other->type, &shape);
    request->factors[1 - side] = arranged_other(dag, operand, other, is_transposed);
    request->operands[1 - side] = input;
    return input;
}
