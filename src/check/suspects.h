/* The mistakes that kernels often make, each as a change to the program or to how it reads its data. */
#pragma once

#include "check/lone_dot.h"

typedef enum Mistake {
    MISTAKE_OPERANDS,     // they are read with `distortions`
    MISTAKE_FACTOR,       // accum is multiplied by `factor`, which is yet to be found
    MISTAKE_STRIDES,      // `argument` is read, or written, with `strides`
    MISTAKE_ROUNDS_ONE,   // `node` is rounded to `type`
    MISTAKE_ROUNDS_UP_TO, // so is each step from accum to it
    MISTAKE_SKIPS,        // `earlier` stands in for `node`
    MISTAKE_WRONG_AXIS,   // the vector `earlier`, an operand of `node`, lies along the other of the last two axes
} Mistake;

typedef struct Suspect {
    Mistake mistake;
    const char *description; // "it ignores 'bias'"
    Distortion distortions[2];
    double factor;
    int argument;
    int64_t strides[EVT_MAX_RANK];
    const Node *node, *earlier;
    evt_type type;
} Suspect;

typedef LIST(Suspect) Suspects;

/* Those that this program and these arguments leave room for, the simplest first. `result` is the output to explain. */
Suspects suspects_list(Scope *scope, const Dag *dag, const evt_tensor *arguments, const evt_tensor *result);

/* The program as the suspect has it, with the same arguments and the same product. */
const Dag *suspect_program(Scope *scope, const Dag *dag, const Suspect *suspect);

/* By id: whether the product reads the node. */
const bool *dag_find_factors(Scope *scope, const Dag *dag);
