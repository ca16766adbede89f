/* Finds the streams of a packed operand. */
#include "codegen/product/packing.h"

#include "codegen/scalar/pull.h"
#include "ir/matmul.h"

enum { SHORTEST_RUN = 16, LONGEST_RUN_LINE = 32, MOST_EXPRS = 400 };

typedef struct Survey {
    Lowering *lowering;
    OperandPacking *packing;
    ExprList all;
    int *runs;  // by id: the power of two, up to a step, along whose multiples of k it is constant
    int *bytes; // by id: the least that a line takes for it, if it is constant along runs
} Survey;

static int shorter(int run, int other) { return other < run ? other : run; }

static int run_dividing(Size size) {
    for (int run = PACKED_STEP; run >= SHORTEST_RUN; run /= 2)
        if (size_divides(size_literal(size->table, run), size))
            return run;
    return 1;
}

/* Of the index divided by `stride`, if it is k plus a constant; else 1. */
static int run_of_quotient(const Survey *survey, const Index *index, Size stride) {
    const Digit *term = index->terms;
    bool is_depth = index->count == 1 && term->variable == survey->packing->depth && term->is_top &&
                    size_is_literally(term->stride, 1) && size_is_literally(term->weight, 1);
    return is_depth ? shorter(run_dividing(stride), run_dividing(index->constant)) : 1;
}

static int run_of_digit(const Survey *survey, const Digit *term) {
    const Expr *variable = term->variable;
    if (variable == survey->packing->depth)
        return run_dividing(term->stride);
    int own = survey->runs[variable->id];
    return own == 1 && variable->index ? run_of_quotient(survey, variable->index, term->stride) : own;
}

static int run_of(const Survey *survey, const Expr *expr) {
    const Expr *const *operands = expr->operands;
    int run = expr == survey->packing->depth ? 1 : PACKED_STEP;
    for (int i = 0; i < COUNT_OF(expr->operands) && operands[i]; i++)
        run = shorter(run, survey->runs[operands[i]->id]);
    for (int i = 0; expr->index && i < expr->index->count; i++)
        run = shorter(run, run_of_digit(survey, &expr->index->terms[i]));
    bool divides = expr_is_map(expr, OP_FLOOR_DIVIDE) && operands[0] && operands[1];
    if (run == 1 && divides && expr->type == EVT_I32 && operands[0]->kind == EXPR_INTEGER &&
        operands[1]->kind == EXPR_CONSTANT && operands[1]->constant.real > 0)
        return run_of_quotient(survey, operands[0]->index,
                               lowering_literal(survey->lowering, (int64_t)operands[1]->constant.real));
    return run;
}

static int own_bytes(const Survey *survey, const Expr *expr) {
    if (expr_is_variable(expr) || expr->type == EVT_I64)
        return LONGEST_RUN_LINE + 1;
    return type_bits(type_in_bytes(expr->type)) / 8 * PACKED_STEP / survey->runs[expr->id];
}

/* It is stored as it is, unless what it is computed from is narrower. */
static int least_bytes(const Survey *survey, const Expr *expr) {
    int from_operands = 0;
    for (int i = 0; i < COUNT_OF(expr->operands) && expr->operands[i]; i++)
        from_operands += survey->bytes[expr->operands[i]->id];
    return !expr->uses              ? 0
           : expr->kind == EXPR_MAP ? shorter(own_bytes(survey, expr), from_operands)
                                    : own_bytes(survey, expr);
}

static bool is_stored_by_runs(const Survey *survey, const Expr *expr) {
    return expr->uses && survey->runs[expr->id] > 1 && survey->bytes[expr->id] == own_bytes(survey, expr);
}

/* What the mainloop would compute or load, with that as the code. */
static ExprList left_to_decode(const Survey *survey, const Expr *code) {
    ExprList ends = {0};
    for (int i = 0; i < survey->all.count; i++)
        if (survey->all.items[i] == code || is_stored_by_runs(survey, survey->all.items[i]))
            PUSH(survey->lowering->scope, ends, survey->all.items[i]);
    return exprs_reachable_before(survey->lowering->scope, (ExprList){&survey->packing->value, 1}, false, &ends);
}

/* The first of the narrowest values through which alone the operand differs from one k to the next. */
static const Expr *find_code(const Survey *survey, bool *has_candidates) {
    const Expr *code = NULL;
    for (int i = 0; i < survey->all.count; i++) {
        const Expr *expr = survey->all.items[i];
        if (expr_is_variable(expr) || survey->runs[expr->id] > 1 || expr->type == EVT_BOOL ||
            type_bits(expr->type) >= (code ? type_bits(code->type) : 16))
            continue;
        ExprList left = left_to_decode(survey, expr);
        code = exprs_contain(&left, survey->packing->depth) ? code : expr;
        *has_candidates = true;
    }
    return code;
}

static void pull_operand(Lowering *lowering, OperandPacking *packing) {
    Exprs *exprs = &lowering->exprs;
    packing->layer = expr_coordinate(exprs, COORDINATE_BATCH, matrix_count(lowering, ARGUMENT_B));
    packing->column = expr_coordinate(exprs, COORDINATE_COUNT, lowering->view.n);
    packing->depth = expr_coordinate(exprs, COORDINATE_STEP, lowering->view.k);
    Tuple at = matrix_element(lowering, ARGUMENT_B, index_of(exprs, packing->layer), index_of(exprs, packing->column));
    at.axes[dag_matmul(lowering->dag).k_axes[ARGUMENT_B]] = index_of(exprs, packing->depth);
    packing->value =
        pull_value(&(Puller){lowering, {lowering->scope}}, lowering->dag->accum->operands[ARGUMENT_B], &at, false);
}

static const char *find_runs(const Survey *survey, const Expr *code) {
    OperandPacking *packing = survey->packing;
    ExprList left = left_to_decode(survey, code);
    for (int i = 0; i < left.count; i++) {
        const Expr *expr = left.items[i];
        if (!is_stored_by_runs(survey, expr))
            continue;
        if (expr_is_variable(expr))
            return "its codes look up a table that is not the same for all columns";
        if (packing->count == MOST_STREAMS || own_bytes(survey, expr) > LONGEST_RUN_LINE)
            return "it has too many scales and their like, or too wide ones";
        packing->streams[packing->count++] = (Stream){expr, survey->runs[expr->id], own_bytes(survey, expr)};
    }
    return NULL;
}

const char *packing_find(Lowering *lowering, OperandPacking *packing) {
    Scope *scope = lowering->scope;
    pull_operand(lowering, packing);
    Survey survey = {lowering, packing, exprs_reachable(scope, (ExprList){&packing->value, 1}, false),
                     NEW(scope, int, lowering->exprs.count), NEW(scope, int, lowering->exprs.count)};
    if (survey.all.count > MOST_EXPRS)
        return "its right operand takes too long to compute";
    for (int i = 0; i < survey.all.count; i++) {
        const Expr *expr = survey.all.items[i];
        survey.runs[expr->id] = run_of(&survey, expr);
        survey.bytes[expr->id] = least_bytes(&survey, expr);
    }
    bool has_candidates = false;
    const Expr *code = find_code(&survey, &has_candidates);
    packing->count = has_candidates;
    if (!code)
        return has_candidates ? "beside its codes, the right operand reads what changes within 16 of k"
                              : "its right operand is not computed from codes of 4 or 8 bits";
    packing->streams[0] = (Stream){code, 1, PACKED_STEP * type_bits(code->type) / 8};
    return find_runs(&survey, code);
}
