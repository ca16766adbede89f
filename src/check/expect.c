#include "check/expect.h"

_Static_assert(sizeof(Interval) <= MAX_ELEMENT_WIDTH * sizeof(double), "a walk must have room for an interval");

static void lift_intervals(evt_type type, const Number *values, const void *seed, int count, void *elements) {
    bool known = !seed || interval_is_exact(seed);
    Interval *intervals = elements;
    for (int i = 0; i < count; i++) {
        if (known)
            interval_set_number(&intervals[i], type, values[i]);
        else
            intervals[i] = (Interval){values[i].real, 0, 1}; // any random number
    }
}

static void read_accum(const Domain *domain, const int64_t *positions, int count, void *elements) {
    const Expectation *expectation = (const Expectation *)domain;
    accum_bounds_read(expectation->accum, positions, count, expectation->certainty, elements);
}

static void map_intervals(const Domain *domain, const Node *node, const void *const *operands, int count,
                          void *elements) {
    IntervalOp op = interval_op_of(node, &((const Expectation *)domain)->budget);
    for (int i = 0; i < count; i++) {
        const Interval *intervals[MAX_MAP_OPERANDS];
        for (int operand = 0; operand < node->operand_count; operand++)
            intervals[operand] = (const Interval *)operands[operand] + i;
        interval_map(&op, intervals, (Interval *)elements + i);
    }
}

static void finish_interval(const Domain *domain, const Node *node, const void *state, int64_t length, void *element) {
    interval_finish(node, budget_is_scaled(&((const Expectation *)domain)->budget, node), state, length, element);
}

Expectation *expectation_create(Scope *scope, const Dag *dag, Budget budget, const Device *device, Sample sample) {
    Expectation *expectation = NEW(scope, Expectation, 1);
    expectation->domain = (Domain){sizeof(Interval) / sizeof(double),
                                   lift_intervals,
                                   read_accum,
                                   map_intervals,
                                   interval_fold,
                                   finish_interval,
                                   interval_candidates,
                                   interval_admit,
                                   interval_rank};
    expectation->dag = dag;
    expectation->budget = budget;
    expectation->accum = accum_bounds_create(scope, dag, &expectation->budget, device, sample.count > 0);
    expectation->sample = sample;
    return expectation;
}

void expectation_prepare(Expectation *expectation, const evt_tensor *arguments) {
    expectation->arguments = arguments;
    expectation->sample.seed++; // each run looks at other elements
    accum_bounds_compute(expectation->accum, &expectation->domain, arguments);
}

void expectation_walk(Scope *scope, const Expectation *expectation, const Node *const *roots, int root_count,
                      void (*consume)(void *context, const WalkChunk *chunk), void *context) {
    walk_run(scope, &(Walk){expectation->dag, expectation->arguments, &expectation->domain, roots, root_count, consume,
                            context, expectation->sample});
}
