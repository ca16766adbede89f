/* Outputs that share an input's memory. */
#include "codegen/sequence.h"

#include "ir/aliasing.h"

static bool loads_from(const ExprList *exprs, const Buffer *buffer) {
    for (int i = 0; i < exprs->count; i++)
        if (exprs->items[i]->kind == EXPR_LOAD && exprs->items[i]->buffer == buffer)
            return true;
    return false;
}

static bool is_range(const Expr *window) { return window && window->kind != EXPR_COORDINATE; }

/* Each range of columns does its own loads, which may come after another's stores. */
static bool is_only_reader(Lowering *lowering, const StoreList *stores, const Store *own, const Expr *load) {
    StoreList others = {0};
    for (int i = 0; i < stores->count; i++)
        if (stores->items[i].window != own->window && (is_range(stores->items[i].window) || is_range(own->window)))
            PUSH(lowering->scope, others, stores->items[i]);
    ExprList read = stores_reachable(lowering, &others);
    return !exprs_contain(&read, load);
}

/* A kernel may read the input only at an element that the same thread, or warp, is about to write. */
static bool reads_before_writing(Lowering *lowering, const StoreList *stores, const Buffer *output,
                                 const Buffer *input) {
    ExprList all = stores_reachable(lowering, stores), last_of_all = {0};
    for (int i = 0; i < stores->count; i++)
        if (stores->items[i].group != 1)
            PUSH(lowering->scope, last_of_all, stores->items[i].value);
    for (int i = 0; i < stores->count; i++) // an address is worked out after the stores before it
        if (stores->items[i].when)
            PUSH(lowering->scope, last_of_all, stores->items[i].when);
    last_of_all = exprs_reachable(lowering->scope, last_of_all, false);
    if (loads_from(&last_of_all, input))
        return false;
    for (int i = 0; i < all.count; i++) {
        bool is_safe = all.items[i]->kind != EXPR_LOAD || all.items[i]->buffer != input;
        for (const Store *store = stores->items; !is_safe && store < stores->items + stores->count; store++)
            is_safe =
                store->buffer == output && store->group == 1 && is_only_reader(lowering, stores, store, all.items[i]) &&
                (!all.items[i]->window || all.items[i]->window == store->window) &&
                index_equal(all.items[i]->index, buffer_offset(&lowering->exprs, input, &store->at, store->shape));
        if (!is_safe)
            return false;
    }
    return true;
}

static bool writes(const StoreList *stores, const Buffer *buffer) {
    for (int i = 0; i < stores->count; i++)
        if (stores->items[i].buffer == buffer)
            return true;
    return false;
}

static bool is_safe_in_place(Lowering *lowering, const Sequence *sequence, const Buffer *output, const Buffer *input) {
    bool written = false;
    for (int position = 0; position < sequence_length(sequence); position++) {
        const StoreList *stores = sequence_stores(sequence, position);
        if (written) {
            ExprList all = stores_reachable(lowering, stores);
            if (loads_from(&all, input))
                return false;
        } else if (writes(stores, output)) {
            written = true;
            if (!reads_before_writing(lowering, stores, output, input))
                return false;
        }
    }
    return true;
}

static void write_through_workspace(Lowering *lowering, Sequence *sequence, const Buffer *output) {
    const Shape *shape = &lowering->dag->arguments.items[output->argument].node->shape;
    const Buffer *copy = lowering_temporary(lowering, output->name, output->type, shape_count(lowering->sizes, shape));
    for (int position = 0; position < sequence_length(sequence); position++) {
        StoreList *stores = sequence_stores(sequence, position);
        for (Store *store = stores->items; store < stores->items + stores->count; store++)
            if (store->buffer == output) {
                store->buffer = copy;
                store->offset = buffer_offset(&lowering->exprs, copy, &store->at, shape);
            }
    }
    const char *purpose =
        scope_printf(lowering->scope, "copies %s into place, once the input there has been read", output->name);
    GeneralKernel kernel = copying_kernel(lowering, purpose, output, copy, shape);
    PUSH(lowering->scope, sequence->after, kernel);
}

static bool is_read_back(const Lowering *lowering, const Buffer *output) {
    for (int id = 0; id < lowering->dag->nodes.count; id++)
        if (lowering->residences[id].buffer == output)
            return true;
    return false;
}

bool sequence_in_place(Lowering *lowering, Sequence *sequence) {
    const Dag *dag = lowering->dag;
    LIST(InPlacePair) pairs = {0};
    dag_check_in_place(lowering->scope, dag, lowering->tensors);
    for (int output = 0; output < dag->arguments.count; output++)
        for (int input = 0; input < output; input++) {
            if (!is_in_place(dag, lowering->tensors, output, input))
                continue;
            const Buffer *buffer = &lowering->arguments[output];
            if (!is_safe_in_place(lowering, sequence, buffer, &lowering->arguments[input])) {
                if (is_read_back(lowering, buffer))
                    return false;
                write_through_workspace(lowering, sequence, buffer);
            }
            PUSH(lowering->scope, pairs, (InPlacePair){output, input});
        }
    lowering->plan->launch.in_place = pairs.items;
    lowering->plan->launch.in_place_count = pairs.count;
    return true;
}
