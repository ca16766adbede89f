/* Soundness, by seeded sampling: whatever members the operands take, the result is a member of the derived interval. */
#include "check/fill_values.h"
#include "check/interval.h"
#include "harness/scoped.h"
#include "ir/evaluate.h"

#include <float.h>

static uint64_t draws;

static int pick(int limit) { return (int)(mix_bits(++draws) % (uint64_t)limit); }
static double fraction(void) { return (double)(mix_bits(++draws) >> 11) * 0x1p-53; }

static double any_number(evt_type type) {
    static const double landmarks[] = {0,     1,   2,      3,       0.5,     M_PI_2,   M_PI,    31,
                                       127.5, 448, 0x1p31, FLT_MAX, FLT_MIN, 0x1p-149, INFINITY};
    double magnitude = pick(2) ? landmarks[pick(COUNT_OF(landmarks))] : ldexp(fraction(), pick(12) - 4);
    return number_round(type, pick(2) ? magnitude : -magnitude);
}

static void include_any_range(Interval *interval, evt_type type) {
    double first = any_number(type), second = first;
    if (pick(3))
        second = pick(2) ? any_number(type) : number_round(type, first + ldexp(fraction(), pick(16) - 12));
    interval_include(interval, fmin(first, second), fmax(first, second));
}

static double any_member(const Interval *interval, evt_type type) {
    for (;;) {
        double candidates[] = {interval->low,
                               interval->high,
                               interval->gap_low,
                               interval->gap_high,
                               any_number(type),
                               interval->low + fraction() * (interval->high - interval->low),
                               type == EVT_F32 ? NAN : 0};
        double member = number_round(type, candidates[pick(COUNT_OF(candidates))]);
        if (interval_allows(interval, member))
            return member == 0 && type == EVT_F32 && pick(2) ? -member : member;
    }
}

static Interval any_interval(evt_type type) {
    Interval interval = interval_empty(0);
    interval.allows_nan = type == EVT_F32 && pick(8) == 0;
    for (int ranges = pick(4) ? 1 : interval.allows_nan != 0 ? 0 : 2; ranges > 0; ranges--)
        include_any_range(&interval, type);
    interval.value = any_member(&interval, type);
    return interval;
}

/* The operands' type, and the result's. */
static evt_type pick_types(Op op, evt_type *result) {
    evt_type operands = pick(2) ? EVT_F32 : EVT_I32;
    switch (op_table[op].rule) {
    case RULE_FLOAT:
        return *result = EVT_F32;
    case RULE_INTEGER:
        return *result = EVT_I32;
    case RULE_BITWISE:
        return *result = pick(2) ? EVT_BOOL : EVT_I32;
    case RULE_TEST:
        *result = EVT_BOOL;
        return operands;
    case RULE_CAST:
    case RULE_FIELD:
        do
            *result = (evt_type)(EVT_F32 + pick(TYPE_COUNT - 1));
        while (*result == EVT_I64); // which wide_intervals_test.c has
        return op == OP_FIELD ? EVT_I32 : operands;
    default:
        return *result = operands;
    }
}

/* A result that errs by as much as is allowed, or not at all. */
static double kernel_result(const IntervalOp *op, const double *operands) {
    double exact = op_evaluate_unrounded(op->op, op->type, operands);
    if (!isfinite(exact) || budget_demands_exact(&op->budget, op->op, operands, exact))
        return op_evaluate(op->op, op->type, operands);
    return number_round(op->type,
                        exact + (pick(3) - 1) * (op->budget.error.relative * fabs(exact) + op->budget.error.absolute));
}

static void sample_map(Op primitive) {
    IntervalOp op = {primitive, .squares = primitive == OP_MULTIPLY && pick(4) == 0, .budget.form = (MathForm)pick(3)};
    evt_type type = pick_types(primitive, &op.type), types[] = {primitive == OP_WHERE ? EVT_BOOL : type, type, type};
    op.takes_integers = type != EVT_F32;
    op.budget.error = op.type == EVT_F32 ? op_error(primitive, op.budget.form) : (OpError){0};
    Interval x = any_interval(types[0]), y = op.squares ? x : any_interval(type), z = any_interval(type);
    if (primitive == OP_FIELD)
        interval_set_exactly(&y, pick(32 / type_bits(op.type)));
    Interval result;
    interval_map(&op, (const Interval *[]){&x, &y, &z}, &result);
    for (int sample = 0; sample < 24; sample++) {
        double first = any_member(&x, types[0]);
        double operands[] = {first, op.squares ? first : any_member(&y, type), any_member(&z, type)};
        double got = sample ? kernel_result(&op, operands) : result.value;
        if (!interval_allows(&result, got))
            cr_assert_fail("%s(%a, %a, %a) in %s is %a, outside [%a, %a], from [%a, %a] and [%a, %a]",
                           op_table[primitive].name, operands[0], operands[1], operands[2], type_name(op.type), got,
                           result.low, result.high, x.low, x.high, y.low, y.high);
    }
}

Test(intervals, hold_every_result_of_every_primitive) {
    for (int op = 0; op < OP_COUNT; op++)
        for (int trial = 0; trial < 4000; trial++)
            sample_map((Op)op);
}

enum { LONGEST = 40 };

/* Sums in f32, in a random tree. */
static double kernel_reduction(const Node *node, double *values, int count) {
    if (node->reducer == REDUCE_SUM) {
        for (; count > 1; count--) {
            int other = pick(count - 1);
            values[other] = op_evaluate(OP_ADD, node->type, (double[]){values[other], values[count - 1]});
        }
        return values[0];
    }
    Reduction reduction = {0};
    for (int i = 0; i < count; i++)
        reduction_add(&reduction, node->reducer, node->type, values[i], i);
    return number_round(node->type, reduction_result(&reduction, node->reducer));
}

static Interval reduce(const Node *node, const Interval *elements, int count) {
    double state[FOLD_BYTES / sizeof(double)] = {0};
    Interval result;
    interval_fold(node, state, elements, 0, count / 2);
    interval_fold(node, state, elements + count / 2, count / 2, count - count / 2);
    interval_finish(node, false, state, count, &result);
    return result;
}

static void sample_reduction(Reducer reducer) {
    evt_type type = reducer_sums_exponentials(reducer) || pick(3) ? EVT_F32 : EVT_I32;
    const Node *operand = &(Node){.type = type};
    Node node = {.type = reducer_finds_position(reducer) ? EVT_I32 : type, .operands = &operand, .reducer = reducer};
    int count = 1 + pick(pick(2) ? 4 : LONGEST), style = pick(3);
    Interval elements[LONGEST];
    for (int i = 0; i < count; i++) {
        double value = number_round(type, 4 * fraction() - 1);
        Interval overlapping = {value, value, number_round(type, value + 4)};
        elements[i] = style == 0 ? any_interval(type) : style == 1 ? (Interval){value, value, value} : overlapping;
    }
    Interval result = reduce(&node, elements, count);
    for (int sample = 0; sample < 16; sample++) {
        double values[LONGEST] = {0};
        for (int i = 0; i < count; i++)
            values[i] = any_member(&elements[i], type);
        double got = sample ? kernel_reduction(&node, values, count) : result.value;
        if (!interval_allows(&result, got))
            cr_assert_fail("%s of %d %s is %a, outside [%a, %a]", reducer_names[reducer], count, type_name(type), got,
                           result.low, result.high);
    }
}

Test(intervals, hold_every_result_of_every_reducer) {
    for (int reducer = 0; reducer < REDUCER_COUNT; reducer++)
        for (int trial = 0; trial < 3000; trial++)
            sample_reduction((Reducer)reducer);
}

// clang-format off
#define EXACTLY(value) {value, value, value}
#define BETWEEN(low, high) {low, low, high}
// clang-format on

Test(intervals, take_either_side_only_where_they_straddle_a_step) {
    static const struct {
        Op op;
        evt_type type;
        Interval operands[3];
        double allowed[2], refused;
    } cases[] = {
        {OP_CAST, EVT_BF16, {BETWEEN(257.25, 257.5)}, {258, 258}, 256},
        {OP_CAST, EVT_BF16, {BETWEEN(256.75, 257.25)}, {256, 258}, 260},
        {OP_LESS, EVT_BOOL, {BETWEEN(1, 2), EXACTLY(3)}, {1, 1}, 0},
        {OP_LESS, EVT_BOOL, {BETWEEN(1, 2), EXACTLY(1.5)}, {0, 1}, 2},
        {OP_FLOOR, EVT_F32, {BETWEEN(2.9, 3.1)}, {2, 3}, 2.5},
        {OP_WHERE, EVT_F32, {{0, 0, 1, 0, 1}, BETWEEN(5, 6), EXACTLY(0)}, {0, 5.5}, 3},
        {OP_ADD, EVT_F32, {{0, 0, 6, 0, 5}, EXACTLY(1)}, {1, 7}, 4},
        {OP_MAXIMUM, EVT_F32, {BETWEEN(-1, 1), EXACTLY(0)}, {0, 1}, NAN},
        {OP_DIVIDE, EVT_F32, {EXACTLY(1), BETWEEN(-1, 1)}, {-INFINITY, INFINITY}, NAN},
        {OP_SQRT, EVT_F32, {BETWEEN(-1, 4)}, {NAN, 2}, -0.5},
        {OP_REMAINDER, EVT_F32, {BETWEEN(4.25, 4.5), EXACTLY(2)}, {0.25, 0.5}, 1},
    };
    for (int row = 0; row < COUNT_OF(cases); row++) {
        const Interval *x = cases[row].operands;
        Interval result;
        interval_map(&(IntervalOp){cases[row].op, cases[row].type}, (const Interval *[]){x, x + 1, x + 2}, &result);
        cr_expect(interval_allows(&result, cases[row].allowed[0]), "row %d", row);
        cr_expect(interval_allows(&result, cases[row].allowed[1]), "row %d", row);
        cr_expect_not(interval_allows(&result, cases[row].refused), "row %d", row);
    }
}

Test(intervals, of_reductions_are_no_wider_than_they_must_be) {
    static const struct {
        Reducer reducer;
        Interval elements[3];
        double allowed[2], refused;
    } cases[] = {
        {REDUCE_ARGMAX, {EXACTLY(5), EXACTLY(5), EXACTLY(1)}, {0, 0}, 1},
        {REDUCE_ARGMAX, {BETWEEN(4, 6), EXACTLY(1), BETWEEN(5, 7)}, {0, 2}, 1},
        {REDUCE_ARGMIN, {BETWEEN(4, 6), EXACTLY(1), BETWEEN(1, 7)}, {1, 1}, 2},
        {REDUCE_SUM, {EXACTLY(0x1p23), EXACTLY(1), EXACTLY(2)}, {0x1p23 + 3, 0x1p23 + 3}, 0x1p23 + 2},
        {REDUCE_SUM, {EXACTLY(0x1p24), EXACTLY(1), EXACTLY(1)}, {0x1p24, 0x1p24 + 2}, 0x1p24 + 8},
        {REDUCE_SUM, {EXACTLY(INFINITY), EXACTLY(1), EXACTLY(2)}, {INFINITY, INFINITY}, NAN},
        {REDUCE_MAX, {BETWEEN(1, 4), BETWEEN(2, 3), EXACTLY(0)}, {2, 4}, 1.5},
        {REDUCE_LOGSUMEXP, {EXACTLY(0), EXACTLY(0), EXACTLY(-INFINITY)}, {M_LN2, M_LN2 + 1e-6}, M_LN2 + 1e-5},
    };
    for (int row = 0; row < COUNT_OF(cases); row++) {
        const Node *operand = &(Node){.type = EVT_F32};
        Node node = {.type = reducer_finds_position(cases[row].reducer) ? EVT_I32 : EVT_F32,
                     .operands = &operand,
                     .reducer = cases[row].reducer};
        Interval result = reduce(&node, cases[row].elements, 3);
        cr_expect(interval_allows(&result, cases[row].allowed[0]), "row %d", row);
        cr_expect(interval_allows(&result, cases[row].allowed[1]), "row %d", row);
        cr_expect_not(interval_allows(&result, cases[row].refused), "row %d", row);
    }
}
