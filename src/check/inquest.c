#include "check/inquest.h"

#include "check/suspects.h"
#include "interp/interpret.h"

#include <string.h>

enum { FEWEST_SAMPLES = 64, USUAL_SAMPLES = 1024, MOST_SAMPLES = 16384, WRONG_SAMPLES = 24, MOST_NAMED = 3 };

/* In products, or steps of one element. A suspect that would take more is not tried. */
static const double SAMPLE_WORK = 0x1p19, MOST_WORK = 0x1p24;

/* The share of the misfit that a suspect may leave, and how much more than the best one may that is also named. */
static const double FITS = 0.125, TIES = 1.25;

typedef struct Inquest {
    const Expectation *expectation;
    const Comparison *comparison;
    Sample sample;
    const Deviations *deviations;
    Product product;
    const bool *is_factor;
    double most_work;       // for one suspect
    double accum_reads;     // of one walk
    const Factors *factors; // of the true arguments; NULL if they would take too long
} Inquest;

/* One suspect's walk. */
typedef struct Hearing {
    Domain domain;
    const Inquest *inquest;
    const Factors *factors; // NULL if the sums are the reference's
    double factor;
    evt_type type;
    double *values; // by deviation
} Hearing;

static double sum_length(const Product *product) { return fmax(usual_sum(product), 1); }

Sample inquest_sample(const Expectation *expectation, double wrong_share) {
    Product product = product_of(expectation->dag);
    double count = fmin(fmax(SAMPLE_WORK / sum_length(&product), FEWEST_SAMPLES), USUAL_SAMPLES);
    double most = expectation->sample.count ? (double)expectation->sample.count : MOST_SAMPLES;
    return (Sample){(int64_t)fmin(fmax(count, WRONG_SAMPLES / wrong_share), fmin(most, MOST_SAMPLES))};
}

static void read_sums(const Domain *domain, const int64_t *positions, int count, void *elements) {
    const Hearing *hearing = (const Hearing *)domain;
    const Expectation *expectation = hearing->inquest->expectation;
    for (int i = 0; i < count; i++) {
        Interval reference;
        if (hearing->factors)
            reference.value = lone_dot(&hearing->inquest->product, hearing->factors, positions[i]).sum;
        else
            accum_bounds_read(expectation->accum, positions + i, 1, BOUND_CERTAIN, &reference);
        ((Number *)elements)[i].real =
            product_accum_value(expectation->dag->accum->type, hearing->factor * reference.value);
    }
}

static void keep_values(void *context, const WalkChunk *chunk) {
    const Hearing *hearing = context;
    const Deviations *deviations = hearing->inquest->deviations;
    const Deviation *item = deviations_at(deviations, chunk->first);
    if (item)
        hearing->values[item - deviations->items] = number_real(hearing->type, *(const Number *)chunk->elements);
}

/* The work of evaluating what the program does to its operands; 0 if they are read as they are. */
static double factor_work(const Dag *dag) {
    double work = 0;
    for (int i = ARGUMENT_A; i <= ARGUMENT_B; i++)
        work += dag->accum->operands[i]->kind == NODE_ARGUMENT ? 0 : 8 * (double)node_count(dag->accum->operands[i]);
    return work;
}

static Factors *read_factors(Scope *scope, const Expectation *expectation, const evt_tensor *arguments) {
    Factors *factors = NEW(scope, Factors, 2);
    for (int i = ARGUMENT_A; i <= ARGUMENT_B; i++)
        factors[i] = factors_of(scope, expectation->dag, i, &expectation->budget, &expectation->domain, arguments);
    factors[ARGUMENT_A].sums_only = true;
    return factors;
}

/* What the suspect gives for each deviation, or NULL if that would take too long. */
static double *hear(Scope *scope, const Inquest *inquest, const Suspect *suspect) {
    const Expectation *expectation = inquest->expectation;
    const Dag *dag = expectation->dag;
    evt_tensor *arguments = scope_copy(scope, expectation->arguments, (size_t)dag->arguments.count, sizeof *arguments);
    bool moves_input = suspect->mistake == MISTAKE_STRIDES && !dag->arguments.items[suspect->argument].is_output;
    bool moves_factor = moves_input && inquest->is_factor[dag->arguments.items[suspect->argument].node->id];
    bool sums_again = moves_factor || suspect->mistake == MISTAKE_OPERANDS;
    double each_read = dag->nodes.count + (sums_again || expectation->sample.count ? sum_length(&inquest->product) : 0);
    if (inquest->accum_reads * each_read + (moves_factor ? factor_work(dag) : 0) > inquest->most_work ||
        (sums_again && !inquest->factors))
        return NULL;
    if (moves_input)
        memcpy(arguments[suspect->argument].strides, suspect->strides, sizeof suspect->strides);
    Factors *factors = moves_factor ? read_factors(scope, expectation, arguments)
                       : sums_again ? scope_copy(scope, inquest->factors, 2, sizeof(Factors))
                                    : NULL;
    for (int i = ARGUMENT_A; factors && i <= ARGUMENT_B; i++)
        factors[i].distortion = suspect->distortions[i];
    const Dag *program = suspect_program(scope, dag, suspect);
    const Node *root = program->arguments.items[dag_find_argument(dag, inquest->comparison->result->name)].node;
    Hearing hearing = {number_domain, inquest,
                       factors,       suspect->mistake == MISTAKE_FACTOR ? suspect->factor : 1,
                       root->type,    NEW(scope, double, inquest->deviations->count)};
    hearing.domain.read_accum = read_sums;
    walk_run(scope, &(Walk){program, arguments, &hearing.domain, &root, 1, keep_values, &hearing, inquest->sample});
    return hearing.values;
}

/* The mean distance of `result` from the values. If the suspect `overruns`, NaN stands for whatever lies past a
 * tensor's end. */
static double misfit(const Deviations *deviations, const evt_tensor *result, const double *values, bool overruns) {
    Strides strides = strides_of_tensor(result);
    double total = 0, count = 0;
    for (int64_t i = 0; i < deviations->count; i++) {
        const Deviation *item = &deviations->items[i];
        double value = values ? values[i] : item->expected;
        double given = number_real(result->type, result_element(result, &strides, item->position));
        if (!(overruns && isnan(value)))
            total += given == value || (isnan(given) && isnan(value)) ? 0 : fabs(scaled_error(item, given - value)),
                count++;
    }
    return 8 * count >= (double)deviations->count ? total / count : INFINITY;
}

/* The secant method, on the least squares. */
static const double *fit_factor(Scope *scope, const Inquest *inquest, Suspect *suspect) {
    enum { STEPS = 3 };
    const Deviations *deviations = inquest->deviations;
    suspect->factor = 1.0625;
    const double *values = hear(scope, inquest, suspect);
    for (int step = 0; values && step < STEPS; step++) {
        double along = 0, length = 0;
        for (int64_t i = 0; i < deviations->count; i++) {
            const Deviation *item = &deviations->items[i];
            double moved = (values[i] - item->expected) / item->scale;
            along += moved * (item->result - item->expected) / item->scale;
            length += moved * moved;
        }
        suspect->factor = 1 + (suspect->factor - 1) * along / length;
        values = isfinite(suspect->factor) ? hear(scope, inquest, suspect) : NULL;
    }
    return values;
}

static double try_suspect(Scope *scope, const Inquest *inquest, Suspect *suspect) {
    Scope *scratch = scope_child(scope);
    evt_tensor result = *inquest->comparison->result;
    if (suspect->mistake == MISTAKE_STRIDES && inquest->expectation->dag->arguments.items[suspect->argument].is_output)
        memcpy(result.strides, suspect->strides, sizeof suspect->strides);
    bool has_factor = suspect->mistake == MISTAKE_FACTOR;
    const double *values = has_factor ? fit_factor(scratch, inquest, suspect) : hear(scratch, inquest, suspect);
    double found =
        values ? misfit(inquest->deviations, &result, values, suspect->mistake == MISTAKE_WRONG_AXIS) : INFINITY;
    scope_destroy(scratch);
    if (has_factor)
        suspect->description = fabs(suspect->factor) < 1e-4
                                   ? "its product is zero"
                                   : scope_printf(scope, "its product is %.4g times the right one", suspect->factor);
    return found;
}

/* Suspects of one kind that fit alike mostly differ in nothing that these data show, so the first stands for all. */
static void name_the_best(Text *text, const Suspects *suspects, const double *misfits, double most) {
    unsigned named = 0;
    for (int i = 0, count = 0; i < suspects->count && count < MOST_NAMED; i++) {
        Mistake mistake = suspects->items[i].mistake;
        unsigned kind = 1U << (mistake == MISTAKE_ROUNDS_UP_TO ? MISTAKE_ROUNDS_ONE : mistake);
        if (misfits[i] <= most && !(named & kind))
            text_printf(text, "%s%s", count++ ? "; or " : "", suspects->items[i].description);
        named |= misfits[i] <= most ? kind : 0;
    }
}

const char *inquest_hold(Scope *scope, const Expectation *expectation, const Comparison *comparison, Sample sample,
                         const Deviations *deviations) {
    Scope *own = scope_child(scope);
    const Dag *dag = expectation->dag;
    Inquest inquest = {expectation, comparison, sample, deviations, product_of(dag), dag_find_factors(own, dag),
                       MOST_WORK};
    inquest.product.ends = dag_interpret_ends(own, dag, expectation->arguments);
    inquest.accum_reads =
        (double)(walk_can_sample(own, dag, &comparison->node, 1) ? sample.count : node_count(dag->accum));
    if (factor_work(dag) <= 16 * MOST_WORK) // once for all suspects
        inquest.factors = read_factors(own, expectation, expectation->arguments);
    Suspects suspects = suspects_list(own, dag, expectation->arguments, comparison->result);
    double *misfits = NEW(own, double, suspects.count), best = INFINITY;
    double fitting = FITS * misfit(deviations, comparison->result, NULL, false);
    for (int i = 0; i < suspects.count; i++) {
        misfits[i] = try_suspect(own, &inquest, &suspects.items[i]);
        best = fmin(best, misfits[i]);
        if (best < fitting) // a tie is worth less than a first answer
            inquest.most_work = MOST_WORK / 8;
    }
    Text text = {scope};
    if (best < fitting)
        name_the_best(&text, &suspects, misfits, TIES * best);
    scope_destroy(own);
    return text.length ? text_string(&text) : NULL;
}
