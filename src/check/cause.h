/* Why someone else's kernel is wrong, where its results show that. */
#pragma once

#include "check/compare.h"

/* For an output that failed either test: a sentence without its full stop, or NULL. */
const char *cause_of_failure(Scope *scope, const Expectation *expectation, const Comparison *comparison,
                             bool worst_is_poison);
