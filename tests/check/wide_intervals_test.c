/* Intervals through the primitives that read or give an i64, whose values a double cannot hold. */
#include "check/interval.h"

#include <criterion/criterion.h>

static unsigned seed = 1;
static int pick(int count) { return rand_r(&seed) % count; }

/* A few neighbours, anywhere. Those beyond WIDEST_BOUND can only be exact, or anything. */
static Interval any_i64(int64_t *members) {
    static const int64_t centres[] = {0,
                                      3,
                                      -40,
                                      70,
                                      INT32_MAX,
                                      -((int64_t)1 << 40),
                                      ((int64_t)1 << 52) - 40,
                                      ((int64_t)1 << 53) + 1,
                                      INT64_MIN + 2,
                                      INT64_MAX - 40};
    members[0] = centres[pick(COUNT_OF(centres))];
    members[1] = members[0] + (pick(2) ? pick(30) : 0);
    Interval interval;
    interval_set_number(&interval, EVT_I64, (Number){.whole = members[0]});
    interval.high = (double)members[1];
    return members[0] == members[1] || interval_is_narrow(&interval) ? interval
                                                                     : interval_anything(EVT_I64, interval.value);
}

static void sample(Op primitive, evt_type type) {
    IntervalOp op = {primitive, type, .takes_integers = true, .from = EVT_I64};
    int64_t x[2], y[2];
    Interval operands[] = {any_i64(x), any_i64(y)}, result;
    if (primitive == OP_FIELD)
        interval_set_exactly(&operands[1], pick(64 / type_bits(type)));
    interval_map(&op, (const Interval *[]){operands, operands + 1}, &result);
    for (int trial = 0; trial < 8; trial++) {
        Number numbers[] = {{.whole = x[0] + pick((int)(x[1] - x[0]) + 1)},
                            {.whole = y[0] + pick((int)(y[1] - y[0]) + 1)}};
        if (primitive == OP_FIELD)
            numbers[1] = interval_number(&operands[1]);
        Number got = op_evaluate_numbers(primitive, type, EVT_I64, numbers);
        bool is_allowed = type == EVT_I64 && interval_is_exact(&result)
                              ? got.whole == interval_number(&result).whole
                              : interval_allows(&result, number_real(type, got));
        cr_assert(is_allowed, "%s(%ld, %ld) in %s is outside [%a, %a]", op_table[primitive].name, numbers[0].whole,
                  numbers[1].whole, type_name(type), result.low, result.high);
    }
}

Test(intervals, hold_every_result_on_i64) {
    for (int op = 0; op < OP_COUNT; op++) {
        TypeRule rule = op_table[op].rule;
        for (int trial = 0; trial < 3000 && rule != RULE_FLOAT && rule != RULE_SELECT; trial++)
            sample((Op)op, rule == RULE_TEST ? EVT_BOOL : op_names_its_type(op) ? EVT_F32 + pick(EVT_BOOL) : EVT_I64);
    }
}
