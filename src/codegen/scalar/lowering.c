#include "codegen/scalar/lowering.h"

#include "codegen/scalar/quantising.h"
#include "ir/build.h"
#include "support/text.h"

#include <string.h>

const char *safe_identifier(Scope *scope, const char *prefix, int number, const char *name) {
    static const char allowed[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
    enum { LONGEST = 40 };
    Text text = {scope};
    text_printf(&text, "%s%d", prefix, number);
    while (name && *(name += strcspn(name, allowed)) && text.length < LONGEST) {
        size_t length = strspn(name, allowed);
        text_printf(&text, "_%.*s", length < LONGEST ? (int)length : LONGEST, name);
        name += length;
    }
    return text_string(&text);
}

const char *node_description(Scope *scope, const Node *node) {
    static const char *const kinds[] = {
        [NODE_ARGUMENT] = "an input",
        [NODE_ACCUM] = "accum",
        [NODE_CONSTANT] = "a constant",
        [NODE_SIZE] = "a size",
        [NODE_INDEX] = "an index",
        [NODE_RANDOM] = "random",
        [NODE_RESHAPE] = "a reshape",
        [NODE_PERMUTE] = "a permute",
        [NODE_SLICE] = "a slice",
        [NODE_BROADCAST] = "a broadcast",
        [NODE_CONCAT] = "a concat",
        [NODE_GATHER] = "a lookup",
        [NODE_SCATTER] = "add_along_axis(...)",
        [NODE_TOP] = "topk(...)",
        [NODE_CONTENTS] = "an output",
        [NODE_STORE] = "a store",
    };
    if (node->name)
        return scope_printf(scope, "'%s'", node->name);
    if (node->kind == NODE_MAP || node->kind == NODE_REDUCE)
        return scope_printf(scope, "%s(...)",
                            node->kind == NODE_MAP ? op_table[node->op].name : reducer_names[node->reducer]);
    return kinds[node->kind];
}

Size lowering_literal(const Lowering *lowering, int64_t value) { return size_literal(lowering->sizes, value); }

Size lowering_processors(const Lowering *lowering) {
    return size_symbol(lowering->sizes, SIZE_PROCESSORS, 0, 0, lowering->plan->target.processors);
}

static Buffer argument_buffer(Lowering *lowering, int number) {
    const Argument *argument = &lowering->dag->arguments.items[number];
    const evt_tensor *tensor = &lowering->tensors[number];
    Buffer buffer = {safe_identifier(lowering->scope, "t", number, argument->name), argument->name,
                     argument->node->type, number};
    for (size_t i = 0; i < lowering->options->prepared_count; i++)
        buffer.is_fixed |= strcmp(lowering->options->prepared[i], argument->name) == 0;
    for (int axis = 0; axis < tensor->rank; axis++) {
        Size extent = size_symbol(lowering->sizes, SIZE_EXTENT, number, axis, tensor->shape[axis]);
        size_equal(extent, argument->node->shape.extents[axis]);
        buffer.strides[axis] = size_symbol(lowering->sizes, SIZE_STRIDE, number, axis, tensor->strides[axis]);
    }
    for (int axis = tensor->rank; axis < EVT_MAX_RANK; axis++) // a written product's operand may have more than A
        buffer.strides[axis] = size_literal(lowering->sizes, 0);
    return buffer;
}

static void list_writes(Lowering *lowering, int number) {
    enum { MOST_COMPARED = 32 };
    const Node *output = lowering->dag->arguments.items[number].node;
    const Buffer *buffer = &lowering->arguments[number];
    LIST(const Node *) stores = {0}; // the last first
    for (const Node *node = output; node->kind == NODE_STORE; node = node->operands[STORE_BEFORE])
        PUSH(lowering->scope, stores, node);
    if (!stores.count)
        PUSH(lowering->scope, lowering->writes, (Write){output, buffer});
    for (int i = stores.count - 1; i >= 0; i--) {
        bool is_ordered = stores.count > MOST_COMPARED;
        for (int other = 0; !is_ordered && other < stores.count; other++)
            is_ordered = other != i && !stores_are_apart(stores.items[i], stores.items[other]);
        PUSH(lowering->scope, lowering->writes,
             (Write){stores.items[i]->operands[STORE_VALUES], buffer, stores.items[i], is_ordered});
    }
}

Lowering *lowering_create(Scope *scope, Plan *plan, const evt_tensor *tensors, const evt_options *options,
                          const ProductView *view) {
    const Dag *dag = plan->dag;
    Lowering *lowering = NEW(scope, Lowering, 1);
    *lowering = (Lowering){scope, dag->sizes, {scope, dag->sizes, {scope}, {scope}}, plan, dag, tensors, options};
    lowering->view = *view;
    lowering->has_product = !size_is(shape_count(dag->sizes, &dag->accum->shape), 0) && !size_is(lowering->view.k, 0);
    lowering->arguments = NEW(scope, Buffer, dag->arguments.count);
    for (int number = 0; number < dag->arguments.count; number++)
        lowering->arguments[number] = argument_buffer(lowering, number);
    for (int number = 0; number < dag->arguments.count; number++)
        if (dag->arguments.items[number].is_output)
            list_writes(lowering, number);
    lowering->forms = dag_math_forms(scope, dag, options->math);
    lowering->residences = NEW(scope, Residence, dag->nodes.count);
    lowering->needs_accum = NEW(scope, bool, dag->nodes.count);
    lowering->heights = NEW(scope, int, dag->nodes.count);
    for (int id = 0; id < dag->nodes.count; id++) {
        const Node *node = dag->nodes.items[id];
        lowering->needs_accum[id] = node == dag->accum;
        if (node->restores) // so that streams see a dense original, which is filled only if something else reads it
            lowering->residences[id] =
                (Residence){lowering_temporary(lowering, node->name, node->type, shape_count(dag->sizes, &node->shape)),
                            .reason = scope_printf(scope, "which is '%s' as it was before it was repacked",
                                                   node->restores->original.name)};
        for (int i = 0; i < node->operand_count; i++) {
            int operand = node->operands[i]->id;
            lowering->needs_accum[id] |= lowering->needs_accum[operand];
            if (lowering->heights[id] <= lowering->heights[operand])
                lowering->heights[id] = lowering->heights[operand] + 1;
        }
    }
    for (int operand = ARGUMENT_A; operand <= ARGUMENT_B; operand++) {
        const Node *values = (lowering->quantisings[operand] = quantising_find(lowering, operand)).values;
        Stored stored = {values, values ? lowering->residences[values->id].buffer : NULL};
        lowering->sources[operand] = source_find(&lowering->exprs, dag, lowering->arguments, stored, operand);
    }
    return lowering;
}

const Buffer *lowering_temporary(Lowering *lowering, const char *name, evt_type type, Size count) {
    Buffer *buffer = NEW(lowering->scope, Buffer, 1);
    *buffer = (Buffer){safe_identifier(lowering->scope, "w", lowering->temporaries.count, name),
                       name ? name : "an intermediate", type_in_bytes(type_stored(type)), WORKSPACE, .count = count};
    PUSH(lowering->scope, lowering->temporaries, buffer);
    return buffer;
}

Store lowering_store(Lowering *lowering, const Buffer *buffer, const Shape *shape, const Tuple *at, const Expr *value) {
    return (Store){buffer, buffer_offset(&lowering->exprs, buffer, at, shape), value, shape, *at, .group = 1};
}

bool lowering_aligned(const Lowering *lowering, const Buffer *buffer, Size elements, int bytes) {
    return size_divides(lowering_literal(lowering, 8 * bytes / type_bits(buffer->type)), elements);
}

bool lowering_starts_aligned(const Lowering *lowering, const Buffer *buffer, int bytes) {
    if (buffer->argument == WORKSPACE || 8 * bytes <= type_bits(buffer->type))
        return true;
    int64_t address = (int64_t)(intptr_t)lowering->tensors[buffer->argument].data;
    int64_t assumed = lowering->options->alignment * (int64_t)type_bits(lowering->arguments[ARGUMENT_A].type) / 8;
    return (!lowering->options->alignment || assumed >= bytes) &&
           size_divides(lowering_literal(lowering, bytes),
                        size_symbol(lowering->sizes, SIZE_ADDRESS, buffer->argument, 0, address));
}

ExprList stores_reachable(Lowering *lowering, const StoreList *stores) {
    ExprList roots = {0};
    for (int i = 0; i < stores->count; i++) {
        PUSH(lowering->scope, roots, stores->items[i].value);
        if (stores->items[i].when)
            PUSH(lowering->scope, roots, stores->items[i].when);
        PUSH(lowering->scope, roots, expr_of_index(&lowering->exprs, EXPR_INTEGER, stores->items[i].offset, NULL));
    }
    return exprs_reachable(lowering->scope, roots, true);
}

void plan_note(Lowering *lowering, const char *note) {
    Plan *plan = lowering->plan;
    for (int i = 0; i < plan->notes.count; i++)
        if (strcmp(plan->notes.items[i], note) == 0)
            return;
    PUSH(lowering->scope, plan->notes, note);
}
