/* The interval of every element of every output. */
#pragma once

#include "check/accum_bounds.h"

typedef struct Expectation {
    Domain domain;
    const Dag *dag;
    Budget budget;
    AccumBounds *accum;
    const evt_tensor *arguments;
    Sample sample;
    Certainty certainty; // of accum's bounds; a copy may have another, and another sample
} Expectation;

/* `device` computes the reference product; if it is NULL, the host does. */
Expectation *expectation_create(Scope *scope, const Dag *dag, Budget budget, const Device *device, Sample sample);

/* Multiplies the operands of these arguments, which are in host memory and must stay as they are. */
void expectation_prepare(Expectation *expectation, const evt_tensor *arguments);

/* Hands chunks of Interval to `consume`. The roots are nodes of the DAG. */
void expectation_walk(Scope *scope, const Expectation *expectation, const Node *const *roots, int root_count,
                      void (*consume)(void *context, const WalkChunk *chunk), void *context);
