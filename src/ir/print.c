/* One statement for each node, inside a def: only a parameter list keeps the order of the inputs, and unused ones. */
#include "ir/print.h"

#include "ir/passes.h"
#include "ir/printer.h"
#include "ir/ragged.h"

#include <string.h>

enum { LONGEST_KEPT_NAME = 64 };

/* What a node depends on decides where it can be written. */
enum {
    FROM_INPUTS = 0, // bit ARGUMENT_A is for A, and bit ARGUMENT_B for B
    FROM_ACCUM = 4,
    FROM_CONTENTS = 8, // nowhere: the views that a store's subscript was checked on, which no program may read
};

static bool has_statement(const Node *node) {
    return node->kind != NODE_ARGUMENT && node->kind != NODE_ACCUM && node->kind != NODE_CONSTANT &&
           node->kind != NODE_SIZE && node->kind != NODE_CONTENTS;
}

/* False if it is already taken. */
static bool take_name(Printer *printer, const char *name) {
    void **slot = map_slot(&printer->taken_names, name, strlen(name));
    bool is_free = !*slot;
    *slot = printer;
    return is_free;
}

/* `stem` may be NULL. */
static const char *unused_name(Printer *printer, const char *stem, int id) {
    if (stem && take_name(printer, stem))
        return stem;
    const char *name = scope_printf(printer->scope, "%s%s%d", stem ? stem : "t", stem ? "_" : "", id);
    for (int attempt = 1; !take_name(printer, name); attempt++)
        name = scope_printf(printer->scope, "t%d_%d", id, attempt);
    return name;
}

static const char *spelling_of(Printer *printer, const Node *node) {
    if (node->kind == NODE_ARGUMENT || node->kind == NODE_CONTENTS)
        return printer->dag->arguments.items[node->argument].name;
    if (node->kind == NODE_STORE)
        return printer->spellings[node->operands[STORE_BEFORE]->id];
    if (node->kind == NODE_ACCUM)
        return "accum";
    if (node->kind == NODE_CONSTANT)
        return constant_text(printer->scope, node);
    if (node->kind == NODE_SIZE)
        return printer_size_text(printer, node->size, false);
    return unused_name(printer, node->name && strlen(node->name) <= LONGEST_KEPT_NAME ? node->name : NULL, node->id);
}

static unsigned origin_of(const Printer *printer, const Node *node) {
    if (node->kind == NODE_ACCUM || node->kind == NODE_STORE)
        return FROM_ACCUM;
    if (node->kind == NODE_CONTENTS ||
        (node->operand_count && printer->origins[node->operands[0]->id] == FROM_CONTENTS))
        return FROM_CONTENTS;
    if (printer->dag->writes_product)
        return FROM_ACCUM;
    unsigned origin = node->kind == NODE_ARGUMENT && node->argument <= ARGUMENT_B ? 1U << node->argument : 0;
    for (int i = 0; i < node->operand_count; i++)
        origin |= printer->origins[node->operands[i]->id];
    return origin;
}

static bool is_reassigned(const Argument *output) { return strstr(output->name, REASSIGNED_SUFFIX); }

static void settle_spellings(Printer *printer) {
    const Dag *dag = printer->dag;
    take_name(printer, "accum");
    for (int i = 0; i < dag->arguments.count; i++) {
        const Argument *argument = &dag->arguments.items[i];
        int id = argument->node->id;
        take_name(printer, argument->name);
        if (printer->reads_accum && argument->is_output && !is_reassigned(argument) && has_statement(argument->node) &&
            !printer->is_output[id]) {
            printer->spellings[id] = argument->name;
            printer->is_output[id] = true;
        }
    }
    for (int id = 0; id < dag->nodes.count; id++) {
        printer->origins[id] = origin_of(printer, dag->nodes.items[id]);
        if (!printer->is_output[id])
            printer->spellings[id] = spelling_of(printer, dag->nodes.items[id]);
    }
}

static bool is_group_index(const Dag *dag, const Node *node) {
    return node->id > dag->accum->id && node->kind == NODE_RESHAPE && node->shape.rank == 1 &&
           dag_is_groups(dag, node->operands[0]);
}

/* A ragged product makes its own expression for the rows' groups, and unpack for the fields' numbers. They are left out
 * unless something else reads them. */
static void find_implied(Printer *printer) {
    const Dag *dag = printer->dag;
    bool *is_read = NEW(printer->scope, bool, dag->nodes.count), *is_implied = printer->is_implied;
    for (int i = 0; i < dag->arguments.count; i++)
        is_read[dag->arguments.items[i].node->id] = true;
    for (int id = dag->nodes.count - 1; id >= 0; id--) {
        const Node *node = dag->nodes.items[id];
        bool holds_groups = node == dag->accum && dag_raggedness(dag) == RAGGED_ROWS;
        if (holds_groups) {
            printer->reads_groups = is_read[node->operands[ACCUM_GROUPS]->id];
            is_read[node->operands[ACCUM_GROUPS]->id] = false;
        }
        is_implied[id] &= !is_read[id];
        for (int i = 0; i < node->operand_count; i++) {
            bool implies = is_implied[id] || is_group_index(dag, node) || (node_is_map(node, OP_FIELD) && i == 1) ||
                           (holds_groups && i == ACCUM_GROUPS);
            (implies ? is_implied : is_read)[node->operands[i]->id] = true;
        }
    }
}

static void print_statement(Printer *printer, const char *indentation, const Node *node) {
    Text *text = &printer->text;
    text_append(text, indentation);
    if (node->kind == NODE_STORE) {
        print_store(printer, node);
    } else {
        text_append(text, printer->spellings[node->id]);
        if (printer->is_output[node->id] || node_is_map(node, OP_CAST))
            text_printf(text, ": %s", type_name(node->type));
        text_append(text, " = ");
        if (printer->is_implied[node->id] || is_group_index(printer->dag, node))
            text_append(text, node->shape.rank == 1 ? "group_index()" : "group_index()[:, None]");
        else
            print_value(printer, node);
    }
    text_append(text, "\n");
}

/* The nodes whose origin is `origin` or `other_origin`. */
static void print_statements(Printer *printer, const char *indentation, unsigned origin, unsigned other_origin) {
    const Dag *dag = printer->dag;
    for (int id = 0; id < dag->nodes.count; id++) {
        const Node *node = dag->nodes.items[id];
        bool is_written = has_statement(node) || (node == dag->accum && dag->writes_product);
        if (!is_written || printer->is_implied[id] ||
            (printer->origins[id] != origin && printer->origins[id] != other_origin))
            continue;
        print_statement(printer, indentation, node);
        if (node == dag->accum && printer->reads_groups && printer->is_implied[node->operands[ACCUM_GROUPS]->id])
            print_statement(printer, indentation, node->operands[ACCUM_GROUPS]);
    }
}

static bool is_transformed(const Dag *dag, int operand) {
    return !dag->writes_product && dag->accum->operands[operand] != dag->arguments.items[operand].node;
}

/* A and B can be read only in the statement that assigns them, so a transform is a helper. */
static void print_transform(Printer *printer, int operand) {
    const char *name = printer->dag->arguments.items[operand].name;
    const Node *result = printer->dag->accum->operands[operand];
    text_printf(&printer->text, "    def transform_%s(%s):\n", name, name);
    print_statements(printer, "        ", 1U << operand, 1U << operand);
    text_printf(&printer->text, "        return %s\n    %s: %s = transform_%s(%s)\n", printer->spellings[result->id],
                name, type_name(result->type), name, name);
}

static void print_parameters(Printer *printer) {
    text_append(&printer->text, "def epilogue(accum");
    for (int i = 0; i < printer->dag->arguments.count; i++) {
        const Argument *input = &printer->dag->arguments.items[i];
        if (!argument_has_contents(input))
            continue;
        text_printf(&printer->text, ", %s: %s", input->name, type_name(input->node->type));
        if (!printer->is_for_any_size)
            text_printf(&printer->text, "[%s]", printer_extents(printer, input->node, true));
    }
    text_append(&printer->text, "):\n");
}

/* Outputs that take an input's name are assigned last, and together, since other outputs may still read that input. */
static void print_outputs(Printer *printer) {
    Text names = {printer->scope}, reassignments = {printer->scope};
    for (int i = 0; i < printer->dag->arguments.count; i++) {
        const Argument *output = &printer->dag->arguments.items[i];
        const char *value = printer->spellings[output->node->id], *type = type_name(output->node->type);
        const char *name = output->name, *holder = name;
        if (!output->is_output)
            continue;
        if (argument_is_stored(output))
            holder = value;
        else
            value = printer_output_value(printer, output->node);
        if (strcmp(name, "accum" REASSIGNED_SUFFIX) == 0) { // which cannot be assigned
            name = holder = unused_name(printer, "accum", output->node->id);
        } else if (is_reassigned(output)) {
            name = scope_printf(printer->scope, "%.*s", (int)(strlen(name) - strlen(REASSIGNED_SUFFIX)), name);
            holder = unused_name(printer, name, output->node->id);
            text_printf(&reassignments, "    %s: %s = %s\n", name, type, holder);
        }
        if (value != holder)
            text_printf(&printer->text, "    %s: %s = %s\n", holder, type, value);
        text_printf(&names, "%s%s", names.length ? ", " : "", name);
    }
    text_printf(&printer->text, "%s    return %s\n", text_string(&reassignments), text_string(&names));
}

static const char *print_program(Scope *scope, const Dag *dag, bool is_for_any_size) {
    Scope *scratch = scope_child(scope);
    dag = dag_without_interleaving(scratch, dag);
    int count = dag->nodes.count;
    Printer printer = {scratch,
                       dag,
                       {scope},
                       {scratch},
                       NEW(scratch, const char *, count),
                       NEW(scratch, bool, count),
                       NEW(scratch, unsigned, count),
                       NEW(scratch, bool, count),
                       is_for_any_size,
                       dag_find_live(scratch, dag)[dag->accum->id]};
    bool has_transform = is_transformed(dag, ARGUMENT_A) || is_transformed(dag, ARGUMENT_B);
    settle_spellings(&printer);
    find_implied(&printer);
    print_parameters(&printer);
    if (has_transform)
        print_statements(&printer, "    ", FROM_INPUTS, FROM_INPUTS);
    for (int operand = ARGUMENT_A; operand <= ARGUMENT_B; operand++)
        if (is_transformed(dag, operand))
            print_transform(&printer, operand);
    print_statements(&printer, "    ", FROM_ACCUM, has_transform ? FROM_ACCUM : FROM_INPUTS);
    print_outputs(&printer);
    scope_destroy(scratch);
    return text_string(&printer.text);
}

const char *dag_print_program(Scope *scope, const Dag *dag) { return print_program(scope, dag, false); }

const char *dag_print_for_any_size(Dag *dag) { return print_program(dag->scope, dag, true); }
