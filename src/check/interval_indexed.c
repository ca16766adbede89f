/* Intervals through places that may themselves be uncertain. */
#include "check/interval.h"

#include <stdlib.h>

Candidates interval_candidates(evt_type type, const void *element) {
    const Interval *place = element;
    if (type == EVT_I64 && interval_is_exact(place))
        return (Candidates){interval_number(place).whole, interval_number(place).whole};
    if (!interval_is_narrow(place))
        return (Candidates){INT64_MIN, INT64_MAX};
    return (Candidates){(int64_t)place->low, (int64_t)place->high, (int64_t)place->gap_low, (int64_t)place->gap_high};
}

void interval_admit(evt_type type, void *element, const void *other) {
    Interval *own = element;
    const Interval *more = other;
    if (more && interval_is_exact(own) && interval_is_exact(more) &&
        interval_number(own).whole == interval_number(more).whole)
        return;
    if (!more || (type == EVT_I64 && !(interval_is_narrow(own) && interval_is_narrow(more)))) {
        *own = interval_anything(type, own->value);
        return;
    }
    own->allows_nan = fmax(own->allows_nan, more->allows_nan);
    interval_include(own, more->low, interval_has_gap(more) ? more->gap_low : more->high);
    if (interval_has_gap(more))
        interval_include(own, more->gap_high, more->high);
}

/* An element as low or as high as it may be. */
typedef struct Standing {
    double rank;
    int64_t place;
} Standing;

static Standing standing_of(const Interval *line, int64_t place, bool at_best) {
    const Interval *element = &line[place];
    bool is_nan = at_best ? element->allows_nan != 0 : element->low > element->high;
    return (Standing){value_rank(is_nan ? NAN : at_best ? element->high : element->low), place};
}

static int compare_standings(const void *left, const void *right) {
    const Standing *a = left, *b = right;
    return a->rank != b->rank ? (a->rank < b->rank) - (a->rank > b->rank)
                              : (a->place > b->place) - (a->place < b->place);
}

static int64_t count_ahead(const Standing *sorted, int64_t length, Standing own) {
    int64_t low = 0;
    while (low < length) {
        int64_t middle = low + (length - low) / 2;
        if (compare_standings(&sorted[middle], &own) < 0)
            low = middle + 1;
        else
            length = middle;
    }
    return low;
}

/* The nth greatest rises with every element. */
static void bound_value(const Interval *line, Standing worst, Standing best, Interval *result) {
    const Interval *lowest = &line[worst.place], *highest = &line[best.place];
    *result = interval_empty(result->value);
    result->allows_nan = highest->allows_nan;
    if (lowest->low <= lowest->high)
        interval_include(result, lowest->low, highest->allows_nan != 0 ? INFINITY : highest->high);
}

void interval_rank(const Node *node, const void *elements, int64_t length, void *given, void *scratch) {
    _Static_assert(2 * sizeof(Standing) <= RANK_BYTES, "a walk must have room for them");
    const Interval *line = elements;
    Interval *results = given;
    int64_t count = node->shape.extents[node->axis]->value;
    Standing *worst = scratch, *best = worst + length;
    bool is_exact = true, is_wide = false;
    for (int64_t place = 0; place < length; place++) {
        is_exact &= interval_is_exact(&line[place]);
        is_wide |= node->operands[0]->type == EVT_I64 && !interval_is_narrow(&line[place]);
        worst[place] = standing_of(line, place, false);
        best[place] = standing_of(line, place, true);
    }
    for (int64_t i = 0; !is_exact && is_wide && i < count; i++)
        results[i] = interval_anything(node->type, results[i].value);
    if (is_exact || is_wide)
        return;
    qsort(worst, (size_t)length, sizeof *worst, compare_standings);
    qsort(best, (size_t)length, sizeof *best, compare_standings);
    for (int64_t i = 0; node->reducer == REDUCE_MAX && i < count; i++)
        bound_value(line, worst[i], best[i], &results[i]);
    for (int64_t place = 0; node->reducer == REDUCE_ARGMAX && place < length; place++) {
        Standing at_worst = standing_of(line, place, false), at_best = standing_of(line, place, true);
        int64_t last = count_ahead(best, length, at_worst) - (at_best.rank > at_worst.rank);
        for (int64_t i = count_ahead(worst, length, at_best); i <= last && i < count; i++)
            interval_include(&results[i], (double)place, (double)place);
    }
}
