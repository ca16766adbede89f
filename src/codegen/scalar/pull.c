#include "codegen/scalar/pull.h"

#include "codegen/scalar/rows.h"

/* Views can ask for a node at exponentially many places. Past this many it is stored, which keeps code linear. */
enum { MOST_COMPUTATIONS = 16 };

/* The compiler's time grows faster than a kernel's length, so long chains of nodes are broken, and far sooner where
 * kernel after kernel would repeat them. A short branch beside a chain is not worth a kernel. */
enum { LONGEST_CHAIN = 128, LONGEST_REPEATED_CHAIN = 6, SHORT_BRANCH = 48 };

typedef struct Demand {
    const Node *node;
    Tuple at;
    int64_t may_loop; // wide, so that the struct has no padding and can be a key
} Demand;

/* A demand, with those that it makes of its operands. */
typedef struct Frame {
    Demand demand;
    LIST(Demand) needs;
    const Expr **values;
    int answered;
    const Expr *step, *steps; // of a reduction's loop: its variable, and how far that goes if not to its extent
} Frame;

static bool same_count(const Lowering *lowering, const Node *left, const Node *right) {
    return size_equal(shape_count(lowering->sizes, &left->shape), shape_count(lowering->sizes, &right->shape));
}

static bool is_leaf(const Lowering *lowering, const Node *node) {
    return node->operand_count == 0 || (node->kind == NODE_ACCUM && !lowering->has_product);
}

/* Storing such a node would only trade one load for another. */
static bool is_one_step_from_memory(const Lowering *lowering, const Node *node) {
    for (int i = 0; i < node->operand_count; i++)
        if (!is_leaf(lowering, node->operands[i]) && !lowering->residences[node->operands[i]->id].buffer)
            return false;
    return node->kind == NODE_MAP;
}

/* Why the node should be stored though it could be computed here, if it should. */
static const char *reason_to_store(Puller *puller, const Node *node, int depth) {
    const Lowering *lowering = puller->lowering;
    int earlier = lowering->residences[node->id].computations++;
    bool has_grace = puller->grace-- > 0;
    if (is_one_step_from_memory(lowering, node) || node->kind == NODE_TOP)
        return NULL;
    if (!has_grace && earlier >= MOST_COMPUTATIONS)
        return "which is read in many places";
    bool is_deep = depth > (earlier > 1 ? LONGEST_REPEATED_CHAIN : LONGEST_CHAIN);
    return is_deep && lowering->heights[node->id] > SHORT_BRANCH ? "a link in a long chain" : NULL;
}

bool top_is_reduction(const Node *node) {
    enum { MOST_KEPT = 16 };
    return node->operands[0]->type != EVT_I64 && size_within(node->shape.extents[node->axis], MOST_KEPT);
}

/* The two kinds of kernel add in different orders, so an invariant reduction always takes the same kind. */
static bool may_loop_here(const Puller *puller, const Demand *demand) {
    const Node *node = demand->node;
    if (puller->lowering->options->invariant && node->kind == NODE_REDUCE &&
        reduction_suits_rows(puller->lowering, node) != (puller->row != NULL))
        return false;
    if (!puller->row)
        return demand->may_loop && node->kind != NODE_TOP;
    unsigned axes = node->kind == NODE_TOP ? ~(1U << node->axis) : ALL_AXES;
    for (int axis = 0; axis < node->shape.rank; axis++)
        for (int i = 0; axes >> axis & 1 && i < demand->at.axes[axis]->count; i++)
            if (expr_uses(demand->at.axes[axis]->terms[i].variable, COORDINATE_STEP))
                return false;
    return node->kind != NODE_SCATTER && (node->kind != NODE_TOP || top_is_reduction(node)) &&
           size_equal(axes_count(puller->lowering->sizes, &node->shape, axes), puller->row->extent);
}

static bool must_load(Puller *puller, const Demand *demand, int depth) {
    Lowering *lowering = puller->lowering;
    const Node *node = demand->node;
    Residence *residence = &lowering->residences[node->id];
    if (node == puller->target || is_leaf(lowering, node))
        return false;
    if (!residence->buffer) {
        bool loops =
            node->kind == NODE_REDUCE || node->kind == NODE_SCATTER || node->kind == NODE_TOP || residence->partials;
        residence->reason = puller->repeats ? NULL : reason_to_store(puller, node, depth);
        puller->has_stored |= residence->reason != NULL;
        if (residence->reason || (loops && !may_loop_here(puller, demand)))
            residence->buffer =
                lowering_temporary(lowering, node->name, node->type, shape_count(lowering->sizes, &node->shape));
    }
    return residence->buffer;
}

static bool is_empty_along(const Node *node, int axis) { return size_is(node->shape.extents[axis], 0); }

/* Every operand is read, each at an index moved into its range, and a select keeps the right one. */
static void demand_concat(Lowering *lowering, Frame *frame) {
    Exprs *exprs = &lowering->exprs;
    const Node *node = frame->demand.node;
    const Index *position = frame->demand.at.axes[node->axis];
    for (int i = 0; i < node->operand_count; i++) {
        const Node *operand = node->operands[i];
        if (is_empty_along(operand, node->axis))
            continue;
        Size extent = operand->shape.extents[node->axis];
        Demand need = {operand, frame->demand.at};
        need.at.axes[node->axis] = index_of(exprs, expr_of_index(exprs, EXPR_CLAMPED, position, extent));
        PUSH(lowering->scope, frame->needs, need);
        position = index_plus(exprs, position, size_times(extent, -1));
    }
}

static const Expr *finish_concat(Lowering *lowering, const Frame *frame) {
    Exprs *exprs = &lowering->exprs;
    const Node *node = frame->demand.node;
    const Expr *value = frame->values[0];
    Size begin = lowering_literal(lowering, 0);
    for (int i = 1; i < frame->needs.count; i++) {
        begin = size_add(begin, frame->needs.items[i - 1].node->shape.extents[node->axis]);
        const Expr *earlier = expr_of_index(exprs, EXPR_BELOW, frame->demand.at.axes[node->axis], begin);
        value =
            expr_intern(exprs, (Expr){EXPR_MAP, node->type, OP_WHERE, .operands = {earlier, value, frame->values[i]}});
    }
    return value;
}

static Tuple reduced_element(Lowering *lowering, Frame *frame) {
    const Node *node = frame->demand.node;
    const Shape *shape = &node->operands[0]->shape;
    frame->step = expr_coordinate(&lowering->exprs, COORDINATE_STEP, axes_count(lowering->sizes, shape, node->axes));
    Tuple at = tuple_unflatten(&lowering->exprs, index_of(&lowering->exprs, frame->step), shape, node->axes);
    for (int axis = 0; axis < shape->rank; axis++)
        if (!(node->axes >> axis & 1))
            at.axes[axis] = frame->demand.at.axes[axis];
    return at;
}

static Tuple along_line(Lowering *lowering, Frame *frame) {
    const Node *node = frame->demand.node;
    Tuple at = frame->demand.at;
    frame->step = expr_coordinate(&lowering->exprs, COORDINATE_STEP, node->operands[0]->shape.extents[node->axis]);
    at.axes[node->axis] = index_of(&lowering->exprs, frame->step);
    return at;
}

/* The term that a step of the loop adds, among those that a sort has brought together. */
static Tuple scattered_term(Lowering *lowering, Frame *frame) {
    Exprs *exprs = &lowering->exprs;
    const Node *node = frame->demand.node;
    const Shape *places = &node->operands[1]->shape;
    Residence *residence = &lowering->residences[node->id];
    unsigned across = ~(1U << node->axis);
    Size terms = places->extents[node->axis], bounds = size_plus(node->shape.extents[node->axis], 1);
    if (!residence->order) {
        Size lines = axes_count(lowering->sizes, places, across);
        residence->order = lowering_temporary(lowering, "order", EVT_I32, size_multiply(lines, terms));
        residence->bounds = lowering_temporary(lowering, "bounds", EVT_I32, size_multiply(lines, bounds));
    }
    Tuple in_places = tuple_unbroadcast(exprs, &frame->demand.at, &node->shape, places);
    const Index *line = tuple_flatten(exprs, &in_places, places, across);
    const Index *bound = index_add(exprs, index_scale(exprs, line, bounds), frame->demand.at.axes[node->axis]);
    const Expr *first =
        expr_load(exprs, residence->bounds, index_plus(exprs, bound, lowering_literal(lowering, 1)), "first");
    frame->steps = EXPR_OF(exprs, EVT_I32, OP_SUBTRACT, expr_load(exprs, residence->bounds, bound, "end"), first);
    Tuple at = along_line(lowering, frame);
    const Expr *rank =
        EXPR_OF(exprs, EVT_I32, OP_ADD, first, expr_of_index(exprs, EXPR_INTEGER, at.axes[node->axis], NULL));
    const Index *offset = index_add(exprs, index_scale(exprs, line, terms), expr_chosen(exprs, rank, terms));
    at.axes[node->axis] = expr_chosen(exprs, expr_load(exprs, residence->order, offset, "term"), terms);
    return at;
}

static Demand gathered_demand(Exprs *exprs, const Node *node, const Tuple *at, const Expr *place) {
    const Node *source = node->operands[0];
    Shape spread = node->shape;
    Tuple chosen = *at;
    spread.extents[node->axis] = source->shape.extents[node->axis];
    chosen.axes[node->axis] = expr_chosen(exprs, place, spread.extents[node->axis]);
    return (Demand){source, tuple_unbroadcast(exprs, &chosen, &spread, &source->shape)};
}

static const Expr *gathered_value(Exprs *exprs, const Node *node, const Expr *place, const Expr *found) {
    if (node_reads_own_top(node))
        return found;
    return EXPR_OF(exprs, node->type, OP_WHERE, expr_exists(exprs, place, node->operands[0]->shape.extents[node->axis]),
                   found, expr_number(exprs, node->type, node_missing(node)));
}

static Demand operand_demand(Lowering *lowering, Frame *frame, const Node *operand) {
    Exprs *exprs = &lowering->exprs;
    const Node *node = frame->demand.node;
    const Tuple *at = &frame->demand.at;
    Demand need = {operand, *at, frame->demand.may_loop};
    switch (node->kind) {
    case NODE_RESHAPE:
    case NODE_PERMUTE:
    case NODE_SLICE:
        need.at = tuple_behind_view(exprs, node, at);
        break;
    case NODE_REDUCE:
        need = (Demand){operand, reduced_element(lowering, frame)};
        break;
    case NODE_TOP:
        need = (Demand){operand, along_line(lowering, frame)};
        break;
    case NODE_SCATTER:
        need = (Demand){operand, scattered_term(lowering, frame)};
        break;
    case NODE_RANDOM:
        need = (Demand){operand, tuple_unflatten(exprs, index_zero(exprs), &operand->shape, 0)};
        break;
    case NODE_GATHER: // its places; where to read the other operand follows from them
    case NODE_MAP:
    case NODE_BROADCAST:
        need.at = tuple_unbroadcast(exprs, at, &node->shape, &operand->shape);
        need.may_loop = need.may_loop && same_count(lowering, node, operand);
        break;
    case NODE_ACCUM:
    case NODE_CONCAT:
    case NODE_ARGUMENT:
    case NODE_CONSTANT:
    case NODE_SIZE:
    case NODE_INDEX:
    case NODE_CONTENTS:
    case NODE_STORE:
        node_refuse(lowering->scope, node);
    }
    return need;
}

static Frame open_frame(Lowering *lowering, const Demand *demand) {
    Frame frame = {*demand};
    const Node *node = demand->node;
    if (node->kind == NODE_CONCAT)
        demand_concat(lowering, &frame);
    else if (!is_leaf(lowering, node) && !lowering->residences[node->id].partials)
        for (int i = node->kind == NODE_GATHER; i < (node->kind == NODE_SCATTER ? 1 : node->operand_count); i++) {
            Demand need = operand_demand(lowering, &frame, node->operands[i]);
            PUSH(lowering->scope, frame.needs, need);
        }
    frame.values = NEW(lowering->scope, const Expr *, frame.needs.count + (node->kind == NODE_GATHER));
    return frame;
}

static const Expr *load_node(Lowering *lowering, const Buffer *buffer, const Demand *demand, const char *name) {
    const Expr *load = expr_load(&lowering->exprs, buffer,
                                 buffer_offset(&lowering->exprs, buffer, &demand->at, &demand->node->shape), name);
    bool is_widened = demand->node->restores && type_is_nibble(demand->node->type); // its codes must stay as narrow
    return is_widened ? EXPR_OF(&lowering->exprs, demand->node->type, OP_CAST, load) : load;
}

static KernelReduction *loop_over(Lowering *lowering, const Node *node, const Expr *step, Contribution contribution) {
    Reducer reducer = node->kind == NODE_REDUCE || node->kind == NODE_TOP ? node->reducer
                      : node->kind == NODE_GATHER                         ? REDUCE_MAX // see fuse_indexed.c
                                                                          : REDUCE_SUM;
    KernelReduction *reduction = reduction_create(&lowering->exprs, reducer, REACH_LOOP, step, node->name);
    reduction_contribute(&lowering->exprs, reduction, contribution);
    return reduction;
}

static KernelReduction *loop_of_frame(Lowering *lowering, const Frame *frame) {
    Exprs *exprs = &lowering->exprs;
    const Node *node = frame->demand.node;
    Contribution contribution = {frame->values[0]};
    if (reducer_finds_position(node->reducer))
        contribution.position = expr_of_index(exprs, EXPR_INTEGER, index_of(exprs, frame->step), NULL);
    KernelReduction *reduction = loop_over(lowering, node, frame->step, contribution);
    if (node->kind == NODE_TOP)
        reduction->count = (int)size_pin(node->shape.extents[node->axis]);
    reduction->steps = frame->steps;
    if (frame->steps)
        reduction->usual_steps = size_divide_up(frame->step->extent, node->shape.extents[node->axis]);
    return reduction;
}

static const Expr *combine_partials(Lowering *lowering, const Demand *demand) {
    Exprs *exprs = &lowering->exprs;
    const Node *node = demand->node;
    const Residence *residence = &lowering->residences[node->id];
    const Expr *step = expr_coordinate(exprs, COORDINATE_STEP, residence->slots);
    const Index *offset =
        index_add(exprs, index_scale(exprs, index_of(exprs, step), shape_count(lowering->sizes, &node->shape)),
                  tuple_flatten(exprs, &demand->at, &node->shape, ALL_AXES));
    Contribution partial = {expr_load(exprs, residence->partials, offset, "partial")};
    if (residence->partial_positions)
        partial.position = expr_load(exprs, residence->partial_positions, offset, "position");
    return expr_reduced(exprs, loop_over(lowering, node, step, partial), false);
}

static const Expr *close_frame(Lowering *lowering, const Frame *frame) {
    Exprs *exprs = &lowering->exprs;
    const Demand *demand = &frame->demand;
    const Node *node = demand->node;
    if (lowering->residences[node->id].partials)
        return combine_partials(lowering, demand);
    switch (node->kind) {
    case NODE_ARGUMENT: {
        const Buffer *buffer = &lowering->arguments[node->argument];
        if (lowering->dag->arguments.items[node->argument].by_value)
            return expr_intern(exprs, (Expr){EXPR_SCALAR, node->type, .buffer = buffer});
        return load_node(lowering, buffer, demand, buffer->name);
    }
    case NODE_ACCUM: // of no products
        return expr_constant(exprs, node->type, 0);
    case NODE_CONSTANT:
        return expr_number(exprs, node->type, node->constant);
    case NODE_SIZE:
        return expr_of_index(exprs, EXPR_INTEGER, index_constant(exprs, node->size), NULL);
    case NODE_INDEX:
        return expr_of_index(exprs, EXPR_INTEGER, demand->at.axes[node->axis], NULL);
    case NODE_RANDOM:
        return expr_intern(exprs, (Expr){EXPR_RANDOM, EVT_F32, .operands = {frame->values[0]}, .name = "random",
                                         .index = tuple_flatten(exprs, &demand->at, &node->shape, ALL_AXES)});
    case NODE_MAP:
        return expr_map(exprs, node, lowering->forms[node->id], frame->values);
    case NODE_CONCAT:
        return finish_concat(lowering, frame);
    case NODE_GATHER:
        return gathered_value(exprs, node, frame->values[0], frame->values[1]);
    case NODE_REDUCE:
    case NODE_SCATTER:
    case NODE_TOP:
        return expr_reduced(exprs, loop_of_frame(lowering, frame), false);
    case NODE_CONTENTS:
    case NODE_STORE:
        node_refuse(lowering->scope, node);
    case NODE_RESHAPE:
    case NODE_PERMUTE:
    case NODE_SLICE:
    case NODE_BROADCAST:
        break;
    }
    return frame->values[0];
}

static const Expr **answer_of(Puller *puller, const Demand *demand) {
    return (const Expr **)map_slot(&puller->known, demand, sizeof *demand);
}

/* A NODE_TOP is searched once for each line, and all its elements are picked from that. */
static Demand whole_line(Exprs *exprs, Demand demand) {
    demand.at.axes[demand.node->axis] = index_zero(exprs);
    return demand;
}

static bool is_own_group(const Puller *puller, const Demand *demand) {
    Lowering *lowering = puller->lowering;
    return puller->group && demand->node == lowering->dag->accum->operands[ACCUM_GROUPS] &&
           demand->node->shape.rank == 2 &&
           index_equal(demand->at.axes[0], index_of(&lowering->exprs, puller->group_row));
}

static const Expr *pull(Puller *puller, Demand first) {
    Lowering *lowering = puller->lowering;
    Exprs *exprs = &lowering->exprs;
    const Expr *value = NULL;
    LIST(Frame) stack = {0}; // not recursion: a chain can be as long as the program
    PUSH(lowering->scope, stack, (Frame){.needs = {&first, 1}, .values = &value});
    while (!value) {
        Frame *frame = &stack.items[stack.count - 1];
        const Node *node = frame->demand.node;
        if (frame->answered == 1 && frame->needs.count == 1 && node->kind == NODE_GATHER)
            PUSH(lowering->scope, frame->needs, gathered_demand(exprs, node, &frame->demand.at, frame->values[0]));
        if (frame->answered == frame->needs.count) {
            *answer_of(puller, &frame->demand) = close_frame(lowering, frame);
            stack.count--;
            continue;
        }
        const Demand *need = &frame->needs.items[frame->answered];
        const Buffer *const *buffer = &lowering->residences[need->node->id].buffer;
        bool picks = need->node->kind == NODE_TOP && !must_load(puller, need, 0);
        Demand key = picks ? whole_line(exprs, *need) : *need;
        const Expr **answer = answer_of(puller, &key);
        if (need->node->kind == NODE_TOP && !picks)
            frame->values[frame->answered++] = load_node(lowering, *buffer, need, need->node->name);
        else if (picks && *answer)
            frame->values[frame->answered++] = expr_picked(exprs, *answer, need->at.axes[need->node->axis], false);
        else if (*answer)
            frame->values[frame->answered++] = *answer;
        else if (is_own_group(puller, need))
            *answer = expr_of_index(exprs, EXPR_INTEGER, index_of(exprs, puller->group), NULL);
        else if (!picks && must_load(puller, need, stack.count))
            *answer = load_node(lowering, *buffer, need, need->node->name);
        else
            PUSH(lowering->scope, stack, open_frame(lowering, &key));
    }
    return value;
}

const Expr *pull_value(Puller *puller, const Node *node, const Tuple *at, bool may_loop) {
    puller->has_stored = false;
    const Expr *value = pull(puller, (Demand){node, *at, may_loop});
    if (!puller->has_stored)
        return value;
    // A node was computed in several places before it came to be stored. Starting again, they all load it.
    puller->known = (Map){puller->lowering->scope};
    puller->repeats = true;
    value = pull(puller, (Demand){node, *at, may_loop});
    puller->repeats = false;
    return value;
}

const Expr *pull_gathered(Puller *puller, const Node *node, const Tuple *at, const Expr *place) {
    Exprs *exprs = &puller->lowering->exprs;
    Demand demand = gathered_demand(exprs, node, at, place);
    return gathered_value(exprs, node, place, pull_value(puller, demand.node, &demand.at, false));
}

Store pull_store(Puller *puller, const Write *write, const Tuple *at, const Expr *value) {
    Lowering *lowering = puller->lowering;
    Exprs *exprs = &lowering->exprs;
    const Node *node = write->store;
    if (!node)
        return lowering_store(lowering, write->buffer, &write->value->shape, at, value);
    Tuple target = {0};
    const Expr *exists = NULL;
    for (int axis = 0; axis < node->shape.rank; axis++) {
        const Index *moved = index_scale(exprs, at->axes[axis], lowering_literal(lowering, node->region->steps[axis]));
        target.axes[axis] = index_plus(exprs, moved, node->region->starts[axis]);
    }
    if (node->operand_count > STORE_PLACES) {
        const Node *places = node->operands[STORE_PLACES];
        Tuple number = tuple_unflatten(exprs, at->axes[node->axis], &places->shape, ALL_AXES);
        const Expr *place = pull_value(puller, places, &number, false);
        target.axes[node->axis] = expr_chosen(exprs, place, node->shape.extents[node->axis]);
        exists = expr_exists(exprs, place, node->shape.extents[node->axis]);
    }
    Store store = lowering_store(lowering, write->buffer, &node->shape, &target, value);
    store.when = exists;
    return store;
}
