/* A convolution of very few channels, such as a network's first. A pixel is too narrow to load, so the input, and
 * for fprop the filter, are copied with their channels padded. A whole filter row is taken as one tap: the windows
 * along w are then the pixels, which overlap in memory. */
#pragma once

#include "codegen/product/operands.h"

/* The convolution that the mainloop would see; NULL if this one does not suit. */
const Convolution *stem_fold(Lowering *lowering);

Operand stem_operand(const OperandRequest *request);
