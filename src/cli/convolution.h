/* From a command line's options and files to the shapes and options of its convolution. */
#pragma once

#include "cli/job.h"
#include "ir/convolution.h"

/* Shapes are channels last, even with --interleave. */
typedef struct ConvProblem {
    evt_convolution options;
    Extents shapes[CONV_ACCUM + 1]; // of A, B and accum
} ConvProblem;

/* Refuses options that belong to the other kind of problem. */
void settings_require_one_problem(Scope *scope, const Settings *settings);

/* `files` has the shapes of A and B where --in gives them, else NULL. */
ConvProblem conv_problem_settle(const Job *job, const Extents *const files[2], MissingProblem missing);

/* The tensor as it lies in memory: dense and interleaved if the problem is so and it is A, B or of accum's shape.
 * `place` is ARGUMENT_A, ARGUMENT_B or, for any other tensor, CONV_ACCUM. */
evt_tensor conv_problem_store(Scope *scope, const ConvProblem *problem, int place, const evt_tensor *plain);
