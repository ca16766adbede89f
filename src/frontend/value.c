#include "frontend/value.h"

#include <inttypes.h>
#include <math.h>

static const double largest_exact_integer = 0x1p53;

const char *value_description(Dag *dag, const Value *value) {
    static const char *const kinds[] = {[VALUE_NONE] = "None",
                                        [VALUE_ELLIPSIS] = "'...'",
                                        [VALUE_TUPLE] = "a tuple",
                                        [VALUE_LIST] = "a list",
                                        [VALUE_SLICE] = "a slice"};
    if (value->kind == VALUE_LITERAL && value->literal.is_whole && value->literal.type != EVT_BOOL)
        return fabs(value->literal.value) > largest_exact_integer ? "one so large" : "an integer";
    if (value->kind == VALUE_LITERAL)
        return value->literal.type == EVT_BOOL ? "a bool" : "a float";
    if (value->kind != VALUE_TENSOR)
        return kinds[value->kind];
    if (!value->node || value->size)
        return "an integer";
    if (value->node->shape.rank)
        return scope_printf(dag->scope, "a tensor of shape %s", shape_text(dag->scope, &value->node->shape));
    if (node_is_map(value->node, OP_DIVIDE))
        return "a float; divide with //";
    return value->node->kind == NODE_ARGUMENT
               ? scope_printf(dag->scope, "the input '%s', which is known only at launch; sizes are written size(dim)",
                              value->node->name)
               : "a value that is computed at launch";
}

static _Noreturn void fail_kind(Dag *dag, const Value *value, const char *role, const char *expected) {
    fail(dag->scope, EVT_ERROR_SOURCE, "%s must be %s, not %s", role, expected, value_description(dag, value));
}

const Value *value_items(const Value *value, int *count) {
    *count = value_is_sequence(value) ? value->count : 1;
    return value_is_sequence(value) ? value->items : value;
}

const Node *value_node(Dag *dag, const Value *value) {
    if (value->kind == VALUE_TENSOR)
        return value->node ? value->node : dag_size(dag, value->size);
    if (value->kind != VALUE_LITERAL)
        fail(dag->scope, EVT_ERROR_SOURCE, "expected a tensor or a number, not %s", value_description(dag, value));
    Literal literal = value->literal;
    if (literal.type == EVT_F32 || literal.type == EVT_BOOL)
        return dag_constant(dag, literal.type, literal.value);
    if (!literal_is_within(literal, INT64_MIN, INT64_MAX))
        fail(dag->scope, EVT_ERROR_SOURCE, "the integer %.0f does not fit i64; multiply it by 1.0 to make it a float",
             literal.value);
    return literal_is_within(literal, INT32_MIN, INT32_MAX)
               ? dag_constant(dag, EVT_I32, literal.value)
               : dag_number(dag, EVT_I64, (Number){.whole = (int64_t)literal.whole});
}

const Node *value_cast(Dag *dag, const Value *value, evt_type type) {
    Literal literal = value->literal;
    if (value->kind != VALUE_LITERAL || fabs(literal.value) < 0x1p24)
        return dag_cast(dag, value_node(dag, value), type);
    if (!literal_is_within(literal, INT64_MIN, INT64_MAX))
        return dag_constant(dag, type, literal.value);
    return dag_number(dag, type, number_convert(type, EVT_I64, (Number){.whole = (int64_t)literal.whole}));
}

bool value_is_known_integer(const Value *value) {
    return value->size || (value->kind == VALUE_LITERAL && value->literal.type != EVT_BOOL && value->literal.is_whole &&
                           fabs(value->literal.value) <= largest_exact_integer);
}

Size value_size(Dag *dag, const Value *value, const char *role) {
    if (!value_is_known_integer(value))
        fail_kind(dag, value, role, "an integer");
    return value->size ? value->size : size_literal(dag->sizes, (int64_t)value->literal.value);
}

int64_t value_integer(Dag *dag, const Value *value, const char *role) {
    int64_t integer = size_pin(value_size(dag, value, role));
    if (fabs((double)integer) > largest_exact_integer)
        fail(dag->scope, EVT_ERROR_SOURCE, "%s is too large: %" PRId64, role, integer);
    return integer;
}

bool value_flag(Dag *dag, const Value *value, const char *role) {
    if (value->kind != VALUE_NONE && (value->kind != VALUE_LITERAL || value->literal.type == EVT_F32))
        fail_kind(dag, value, role, "True or False");
    return value->literal.value != 0;
}

Shape value_extents(Dag *dag, const Value *value) {
    Shape shape = {0};
    int count;
    const Value *items = value_items(value, &count);
    for (int i = 0; i < count; i++)
        dag_append_extent(dag, &shape, value_size(dag, &items[i], "an extent"));
    return shape;
}

Shape value_shape(Dag *dag, const Value *value) {
    Shape shape = value_extents(dag, value);
    for (int axis = 0; axis < shape.rank; axis++)
        if (!size_at_most(size_literal(dag->sizes, 0), shape.extents[axis]))
            fail(dag->scope, EVT_ERROR_SOURCE, "the shape %s has a negative extent", shape_text(dag->scope, &shape));
    return shape;
}
