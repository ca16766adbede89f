/* The language's rules for the type and shape of each input and output, given what the problem binds. */
#pragma once

#include "frontend/program.h"
#include "frontend/value.h"
#include "ir/repacking.h"

typedef struct Binder {
    Dag *dag;
    const Program *program;
    const Problem *problem;  // in which repacked tensors are described as their originals
    Repackings repackings;   // of those
    const Node *operands[2]; // A and B as the program sees them
    Shape accum_shape;
    bool awaits_product; // the program writes it out, and accum has no shape yet
    evt_type default_type;
    bool has_used_default, is_outdated; // an input took the default type; and a later one then changed that
} Binder;

/* Refuses names that the program lacks, and adds A and B to the DAG unless the program writes its product. After one
 * that is outdated, start again with `defaults_to_f32`. */
Binder binder_create(Dag *dag, const Program *program, const Problem *problem, bool defaults_to_f32);

/* The size that a letter stands for. Fails if the problem lacks it. */
Size binder_letter(const Binder *binder, char letter);

/* The value of input `number`. `declared` may be NULL. Inputs may come in any order, but each once. */
const Node *binder_input(Binder *binder, int number, const Shape *declared);

/* An input that is a product's offsets, and has neither a tensor nor a declared shape. `b` is the second operand, or
 * NULL if that is still to come. */
const Node *binder_offsets(Binder *binder, int number, const Node *b);

/* An input that came before a written product, whose sizes its declaration may use. */
const Node *binder_confirm_input(const Binder *binder, int number, const Shape *declared);

/* The product, in the type that was asked for. */
const Node *binder_accum(Binder *binder, const Node *a, const Node *b, const ProductKeywords *keywords);

/* What an output that is written in part holds before. `declared` may be NULL. */
const Node *binder_contents(const Binder *binder, const Port *port, const Shape *declared);

void binder_output(const Binder *binder, const Port *port, const Value *value);
