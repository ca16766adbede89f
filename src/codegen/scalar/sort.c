/* Each element finds its rank by searching all the runs that are merged with its own, so no thread waits for another.
 * A run keeps only as many elements as are wanted in the end. */
#include "codegen/scalar/sort.h"

#include "codegen/scalar/pull.h"

enum { FIRST_WAYS = 64, WAYS = 16 };

typedef struct Sorter {
    Lowering *lowering;
    Exprs *exprs;
    const char *subject;
    Size lines, length, wanted;
    const Buffer *keys, *places; // by line. There are no places before the first merge
    GeneralKernelList kernels;
} Sorter;

static Tuple start_kernel(const Sorter *sorter, GeneralKernel *kernel, const Shape *shape) {
    kernel->element = expr_coordinate(sorter->exprs, COORDINATE_ELEMENT, shape_count(sorter->exprs->sizes, shape));
    return tuple_unflatten(sorter->exprs, index_of(sorter->exprs, kernel->element), shape, ALL_AXES);
}

static const Expr *integer(const Sorter *sorter, const Index *index) {
    return expr_of_index(sorter->exprs, EXPR_INTEGER, index, NULL);
}

static const Expr *number(const Sorter *sorter, Size size) {
    return integer(sorter, index_constant(sorter->exprs, size));
}

static const Index *in_line(const Sorter *sorter, const Index *line, Size pitch, const Index *place) {
    return index_add(sorter->exprs, index_scale(sorter->exprs, line, pitch), place);
}

static const Buffer *buffer_like(const Sorter *sorter, const char *name, evt_type type) {
    return lowering_temporary(sorter->lowering, name, type, size_multiply(sorter->lines, sorter->length));
}

static void lay_out_keys(Sorter *sorter, const Node *keys, int axis) {
    Exprs *exprs = sorter->exprs;
    GeneralKernel kernel = {scope_printf(exprs->scope, "lays out what %s sorts", sorter->subject)};
    Tuple place = start_kernel(sorter, &kernel, &(Shape){2, {sorter->lines, sorter->length}});
    Tuple at = tuple_unflatten(exprs, place.axes[0], &keys->shape, ~(1U << axis));
    at.axes[axis] = place.axes[1];
    Puller puller = {sorter->lowering, {exprs->scope}};
    sorter->keys = buffer_like(sorter, "keys", keys->type);
    PUSH(exprs->scope, kernel.stores,
         (Store){sorter->keys, index_of(exprs, kernel.element), pull_value(&puller, keys, &at, true), .group = 1});
    PUSH(exprs->scope, sorter->kernels, kernel);
}

static const Expr *count_ahead(const Sorter *sorter, const Index *start, const Expr *key, const Expr *length,
                               const Expr *counts_equals) {
    return expr_intern(sorter->exprs, (Expr){EXPR_AHEAD, EVT_I32, .operands = {key, length, counts_equals},
                                             .index = start, .buffer = sorter->keys});
}

/* Of a key that lies in one of the `ways` runs from `first` on. */
static const Expr *rank_among(const Sorter *sorter, const Index *line, const Index *first, Size run, int ways,
                              const Index *own_run, const Index *in_run, const Expr *key) {
    Exprs *exprs = sorter->exprs;
    const Expr *step = expr_coordinate(exprs, COORDINATE_STEP, size_literal(exprs->sizes, ways));
    const Index *other = index_of(exprs, step), *start = index_add(exprs, first, index_scale(exprs, other, run));
    const Index *clamped = index_of(exprs, expr_of_index(exprs, EXPR_CLAMPED, start, sorter->length));
    const Expr *left = EXPR_OF(exprs, EVT_I32, OP_SUBTRACT, number(sorter, sorter->length), integer(sorter, clamped));
    const Expr *length =
        EXPR_OF(exprs, EVT_I32, OP_WHERE, expr_of_index(exprs, EXPR_BELOW, start, sorter->length),
                EXPR_OF(exprs, EVT_I32, OP_MINIMUM, left, number(sorter, size_minimum(run, sorter->wanted))),
                expr_constant(exprs, EVT_I32, 0));
    const Expr *is_earlier = EXPR_OF(exprs, EVT_BOOL, OP_LESS, integer(sorter, other), integer(sorter, own_run));
    const Expr *is_own = EXPR_OF(exprs, EVT_BOOL, OP_EQUAL, integer(sorter, other), integer(sorter, own_run));
    const Expr *ahead = count_ahead(sorter, in_line(sorter, line, sorter->length, clamped), key, length, is_earlier);
    KernelReduction *sum = reduction_create(exprs, REDUCE_SUM, REACH_LOOP, step, "rank");
    reduction_contribute(exprs, sum,
                         (Contribution){EXPR_OF(exprs, EVT_I32, OP_WHERE, is_own, integer(sorter, in_run), ahead)});
    return expr_reduced(exprs, sum, false);
}

/* The last merge leaves the places in `result`, a tensor of that shape, which has the lines along `axis`. */
static void merge(Sorter *sorter, Size run, int ways, const Buffer *result, const Shape *shape, int axis) {
    Exprs *exprs = sorter->exprs;
    Size merged = size_times(run, ways), length = sorter->length;
    GeneralKernel kernel = {scope_printf(exprs->scope, "merges sorted runs for %s", sorter->subject)};
    Shape walked = {4,
                    {sorter->lines, size_divide_up(length, merged), size_literal(exprs->sizes, ways),
                     size_minimum(run, sorter->wanted)}};
    Tuple at = start_kernel(sorter, &kernel, &walked);
    const Index *line = at.axes[0], *first = index_scale(exprs, at.axes[1], merged);
    const Index *own = index_add(exprs, first, index_add(exprs, index_scale(exprs, at.axes[2], run), at.axes[3]));
    const Index *offset =
        in_line(sorter, line, length, index_of(exprs, expr_of_index(exprs, EXPR_CLAMPED, own, length)));
    const Expr *key = expr_load(exprs, sorter->keys, offset, "key");
    const Expr *place = sorter->places ? expr_load(exprs, sorter->places, offset, "place") : integer(sorter, own);
    const Expr *rank = rank_among(sorter, line, first, run, ways, at.axes[2], at.axes[3], key);
    const Expr *is_kept = EXPR_OF(exprs, EVT_BOOL, OP_AND, expr_of_index(exprs, EXPR_BELOW, own, length),
                                  expr_exists(exprs, rank, sorter->wanted));
    const Index *chosen = expr_chosen(exprs, rank, sorter->wanted);
    const Index *target = in_line(sorter, line, length, index_add(exprs, first, chosen)), *place_target = target;
    sorter->keys = buffer_like(sorter, "keys", sorter->keys->type);
    sorter->places = result ? result : buffer_like(sorter, "places", EVT_I32);
    if (shape) {
        Tuple element = tuple_unflatten(exprs, line, shape, ~(1U << axis));
        element.axes[axis] = chosen;
        place_target = buffer_offset(exprs, result, &element, shape);
    } else {
        PUSH(exprs->scope, kernel.stores, (Store){sorter->keys, target, key, .group = 1, .when = is_kept});
    }
    PUSH(exprs->scope, kernel.stores, (Store){sorter->places, place_target, place, .group = 1, .when = is_kept});
    PUSH(exprs->scope, sorter->kernels, kernel);
}

static void find_bounds(Sorter *sorter, const Buffer *bounds, Size places) {
    Exprs *exprs = sorter->exprs;
    GeneralKernel kernel = {scope_printf(exprs->scope, "finds the terms of each place of %s", sorter->subject)};
    Tuple at = start_kernel(sorter, &kernel, &(Shape){2, {sorter->lines, size_plus(places, 1)}});
    const Expr *key = integer(sorter, at.axes[1]);
    const Expr *count = count_ahead(sorter, index_scale(exprs, at.axes[0], sorter->length), key,
                                    number(sorter, sorter->length), expr_constant(exprs, EVT_BOOL, 1));
    PUSH(exprs->scope, kernel.stores, (Store){bounds, index_of(exprs, kernel.element), count, .group = 1});
    PUSH(exprs->scope, sorter->kernels, kernel);
}

GeneralKernelList sort_kernels(Lowering *lowering, const Node *node) {
    const Residence *residence = &lowering->residences[node->id];
    bool is_top = node->kind == NODE_TOP;
    const Node *keys = node->operands[!is_top];
    Size length = keys->shape.extents[node->axis], run = lowering_literal(lowering, 1);
    Sorter sorter = {lowering,
                     &lowering->exprs,
                     node_description(lowering->scope, node),
                     axes_count(lowering->sizes, &keys->shape, ~(1U << node->axis)),
                     length,
                     is_top ? node->shape.extents[node->axis] : length};
    lay_out_keys(&sorter, keys, node->axis);
    int ways = FIRST_WAYS;
    for (; !size_at_most(length, size_times(run, ways)); run = size_times(run, ways), ways = WAYS)
        merge(&sorter, run, ways, NULL, NULL, 0);
    merge(&sorter, run, ways, is_top ? residence->buffer : residence->order, is_top ? &node->shape : NULL, node->axis);
    if (!is_top)
        find_bounds(&sorter, residence->bounds, node->shape.extents[node->axis]);
    return sorter.kernels;
}
