/* One backward pass over the nodes. Each hands its gradient to its operands, which sum what they get. */
#include "gradient/parts.h"

typedef struct Sweep {
    Dag *dag;
    const bool *active;
    const Node **gradients;
    Flows *slices; // by the id of what they slice, so that those which tile it become one concat
} Sweep;

const Node *dag_placeholder(Dag *dag, evt_type type, const Shape *shape) {
    return dag_intern(dag,
                      &(Node){.kind = NODE_ARGUMENT, .type = type, .shape = *shape, .argument = -1 - dag->nodes.count});
}

static const Node *marked(Dag *dag, const Node *value, int mark) {
    return dag_intern(dag, &(Node){.kind = NODE_BROADCAST,
                                   .type = value->type,
                                   .shape = value->shape,
                                   .operand_count = 1,
                                   .operands = &value,
                                   .argument = mark});
}

const Node *dag_mark_rough(Dag *dag, const Node *value) {
    return value->type == EVT_F32 && value->operand_count ? marked(dag, value, MARK_ROUGH) : value;
}

const Node *dag_mark_detached(Dag *dag, const Node *value) {
    return dag->is_for_gradients ? marked(dag, value, MARK_DETACHED) : value;
}

const Node *dag_mark_rule(Dag *dag, const Node *result, OwnRule rule) {
    PUSH(dag->scope, dag->own_rules, rule);
    return marked(dag, result, dag->own_rules.count);
}

const Node *gradient_zeros(Dag *dag, const Shape *shape) {
    return marked(dag, dag_broadcast(dag, dag_constant(dag, EVT_F32, 0), shape), MARK_ZEROS);
}

const Node *gradient_add(Dag *dag, const Node *left, const Node *right) {
    if (left && right)
        return dag_binary(dag, OP_ADD, left, right);
    return left ? left : right;
}

/* Sums over the axes along which a value of this shape was broadcast, and spreads along those that the gradient lacks.
 */
static const Node *fitted(Dag *dag, const Node *gradient, const Shape *shape) {
    const Shape *given = &gradient->shape;
    int extra = given->rank - shape->rank;
    unsigned leading = extra > 0 ? (1U << extra) - 1 : 0, summed = 0;
    for (int axis = 0; axis < given->rank; axis++) {
        Size extent = given->extents[axis], own = axis < extra ? NULL : shape->extents[axis - extra];
        if (!size_is_literally(extent, 1) && own != extent &&
            (!own || size_is_literally(own, 1) || (!size_equal(own, extent) && size_is(own, 1))))
            summed |= 1U << axis;
    }
    if (summed && size_is(shape_count(dag->sizes, given), 0))
        return gradient_zeros(dag, shape);
    if (summed)
        gradient = dag_reduce(dag, REDUCE_SUM, gradient, summed);
    return dag_broadcast(dag, dag_drop_axes(dag, gradient, leading), shape);
}

static void hand(Sweep *sweep, const Node *to, const Node *gradient) {
    const Node **total = &sweep->gradients[to->id];
    *total = gradient_add(sweep->dag, *total, fitted(sweep->dag, gradient, &to->shape));
}

/* Copies the rule's nodes, which lie between its seed and its mark, with the gradient in place of the seed. */
static void follow_own_rule(Sweep *sweep, const Node *mark, const Node *gradient) {
    Dag *dag = sweep->dag;
    const OwnRule *rule = &dag->own_rules.items[mark->argument - 1];
    int first = rule->seed->id;
    const Node **copies = NEW(dag->scope, const Node *, mark->id - first);
    copies[0] = dag_cast(dag, gradient, EVT_F32);
    for (int id = first + 1; id < mark->id; id++) {
        Node node = *dag->nodes.items[id];
        node.operands = scope_copy(dag->scope, node.operands, (size_t)node.operand_count, sizeof(Node *));
        for (int i = 0; i < node.operand_count; i++)
            if (node.operands[i]->id >= first)
                node.operands[i] = copies[node.operands[i]->id - first];
        copies[id - first] = dag_intern(dag, &node);
    }
    for (int i = 0; i < rule->count; i++) {
        const Node *argument = rule->arguments[i], *share = rule->gradients[i];
        if (argument && sweep->active[argument->id])
            hand(sweep, argument, share->id >= first ? copies[share->id - first] : share);
    }
}

static void follow_concat(Sweep *sweep, const Node *node, const Node *gradient) {
    Size start = size_literal(sweep->dag->sizes, 0);
    for (int i = 0; i < node->operand_count; i++) {
        const Node *part = node->operands[i];
        Size count = part->shape.extents[node->axis];
        if (sweep->active[part->id])
            hand(sweep, part, dag_slice(sweep->dag, gradient, node->axis, start, count, 1));
        start = size_add(start, count);
    }
}

const Node *gradient_unpermuted(Dag *dag, const Node *permutation, const Node *value) {
    int64_t order[EVT_MAX_RANK] = {0};
    for (int axis = 0; axis < permutation->shape.rank; axis++)
        order[permutation->order[axis]] = axis;
    return dag_permute(dag, value, order);
}

/* The elements at those places, and zero for a place that there is not. */
static const Node *taken(Dag *dag, const Node *gradient, const Node *places, int axis) {
    const Node *zero = dag_constant(dag, EVT_F32, 0), *extent = dag_size(dag, gradient->shape.extents[axis]);
    const Node *exists =
        dag_binary(dag, OP_AND, dag_binary(dag, OP_GREATER_EQUAL, places, dag_constant(dag, EVT_I32, 0)),
                   dag_binary(dag, OP_LESS, places, extent));
    return dag_map(dag, OP_WHERE, (const Node *[]){exists, dag_gather(dag, gradient, places, axis), zero});
}

/* As in PyTorch, all the values that are stored at one place get its gradient. */
static void follow_store(Sweep *sweep, const Node *node, const Node *gradient) {
    Dag *dag = sweep->dag;
    const Node *before = node->operands[STORE_BEFORE], *values = node->operands[STORE_VALUES], *places = NULL;
    const Node *slices[EVT_MAX_RANK + 1] = {gradient};
    const Slices *region = node->region;
    int rank = node->shape.rank;
    for (int axis = 0; axis < rank; axis++)
        slices[axis + 1] =
            dag_slice(dag, slices[axis], axis, region->starts[axis], region->counts[axis], region->steps[axis]);
    if (node->operand_count > STORE_PLACES)
        places = dag_places_along(dag, node->operands[STORE_PLACES], rank, node->axis);
    if (sweep->active[values->id])
        hand(sweep, values, places ? taken(dag, slices[rank], places, node->axis) : slices[rank]);
    if (!sweep->active[before->id])
        return;
    bool covers_none = !sweep->active[store_contents(node)->id];
    for (const Node *earlier = before; earlier->kind == NODE_STORE; earlier = earlier->operands[STORE_BEFORE])
        covers_none = covers_none && stores_are_apart(earlier, node);
    if (!covers_none) {
        const Node *zero = dag_constant(dag, EVT_F32, 0);
        const Node *writes = dag_broadcast(dag, dag_constant(dag, EVT_F32, 1), &values->shape);
        if (places)
            writes = dag_scatter(dag, writes, places, region->counts[node->axis], node->axis);
        for (int axis = rank - 1; axis >= 0; axis--)
            if (slices[axis + 1] != slices[axis])
                writes = gradient_of_slices(dag, slices[axis], &(Flows){&(Flow){slices[axis + 1], writes}, 1});
        gradient = dag_map(dag, OP_WHERE, (const Node *[]){writes, zero, gradient});
    }
    hand(sweep, before, gradient);
}

static void follow(Sweep *sweep, const Node *node, const Node *gradient) {
    Dag *dag = sweep->dag;
    const Node *operand = node->operands[0];
    switch (node->kind) {
    case NODE_MAP:
        for (int i = 0; i < node->operand_count; i++)
            if (sweep->active[node->operands[i]->id])
                hand(sweep, node->operands[i], gradient_of_map(dag, node, i, gradient));
        break;
    case NODE_REDUCE:
        hand(sweep, operand, gradient_of_reduction(dag, node, gradient));
        break;
    case NODE_RESHAPE:
        hand(sweep, operand, dag_reshape(dag, gradient, &operand->shape));
        break;
    case NODE_PERMUTE:
        hand(sweep, operand, gradient_unpermuted(dag, node, gradient));
        break;
    case NODE_SLICE:
        PUSH(dag->scope, sweep->slices[operand->id], (Flow){node, gradient});
        break;
    case NODE_CONCAT:
        follow_concat(sweep, node, gradient);
        break;
    case NODE_BROADCAST:
        if (node_is_mark(node))
            follow_own_rule(sweep, node, gradient);
        else
            hand(sweep, operand, gradient);
        break;
    case NODE_GATHER:
        hand(sweep, operand,
             dag_scatter(dag, gradient, node->operands[1], operand->shape.extents[node->axis], node->axis));
        break;
    case NODE_SCATTER:
        hand(sweep, operand, taken(dag, gradient, node->operands[1], node->axis));
        break;
    case NODE_STORE:
        follow_store(sweep, node, gradient);
        break;
    case NODE_TOP:
    case NODE_CONTENTS:
    case NODE_ACCUM:
    case NODE_RANDOM:
    case NODE_ARGUMENT:
    case NODE_CONSTANT:
    case NODE_SIZE:
    case NODE_INDEX:
        break;
    }
}

const Node **gradient_sweep(Dag *dag, const bool *active, int count, const Flows *seeds) {
    Sweep sweep = {dag, active, NEW(dag->scope, const Node *, count), NEW(dag->scope, Flows, count)};
    for (int i = 0; i < seeds->count; i++)
        hand(&sweep, seeds->items[i].value, seeds->items[i].gradient);
    for (int id = count - 1; id >= 0; id--) {
        const Node *node = dag->nodes.items[id];
        if (sweep.slices[id].count)
            hand(&sweep, node, gradient_of_slices(dag, node, &sweep.slices[id]));
        if (sweep.gradients[id] && node->operand_count)
            follow(&sweep, node, sweep.gradients[id]);
    }
    return sweep.gradients;
}
