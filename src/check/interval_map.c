/* Intervals through the primitives. Nearly all are monotonic in each operand between a few turning points, so their
 * extremes are found by evaluating them at the ends of the intervals and at the turning points inside. */
#include "check/interval.h"

#include "ir/evaluate.h"

#include <float.h>

enum { MAX_SAMPLES = 10, FEW_INTEGERS = 8 };

/* An interval without a gap. */
typedef struct Range {
    double low, high;
    bool nan;
} Range;

typedef struct Samples {
    double values[MAX_SAMPLES];
    int count;
    bool complete; // the range holds nothing else
} Samples;

static const Range NO_RANGE = {INFINITY, -INFINITY, false};

static bool has_numbers(Range range) { return range.low <= range.high; }
static bool holds(Range range, double value) { return range.low <= value && value <= range.high; }
static bool is_bounded(Range range) { return isfinite(range.low) && isfinite(range.high); }

static void extend(Range *range, Range by) {
    range->low = by.low < range->low ? by.low : range->low;
    range->high = by.high > range->high ? by.high : range->high;
    range->nan |= by.nan;
}

static bool sees_sign_of_zero(Op op) {
    return op == OP_DIVIDE || op == OP_FLOOR_DIVIDE || op == OP_POWER || op == OP_RSQRT;
}

static Samples samples_of(const IntervalOp *op, Range range) {
    // The largest numbers stand in for an infinite end where that gives NaN.
    static const double turning_points[] = {-FLT_MAX, -1, 0, 1, FLT_MAX};
    Samples samples;
    samples.count = 0;
    samples.complete = range.low >= range.high || (op->takes_integers && range.high - range.low < FEW_INTEGERS);
    if (has_numbers(range))
        samples.values[samples.count++] = range.low == 0 ? 0 : range.low;
    if (range.low < range.high && samples.complete) {
        for (int i = 1; i <= range.high - range.low; i++)
            samples.values[samples.count++] = range.low + i;
    } else if (range.low < range.high) {
        samples.values[samples.count++] = range.high == 0 ? 0 : range.high;
        for (int i = 0; i < COUNT_OF(turning_points); i++)
            if (range.low < turning_points[i] && turning_points[i] < range.high)
                samples.values[samples.count++] = turning_points[i];
    }
    if (holds(range, 0) && sees_sign_of_zero(op->op))
        samples.values[samples.count++] = -0.0;
    if (range.nan)
        samples.values[samples.count++] = NAN;
    return samples;
}

static double rounded(evt_type type, double value) {
    return type == EVT_F32 ? (float)value : number_round(type, value);
}

static inline Range with_slack(evt_type type, double exact, double slack) {
    double nearest = rounded(type, exact);
    if (isnan(nearest))
        return (Range){INFINITY, -INFINITY, true};
    if (slack == 0)
        return (Range){nearest, nearest};
    return (Range){rounded(type, exact - slack), rounded(type, exact + slack)};
}

static double slack_of(const IntervalOp *op, double exact) {
    return isfinite(exact) ? op->budget.error.relative * fabs(exact) + op->budget.error.absolute : 0;
}

/* What the kernel may give for these operands. If they are not `complete`, their neighbours are possible too. */
static inline Range results_at(const IntervalOp *op, const double *operands, bool complete) {
    double exact = op_evaluate_unrounded(op->op, op->type, operands), slack = slack_of(op, exact);
    if (slack > 0 && complete && budget_demands_exact(&op->budget, op->op, operands, exact))
        slack = 0;
    else if (op->op == OP_MULTIPLY_ADD && op->budget.foreign)
        slack += slack_of(op, operands[0] * operands[1]); // the product may have been rounded
    if (op->budget.is_scaled && (op->op == OP_ADD || op->op == OP_SUBTRACT) && isfinite(exact))
        slack += slack_of(op, operands[0]) + slack_of(op, operands[1]); // as in x * scale - mean * scale
    return with_slack(op->type, exact, slack);
}

/* The range over all combinations of the samples. If `each` is not NULL, it gets their results one by one. */
static Range sampled_range(const IntervalOp *op, const Samples *samples, Interval *each) {
    Range range = NO_RANGE;
    int arity = op_table[op->op].arity;
    int seconds = arity > 1 && !op->squares ? samples[1].count : 1, thirds = arity > 2 ? samples[2].count : 1;
    for (int i = 0; i < samples[0].count; i++)
        for (int j = 0; j < seconds; j++)
            for (int k = 0; k < thirds; k++) {
                double operands[] = {samples[0].values[i], arity > 1 ? samples[1].values[op->squares ? i : j] : 0,
                                     arity > 2 ? samples[2].values[k] : 0};
                Range results = results_at(op, operands, each != NULL);
                extend(&range, results);
                if (each)
                    interval_include(each, results.low, results.high);
            }
    return range;
}

/* Of sin or cos. Their peaks are pi apart, so a narrower range holds one only if the slope changes its sign. */
static Range peaks_within(const IntervalOp *op, Range x) {
    Range peaks = NO_RANGE;
    bool wide = !(x.high - x.low < 3);
    double first = op->op == OP_SIN ? cos(x.low) : -sin(x.low), last = op->op == OP_SIN ? cos(x.high) : -sin(x.high);
    if (wide || (first >= 0 && last <= 0))
        extend(&peaks, with_slack(op->type, 1, slack_of(op, 1)));
    if (wide || (first <= 0 && last >= 0))
        extend(&peaks, with_slack(op->type, -1, slack_of(op, 1)));
    return peaks;
}

/* A remainder is linear while the quotient stays the same. */
static bool remainder_jumps(const Range *operands, const Samples *samples) {
    if (holds(operands[1], 0) || !is_bounded(operands[0]) || !is_bounded(operands[1]))
        return true;
    Range quotient = sampled_range(&(IntervalOp){OP_FLOOR_DIVIDE, EVT_F32}, samples, NULL);
    return quotient.low != quotient.high || fabs(quotient.low) >= 0x1p23;
}

static bool may_wrap(const IntervalOp *op, const Samples *samples) {
    if (type_is_float(op->type))
        return false;
    if (op->op == OP_FLOOR_DIVIDE)
        return op->type == EVT_I32 && samples[0].values[0] == INT32_MIN;
    double limit = op->type == EVT_I32 ? INT32_MAX : WIDEST_BOUND;
    Range unwrapped = sampled_range(&(IntervalOp){op->op, EVT_F32, .squares = op->squares}, samples, NULL);
    return unwrapped.low < -limit || unwrapped.high >= limit;
}

/* The results that the samples may have missed. */
static Range unsampled_range(const IntervalOp *op, const Range *operands, const Samples *samples) {
    Interval all = interval_anything(op->type, 0);
    Range anything = {all.low, all.high, all.allows_nan != 0}, x = operands[0], y = operands[1];
    if (!has_numbers(x) || (op_table[op->op].arity > 1 && !has_numbers(y)))
        return NO_RANGE;
    switch (op->op) {
    case OP_ADD:
    case OP_SUBTRACT:
    case OP_MULTIPLY:
    case OP_NEGATIVE:
    case OP_ABS:
    case OP_FLOOR_DIVIDE:
        return may_wrap(op, samples) ? anything : NO_RANGE;
    case OP_AND:
    case OP_OR:
    case OP_XOR:
    case OP_LEFT_SHIFT:
        return anything;
    case OP_EQUAL:
    case OP_NOT_EQUAL:
        return x.low <= y.high && y.low <= x.high ? anything : NO_RANGE;
    case OP_REMAINDER:
        return remainder_jumps(operands, samples) ? (Range){fmin(y.low, 0), fmax(y.high, 0)} : NO_RANGE;
    case OP_POWER: // a negative base takes its sign from an integer exponent, and gives NaN for any other
        return y.low < y.high && (x.low < 0 || (x.low == 0 && y.low < 0)) ? anything : NO_RANGE;
    case OP_SIN:
    case OP_COS:
        return peaks_within(op, x);
    default:
        return NO_RANGE;
    }
}

static bool gives_whole_numbers(const IntervalOp *op) {
    return !type_is_float(op->type) || op->op == OP_FLOOR || op->op == OP_CEIL || op->op == OP_ROUND ||
           op->op == OP_SIGN || op->op == OP_FLOOR_DIVIDE;
}

static void include_results(const IntervalOp *op, const Range *operands, Interval *result) {
    Samples samples[MAX_MAP_OPERANDS];
    bool complete = true;
    samples[0].count = 0;
    for (int i = 0; i < op_table[op->op].arity; i++) {
        samples[i] = samples_of(op, operands[i]);
        complete &= samples[i].complete;
    }
    Range range = sampled_range(op, samples, complete ? result : NULL);
    if (!complete) {
        extend(&range, unsampled_range(op, operands, samples));
        bool one_step = range.high - range.low == 1 && gives_whole_numbers(op);
        interval_include(result, range.low, one_step ? range.low : range.high);
        if (one_step)
            interval_include(result, range.high, range.high);
    }
    if (range.nan)
        result->allows_nan = 1;
}

static Range side_of_gap(const Interval *interval, bool upper) {
    Range range = {interval->low, interval->high, interval->allows_nan != 0};
    if (upper)
        range.low = interval->gap_high;
    else if (interval_has_gap(interval))
        range.high = interval->gap_low;
    return range;
}

static void include_each_side(const IntervalOp *op, const Interval *const *operands, Interval *result) {
    int arity = op_table[op->op].arity;
    unsigned with_gaps = 0;
    for (int i = 0; i < arity; i++)
        with_gaps |= (unsigned)interval_has_gap(operands[i]) << i;
    for (unsigned sides = 0; sides <= with_gaps; sides++) {
        if (sides & ~with_gaps || (op->squares && sides != 0 && sides != with_gaps))
            continue;
        Range ranges[MAX_MAP_OPERANDS] = {0};
        for (int i = 0; i < arity; i++)
            ranges[i] = side_of_gap(operands[i], sides >> i & 1);
        include_results(op, ranges, result);
    }
}

/* Operands for the least result and for the greatest. They start as the low ends and the high ones. */
typedef struct Corners {
    double least[MAX_MAP_OPERANDS], greatest[MAX_MAP_OPERANDS];
} Corners;

static void swap_ends_if(bool falls, Corners *corners, int operand) {
    double ends[] = {corners->least[operand], corners->greatest[operand]};
    corners->least[operand] = ends[falls];
    corners->greatest[operand] = ends[!falls];
}

/* The quick way for most elements: finite operands, over which the primitive only rises or only falls in each. */
static bool find_corners(Op op, Corners *corners) {
    bool x_is_negative = corners->greatest[0] < 0, y_is_negative = corners->greatest[1] < 0;
    bool x_keeps_sign = x_is_negative | (corners->least[0] >= 0),
         y_keeps_sign = y_is_negative | (corners->least[1] >= 0);
    switch (op) {
    case OP_ADD:
    case OP_MAXIMUM:
    case OP_MINIMUM:
    case OP_CAST:
    case OP_EXP:
    case OP_ERF:
    case OP_TANH:
    case OP_SIGMOID:
        return true;
    case OP_NEGATIVE:
    case OP_ERFC:
    case OP_SUBTRACT:
        swap_ends_if(true, corners, op == OP_SUBTRACT);
        return true;
    case OP_MULTIPLY:
    case OP_MULTIPLY_ADD:
    case OP_DIVIDE:
        if (op == OP_DIVIDE && corners->least[1] == 0)
            return false;
        swap_ends_if(y_is_negative, corners, 0);
        swap_ends_if(x_is_negative != (op == OP_DIVIDE), corners, 1);
        return x_keeps_sign & y_keeps_sign;
    default:
        return false;
    }
}

static void map_reals(const IntervalOp *op, const Interval *const *operands, Interval *result) {
    double values[MAX_MAP_OPERANDS] = {0};
    Corners corners = {0};
    bool exact = true, plain = type_is_float(op->type) && !op->takes_integers;
    for (int i = 0; i < op_table[op->op].arity; i++) {
        const Interval *operand = operands[i];
        values[i] = operand->value;
        corners.least[i] = operand->low;
        corners.greatest[i] = operand->high;
        exact &= interval_is_exact(operand);
        plain &= isfinite(operand->high - operand->low) && operand->allows_nan == 0 && !interval_has_gap(operand);
    }
    double value = op_evaluate(op->op, op->type, values);
    if (exact && op->budget.error.relative == 0 && !sees_sign_of_zero(op->op)) {
        interval_set_exactly(result, value);
    } else if (plain && find_corners(op->op, &corners)) {
        Range lowest = results_at(op, corners.least, exact);
        *result = (Interval){value, lowest.low, exact ? lowest.high : results_at(op, corners.greatest, false).high};
    } else {
        *result = interval_empty(value);
        include_each_side(op, operands, result);
    }
}

static void map_numbers(const IntervalOp *op, const Interval *const *operands, Interval *result) {
    Number numbers[MAX_MAP_OPERANDS] = {0};
    Interval reals[MAX_MAP_OPERANDS] = {0};
    bool exact = true, narrow = true;
    for (int i = 0; i < op_table[op->op].arity; i++) {
        numbers[i] = interval_number(operands[i]);
        reals[i] = *operands[i];
        reals[i].value = number_real(op->op == OP_WHERE && i == 0 ? EVT_BOOL : op->from, numbers[i]);
        exact &= interval_is_exact(operands[i]);
        narrow &= interval_is_narrow(operands[i]);
    }
    Number value = op_evaluate_numbers(op->op, op->type, op->from, numbers);
    if (exact) {
        interval_set_number(result, op->type, value);
        return;
    }
    if (narrow)
        map_reals(op, (const Interval *[]){&reals[0], &reals[1], &reals[2]}, result);
    if (!narrow || (op->type == EVT_I64 && !interval_is_narrow(result)))
        *result = interval_anything(op->type, 0);
    result->value = value.real;
}

/* A field's number is always exact. Neighbouring words have nothing in common. */
static void map_field(const IntervalOp *op, const Interval *const *operands, Interval *result) {
    Number numbers[] = {interval_number(operands[0]), interval_number(operands[1])};
    Number value = op_evaluate_numbers(OP_FIELD, op->type, op->from, numbers);
    if (interval_is_exact(operands[0]))
        interval_set_number(result, op->type, value);
    else
        *result = interval_anything(op->type, value.real);
}

void interval_map(const IntervalOp *op, const Interval *const *operands, Interval *result) {
    if (op->op == OP_FIELD)
        map_field(op, operands, result);
    else
        (op->type == EVT_I64 || op->from == EVT_I64 ? map_numbers : map_reals)(op, operands, result);
}

IntervalOp interval_op_of(const Node *map, const Budget *budget) {
    IntervalOp op = {map->op, map->type, .takes_integers = true, .budget = budget_of_map(budget, map)};
    for (int i = 0; i < map->operand_count; i++)
        op.takes_integers &= !type_is_float(map->operands[i]->type);
    op.from = node_source_type(map);
    op.squares = map->op == OP_MULTIPLY && map->operands[0] == map->operands[1];
    return op;
}
