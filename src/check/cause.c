#include "check/cause.h"

#include "check/deviations.h"
#include "check/inquest.h"

enum { FEWEST_WITNESSES = 8 };

static const char GIVES_NAN[] = "it gives NaN, as from an overflow or from reading the poison outside a tensor";

/* What the sampled elements that differ from the interpreter's have in common. */
typedef struct Differences {
    int64_t count, seen; // `seen` counts those that agree too, but for zeros
    int64_t cut;         // one step nearer zero
    double squares, expected_squares, products;
} Differences;

static Differences differences_of(evt_type type, const Deviations *sample) {
    Differences found = {0};
    for (const Deviation *item = sample->items; item < sample->items + sample->count; item++) {
        double error = item->result - item->expected;
        found.count += error != 0;
        found.seen += error != 0 || item->expected != 0;
        found.cut += fabs(item->result) < fabs(item->expected) && fabs(error) <= spacing_at(type, item->expected);
        found.squares += error * error;
        found.expected_squares += item->expected * item->expected;
        found.products += error * item->expected;
    }
    return found;
}

static bool is_at_edges(const Comparison *comparison) {
    return comparison->output.wrong >= FEWEST_WITNESSES && tile_map_is_wrong_at_edges(&comparison->map);
}

static const char *cause_in_places(Scope *scope, const Comparison *comparison, bool worst_is_poison) {
    int64_t wrong = comparison->output.wrong;
    const char *what = wrong == 0                         ? NULL
                       : worst_is_poison                  ? "it leaves elements unwritten"
                       : comparison->wrong_zeros == wrong ? "it leaves elements zero"
                       : comparison->wrong_nans == wrong  ? GIVES_NAN
                                                          : NULL;
    if (!is_at_edges(comparison))
        return what;
    return scope_printf(scope, "%s, and only at the ragged edge, past the last whole tile",
                        what ? what : "it goes wrong");
}

static const char *cause_in_store(Scope *scope, evt_type type, const Differences *found) {
    bool cuts = found->cut >= found->count - found->count / 8 && found->count > found->seen / 8;
    return cuts ? scope_printf(scope, "it truncates to %s, where it should round to nearest", type_name(type)) : NULL;
}

/* A factor leaves nothing but the output's own rounding. */
static const char *cause_in_factor(Scope *scope, const Differences *found) {
    double excess = found->products / found->expected_squares;
    bool fits = found->squares - excess * found->products < found->squares / 16;
    return fits ? scope_printf(scope, "its results are %.4g times the right ones", 1 + excess) : NULL;
}

static const char *cause_in_noise(Scope *scope, evt_type type, const Differences *found) {
    double bits = log2(found->expected_squares / found->squares) / 2;
    if (!type_is_float(type) || found->count < found->seen / 8 || !(bits > 4 && bits < 21))
        return NULL;
    return scope_printf(scope,
                        "its results are right to about %.0f bits, as if it kept partial sums in a narrower type, "
                        "or approximated a function",
                        bits);
}

const char *cause_of_failure(Scope *scope, const Expectation *expectation, const Comparison *comparison,
                             bool worst_is_poison) {
    const char *of_places = cause_in_places(scope, comparison, worst_is_poison);
    if (is_at_edges(comparison))
        return of_places;
    Scope *scratch = scope_child(scope);
    const CheckOutput *output = &comparison->output;
    Sample sample = inquest_sample(expectation, output->wrong ? (double)output->wrong / (double)output->count : 1);
    const Deviations *deviations = deviations_find(scratch, expectation, sample, comparison, 1);
    evt_type type = comparison->node->type;
    Differences found = differences_of(type, deviations);
    const char *cause = NULL;
    if (found.count >= FEWEST_WITNESSES) {
        cause = cause_in_store(scope, type, &found);
        cause = cause ? cause : inquest_hold(scope, expectation, comparison, sample, deviations);
        cause = cause ? cause : of_places;
        cause = cause ? cause : cause_in_factor(scope, &found);
        cause = cause ? cause : cause_in_noise(scope, type, &found);
    }
    scope_destroy(scratch);
    cause = cause ? cause : of_places;
    return cause || !comparison->wrong_nans ? cause : GIVES_NAN;
}
