#include "check/dot_bounds.h"

#include "ir/evaluate.h"

enum { TF32_BITS = 11 };

/* What follows from a Dot. */
typedef struct Reach {
    bool uncertain;
    double spread;    // how far uncertain operands can move the sum
    double magnitude; // the most that the products' magnitudes add up to
    double peak;      // no partial sum passes it, in any order
    double terms;     // at most this many products are not zero
} Reach;

static double lesser(double left, double right) { return left < right ? left : right; }

void line_merge(Line *line, const Line *other) {
    if (other->terms > 0)
        line->quantum = line->terms > 0 ? lesser(line->quantum, other->quantum) : other->quantum;
    line->terms += other->terms;
    line->specials += other->specials;
    line->span = other->span > line->span ? other->span : line->span;
    line->largest = other->largest > line->largest ? other->largest : line->largest;
    line->uncertain |= other->uncertain;
}

double denormal_limit(const Budget *budget, evt_type operand_type) {
    if (!type_is_float(operand_type))
        return 0;
    return budget->product.split_operands ? 0x1p-112 : type_least_normal(operand_type);
}

static double steps_in(int64_t length, int64_t step) {
    int64_t steps = (length + step - 1) / step;
    return (double)steps;
}

/* Each tap of fprop and dgrad may start a new step and a new run, with zeros after its last channel. A group along
 * k may begin within a step and a run. A scaled block ends both, though another's kernel may scale each product. */
Summation summation_of(const Budget *budget, const Product *product, double denormal_limit) {
    ProductModel model = budget->product;
    if (product->block) {
        model.run_length =
            model.run_length && model.run_length < product->block ? model.run_length : (int)product->block;
        model.step_products = (int)lesser(model.step_products, model.run_length);
    }
    int64_t k = product->k;
    Summation summation = {budget,
                           (double)k,
                           model.split_operands ? 3 : 1,
                           .is_scaled = product->block > 0,
                           denormal_limit,
                           budget->operand_error};
    if (!type_is_float(budget->accumulator) || k == 0)
        return summation;
    int64_t unbroken = line_layout(product, ARGUMENT_A).depth, taps = k / unbroken;
    int breaks = model.breaks + (product->ragged == RAGGED_DEPTH);
    double steps = (double)taps * steps_in(unbroken, model.step_products) + breaks;
    double runs = model.run_length > 0 ? (double)taps * steps_in(unbroken, model.run_length) + breaks : 1;
    double more_slices = model.slices > 1 ? model.slices - 1 : 0;
    summation.has_runs = runs > 1;
    summation.length = runs > 1 ? lesser(model.run_length, summation.k) : summation.k;
    summation.steps = runs > 1 ? lesser(steps_in(model.run_length, model.step_products), steps) : steps + more_slices;
    summation.runs = product->block && budget->foreign ? summation.k : runs + more_slices;
    summation.term_unit = ldexp(1, -model.term_bits);
    summation.sum_unit = ldexp(1, -model.sum_bits);
    summation.exact_range = 2 / fmax(summation.term_unit, summation.sum_unit);
    summation.least_normal = type_least_normal(budget->accumulator);
    summation.underflow = ldexp(summation.least_normal, 1 - type_table[budget->accumulator].fraction_bits);
    return summation;
}

/* Two tf32 parts hold 22 bits, and the product of the low parts is left out. */
static bool splits_exactly(const Dot *dot) {
    double narrow = lesser(dot->row.span, dot->column.span), wide = fmax(dot->row.span, dot->column.span);
    return narrow < (1 << TF32_BITS) && wide < (1 << 2 * TF32_BITS);
}

static bool has_exact_products(const Summation *summation, const Dot *dot) {
    return !dot->row.uncertain && !dot->column.uncertain && summation->operand_error == 0 &&
           (!summation->budget->product.split_operands || splits_exactly(dot));
}

/* Of a scaled product, before the scales. */
static double run_peak(const Summation *summation, const Dot *dot, const Reach *reach) {
    double least = 2 * summation->denormal_limit;
    return lesser(summation->length, reach->terms) * fmax(dot->row.largest, least) * fmax(dot->column.largest, least);
}

static bool has_exact_runs(const Summation *summation, const Dot *dot, const Reach *reach) {
    double quantum = dot->row.quantum * dot->column.quantum;
    bool is_one_product = reach->terms == 1 && !summation->budget->product.split_operands;
    double quanta = is_one_product ? dot->row.span * dot->column.span : run_peak(summation, dot, reach) / quantum;
    return has_exact_products(summation, dot) && quantum >= summation->least_normal && quanta < summation->exact_range;
}

static bool is_exact_when_scaled(const Summation *summation, const Dot *dot, const Reach *reach) {
    double of_scales = dot->scales[0].quantum * dot->scales[1].quantum;
    double quantum = dot->row.quantum * dot->column.quantum * of_scales;
    return has_exact_runs(summation, dot, reach) && lesser(quantum, of_scales) >= summation->least_normal &&
           reach->peak < quantum * 0x1p24;
}

/* Nothing is cut if every product is a multiple of one quantum, and no partial sum is too many of them. */
static bool is_exact(const Summation *summation, const Dot *dot, const Reach *reach) {
    if (reach->magnitude == 0)
        return true;
    if (reach->uncertain || !has_exact_products(summation, dot))
        return false;
    if (summation->is_scaled)
        return is_exact_when_scaled(summation, dot, reach);
    bool is_one_product = reach->terms == 1 && isfinite(dot->sum);
    double quantum = is_one_product ? lowest_bit(dot->sum) : dot->row.quantum * dot->column.quantum;
    return quantum >= summation->least_normal && reach->peak < quantum * summation->exact_range;
}

/* A run's sum is rounded as it is scaled. The scales' product is the reference's own, unless they are uncertain or
 * are applied one by one. What a run lost to underflow is scaled too. */
static double scaling_error(const Summation *summation, const Dot *dot, const Reach *reach) {
    double roundings = summation->budget->foreign || reach->uncertain ? 4 : 1;
    double largest = dot->scales[0].largest * dot->scales[1].largest;
    return compounded(roundings * 0x1p-24) * reach->magnitude +
           summation->parts * reach->terms * summation->underflow * largest;
}

/* Each step cuts its products and the accumulator, then the sum. Zeros lose nothing, nor does a step of only zeros. */
static double summation_error(const Summation *summation, const Dot *dot, const Reach *reach) {
    const Budget *budget = summation->budget;
    double products = summation->parts * lesser(summation->length, reach->terms);
    double steps = summation->parts * lesser(summation->steps, reach->terms);
    double cuts = compounded((products + steps) * summation->term_unit + steps * summation->sum_unit);
    if (summation->is_scaled && has_exact_runs(summation, dot, reach))
        cuts = 0;
    double error =
        cuts * (summation->has_runs ? reach->magnitude : reach->peak); // the runs' peaks add up to the former
    error += summation->is_scaled ? scaling_error(summation, dot, reach) * (1 + cuts) : 0;
    error += compounded((lesser(summation->runs, reach->terms) - 1) * 0x1p-24) * (reach->peak + error);
    double each_product =
        (budget->product.split_operands ? 0x1p-20 : 0) + summation->operand_error + summation->k * 0x1p-52;
    return error + each_product * reach->magnitude + summation->parts * reach->terms * summation->underflow;
}

/* The share of `count` like errors that does not cancel: those of terms of one sign add up, and others walk at random.
 */
static double coherence(double count, double partial, const Reach *reach) {
    return lesser(1, fmax(partial / reach->magnitude, 2 / sqrt(count)));
}

/* A cut loses 0.36 units of the partial sum on average, and that is half the final one. Every step's loss is toward
 * zero; a term's has the term's sign. A careful kernel keeps split f32 out of a tensor core's sum for long. */
static double usual_error(const Summation *summation, const Dot *dot, const Reach *reach) {
    const double mean_loss = 0.2, longest_split_run = 512;
    const Budget *budget = summation->budget;
    double random_walk = reach->magnitude / sqrt(reach->terms); // which also counts denormals as they are aligned
    double partial = fmax(lesser(fmax(fabs(dot->sum), dot->excursion), reach->peak), random_walk);
    double length = lesser(summation->length, reach->terms);
    length = budget->product.split_operands ? lesser(length, longest_split_run) : length;
    double steps = lesser(ceil(summation->steps * length / lesser(summation->length, reach->terms)), length);
    double cuts = steps * summation->sum_unit + length * summation->term_unit * coherence(length, partial, reach);
    double roundings = reach->terms * 0x1p-24 * coherence(reach->terms, partial, reach);
    double of_operands = summation->operand_error / 2 + (budget->product.split_operands ? 0x1p-21 : 0x1p-23);
    double largest_scale = summation->is_scaled ? dot->scales[0].largest * dot->scales[1].largest : 0;
    return (mean_loss * (summation->parts * cuts + roundings) + of_operands) * partial +
           summation->parts * reach->terms * summation->underflow * (1 + largest_scale);
}

static double error_of(const Summation *summation, const Dot *dot, const Reach *reach, Certainty certainty) {
    double of_parts = summation->budget->scales_parts && reach->terms > 1 ? 0x1p-21 * reach->magnitude : 0;
    if (is_exact(summation, dot, reach))
        return of_parts;
    double error = summation_error(summation, dot, reach) + of_parts;
    if (certainty == BOUND_LIKELY)
        error = lesser(error, LIKELY_MARGIN * usual_error(summation, dot, reach));
    return error + reach->spread;
}

static Interval float_interval(const Summation *summation, const Dot *dot, const Reach *reach, Certainty certainty) {
    double value = (float)dot->sum;
    if (summation->is_scaled &&
        !(dot->scales[0].largest * dot->scales[1].largest <= FLT_MAX && 2 * run_peak(summation, dot, reach) <= FLT_MAX))
        return interval_anything(EVT_F32, value); // which infinity, or NaN, depends on how k is divided
    if (isnan(value) && !reach->uncertain)
        return (Interval){value, INFINITY, -INFINITY, .allows_nan = 1};
    double error = error_of(summation, dot, reach, certainty);
    bool may_overflow = !(reach->peak + error <= type_table[summation->budget->accumulator].highest);
    if (may_overflow || (reach->uncertain && !isfinite(value)))
        return interval_anything(EVT_F32, value);
    return (Interval){value, (float)(dot->sum - error), (float)(dot->sum + error), .allows_nan = dot->pads_a_special};
}

static Interval integer_interval(const Dot *dot, const Reach *reach) {
    double value = product_accum_value(EVT_I32, dot->sum);
    if (value - reach->spread >= INT32_MIN && value + reach->spread <= INT32_MAX)
        return (Interval){value, value - reach->spread, value + reach->spread};
    return interval_anything(EVT_I32, value);
}

Interval dot_interval(const Summation *summation, const Dot *dot, Certainty certainty) {
    Reach reach = {.magnitude = dot->magnitude, .terms = lesser((double)dot->row.terms, (double)dot->column.terms)};
    if (dot->row.uncertain || dot->column.uncertain || dot->scales[0].uncertain || dot->scales[1].uncertain)
        reach = (Reach){true, dot->outer_magnitude - dot->magnitude, dot->outer_magnitude, .terms = summation->k};
    // A partial sum lies between the sum of the negative products and that of the positive ones.
    reach.peak = isfinite(dot->sum) ? (reach.magnitude + fabs(dot->sum) + reach.spread) / 2 : reach.magnitude;
    if (summation->budget->product.split_operands)
        reach.peak +=
            reach.magnitude * 0x1p-8; // a high part may be rounded up, and its low part then has the other sign
    return type_is_float(summation->budget->accumulator) ? float_interval(summation, dot, &reach, certainty)
                                                         : integer_interval(dot, &reach);
}
