/* The language's arithmetic on the host, beyond op_evaluate. */
#pragma once

#include "ir/dag.h"

static inline double wrap_i32(int64_t value) { return (int32_t)(uint32_t)value; }

/* Of a float type. */
double type_least_normal(evt_type type);

/* op_evaluate before it rounds. */
double op_evaluate_unrounded(Op op, evt_type type, const double *operands);

/* Element `position` of random(seed). */
double random_element(int64_t seed, int64_t position);

/* A reduction under way. Start from zero. */
typedef struct Reduction {
    double total, extreme;
    int64_t whole; // either of those, for i64
    int64_t extreme_position;
} Reduction;

/* Values come in order, from position 0. `type` is the result's. */
void reduction_add(Reduction *reduction, Reducer reducer, evt_type type, double value, int64_t position);

/* Not yet rounded. */
double reduction_result(const Reduction *reduction, Reducer reducer);

/* The same for a NODE_REDUCE whose operand may be an i64. The result is rounded. */
void reduction_add_number(Reduction *reduction, const Node *node, Number value, int64_t position);
Number reduction_number(const Reduction *reduction, const Node *node);
