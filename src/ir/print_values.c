/* Numbers, sizes and single nodes, as the language spells them. */
#include "ir/printer.h"

#include "ir/build.h"
#include "ir/convolution.h"
#include "ir/matmul.h"
#include "ir/print.h"

#include <float.h>
#include <inttypes.h>
#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { DEEPEST_RECIPE = 6 };

static const char *const operator_signs[OP_COUNT] = {
    [OP_ADD] = "+",           [OP_SUBTRACT] = "-",    [OP_MULTIPLY] = "*",    [OP_DIVIDE] = "/",
    [OP_FLOOR_DIVIDE] = "//", [OP_REMAINDER] = "%",   [OP_POWER] = "**",      [OP_NEGATIVE] = "-",
    [OP_LESS] = "<",          [OP_LESS_EQUAL] = "<=", [OP_GREATER] = ">",     [OP_GREATER_EQUAL] = ">=",
    [OP_EQUAL] = "==",        [OP_NOT_EQUAL] = "!=",  [OP_AND] = "&",         [OP_OR] = "|",
    [OP_XOR] = "^",           [OP_INVERT] = "~",      [OP_LEFT_SHIFT] = "<<", [OP_RIGHT_SHIFT] = ">>",
};

/* A literal is a double until it meets a type, which may be i64. */
static bool stands_for(double literal, double value) {
    return (float)literal == (float)value && (fabs(value) > 0x1p63 || trunc(literal) == trunc(value));
}

const char *float_text(Scope *scope, double value) {
    if (!isfinite(value))
        return isnan(value) ? "nan" : (value > 0 ? "inf" : "-inf");
    locale_t standard = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!standard)
        fail(scope, EVT_ERROR_MEMORY, "out of memory");
    locale_t callers = uselocale(standard);
    char digits[32];
    int precision = FLT_DIG;
    do
        snprintf(digits, sizeof digits, "%.*g", precision++, value);
    while (!stands_for(strtod(digits, NULL), value) && precision <= DBL_DECIMAL_DIG);
    uselocale(callers);
    freelocale(standard);
    return scope_printf(scope, "%s%s", digits, strpbrk(digits, ".e") ? "" : ".0");
}

const char *constant_text(Scope *scope, const Node *constant) {
    evt_type type = constant->type;
    if (type == EVT_BOOL)
        return constant->constant.real != 0 ? "True" : "False";
    const char *number = type_is_float(type)
                             ? float_text(scope, constant->constant.real)
                             : scope_printf(scope, "%" PRId64, number_convert(EVT_I64, type, constant->constant).whole);
    return type == EVT_F32 || type == EVT_I32 ? number : scope_printf(scope, "cast(%s, %s)", number, type_name(type));
}

/* Among the inputs from `first` on; NULL if none has it. */
static const char *input_extent_text(const Printer *printer, Size size, int first) {
    for (const Argument *input = &printer->dag->arguments.items[first]; !input->is_output; input++)
        for (int axis = 0; axis < input->node->shape.rank; axis++)
            if (size == input->node->shape.extents[axis])
                return scope_printf(printer->scope, "size(%d, %s)", axis, input->name);
    return NULL;
}

/* NULL unless it is an extent of accum, or of an input other than A and B. A product that is written out has no
 * extents before its operands do, so there every size is traced back to an input. */
static const char *extent_text(const Printer *printer, Size size) {
    const Dag *dag = printer->dag;
    SizeStep step = size->table->steps.items[size->step];
    if (dag->writes_product && step.op >= SIZE_ADD && step.op <= SIZE_MODULO)
        return NULL;
    if (dag->writes_product) { // a gradient's step has the recipes of another program, whose inputs were others
        bool may_be_own = step.op == SIZE_EXTENT && step.left < dag->arguments.count;
        const char *own = may_be_own ? input_extent_text(printer, size, (int)step.left) : NULL;
        return own ? own : input_extent_text(printer, size, ARGUMENT_A);
    }
    for (int back = 1; back <= dag->accum->shape.rank; back++)
        if (size == dag->accum->shape.extents[dag->accum->shape.rank - back])
            return scope_printf(printer->scope, "size(-%d)", back);
    return input_extent_text(printer, size, ARGUMENT_B + 1);
}

static const char *recipe_text(const Printer *printer, Size size, int depth) {
    static const char *const signs[] = {
        [SIZE_ADD] = "+", [SIZE_SUBTRACT] = "-", [SIZE_MULTIPLY] = "*", [SIZE_DIVIDE] = "//", [SIZE_MODULO] = "%"};
    const Sizes *table = size->table;
    SizeStep step = table->steps.items[size->step];
    const char *extent = size_is_literal(size) ? NULL : extent_text(printer, size);
    if (extent)
        return extent;
    if (step.op < SIZE_ADD || step.op > SIZE_MODULO || depth == DEEPEST_RECIPE)
        return scope_printf(printer->scope, "%" PRId64, size_pin(size));
    const char *left = recipe_text(printer, table->recipes.items[step.left], depth + 1);
    const char *right = recipe_text(printer, table->recipes.items[step.right], depth + 1);
    return scope_printf(printer->scope, "(%s %s %s)", left, signs[step.op], right);
}

const char *printer_size_text(const Printer *printer, Size size, bool in_declaration) {
    if (printer->is_for_any_size)
        return recipe_text(printer, size, 0);
    if (printer->dag->writes_product)
        return scope_printf(printer->scope, "%" PRId64, size->value);
    const Shape *accum = &printer->dag->accum->shape;
    const Convolution *convolution = printer->dag->convolution;
    for (const char *letter = CONV_LETTERS; convolution && in_declaration && *letter; letter++)
        if (size == convolution_letter(convolution, *letter))
            return scope_printf(printer->scope, "%c", *letter);
    if (in_declaration && !convolution && !size_is_literal(size)) {
        Matmul matmul = dag_matmul(printer->dag);
        for (const char *letter = "nmlk"; *letter; letter++)
            if (size == matmul_letter(&matmul, *letter))
                return scope_printf(printer->scope, "%c", *letter);
    }
    for (int back = 1; back <= accum->rank; back++)
        if (size == accum->extents[accum->rank - back] && (convolution || !size_is_literal(size)))
            return scope_printf(printer->scope, "size(-%d)", back);
    return scope_printf(printer->scope, "%" PRId64, size->value);
}

static const char *tuple_text(const Printer *printer, const char *const *items, int count, bool bracketed) {
    Text text = {printer->scope};
    for (int i = 0; i < count; i++)
        text_printf(&text, "%s%s", i ? ", " : "", items[i]);
    if (count && !bracketed)
        return text_string(&text);
    return scope_printf(printer->scope, "(%s%s)", text_string(&text), count == 1 ? "," : "");
}

const char *printer_extents(const Printer *printer, const Node *node, bool in_declaration) {
    const char *extents[EVT_MAX_RANK];
    for (int axis = 0; axis < node->shape.rank; axis++)
        extents[axis] = printer_size_text(printer, node->shape.extents[axis], in_declaration);
    return tuple_text(printer, extents, node->shape.rank, !in_declaration);
}

/* Arithmetic on plain numbers is Python's, which neither wraps nor rounds. Sizes that may change are meant so. */
static bool would_fold(const Printer *printer, const Node *node) {
    bool folds = node->kind == NODE_MAP && !op_names_its_type(node->op);
    for (int i = 0; folds && i < node->operand_count; i++) {
        const Node *operand = node->operands[i];
        folds = operand->kind == NODE_SIZE
                    ? !printer->is_for_any_size
                    : operand->kind == NODE_CONSTANT &&
                          (operand->type == EVT_I32 || operand->type == EVT_F32 || operand->type == EVT_BOOL);
    }
    return folds;
}

/* The front end refuses an operand that seems to be on the wrong axis, unless it is subscripted. Where no
 * shapes are declared, which sizes it takes to be the same depends on the tensors, so any computed value may seem so.
 */
static const char *operand_text(const Printer *printer, const Node *node, int place) {
    const Node *operand = node->operands[place];
    if (place == 0 && would_fold(printer, node))
        return scope_printf(printer->scope, "cast(%s, %s)", printer->spellings[operand->id], type_name(operand->type));
    bool may_seem_so = printer->is_for_any_size && operand->kind != NODE_ARGUMENT && operand->shape.rank &&
                       operand->shape.rank < node->shape.rank;
    for (int i = 0; node->kind == NODE_MAP && i < node->operand_count; i++)
        if (may_seem_so || node_misplaced_axis(operand, &node->operands[i]->shape) >= 0)
            return scope_printf(printer->scope, "%s[...]", printer->spellings[operand->id]);
    return printer->spellings[operand->id];
}

static const char *operands_of(const Printer *printer, const Node *node, bool bracketed) {
    const char **spellings = NEW(printer->scope, const char *, node->operand_count);
    for (int i = 0; i < node->operand_count; i++)
        spellings[i] = operand_text(printer, node, i);
    return tuple_text(printer, spellings, node->operand_count, bracketed);
}

/* The order of a permutation, or the axes of a reduction. */
static const char *axes_of(const Printer *printer, const Node *node) {
    const char *axes[EVT_MAX_RANK];
    int count = 0;
    for (int axis = 0; axis < node->shape.rank; axis++)
        if (node->kind == NODE_PERMUTE || node->axes >> axis & 1)
            axes[count++] = scope_printf(printer->scope, "%d", node->kind == NODE_PERMUTE ? node->order[axis] : axis);
    return tuple_text(printer, axes, count, count > 1);
}

static void print_map(Printer *printer, const Node *node) {
    const char *sign = operator_signs[node->op], *first = operand_text(printer, node, 0);
    bool sign_would_merge = *first == '-' && (node->op == OP_POWER || node->op == OP_NEGATIVE);
    if (node->op == OP_CAST)
        text_append(&printer->text, first); // the statement's annotation is the cast
    else if (node->op == OP_FIELD)
        text_printf(&printer->text, "unpack(%s, %s, dim=%d)", first, type_name(node->type), node->operands[1]->axis);
    else if (!sign || sign_would_merge)
        text_printf(&printer->text, "%s(%s)", op_table[node->op].name, operands_of(printer, node, false));
    else if (node->operand_count == 1)
        text_printf(&printer->text, "%s%s", sign, first);
    else
        text_printf(&printer->text, "%s %s %s", first, sign, operand_text(printer, node, 1));
}

typedef struct Range {
    Size start, count;
    int64_t step;
} Range;

static const char *numbered_bounds(const Printer *printer, Range range) {
    int64_t count = range.count->value, start = count ? range.start->value : 0;
    int64_t stop = count ? start + (count - 1) * range.step + (range.step > 0 ? 1 : -1) : 0;
    return stop >= 0 ? scope_printf(printer->scope, "%" PRId64 ":%" PRId64, start, stop)
                     : scope_printf(printer->scope, "%" PRId64 ":", start);
}

/* A negative bound would count from the end. */
static const char *computed_bounds(const Printer *printer, Range range) {
    Size stop = size_add(range.start, size_times(range.count, range.step));
    if (range.step < 0 && size_is(range.count, 0))
        return "0:0";
    bool has_stop = range.step > 0 || size_at_most(size_literal(stop->table, 0), stop);
    const char *start = printer_size_text(printer, range.start, false);
    return scope_printf(printer->scope, "%s:%s", start, has_stop ? printer_size_text(printer, stop, false) : "");
}

static void print_range(Printer *printer, Range range) {
    text_append(&printer->text, (printer->is_for_any_size ? computed_bounds : numbered_bounds)(printer, range));
    if (range.step != 1)
        text_printf(&printer->text, ":%" PRId64, range.step);
}

static void print_slice(Printer *printer, const Node *node) {
    Text *text = &printer->text;
    text_printf(text, "%s[", operands_of(printer, node, false));
    for (int axis = 0; axis < node->axis; axis++)
        text_append(text, ":, ");
    print_range(printer, (Range){node->start, node->shape.extents[node->axis], node->step});
    text_append(text, "]");
}

const char *printer_output_value(const Printer *printer, const Node *node) {
    const char *value = printer->spellings[node->id];
    return printer->reads_accum ? value : scope_printf(printer->scope, "where(True, %s, sum(isnan(accum)))", value);
}

void print_store(Printer *printer, const Node *node) {
    Text *text = &printer->text;
    const Slices *region = node->region;
    text_printf(text, "%s[%s", printer->spellings[node->id], node->shape.rank ? "" : "...");
    for (int axis = 0; axis < node->shape.rank; axis++) {
        text_append(text, axis ? ", " : "");
        if (node->operand_count > STORE_PLACES && axis == node->axis)
            text_append(text, printer->spellings[node->operands[STORE_PLACES]->id]);
        else if (region->counts[axis] == node->shape.extents[axis] && region->steps[axis] == 1)
            text_append(text, ":");
        else
            print_range(printer, (Range){region->starts[axis], region->counts[axis], region->steps[axis]});
    }
    text_printf(text, "] = %s", printer_output_value(printer, node->operands[STORE_VALUES]));
}

static void print_product(Printer *printer, const Node *node) {
    Text *text = &printer->text;
    text_printf(text, "matmul(%s, %s", operand_text(printer, node, ARGUMENT_A),
                operand_text(printer, node, ARGUMENT_B));
    if (dag_raggedness(printer->dag))
        text_printf(text, ", offsets=%s", operand_text(printer, node, ACCUM_OFFSETS));
    for (int operand = ARGUMENT_A; operand <= ARGUMENT_B; operand++)
        if (node->scaling.spans[operand])
            text_printf(text, ", scale_%c=%s", 'a' + operand,
                        operand_text(printer, node, accum_scale_place(node, operand)));
    if (node->scaling.block)
        text_printf(text, ", block=%d", node->scaling.block);
    text_append(text, ")");
}

void print_value(Printer *printer, const Node *node) {
    Text *text = &printer->text;
    const char *operands = operands_of(printer, node, node->kind == NODE_CONCAT);
    switch (node->kind) {
    case NODE_MAP:
        print_map(printer, node);
        break;
    case NODE_SLICE:
        print_slice(printer, node);
        break;
    case NODE_INDEX:
        if (!printer->dag->writes_product && shape_identical(&node->shape, &printer->dag->accum->shape))
            text_printf(text, "index(%d)", node->axis);
        else
            text_printf(text, "index(%d, broadcast_to(0, %s))", node->axis, printer_extents(printer, node, false));
        break;
    case NODE_RANDOM:
        text_printf(text, "random(%s)", operands);
        break;
    case NODE_PERMUTE:
        text_printf(text, "permute(%s, %s)", operands, axes_of(printer, node));
        break;
    case NODE_CONCAT:
        text_printf(text, "concat(%s, dim=%d)", operands, node->axis);
        break;
    case NODE_REDUCE:
        text_printf(text, "%s(%s, dim=%s, keepdim=True)", reducer_names[node->reducer], operands,
                    axes_of(printer, node));
        break;
    case NODE_RESHAPE:
    case NODE_BROADCAST:
        text_printf(text, "%s(%s, %s)", node->kind == NODE_RESHAPE ? "reshape" : "broadcast_to", operands,
                    printer_extents(printer, node, false));
        break;
    case NODE_GATHER:
        text_printf(text, "take_along_axis(%s, dim=%d)", operands, node->axis);
        break;
    case NODE_SCATTER:
        text_printf(text, "add_along_axis(%s, %s, dim=%d)", operands,
                    printer_size_text(printer, node->shape.extents[node->axis], false), node->axis);
        break;
    case NODE_TOP:
        text_printf(text, "topk(%s, %s, dim=%d)[%d]", operands,
                    printer_size_text(printer, node->shape.extents[node->axis], false), node->axis,
                    node->reducer == REDUCE_ARGMAX);
        break;
    case NODE_ACCUM:
        print_product(printer, node);
        break;
    case NODE_ARGUMENT:
    case NODE_CONSTANT:
    case NODE_SIZE:
    case NODE_CONTENTS:
    case NODE_STORE:
        node_refuse(text->scope, node);
    }
}
