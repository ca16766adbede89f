#include "check/lone_dot.h"

typedef struct Summing {
    const Factors *factors;
    Dot dot;
} Summing;

Factors factors_of(Scope *scope, const Dag *dag, int operand, const Budget *budget, const Domain *intervals,
                   const evt_tensor *arguments) {
    const Node *node = dag->accum->operands[operand];
    double limit = denormal_limit(budget, node->type);
    if (node->kind == NODE_ARGUMENT) {
        const evt_tensor *tensor = &arguments[node->argument];
        return (Factors){{node}, node->type, tensor->data, strides_of_tensor(tensor), limit};
    }
    Factor evaluated = {node, NEW(scope, float, node_count(node))};
    operand_evaluate(scope, &evaluated, dag, intervals, arguments);
    return (Factors){evaluated, EVT_F32, evaluated.values, {1, 0, {node_count(node)}, {1}}, limit};
}

static inline double factor_at(const Factors *factors, int64_t position) {
    int64_t offset = strides_offset(&factors->strides, position);
    return factors->type == EVT_F32 ? ((const float *)factors->data)[offset]
                                    : number_load(factors->type, factors->data, offset);
}

static bool has_special(const Factors *factors, int64_t first, int64_t step, int64_t count) {
    for (int64_t i = 0, at = first; i < count; i++, at += step)
        if (!isfinite(factor_at(factors, at) + operand_radius(&factors->operand, at)))
            return true;
    return false;
}

static void add_products(Dot *dot, const Factors *a, const Factors *b, Terms terms) {
    for (int64_t i = 0, in_a = terms.first[0], in_b = terms.first[1]; i < terms.count;
         i++, in_a += terms.step[0], in_b += terms.step[1]) {
        double x = factor_at(a, in_a), x_radius = operand_radius(&a->operand, in_a);
        double y = factor_at(b, in_b), y_radius = operand_radius(&b->operand, in_b);
        if (x * y == 0 && x_radius + y_radius == 0)
            continue;
        line_add(&dot->row, x, x_radius);
        line_add(&dot->column, y, y_radius);
        dot->sum += x * y;
        x = nominal_magnitude(x, a->denormal_limit);
        y = nominal_magnitude(y, b->denormal_limit);
        dot->magnitude += x * y;
        dot->outer_magnitude += (x + nominal(x_radius, a->denormal_limit)) * (y + nominal(y_radius, b->denormal_limit));
    }
}

static void add_terms(void *context, Terms terms) {
    Summing *summing = context;
    int real = terms.first[0] == CONV_PADDING ? 1 : 0;
    if (terms.first[1 - real] == CONV_PADDING)
        summing->dot.pads_a_special |=
            has_special(&summing->factors[real], terms.first[real], terms.step[real], terms.count);
    else
        add_products(&summing->dot, &summing->factors[0], &summing->factors[1], terms);
}

Dot lone_dot(const Product *product, const Factors *factors, int64_t position) {
    Summing summing = {factors};
    visit_terms(product, position, add_terms, &summing);
    return summing.dot;
}
