#include "check/verdict.h"

#include <inttypes.h>

/* Enough digits to tell any two f32 or integers apart. */
static const char *number_text(Scope *scope, const CheckElement *element, double offset) {
    long double value = (long double)element->base + offset;
    if (isnan(value))
        return "NaN";
    return scope_printf(scope, value == rintl(value) && fabsl(value) < 1e19 ? "%.0Lf" : "%.9Lg", value);
}

static void append_range(Text *text, const CheckElement *element, double low, double high) {
    text_append(text, number_text(text->scope, element, low));
    if (low < high)
        text_printf(text, " to %s", number_text(text->scope, element, high));
}

static void append_bound(Text *text, const CheckElement *element) {
    bool has_gap = element->gap_low < element->gap_high;
    if (element->low > element->high) {
        text_append(text, "only NaN");
        return;
    }
    text_append(text, element->low == element->high && !element->allows_nan ? "exactly " : "");
    append_range(text, element, element->low, has_gap ? element->gap_low : element->high);
    if (has_gap) {
        text_append(text, ", or ");
        append_range(text, element, element->gap_high, element->high);
    }
    text_append(text, element->allows_nan ? ", or NaN" : "");
}

static void describe_elements(Text *text, const Comparison *comparison, bool worst_is_poison) {
    const CheckOutput *output = &comparison->output;
    const CheckElement *worst = &output->worst;
    text_printf(text, "%s: %" PRId64 " of %" PRId64 " %selements %s wrong\n", output->name, output->wrong,
                output->count, output->count < output->total ? "sampled " : "", output->wrong == 1 ? "is" : "are");
    text_printf(text, "  worst     %s", output->name);
    for (int axis = 0; axis < worst->rank; axis++)
        text_printf(text, "%s%" PRId64 "%s", axis ? ", " : "[", worst->index[axis], axis + 1 == worst->rank ? "]" : "");
    text_printf(text, "\n  result    %s%s\n", number_text(text->scope, worst, worst->result),
                worst_is_poison ? ", which is the poison: it seems never to have been written" : "");
    text_printf(text, "  expected  %s\n  bound     ", number_text(text->scope, worst, worst->expected));
    append_bound(text, worst);
    text_append(text, "\n");
}

static void describe_whole(Text *text, const CheckOutput *output) {
    static const char *const directions[2][2] = {{"downward", "upward"}, {"toward zero", "away from zero"}};
    const CheckStatistics *statistics = &output->statistics;
    text_printf(text, "%s: each element is within its bound, but together they are too far off\n", output->name);
    text_printf(text, "  error     %.2f times a careful f32 kernel's, where %.2f would pass\n", statistics->error,
                statistics->error_limit);
    text_printf(text, "  bias      %.2f times that kernel's error, %s, where %.2f would pass\n", fabs(statistics->bias),
                directions[statistics->is_outward][statistics->bias > 0], statistics->bias_limit);
}

void verdict_describe_wrong(Text *text, const Comparison *comparison, bool worst_is_poison, const char *cause) {
    if (comparison->output.wrong > 0)
        describe_elements(text, comparison, worst_is_poison);
    else
        describe_whole(text, &comparison->output);
    if (cause)
        text_printf(text, "  cause     %s\n", cause);
    tile_map_describe(text, &comparison->map, comparison->worst_position);
}

/* Says neither 0% nor 100% unless it is so. */
static int percent(int64_t part, int64_t whole) {
    int rounded = (int)(100.0 * (double)part / (double)whole + 0.5);
    return part > 0 && rounded == 0 ? 1 : part < whole && rounded == 100 ? 99 : rounded;
}

static void append_outcome(Text *text, const CheckOutput *output) {
    text_printf(text, "%s ", output->name);
    if (output->wrong > 0)
        text_printf(text, "has %" PRId64 " wrong", output->wrong);
    else if (!statistics_pass(&output->statistics))
        text_append(text, "is too far off as a whole");
    else if (output->count == 0)
        text_append(text, "is empty");
    else if (output->exact == output->count)
        text_append(text, "is exact");
    else
        text_printf(text, "is within bounds, %d%% exact", percent(output->exact, output->count));
    if (output->wrong == 0 && output->unchecked > 0)
        text_printf(text, ", %d%% unchecked", percent(output->unchecked, output->count));
    if (output->statistics.count > 0)
        text_printf(text, ", error %.1f", output->statistics.error);
    if (output->count < output->total)
        text_printf(text, ", in a sample of %" PRId64 " of %" PRId64 " with the first and the last", output->count,
                    output->total);
}

const char *verdict_summary(Scope *scope, const CheckResult *result) {
    Text text = {scope};
    for (int i = 0; i < result->runs.count; i++) {
        const CheckRun *run = &result->runs.items[i];
        text_printf(&text, "%-10s seed %-3" PRIu64 " %-6s ", run->fill, run->seed, run->ok ? "ok" : "FAILED");
        for (int j = 0; j < run->outputs.count; j++) {
            text_append(&text, j ? "; " : "");
            append_outcome(&text, &run->outputs.items[j]);
        }
        text_printf(&text, run->reference ? " (%s reference)\n" : "nothing could be compared\n", run->reference);
    }
    return text_string(&text);
}

/* Ordered so that the greatest among the runs is the fairest to report. */
typedef enum Strength { IS_UNCHANGED, MOSTLY_UNCHECKED, NEARLY_ALL_TRIVIAL, IS_FLAT, IS_TELLING } Strength;

static Strength strength_of(const CheckResult *result, const CheckOutput *output) {
    if (output->count == 0) // nothing in it can be wrong
        return IS_TELLING;
    int64_t changed = output->count - output->kept;
    if (changed == 0)
        return IS_UNCHANGED;
    if (2 * output->unchecked > changed)
        return output->statistics.is_sharp ? IS_TELLING : MOSTLY_UNCHECKED;
    bool is_one_given_number = result->runs.count == 1 && output->total == 1;
    if (!is_one_given_number && 1000 * (changed - output->unchecked - output->trivial) < changed)
        return NEARLY_ALL_TRIVIAL;
    return output->flat ? IS_FLAT : IS_TELLING;
}

const char *verdict_weakness(Scope *scope, const CheckResult *result) {
    static const char *const reasons[] = {
        [IS_UNCHANGED] = "no store changes it",
        [MOSTLY_UNCHECKED] = "most of its bounds are too wide to say anything",
        [NEARLY_ALL_TRIVIAL] = "all or nearly all of it is zero, saturated, infinite or NaN",
        [IS_FLAT] = "all its elements are the same",
    };
    Text text = {scope};
    const CheckRun *runs = result->runs.items;
    for (int output = 0; output < runs[0].outputs.count; output++) {
        Strength best = IS_UNCHANGED;
        for (int i = 0; i < result->runs.count; i++) {
            Strength strength = strength_of(result, &runs[i].outputs.items[output]);
            best = strength > best ? strength : best;
        }
        if (best != IS_TELLING)
            text_printf(&text, "This check proved little about %s: %s.\n", runs[0].outputs.items[output].name,
                        reasons[best]);
    }
    return text.length ? text_string(&text) : NULL;
}
