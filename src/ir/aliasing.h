#pragma once

#include "ir/dag.h"

/* Whether the output is the very same view as the input. Without data, it is not. */
bool is_in_place(const Dag *dag, const evt_tensor *arguments, int output, int input);

/* Refuses an output that is in place over an input which it reads at other elements than the one being written. */
void dag_check_in_place(Scope *scope, const Dag *dag, const evt_tensor *arguments);
