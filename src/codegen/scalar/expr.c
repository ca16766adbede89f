#include "codegen/scalar/expr.h"

#include "codegen/scalar/index.h"

#include <stdlib.h>

void expr_push_operands(Scope *scope, const Expr *expr, ExprList *list) {
    for (int i = 0; i < COUNT_OF(expr->operands) && expr->operands[i]; i++)
        PUSH(scope, *list, expr->operands[i]);
    for (int i = 0; expr->index && i < expr->index->count; i++)
        PUSH(scope, *list, expr->index->terms[i].variable);
}

static void inherit(Expr *expr, const Expr *operand) {
    expr->uses |= operand->uses;
    expr->needs_accum |= operand->needs_accum;
    expr->sweep = operand->sweep > expr->sweep ? operand->sweep : expr->sweep;
}

static Expr *intern(Exprs *exprs, const Expr *key) {
    void **slot = map_slot(&exprs->known_exprs, key, offsetof(Expr, id));
    if (!*slot) {
        Expr *expr = scope_copy(exprs->scope, key, 1, sizeof *key);
        expr->id = exprs->count++;
        expr->needs_accum = expr->kind == EXPR_ACCUM;
        for (int i = 0; i < COUNT_OF(expr->operands) && expr->operands[i]; i++)
            inherit(expr, expr->operands[i]);
        for (int i = 0; expr->index && i < expr->index->count; i++) {
            const Expr *variable = expr->index->terms[i].variable;
            inherit(expr, variable);
            expr->window = variable->window ? variable->window : expr->window;
        }
        *slot = expr;
    }
    return *slot;
}

const Expr *expr_intern(Exprs *exprs, Expr expr) { return intern(exprs, &expr); }

const Expr *expr_coordinate(Exprs *exprs, Coordinate coordinate, Size extent) {
    Expr *expr =
        intern(exprs, &(Expr){EXPR_COORDINATE, .variant = (int)coordinate, .extent = extent, .uses = 1U << coordinate});
    expr->window = coordinate == COORDINATE_COLUMN ? expr : NULL;
    return expr;
}

const Expr *expr_window(Exprs *exprs, const Expr *column, Size begin, Size extent) {
    // Not index_of: that drops a variable whose extent is 1, and a window must still compare it.
    Size one = size_literal(exprs->sizes, 1);
    const Index *shifted = index_from_term(exprs, (Digit){column, one, column->extent, one, true});
    shifted = index_plus(exprs, shifted, size_times(begin, -1));
    Expr *expr = intern(exprs, &(Expr){EXPR_POSITION, .variant = 1, .index = shifted, .extent = extent});
    expr->window = expr;
    return expr;
}

const Index *expr_chosen(Exprs *exprs, const Expr *integer, Size extent) {
    return index_of(exprs, expr_intern(exprs, (Expr){EXPR_CHOSEN, .operands = {integer}, .extent = extent}));
}

const Expr *expr_exists(Exprs *exprs, const Expr *integer, Size extent) {
    return expr_intern(exprs, (Expr){EXPR_EXISTS, EVT_BOOL, .operands = {integer}, .extent = extent});
}

const Expr *expr_number(Exprs *exprs, evt_type type, Number value) {
    return expr_intern(exprs, (Expr){EXPR_CONSTANT, type, .constant = value});
}

const Expr *expr_constant(Exprs *exprs, evt_type type, double value) {
    return expr_number(exprs, type, number_convert(type, EVT_F32, (Number){value}));
}

const Expr *expr_of_index(Exprs *exprs, ExprKind kind, const Index *index, Size extent) {
    evt_type type = kind == EXPR_INTEGER ? EVT_I32 : kind == EXPR_BELOW ? EVT_BOOL : EVT_TYPE_UNSET;
    return expr_intern(exprs, (Expr){kind, type, .index = index, .extent = extent});
}

const Expr *expr_load(Exprs *exprs, const Buffer *buffer, const Index *offset, const char *name) {
    return expr_intern(exprs, (Expr){EXPR_LOAD, buffer->type, .index = offset, .buffer = buffer, .name = name});
}

const Expr *expr_map(Exprs *exprs, const Node *node, MathForm form, const Expr *const *operands) {
    Expr map = {EXPR_MAP, node->type, (int)node->op, form, .name = node->name};
    for (int i = 0; i < node->operand_count; i++)
        map.operands[i] = operands[i];
    if (node->op == OP_INVERT && node->type == EVT_BOOL) { // kernels hold a bool as 0 or 1
        map.variant = OP_XOR;
        map.operands[1] = expr_constant(exprs, EVT_BOOL, 1);
    }
    return expr_intern(exprs, map);
}

KernelReduction *reduction_create(Exprs *exprs, Reducer reducer, Reach reach, const Expr *over, const char *name) {
    KernelReduction *reduction = NEW(exprs->scope, KernelReduction, 1);
    *reduction = (KernelReduction){reducer, reach, .over = over, .name = name};
    return reduction;
}

void reduction_contribute(Exprs *exprs, KernelReduction *reduction, Contribution contribution) {
    PUSH(exprs->scope, reduction->contributions, contribution);
    if (contribution.value->sweep > reduction->sweep)
        reduction->sweep = contribution.value->sweep;
}

void reduction_push_contributions(Scope *scope, const KernelReduction *reduction, ExprList *list) {
    if (reduction->steps)
        PUSH(scope, *list, reduction->steps);
    for (int i = 0; i < reduction->contributions.count; i++) {
        PUSH(scope, *list, reduction->contributions.items[i].value);
        if (reduction->contributions.items[i].position)
            PUSH(scope, *list, reduction->contributions.items[i].position);
    }
}

evt_type reduction_operand_type(const KernelReduction *reduction) {
    return type_widened(reduction->contributions.items[0].value->type);
}

int reduction_state_bytes(const KernelReduction *reduction) {
    if (reduction->count)
        return 8 * reduction->count;
    return reducer_finds_position(reduction->reducer) && reduction_operand_type(reduction) == EVT_I64 ? 16 : 8;
}

int reduction_packed_bytes(const KernelReduction *reduction) {
    return reduction->reducer < REDUCE_LOGSUMEXP ? type_bits(reduction_operand_type(reduction)) / 8
                                                 : reduction_state_bytes(reduction);
}

const Expr *expr_reduced(Exprs *exprs, const KernelReduction *reduction, bool extreme) {
    bool is_position = reducer_finds_position(reduction->reducer) && !extreme;
    return expr_intern(exprs, (Expr){EXPR_REDUCED, is_position ? EVT_I32 : reduction_operand_type(reduction), extreme,
                                     .reduction = reduction, .sweep = reduction->sweep + 1, .name = reduction->name});
}

const Expr *expr_picked(Exprs *exprs, const Expr *reduced, const Index *number, bool is_value) {
    evt_type type = is_value ? reduction_operand_type(reduced->reduction) : EVT_I32;
    return expr_intern(exprs, (Expr){EXPR_PICKED, type, is_value, .operands = {reduced}, .index = number});
}

static int compare_ids(const void *left, const void *right) {
    return (*(const Expr *const *)left)->id - (*(const Expr *const *)right)->id;
}

bool exprs_contain(const ExprList *sorted, const Expr *expr) {
    return sorted->count && bsearch(&expr, sorted->items, (size_t)sorted->count, sizeof(const Expr *), compare_ids);
}

ExprList exprs_reachable(Scope *scope, ExprList roots, bool into_reductions) {
    return exprs_reachable_before(scope, roots, into_reductions, &(ExprList){0});
}

ExprList exprs_reachable_before(Scope *scope, ExprList roots, bool into_reductions, const ExprList *ends) {
    ExprList found = {0}, pending = {0};
    Map seen = {scope};
    for (int i = 0; i < roots.count; i++)
        PUSH(scope, pending, roots.items[i]);
    while (pending.count) {
        const Expr *expr = pending.items[--pending.count];
        void **mark = map_slot(&seen, &expr->id, sizeof expr->id);
        if (*mark)
            continue;
        *mark = mark;
        PUSH(scope, found, expr);
        if (exprs_contain(ends, expr))
            continue;
        expr_push_operands(scope, expr, &pending);
        if (into_reductions && expr->reduction)
            reduction_push_contributions(scope, expr->reduction, &pending);
    }
    if (found.count)
        qsort(found.items, (size_t)found.count, sizeof(const Expr *), compare_ids);
    return found;
}
