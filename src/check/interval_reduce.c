/* Intervals through the reducers, whatever the order in which a kernel combines the elements. */
#include "check/interval.h"

#include "ir/evaluate.h"

#include <float.h>
#include <string.h>

enum { MAX_CANDIDATES = 16 };

typedef struct FloatSum {
    double low, high;          // sums of the finite ends
    double positive, negative; // no partial sum passes these magnitudes
    double quantum;            // every term is a multiple of it; 0 if a term is not known exactly
    int64_t terms;             // that may be other than zero
    bool may_be[2], is[2];     // some term is -inf, +inf
} FloatSum;

/* Positions from `first` to `last` may hold the extreme, with a rank of up to `reach`. */
typedef struct Candidate {
    int64_t first, last;
    double reach;
} Candidate;

typedef struct Contest {
    double floor; // the greatest rank that some element is sure to have
    int count;
    Candidate candidates[MAX_CANDIDATES + 1];
} Contest;

typedef struct Fold {
    Reduction value;
    bool may_be_nan, is_nan;
    bool has_inexact, has_wide; // among i64 elements
    union {
        FloatSum float_sum;
        struct {
            uint64_t low; // wraps
            double width;
        } integer_sum;
        Reduction ends[2]; // of a reducer that is monotonic in every element
        Contest contest;
    };
} Fold;

_Static_assert(sizeof(Fold) <= FOLD_BYTES, "a walk must have room for the state");

static void add_term(FloatSum *sum, const Interval *term) {
    if (term->low > term->high || (term->low == 0 && term->high == 0))
        return;
    sum->may_be[0] |= term->low == -INFINITY;
    sum->may_be[1] |= term->high == INFINITY;
    sum->is[0] |= term->high == -INFINITY;
    sum->is[1] |= term->low == INFINITY;
    if (term->high == -INFINITY || term->low == INFINITY)
        return;
    double low = term->low < -FLT_MAX ? -FLT_MAX : term->low, high = term->high > FLT_MAX ? FLT_MAX : term->high;
    double quantum = low == high ? lowest_bit(low) : 0;
    sum->quantum = sum->terms++ == 0 || quantum < sum->quantum ? quantum : sum->quantum;
    sum->low += low;
    sum->high += high;
    sum->positive += high > 0 ? high : 0;
    sum->negative -= low < 0 ? low : 0;
}

static void finish_float_sum(const FloatSum *sum, bool is_scaled, Interval *result) {
    double peak = fmax(sum->positive, sum->negative), error = 0;
    if (sum->terms > 1 && (is_scaled || peak >= sum->quantum * 0x1p24))
        error = compounded((double)(sum->terms - 1) * (0x1p-24 + 0x1p-52)) * peak; // the second is for our own sums
    if (is_scaled) // each term may be rounded too, as may its distance from a running mean
        error += 0x1p-21 * (sum->positive + sum->negative);
    bool may_fall = sum->may_be[0] || sum->negative + error > FLT_MAX;
    bool may_rise = sum->may_be[1] || sum->positive + error > FLT_MAX;
    if (may_fall && may_rise)
        result->allows_nan = 1;
    if (!sum->is[0] && !sum->is[1])
        interval_include(result, (float)(sum->low - error), (float)(sum->high + error));
    if (may_fall && !sum->is[1])
        interval_include(result, -INFINITY, -INFINITY);
    if (may_rise && !sum->is[0])
        interval_include(result, INFINITY, INFINITY);
}

static double rank_of(Reducer reducer, double value) { return value_rank(reducer == REDUCE_ARGMAX ? value : -value); }

static void merge_nearest_candidates(Contest *contest) {
    Candidate *candidates = contest->candidates;
    int nearest = 0;
    for (int i = 1; i + 1 < contest->count; i++)
        if (candidates[i + 1].first - candidates[i].last < candidates[nearest + 1].first - candidates[nearest].last)
            nearest = i;
    candidates[nearest + 1].first = candidates[nearest].first;
    candidates[nearest + 1].reach = fmax(candidates[nearest].reach, candidates[nearest + 1].reach);
    contest->count--;
    memmove(candidates + nearest, candidates + nearest + 1, sizeof(Candidate) * (size_t)(contest->count - nearest));
}

/* An element may win if it can beat all before it, and equal all after it. */
static void enter_contest(Contest *contest, Reducer reducer, const Interval *element, int64_t position) {
    double worst = reducer == REDUCE_ARGMAX ? element->low : element->high;
    double best = reducer == REDUCE_ARGMAX ? element->high : element->low;
    double sure = rank_of(reducer, element->low > element->high ? NAN : worst);
    double reach = rank_of(reducer, element->allows_nan != 0 ? NAN : best);
    if (position > 0 && reach <= contest->floor)
        return;
    contest->floor = position > 0 ? fmax(contest->floor, sure) : sure;
    int kept = 0;
    for (int i = 0; i < contest->count; i++)
        if (contest->candidates[i].reach >= contest->floor)
            contest->candidates[kept++] = contest->candidates[i];
    contest->candidates[kept] = (Candidate){position, position, reach};
    contest->count = kept + 1;
    if (contest->count > MAX_CANDIDATES)
        merge_nearest_candidates(contest);
}

void interval_fold(const Node *node, void *state, const void *elements, int64_t first, int64_t count) {
    Fold *fold = state;
    for (int64_t i = 0; i < count; i++) {
        const Interval *element = (const Interval *)elements + i;
        reduction_add_number(&fold->value, node, interval_number(element), first + i);
        if (node->operands[0]->type == EVT_I64) {
            fold->has_inexact |= !interval_is_exact(element);
            fold->has_wide |= !interval_is_narrow(element);
            if (fold->has_wide)
                continue;
        }
        fold->may_be_nan |= element->allows_nan != 0;
        fold->is_nan |= element->low > element->high;
        if (reducer_finds_position(node->reducer)) {
            enter_contest(&fold->contest, node->reducer, element, first + i);
        } else if (node->reducer != REDUCE_SUM) {
            reduction_add(&fold->ends[0], node->reducer, node->type, element->low, first + i);
            reduction_add(&fold->ends[1], node->reducer, node->type, element->high, first + i);
        } else if (type_is_float(node->type)) {
            add_term(&fold->float_sum, element);
        } else {
            fold->integer_sum.low += (uint64_t)(int64_t)element->low;
            fold->integer_sum.width += element->high - element->low;
        }
    }
}

/* An online sum may rescale at every element, by a 2-ulp exponential with a rounded multiply and add. The rest is the
 * rounding of the exponents, of the logarithm and of the last addition. */
static double logsumexp_error(const Reduction *end, double result, int64_t length) {
    if (!isfinite(result))
        return 0;
    return (double)length * 3 * 0x1p-23 + (fabs(end->extreme) + fabs(result) + 4 * log((double)length) + 2) * 0x1p-22;
}

static void finish_monotonic(const Fold *fold, const Node *node, int64_t length, Interval *result) {
    double low = reduction_result(&fold->ends[0], node->reducer);
    double high = reduction_result(&fold->ends[1], node->reducer);
    if (node->reducer == REDUCE_LOGSUMEXP) {
        low = (float)(low - logsumexp_error(&fold->ends[0], low, length));
        high = (float)(high + logsumexp_error(&fold->ends[1], high, length));
    }
    interval_include(result, low, high);
}

/* It is the exponential of logsumexp less the maximum, each of which is monotonic. */
static void finish_sumexp(const Fold *fold, int64_t length, Interval *result) {
    const Reduction *low = &fold->ends[0], *high = &fold->ends[1];
    if (!isfinite(low->extreme) || !isfinite(high->extreme)) {
        result->allows_nan = 1;
        if (low->extreme != high->extreme)
            interval_include(result, 0, INFINITY);
        return;
    }
    double spread = exp(high->extreme - low->extreme), error = compounded((3 * (double)length + 8) * 0x1p-23);
    interval_include(result, (float)(fmax(low->total / spread, 1) / (1 + error)),
                     (float)(fmin(high->total * spread, (double)length) * (1 + error)));
}

static void finish_integer_sum(const Fold *fold, evt_type type, Interval *result) {
    int64_t least = (int64_t)fold->integer_sum.low;
    result->low = type == EVT_I32 ? wrap_i32(least) : (double)least;
    result->high = result->low + fold->integer_sum.width;
    if (type == EVT_I32 ? result->high > INT32_MAX : !interval_is_narrow(result))
        *result = interval_anything(type, result->value);
}

void interval_finish(const Node *node, bool is_scaled, const void *state, int64_t length, void *element) {
    const Fold *fold = state;
    Interval *result = element;
    Number value = reduction_number(&fold->value, node);
    *result = fold->has_wide ? interval_anything(node->type, value.real) : interval_empty(value.real);
    if (node->operands[0]->type == EVT_I64 && !fold->has_inexact) {
        interval_set_number(result, node->type, value);
        return;
    }
    if (fold->has_wide)
        return;
    if (reducer_finds_position(node->reducer)) {
        for (int i = 0; i < fold->contest.count; i++) {
            const Candidate *candidate = &fold->contest.candidates[i];
            interval_include(result, wrap_i32(candidate->first), wrap_i32(candidate->last));
        }
        return;
    }
    result->allows_nan = fold->may_be_nan;
    if (fold->is_nan)
        return;
    if (node->reducer == REDUCE_SUMEXP) {
        finish_sumexp(fold, length, result);
    } else if (node->reducer != REDUCE_SUM) {
        finish_monotonic(fold, node, length, result);
    } else if (type_is_float(node->type)) {
        finish_float_sum(&fold->float_sum, is_scaled, result);
    } else {
        finish_integer_sum(fold, node->type, result);
    }
}
