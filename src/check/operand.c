#include "check/operand.h"

#include "interp/product.h"
#include "interp/strides.h"
#include "ir/matmul.h"

static void store_operand(void *context, const WalkChunk *chunk) {
    Factor *operand = context;
    for (int i = 0; i < chunk->count; i++) {
        const Interval *element = (const Interval *)chunk->elements + i;
        operand->values[chunk->first + i] = (float)element->value;
        if (interval_is_exact(element))
            continue;
        bool bounded = element->allows_nan == 0 && isfinite(element->high - element->low);
        operand->radii[chunk->first + i] =
            bounded ? rounded_up(fmax(element->value - element->low, element->high - element->value)) : INFINITY;
#pragma omp atomic write
        operand->uncertain = 1;
    }
}

static void load_argument(const Factor *operand, const evt_tensor *tensor) {
    Strides strides = strides_of_tensor(tensor);
    int64_t count = node_count(operand->node);
#pragma omp parallel for if (count >= PARALLEL_ELEMENTS)
    for (int64_t i = 0; i < count; i++)
        operand->values[i] = (float)number_load(operand->node->type, tensor->data, strides_offset(&strides, i));
}

void operand_evaluate(Scope *scope, Factor *operand, const Dag *dag, const Domain *intervals,
                      const evt_tensor *arguments) {
    operand->uncertain = 0;
    operand->count = node_count(operand->node);
    if (operand->node->kind == NODE_ARGUMENT) {
        load_argument(operand, &arguments[operand->node->argument]);
        return;
    }
    operand->radii = NEW(scope, float, node_count(operand->node));
    walk_run(scope, &(Walk){dag, arguments, intervals, &operand->node, 1, store_operand, operand});
}

Factor scales_evaluate(Scope *scope, const Dag *dag, int operand, const Domain *intervals,
                       const evt_tensor *arguments) {
    Factor scales = {dag_scale(dag, operand)};
    if (!scales.node)
        return scales;
    scales.values = NEW(scope, float, node_count(scales.node));
    operand_evaluate(scope, &scales, dag, intervals, arguments);
    scales.values = product_spread_scales(scope, dag, operand, scales.values);
    scales.radii = scales.uncertain ? product_spread_scales(scope, dag, operand, scales.radii) : NULL;
    scales.count = product_scale_count(dag, operand);
    return scales;
}
