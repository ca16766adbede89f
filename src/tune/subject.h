#pragma once

#include "plan/options.h"
#include "tune/key.h"

/* Plans on a DAG of its own, since planning adds to one. Fails if the configuration is impossible. */
const Plan *subject_plan(Scope *scope, const TuningSubject *subject, const Config *config);
