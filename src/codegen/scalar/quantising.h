/* An operand that the program quantises: it and its scales follow from one reduction along rows. One kernel of rows
 * stores both, and the mainloop reads them there, through whatever views and gather the program adds. */
#pragma once

#include "codegen/scalar/pull.h"

/* Gives the operand's values a Residence, if it is such. */
Quantising quantising_find(Lowering *lowering, int operand);

/* NULL unless the node is those values. */
const Quantising *quantising_of(const Lowering *lowering, const Node *node);

/* An element of the operand's scales, for kernels that run after all those that fill residences. */
const Expr *pull_scale(Lowering *lowering, int operand, const Tuple *at);
