#include "codegen/emit/value.h"

#include "ir/print.h"

#include <inttypes.h>
#include <math.h>

typedef struct Written {
    const char *name;       // given once, in the order of first use, so that source does not depend on ids
    const char *definition; // if not the usual one
    bool in_scope;
} Written;

static Written *value_of(Writer *writer, const Expr *expr) {
    void **slot = map_slot(&writer->values, &expr->id, sizeof expr->id);
    if (!*slot)
        *slot = NEW(writer->scope, Written, 1);
    return *slot;
}

static const char *literal_text(Scope *scope, const Expr *constant) {
    if (constant->type == EVT_I64)
        return scope_printf(scope, "i64(%#" PRIx64 "ull)", (uint64_t)constant->constant.whole);
    double real = constant->constant.real;
    if (!type_is_float(constant->type))
        return scope_printf(scope, real == INT32_MIN ? "int(%.0f)" : "%.0f", real + 0.0);
    float value = (float)real;
    if (!isfinite(value))
        return isnan(value) ? "bits_float(~SIGN_BIT)"
               : value > 0  ? "bits_float(INFINITY_BITS)"
                            : "bits_float(SIGN_BIT | INFINITY_BITS)";
    return scope_printf(scope, "%sf", float_text(scope, value));
}

const char *value_name(Writer *writer, const Expr *expr) {
    static const char *const coordinates[COORDINATE_COUNT] = {"batch",       "row",     "column", "row_group",
                                                              "column_tile", "element", "step"};
    Written *value = value_of(writer, expr);
    if (value->name)
        return value->name;
    if (expr->kind == EXPR_COORDINATE)
        return value->name = coordinates[expr->variant];
    if (expr->kind == EXPR_CONSTANT)
        return value->name = literal_text(writer->scope, expr);
    if (expr->kind == EXPR_SCALAR)
        return value->name = parameter_scalar(writer, expr->buffer);
    return value->name =
               safe_identifier(writer->scope, expr_is_variable(expr) ? "at" : "v", writer->value_count++, expr->name);
}

void value_define(Writer *writer, const Expr *expr, const char *text) { value_of(writer, expr)->definition = text; }

const char *value_definition(Writer *writer, const Expr *expr) { return value_of(writer, expr)->definition; }

void value_declare(Writer *writer, const Expr *expr) {
    Written *value = value_of(writer, expr);
    value->in_scope = true;
    PUSH(writer->scope, writer->in_scope, value);
}

int values_mark(const Writer *writer) { return writer->in_scope.count; }

void values_forget(Writer *writer, int mark) {
    while (writer->in_scope.count > mark)
        writer->in_scope.items[--writer->in_scope.count]->in_scope = false;
}

static const char *term_text(Writer *writer, const Digit *term) {
    const char *digit = emit_value(writer, term->variable);
    if (!term->is_top) {
        const char *stride = parameter_size(writer, term->stride);
        digit = scope_printf(writer->scope, "digit(%s, %s, %s)", digit, stride, parameter_size(writer, term->radix));
    } else if (!size_is_literally(term->stride, 1)) {
        digit = scope_printf(writer->scope, "top_digit(%s, %s)", digit, parameter_size(writer, term->stride));
    }
    return size_is_literally(term->weight, 1)
               ? digit
               : scope_printf(writer->scope, "%s * %s", digit, parameter_size(writer, term->weight));
}

const char *emit_index(Writer *writer, const Index *index) {
    if (!index->count)
        return scope_printf(writer->scope, "Index(%s)", parameter_size(writer, index->constant));
    Text text = {writer->scope};
    for (int i = 0; i < index->count; i++)
        text_printf(&text, "%s%s", i ? " + " : "", term_text(writer, &index->terms[i]));
    if (!size_is_literally(index->constant, 0))
        text_printf(&text, " + %s", parameter_size(writer, index->constant));
    return text_string(&text);
}

const char *emit_inside(Writer *writer, const Expr *row, const Expr *window) {
    const Expr *variables[] = {row, window};
    Text text = {writer->scope};
    for (int i = 0; i < COUNT_OF(variables); i++)
        if (variables[i]) {
            const char *name = emit_value(writer, variables[i]);
            bool ends_with_group = i == 0 && dag_raggedness(writer->lowering->dag) == RAGGED_ROWS;
            text_printf(&text, "%swithin(%s, %s)", text.length ? " && " : "", name,
                        ends_with_group ? "Index(place.bottom)" : parameter_size(writer, variables[i]->extent));
        }
    for (int i = 0; row && i < writer->row_tests.count; i++)
        text_printf(&text, " && %s", emit_value(writer, writer->row_tests.items[i]));
    return text.length ? text_string(&text) : "true";
}

const char *emit_store_test(Writer *writer, const Store *store, const char *inside) {
    return store->when ? scope_printf(writer->scope, "%s && %s", inside, emit_value(writer, store->when)) : inside;
}

const char *store_contest(const Store *store) {
    return store->when && type_bits(store->buffer->type) < 8 ? ", true" : "";
}

const char *emit_load_arguments(Writer *writer, const Expr *load) {
    const char *address = parameter_address(writer, load->buffer), *offset = emit_index(writer, load->index);
    if (!writer->row)
        return scope_printf(writer->scope, "%s, %s", address, offset);
    const char *inside = emit_inside(writer, expr_uses(load, COORDINATE_ROW) ? writer->row : NULL, load->window);
    return scope_printf(writer->scope, "%s, %s, %s", address, offset, inside);
}

const char *reducer_state_type(Writer *writer, const KernelReduction *reduction) {
    static const char *const states[REDUCER_COUNT] = {"Sum", "Max", "Min", "LogSumExp", "SumExp", "ArgMax", "ArgMin"};
    if (reduction->count)
        return scope_printf(writer->scope, "Top<%s, %d>", cuda_value_type(reduction_operand_type(reduction)),
                            reduction->count);
    return scope_printf(writer->scope, "%s<%s>", states[reduction->reducer],
                        cuda_value_type(reduction_operand_type(reduction)));
}

const char *emit_contribution(Writer *writer, Contribution contribution) {
    const char *value = emit_value(writer, contribution.value);
    return contribution.position
               ? scope_printf(writer->scope, "%s, %s", value, emit_value(writer, contribution.position))
               : value;
}

void emit_contributions(Writer *writer, const KernelReduction *reduction, const char *state, const char *condition) {
    for (int i = 0; i < reduction->contributions.count; i++) {
        const char *value = emit_contribution(writer, reduction->contributions.items[i]);
        if (condition)
            write_line(writer, "add_if(%s, %s, %s);", condition, state, value);
        else
            write_line(writer, "%s.add(%s);", state, value);
    }
}

const char *reduced_text(Writer *writer, const Expr *reduced, const char *state) {
    return scope_printf(writer->scope, "%s.%s", state, reduced->variant ? "peak()" : "result()");
}

/* Unrolling hides the latency of a short loop's loads. A long one has enough of them, and it would compile slowly, as
 * would many short ones. */
static bool may_unroll(Writer *writer, const Expr *reduced) {
    enum { LONGEST_UNROLLED = 24, UNROLLED_IN_A_PLAN = 96 };
    int length = exprs_reachable(writer->scope, (ExprList){&reduced, 1}, true).count;
    if (length > LONGEST_UNROLLED || writer->lowering->unrolled_exprs > UNROLLED_IN_A_PLAN)
        return false;
    writer->lowering->unrolled_exprs += length;
    return true;
}

/* Loops do not nest, so this recurses once at most. */
static const char *emit_loop(Writer *writer, const Expr *reduced) {
    const KernelReduction *reduction = reduced->reduction;
    const char *state = scope_printf(writer->scope, "%s_state", value_name(writer, reduced));
    const char *steps = reduction->steps ? emit_value(writer, reduction->steps) : NULL;
    bool is_lone =
        writer->lowering->options->invariant && (steps || size_within(reduction->over->extent, LONGEST_LONE_LOOP));
    int mark = values_mark(writer);
    write_line(writer, "%s %s;", reducer_state_type(writer, reduction), state);
    write_line(writer, "team%s.for_each_step<%s, Index>(%s, [&](Index step, bool inside) {", is_lone ? ".alone()" : "",
               may_unroll(writer, reduced) ? "true" : "false",
               steps ? steps : parameter_size(writer, reduction->over->extent));
    value_declare(writer, reduction->over);
    emit_contributions(writer, reduction, state, "inside");
    write_line(writer, "});");
    values_forget(writer, mark);
    if (!is_lone)
        write_line(writer, "team.merge(%s);", state);
    return reduced_text(writer, reduced, state);
}

static const char *map_text(Writer *writer, const Expr *map) {
    Text text = {writer->scope};
    Op op = (Op)map->variant;
    if (op_names_its_type(op))
        text_printf(&text, "%s<%s>(", op_table[op].name, cuda_type_name(writer->scope, map->type));
    else
        text_printf(&text, "op_%s%s(", op_table[op].name,
                    type_is_float(map->type) ? op_form_suffix(op, map->form) : "");
    for (int i = 0; i < op_table[op].arity; i++)
        text_printf(&text, "%s%s", i ? ", " : "", value_name(writer, map->operands[i]));
    text_append(&text, ")");
    return text_string(&text);
}

/* The operands are in scope. */
static const char *definition_text(Writer *writer, const Expr *expr) {
    Scope *scope = writer->scope;
    if (expr->kind == EXPR_MAP)
        return map_text(writer, expr);
    if (expr->kind == EXPR_REDUCED)
        return emit_loop(writer, expr);
    if (expr->kind == EXPR_LOAD)
        return scope_printf(scope, "load<%s>(%s)", cuda_type_name(scope, expr->type),
                            emit_load_arguments(writer, expr));
    if (expr->kind == EXPR_ACCUM)
        return scope_printf(scope, "patch.accumulator(accumulators, i, %d)", expr->variant);
    if (expr->kind == EXPR_SPLIT)
        return scope_printf(scope, "split_%s(%s)", expr->variant ? "low" : "high",
                            value_name(writer, expr->operands[0]));
    if (expr->kind == EXPR_BITS)
        return scope_printf(scope, "encode<%s>(%s)", cuda_type_name(scope, expr->operands[0]->type),
                            value_name(writer, expr->operands[0]));
    if (expr->kind == EXPR_CHOSEN || expr->kind == EXPR_EXISTS)
        return scope_printf(scope, "%s<Index>(%s, %s)", expr->kind == EXPR_CHOSEN ? "chosen_place" : "is_place",
                            value_name(writer, expr->operands[0]), parameter_size(writer, expr->extent));
    const char *index = emit_index(writer, expr->index);
    switch (expr->kind) {
    case EXPR_PICKED:
        return scope_printf(scope, "%s.%s_at(%s)", value_name(writer, expr->operands[0]),
                            expr->variant ? "value" : "place", index);
    case EXPR_AHEAD:
        return scope_printf(scope, "count_ahead<%s, Index>(%s, %s, %s, %s, %s)",
                            cuda_type_name(scope, expr->buffer->type), parameter_address(writer, expr->buffer), index,
                            value_name(writer, expr->operands[0]), value_name(writer, expr->operands[1]),
                            value_name(writer, expr->operands[2]));
    case EXPR_CLAMPED:
        return scope_printf(scope, "least<Index>(greatest<Index>(%s, 0), %s - 1)", index,
                            parameter_size(writer, expr->extent));
    case EXPR_INTEGER:
        return scope_printf(scope, "int(%s)", index);
    case EXPR_BELOW:
        return scope_printf(scope, "%s < %s", index, parameter_size(writer, expr->extent));
    case EXPR_RANDOM:
        return scope_printf(scope, "random_at(%s, %s)", value_name(writer, expr->operands[0]), index);
    default:
        return index;
    }
}

static bool is_readable(Writer *writer, const Expr *expr) {
    return expr->kind == EXPR_CONSTANT || expr->kind == EXPR_SCALAR || value_of(writer, expr)->in_scope;
}

const char *emit_value(Writer *writer, const Expr *expr) {
    ExprList pending = {0}, operands = {0};
    if (!is_readable(writer, expr))
        PUSH(writer->scope, pending, expr);
    while (pending.count) {
        const Expr *next = pending.items[pending.count - 1];
        const char *definition = value_of(writer, next)->definition;
        int waiting = pending.count;
        if (!definition && !is_readable(writer, next))
            expr_push_operands(writer->scope, next, &operands);
        while (operands.count)
            if (!is_readable(writer, operands.items[--operands.count]))
                PUSH(writer->scope, pending, operands.items[operands.count]);
        if (pending.count > waiting)
            continue;
        pending.count--;
        if (is_readable(writer, next))
            continue;
        definition = definition ? definition : definition_text(writer, next);
        write_line(writer, "const %s %s = %s;",
                   expr_is_variable(next)                      ? "Index"
                   : next->reduction && next->reduction->count ? "auto"
                                                               : cuda_value_type(next->type),
                   value_name(writer, next), definition);
        value_declare(writer, next);
    }
    return value_name(writer, expr);
}
