/* From what is known of one sum of products to the interval in which a kernel's result must lie. */
#pragma once

#include "check/interval.h"
#include "check/lines.h"

/* What is known of one line of A or B. Start from zero. */
typedef struct Line {
    double quantum;   // every finite element is a multiple of it
    int64_t terms;    // finite elements that are not zero
    double span;      // the largest ratio of an element to its own lowest bit
    double largest;   // the greatest finite magnitude that the kernel may have; of scales, an infinite one too
    int64_t specials; // elements that may be infinite or NaN
    bool uncertain;   // the operand's transform may give the kernel other values
} Line;

/* `radius` is how far the kernel's value may be from this one. */
static inline void line_add(Line *line, double value, double radius) {
    line->uncertain |= radius != 0;
    line->specials += !isfinite(value + radius);
    if (isfinite(value) && fabs(value) + radius > line->largest)
        line->largest = fabs(value) + radius;
    if (value == 0 || !isfinite(value))
        return;
    double quantum = lowest_bit(value);
    line->quantum = line->terms++ == 0 || quantum < line->quantum ? quantum : line->quantum;
    if (fabs(value) > line->span * quantum)
        line->span = fabs(value) / quantum;
}

static inline void line_add_scale(Line *line, double value, double radius) {
    line_add(line, value, radius);
    line->largest = isinf(value) ? INFINITY : line->largest;
}

void line_merge(Line *line, const Line *other);

/* One element of accum. */
typedef struct Dot {
    Line row, column; // of A and of B; they may hold more than the element's own factors
    Line scales[2];   // of those lines, if the product has any; a missing scale is 1. The sums below are scaled
    double sum;
    double magnitude;       // the sum of the products' nominal magnitudes
    double outer_magnitude; // the same with the radii added to the factors; read only if a line is uncertain
    double excursion;       // about the greatest magnitude of a partial sum, in the order of k
    bool pads_a_special;    // an infinity or a NaN may meet padding, which a kernel multiplies or skips
} Dot;

/* Tensor cores align a denormal as if it were the least normal number, and the low part of a split f32 is denormal
 * long before the whole is. Values below this limit count as twice it, since the bound halves the magnitudes. */
double denormal_limit(const Budget *budget, evt_type operand_type);

static inline double nominal(double magnitude, double limit) {
    return magnitude > 0 && magnitude < limit ? 2 * limit : magnitude;
}

static inline double nominal_magnitude(double value, double limit) {
    return isfinite(value) ? nominal(fabs(value), limit) : 0;
}

/* The parts of the error bound that all elements share. */
typedef struct Summation {
    const Budget *budget;
    double k;
    double parts; // of each product
    bool has_runs;
    double length, steps;       // of one run, or of all k
    double runs;                // results that are added in rounded f32
    double term_unit, sum_unit; // what one cut loses, relative to the largest value in its step
    double exact_range;         // multiples of a quantum are exact below this many
    double least_normal, underflow;
    bool is_scaled;
    double denormal_limit; // the greater of the operands'
    double operand_error;  // the budget's, unless these operands have nothing to lose
} Summation;

Summation summation_of(const Budget *budget, const Product *product, double denormal_limit);

/* What no correct kernel can pass, or what a careful one seldom does: LIKELY_MARGIN times its usual error. */
typedef enum Certainty { BOUND_CERTAIN, BOUND_LIKELY } Certainty;
enum { LIKELY_MARGIN = 3 };

Interval dot_interval(const Summation *summation, const Dot *dot, Certainty certainty);
