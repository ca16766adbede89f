#include "check/statistics.h"

#include "check/deviations.h"

enum { MOST_ELEMENTS = 1 << 16 };

/* Over the elements that can show an error. All but the counts are in the elements' scales. */
typedef struct Totals {
    double count, sharp, squares, reach;
    double upward, outward; // sums of the errors, and of those away from zero
} Totals;

/* A zero that a ReLU made, or an element that a store left alone, would only thin the evidence. */
static bool tells_nothing(const Comparison *comparison, const Deviation *item) {
    const evt_tensor *before = comparison->before;
    if (item->result != item->expected || item->reach > 0)
        return false;
    return item->expected == 0 ||
           (before && before->data != comparison->result->data &&
            number_load(before->type, before->data, tensor_offset(before, item->position)) == item->expected);
}

static Totals add_up(const Comparison *comparison, const Deviations *deviations) {
    Totals totals = {0};
    for (const Deviation *item = deviations->items; item < deviations->items + deviations->count; item++) {
        if (tells_nothing(comparison, item))
            continue;
        double error = scaled_error(item, item->result - item->expected);
        totals.count++;
        totals.sharp += 4 * item->reach < fabs(item->expected);
        totals.squares += error * error;
        totals.reach += item->reach / item->scale;
        totals.upward += error;
        totals.outward += item->expected > 0 ? error : item->expected < 0 ? -error : 0;
    }
    return totals;
}

/* A tensor core's error may be all bias, since it cuts toward zero, but a rounding has none. Chance gives a mean of
 * few elements some too. */
static CheckStatistics statistics_of(Totals totals) {
    const double least_bias = 0.1, standard_errors = 6;
    if (totals.count == 0)
        return (CheckStatistics){0};
    double unit = LIKELY_MARGIN / totals.count, chance = 1 / sqrt(totals.count);
    double error = LIKELY_MARGIN * sqrt(totals.squares / totals.count);
    bool is_outward = fabs(totals.outward) >= fabs(totals.upward);
    return (CheckStatistics){(int64_t)totals.count,
                             error,
                             LIKELY_MARGIN * (1 + 2 * chance),
                             unit * (is_outward ? totals.outward : totals.upward),
                             least_bias + unit * totals.reach / 2 + standard_errors * error * chance,
                             2 * totals.sharp > totals.count,
                             is_outward};
}

static void mark_far_ones(Comparison *comparison, const Deviations *deviations) {
    double worst = 0;
    for (const Deviation *item = deviations->items; item < deviations->items + deviations->count; item++) {
        double error = fabs(item->result - item->expected);
        if (error > item->reach)
            tile_map_mark(&comparison->map, item->position);
        if (error / item->scale > worst) {
            worst = error / item->scale;
            comparison->worst_position = item->position;
        }
    }
}

void statistics_judge(Scope *scope, const Expectation *expectation, Comparison *comparisons, int count) {
    bool is_settled = true;
    for (const Comparison *comparison = comparisons; comparison < comparisons + count; comparison++)
        is_settled &= comparison->output.wrong > 0 || comparison->output.exact == comparison->output.count;
    if (is_settled)
        return;
    Scope *scratch = scope_child(scope);
    Sample sample = expectation->sample;
    sample.count = sample.count > 0 && sample.count < MOST_ELEMENTS ? sample.count : MOST_ELEMENTS;
    const Deviations *deviations = deviations_find(scratch, expectation, sample, comparisons, count);
    for (int i = 0; i < count; i++) {
        CheckOutput *output = &comparisons[i].output;
        if (output->wrong > 0 || output->exact == output->count)
            continue;
        output->statistics = statistics_of(add_up(&comparisons[i], &deviations[i]));
        if (!statistics_pass(&output->statistics))
            mark_far_ones(&comparisons[i], &deviations[i]);
    }
    scope_destroy(scratch);
}
