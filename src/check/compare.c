#include "check/compare.h"

#include <float.h>

/* A width of only a few flushed denormals. */
#define NEGLIGIBLE (16 * FLT_MIN)

/* The element that comes nearest to breaking its bound, or breaks it furthest. */
typedef struct Worst {
    double share, error;
    int64_t position;
    double result;
    Interval interval;
    int64_t base; // see CheckElement
} Worst;

/* What one thread has seen of one output. */
typedef struct Tally {
    int64_t wrong, wrong_nans, wrong_zeros, exact, unchecked, trivial, kept;
    double least, greatest; // of the expected values that were checked
    Worst worst;
    TileMap map;
} Tally;

typedef struct Comparer {
    const CheckRequest *request;
    bool forgives_nans;
    Comparison *comparisons;
    int threads;
    Tally *tallies; // by output and thread
} Comparer;

static void apply_tolerance(const CheckRequest *request, Interval *interval) {
    double value = interval->value, bound = request->atol + request->rtol * fabs(value);
    interval_set_exactly(interval, value);
    if (isfinite(value))
        interval_include(interval, value - bound, value + bound);
}

/* The error as a share of the bound on its side: over 1 if, and only if, the result is wrong. */
static double share_of_bound(const Interval *interval, double result, bool allowed) {
    double bound = result > interval->value ? interval->high - interval->value : interval->value - interval->low;
    double share = fabs(result - interval->value) / bound;
    if (allowed)
        return share <= 1 ? share : 0; // NaN and infinities use up nothing
    return isnan(share) ? INFINITY : fmax(share, 1 + DBL_EPSILON);
}

/* A total order, so that the choice does not depend on which thread saw what. */
static bool is_worse(const Worst *left, const Worst *right) {
    if (left->share != right->share)
        return left->share > right->share;
    return left->error != right->error ? left->error > right->error : left->position < right->position;
}

static bool is_trivial(evt_type type, double value) {
    const TypeInfo *info = &type_table[type];
    return value == 0 || !isfinite(value) || (type != EVT_BOOL && (value == info->lowest || value == info->highest));
}

static void classify(Tally *tally, evt_type type, const Interval *interval) {
    double value = interval->value, width = interval->high - interval->low;
    if (interval_has_gap(interval) && isfinite(width))
        width -= interval->gap_high - interval->gap_low; // either of two sharp values is still a sharp claim
    bool exact = interval_is_exact(interval), any_bool = type == EVT_BOOL && !exact;
    tally->exact += exact;
    if (!exact && (any_bool || !isfinite(width) || width > fabs(value) / 2 + NEGLIGIBLE)) {
        tally->unchecked++;
        return;
    }
    tally->trivial += is_trivial(type, value);
    tally->least = value < tally->least ? value : tally->least;
    tally->greatest = value > tally->greatest ? value : tally->greatest;
}

/* Where only the result is known, what was stored cannot be told from what was there, so only a blank counts. */
static bool is_kept(const Comparison *comparison, const Interval *interval, Number before) {
    evt_type type = comparison->node->type;
    double held = number_real(type, before);
    if (comparison->before->data == comparison->result->data && !is_trivial(type, held))
        return false;
    return interval_is_exact(interval) && (interval->value == held || (isnan(interval->value) && isnan(held)));
}

static void judge(Tally *tally, const Interval *interval, double result, int64_t position, int64_t base) {
    if (result == interval->value && tally->worst.share >= 0 && position > tally->worst.position)
        return;
    bool allowed = interval_allows(interval, result);
    if (!allowed) {
        tally->wrong++;
        tally->wrong_nans += isnan(result) != 0;
        tally->wrong_zeros += result == 0;
        tile_map_mark(&tally->map, position);
    }
    double error = fabs(result - interval->value);
    Worst candidate = {share_of_bound(interval, result, allowed), error, position, result, *interval, base};
    if (isnan(error))
        candidate.error = allowed ? 0 : INFINITY;
    if (is_worse(&candidate, &tally->worst))
        tally->worst = candidate;
}

static double distance(evt_type type, Number result, int64_t base) {
    return (double)((type == EVT_I64 ? (long double)result.whole : result.real) - (long double)base);
}

static void compare_chunk(void *context, const WalkChunk *chunk) {
    const Comparer *comparer = context;
    const Comparison *comparison = &comparer->comparisons[chunk->root];
    Tally *shared = &comparer->tallies[chunk->root * comparer->threads + chunk->thread], tally = *shared;
    Strides strides = strides_of_tensor(comparison->result);
    const evt_tensor *before = comparison->before;
    Strides in_before = before ? strides_of_tensor(before) : strides;
    evt_type type = comparison->node->type;
    for (int i = 0; i < chunk->count; i++) {
        int64_t position = chunk->first + i;
        Interval interval = ((const Interval *)chunk->elements)[i];
        Number expected = interval_number(&interval), result = result_element(comparison->result, &strides, position);
        interval.value = number_real(type, expected);
        bool keeps = before && is_kept(comparison, &interval,
                                       number_read(type, before->data, strides_offset(&in_before, position)));
        if (comparer->request->has_tolerance)
            apply_tolerance(comparer->request, &interval);
        if (comparer->forgives_nans && interval.allows_nan != 0)
            interval = interval_anything(type, interval.value);
        if (comparison->expected.data)
            number_write(type, comparison->expected.data, position, expected);
        if (keeps)
            tally.kept++, tally.exact++;
        else
            classify(&tally, type, &interval);
        if (type == EVT_I64 && interval_is_exact(&interval) && !interval_is_narrow(&interval))
            judge(&tally, &(Interval){0}, distance(comparison->result->type, result, expected.whole), position,
                  expected.whole);
        else
            judge(&tally, &interval, number_real(comparison->result->type, result), position, 0);
    }
    *shared = tally;
}

static CheckElement element_of(const Worst *worst, const evt_tensor *result) {
    const Interval *interval = &worst->interval;
    CheckElement element = {.rank = result->rank,
                            .result = worst->result,
                            .expected = interval->value,
                            .low = interval->low,
                            .high = interval->high,
                            .gap_low = interval->gap_low,
                            .gap_high = interval->gap_high,
                            .allows_nan = interval->allows_nan != 0,
                            .base = worst->base};
    int64_t position = worst->position;
    for (int axis = result->rank - 1; axis >= 0; axis--) {
        element.index[axis] = position % result->shape[axis];
        position /= result->shape[axis];
    }
    return element;
}

static void sum_up(Comparison *comparison, Sample sample, const Tally *tallies, int count) {
    CheckOutput *output = &comparison->output;
    *output = (CheckOutput){comparison->result->name, sample_size(sample, node_count(comparison->node)),
                            .total = node_count(comparison->node)};
    const Worst *worst = &tallies[0].worst;
    double least = INFINITY, greatest = -INFINITY;
    comparison->wrong_nans = comparison->wrong_zeros = 0;
    for (const Tally *tally = tallies; tally < tallies + count; tally++) {
        output->wrong += tally->wrong;
        comparison->wrong_nans += tally->wrong_nans;
        comparison->wrong_zeros += tally->wrong_zeros;
        output->exact += tally->exact;
        output->unchecked += tally->unchecked;
        output->trivial += tally->trivial;
        output->kept += tally->kept;
        least = fmin(least, tally->least);
        greatest = fmax(greatest, tally->greatest);
        worst = is_worse(&tally->worst, worst) ? &tally->worst : worst;
        tile_map_merge(&comparison->map, &tally->map);
    }
    if (output->count == 0)
        return;
    output->flat = output->count - output->kept > 1 && least >= greatest;
    output->bound_used = worst->share;
    output->worst = element_of(worst, comparison->result);
    comparison->worst_position = worst->position;
}

void compare_outputs(Scope *scope, const Expectation *expectation, const CheckRequest *request, bool forgives_nans,
                     Comparison *comparisons, int count) {
    Scope *scratch = scope_child(scope);
    Comparer comparer = {request, forgives_nans, comparisons, walk_threads(),
                         NEW(scratch, Tally, count * walk_threads())};
    const Node **roots = NEW(scratch, const Node *, count);
    for (int i = 0; i < count; i++) {
        roots[i] = comparisons[i].node;
        for (int thread = 0; thread < comparer.threads; thread++)
            comparer.tallies[i * comparer.threads + thread] =
                (Tally){.least = INFINITY, .greatest = -INFINITY, .worst.share = -1, .map = comparisons[i].map};
    }
    expectation_walk(scratch, expectation, roots, count, compare_chunk, &comparer);
    for (int i = 0; i < count; i++)
        sum_up(&comparisons[i], expectation->sample, comparer.tallies + i * comparer.threads, comparer.threads);
    scope_destroy(scratch);
}
