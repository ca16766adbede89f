#include "check/lone_dot.h"

typedef struct Summing {
    const Factors *factors;
    Dot dot;
} Summing;

Factors factors_in_hand(Factor operand, Factor scales, const Budget *budget) {
    Strides dense = {1, 0, {node_count(operand.node)}, {1}};
    return (Factors){operand, EVT_F32, operand.values, dense, denormal_limit(budget, operand.node->type), scales};
}

Factors factors_of(Scope *scope, const Dag *dag, int operand, const Budget *budget, const Domain *intervals,
                   const evt_tensor *arguments) {
    const Node *node = dag->accum->operands[operand];
    Factor scales = scales_evaluate(scope, dag, operand, intervals, arguments);
    if (node->kind == NODE_ARGUMENT) {
        const evt_tensor *tensor = &arguments[node->argument];
        return (Factors){
            {node}, node->type, tensor->data, strides_of_tensor(tensor), denormal_limit(budget, node->type), scales};
    }
    Factor evaluated = {node, NEW(scope, float, node_count(node))};
    operand_evaluate(scope, &evaluated, dag, intervals, arguments);
    return factors_in_hand(evaluated, scales, budget);
}

static double distorted(const Distortion *distortion, int64_t position, double value) {
    LineLayout lines = distortion->lines;
    if (distortion->lost)
        return position / lines.columns % lines.depth < lines.depth - distortion->lost ? value : 0;
    double step = spacing_at(distortion->type, value);
    return number_round(distortion->type, distortion->truncates ? trunc(value / step) * step : value);
}

static inline double factor_at(const Factors *factors, int64_t position) {
    int64_t offset = strides_offset(&factors->strides, position);
    double value = factors->type == EVT_F32 ? ((const float *)factors->data)[offset]
                                            : number_load(factors->type, factors->data, offset);
    return factors->distortion.type || factors->distortion.lost ? distorted(&factors->distortion, position, value)
                                                                : value;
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
        dot->sum += x * y;
        if (a->sums_only)
            continue;
        line_add(&dot->row, x, x_radius);
        line_add(&dot->column, y, y_radius);
        dot->excursion = fabs(dot->sum) > dot->excursion ? fabs(dot->sum) : dot->excursion;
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

static void add_block(Dot *dot, const Product *product, const Factors *factors, Meeting meeting) {
    Dot own = {dot->row, dot->column};
    add_products(&own, &factors[0], &factors[1], meeting_terms(product, meeting));
    dot->row = own.row;
    dot->column = own.column;
    float scale = 1, outer_scale = 1;
    for (int i = ARGUMENT_A; i <= ARGUMENT_B; i++) {
        const Factor *scales = &factors[i].scales;
        int64_t at = line_position(scale_layout(product, i), meeting.lines[i], meeting.depth.begin / product->block);
        float value = scales->values ? scales->values[at] : 1;
        line_add_scale(&dot->scales[i], value, operand_radius(scales, at));
        scale *= value;
        outer_scale *= rounded_up(nominal_magnitude(value, 0) + operand_radius(scales, at));
    }
    dot->excursion = fmax(dot->excursion, fabs(dot->sum) + own.excursion * fabsf(scale));
    dot->sum = fma(own.sum, scale, dot->sum);
    dot->magnitude += own.magnitude * nominal_magnitude(scale, 0);
    dot->outer_magnitude += own.outer_magnitude * outer_scale;
}

static Dot scaled_dot(const Product *product, const Factors *factors, int64_t position) {
    Dot dot = {0};
    Meeting block = meeting_at(product, position);
    for (GroupSpan depth = block.depth; block.depth.begin < depth.end; block.depth.begin = block.depth.end) {
        block.depth.end = product_block_end(product->block, depth, block.depth.begin);
        add_block(&dot, product, factors, block);
    }
    return dot;
}

Dot lone_dot(const Product *product, const Factors *factors, int64_t position) {
    if (product->block)
        return scaled_dot(product, factors, position);
    Summing summing = {factors};
    visit_terms(product, position, add_terms, &summing);
    return summing.dot;
}
