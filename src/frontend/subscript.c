/* NumPy's subscripts, with at most one tensor among the indices. */
#include "frontend/value.h"

#include <inttypes.h>

/* From 0 to extent - 1. */
static Size position_in(Dag *dag, const Value *index, Size extent) {
    if (index->kind == VALUE_LIST)
        fail(dag->scope, EVT_ERROR_SOURCE,
             "cannot index with a list; give the places as an input of integers, or make a tensor with stack()");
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

const Node *value_places(Dag *dag, const Value *value) {
    const Node *node = value_node(dag, value);
    const char *name = node->name ? node->name : "ids";
    if (node->type == EVT_BOOL)
        fail(dag->scope, EVT_ERROR_SOURCE,
             "an index must be an integer, but %s is bool; choose by a mask with where(mask, x, 0)",
             node->name ? scope_printf(dag->scope, "'%s'", name) : "this one");
    if (type_is_float(node->type))
        fail(dag->scope, EVT_ERROR_SOURCE,
             node->kind == NODE_ARGUMENT
                 ? "an index must be an integer, but %1$s is %2$s; bind integers, or declare it, as in '%3$s: i32[m]' "
                   "or '%3$s: i32'"
                 : "an index must be an integer, but %1$s is %2$s; divide with //, or convert it with cast(%3$s, i32)",
             node->name ? scope_printf(dag->scope, "'%s'", name) : "this one", type_name(node->type), name);
    return node;
}

/* What a subscript picks of a tensor. */
typedef struct Selection {
    const Node *slices; // of the tensor, with all its axes
    const Node *places; // or NULL
    int axis;           // that they index
    Shape shape;        // of the result, with the places' axes where they stand in the subscript
    int first_place;    // which is there
    bool places_lead;   // they come first in the result, since a slice parts them from an integer
} Selection;

static bool is_tensor_index(const Value *index) { return index->kind == VALUE_TENSOR && !index->size; }

static bool integers_are_parted(const Value *indices, int count) {
    int runs = 0;
    bool was_integer = false;
    for (int i = 0; i < count; i++) {
        bool is_integer = indices[i].kind == VALUE_TENSOR || indices[i].kind == VALUE_LITERAL;
        runs += is_integer && !was_integer;
        was_integer = is_integer;
    }
    return runs > 1;
}

static void select_places(Dag *dag, Selection *selection, const Value *index, int axis) {
    const Node *places = value_places(dag, index);
    if (selection->places)
        fail(dag->scope, EVT_ERROR_SOURCE,
             "a subscript can hold only one tensor; index twice, as in x[rows][:, columns], use take_along_axis, or "
             "reshape x and index it with rows * size(1, x) + columns");
    selection->places = places;
    selection->axis = axis;
    selection->first_place = selection->shape.rank;
    for (int i = 0; i < places->shape.rank; i++)
        dag_append_extent(dag, &selection->shape, places->shape.extents[i]);
}

static Selection select_elements(Dag *dag, const Node *node, const Value *subscript) {
    int count = subscript->kind == VALUE_TUPLE ? subscript->count : 1;
    const Value *indices = subscript->kind == VALUE_TUPLE ? subscript->items : subscript;
    int unnamed = count_unnamed_axes(dag, &node->shape, indices, count), axis = 0;
    Size one = size_literal(dag->sizes, 1);
    Selection selection = {0};
    for (const Value *index = indices; index < indices + count; index++) {
        if (index->kind == VALUE_NONE) {
            dag_append_extent(dag, &selection.shape, one);
        } else if (index->kind == VALUE_ELLIPSIS) {
            for (int i = 0; i < unnamed; i++)
                dag_append_extent(dag, &selection.shape, node->shape.extents[axis++]);
        } else if (index->kind == VALUE_SLICE) {
            node = apply_slice(dag, node, axis, index->items);
            dag_append_extent(dag, &selection.shape, node->shape.extents[axis++]);
        } else if (is_tensor_index(index)) {
            select_places(dag, &selection, index, axis++);
        } else {
            node = dag_slice(dag, node, axis, position_in(dag, index, node->shape.extents[axis]), one, 1);
            axis++;
        }
    }
    while (axis < node->shape.rank)
        dag_append_extent(dag, &selection.shape, node->shape.extents[axis++]);
    selection.slices = node;
    selection.places_lead = selection.places && integers_are_parted(indices, count);
    return selection;
}

/* Exchanges a tensor's first `front` axes with the `next` ones. */
static const Node *rotated(Dag *dag, const Node *node, int front, int next) {
    int64_t order[EVT_MAX_RANK];
    for (int axis = 0; axis < node->shape.rank; axis++)
        order[axis] = axis < next ? front + axis : axis < front + next ? axis - next : axis;
    return dag_permute(dag, node, order);
}

static const Node *read_selection(Dag *dag, const Selection *selection) {
    const Node *node = selection->slices, *places = selection->places;
    if (places)
        node = dag_gather(dag, node, dag_places_along(dag, places, node->shape.rank, selection->axis), selection->axis);
    node = dag_reshape(dag, node, &selection->shape);
    return places && selection->places_lead ? rotated(dag, node, selection->first_place, places->shape.rank) : node;
}

Value value_subscript(Dag *dag, const Value *base, const Value *index) {
    if (value_is_sequence(base))
        return base->items[size_pin(position_in(dag, index, size_literal(dag->sizes, base->count)))];
    Selection selection = select_elements(dag, value_node(dag, base), index);
    bool is_placed = index->kind == VALUE_ELLIPSIS || index->kind == VALUE_NONE;
    for (int i = 0; index->kind == VALUE_TUPLE && i < index->count; i++)
        is_placed |= index->items[i].kind == VALUE_NONE;
    bool is_loose = is_placed || base->has_loose_axes || (selection.places && index->has_loose_axes);
    return (Value){VALUE_TENSOR, base->reach | (selection.places ? index->reach : 0), is_loose,
                   .node = read_selection(dag, &selection)};
}

/* As in NumPy, a value may also have further leading axes of one element. */
static const Node *spread_over(Dag *dag, const Node *values, const Shape *shape, const char *name) {
    const Shape *own = &values->shape;
    Shape kept = {0};
    for (int axis = 0; axis < own->rank; axis++) {
        int aligned = axis + shape->rank - own->rank;
        if (aligned >= 0)
            dag_append_extent(dag, &kept, own->extents[axis]);
        if ((aligned < 0 || own->extents[axis]->value != shape->extents[aligned]->value) &&
            !size_is(own->extents[axis], 1))
            fail(dag->scope, EVT_ERROR_SOURCE,
                 "this part of '%s' has the shape %s, and cannot take a value of the shape %s", name,
                 shape_text(dag->scope, shape), shape_text(dag->scope, own));
    }
    return dag_broadcast(dag, dag_reshape(dag, values, &kept), shape);
}

const Node *value_store(Dag *dag, const Node *contents, const Node *before, const Value *index, const Value *value) {
    Selection selection = select_elements(dag, contents, index);
    const Node *places = selection.places, *values = value_cast(dag, value, contents->type);
    Shape shape = read_selection(dag, &selection)->shape, stored = selection.slices->shape;
    if (!shape_equal(&values->shape, &shape))
        values = spread_over(dag, values, &shape, contents->name);
    if (selection.places_lead)
        values = rotated(dag, values, places->shape.rank, selection.first_place);
    if (places)
        stored.extents[selection.axis] = shape_count(dag->sizes, &places->shape);
    if (!shape_equal(&values->shape, &stored))
        values = dag_reshape(dag, values, &stored);
    return dag_store(dag, before, selection.slices, places, selection.axis, values);
}
