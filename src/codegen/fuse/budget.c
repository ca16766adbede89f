/* What an epilogue costs. A tile runs only the work of the ranges of columns that it lies in, so the dearest counts. */
#include "codegen/fuse/fusion.h"

enum { MOST_RANGES_COMPILED = 3 }; // budgets that all the ranges may take together

typedef struct Needs {
    int instructions, stores, loads, reductions;
} Needs;

static int expr_cost(const Expr *expr) {
    static const int reducer_costs[REDUCER_COUNT] = {2, 2, 2, 10, 10, 10, 10};
    const KernelReduction *reduction = expr->reduction;
    if (reduction)
        return (reduction->count ? 4 + 5 * reduction->count : reducer_costs[reduction->reducer]) *
               reduction->contributions.count;
    switch (expr->kind) {
    case EXPR_MAP:
        return op_cost((Op)expr->variant, expr->form);
    case EXPR_RANDOM:
        return 16;
    case EXPR_POSITION:
    case EXPR_CLAMPED:
        return expr->window == expr ? 0 : 20; // its digits take divisions
    default:
        return 0;
    }
}

bool windows_meet(const Expr *left, const Expr *right) {
    if (!left || !right)
        return true;
    int64_t begins[] = {window_begin(left)->value, window_begin(right)->value};
    return begins[0] < begins[1] + right->extent->value && begins[1] < begins[0] + left->extent->value;
}

/* Of the stores and partial results that meet the window. */
static ExprList exprs_within(Lowering *lowering, const Fusion *fusion, const Expr *window, Fusion *part) {
    for (int i = 0; i < fusion->stores.count; i++)
        if (windows_meet(fusion->stores.items[i].window, window))
            PUSH(lowering->scope, part->stores, fusion->stores.items[i]);
    for (int i = 0; i < fusion->partials.count; i++)
        if (windows_meet(fusion->partials.items[i].reduction->over, window))
            PUSH(lowering->scope, part->partials, fusion->partials.items[i]);
    return fusion_exprs(lowering, part);
}

/* What follows from a few elements that are picked from each row is done once for the row, and does not count. */
static Needs needs_within(Lowering *lowering, const Fusion *fusion, const Expr *window) {
    Fusion part = {0};
    ExprList all = exprs_within(lowering, fusion, window, &part), operands = {0};
    bool *is_picked = NEW(lowering->scope, bool, lowering->exprs.count);
    Needs needs = {0};
    int lookups = 0, parts = fusion->parts.count;
    for (int i = 0; i < all.count; i++) {
        const Expr *expr = all.items[i];
        bool is_lookup = expr->reduction && expr->reduction->is_lookup;
        bool is_full = expr->reduction || expr->needs_accum || expr_uses(expr, COORDINATE_COLUMN);
        is_picked[expr->id] = expr->kind == EXPR_PICKED || is_lookup;
        operands.count = 0;
        expr_push_operands(lowering->scope, expr, &operands);
        for (int j = 0; !is_full && j < operands.count; j++)
            is_picked[expr->id] |= is_picked[operands.items[j]->id];
        needs.instructions += is_picked[expr->id] && !is_full ? 0 : expr_cost(expr);
        needs.loads += expr->kind == EXPR_LOAD && !is_picked[expr->id];
        *(is_lookup ? &lookups : &needs.reductions) += expr->kind == EXPR_REDUCED;
    }
    for (int i = 0; i < part.stores.count; i++)
        needs.stores += !is_picked[part.stores.items[i].value->id];
    return (Needs){needs.instructions / parts, needs.stores / parts, needs.loads / parts,
                   needs.reductions + (lookups + 3) / 4};
}

static const char *excess(Scope *scope, Needs needs, int budgets) {
    const struct {
        const char *what;
        int needed, budget;
    } items[] = {
        {"instructions for each element", needs.instructions, BUDGET_INSTRUCTIONS},
        {"stores", needs.stores, BUDGET_STORES},
        {"loads", needs.loads, BUDGET_LOADS},
        {"reductions", needs.reductions, BUDGET_REDUCTIONS},
    };
    for (int i = 0; i < COUNT_OF(items); i++)
        if (items[i].needed > budgets * items[i].budget)
            return scope_printf(scope, "nothing is fused: the epilogue would need %d %s%s, and its budget is %d",
                                items[i].needed, items[i].what, budgets > 1 ? " over all its columns" : "",
                                budgets * items[i].budget);
    return NULL;
}

const char *fusion_measure(Lowering *lowering, Fusion *fusion) {
    enum { MOST_WINDOWS = MOST_RANGES_COMPILED * BUDGET_STORES };
    ExprList windows = {0};
    for (int i = 0; i < fusion->stores.count + fusion->partials.count && windows.count <= MOST_WINDOWS; i++) {
        const Expr *window = i < fusion->stores.count
                                 ? fusion->stores.items[i].window
                                 : fusion->partials.items[i - fusion->stores.count].reduction->over;
        bool is_new = window && window != fusion->column;
        for (int j = 0; j < windows.count; j++)
            is_new &= windows.items[j] != window;
        if (is_new)
            PUSH(lowering->scope, windows, window);
    }
    Needs whole = needs_within(lowering, fusion, NULL);
    const char *reason = NULL;
    fusion->cost = windows.count ? 0 : whole.instructions;
    for (int i = 0; !reason && i < windows.count; i++) {
        Needs needs = needs_within(lowering, fusion, windows.items[i]);
        reason = excess(lowering->scope, needs, 1);
        fusion->cost = needs.instructions > fusion->cost ? needs.instructions : fusion->cost;
    }
    return reason ? reason : excess(lowering->scope, whole, windows.count ? MOST_RANGES_COMPILED : 1);
}
