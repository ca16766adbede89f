#include "codegen/sequence.h"

#include "codegen/scalar/quantising.h"
#include "codegen/scalar/rows.h"
#include "codegen/scalar/sort.h"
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

typedef struct Sequencer {
    Lowering *lowering;
    const Node **row_reductions; // by node id
    const bool *gathers_rows;    // by node id
    bool *is_done;               // by write
} Sequencer;

static Size count_of(const Sequencer *sequencer, const Node *node) {
    return shape_count(sequencer->lowering->sizes, &node->shape);
}

/* The number of rows of a kernel that could compute the node; NULL if there is none. */
static Size rows_of(const Sequencer *sequencer, const Node *node) {
    const Node *reduction = sequencer->row_reductions[node->id];
    return reduction && reduction_suits_rows(sequencer->lowering, reduction) ? reduction_rows(reduction) : NULL;
}

/* The same, if it would use a reduction again, where a plain kernel would need another before it. An invariant
 * sum needs one anyway: see may_loop_here. */
static Size rows_needed(const Sequencer *sequencer, const Node *node) {
    const Node *reduction = sequencer->row_reductions[node->id];
    if (!reduction || (reduction->kind != NODE_TOP && !sequencer->lowering->options->invariant &&
                       size_equal(count_of(sequencer, node), count_of(sequencer, reduction))))
        return NULL;
    return rows_of(sequencer, node);
}

/* The same, if it reads gathered rows that are worth a team each. */
static Size rows_gathered(const Sequencer *sequencer, const Node *node) {
    const Lowering *lowering = sequencer->lowering;
    if (!sequencer->gathers_rows[node->id] || node->shape.rank < 2 || lowering->sizes->wants_generality)
        return NULL;
    Size length = node->shape.extents[node->shape.rank - 1];
    return !size_within(length, 63) && size_within(length, 1 << 16) &&
                   size_divides(lowering_literal(lowering, 8), length)
               ? axes_count(lowering->sizes, &node->shape, ~(1U << (node->shape.rank - 1)))
               : NULL;
}

static void start_rows(Puller *puller, GeneralKernel *kernel, Size rows) {
    kernel->element = puller->row = expr_coordinate(&puller->lowering->exprs, COORDINATE_ELEMENT, rows);
    kernel->takes_rows = true;
}

static void add_write(Puller *puller, GeneralKernel *kernel, const Write *write, const Tuple *at) {
    const Expr *value = pull_value(puller, write->value, at, true);
    PUSH(puller->lowering->scope, kernel->stores, pull_store(puller, write, at, value));
}

static bool may_join(const Sequencer *sequencer, const GeneralKernel *kernel, const Write *first, const Write *write) {
    if (first == write || first->is_ordered || write->is_ordered)
        return first == write;
    if (!kernel->takes_rows)
        return same_shape(&first->value->shape, &write->value->shape);
    Size rows = rows_of(sequencer, write->value);
    if (!sequencer->row_reductions[write->value->id]) // such as the residual's sum, beside its norm
        return same_shape(&first->value->shape, &write->value->shape);
    return rows && size_equal(rows, kernel->element->extent);
}

/* Outputs of one shape share a kernel, and so share their work, as do those that have the same rows. */
static GeneralKernel output_kernel(Sequencer *sequencer, const Write *first, Size rows) {
    Lowering *lowering = sequencer->lowering;
    GeneralKernel kernel = {0};
    Text purpose = {lowering->scope};
    Puller puller = {lowering, {lowering->scope}};
    Tuple at = {0};
    if (rows)
        start_rows(&puller, &kernel, rows);
    else
        at = general_kernel_start(lowering, &kernel, first->buffer, &first->value->shape);
    for (int i = 0; i < lowering->writes.count && kernel.stores.count < MOST_OUTPUTS_IN_A_KERNEL; i++) {
        const Write *write = &lowering->writes.items[i];
        if (sequencer->is_done[i] || !may_join(sequencer, &kernel, first, write))
            continue;
        sequencer->is_done[i] = true;
        if (rows)
            rows_add_write(&puller, &kernel, write, -1);
        else
            add_write(&puller, &kernel, write, &at);
        text_printf(&purpose, "%s%s", purpose.length ? ", " : "computes ", write->buffer->name);
    }
    text_append(&purpose, rows ? ", a row at a time" : "");
    kernel.purpose = text_string(&purpose);
    return kernel;
}

static GeneralKernelList output_kernels(Sequencer *sequencer) {
    Lowering *lowering = sequencer->lowering;
    GeneralKernelList kernels = {0};
    for (int i = 0; i < lowering->writes.count; i++)
        sequencer->is_done[i] =
            sequencer->is_done[i] || size_is(count_of(sequencer, lowering->writes.items[i].value), 0);
    for (int plain_too = 0; plain_too < 2; plain_too++)
        for (int i = 0; i < lowering->writes.count; i++) {
            const Write *write = &lowering->writes.items[i];
            while (!sequencer->is_done[i]) {
                Size rows = rows_needed(sequencer, write->value);
                if (!plain_too && (!rows || write->is_ordered))
                    break;
                rows = rows ? rows : rows_gathered(sequencer, write->value);
                GeneralKernel kernel = output_kernel(sequencer, write, rows);
                PUSH(lowering->scope, kernels, kernel);
            }
        }
    return kernels;
}

static GeneralKernel filling_kernel(const Sequencer *sequencer, const Node *node) {
    Lowering *lowering = sequencer->lowering;
    const Residence *residence = &lowering->residences[node->id];
    GeneralKernel kernel = {
        scope_printf(lowering->scope, "computes %s, %s", node_description(lowering->scope, node),
                     residence->reason ? residence->reason : "a reduction that later kernels read")};
    Puller puller = {lowering, {lowering->scope}, node, GRACE_NODES};
    const Write write = {node, residence->buffer};
    const Quantising *quantising = quantising_of(lowering, node);
    Size rows = quantising               ? quantising->rows
                : node->kind == NODE_TOP ? reduction_rows(node)
                                         : rows_needed(sequencer, node);
    if (rows) {
        start_rows(&puller, &kernel, rows);
        rows_add_write(&puller, &kernel, &write, node->kind == NODE_TOP ? node->axis : -1);
        if (quantising)
            rows_add_write(&puller, &kernel, &(Write){quantising->scales, quantising->scales_buffer}, -1);
    } else {
        Tuple at = general_kernel_start(lowering, &kernel, residence->buffer, &node->shape);
        add_write(&puller, &kernel, &write, &at);
    }
    return kernel;
}

static BufferList buffers_loaded(Scope *scope, BufferList buffers, ExprList all) {
    for (int i = 0; i < all.count; i++)
        if (expr_reads_memory(all.items[i]))
            PUSH(scope, buffers, all.items[i]->buffer);
    return buffers;
}

static BufferList buffers_read(Lowering *lowering, const StoreList *stores) {
    return buffers_loaded(lowering->scope, (BufferList){0}, stores_reachable(lowering, stores));
}

BufferList sequence_reads(Lowering *lowering, const Sequence *sequence, int position) {
    Scope *scope = lowering->scope;
    BufferList buffers = buffers_read(lowering, sequence_stores(sequence, position));
    const ProductKernel *product = sequence->product;
    if (!product || position != sequence->before.count)
        return buffers;
    for (int which = 0; which < 2; which++)
        for (const Operand *segment = &product->operands[which]; segment && segment->buffer; segment = segment->next)
            PUSH(scope, buffers, segment->buffer);
    const Buffer *others[] = {product->operands[0].gather.places, product->operands[1].gather.places,
                              product->offsets.places, product->slice_sums, product->arrivals};
    for (int i = 0; i < COUNT_OF(others); i++)
        if (others[i])
            PUSH(scope, buffers, others[i]);
    return buffers_loaded(scope, buffers, exprs_reachable(scope, product->in_loop, false));
}

static void mark_reads(BufferList buffers, Map *is_read) {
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

/* Kernels that come from a backward pass, and the buffers that those so far read. */
typedef struct Backlog {
    GeneralKernelList early, late; // around the product; the last to run first
    Map is_read;
} Backlog;

static bool is_read(const Backlog *backlog, const Buffer *buffer) {
    return map_find(&backlog->is_read, &buffer, sizeof(const Buffer *));
}

static void add_to_backlog(Lowering *lowering, Backlog *backlog, const Node *subject, GeneralKernelList kernels) {
    GeneralKernelList *list = lowering->needs_accum[subject->id] ? &backlog->late : &backlog->early;
    for (int i = kernels.count - 1; i >= 0; i--) {
        mark_reads(buffers_read(lowering, &kernels.items[i].stores), &backlog->is_read);
        PUSH(lowering->scope, *list, kernels.items[i]);
    }
}

void sequence_general_kernels(Lowering *lowering, Sequence *sequence) {
    Scope *scope = lowering->scope;
    const Dag *dag = lowering->dag;
    Sequencer sequencer = {lowering, find_row_reductions(lowering), find_gathered_rows(lowering),
                           sequence->product ? sequence->product->fusion.is_written
                                             : NEW(scope, bool, lowering->writes.count)};
    sequence->after = output_kernels(&sequencer);
    Backlog backlog = {.is_read = {scope}};
    for (int position = 0; position < sequence_length(sequence); position++)
        mark_reads(sequence_reads(lowering, sequence, position), &backlog.is_read);

    // A node's kernel reads only earlier nodes, so one backward pass finds them all.
    for (int id = dag->nodes.count - 1; id >= 0; id--) {
        const Node *node = dag->nodes.items[id];
        const Residence *residence = &lowering->residences[id];
        if (!residence->from_product && is_read(&backlog, residence->buffer)) {
            bool sorts = node->kind == NODE_TOP && !top_is_reduction(node);
            GeneralKernel kernel = sorts ? (GeneralKernel){0} : filling_kernel(&sequencer, node);
            add_to_backlog(lowering, &backlog, node,
                           sorts ? sort_kernels(lowering, node) : (GeneralKernelList){&kernel, 1});
        }
        if (is_read(&backlog, residence->bounds))
            add_to_backlog(lowering, &backlog, node->operands[1], sort_kernels(lowering, node));
    }
    prepend_reversed(scope, &sequence->before, &backlog.early);
    prepend_reversed(scope, &sequence->after, &backlog.late);
}
