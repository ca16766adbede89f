/* A cut runs along the axes that have the very recipe of accum's, so it is enough to see that no node mixes their
 * elements, or uses their extent for anything else. */
#include "ir/splitting.h"
#include "ir/matmul.h"

#define RESHAPES "the program reshapes, slices or joins along that dimension"

typedef struct Cutter {
    Scope *scope;
    Size extent;
    bool *is_cut;  // by step: it is that extent, or one that the program requires to equal it
    bool *follows; // by step: its recipe reads one of those
} Cutter;

static void require(const Cutter *cutter, bool holds, const char *reason) {
    if (!holds)
        fail(cutter->scope, EVT_ERROR_ARGUMENT, "%s", reason);
}

static bool is_given(Size extent) { return extent->table->steps.items[extent->step].op == SIZE_EXTENT; }

static int cut_axis(const Cutter *cutter, const Node *node) {
    int found = NOT_SPLIT;
    for (int axis = 0; axis < node->shape.rank; axis++) {
        Size extent = node->shape.extents[axis];
        require(cutter, !cutter->follows[extent->step] || (cutter->is_cut[extent->step] && found == NOT_SPLIT),
                RESHAPES);
        found = cutter->is_cut[extent->step] ? axis : found;
    }
    return found;
}

static bool lines_up_operands(const Node *node, int axis) {
    if (node->kind == NODE_RESHAPE)
        return node->shape.rank == node->operands[0]->shape.rank;
    return node->kind == NODE_MAP || ((node->kind == NODE_CONCAT || node->kind == NODE_GATHER) && axis != node->axis);
}

/* Each input of a written product has extents of its own. These are only candidates, which keeps_apart then judges. */
static void cut_equal_extents(const Cutter *cutter, const Node *node) {
    for (int axis = 0; axis < node->shape.rank; axis++) {
        if (!cutter->is_cut[node->shape.extents[axis]->step] || !lines_up_operands(node, axis))
            continue;
        for (int i = 0; i < node->operand_count; i++) {
            const Shape *shape = &node->operands[i]->shape;
            int its = axis - (node->shape.rank - shape->rank);
            Size extent = its >= 0 ? shape->extents[its] : NULL;
            if (extent && extent->value == cutter->extent->value && is_given(extent))
                cutter->is_cut[extent->step] = true;
        }
    }
}

static int64_t count_before(const Node *node, int axis) {
    int64_t count = 1;
    while (axis-- > 0)
        count *= node->shape.extents[axis]->value;
    return count;
}

/* Whether element i of the node's cut axis is made of element i of the operand's alone, or of an operand that has none.
 */
static bool keeps_apart(const Cutter *cutter, const Node *node, int own, const Node *operand, int its) {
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
    if (its != NOT_SPLIT || own < shift)
        return its == NOT_SPLIT || its + shift == own;
    Size extent = operand->shape.extents[own - shift];
    return size_is_literally(extent, 1) || (extent->value == 1 && cutter->extent->value != 1);
}

void dag_split(Scope *scope, const Dag *dag, int axis, int32_t *axes) {
    const Sizes *sizes = dag->sizes;
    const Shape *accum = &dag->accum->shape;
    Cutter cutter = {scope, NULL, NEW(scope, bool, sizes->steps.count), NEW(scope, bool, sizes->steps.count)};
    require(&cutter, axis >= 0 && axis < accum->rank, "accum has no such dimension");
    cutter.extent = accum->extents[axis];
    require(&cutter, !dag->writes_product || is_given(cutter.extent), RESHAPES);
    require(&cutter,
            is_given(cutter.extent) &&
                (!dag->convolution || axis == 0 || (axis == accum->rank - 1 && dag->convolution->groups->value == 1)),
            "a convolution can be split only between its images or, without groups, its filters");
    cutter.is_cut[cutter.extent->step] = true;
    for (int id = dag->nodes.count - 1; dag->writes_product && cutter.extent->value != 1 && id >= 0; id--)
        cut_equal_extents(&cutter, dag->nodes.items[id]);
    for (int step = 0; step < sizes->steps.count; step++) {
        SizeStep recipe = sizes->steps.items[step];
        cutter.follows[step] = cutter.is_cut[step] ||
                               (recipe.op >= SIZE_ADD && (cutter.follows[recipe.left] || cutter.follows[recipe.right]));
    }
    require(&cutter, !dag->writes_product || !cutter.follows[dag_matmul(dag).k->step],
            "the product also sums along that dimension");
    if (dag_raggedness(dag))
        require(&cutter, !cutter.follows[accum->extents[0]->step] && !cutter.follows[dag_matmul(dag).groups->step],
                "the product's offsets divide that dimension into groups");
    for (int id = 0; id < dag->nodes.count; id++) {
        const Node *node = dag->nodes.items[id];
        int own = cut_axis(&cutter, node);
        Size number = node->kind == NODE_SIZE ? node->size : node->start;
        require(&cutter, node->kind != NODE_RANDOM && !(node->kind == NODE_INDEX && node->axis == own),
                "the program uses positions along that dimension, through index or random");
        require(&cutter, node->kind != NODE_STORE, "the program writes only some places of an output");
        require(&cutter, !number || !cutter.follows[number->step], "the program uses that dimension's size");
        for (int i = 0; node != dag->accum && i < node->operand_count; i++)
            require(&cutter, keeps_apart(&cutter, node, own, node->operands[i], cut_axis(&cutter, node->operands[i])),
                    node->kind == NODE_REDUCE ? "the program reduces over that dimension"
                                              : "the program combines elements along that dimension");
    }
    for (int i = 0; i < dag->arguments.count; i++) {
        axes[i] = cut_axis(&cutter, dag->arguments.items[i].node);
        require(&cutter, axes[i] != NOT_SPLIT || !dag->arguments.items[i].is_output, "an output lacks that dimension");
    }
}
