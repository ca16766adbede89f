/* Weights that are packed into words, and a product's scales. */
#pragma once

#include "fuzz/wanted.h"

/* Declares B, of the case's type for it, and returns what it decodes to, in A's type. */
const char *author_packed(Author *author, const Wanted *wanted, int k_axis);

/* Declares the scales of operands of these shapes, and returns matmul's keywords for them, each after a comma. */
const char *author_scales(Author *author, const Wanted *operands);
