/* Reverse-mode differentiation. The result is a few programs in the language, which run like any other. */
#pragma once

#include "ir/problem.h"

/* A tensor that passes from one program to another is known by a number. */
enum { NO_TENSOR = -1 };
typedef LIST(int) TensorNumbers;

typedef struct StepInput {
    const char *name;
    int tensor;
} StepInput;

/* An input of the shape (size, 0), which only tells a step that size. */
typedef struct StepSize {
    const char *name;
    Size size;
} StepSize;

typedef enum StepKind {
    STEP_OF_A = ARGUMENT_A, // the product that gives A's gradient, and what A's transform makes of it
    STEP_OF_B = ARGUMENT_B,
    STEP_OF_EPILOGUE, // a GEMM with k = 0, whose accum has the shape Gradient.tiled
    STEP_KINDS
} StepKind;

typedef struct GradientStep {
    StepKind kind;
    const char *text;
    int accum_gradient, other_operand; // what a product multiplies
    bool is_transposed;                // it gives the transpose, which suits how the gradient is stored
    bool joins_batches;                // the factors' batches count as more rows
    bool is_written;                   // its program computes the other operand, from the input that stands in for it
    LIST(StepInput) inputs;
    LIST(StepSize) sizes;
    TensorNumbers outputs;
} GradientStep;

typedef struct Gradient {
    const char *forward;       // the program with further outputs for the steps to read; NULL if they need none
    TensorNumbers values;      // for each of its arguments
    TensorNumbers gradients;   // for each argument of the DAG: given for an output, found for an input, or NO_TENSOR
    TensorNumbers contents;    // for each argument: the gradient of what a stored output held before, or NO_TENSOR
    const bool *is_transposed; // by argument: its gradient comes out with its last two axes exchanged
    LIST(GradientStep) steps;  // in order
    Shape tiled;
} Gradient;

/* A gradient has its tensor's type. One of these has no sign, and the other no room. */
static inline bool type_holds_gradient(evt_type type) {
    return type_is_float(type) && type != EVT_E8M0 && type != EVT_E2M1;
}

/* `dag` is built from frontend_with_rules, and gains nodes and guards. `involved` says for each argument whether its
 * gradient is wanted or, for an output, given. `forward` and `values` do not depend on which are given.
 * `wants_contents` says likewise for the earlier contents of stored outputs. */
Gradient dag_gradient(Dag *dag, const Problem *problem, const bool *involved, const bool *wants_contents);

/* For the front end. A placeholder is a leaf that equals no other. A mark has its operand's value. */
const Node *dag_placeholder(Dag *dag, evt_type type, const Shape *shape);
const Node *dag_mark_rough(Dag *dag, const Node *value); // whoever reads the mark can bear it rounded to 16 bits
const Node *dag_mark_detached(Dag *dag, const Node *value);
const Node *dag_mark_rule(Dag *dag, const Node *result, OwnRule rule);
