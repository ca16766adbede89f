#include "codegen/scalar/pull.h"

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
    const Expr *step; // of a reduction's loop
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
    if (is_one_step_from_memory(lowering, node))
        return NULL;
    if (!has_grace && earlier >= MOST_COMPUTATIONS)
        return "which is read in many places";
    bool is_deep = depth > (earlier > 1 ? LONGEST_REPEATED_CHAIN : LONGEST_CHAIN);
    return is_deep && lowering->heights[node->id] > SHORT_BRANCH ? "a link in a long chain" : NULL;
}

static bool must_load(Puller *puller, const Demand *demand, int depth) {
    Lowering *lowering = puller->lowering;
    const Node *node = demand->node;
    Residence *residence = &lowering->residences[node->id];
    if (node == puller->target || is_leaf(lowering, node))
        return false;
    if (!residence->buffer) {
        bool loops = node->kind == NODE_REDUCE || residence->partials;
        residence->reason = puller->repeats ? NULL : reason_to_store(puller, node, depth);
        puller->has_stored |= residence->reason != NULL;
        if (residence->reason || (loops && !demand->may_loop))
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

static Demand operand_demand(Lowering *lowering, Frame *frame, const Node *operand) {
    Exprs *exprs = &lowering->exprs;
    const Node *node = frame->demand.node;
    const Tuple *at = &frame->demand.at;
    Demand need = {operand, *at, frame->demand.may_loop};
    switch (node->kind) {
    case NODE_RESHAPE:
        need.at = tuple_reshape(exprs, at, &node->shape, &operand->shape);
        break;
    case NODE_PERMUTE:
        for (int axis = 0; axis < node->shape.rank; axis++)
            need.at.axes[node->order[axis]] = at->axes[axis];
        break;
    case NODE_SLICE:
        need.at.axes[node->axis] = index_plus(
            exprs, index_scale(exprs, at->axes[node->axis], lowering_literal(lowering, node->step)), node->start);
        break;
    case NODE_REDUCE:
        need = (Demand){operand, reduced_element(lowering, frame)};
        break;
    case NODE_RANDOM:
        need = (Demand){operand, tuple_unflatten(exprs, index_zero(exprs), &operand->shape, 0)};
        break;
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
        for (int i = 0; i < node->operand_count; i++) {
            Demand need = operand_demand(lowering, &frame, node->operands[i]);
            PUSH(lowering->scope, frame.needs, need);
        }
    frame.values = NEW(lowering->scope, const Expr *, frame.needs.count);
    return frame;
}

static const Expr *load_node(Lowering *lowering, const Buffer *buffer, const Demand *demand, const char *name) {
    return expr_load(&lowering->exprs, buffer,
                     buffer_offset(&lowering->exprs, buffer, &demand->at, &demand->node->shape), name);
}

static const Expr *loop_over(Lowering *lowering, const Node *node, const Expr *step, Contribution contribution) {
    Reducer reducer = node->kind == NODE_REDUCE ? node->reducer : REDUCE_SUM;
    KernelReduction *reduction = reduction_create(&lowering->exprs, reducer, REACH_LOOP, step, node->name);
    if (reducer_finds_position(reducer) && !contribution.position)
        contribution.position = expr_of_index(&lowering->exprs, EXPR_INTEGER, index_of(&lowering->exprs, step), NULL);
    reduction_contribute(&lowering->exprs, reduction, contribution);
    return expr_reduced(&lowering->exprs, reduction, false);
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
    return loop_over(lowering, node, step, partial);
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
    case NODE_REDUCE:
        return loop_over(lowering, node, frame->step, (Contribution){frame->values[0]});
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

static const Expr *pull(Puller *puller, Demand first) {
    Lowering *lowering = puller->lowering;
    const Expr *value = NULL;
    LIST(Frame) stack = {0}; // not recursion: a chain can be as long as the program
    PUSH(lowering->scope, stack, (Frame){.needs = {&first, 1}, .values = &value});
    while (!value) {
        Frame *frame = &stack.items[stack.count - 1];
        if (frame->answered == frame->needs.count) {
            *answer_of(puller, &frame->demand) = close_frame(lowering, frame);
            stack.count--;
            continue;
        }
        const Demand *need = &frame->needs.items[frame->answered];
        const Expr **answer = answer_of(puller, need);
        if (!*answer && must_load(puller, need, stack.count))
            *answer = load_node(lowering, lowering->residences[need->node->id].buffer, need, need->node->name);
        if (*answer)
            frame->values[frame->answered++] = *answer;
        else
            PUSH(lowering->scope, stack, open_frame(lowering, need));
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
