/* The order in which gradients are stored. A matrix that is stored by columns, as a linear layer's weight is, gets its
 * gradient in the same order, which an optimiser then reads as fast as the weight. */
#include "gradient/parts.h"
#include "ir/matmul.h"

static bool is_stored_by_columns(const Problem *problem, const Argument *input) {
    const evt_tensor *tensor = problem_tensor(problem, input->name);
    return tensor && tensor->rank > 1 && tensor->strides[tensor->rank - 2] == 1 &&
           tensor->strides[tensor->rank - 1] > 1;
}

/* The first that is as much of a matrix as the node is, and is not broadcast along its rows or columns. Or NULL. */
static const Node *main_operand(const Node *node) {
    for (int i = 0; i < node->operand_count; i++) {
        const Shape *shape = &node->operands[i]->shape;
        bool is_spread = shape->rank < 2;
        for (int back = 1; node->kind == NODE_MAP && !is_spread && back <= 2; back++)
            is_spread = shape->extents[shape->rank - back]->value < node->shape.extents[node->shape.rank - back]->value;
        if (!is_spread)
            return node->operands[i];
    }
    return NULL;
}

/* Follows a written operand back to an input, whose order it takes. But the parts of a concat must be ranges of
 * columns, since only those are stored straight from the product's kernel. A wrong answer costs only speed. */
static bool is_best_transposed(const Node *node, const bool *inputs) {
    bool is_turned = false;
    for (; node && node->shape.rank > 1; node = main_operand(node)) {
        if (node->kind == NODE_ARGUMENT)
            return !node_is_placeholder(node) && inputs[node->argument] != is_turned;
        if (node->kind == NODE_CONCAT && node->axis >= node->shape.rank - 2)
            return (node->axis == node->shape.rank - 2) != is_turned;
        if (node->kind == NODE_PERMUTE && node->order[node->shape.rank - 2] == node->shape.rank - 1)
            is_turned = !is_turned;
    }
    return false;
}

Layouts gradient_choose_layouts(const Dag *dag, const Problem *problem) {
    Layouts layouts = {NEW(dag->scope, bool, dag->arguments.count)};
    if (dag->convolution)
        return layouts;
    const int *sources = dag_operand_sources(dag->scope, dag);
    for (int i = 0; i < dag->arguments.count; i++)
        layouts.inputs[i] = sources[i] >= 0 && is_stored_by_columns(problem, &dag->arguments.items[i]);
    for (int operand = ARGUMENT_A; operand <= ARGUMENT_B; operand++)
        layouts.products[operand] = dag->writes_product
                                        ? is_best_transposed(dag->accum->operands[operand], layouts.inputs)
                                        : layouts.inputs[operand];
    // Where an operand's gradient has groups, they must be of its product's rows.
    if (dag_raggedness(dag))
        layouts.products[ARGUMENT_A] = dag_raggedness(dag) == RAGGED_DEPTH;
    if (dag_raggedness(dag) == RAGGED_DEPTH)
        layouts.products[ARGUMENT_B] = false;
    return layouts;
}
