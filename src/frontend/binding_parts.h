/* What binding.c lends to binding_inputs.c and binding_outputs.c. */
#pragma once

#include "frontend/binding.h"

/* The program's own word, else the options', of which the last counts. */
evt_type binder_asked_type(const Binder *binder, const Port *port);

/* What the program, the options or a bound tensor say, in that order; else unset. */
evt_type binder_given_type(const Binder *binder, const Port *port);
evt_type binder_operand_type(const Binder *binder, int operand);

/* The tensor's shape, in extents that are that argument's own. */
Shape binder_symbols(const Binder *binder, const evt_tensor *tensor, int argument);

bool tensor_has_shape(const evt_tensor *tensor, const Shape *shape);
_Noreturn void binder_fail_shape(const Binder *binder, const evt_tensor *tensor, const char *verb, const Shape *shape);

/* Adds an input that has the shape `plain` in the program, and is stored as `packing` says. */
const Node *binder_add_input(const Binder *binder, int number, evt_type type, const Shape *plain, Packing packing);

/* Where tensors of accum's shape are interleaved: whether this one is, given its shape in the program. */
Packing binder_packing_for(const Binder *binder, const Shape *shape);
Shape binder_packed_accum_shape(const Binder *binder, const char *name, Packing packing);
void binder_require_packed_shape(const Binder *binder, const evt_tensor *bound, const Shape *packed);
