/* What can be said of a node's values without knowing its inputs. */
#pragma once

#include "ir/dag.h"

/* Whether a cast to `type` is sure to change none of its values. A change of sign counts as safe, although it clips the
 * least value of an integer type. */
bool node_suits_type(const Dag *dag, const Node *node, evt_type type);
