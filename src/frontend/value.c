#include "frontend/value.h"

#include <inttypes.h>
#include <math.h>

static const double largest_exact_integer = 0x1p53;

static const char *describe(Dag *dag, const Value *value) {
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
    fail(dag->scope, EVT_ERROR_SOURCE, "%s must be %s, not %s", role, expected, describe(dag, value));
}

const Value *value_items(const Value *value, int *count) {
    *count = value_is_sequence(value) ? value->count : 1;
    return value_is_sequence(value) ? value->items : value;
}

const Node *value_node(Dag *dag, const Value *value) {
    if (value->kind == VALUE_TENSOR)
        return value->node ? value->node : dag_size(dag, value->size);
    if (value->kind != VALUE_LITERAL)
        fail(dag->scope, EVT_ERROR_SOURCE, "expected a tensor or a number, not %s", describe(dag, value));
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

/* From 0 to extent - 1. */
static Size position_in(Dag *dag, const Value *index, Size extent) {
    if (index->kind == VALUE_LIST || (index->node && index->node->shape.rank))
        fail(dag->scope, EVT_ERROR_SOURCE,
             "cannot index with %s; select with where(), as in sum(where(index(-1) == i, x, 0), dim=-1)",
             describe(dag, index));
    Size given = value_size(dag, index, "an index"), zero = size_literal(dag->sizes, 0);
    bool from_start = size_at_most(zero, given);
    Size position = from_start ? given : size_add(extent, given);
    if (from_start ? size_at_most(extent, position) : !size_at_most(zero, position))
        fail(dag->scope, EVT_ERROR_SOURCE, "index %" PRId64 " is out of range for the extent %" PRId64, given->value,
             extent->value);
    return position;
}

static const Node *apply_slice(Dag *dag, const Node *node, int axis, const Value *parts) {
    Size bounds[2];
    for (int i = 0; i < 2; i++)
        bounds[i] = parts[i].kind == VALUE_NONE ? NULL : value_size(dag, &parts[i], "the bound of a slice");
    int64_t step = parts[2].kind == VALUE_NONE ? 1 : value_integer(dag, &parts[2], "the step of a slice");
    return dag_slice_range(dag, node, axis, bounds[0], bounds[1], step);
}

/* The number of axes that no index names, which go where the ellipsis is or else last. */
static int count_unnamed_axes(Dag *dag, const Shape *shape, const Value *indices, int count) {
    int named = 0, ellipses = 0;
    for (int i = 0; i < count; i++) {
        ellipses += indices[i].kind == VALUE_ELLIPSIS;
        named += indices[i].kind != VALUE_ELLIPSIS && indices[i].kind != VALUE_NONE;
    }
    if (ellipses > 1)
        fail(dag->scope, EVT_ERROR_SOURCE, "an index can hold only one '...'");
    if (named > shape->rank)
        fail(dag->scope, EVT_ERROR_SOURCE,
             "too many indices for the shape %s; an input that is neither declared nor bound takes its shape from its "
             "name",
             shape_text(dag->scope, shape));
    return shape->rank - named;
}

static const Node *index_tensor(Dag *dag, const Node *node, const Value *indices, int count) {
    int unnamed = count_unnamed_axes(dag, &node->shape, indices, count), axis = 0;
    Size one = size_literal(dag->sizes, 1);
    Shape shape = {0};
    for (const Value *index = indices; index < indices + count; index++) {
        if (index->kind == VALUE_NONE) {
            dag_append_extent(dag, &shape, one);
        } else if (index->kind == VALUE_ELLIPSIS) {
            for (int i = 0; i < unnamed; i++)
                dag_append_extent(dag, &shape, node->shape.extents[axis++]);
        } else if (index->kind == VALUE_SLICE) {
            node = apply_slice(dag, node, axis, index->items);
            dag_append_extent(dag, &shape, node->shape.extents[axis++]);
        } else {
            node = dag_slice(dag, node, axis, position_in(dag, index, node->shape.extents[axis]), one, 1);
            axis++;
        }
    }
    while (axis < node->shape.rank)
        dag_append_extent(dag, &shape, node->shape.extents[axis++]);
    return dag_reshape(dag, node, &shape);
}

Value value_subscript(Dag *dag, const Value *base, const Value *index) {
    if (value_is_sequence(base))
        return base->items[size_pin(position_in(dag, index, size_literal(dag->sizes, base->count)))];
    bool several = index->kind == VALUE_TUPLE;
    const Node *node =
        index_tensor(dag, value_node(dag, base), several ? index->items : index, several ? index->count : 1);
    bool is_placed = index->kind == VALUE_ELLIPSIS || index->kind == VALUE_NONE;
    for (int i = 0; several && i < index->count; i++)
        is_placed |= index->items[i].kind == VALUE_NONE;
    return (Value){VALUE_TENSOR, base->reach, is_placed || base->has_loose_axes, .node = node};
}
