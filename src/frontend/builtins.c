#include "frontend/builtins.h"

#include "gradient/gradient.h"
#include "ir/ragged.h"

#include <inttypes.h>
#include <math.h>

static const Node *tensor_at(const BuiltinCall *call, int index) {
    return value_node(call->dag, &call->arguments[index]);
}

static int64_t dim_at(const BuiltinCall *call, int index, int64_t otherwise) {
    const Value *dim = &call->arguments[index];
    return dim->kind == VALUE_NONE ? otherwise : value_integer(call->dag, dim, "dim");
}

/* The axes that the second argument names among the first's. */
static unsigned reduced_axes(const BuiltinCall *call) {
    int rank = tensor_at(call, 0)->shape.rank, count;
    if (call->arguments[1].kind == VALUE_NONE)
        return (1U << rank) - 1;
    const Value *dims = value_items(&call->arguments[1], &count);
    unsigned axes = 0;
    for (int i = 0; i < count; i++) {
        int axis = dag_axis(call->dag, value_integer(call->dag, &dims[i], "dim"), rank);
        if (axes >> axis & 1)
            fail(call->dag->scope, EVT_ERROR_SOURCE, "dim names dimension %d twice", axis);
        axes |= 1U << axis;
    }
    return axes;
}

static Value reduce(const BuiltinCall *call) {
    unsigned axes = reduced_axes(call);
    const Node *node = dag_reduce(call->dag, call->builtin->reducer, tensor_at(call, 0), axes);
    bool keeps = value_flag(call->dag, &call->arguments[2], "keepdim");
    return value_of_node(keeps ? node : dag_drop_axes(call->dag, node, axes));
}

/* max with keepdim, as a float, that lets the softmax of nothing be empty. */
static Value peak(const BuiltinCall *call) {
    Dag *dag = call->dag;
    const Node *node = dag_float(dag, tensor_at(call, 0));
    unsigned axes = reduced_axes(call);
    for (int axis = 0; axis < node->shape.rank; axis++)
        if (axes >> axis & 1 && size_is(node->shape.extents[axis], 0))
            return value_of_node(dag_constant(dag, EVT_F32, -INFINITY));
    return value_of_node(dag_reduce(dag, REDUCE_MAX, node, axes));
}

/* The number of reduced elements, as a float because it may not fit i32. */
static Value count_reduced(const BuiltinCall *call) {
    Dag *dag = call->dag;
    const Shape *shape = &tensor_at(call, 0)->shape;
    const Node *count = dag_constant(dag, EVT_F32, 1);
    unsigned axes = reduced_axes(call);
    for (int axis = 0; axis < shape->rank; axis++)
        if (axes >> axis & 1)
            count = dag_binary(dag, OP_MULTIPLY, count, dag_size(dag, shape->extents[axis]));
    return value_of_node(count);
}

static Value to_float(const BuiltinCall *call) { return value_of_node(dag_float(call->dag, tensor_at(call, 0))); }

static Value roughly(const BuiltinCall *call) {
    const Value *value = call->arguments;
    return value->node ? value_of_node(dag_mark_rough(call->dag, value->node)) : *value;
}

static Value group_index(const BuiltinCall *call) { return value_of_node(dag_group_index(call->dag)); }

static Value permute(const BuiltinCall *call) {
    const Node *node = tensor_at(call, 0);
    int count;
    const Value *indices = value_items(&call->arguments[1], &count);
    if (count != node->shape.rank)
        fail(call->dag->scope, EVT_ERROR_SOURCE, "'permute' needs %d indices for the shape %s, not %d",
             node->shape.rank, shape_text(call->dag->scope, &node->shape), count);
    int64_t order[EVT_MAX_RANK];
    for (int axis = 0; axis < count; axis++)
        order[axis] = value_integer(call->dag, &indices[axis], "an index");
    return value_of_node(dag_permute(call->dag, node, order));
}

static Value transpose(const BuiltinCall *call) {
    const Node *node = tensor_at(call, 0);
    int rank = node->shape.rank;
    if (rank < 2)
        fail(call->dag->scope, EVT_ERROR_SOURCE, "'transpose' needs at least two dimensions, not the shape %s",
             shape_text(call->dag->scope, &node->shape));
    int64_t order[EVT_MAX_RANK];
    for (int axis = 0; axis < rank - 2; axis++)
        order[axis] = axis;
    order[rank - 2] = -1;
    order[rank - 1] = -2;
    return value_of_node(dag_permute(call->dag, node, order));
}

static Value reshape(const BuiltinCall *call) {
    Shape shape = value_extents(call->dag, &call->arguments[1]);
    return (Value){VALUE_TENSOR, .has_loose_axes = true, .node = dag_reshape(call->dag, tensor_at(call, 0), &shape)};
}

static Value broadcast_to(const BuiltinCall *call) {
    Shape shape = value_shape(call->dag, &call->arguments[1]);
    return value_of_node(dag_broadcast(call->dag, tensor_at(call, 0), &shape));
}

/* The nodes of the first argument's items. */
static const Node **parts_of(const BuiltinCall *call) {
    const Value *parts = &call->arguments[0];
    if (!value_is_sequence(parts) || !parts->count)
        fail(call->dag->scope, EVT_ERROR_SOURCE, "'%s' takes a tuple of tensors, as in %s((a, b), dim=-1)",
             call->builtin->name, call->builtin->name);
    const Node **nodes = NEW(call->dag->scope, const Node *, parts->count);
    for (int i = 0; i < parts->count; i++)
        nodes[i] = value_node(call->dag, &parts->items[i]);
    return nodes;
}

static Value concat(const BuiltinCall *call) {
    const Node **parts = parts_of(call);
    return value_of_node(dag_concat(call->dag, parts, call->arguments[0].count, dim_at(call, 1, 0)));
}

static const Node *stack_nodes(const BuiltinCall *call, const Node **parts, int count, int64_t axis) {
    Dag *dag = call->dag;
    const Shape *first = &parts[0]->shape;
    for (int i = 0; i < count; i++) {
        if (!shape_equal(first, &parts[i]->shape))
            fail(dag->scope, EVT_ERROR_SOURCE, "'%s' needs equal shapes, not %s and %s", call->builtin->name,
                 shape_text(dag->scope, first), shape_text(dag->scope, &parts[i]->shape));
        parts[i] = dag_insert_axis(dag, parts[i], axis);
    }
    return dag_concat(dag, parts, count, axis);
}

static Value stack(const BuiltinCall *call) {
    const Node **parts = parts_of(call);
    return value_of_node(stack_nodes(call, parts, call->arguments[0].count, dim_at(call, 1, 0)));
}

static Value interleave(const BuiltinCall *call) {
    const Node *parts[] = {tensor_at(call, 0), NULL};
    parts[1] = tensor_at(call, 1);
    Shape shape = parts[0]->shape;
    int last = dag_axis(call->dag, -1, shape.rank);
    shape.extents[last] = size_times(shape.extents[last], 2);
    return value_of_node(dag_reshape(call->dag, stack_nodes(call, parts, 2, -1), &shape));
}

/* Equal parts of the first argument: each a run of neighbours, or else every `count`th element. */
static Value split(const BuiltinCall *call, int64_t count, int64_t dim, bool into_runs) {
    Dag *dag = call->dag;
    const Node *node = tensor_at(call, 0);
    int axis = dag_axis(dag, dim, node->shape.rank);
    Size extent = node->shape.extents[axis], divisor = size_literal(dag->sizes, count);
    if (count < 1 || count > MAX_NODES || !size_divides(divisor, extent))
        fail(dag->scope, EVT_ERROR_SOURCE,
             "'%s' cannot split dimension %d of the shape %s into %" PRId64 " equal parts", call->builtin->name, axis,
             shape_text(dag->scope, &node->shape), count);
    Size length = size_divide(extent, divisor);
    Value parts = {VALUE_TUPLE, .count = (int)count, .items = NEW(dag->scope, Value, count)};
    for (int i = 0; i < count; i++) {
        Size start = into_runs ? size_times(length, i) : size_literal(dag->sizes, i);
        parts.items[i] = value_of_node(dag_slice(dag, node, axis, start, length, into_runs ? 1 : count));
    }
    return parts;
}

static Value chunk(const BuiltinCall *call) {
    int64_t count = value_integer(call->dag, &call->arguments[1], "the number of chunks");
    return split(call, count, dim_at(call, 2, -1), true);
}

static Value deinterleave(const BuiltinCall *call) { return split(call, 2, -1, false); }

static Value repeat(const BuiltinCall *call) {
    Dag *dag = call->dag;
    const Node *node = tensor_at(call, 0);
    Size times = value_size(dag, &call->arguments[1], "'times'");
    if (!size_at_most(size_literal(dag->sizes, 0), times))
        fail(dag->scope, EVT_ERROR_SOURCE, "cannot repeat an element %" PRId64 " times", times->value);
    if (call->arguments[2].kind == VALUE_NONE)
        node = dag_reshape(dag, node, &(Shape){1, {shape_count(dag->sizes, &node->shape)}});
    return value_of_node(dag_repeat(dag, node, times, dag_axis(dag, dim_at(call, 2, 0), node->shape.rank)));
}

static Value take_along_axis(const BuiltinCall *call) {
    const Node *places = value_places(call->dag, &call->arguments[1]);
    return value_of_node(dag_gather(call->dag, tensor_at(call, 0), places, dim_at(call, 2, -1)));
}

static Value add_along_axis(const BuiltinCall *call) {
    const Node *places = value_places(call->dag, &call->arguments[1]);
    Size extent = value_size(call->dag, &call->arguments[2], "the size");
    return value_of_node(dag_scatter(call->dag, tensor_at(call, 0), places, extent, dim_at(call, 3, -1)));
}

static Value topk(const BuiltinCall *call) {
    Size count = value_size(call->dag, &call->arguments[1], "the count");
    Value pair = {VALUE_TUPLE, .count = 2, .items = NEW(call->dag->scope, Value, 2)};
    for (int i = 0; i < pair.count; i++)
        pair.items[i] = value_of_node(
            dag_top(call->dag, i ? REDUCE_ARGMAX : REDUCE_MAX, tensor_at(call, 0), count, dim_at(call, 2, -1)));
    return pair;
}

static Value detach(const BuiltinCall *call) {
    const Value *value = call->arguments;
    if (value_is_sequence(value) || (value->node && !value->size))
        return value_of_node(dag_mark_detached(call->dag, tensor_at(call, 0)));
    return *value;
}

static Value first_given(const BuiltinCall *call) { return call->arguments[call->arguments[0].kind == VALUE_NONE]; }

static const Shape *accum_shape(const BuiltinCall *call) {
    if (!call->accum_shape)
        fail(call->dag->scope, EVT_ERROR_SOURCE,
             "'%s' is about accum here, which has no shape until its operands do; %s", call->builtin->name,
             call->builtin->takes_seed
                 ? "draw the numbers in another call"
                 : scope_printf(call->dag->scope, "name a tensor, as in %s(0, A)", call->builtin->name));
    return call->accum_shape;
}

static const Shape *shape_asked_about(const BuiltinCall *call) {
    return call->arguments[1].kind == VALUE_NONE ? accum_shape(call) : &tensor_at(call, 1)->shape;
}

static Value coordinates(const BuiltinCall *call) {
    const Shape *shape = shape_asked_about(call);
    return value_of_node(dag_index(call->dag, shape, value_integer(call->dag, call->arguments, "dim")));
}

static Value extent_of(const BuiltinCall *call) {
    const Shape *shape = shape_asked_about(call);
    int64_t dim = value_integer(call->dag, call->arguments, "dim");
    return value_of_size(shape->extents[dag_axis(call->dag, dim, shape->rank)]);
}

static Value uniform(const BuiltinCall *call) {
    return value_of_node(dag_random(call->dag, accum_shape(call), tensor_at(call, 0)));
}

#define REDUCTION(name, reducer)                                                                                       \
    { name, reduce, {"x", "dim", "keepdim"}, 1, 1, DEPENDS_BY_REDUCTION, reducer }

/* The comments make docs/operations.md. */
const Builtin builtins[] = {
    // sum(x, *, dim=None, keepdim=False): The sum, which is 0 over no elements
    REDUCTION("sum", REDUCE_SUM),
    // max(x, *, dim=None, keepdim=False): The extreme. Refused over no elements
    REDUCTION("max", REDUCE_MAX),
    // min(x, *, dim=None, keepdim=False): The extreme. Refused over no elements
    REDUCTION("min", REDUCE_MIN),
    // logsumexp(x, *, dim=None, keepdim=False): `log(sum(exp(x)))`, without overflow; -inf over no elements
    REDUCTION("logsumexp", REDUCE_LOGSUMEXP),
    // sumexp(x, *, dim=None, keepdim=False): A softmax's total, `sum(exp(x - max(x)))`, in one pass. Refused over no
    // elements
    REDUCTION("sumexp", REDUCE_SUMEXP),
    // argmax(x, *, dim=None, keepdim=False): The extreme's place in C order: the first of equals, or the first NaN.
    // Refused over no elements
    REDUCTION("argmax", REDUCE_ARGMAX),
    // argmin(x, *, dim=None, keepdim=False): The extreme's place in C order: the first of equals, or the first NaN.
    // Refused over no elements
    REDUCTION("argmin", REDUCE_ARGMIN),
    // permute(x, indices): PyTorch's
    {"permute", permute, {"x", "indices"}, 2, 2, DEPENDS_BY_LAYOUT},
    // transpose(x): Exchanges the last two dimensions
    {"transpose", transpose, {"x"}, 1, 1, DEPENDS_BY_LAYOUT},
    // reshape(x, new_shape): NumPy's
    {"reshape", reshape, {"x", "new_shape"}, 2, 2, DEPENDS_BY_LAYOUT},
    // broadcast_to(x, shape): NumPy's
    {"broadcast_to", broadcast_to, {"x", "shape"}, 2, 2, DEPENDS_BY_LAYOUT},
    // concat(tensors, dim=0): NumPy's
    {"concat", concat, {"tensors", "dim"}, 1, 2, DEPENDS_BY_LAYOUT},
    // stack(tensors, dim=0): NumPy's
    {"stack", stack, {"tensors", "dim"}, 1, 2, DEPENDS_BY_LAYOUT},
    // chunk(x, chunks, dim=-1): A tuple of equal parts
    {"chunk", chunk, {"x", "chunks", "dim"}, 2, 3, DEPENDS_BY_LAYOUT},
    // deinterleave(x): The even and the odd elements of the last dimension
    {"deinterleave", deinterleave, {"x"}, 1, 1, DEPENDS_BY_LAYOUT},
    // interleave(even, odd): Undoes `deinterleave`
    {"interleave", interleave, {"even", "odd"}, 2, 2, DEPENDS_BY_LAYOUT},
    // repeat(x, times, dim=None): NumPy's: each element `times` times
    {"repeat", repeat, {"x", "times", "dim"}, 2, 3, DEPENDS_BY_LAYOUT},
    // take_along_axis(x, ids, dim=-1): NumPy's: `ids` has the rank of `x`, and they broadcast along the other
    // dimensions
    {"take_along_axis", take_along_axis, {"x", "ids", "dim"}, 2, 3, DEPENDS_BY_LAYOUT},
    // add_along_axis(x, ids, size, dim=-1): Has `size` elements along `dim`. Element i is the sum of those of `x` whose
    // `ids` are i, in the same order at every launch
    {"add_along_axis", add_along_axis, {"x", "ids", "size", "dim"}, 3, 4, DEPENDS_BY_REDUCTION},
    // topk(x, count, dim=-1): The values, descending, and their i32 places. NaN is the largest, and the first of equals
    // comes first
    {"topk", topk, {"x", "count", "dim"}, 2, 3, DEPENDS_BY_REDUCTION},
    // detach(x): `x`, with no gradient
    {"detach", detach, {"x"}, 1, 1, DEPENDS_BY_ELEMENT},
    // index(dim, x=accum): Each element's coordinate along `dim`
    {"index", coordinates, {"dim", "x"}, 1, 2, DEPENDS_ON_SHAPE_ONLY},
    // group_index(): Each row's [group](language.md#ragged-products), an i32 vector of m
    {"group_index", group_index, {0}, 0, 0, DEPENDS_ON_SHAPE_ONLY},
    // size(dim, x=accum): The extent of `dim`
    {"size", extent_of, {"dim", "x"}, 1, 2, DEPENDS_ON_SHAPE_ONLY},
    // random(seed): Uniform in [0, 1), in `accum`'s shape. Element i, in C order, is 2^-24 times the top 24 bits of
    // word i % 4 of Philox4x32-10 at the counter i // 4. The key is the low 32 bits of `seed` and of `(seed + 2^31) >>
    // 32`, so (seed, 0) for any i32
    {"random", uniform, {"seed"}, 1, 1, DEPENDS_BY_LAYOUT, .takes_seed = true},
    {"_or", first_given, {"x", "otherwise"}, 2, 2, DEPENDS_BY_ELEMENT},
    {"_float", to_float, {"x"}, 1, 1, DEPENDS_BY_ELEMENT},
    {"_roughly", roughly, {"x"}, 1, 1, DEPENDS_BY_ELEMENT},
    {"_peak", peak, {"x", "dim"}, 2, 2, DEPENDS_BY_REDUCTION},
    {"_count", count_reduced, {"x", "dim"}, 2, 2, DEPENDS_ON_SHAPE_ONLY},
    {0},
};
