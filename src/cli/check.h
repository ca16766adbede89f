#pragma once

#include "cli/job.h"

/* Checks the job's kernels on its device, or judges the files of --against. Reports the signature, but no result. */
CheckResult job_check(const Job *job, const Device **device);
