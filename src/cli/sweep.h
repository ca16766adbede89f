/* Many checks of one program: on the rows of --sizes, in each of --configs, or both. */
#pragma once

#include "cli/report.h"
#include "cli/settings.h"

/* False if any results differ. Call it before CUDA or OpenMP has started. */
bool sweep_perform(Scope *scope, const Settings *settings, Report *report);
