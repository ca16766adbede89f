#include "codegen/scalar/quantising.h"

#include "codegen/scalar/rows.h"
#include "ir/matmul.h"

static const Node *behind_moves(const Node *node) {
    while (node_is_view(node) || node->kind == NODE_GATHER)
        node = node->operands[0];
    return node;
}

static const Buffer *temporary_for(Lowering *lowering, const Node *node) {
    return lowering_temporary(lowering, node->name, node->type, shape_count(lowering->sizes, &node->shape));
}

Quantising quantising_find(Lowering *lowering, int operand) {
    const Dag *dag = lowering->dag;
    if (!dag_scale(dag, operand) || !lowering->has_product || lowering->sizes->wants_generality)
        return (Quantising){0};
    const Node *values = behind_moves(dag->accum->operands[operand]), *scales = behind_moves(dag_scale(dag, operand));
    if (values->kind != NODE_MAP || type_bits(values->type) != 8 || scales->kind != NODE_MAP || scales->type != EVT_F32)
        return (Quantising){0};
    const Node **reductions = find_row_reductions(lowering), *reduction = reductions[values->id];
    if (!reduction || reduction != reductions[scales->id] || !reduction_suits_rows(lowering, reduction) ||
        lowering->residences[values->id].buffer)
        return (Quantising){0};
    lowering->residences[values->id] = (Residence){temporary_for(lowering, values), .reason = "and its scales"};
    return (Quantising){values, scales, temporary_for(lowering, scales), reduction_rows(reduction)};
}

const Quantising *quantising_of(const Lowering *lowering, const Node *node) {
    for (int operand = ARGUMENT_A; operand <= ARGUMENT_B; operand++)
        if (lowering->quantisings[operand].values == node)
            return &lowering->quantisings[operand];
    return NULL;
}

/* The scales reside there only for this pull: other kernels may run before they are stored. */
const Expr *pull_scale(Lowering *lowering, int operand, const Tuple *at) {
    const Quantising *quantising = &lowering->quantisings[operand];
    Puller puller = {lowering, {lowering->scope}};
    if (!quantising->scales)
        return pull_value(&puller, dag_scale(lowering->dag, operand), at, false);
    Residence *residence = &lowering->residences[quantising->scales->id], usual = *residence;
    residence->buffer = quantising->scales_buffer;
    const Expr *value = pull_value(&puller, dag_scale(lowering->dag, operand), at, false);
    *residence = usual;
    return value;
}
