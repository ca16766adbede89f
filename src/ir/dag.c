#include "ir/dag.h"

#include "support/tensor.h"

#include <string.h>

/* What tells a node from others with the same operands, which follow it in the key. */
typedef struct NodeKey {
    int64_t step;
    Number constant;
    int kind, type, rank, argument, size, op, axis, start, reducer, axes;
    int extents[EVT_MAX_RANK], order[EVT_MAX_RANK];
} NodeKey;

enum { KEY_WORDS = sizeof(NodeKey) / sizeof(int), USUAL_OPERANDS = 3 };

Size shape_count(Sizes *sizes, const Shape *shape) {
    Size count = size_literal(sizes, 1);
    for (int axis = 0; axis < shape->rank; axis++)
        count = size_multiply(count, shape->extents[axis]);
    return count;
}

const char *shape_text(Scope *scope, const Shape *shape) {
    int64_t extents[EVT_MAX_RANK] = {0};
    for (int axis = 0; axis < shape->rank; axis++)
        extents[axis] = shape->extents[axis]->value;
    return extents_text(scope, shape->rank, extents);
}

bool shape_identical(const Shape *left, const Shape *right) {
    bool same = left->rank == right->rank;
    for (int axis = 0; same && axis < left->rank; axis++)
        same = left->extents[axis] == right->extents[axis];
    return same;
}

bool shape_equal(const Shape *left, const Shape *right) {
    bool equal = left->rank == right->rank;
    for (int axis = 0; equal && axis < left->rank; axis++)
        equal = size_equal(left->extents[axis], right->extents[axis]);
    return equal;
}

Dag *dag_create(Scope *scope, Sizes *sizes) {
    Dag *dag = NEW(scope, Dag, 1);
    dag->scope = dag->known_nodes.scope = scope;
    dag->sizes = sizes;
    return dag;
}

Dag *dag_create_like(Scope *scope, const Dag *other) {
    Dag *dag = dag_create(scope, other->sizes);
    dag->convolution = other->convolution;
    dag->writes_product = other->writes_product;
    return dag;
}

static void **slot_for(Dag *dag, const Node *node) {
    NodeKey key = {.step = node->step,
                   .constant = node->constant,
                   .kind = (int)node->kind,
                   .type = (int)node->type,
                   .rank = node->shape.rank,
                   .argument = node->argument,
                   .size = node->size ? node->size->step : 0,
                   .op = (int)node->op,
                   .axis = node->axis,
                   .start = node->start ? node->start->step : 0,
                   .reducer = (int)node->reducer,
                   .axes = (int)node->axes};
    for (int axis = 0; axis < node->shape.rank; axis++) {
        key.extents[axis] = node->shape.extents[axis]->step;
        key.order[axis] = node->order[axis];
    }
    int count = KEY_WORDS + node->operand_count, usual[KEY_WORDS + USUAL_OPERANDS];
    int *words = count <= COUNT_OF(usual) ? usual : NEW(dag->scope, int, count);
    memcpy(words, &key, sizeof key);
    for (int i = 0; i < node->operand_count; i++)
        words[KEY_WORDS + i] = node->operands[i]->id;
    return map_slot(&dag->known_nodes, words, (size_t)count * sizeof *words);
}

static void check_limits(Dag *dag, const Shape *shape) {
    double count = 1;
    for (int axis = 0; axis < shape->rank; axis++)
        count *= shape->extents[axis]->value ? (double)shape->extents[axis]->value : 1;
    if (count > (double)TENSOR_MAX_ELEMENTS)
        fail(dag->scope, EVT_ERROR_SOURCE, "the shape %s is too large: the limit is 2^48 elements",
             shape_text(dag->scope, shape));
    if (dag->nodes.count == MAX_NODES)
        fail(dag->scope, EVT_ERROR_SOURCE, "the program is too large: the limit is %d nodes after inlining", MAX_NODES);
}

const Node *dag_intern(Dag *dag, const Node *node) {
    void **slot = slot_for(dag, node);
    if (!*slot) {
        check_limits(dag, &node->shape);
        Node *added = scope_copy(dag->scope, node, 1, sizeof *node);
        added->id = dag->nodes.count;
        added->name = NULL;
        added->operands = scope_copy(dag->scope, node->operands, (size_t)node->operand_count, sizeof(Node *));
        PUSH(dag->scope, dag->nodes, added);
        *slot = added;
    }
    return *slot;
}

void dag_name(Dag *dag, const Node *node, const char *name) {
    if (name && !node->name)
        ((Node *)node)->name = scope_copy(dag->scope, name, strlen(name) + 1, 1);
}

bool *dag_find_live(Scope *scope, const Dag *dag) {
    bool *live = NEW(scope, bool, dag->nodes.count);
    for (int i = 0; i < dag->arguments.count; i++)
        live[dag->arguments.items[i].node->id] |= dag->arguments.items[i].is_output;
    for (int id = dag->nodes.count - 1; id >= 0; id--)
        for (int i = 0; live[id] && i < dag->nodes.items[id]->operand_count; i++)
            live[dag->nodes.items[id]->operands[i]->id] = true;
    return live;
}

int dag_find_argument(const Dag *dag, const char *name) {
    for (int i = 0; i < dag->arguments.count; i++)
        if (strcmp(dag->arguments.items[i].name, name) == 0)
            return i;
    return -1;
}

const char *node_quoted_name(Scope *scope, const Node *node) {
    const Node *named = node;
    while (!named->name && (node_moved_operands(named) == 1 || node_is_map(named, OP_FIELD)))
        named = named->operands[0];
    return !named->name ? "this value"
                        : scope_printf(scope, "%s'%s'", named == node ? "" : "the value from ", named->name);
}

void node_refuse(Scope *scope, const Node *node) {
    fail(scope, EVT_ERROR_INTERNAL, "node %d is of kind %d, which has no place here", node->id, (int)node->kind);
}
