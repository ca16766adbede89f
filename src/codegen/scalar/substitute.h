/* An Expr with some of its parts exchanged. */
#pragma once

#include "codegen/scalar/index.h"

/* A value takes a value's place, and an index a variable's. */
typedef struct Substitute {
    const Expr *old, *value;
    const Index *index;
} Substitute;

/* The Expr has no reductions. */
const Expr *expr_substitute(Exprs *exprs, const Expr *root, const Substitute *substitutes, int count);
