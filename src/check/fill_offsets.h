/* Test data for the inputs that a ragged product's offsets come from. */
#pragma once

#include "check/fill.h"

/* As fill_argument. False, with nothing written, if the offsets do not follow from that argument. `group_unit` is 0, or
 * as for fill_argument_tamely. */
bool fill_offsets(Scope *scope, const Dag *dag, int argument, const evt_tensor *tensor, Fill fill, uint64_t seed,
                  int group_unit);
