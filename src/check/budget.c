#include "check/budget.h"

#include "ir/evaluate.h"
#include "ir/matmul.h"

#include <float.h>
#include <string.h>

#define ULP 0x1p-23

/* What libraries and the usual other spellings cost. An absolute error is that of a form which adds or subtracts 1. */
static const OpError foreign_errors[OP_COUNT] = {
    [OP_ADD] = {ULP, FLT_MIN}, // a whole ulp covers the unrounded value, and so any fusing
    [OP_SUBTRACT] = {ULP, FLT_MIN},     [OP_MULTIPLY] = {ULP, FLT_MIN},
    [OP_MULTIPLY_ADD] = {ULP, FLT_MIN}, [OP_DIVIDE] = {3 * ULP, FLT_MIN}, // x * (1 / y)
    [OP_POWER] = {0x1p-16, FLT_MIN},                                      // exp2(y * log2(x))
    [OP_EXP] = {0x1p-16, FLT_MIN},                                        // exp2(x * log2(e))
    [OP_EXP2] = {4 * ULP, FLT_MIN},     [OP_EXPM1] = {0x1p-16, 4 * ULP},  // exp(x) - 1
    [OP_LOG] = {4 * ULP, 4 * ULP},                                        // lg2.approx, near 1
    [OP_LOG2] = {4 * ULP, 4 * ULP},     [OP_LOG1P] = {4 * ULP, 4 * ULP},  // log(1 + x)
    [OP_SQRT] = {4 * ULP, FLT_MIN},     [OP_RSQRT] = {4 * ULP, FLT_MIN},
    [OP_ERF] = {4 * ULP, 4 * ULP},      [OP_ERFC] = {4 * ULP, 4 * ULP}, // 1 - erf(x)
    [OP_SIN] = {4 * ULP, 4 * ULP},      [OP_COS] = {4 * ULP, 4 * ULP},
    [OP_TANH] = {4 * ULP, 4 * ULP},    // 2 * sigmoid(2 * x) - 1
    [OP_SIGMOID] = {4 * ULP, 2 * ULP}, // (1 + tanh(x / 2)) / 2
};

Budget budget_of_model(Scope *scope, const Dag *dag, ErrorModel model) {
    return (Budget){model.product, dag->accum->type, .forms = dag_math_forms(scope, dag, model.math)};
}

static bool asks_for_f16_sums(const evt_options *options) {
    for (size_t i = 0; i < options->type_count; i++)
        if (strcmp(options->types[i].name, "accum") == 0 && options->types[i].type == EVT_F16)
            return true;
    return false;
}

static const bool *find_scaled(Scope *scope, const Dag *dag) {
    bool *is_scaled = NEW(scope, bool, dag->nodes.count);
    for (int id = dag->nodes.count - 1; id >= 0; id--) {
        const Node *node = dag->nodes.items[id];
        int factors =
            node_is_map(node, OP_MULTIPLY) || node_is_map(node, OP_MULTIPLY_ADD) ? 2 : node_is_map(node, OP_DIVIDE);
        if (node_is_view(node))
            is_scaled[node->operands[0]->id] |= is_scaled[id];
        for (int i = 0; i < factors; i++)
            is_scaled[node->operands[i]->id] |= node->operands[0] != node->operands[1];
    }
    return is_scaled;
}

static bool has_scalar_factor(const Dag *dag) {
    for (int id = dag->accum->id; id < dag->nodes.count; id++) {
        const Node *node = dag->nodes.items[id];
        for (int i = 0; i < 2 && (node_is_map(node, OP_MULTIPLY) || node_is_map(node, OP_MULTIPLY_ADD)); i++)
            if (node->operands[i] == dag->accum && node->operands[1 - i]->shape.rank == 0)
                return true;
    }
    return false;
}

Budget budget_loosest(Scope *scope, const Dag *dag, const evt_options *options) {
    static const ProductModel volta = {4, 23, 23}; // also looser than any chain of f32 multiplies and adds
    static const ProductModel ada_fp8 = {16, 13, 13}, three_tf32 = {4, 24, 23, .split_operands = true};
    static const ProductModel f16_chain = {1, 11, 10};
    evt_type type = dag->accum->operands[0]->type;
    ProductModel product = type_is_fp8(type) ? ada_fp8 : type == EVT_F32 ? three_tf32 : volta;
    Budget budget = budget_of_model(scope, dag, (ErrorModel){product, options->math});
    budget.foreign = budget.judges_wholes = true;
    budget.is_scaled = find_scaled(scope, dag);
    budget.scales_parts = has_scalar_factor(dag);
    if (type == EVT_TF32)
        budget.operand_error = compounded(2 * 0x1p-10); // many kernels truncate both operands where we round
    if (type_is_float(type) && !dag_scale_block(dag) && asks_for_f16_sums(options)) {
        budget.product = f16_chain;
        budget.accumulator = EVT_F16;
    }
    return budget;
}

OpBudget budget_of_map(const Budget *budget, const Node *map) {
    if (!type_is_float(map->type))
        return (OpBudget){0};
    OpBudget result = {op_error(map->op, budget->forms[map->id]), budget->forms[map->id], budget->foreign,
                       budget_is_scaled(budget, map)};
    if (budget->foreign) {
        result.error.relative = fmax(result.error.relative, foreign_errors[map->op].relative);
        result.error.absolute = fmax(result.error.absolute, foreign_errors[map->op].absolute);
    }
    return result;
}

static bool fits_f32(double value) { return value == (float)value; }

/* Our own functions' exact cases are those of docs/accuracy.md. */
bool budget_demands_exact(const OpBudget *budget, Op op, const double *operands, double result) {
    double x = operands[0], y = operands[1];
    if (!fits_f32(result))
        return false;
    if (op == OP_MULTIPLY_ADD)
        return fits_f32(x * y);
    if (op == OP_ADD || op == OP_SUBTRACT || op == OP_MULTIPLY)
        return true;
    if (op == OP_DIVIDE && (x == 0 || (isnormal((float)y) && isnormal((float)(1 / y)) && fabs(y) == lowest_bit(y))))
        return true;
    if (budget->foreign)
        return false;
    if (op == OP_DIVIDE)
        return budget->form != MATH_COARSE && fabs(x) >= 0x1p-100;
    return op_table[op].arity == 1 && (x == 0 || isinf(x));
}

double lowest_bit(double value) {
    const uint64_t fraction_mask = ((uint64_t)1 << 52) - 1;
    uint64_t bits;
    double magnitude = fabs(value), rest;
    memcpy(&bits, &magnitude, sizeof bits);
    if (!(bits & fraction_mask))
        return magnitude;
    bits &= bits - 1;
    memcpy(&rest, &bits, sizeof rest);
    return magnitude - rest;
}

double spacing_at(evt_type type, double value) {
    if (!type_is_float(type))
        return 1;
    return ldexp(1, ilogb(fmin(fmax(fabs(value), type_least_normal(type)), FLT_MAX)) - type_table[type].fraction_bits);
}
