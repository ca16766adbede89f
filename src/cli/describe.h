/* The parts of a report that several commands share. */
#pragma once

#include "api/explain.h"
#include "cli/job.h"

/* Every tensor's settled type, shape and order. */
void describe_signature(const Job *job);
json_t *signature_json(const Job *job);

/* The architecture, mainloop and configuration that a plan chose. */
void describe_plan(Report *report, const Plan *plan);

json_t *config_json(Scope *scope, const Config *config);
