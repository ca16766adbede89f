#include "check/accum_bounds.h"

#include "ir/evaluate.h"
#include "ir/strides.h"

#include <string.h>

enum { TF32_BITS = 11, COLUMNS_AT_ONCE = 64 };

/* What is known of one row of A or one column of B, apart from its infinities and NaNs. */
typedef struct Line {
    double quantum; // every element is a multiple of it
    int64_t terms;  // elements that are not zero
    double span;    // the largest ratio of an element to its own lowest bit
    bool uncertain; // the operand's transform may give the kernel other values
} Line;

typedef struct Operand {
    const Node *node;
    float *values; // later, the magnitudes
    float *radii;  // how far the kernel's values may be from these. Untouched memory unless `uncertain`
    int uncertain;
    Line *lines;
} Operand;

struct AccumBounds {
    Scope *scope;
    const Dag *dag;
    const Budget *budget;
    const DeviceProduct *on_device;
    Product product;
    Operand operands[2];
    double *sums;
    double *magnitudes;       // sums of the products' magnitudes
    double *outer_magnitudes; // the same, with the radii added to the operands; NULL until an operand is uncertain
};

static float rounded_up(double value) {
    float nearest = (float)value;
    return nearest < value ? nextafterf(nearest, INFINITY) : nearest;
}

static void store_operand(void *context, const WalkChunk *chunk) {
    Operand *operand = &((AccumBounds *)context)->operands[chunk->root];
    for (int i = 0; i < chunk->count; i++) {
        const Interval *element = (const Interval *)chunk->elements + i;
        operand->values[chunk->first + i] = (float)element->value;
        if (interval_is_exact(element))
            continue;
        bool bounded = element->allows_nan == 0 && isfinite(element->high - element->low);
        operand->radii[chunk->first + i] =
            bounded ? rounded_up(fmax(element->value - element->low, element->high - element->value)) : INFINITY;
#pragma omp atomic write
        operand->uncertain = 1;
    }
}

static void add_to_line(Line *line, const Operand *operand, int64_t position) {
    double value = operand->values[position];
    line->uncertain |= operand->uncertain && operand->radii[position] != 0;
    if (value == 0 || !isfinite(value))
        return;
    double quantum = lowest_bit(value);
    line->quantum = line->terms++ == 0 || quantum < line->quantum ? quantum : line->quantum;
    if (fabs(value) > line->span * quantum)
        line->span = fabs(value) / quantum;
}

/* The operand is `matrices` of k rows and `columns`; a row of A is such a matrix with one column. */
static void describe_lines(const Operand *operand, int64_t matrices, int64_t k, int64_t columns) {
    int64_t groups = (columns + COLUMNS_AT_ONCE - 1) / COLUMNS_AT_ONCE;
#pragma omp parallel for if (node_count(operand->node) >= PARALLEL_ELEMENTS)
    for (int64_t task = 0; task < matrices * groups; task++) {
        int64_t matrix = task / groups, first = task % groups * COLUMNS_AT_ONCE;
        int64_t count = columns - first < COLUMNS_AT_ONCE ? columns - first : COLUMNS_AT_ONCE;
        Line *lines = memset(operand->lines + matrix * columns + first, 0, sizeof(Line) * (size_t)count);
        for (int64_t row = 0; row < k; row++)
            for (int64_t i = 0; i < count; i++)
                add_to_line(&lines[i], operand, (matrix * k + row) * columns + first + i);
    }
}

/* Tensor cores align a denormal as if it were the least normal number, and the low part of a split f32 is denormal
 * long before the whole is. Such values count as twice that limit, since the bound halves the magnitudes. */
static double denormal_limit(const AccumBounds *bounds, const Operand *operand) {
    if (!type_is_float(operand->node->type))
        return 0;
    return bounds->budget->product.split_operands ? 0x1p-112 : type_least_normal(operand->node->type);
}

static double nominal(double magnitude, double limit) {
    return magnitude > 0 && magnitude < limit ? 2 * limit : magnitude;
}

static void take_magnitudes(const AccumBounds *bounds, const Operand *operand) {
    double limit = denormal_limit(bounds, operand);
    int64_t count = node_count(operand->node);
#pragma omp parallel for if (count >= PARALLEL_ELEMENTS)
    for (int64_t i = 0; i < count; i++)
        operand->values[i] = isfinite(operand->values[i]) ? (float)nominal(fabsf(operand->values[i]), limit) : 0;
}

static void add_radii(const AccumBounds *bounds, const Operand *operand) {
    double limit = denormal_limit(bounds, operand);
    int64_t count = operand->uncertain ? node_count(operand->node) : 0;
#pragma omp parallel for if (count >= PARALLEL_ELEMENTS)
    for (int64_t i = 0; i < count; i++)
        operand->values[i] = rounded_up(operand->values[i] + nominal(operand->radii[i], limit));
}

static void multiply(const AccumBounds *bounds, double *sums) {
    if (bounds->on_device)
        device_product_compute(bounds->scope, bounds->on_device, &bounds->product, sums);
    else
        product_compute(bounds->scope, &bounds->product, sums);
}

static int64_t batches_of(const Product *product, int64_t batch_step) { return batch_step ? product->batches : 1; }

AccumBounds *accum_bounds_create(Scope *scope, const Dag *dag, const Budget *budget, const Device *device) {
    AccumBounds *bounds = NEW(scope, AccumBounds, 1);
    *bounds = (AccumBounds){scope, dag, budget, .product = product_of(dag->accum)};
    Product *product = &bounds->product;
    int64_t line_counts[] = {batches_of(product, product->a_batch_step) * product->m,
                             batches_of(product, product->b_batch_step) * product->n};
    for (int i = 0; i < 2; i++) {
        const Node *node = dag->accum->operands[i];
        bounds->operands[i] =
            (Operand){node, NEW(scope, float, node_count(node)), .lines = NEW(scope, Line, line_counts[i])};
    }
    product->a = bounds->operands[0].values;
    product->b = bounds->operands[1].values;
    bounds->sums = NEW(scope, double, node_count(dag->accum));
    bounds->magnitudes = NEW(scope, double, node_count(dag->accum));
    if (device && node_count(dag->accum) > 0 && product->k > 0)
        bounds->on_device = device_product_create(scope, device, dag->accum);
    return bounds;
}

void accum_bounds_compute(AccumBounds *bounds, const Domain *intervals, const evt_tensor *arguments) {
    const Node *accum = bounds->dag->accum;
    const Product *product = &bounds->product;
    Operand *a = &bounds->operands[0], *b = &bounds->operands[1];
    if (node_count(accum) == 0)
        return;
    Scope *scratch = scope_child(bounds->scope);
    a->radii = NEW(scratch, float, node_count(a->node));
    b->radii = NEW(scratch, float, node_count(b->node));
    a->uncertain = b->uncertain = 0;
    walk_run(scratch, &(Walk){bounds->dag, arguments, intervals, accum->operands, 2, store_operand, bounds});
    describe_lines(a, batches_of(product, product->a_batch_step) * product->m, product->k, 1);
    describe_lines(b, batches_of(product, product->b_batch_step), product->k, product->n);
    multiply(bounds, bounds->sums);
    take_magnitudes(bounds, a);
    take_magnitudes(bounds, b);
    multiply(bounds, bounds->magnitudes);
    if (a->uncertain || b->uncertain) {
        if (!bounds->outer_magnitudes)
            bounds->outer_magnitudes = NEW(bounds->scope, double, node_count(accum));
        add_radii(bounds, a);
        add_radii(bounds, b);
        multiply(bounds, bounds->outer_magnitudes);
    }
    scope_destroy(scratch);
}

/* One element of accum. */
typedef struct Dot {
    const Line *row, *column;
    bool uncertain;
    double sum;
    double spread;    // how far uncertain operands can move the sum
    double magnitude; // the sum of the products' magnitudes
    double peak;      // no partial sum passes it, in any order
    double terms;     // at most this many products are not zero
} Dot;

static double lesser(double left, double right) { return left < right ? left : right; }

static double steps_in(int64_t length, int64_t step) {
    int64_t steps = (length + step - 1) / step;
    return (double)steps;
}

/* The parts of the error bound that all elements share. */
typedef struct Summation {
    double parts;               // of each product
    double length, steps;       // of one run, or of all k
    double runs;                // results that are added in rounded f32
    double term_unit, sum_unit; // what one cut loses, relative to the largest value in its step
    double exact_range;         // multiples of a quantum are exact below this many
    double least_normal, underflow;
} Summation;

static Summation summation_of(const Budget *budget, int64_t k) {
    const ProductModel *model = &budget->product;
    if (!type_is_float(budget->accumulator) || k == 0)
        return (Summation){0};
    bool has_runs = model->run_length > 0 && model->run_length < k;
    int64_t length = has_runs ? model->run_length : k;
    double more_slices = model->slices > 1 ? model->slices - 1 : 0;
    Summation summation = {.parts = model->split_operands ? 3 : 1, .length = (double)length};
    summation.steps = steps_in(length, model->step_products) + (has_runs ? 0 : more_slices);
    summation.runs = steps_in(k, length) + more_slices;
    summation.term_unit = ldexp(1, -model->term_bits);
    summation.sum_unit = ldexp(1, -model->sum_bits);
    summation.exact_range = 2 / fmax(summation.term_unit, summation.sum_unit);
    summation.least_normal = type_least_normal(budget->accumulator);
    summation.underflow = ldexp(summation.least_normal, 1 - type_table[budget->accumulator].fraction_bits);
    return summation;
}

/* Two tf32 parts hold 22 bits, and the product of the low parts is left out. */
static bool splits_exactly(const Dot *dot) {
    double narrow = lesser(dot->row->span, dot->column->span), wide = fmax(dot->row->span, dot->column->span);
    return narrow < (1 << TF32_BITS) && wide < (1 << 2 * TF32_BITS);
}

/* Nothing is cut if every product is a multiple of one quantum, and no partial sum is too many of them. */
static bool is_exact(const Budget *budget, const Summation *summation, const Dot *dot) {
    if (dot->magnitude == 0)
        return true;
    if (dot->uncertain || budget->operand_error > 0 || (budget->product.split_operands && !splits_exactly(dot)))
        return false;
    bool is_one_product = dot->terms == 1 && isfinite(dot->sum);
    double quantum = is_one_product ? lowest_bit(dot->sum) : dot->row->quantum * dot->column->quantum;
    return quantum >= summation->least_normal && dot->peak < quantum * summation->exact_range;
}

/* Each step cuts its products and the accumulator, then the sum. Zeros lose nothing, nor does a step of only zeros. */
static double summation_error(const Budget *budget, const Summation *summation, const Dot *dot, double k) {
    double products = summation->parts * lesser(summation->length, dot->terms);
    double steps = summation->parts * lesser(summation->steps, dot->terms);
    double cuts = compounded((products + steps) * summation->term_unit + steps * summation->sum_unit);
    double error = cuts * (summation->length < k ? dot->magnitude : dot->peak); // the runs' peaks add up to the former
    error += compounded((lesser(summation->runs, dot->terms) - 1) * 0x1p-24) * (dot->peak + error);
    double each_product = (budget->product.split_operands ? 0x1p-20 : 0) + budget->operand_error + k * 0x1p-52;
    return error + each_product * dot->magnitude + summation->parts * dot->terms * summation->underflow;
}

static Interval float_interval(const Budget *budget, const Summation *summation, const Dot *dot, double k) {
    double value = (float)dot->sum;
    if (isnan(value) && !dot->uncertain)
        return (Interval){value, INFINITY, -INFINITY, .allows_nan = 1};
    double error = is_exact(budget, summation, dot) ? 0 : summation_error(budget, summation, dot, k) + dot->spread;
    bool may_overflow = !(dot->peak + error <= type_table[budget->accumulator].highest);
    if (may_overflow || (dot->uncertain && !isfinite(value)))
        return interval_anything(EVT_F32, value);
    return (Interval){value, (float)(dot->sum - error), (float)(dot->sum + error)};
}

static Interval integer_interval(const Dot *dot) {
    double value = product_accum_value(EVT_I32, dot->sum);
    if (value - dot->spread >= INT32_MIN && value + dot->spread <= INT32_MAX)
        return (Interval){value, value - dot->spread, value + dot->spread};
    return interval_anything(EVT_I32, value);
}

static Dot dot_at(const AccumBounds *bounds, int64_t position) {
    const Product *product = &bounds->product;
    int64_t row = position / product->n, column = position % product->n, batch = row / product->m;
    Dot dot = {&bounds->operands[0].lines[product->a_batch_step ? row : row % product->m],
               &bounds->operands[1].lines[product->b_batch_step ? batch * product->n + column : column],
               .sum = bounds->sums[position], .magnitude = bounds->magnitudes[position]};
    dot.terms = lesser((double)dot.row->terms, (double)dot.column->terms);
    dot.uncertain = dot.row->uncertain || dot.column->uncertain;
    if (dot.uncertain) {
        dot.spread = bounds->outer_magnitudes[position] - dot.magnitude;
        dot.magnitude = bounds->outer_magnitudes[position];
        dot.terms = (double)product->k;
    }
    // A partial sum lies between the sum of the negative products and that of the positive ones.
    dot.peak = isfinite(dot.sum) ? (dot.magnitude + fabs(dot.sum) + dot.spread) / 2 : dot.magnitude;
    if (bounds->budget->product.split_operands)
        dot.peak += dot.magnitude * 0x1p-8; // a high part may be rounded up, and its low part then has the other sign
    return dot;
}

void accum_bounds_read(const AccumBounds *bounds, const int64_t *positions, int count, Interval *intervals) {
    Summation summation = summation_of(bounds->budget, bounds->product.k);
    for (int i = 0; i < count; i++) {
        Dot dot = dot_at(bounds, positions[i]);
        intervals[i] = type_is_float(bounds->dag->accum->type)
                           ? float_interval(bounds->budget, &summation, &dot, (double)bounds->product.k)
                           : integer_interval(&dot);
    }
}
