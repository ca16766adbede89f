#pragma once

#include "plan/plan.h"

/* Compiles the plans' distinct sources into the cache, several at once. One that fails is left for whoever loads it. */
void precompile(Scope *scope, const Plan *const *plans, int count, int arch, const evt_tune_options *options);
