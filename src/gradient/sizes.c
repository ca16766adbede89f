/* A step may need a size that none of its tensors has, as the gradient of A[rows] needs the number of A's rows. Its
 * text would then hold a number, and serve that size alone. So an empty tensor brings the size along. */
#include "gradient/parts.h"

static bool has_extent(const Shape *shape, Size size) {
    for (int axis = 0; axis < shape->rank; axis++)
        if (shape->extents[axis] == size)
            return true;
    return false;
}

static bool is_arithmetic(Size size) {
    SizeOp op = size->table->steps.items[size->step].op;
    return op >= SIZE_ADD && op <= SIZE_MODULO;
}

/* Whether the printer can name it. */
static bool is_at_hand(const Dag *step, const SizeList *missing, Size size) {
    if (step->writes_product && is_arithmetic(size))
        return false;
    bool found = size_is_literal(size) || (!step->writes_product && has_extent(&step->accum->shape, size));
    for (int i = 0; !found && i < step->arguments.count; i++)
        found = has_extent(&step->arguments.items[i].node->shape, size);
    for (int i = 0; !found && i < missing->count; i++)
        found = missing->items[i] == size;
    return found;
}

/* Arithmetic can be printed, so it needs only its terms. */
static void require(const Dag *step, SizeList *missing, Size root) {
    const Sizes *table = root->table;
    bool *is_needed = NEW(step->scope, bool, root->step + 1);
    is_needed[root->step] = true;
    for (int number = root->step; number >= 0; number--) {
        SizeStep recipe = table->steps.items[number];
        Size size = table->recipes.items[number];
        if (!is_needed[number] || is_at_hand(step, missing, size))
            continue;
        if (is_arithmetic(size))
            is_needed[recipe.left] = is_needed[recipe.right] = true;
        else if (recipe.op != SIZE_SETTING && size->value >= 0)
            PUSH(step->scope, *missing, size);
    }
}

SizeList gradient_find_missing_sizes(const Dag *step) {
    SizeList missing = {0};
    for (int id = 0; id < step->nodes.count; id++) {
        const Node *node = step->nodes.items[id];
        for (int axis = 0; node->kind != NODE_ARGUMENT && axis < node->shape.rank; axis++)
            require(step, &missing, node->shape.extents[axis]);
        if (node->kind == NODE_SIZE || node->kind == NODE_SLICE)
            require(step, &missing, node->kind == NODE_SIZE ? node->size : node->start);
    }
    return missing;
}
