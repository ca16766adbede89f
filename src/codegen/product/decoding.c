#include "codegen/product/decoding.h"

static const WholeRange any = {-INFINITY, INFINITY};

static Decoded *decoded(const Decoding *decoding, const Expr *expr) { return &decoding->by_id[expr->id]; }

static WholeRange range_of_type(evt_type type) {
    return type_is_float(type) ? any : (WholeRange){type_table[type].lowest, type_table[type].highest};
}

static bool is_inside(WholeRange range, WholeRange outer) {
    return outer.least <= range.least && range.most <= outer.most;
}

/* The whole numbers that a type has without a gap. */
static WholeRange whole_numbers(evt_type type) {
    double most = fmin(ldexp(2, type_table[type].fraction_bits), type_table[type].highest);
    return !type_is_float(type) ? range_of_type(type)
           : type == EVT_E8M0   ? (WholeRange){1, 2}
                                : (WholeRange){-most, most};
}

static WholeRange sum_of(WholeRange left, WholeRange right, bool subtracts) {
    return subtracts ? (WholeRange){left.least - right.most, left.most - right.least}
                     : (WholeRange){left.least + right.least, left.most + right.most};
}

static bool is_sum(const Expr *expr) { return expr_is_map(expr, OP_ADD) || expr_is_map(expr, OP_SUBTRACT); }

static WholeRange range_of(const Decoding *decoding, const Expr *expr) {
    WholeRange range = any;
    if (expr->kind == EXPR_CONSTANT) {
        double value = number_real(expr->type, expr->constant);
        range = value == floor(value) ? (WholeRange){value, value} : any;
    } else if (expr_is_map(expr, OP_CAST)) {
        range = decoded(decoding, expr->operands[0])->range;
    } else if (is_sum(expr)) {
        range = sum_of(decoded(decoding, expr->operands[0])->range, decoded(decoding, expr->operands[1])->range,
                       expr->variant == OP_SUBTRACT);
    }
    for (int i = 0; expr_is_map(expr, OP_AND) && i < 2; i++) {
        WholeRange mask = decoded(decoding, expr->operands[i])->range;
        range = mask.least >= 0 && mask.most < range.most ? (WholeRange){0, mask.most} : range;
    }
    return is_inside(range, whole_numbers(expr->type)) ? range : range_of_type(expr->type);
}

/* Whether a 16-bit type has all the values of another float type. */
static bool holds_type(evt_type wide, evt_type type) {
    return type == wide || (type_is_float(type) && type_bits(type) <= 8 && (type != EVT_E8M0 || wide == EVT_BF16));
}

static bool is_plain_cast(const Decoding *decoding, const Expr *expr) {
    if (!expr_is_map(expr, OP_CAST))
        return false;
    const Decoded *operand = decoded(decoding, expr->operands[0]);
    return operand->fits && (expr->type == EVT_F32 || expr->type == decoding->type ||
                             is_inside(operand->range, whole_numbers(expr->type)));
}

static bool fits(const Decoding *decoding, const Expr *expr) {
    if (expr->kind == EXPR_CONSTANT)
        return number_round(decoding->type, number_real(expr->type, expr->constant)) ==
               number_real(expr->type, expr->constant);
    return holds_type(decoding->type, expr->type) || is_plain_cast(decoding, expr) ||
           is_inside(decoded(decoding, expr)->range, whole_numbers(decoding->type));
}

static bool has_pairs_for_operands(const Decoding *decoding, const Expr *expr) {
    bool has = is_sum(expr) || expr_is_map(expr, OP_MULTIPLY);
    for (int i = 0; has && i < 2; i++) {
        const Decoded *operand = decoded(decoding, expr->operands[i]);
        has = operand->from & FROM_CODES ? operand->rule != PAIR_NONE : operand->fits;
    }
    return has;
}

/* f32 has more than twice the digits of either 16-bit type, so rounding a sum or a product to f32 first changes
 * nothing.
 */
static void choose_rule(const Decoding *decoding, const Expr *expr, Decoded *own) {
    const Expr *first = expr->operands[0];
    WholeRange exact = whole_numbers(decoding->type);
    if (expr == decoding->packing->streams->loaded) {
        double base = exact.most / 2; // as CODE_BIAS, or further from 0
        own->rule = own->fits ? PAIR_CODES : PAIR_NONE;
        own->shift = type_is_float(expr->type)    ? (WholeRange){0, 0}
                     : type_is_nibble(expr->type) ? (WholeRange){-base - 8, -base}
                     : decoding->type == EVT_F16  ? (WholeRange){-base - 128, -base}
                                                  : (WholeRange){0, 128};
    } else if (is_plain_cast(decoding, expr) && decoded(decoding, first)->rule) {
        own->rule = PAIR_SAME, own->shift = decoded(decoding, first)->shift;
    } else if (is_sum(expr) && is_inside(own->range, exact) && has_pairs_for_operands(decoding, expr)) {
        const Decoded *second = decoded(decoding, expr->operands[1]);
        WholeRange shift = sum_of(decoded(decoding, first)->shift, second->range, expr->variant == OP_SUBTRACT);
        bool can_wait = !(second->from & FROM_CODES) && is_inside(shift, exact);
        own->rule = can_wait ? PAIR_SHIFTED : PAIR_ARITHMETIC, own->arithmetic = expr;
        own->shift = can_wait ? shift : own->shift;
    } else if (expr_is_map(expr, OP_CAST) && expr->type == decoding->type && first->type == EVT_F32 &&
               has_pairs_for_operands(decoding, first)) {
        own->rule = PAIR_ARITHMETIC, own->arithmetic = first;
    }
}

static int scalar_cost(const Expr *expr) { return expr->kind == EXPR_MAP ? op_table[expr->variant].cost : 3; }

/* A shuffle takes the place of a lookup, or of longer arithmetic on the codes alone. */
static void consider_table(Scope *scope, const Decoding *decoding, const Expr *expr) {
    enum { SHUFFLE_COST = 4 };
    Decoded *own = decoded(decoding, expr);
    if (own->from != FROM_CODES || own->rule || expr_is_variable(expr) || expr->type == EVT_I64 ||
        !type_is_nibble(decoding->packing->streams->loaded->type))
        return;
    ExprList inside = exprs_reachable(scope, (ExprList){&expr, 1}, false);
    int cost = 0;
    for (int i = 0; i < inside.count; i++) {
        const Decoded *part = decoded(decoding, inside.items[i]);
        cost += part->from && !part->rule ? scalar_cost(inside.items[i]) : 0;
    }
    own->is_table = cost > SHUFFLE_COST;
}

static int count_instructions(Scope *scope, const Decoding *decoding) {
    const OperandPacking *packing = decoding->packing;
    ExprList tables = {0};
    for (int i = 0; i < decoding->all.count; i++)
        if (decoded(decoding, decoding->all.items[i])->is_table)
            PUSH(scope, tables, decoding->all.items[i]);
    ExprList run = exprs_reachable_before(scope, (ExprList){(const Expr **)&packing->decoder, 1}, false, &tables);
    bool is_all_pairs = decoded(decoding, packing->decoder)->rule;
    int cost = is_all_pairs ? 0 : 12;
    for (int i = 0; i < run.count; i++) {
        const Expr *expr = run.items[i];
        const Decoded *own = decoded(decoding, expr);
        if (own->rule == PAIR_CODES)
            cost += expr->type == EVT_U4 || expr->type == EVT_I4 ? 11 : 17;
        else if (own->rule == PAIR_ARITHMETIC)
            cost += 4;
        else if (own->from & FROM_CODES && !own->rule && !is_all_pairs)
            cost += 8 * (own->is_table ? 2 : scalar_cost(expr));
    }
    for (int i = 1; i < packing->count; i++)
        cost += 3 * PACKED_STEP / packing->streams[i].run / 4 + 1;
    return cost;
}

Decoding decoding_plan(Lowering *lowering, const OperandPacking *packing, evt_type type) {
    Scope *scope = lowering->scope;
    Decoding decoding = {packing, type, exprs_reachable(scope, (ExprList){(const Expr **)&packing->decoder, 1}, false),
                         NEW(scope, Decoded, lowering->exprs.count)};
    for (int i = 0; i < packing->count; i++)
        decoded(&decoding, packing->streams[i].loaded)->from = i ? FROM_RUNS : FROM_CODES;
    for (int i = 0; i < decoding.all.count; i++) {
        const Expr *expr = decoding.all.items[i];
        Decoded *own = decoded(&decoding, expr);
        ExprList operands = {0};
        expr_push_operands(scope, expr, &operands);
        for (int j = 0; j < operands.count; j++)
            own->from |= decoded(&decoding, operands.items[j])->from;
        own->range = expr_is_variable(expr) ? any : range_of(&decoding, expr);
        own->fits = !expr_is_variable(expr) && fits(&decoding, expr);
        if (own->from & FROM_CODES)
            choose_rule(&decoding, expr, own);
        for (int j = 0; own->from == (FROM_CODES | FROM_RUNS) && j < operands.count; j++)
            consider_table(scope, &decoding, operands.items[j]);
    }
    consider_table(scope, &decoding, packing->decoder);
    decoding.cost = count_instructions(scope, &decoding);
    return decoding;
}
