#pragma once

#include "cli/job.h"

/* Carries out --place and --in-place on arguments whose inputs are loaded. Returns one placement for each. */
const CheckPlacement *job_place_arguments(const Job *job);
