/* Saves a run for a closer look. */
#pragma once

#include "check/compare.h"

typedef struct Dump {
    const Dag *dag;
    const Plan *plan; // or NULL
    const CheckRun *run;
    const evt_tensor *arguments;   // in host memory; only the inputs are read
    const Comparison *comparisons; // one for each of the run's outputs, with `expected` unless it was sampled
    const char *report;
} Dump;

/* Makes `folder`, and fails if nothing can be written there. */
void dump_require_folder(Scope *scope, const char *folder);

/* Returns the path of a folder inside `folder`, named after the problem, the program and the run. */
const char *dump_write(Scope *scope, const char *folder, const Dump *dump);
