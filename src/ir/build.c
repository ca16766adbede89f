/* Leaves, maps and reductions. */
#include "ir/build.h"

#include "ir/convolution.h"
#include "ir/ragged.h"
#include "ir/scales.h"
#include "support/text.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static void set_argument(Dag *dag, int number, Argument argument) {
    if (number >= MAX_ARGUMENTS)
        fail(dag->scope, EVT_ERROR_SOURCE, "too many inputs and outputs: the limit is %d, with A and B", MAX_ARGUMENTS);
    argument.name = scope_copy(dag->scope, argument.name, strlen(argument.name) + 1, 1);
    while (dag->arguments.count <= number)
        PUSH(dag->scope, dag->arguments, (Argument){0});
    dag->arguments.items[number] = argument;
}

const Node *dag_input(Dag *dag, int number, const char *name, evt_type type, const Shape *shape, bool by_value) {
    const Node *node =
        dag_intern(dag, &(Node){.kind = NODE_ARGUMENT, .type = type, .shape = *shape, .argument = number});
    dag_name(dag, node, name);
    set_argument(dag, number, (Argument){.name = name, .by_value = by_value, .node = node});
    return node;
}

void dag_output(Dag *dag, const char *name, const Node *value) {
    set_argument(dag, dag->arguments.count, (Argument){.name = name, .is_output = true, .node = value});
}

static bool is_byte_integer(evt_type type) { return type == EVT_I8 || type == EVT_U8; }

static void require_factor_types(Dag *dag, const Node *a, const Node *b) {
    const Node *wide = type_bits(a->type) > 8 && !type_is_float(a->type) ? a : b;
    bool is_too_wide = type_bits(wide->type) > 8 && !type_is_float(wide->type);
    bool go_together = a->type == b->type || (type_is_fp8(a->type) && type_is_fp8(b->type)) ||
                       (is_byte_integer(a->type) && is_byte_integer(b->type));
    if (dag->writes_product && (is_too_wide || !go_together))
        fail(
            dag->scope, EVT_ERROR_SOURCE,
            "the operands are %s and %s, but they must have one type other than i32 or i64, or both be fp8, or both be "
            "8-bit integers; arithmetic widens, so convert its result, as in cast(x, bf16)",
            type_name(a->type), type_name(b->type));
    if (is_too_wide)
        fail(
            dag->scope, EVT_ERROR_SOURCE,
            "%1$s is %2$s, which tensor cores do not multiply; convert it first, as in '%1$s: i8 = %1$s' or '%1$s: f32 "
            "= %1$s'",
            wide == a ? "A" : "B", type_name(wide->type));
    if (!go_together)
        fail(dag->scope, EVT_ERROR_SOURCE,
             "A is %s and B is %s, but they must have one type, or both be fp8, or both be 8-bit integers; "
             "convert one first, as in 'B: %s = B'",
             type_name(a->type), type_name(b->type), type_name(a->type));
}

static int axis_of_k(const Node *operand, int which) { return matmul_k_axis(&operand->shape, which); }

static bool is_joined_along_k(const Node *operand, int which) {
    return operand->kind == NODE_CONCAT && operand->axis == axis_of_k(operand, which);
}

/* "64 of 'A' + 16 of 'U'" */
static const char *depth_text(Scope *scope, const Node *operand, int which) {
    bool is_joined = is_joined_along_k(operand, which);
    Text text = {scope};
    for (int i = 0; i < (is_joined ? operand->operand_count : 1); i++) {
        const Node *part = is_joined ? operand->operands[i] : operand;
        text_printf(&text, "%s%" PRId64, i ? " + " : "", part->shape.extents[axis_of_k(part, which)]->value);
        if (part->name)
            text_printf(&text, " of '%s'", part->name);
    }
    return text_string(&text);
}

static void require_equal_depths(const Dag *dag, const Node *a, const Node *b) {
    if (a->shape.rank && b->shape.rank && (is_joined_along_k(a, ARGUMENT_A) || is_joined_along_k(b, ARGUMENT_B)) &&
        a->shape.extents[axis_of_k(a, ARGUMENT_A)]->value != b->shape.extents[axis_of_k(b, ARGUMENT_B)]->value)
        fail(dag->scope, EVT_ERROR_SOURCE,
             "the first operand's columns are %s, but the second's rows are %s; join parts of equal lengths on both "
             "sides, as in concat((A, U), dim=-1) @ concat((B, V), dim=0), or put weights side by side, as in A @ "
             "concat((B, Up), dim=-1)",
             depth_text(dag->scope, a, ARGUMENT_A), depth_text(dag->scope, b, ARGUMENT_B));
}

/* The input that an operand's first operands lead to, if they pass an unpack; and how many fields its words have. */
static const Node *packed_input(const Node *node, int *count) {
    for (*count = 1; node->operand_count; node = node->operands[0])
        if (node_is_map(node, OP_FIELD))
            *count *= type_bits(node->operands[0]->type) / type_bits(node->type);
    return *count > 1 && node->kind == NODE_ARGUMENT ? node : NULL;
}

static void require_packed_depth(const Dag *dag, const Node *operand, int which, const Node *other) {
    int count;
    const Node *input = operand->shape.rank && other->shape.rank ? packed_input(operand, &count) : NULL;
    for (int axis = 0; input && axis < input->shape.rank; axis++) {
        Size own = operand->shape.extents[axis_of_k(operand, which)];
        Size wanted = other->shape.extents[axis_of_k(other, 1 - which)];
        if (own->value == wanted->value || own != size_times(input->shape.extents[axis], count))
            continue;
        Shape needed = input->shape;
        needed.extents[axis] = size_divide_up(wanted, size_literal(dag->sizes, count));
        fail(dag->scope, EVT_ERROR_SOURCE,
             "'%s' has the shape %s, which unpacks to k = %" PRId64 ", but the other operand has k = %" PRId64
             "; that needs the shape %s%s",
             input->name, shape_text(dag->scope, &input->shape), own->value, wanted->value,
             shape_text(dag->scope, &needed), wanted->value % count ? ", and a slice to drop the padding" : "");
    }
}

static Node dense_product(Dag *dag, const Node *a, const Node *b) {
    const Node **operands = scope_copy(dag->scope, (const Node *[]){a, b}, 2, sizeof(const Node *));
    Shape shapes[2];
    for (int i = ARGUMENT_A; i <= ARGUMENT_B; i++)
        shapes[i] = (dag->writes_product ? operands[i] : dag->arguments.items[i].node)->shape;
    Shape shape = dag->convolution ? convolution_shape(dag->convolution, CONV_ACCUM)
                                   : matmul_settle(dag->sizes, &shapes[0], &shapes[1], dag->writes_product);
    for (int i = ARGUMENT_A; dag->writes_product && i <= ARGUMENT_B; i++)
        operands[i] = dag_reshape(dag, operands[i], &shapes[i]);
    return (Node){
        .kind = NODE_ACCUM, .type = type_widened(a->type), .shape = shape, .operand_count = 2, .operands = operands};
}

/* Every signed float type has all the values of e2m1. */
static const Node *widened_to_meet(Dag *dag, const Node *operand, evt_type other) {
    bool widens = operand->type == EVT_E2M1 && type_is_float(other) && other != EVT_E8M0;
    return widens ? dag_cast(dag, operand, other) : operand;
}

const Node *dag_accum(Dag *dag, const Node *a, const Node *b, const ProductKeywords *keywords) {
    a = widened_to_meet(dag, a, b->type);
    b = widened_to_meet(dag, b, a->type);
    require_factor_types(dag, a, b);
    if (dag->writes_product) {
        require_equal_depths(dag, a, b);
        require_packed_depth(dag, b, ARGUMENT_B, a);
        require_packed_depth(dag, a, ARGUMENT_A, b);
    }
    Node product = keywords->offsets ? ragged_product(dag, a, b, keywords->offsets) : dense_product(dag, a, b);
    product_add_scales(dag, &product, keywords);
    dag->accum = dag_intern(dag, &product);
    dag_name(dag, dag->accum, "accum");
    return dag->accum;
}

const Node *dag_number(Dag *dag, evt_type type, Number value) {
    if (type != EVT_I64 && isnan(value.real))
        value.real = NAN;
    if (type != EVT_I64 && value.real == 0 && !type_is_float(type))
        value.real = 0;
    return dag_intern(dag, &(Node){.kind = NODE_CONSTANT, .type = type, .constant = value});
}

const Node *dag_constant(Dag *dag, evt_type type, double value) {
    return dag_number(dag, type, number_convert(type, EVT_F32, (Number){value}));
}

static void require_i32(Dag *dag, Size size) {
    if (!size_at_most(size, size_literal(dag->sizes, INT32_MAX)))
        fail(dag->scope, EVT_ERROR_SOURCE, "the size %" PRId64 " does not fit i32", size->value);
}

const Node *dag_size(Dag *dag, Size size) {
    require_i32(dag, size);
    if (size_is_literal(size))
        return dag_constant(dag, EVT_I32, (double)size->value);
    return dag_intern(dag, &(Node){.kind = NODE_SIZE, .type = EVT_I32, .size = size});
}

const Node *dag_index(Dag *dag, const Shape *shape, int64_t axis) {
    Node node = {.kind = NODE_INDEX, .type = EVT_I32, .shape = *shape, .axis = dag_axis(dag, axis, shape->rank)};
    require_i32(dag, shape->extents[node.axis]);
    return dag_intern(dag, &node);
}

const Node *dag_random(Dag *dag, const Shape *shape, const Node *seed) {
    if (type_is_float(seed->type))
        fail(dag->scope, EVT_ERROR_SOURCE, "the seed of 'random' must be an integer, not %s", type_name(seed->type));
    if (!size_is(shape_count(dag->sizes, &seed->shape), 1))
        fail(dag->scope, EVT_ERROR_SOURCE, "the seed of 'random' must have one element, not the shape %s",
             shape_text(dag->scope, &seed->shape));
    seed = dag_cast(dag, dag_reshape(dag, seed, &(Shape){0}), type_widened(seed->type));
    return dag_intern(
        dag, &(Node){.kind = NODE_RANDOM, .type = EVT_F32, .shape = *shape, .operand_count = 1, .operands = &seed});
}

const Node *dag_cast(Dag *dag, const Node *operand, evt_type type) {
    bool may_saturate = type == EVT_E5M2 && !node_is_map(operand, OP_CAST); // memory can hold an infinity
    if (operand->type == type && !may_saturate)
        return operand;
    return dag_intern(dag, &(Node){.kind = NODE_MAP,
                                   .op = OP_CAST,
                                   .type = type,
                                   .shape = operand->shape,
                                   .operand_count = 1,
                                   .operands = &operand});
}

static void require_fields(const Dag *dag, const Node *words, evt_type type) {
    if (!type_is_integer(words->type))
        fail(dag->scope, EVT_ERROR_SOURCE,
             "'unpack' reads the bits of integers, but %s is %s; declare its type, as in 'B: i32[k // 8, n]'",
             node_quoted_name(dag->scope, words), type_name(words->type));
    if (type == EVT_BOOL)
        fail(dag->scope, EVT_ERROR_SOURCE, "'unpack' cannot give bools; unpack u4 or u8, and compare them");
    if (type_bits(type) > type_bits(words->type))
        fail(dag->scope, EVT_ERROR_SOURCE,
             "'unpack' needs a type that is no wider than that of %s, which is %s; not %s",
             node_quoted_name(dag->scope, words), type_name(words->type), type_name(type));
}

static const Node *field_of(Dag *dag, const Node *words, const Node *number, evt_type type) {
    return dag_intern(dag, &(Node){.kind = NODE_MAP,
                                   .op = OP_FIELD,
                                   .type = type,
                                   .shape = dag_broadcast_shapes(dag, &words->shape, &number->shape),
                                   .operand_count = 2,
                                   .operands = (const Node *[]){words, number}});
}

const Node *dag_fields(Dag *dag, const Node *words, evt_type type, int64_t axis) {
    require_fields(dag, words, type);
    int count = type_bits(words->type) / type_bits(type);
    if (count > 1 && !words->shape.rank)
        words = dag_insert_axis(dag, words, 0);
    int along = dag_axis(dag, axis, words->shape.rank ? words->shape.rank : 1);
    if (count == 1)
        return type == words->type ? words : field_of(dag, words, dag_constant(dag, EVT_I32, 0), type);
    Shape joined = words->shape, numbers = {0};
    joined.extents[along] = size_times(joined.extents[along], count);
    if (!size_is_literally(words->shape.extents[along], 1)) // as it is in a printed program
        words = dag_insert_axis(dag, words, ++along);
    while (numbers.rank < words->shape.rank)
        dag_append_extent(dag, &numbers, size_literal(dag->sizes, numbers.rank == along ? count : 1));
    return dag_reshape(dag, field_of(dag, words, dag_index(dag, &numbers, along), type), &joined);
}

const Node *dag_float(Dag *dag, const Node *operand) {
    return type_is_float(operand->type) ? operand : dag_cast(dag, operand, EVT_F32);
}

/* "; those come from 'B' of shape (40, 64) and 'scale' of shape (2, 64)", or nothing. */
static const char *sources_text(Scope *scope, const Node *left, const Node *right) {
    const Node *inputs[] = {node_first_source(left), node_first_source(right)};
    if (inputs[0]->kind != NODE_ARGUMENT || inputs[1]->kind != NODE_ARGUMENT)
        return "";
    return scope_printf(scope, "; those come from '%s' of shape %s and '%s' of shape %s", inputs[0]->name,
                        shape_text(scope, &inputs[0]->shape), inputs[1]->name, shape_text(scope, &inputs[1]->shape));
}

/* Within a written product, shapes have been through unpack and repeat, and no longer show which tensor is wrong. */
static void require_fit_in_operand(const Dag *dag, const Node *left, const Node *right) {
    for (int back = 1; back <= left->shape.rank && back <= right->shape.rank; back++) {
        int64_t own = left->shape.extents[left->shape.rank - back]->value;
        int64_t met = right->shape.extents[right->shape.rank - back]->value;
        if (own != met && own != 1 && met != 1)
            fail(dag->scope, EVT_ERROR_SOURCE, "the shapes %s and %s do not broadcast%s",
                 shape_text(dag->scope, &left->shape), shape_text(dag->scope, &right->shape),
                 sources_text(dag->scope, left, right));
    }
}

const Node *dag_map(Dag *dag, Op op, const Node *const *operands) {
    const OpInfo *info = &op_table[op];
    int arity = info->arity;
    const Node *converted[MAX_MAP_OPERANDS];
    Node node = {.kind = NODE_MAP, .op = op, .operand_count = arity, .operands = converted};
    int first_value = info->rule == RULE_SELECT;
    bool on_floats = info->rule == RULE_FLOAT, on_bools = true, on_i64 = false;
    for (int i = first_value; i < arity; i++) {
        on_floats |= type_is_float(operands[i]->type);
        on_bools &= operands[i]->type == EVT_BOOL;
        on_i64 |= operands[i]->type == EVT_I64;
    }
    if (on_floats && (info->rule == RULE_BITWISE || info->rule == RULE_INTEGER))
        fail(dag->scope, EVT_ERROR_SOURCE,
             "'%s' takes integers and bools, not floats; put comparisons in brackets, as in (x > 0) & (y > 0), "
             "and declare integer inputs, as in 'bits: i32'",
             info->name);
    if (dag->writes_product && !dag->accum)
        require_fit_in_operand(dag, operands[0], operands[arity - 1]);
    for (int i = 0; i < arity; i++) {
        node.shape = dag_broadcast_shapes(dag, &node.shape, &operands[i]->shape);
        if (i < first_value)
            converted[i] = dag_cast(dag, operands[i], EVT_BOOL);
        else if (on_floats)
            converted[i] = dag_float(dag, operands[i]);
        else
            converted[i] = on_i64 ? dag_cast(dag, operands[i], EVT_I64) : operands[i];
    }
    if (info->rule == RULE_TEST || (info->rule == RULE_BITWISE && on_bools))
        node.type = EVT_BOOL;
    else
        node.type = on_floats ? EVT_F32 : on_i64 ? EVT_I64 : EVT_I32;
    return dag_intern(dag, &node);
}

static const Node *map_of(Dag *dag, Op op, int count, const Node *const *operands) {
    if (op_table[op].arity != count)
        fail(dag->scope, EVT_ERROR_INTERNAL, "'%s' does not take %d operands", op_table[op].name, count);
    return dag_map(dag, op, operands);
}

const Node *dag_unary(Dag *dag, Op op, const Node *operand) { return map_of(dag, op, 1, &operand); }

const Node *dag_binary(Dag *dag, Op op, const Node *left, const Node *right) {
    return map_of(dag, op, 2, (const Node *[]){left, right});
}

static const Node *reduce_nothing(Dag *dag, const Node *node) {
    if (node->reducer != REDUCE_SUM && node->reducer != REDUCE_LOGSUMEXP)
        fail(dag->scope, EVT_ERROR_SOURCE, "'%s' of nothing has no value: it reduces an empty dimension of shape %s",
             reducer_names[node->reducer], shape_text(dag->scope, &node->operands[0]->shape));
    return dag_broadcast(dag, dag_constant(dag, node->type, node->reducer == REDUCE_SUM ? 0 : -INFINITY), &node->shape);
}

const Node *dag_reduce(Dag *dag, Reducer reducer, const Node *operand, unsigned axes) {
    if (reducer_sums_exponentials(reducer))
        operand = dag_float(dag, operand);
    if (reducer == REDUCE_SUMEXP && (dag->is_for_gradients || !axes)) {
        const Node *shifted = dag_binary(dag, OP_SUBTRACT, operand, dag_reduce(dag, REDUCE_MAX, operand, axes));
        return dag_reduce(dag, REDUCE_SUM, dag_unary(dag, OP_EXP, shifted), axes);
    }
    bool finds_position = reducer_finds_position(reducer);
    Node node = {.kind = NODE_REDUCE,
                 .type = finds_position ? EVT_I32 : type_widened(operand->type),
                 .shape = operand->shape,
                 .operand_count = 1,
                 .operands = &operand,
                 .reducer = reducer,
                 .axes = axes};
    if (!axes)
        return finds_position ? dag_broadcast(dag, dag_constant(dag, EVT_I32, 0), &node.shape)
                              : dag_cast(dag, operand, node.type);
    Size one = size_literal(dag->sizes, 1), count = one;
    for (int axis = 0; axis < node.shape.rank; axis++)
        if (axes >> axis & 1) {
            count = size_multiply(count, node.shape.extents[axis]);
            node.shape.extents[axis] = one;
        }
    if (finds_position)
        require_i32(dag, count);
    const Node *constant = size_is(count, 0) ? reduce_nothing(dag, &node) : NULL;
    return constant && !dag->is_for_gradients ? constant : dag_intern(dag, &node);
}
