/* Computes a sample of an output as each suspect would, to find the one that gives the kernel's results. */
#pragma once

#include "check/deviations.h"

/* As many elements as there is time to sum again for each suspect, or more if it takes more to meet some wrong ones. */
Sample inquest_sample(const Expectation *expectation, double wrong_share);

/* `deviations` are of that sample. Describes the suspects that fit best, or gives NULL if none fits far better than the
 * program itself. */
const char *inquest_hold(Scope *scope, const Expectation *expectation, const Comparison *comparison, Sample sample,
                         const Deviations *deviations);
