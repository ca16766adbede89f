#include "codegen/sequence.h"

#include "support/text.h"

/* A kernel that exists because its node was overused may compute this many nodes regardless, or else every node
 * behind it would get a kernel of its own. */
enum { GRACE_NODES = 32, MOST_OUTPUTS_IN_A_KERNEL = 32 };

int sequence_length(const Sequence *sequence) {
    return sequence->before.count + (sequence->product != NULL) + sequence->after.count;
}

StoreList *sequence_stores(const Sequence *sequence, int position) {
    int after = position - (sequence_length(sequence) - sequence->after.count);
    if (position < sequence->before.count)
        return &sequence->before.items[position].stores;
    return after < 0 ? &sequence->product->fusion.stores : &sequence->after.items[after].stores;
}

static bool same_shape(const Shape *left, const Shape *right) {
    bool same = left->rank == right->rank;
    for (int axis = 0; same && axis < left->rank; axis++)
        same = left->extents[axis]->value == right->extents[axis]->value;
    for (int axis = 0; same && axis < left->rank; axis++)
        size_equal(left->extents[axis], right->extents[axis]);
    return same;
}

/* Outputs of one shape share a kernel, and so share their work. */
static GeneralKernelList output_kernels(Lowering *lowering, bool *stored) {
    const Dag *dag = lowering->dag;
    GeneralKernelList kernels = {0};
    for (int first = 0; first < dag->arguments.count; first++) {
        const Shape *shape = &dag->arguments.items[first].node->shape;
        if (!dag->arguments.items[first].is_output || stored[first] || size_is(shape_count(lowering->sizes, shape), 0))
            continue;
        GeneralKernel kernel = {0};
        Text purpose = {lowering->scope};
        Puller puller = {lowering, {lowering->scope}};
        Tuple at = general_kernel_start(lowering, &kernel, &lowering->arguments[first], shape);
        for (int number = first; number < dag->arguments.count && kernel.stores.count < MOST_OUTPUTS_IN_A_KERNEL;
             number++) {
            const Argument *output = &dag->arguments.items[number];
            if (stored[number] || !same_shape(shape, &output->node->shape))
                continue;
            stored[number] = true;
            const Expr *value = pull_value(&puller, output->node, &at, true);
            PUSH(lowering->scope, kernel.stores,
                 lowering_store(lowering, &lowering->arguments[number], shape, &at, value));
            text_printf(&purpose, "%s%s", number == first ? "computes " : ", ", output->name);
        }
        kernel.purpose = text_string(&purpose);
        PUSH(lowering->scope, kernels, kernel);
    }
    return kernels;
}

static GeneralKernel filling_kernel(Lowering *lowering, const Node *node) {
    const Residence *residence = &lowering->residences[node->id];
    GeneralKernel kernel = {
        scope_printf(lowering->scope, "computes %s, %s", node_description(lowering->scope, node),
                     residence->reason ? residence->reason : "a reduction that later kernels read")};
    Puller puller = {lowering, {lowering->scope}, node, GRACE_NODES};
    Tuple at = general_kernel_start(lowering, &kernel, residence->buffer, &node->shape);
    const Expr *value = pull_value(&puller, node, &at, true);
    PUSH(lowering->scope, kernel.stores, lowering_store(lowering, residence->buffer, &node->shape, &at, value));
    return kernel;
}

BufferList buffers_read(Lowering *lowering, const StoreList *stores) {
    ExprList all = stores_reachable(lowering, stores);
    BufferList buffers = {0};
    for (int i = 0; i < all.count; i++)
        if (all.items[i]->kind == EXPR_LOAD)
            PUSH(lowering->scope, buffers, all.items[i]->buffer);
    return buffers;
}

static void mark_reads(Lowering *lowering, const StoreList *stores, Map *is_read) {
    BufferList buffers = buffers_read(lowering, stores);
    for (int i = 0; i < buffers.count; i++)
        *map_slot(is_read, &buffers.items[i], sizeof(const Buffer *)) = is_read;
}

static void prepend_reversed(Scope *scope, GeneralKernelList *list, const GeneralKernelList *reversed) {
    GeneralKernelList joined = {0};
    for (int i = reversed->count - 1; i >= 0; i--)
        PUSH(scope, joined, reversed->items[i]);
    for (int i = 0; i < list->count; i++)
        PUSH(scope, joined, list->items[i]);
    *list = joined;
}

void sequence_general_kernels(Lowering *lowering, Sequence *sequence) {
    Scope *scope = lowering->scope;
    const Dag *dag = lowering->dag;
    sequence->after = output_kernels(lowering, sequence->product ? sequence->product->fusion.stores_output
                                                                 : NEW(scope, bool, dag->arguments.count));
    Map is_read = {scope};
    for (int position = 0; position < sequence_length(sequence); position++)
        mark_reads(lowering, sequence_stores(sequence, position), &is_read);

    // A node's kernel reads only earlier nodes, so one backward pass finds them all.
    GeneralKernelList early = {0}, late = {0};
    for (int id = dag->nodes.count - 1; id >= 0; id--) {
        const Residence *residence = &lowering->residences[id];
        if (residence->from_product || !map_find(&is_read, &residence->buffer, sizeof(const Buffer *)))
            continue;
        GeneralKernel kernel = filling_kernel(lowering, dag->nodes.items[id]);
        GeneralKernelList *list = lowering->needs_accum[id] ? &late : &early;
        mark_reads(lowering, &kernel.stores, &is_read);
        PUSH(scope, *list, kernel);
    }
    prepend_reversed(scope, &sequence->before, &early);
    prepend_reversed(scope, &sequence->after, &late);
}
