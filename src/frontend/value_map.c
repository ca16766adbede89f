/* A primitive of values: the types that numbers take beside tensors, and arithmetic on what is known before the launch.
 */
#include "frontend/value.h"

#include <math.h>

static bool is_literal(const Value *value) { return value->kind == VALUE_LITERAL; }

/* The exact result of arithmetic on sizes and integers, or NULL. */
static Size known_result(Dag *dag, Op op, const Value *operands) {
    static const SizeOp size_ops[OP_COUNT] = {
        [OP_ADD] = SIZE_ADD,
        [OP_SUBTRACT] = SIZE_SUBTRACT,
        [OP_NEGATIVE] = SIZE_SUBTRACT,
        [OP_MULTIPLY] = SIZE_MULTIPLY,
        [OP_FLOOR_DIVIDE] = SIZE_DIVIDE,
        [OP_REMAINDER] = SIZE_MODULO,
        [OP_MINIMUM] = SIZE_MINIMUM,
        [OP_MAXIMUM] = SIZE_MAXIMUM,
        [OP_ABS] = SIZE_MAXIMUM,
        [OP_LEFT_SHIFT] = SIZE_MULTIPLY,
        [OP_RIGHT_SHIFT] = SIZE_DIVIDE,
    };
    const Value *last = &operands[op_table[op].arity - 1];
    if (!size_ops[op] || !value_is_known_integer(operands) || !value_is_known_integer(last))
        return NULL;
    Size left = op == OP_NEGATIVE ? size_literal(dag->sizes, 0) : value_size(dag, operands, "an operand");
    Size right = value_size(dag, last, "an operand");
    if (op == OP_ABS)
        right = size_times(right, -1);
    int64_t result, shift = op_table[op].rule == RULE_INTEGER ? size_pin(right) : 0;
    if (op_table[op].rule == RULE_INTEGER)
        right = size_literal(dag->sizes, (int64_t)1 << (shift < 0 ? 0 : shift > 62 ? 62 : shift));
    if (!size_step_compute(size_ops[op], left->value, right->value, &result) || (op == OP_LEFT_SHIFT && shift > 62))
        fail(dag->scope, EVT_ERROR_SOURCE, "this integer does not fit i64; multiply by 1.0 first to make it a float");
    return size_apply(size_ops[op], left, right);
}

static bool fits_i32(Size size) {
    return size_at_most(size, size_literal(size->table, INT32_MAX)) &&
           size_at_most(size_literal(size->table, INT32_MIN), size);
}

/* The type that the tensors among the operands have in common, or unset if there are only literals. */
static evt_type tensors_type(const Value *operands, int count) {
    evt_type common = EVT_TYPE_UNSET;
    for (const Value *operand = operands; operand < operands + count; operand++) {
        evt_type type = operand->node ? type_widened(operand->node->type) : EVT_I32;
        if (!is_literal(operand) && common != EVT_F32 && (type != EVT_I32 || !common))
            common = type;
    }
    return common;
}

/* Makes an integer of a float that is one, where f32 would lose what the integers beside it hold. */
static Literal beside_integers(Literal literal, TypeRule rule, evt_type tensors) {
    bool is_large_and_whole = fabs(literal.value) >= 0x1p24 && literal.value == rint(literal.value);
    if (rule == RULE_TEST && !literal.is_whole && is_large_and_whole && fabs(literal.value) < 0x1p63)
        literal = (Literal){EVT_I64, true, literal.value, (int64_t)literal.value};
    if (rule == RULE_TEST && !literal_is_within(literal, INT64_MIN, INT64_MAX))
        literal.type = EVT_F32;
    else if (literal.type == EVT_F32 && literal.is_whole &&
             (tensors == EVT_I64 || (rule != RULE_PROMOTED && rule != RULE_SELECT)))
        literal.type = EVT_I64;
    return literal;
}

static const Node *literal_among(Dag *dag, const Value *value, bool floats, bool wraps_at_32_bits) {
    Literal literal = value->literal;
    if (floats)
        return dag_constant(dag, EVT_F32, literal.value);
    if (wraps_at_32_bits && literal.type == EVT_I32 && !literal_is_within(literal, INT32_MIN, INT32_MAX))
        fail(dag->scope, EVT_ERROR_SOURCE,
             "the integer %.0f does not fit i32; add '.0' to make it a float, or cast the other operand to i64",
             literal.value);
    return value_node(dag, value);
}

/* Operands that are compared or chosen between, and not the condition. */
static void make_nodes(Dag *dag, Op op, const Value *given, int count, bool is_known, const Node **nodes) {
    TypeRule rule = op_table[op].rule;
    evt_type tensors = tensors_type(given, count);
    bool floats = rule == RULE_FLOAT || tensors == EVT_F32;
    Value operands[MAX_MAP_OPERANDS];
    for (int i = 0; i < count; i++) {
        operands[i] = given[i];
        if (is_literal(&given[i]))
            operands[i].literal = beside_integers(given[i].literal, rule, tensors);
        floats |= operands[i].literal.type == EVT_F32;
    }
    for (int i = 0; i < count; i++)
        nodes[i] = is_literal(&operands[i])
                       ? literal_among(dag, &operands[i], floats, tensors == EVT_I32 && rule != RULE_TEST && !is_known)
                       : value_node(dag, &operands[i]);
}

void value_require_right_axes(Dag *dag, const Value *value, const Node *node, const Node *partner) {
    int meant = value->has_loose_axes ? -1 : node_misplaced_axis(node, &partner->shape);
    if (meant < 0)
        return;
    const char *name = node->name ? node->name : "x";
    fail(dag->scope, EVT_ERROR_SOURCE,
         "the shapes %s and %s do not broadcast: %s has the size of dimension %d, and would run along another. For a "
         "value in each row write %s[:, None], or reduce with keepdim=True; %s[...] leaves it where it is",
         shape_text(dag->scope, &partner->shape), shape_text(dag->scope, &node->shape),
         node->name ? scope_printf(dag->scope, "'%s'", name) : "the second", meant, name, name);
}

/* An operand that has the result's shape, and means it, settles the result's axes. */
static bool leaves_axes_loose(const Value *operands, const Node *const *nodes, int count, const Node *result) {
    bool is_loose = false;
    for (int i = 0; i < count; i++) {
        if (!operands[i].has_loose_axes && shape_identical(&nodes[i]->shape, &result->shape))
            return false;
        is_loose |= operands[i].has_loose_axes;
    }
    return is_loose;
}

Value value_map(Dag *dag, Op op, const Value *operands) {
    int arity = op_table[op].arity, first_value = op_table[op].rule == RULE_SELECT;
    const Value *last = &operands[arity - 1];
    Value result = {VALUE_LITERAL};
    if (op_table[op].arity <= 2 && op != OP_ISNAN && is_literal(operands) && is_literal(last) &&
        literal_fold(op, operands->literal, last->literal, &result.literal))
        return result;

    result = (Value){VALUE_TENSOR, .size = known_result(dag, op, operands)};
    const Node *nodes[MAX_MAP_OPERANDS] = {first_value ? value_node(dag, operands) : NULL};
    make_nodes(dag, op, operands + first_value, arity - first_value, result.size, nodes + first_value);
    for (int i = 0; i < arity; i++)
        for (int other = 0; other < arity; other++)
            value_require_right_axes(dag, &operands[i], nodes[i], nodes[other]);
    bool is_wide = result.size && !fits_i32(result.size);
    if (is_wide && !type_is_float(nodes[0]->type))
        nodes[0] = dag_cast(dag, nodes[0], EVT_I64);
    result.node = dag_map(dag, op, nodes);
    if (result.size && !is_wide && result.node->type == EVT_I64)
        result.node = dag_cast(dag, result.node, EVT_I32);
    result.has_loose_axes = leaves_axes_loose(operands, nodes, arity, result.node);
    return result;
}
