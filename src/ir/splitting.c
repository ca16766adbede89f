/* A cut runs along the axes that have the very recipe of accum's, so it is enough to see that no node mixes their
 * elements, or uses their extent for anything else. */
#include "ir/splitting.h"
#include "ir/matmul.h"

typedef struct Cutter {
    Scope *scope;
    Size extent;
    bool *follows; // by step: its recipe reads the extent
} Cutter;

static void require(const Cutter *cutter, bool holds, const char *reason) {
    if (!holds)
        fail(cutter->scope, EVT_ERROR_ARGUMENT, "%s", reason);
}

static int cut_axis(const Cutter *cutter, const Node *node) {
    int found = NOT_SPLIT;
    for (int axis = 0; axis < node->shape.rank; axis++) {
        Size extent = node->shape.extents[axis];
        require(cutter, !cutter->follows[extent->step] || (extent == cutter->extent && found == NOT_SPLIT),
                "the program reshapes, slices or joins along that dimension");
        found = extent == cutter->extent ? axis : found;
    }
    return found;
}

static int64_t count_before(const Node *node, int axis) {
    int64_t count = 1;
    while (axis-- > 0)
        count *= node->shape.extents[axis]->value;
    return count;
}

/* Whether element i of the node's cut axis is made of element i of the operand's alone, or of an operand that has none.
 */
static bool keeps_apart(const Node *node, int own, const Node *operand, int its) {
    int shift = node->shape.rank - operand->shape.rank;
    if (node->kind == NODE_GATHER && operand == node->operands[0] && (own == node->axis || its == node->axis))
        return its == NOT_SPLIT;
    if (node->kind > NODE_GATHER && (own == node->axis || its == node->axis))
        return false;
    if (own == NOT_SPLIT)
        return its == NOT_SPLIT;
    if (node->kind == NODE_RESHAPE)
        return its != NOT_SPLIT && count_before(node, own) == count_before(operand, its);
    if (node->kind == NODE_PERMUTE)
        return true;
    if ((node->kind == NODE_SLICE || node->kind == NODE_CONCAT) && node->axis == own)
        return false;
    return its == NOT_SPLIT ? own < shift || size_is_literally(operand->shape.extents[own - shift], 1)
                            : its + shift == own;
}

void dag_split(Scope *scope, const Dag *dag, int axis, int32_t *axes) {
    const Sizes *sizes = dag->sizes;
    const Shape *accum = &dag->accum->shape;
    Cutter cutter = {scope, NULL, NEW(scope, bool, sizes->steps.count)};
    require(&cutter, axis >= 0 && axis < accum->rank, "accum has no such dimension");
    cutter.extent = accum->extents[axis];
    require(&cutter,
            sizes->steps.items[cutter.extent->step].op == SIZE_EXTENT &&
                (!dag->convolution || axis == 0 || (axis == accum->rank - 1 && dag->convolution->groups->value == 1)),
            "a convolution can be split only between its images or, without groups, its filters");
    for (int step = 0; step < sizes->steps.count; step++) {
        SizeStep recipe = sizes->steps.items[step];
        cutter.follows[step] = step == cutter.extent->step ||
                               (recipe.op >= SIZE_ADD && (cutter.follows[recipe.left] || cutter.follows[recipe.right]));
    }
    require(&cutter, !dag->writes_product || !cutter.follows[dag_matmul(dag).k->step],
            "the product also sums along that dimension");
    for (int id = 0; id < dag->nodes.count; id++) {
        const Node *node = dag->nodes.items[id];
        int own = cut_axis(&cutter, node);
        Size number = node->kind == NODE_SIZE ? node->size : node->start;
        require(&cutter, node->kind != NODE_RANDOM && !(node->kind == NODE_INDEX && node->axis == own),
                "the program uses positions along that dimension, through index or random");
        require(&cutter, node->kind != NODE_STORE, "the program writes only some places of an output");
        require(&cutter, !number || !cutter.follows[number->step], "the program uses that dimension's size");
        for (int i = 0; node != dag->accum && i < node->operand_count; i++)
            require(&cutter, keeps_apart(node, own, node->operands[i], cut_axis(&cutter, node->operands[i])),
                    node->kind == NODE_REDUCE ? "the program reduces over that dimension"
                                              : "the program combines elements along that dimension");
    }
    for (int i = 0; i < dag->arguments.count; i++) {
        axes[i] = cut_axis(&cutter, dag->arguments.items[i].node);
        require(&cutter, axes[i] != NOT_SPLIT || !dag->arguments.items[i].is_output, "an output lacks that dimension");
    }
}
