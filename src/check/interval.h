/* The values that a correct kernel may give for one element. Zero has no sign here. */
#pragma once

#include "check/budget.h"
#include "interp/walk.h"

#include <float.h>

/* An element of a walk, so every field is a double that the node's widened type can hold. */
typedef struct Interval {
    double value;             // the interpreter's, which is always allowed
    double low, high;         // low > high if no number is allowed
    double gap_low, gap_high; // numbers strictly between these are not allowed: a choice gives one branch or the other
    double allows_nan;        // 0 or 1
} Interval;

/* An i64's `value` has the bits of its Number. Its ends are that number, rounded, if it is exact. Otherwise they lie
 * within WIDEST_BOUND, where a double holds every integer, or else it allows anything. */
#define WIDEST_BOUND 0x1p52

static inline Number interval_number(const Interval *interval) { return (Number){interval->value}; }

/* Allows nothing yet. */
static inline Interval interval_empty(double value) { return (Interval){value, INFINITY, -INFINITY}; }

static inline void interval_set_exactly(Interval *interval, double value) {
    interval->value = value;
    interval->low = isnan(value) ? INFINITY : value;
    interval->high = isnan(value) ? -INFINITY : value;
    interval->gap_low = interval->gap_high = 0;
    interval->allows_nan = isnan(value) ? 1 : 0;
}

static inline void interval_set_number(Interval *interval, evt_type type, Number number) {
    interval_set_exactly(interval, number_real(type, number));
    interval->value = number.real;
}

static inline bool interval_is_narrow(const Interval *interval) {
    return interval->low >= -WIDEST_BOUND && interval->high <= WIDEST_BOUND;
}

static inline bool interval_has_gap(const Interval *interval) { return interval->gap_low < interval->gap_high; }

static inline bool interval_is_exact(const Interval *interval) {
    return interval->allows_nan != 0 ? interval->low > interval->high : interval->low == interval->high;
}

static inline bool interval_allows(const Interval *interval, double value) {
    if (isnan(value))
        return interval->allows_nan != 0;
    return value >= interval->low && value <= interval->high &&
           !(value > interval->gap_low && value < interval->gap_high);
}

/* Every value of the type. */
Interval interval_anything(evt_type type, double value);

/* Allows these numbers too. Of two gaps, the wider stays. */
void interval_include(Interval *interval, double low, double high);

/* A Domain's candidates, admit and rank. */
Candidates interval_candidates(evt_type type, const void *element);
void interval_admit(evt_type type, void *element, const void *other);
void interval_rank(const Node *node, const void *line, int64_t length, void *results, void *scratch);

/* Orders values as argmax does, with NaN beyond both infinities. */
static inline double value_rank(double value) {
    return isnan(value) ? DBL_MAX : isinf(value) ? copysign(DBL_MAX / 2, value) : value;
}

/* A primitive, and how the kernel may err in it. */
typedef struct IntervalOp {
    Op op;
    evt_type type;       // the result's
    bool takes_integers; // all its operands are integers or bools
    bool squares;        // it multiplies a node by itself
    OpBudget budget;
    evt_type from; // see node_source_type
} IntervalOp;

IntervalOp interval_op_of(const Node *map, const Budget *budget);
void interval_map(const IntervalOp *op, const Interval *const *operands, Interval *result);

/* A Domain's fold, and its finish. For `is_scaled`, see Budget. */
void interval_fold(const Node *node, void *state, const void *elements, int64_t first, int64_t count);
void interval_finish(const Node *node, bool is_scaled, const void *state, int64_t length, void *element);
