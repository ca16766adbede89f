#include "ir/print.h"

#include "support/text.h"

#include <inttypes.h>

static void append_escaped(Text *text, const char *name) {
    for (; *name; name++) {
        if (*name == '"' || *name == '\\')
            text_append(text, "\\");
        text_append_bytes(text, name, 1);
    }
}

static void append_axes(Text *text, const Node *node) {
    for (int axis = 0; axis < node->shape.rank; axis++)
        if (node->kind == NODE_PERMUTE || node->axes >> axis & 1)
            text_printf(text, " %d", node->kind == NODE_PERMUTE ? node->order[axis] : axis);
}

static void append_operation(Text *text, const Node *node) {
    static const char *const kinds[] = {
        [NODE_ARGUMENT] = "input", [NODE_ACCUM] = "product",       [NODE_SIZE] = "size",       [NODE_INDEX] = "index",
        [NODE_RANDOM] = "random",  [NODE_RESHAPE] = "reshape",     [NODE_PERMUTE] = "permute", [NODE_SLICE] = "slice",
        [NODE_CONCAT] = "concat",  [NODE_BROADCAST] = "broadcast", [NODE_GATHER] = "take",     [NODE_SCATTER] = "add",
        [NODE_TOP] = "top",        [NODE_CONTENTS] = "contents",   [NODE_STORE] = "store",
    };
    if (node->kind == NODE_CONSTANT)
        text_append(text, constant_text(text->scope, node));
    else if (node->kind == NODE_MAP)
        text_append(text, op_table[node->op].name);
    else if (node->kind == NODE_REDUCE)
        text_printf(text, "%s over", reducer_names[node->reducer]);
    else
        text_append(text, kinds[node->kind]);

    if (node->kind == NODE_REDUCE || node->kind == NODE_PERMUTE)
        append_axes(text, node);
    if (node->scaling.block)
        text_printf(text, " scaled in blocks of %d", node->scaling.block);
    if (node->kind == NODE_SIZE)
        text_printf(text, " %" PRId64, node->size->value);
    if (node->kind == NODE_SLICE)
        text_printf(text, " from %" PRId64 " by %" PRId64, node->start->value, node->step);
    if (node->kind == NODE_TOP)
        text_append(text, node->reducer == REDUCE_MAX ? " values" : " places");
    if (node->kind == NODE_SLICE || node->kind == NODE_INDEX || node->kind == NODE_CONCAT ||
        (node->kind >= NODE_GATHER && node->kind <= NODE_TOP) ||
        (node->kind == NODE_STORE && node->operand_count > STORE_PLACES))
        text_printf(text, " along %d", node->axis);
}

static void append_node(Text *text, const Node *node) {
    text_printf(text, "    n%d [label=\"", node->id);
    if (node->name) {
        append_escaped(text, node->name);
        text_append(text, " = ");
    }
    append_operation(text, node);
    text_printf(text, "\\n%s %s\"%s];\n", type_name(node->type), shape_text(text->scope, &node->shape),
                node->kind == NODE_ARGUMENT ? ", shape=box" : "");
    for (int i = 0; i < node->operand_count; i++) {
        text_printf(text, "    n%d -> n%d", node->operands[i]->id, node->id);
        if (node->operand_count > 1)
            text_printf(text, " [label=%d]", i);
        text_append(text, ";\n");
    }
}

const char *dag_print_dot(Scope *scope, const Dag *dag) {
    Text text = {scope};
    text_append(&text, "digraph epilogue {\n");
    for (int id = 0; id < dag->nodes.count; id++)
        append_node(&text, dag->nodes.items[id]);
    for (int i = 0; i < dag->arguments.count; i++) {
        const Argument *output = &dag->arguments.items[i];
        if (!output->is_output)
            continue;
        text_printf(&text, "    output%d [label=\"", i);
        append_escaped(&text, output->name);
        text_printf(&text, "\", shape=box, style=bold];\n    n%d -> output%d;\n", output->node->id, i);
    }
    text_append(&text, "}\n");
    return text_string(&text);
}
