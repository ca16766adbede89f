/* Between a configuration, its text, and the options that ask for it. */
#pragma once

#include "plan/plan.h"
#include "tune/key.h"

/* Whether the caller has made any of the choices that a Config holds. */
bool options_set_configuration(const evt_options *options);

/* What is zero in `config` is left to the planner. */
evt_options options_asking_for(evt_options options, const Config *config);

/* Reads what config_options writes. Fails for anything else. */
Config config_parse(Scope *scope, const char *text);

/* Plans on a DAG of its own, since planning adds to one. Fails if the configuration is impossible. */
const Plan *subject_plan(Scope *scope, const TuningSubject *subject, const Config *config);
