#include "check/deviations.h"

#include <stdlib.h>

typedef struct Collector {
    const Comparison *comparisons;
    Deviations *found;
} Collector;

static void collect(void *context, const WalkChunk *chunk) {
    const Collector *collector = context;
    const Comparison *comparison = &collector->comparisons[chunk->root];
    Deviations *found = &collector->found[chunk->root];
    evt_type type = comparison->node->type;
    Strides strides = strides_of_tensor(comparison->result);
    for (int i = 0; i < chunk->count; i++) {
        const Interval *interval = (const Interval *)chunk->elements + i;
        int64_t position = chunk->first + i, place;
        double expected = number_real(type, interval_number(interval));
        double reach = fmax(interval->high - expected, expected - interval->low);
        if (!isfinite(reach) || !isfinite(expected) || interval->allows_nan != 0)
            continue;
#pragma omp atomic capture
        place = found->count++;
        double result = number_real(comparison->result->type, result_element(comparison->result, &strides, position));
        found->items[place] =
            (Deviation){position, result, expected, reach, fmax(reach, LIKELY_MARGIN * spacing_at(type, expected) / 2)};
    }
}

static int by_position(const void *left, const void *right) {
    int64_t a = ((const Deviation *)left)->position, b = ((const Deviation *)right)->position;
    return (a > b) - (a < b);
}

const Deviation *deviations_at(const Deviations *deviations, int64_t position) {
    return bsearch(&(Deviation){position}, deviations->items, (size_t)deviations->count, sizeof(Deviation),
                   by_position);
}

static int by_value(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

/* An element that is small by cancellation has the error of its large terms, so none is held to a finer scale than the
 * usual one. Elements that agree have no say in that, since they may be zeros or a mask's -1e9. */
static void level_scales(Scope *scope, const Deviations *deviations) {
    double *scales = NEW(scope, double, deviations->count + 1);
    size_t count = 0;
    for (const Deviation *item = deviations->items; item < deviations->items + deviations->count; item++)
        if (item->result != item->expected && item->expected != 0)
            scales[count++] = item->scale;
    qsort(scales, count, sizeof *scales, by_value);
    for (Deviation *item = deviations->items; item < deviations->items + deviations->count; item++)
        item->scale = fmax(item->scale, scales[count / 2]);
}

Deviations *deviations_find(Scope *scope, const Expectation *expectation, Sample sample, const Comparison *comparisons,
                            int count) {
    Collector collector = {comparisons, NEW(scope, Deviations, count)};
    const Node **roots = NEW(scope, const Node *, count);
    for (int i = 0; i < count; i++) {
        roots[i] = comparisons[i].node;
        collector.found[i].items = NEW(scope, Deviation, sample_size(sample, node_count(roots[i])));
    }
    Expectation likely = *expectation;
    likely.certainty = BOUND_LIKELY;
    likely.sample = sample;
    expectation_walk(scope, &likely, roots, count, collect, &collector);
    for (Deviations *found = collector.found; found < collector.found + count; found++) {
        qsort(found->items, (size_t)found->count, sizeof(Deviation), by_position);
        level_scales(scope, found);
    }
    return collector.found;
}
