/* The second test. An interval allows the worst that any order of summation can do to one element, which grows with k
 * to hide real faults. No kernel does its worst everywhere, so each output is also judged as a whole. */
#pragma once

#include "check/compare.h"

/* Sets the statistics of each comparison's output, after compare_outputs. Where they fail, the map gets the elements
 * that are far off. */
void statistics_judge(Scope *scope, const Expectation *expectation, Comparison *comparisons, int count);
