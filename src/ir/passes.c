/* A pass copies a DAG node by node. Interning the copies is what shares common subexpressions. */
#include "ir/passes.h"

#include "ir/build.h"
#include "ir/interleave.h"

#include <math.h>

/* A node of `dag` with the same type, shape and values as `node`, or NULL. `node` itself is not interned. */
typedef const Node *Rule(Dag *dag, const Node *node);

static bool is_constant(const Node *node, double value) {
    double own = number_real(node->type, node->constant);
    return node->kind == NODE_CONSTANT && own == value && !signbit(own) == !signbit(value);
}

static const Node *fold_constants(Dag *dag, const Node *node) {
    if (node->kind != NODE_MAP)
        return NULL;
    Number operands[MAX_MAP_OPERANDS] = {0};
    for (int i = 0; i < node->operand_count; i++) {
        if (node->operands[i]->kind != NODE_CONSTANT)
            return NULL;
        operands[i] = node->operands[i]->constant;
    }
    return dag_number(dag, node->type, node_evaluate(node, operands));
}

/* x * 1, x / 1, x ** 1, x - 0 and x + -0.0. Only an integer x + 0 joins them, since -0.0 + 0.0 is not -0.0. */
static const Node *drop_neutral_operand(Dag *dag, const Node *node) {
    if (node->kind != NODE_MAP)
        return NULL;
    Op op = node->op;
    bool scales = op == OP_MULTIPLY || op == OP_DIVIDE || op == OP_POWER;
    if (!scales && op != OP_SUBTRACT && op != OP_ADD)
        return NULL;
    double neutral = scales ? 1 : op == OP_ADD && type_is_float(node->type) ? -0.0 : 0;
    if (is_constant(node->operands[1], neutral))
        return dag_cast(dag, node->operands[0], node->type);
    if ((op == OP_MULTIPLY || op == OP_ADD) && is_constant(node->operands[0], neutral))
        return dag_cast(dag, node->operands[1], node->type);
    return NULL;
}

static const Node *drop_idle_extreme(Dag *dag, const Node *node) {
    bool is_idle =
        (node_is_map(node, OP_MAXIMUM) || node_is_map(node, OP_MINIMUM)) && node->operands[0] == node->operands[1];
    return is_idle ? dag_cast(dag, node->operands[0], node->type) : NULL;
}

/* x / 2^k is x * 2^-k, when both are normal numbers. */
static const Node *multiply_by_reciprocal(Dag *dag, const Node *node) {
    if (!node_is_map(node, OP_DIVIDE) || node->operands[1]->kind != NODE_CONSTANT)
        return NULL;
    double divisor = node->operands[1]->constant.real;
    int exponent;
    if (fabs(frexp(divisor, &exponent)) != 0.5 || !isnormal((float)divisor) || !isnormal((float)(1 / divisor)))
        return NULL;
    return dag_binary(dag, OP_MULTIPLY, node->operands[0], dag_constant(dag, EVT_F32, 1 / divisor));
}

static const Node *square_by_multiplying(Dag *dag, const Node *node) {
    if (!node_is_map(node, OP_POWER) || !is_constant(node->operands[1], 2))
        return NULL;
    return dag_binary(dag, OP_MULTIPLY, node->operands[0], node->operands[0]);
}

/* The i32 behind a cast to i64, if it names a position, and so lies strictly inside i32's range. */
static const Node *widened_position(const Node *node) {
    if (!node_is_map(node, OP_CAST) || node->type != EVT_I64)
        return NULL;
    const Node *origin = node->operands[0];
    while (node_is_view(origin))
        origin = origin->operands[0];
    bool is_position =
        origin->kind == NODE_INDEX || (origin->kind == NODE_REDUCE && reducer_finds_position(origin->reducer));
    return is_position ? node->operands[0] : NULL;
}

/* A position compares with an i64 as it does with that i64 saturated, and 32 bits take half the instructions. */
static const Node *compare_positions_narrowly(Dag *dag, const Node *node) {
    if (node->kind != NODE_MAP || op_table[node->op].rule != RULE_TEST || node->operand_count != 2)
        return NULL;
    const Node *narrow[] = {widened_position(node->operands[0]), widened_position(node->operands[1])};
    if (!narrow[0] && !narrow[1])
        return NULL;
    for (int i = 0; i < 2; i++)
        narrow[i] = narrow[i] ? narrow[i] : dag_cast(dag, node->operands[i], EVT_I32);
    return dag_map(dag, node->op, narrow);
}

static const Node *drop_idle_cast(Dag *dag, const Node *node) {
    return node_is_map(node, OP_CAST) ? dag_cast(dag, node->operands[0], node->type) : NULL;
}

/* The values and the places then share one search. */
static const Node *look_up_top_values(Dag *dag, const Node *node) {
    if (node->kind != NODE_TOP || node->reducer != REDUCE_MAX)
        return NULL;
    const Node *places = dag_top(dag, REDUCE_ARGMAX, node->operands[0], node->shape.extents[node->axis], node->axis);
    return dag_gather(dag, node->operands[0], places, node->axis);
}

/* Whether it is gathered rows, perhaps moved, weighted or masked. */
static bool is_made_of_rows(const Node *node) {
    for (int steps = 0; steps < 8 && node && !node_gathers_rows(node); steps++) {
        const Node *whole = node->kind == NODE_RESHAPE ? node->operands[0] : NULL;
        for (int i = 0; node->kind == NODE_MAP && i < node->operand_count; i++)
            if (shape_identical(&node->operands[i]->shape, &node->shape))
                whole = !whole || whole == node->operands[i] ? node->operands[i] : node;
        node = whole == node ? NULL : whole;
    }
    return node && node_gathers_rows(node);
}

/* As a token's results from its experts are. They can then be read in vectors, and all at once. */
static const Node *unroll_sum_of_few_rows(Dag *dag, const Node *node) {
    enum { MOST_ROWS = 12 };
    if (node->kind != NODE_REDUCE || node->reducer != REDUCE_SUM || __builtin_popcount(node->axes) != 1 ||
        node->type != EVT_F32 || dag->sizes->wants_generality || !is_made_of_rows(node->operands[0]))
        return NULL;
    int axis = __builtin_ctz(node->axes);
    Size count = node->operands[0]->shape.extents[axis], one = size_literal(dag->sizes, 1);
    if (axis == node->shape.rank - 1 || !size_within(count, MOST_ROWS) || size_within(count, 1))
        return NULL;
    const Node *sum = NULL;
    for (int64_t i = 0, rows = size_pin(count); i < rows; i++) {
        const Node *row = dag_slice(dag, node->operands[0], axis, size_literal(dag->sizes, i), one, 1);
        sum = sum ? dag_binary(dag, OP_ADD, sum, row) : row;
    }
    return sum;
}

/* A few terms are summed where they are needed, which takes no sort and can be fused. */
static const Node *unroll_short_scatter(Dag *dag, const Node *node) {
    enum { MOST_TERMS = 8 };
    if (node->kind != NODE_SCATTER)
        return NULL;
    const Node *values = node->operands[0], *places = node->operands[1];
    Size count = values->shape.extents[node->axis], one = size_literal(dag->sizes, 1);
    if (!size_within(count, dag->sizes->wants_generality && !size_is_literal(count) ? 0 : MOST_TERMS))
        return NULL;
    const Node *own = dag_index(dag, &node->shape, node->axis), *zero = dag_constant(dag, node->type, 0);
    const Node *total = dag_broadcast(dag, zero, &node->shape);
    for (int64_t i = 0, terms = size_pin(count); i < terms; i++) {
        Size at = size_literal(dag->sizes, i);
        const Node *place = dag_slice(dag, places, node->axis, at, one, 1);
        if (place->type == EVT_I64) // saturated, it still names no position
            place = dag_cast(dag, place, EVT_I32);
        const Node *choice[] = {dag_binary(dag, OP_EQUAL, own, place), dag_slice(dag, values, node->axis, at, one, 1),
                                zero};
        total = dag_binary(dag, OP_ADD, total, dag_map(dag, OP_WHERE, choice));
    }
    return total;
}

static const Node *merge_reshapes(Dag *dag, const Node *node) {
    if (node->kind != NODE_RESHAPE || node->operands[0]->kind != NODE_RESHAPE)
        return NULL;
    Node merged = *node;
    merged.operands = node->operands[0]->operands;
    return shape_identical(&merged.operands[0]->shape, &node->shape) ? merged.operands[0] : dag_intern(dag, &merged);
}

static const Node *merge_permutations(Dag *dag, const Node *node) {
    if (node->kind != NODE_PERMUTE || node->operands[0]->kind != NODE_PERMUTE)
        return NULL;
    int64_t order[EVT_MAX_RANK];
    for (int axis = 0; axis < node->shape.rank; axis++)
        order[axis] = node->operands[0]->order[node->order[axis]];
    return dag_permute(dag, node->operands[0]->operands[0], order);
}

/* Maps and reductions widen what they read, so they need no cast that does only that. A bit operator on bools is the
 * exception: there the cast decides the type of the result; and so is unpack, where it decides how many fields there
 * are. */
static void skip_widening_casts(Node *node) {
    bool widens = node->kind == NODE_REDUCE ||
                  (node->kind == NODE_MAP && op_table[node->op].rule != RULE_BITWISE && node->op != OP_FIELD);
    for (int i = 0; widens && i < node->operand_count; i++) {
        const Node *operand = node->operands[i];
        if (node_is_map(operand, OP_CAST) && operand->type == type_widened(operand->operands[0]->type))
            node->operands[i] = operand->operands[0];
    }
}

static const Node *simplify(Dag *dag, Node *node) {
    static Rule *const rules[] = {
        fold_constants,    drop_neutral_operand, multiply_by_reciprocal, square_by_multiplying,
        drop_idle_cast,    merge_reshapes,       merge_permutations,     compare_positions_narrowly,
        drop_idle_extreme, look_up_top_values,   unroll_short_scatter,   unroll_sum_of_few_rows};
    skip_widening_casts(node);
    for (int i = 0; i < COUNT_OF(rules); i++) {
        const Node *simpler = rules[i](dag, node);
        if (simpler)
            return simpler;
    }
    return dag_intern(dag, node);
}

static const Node *keep(Dag *dag, Node *node) { return dag_intern(dag, node); }

/* The nodes that outputs read, and those that every DAG has: the inputs, and the product with what it reads. */
static bool *find_needed(Scope *scope, const Dag *dag) {
    bool *needed = dag_find_live(scope, dag);
    for (int id = dag->nodes.count - 1; id >= 0; id--) {
        const Node *node = dag->nodes.items[id];
        needed[id] |= node->kind == NODE_ARGUMENT || node == dag->accum;
        for (int i = 0; needed[id] && i < node->operand_count; i++)
            needed[node->operands[i]->id] = true;
    }
    return needed;
}

Dag *dag_rewrite(Scope *scope, const Dag *input, Replacer *replace, const void *context) {
    Dag *output = dag_create_like(scope, input);
    Scope *scratch = scope_child(scope);
    const bool *needed = find_needed(scratch, input);
    const Node **replaced = NEW(scratch, const Node *, input->nodes.count);
    for (int id = 0; id < input->nodes.count; id++) {
        if (!needed[id])
            continue;
        const Node *original = input->nodes.items[id];
        Node node = *original;
        node.operands = NEW(scratch, const Node *, node.operand_count);
        for (int i = 0; i < node.operand_count; i++)
            node.operands[i] = replaced[original->operands[i]->id];
        replaced[id] = replace(output, &node, original, context);
        dag_name(output, replaced[id], original->name);
    }
    for (int i = 0; i < input->arguments.count; i++) {
        Argument argument = input->arguments.items[i];
        argument.node = replaced[argument.node->id];
        PUSH(scope, output->arguments, argument);
    }
    output->accum = replaced[input->accum->id];
    scope_destroy(scratch);
    return output;
}

typedef const Node *Pass(Dag *dag, Node *node);

static const Node *apply_pass(Dag *dag, Node *node, const Node *original, const void *pass) {
    (void)original;
    return (*(Pass *const *)pass)(dag, node);
}

static Dag *rewrite(Scope *scope, const Dag *input, Pass *pass) { return dag_rewrite(scope, input, apply_pass, &pass); }

static const Node *merge_views(Dag *dag, Node *node) {
    const Node *merged = node->kind == NODE_RESHAPE ? merge_reshapes(dag, node) : merge_permutations(dag, node);
    return merged ? merged : dag_intern(dag, node);
}

/* Puts the opposite views next to those of each interleaved argument. */
static Dag *with_plain_arguments(Scope *scope, const Dag *input) {
    Dag *output = dag_create_like(scope, input);
    const Node **replaced = NEW(scope, const Node *, input->nodes.count);
    for (int id = 0; id < input->nodes.count; id++) {
        Node node = *input->nodes.items[id];
        if (node.kind == NODE_ARGUMENT) {
            const Argument *argument = &input->arguments.items[node.argument];
            Shape plain = argument->packing ? argument_plain_shape(input, node.argument) : node.shape;
            const Node *read = dag_input(output, node.argument, argument->name, node.type, &plain, argument->by_value);
            replaced[id] = argument->packing ? dag_pack(output, read, argument->packing, &node.shape) : read;
            continue;
        }
        node.operands = NEW(scope, const Node *, node.operand_count);
        for (int i = 0; i < node.operand_count; i++)
            node.operands[i] = replaced[input->nodes.items[id]->operands[i]->id];
        replaced[id] = dag_intern(output, &node);
        dag_name(output, replaced[id], node.name);
    }
    for (int i = output->arguments.count; i < input->arguments.count; i++) {
        const Argument *argument = &input->arguments.items[i];
        const Node *value = replaced[argument->node->id];
        Shape plain = argument_plain_shape(input, i);
        dag_output(output, argument->name,
                   argument->packing ? dag_unpack(output, value, argument->packing, &plain) : value);
    }
    output->accum = replaced[input->accum->id];
    return output;
}

const Dag *dag_without_interleaving(Scope *scope, const Dag *input) {
    if (!input->arguments.items[ARGUMENT_A].packing)
        return input;
    return rewrite(scope, rewrite(scope, with_plain_arguments(scope, input), merge_views), keep);
}

Dag *dag_optimise(const Dag *input) {
    Scope *scratch = scope_child(input->scope);
    Dag *output = rewrite(input->scope, rewrite(scratch, input, simplify), keep); // drops what the rules left dead
    scope_destroy(scratch);
    return output;
}
