/* What a check tells its reader. */
#pragma once

#include "check/compare.h"

/* Of an output that failed either test: what is wrong, its `cause` unless that is NULL, and the map. */
void verdict_describe_wrong(Text *text, const Comparison *comparison, bool worst_is_poison, const char *cause);

/* A line for each run. */
const char *verdict_summary(Scope *scope, const CheckResult *result);

/* NULL if, for each output, some run made a sharp claim about varied values. */
const char *verdict_weakness(Scope *scope, const CheckResult *result);
