/* The operations that the prelude cannot express, because they deal in shapes. */
#pragma once

#include "frontend/value.h"

enum { MAX_BUILTIN_PARAMETERS = 6 };

typedef struct BuiltinCall {
    Dag *dag;
    const struct Builtin *builtin;
    const Value *arguments;   // one for each parameter, None where it was left out
    const Shape *accum_shape; // NULL among the operands of a product that is written out
} BuiltinCall;

/* How the result depends on the elements of the arguments. */
typedef enum Dependence {
    DEPENDS_BY_ELEMENT,
    DEPENDS_BY_LAYOUT,
    DEPENDS_BY_REDUCTION,
    DEPENDS_ON_SHAPE_ONLY
} Dependence;

typedef struct Builtin {
    const char *name; // one that begins with an underscore is the prelude's alone
    Value (*evaluate)(const BuiltinCall *call);
    const char *parameters[MAX_BUILTIN_PARAMETERS];
    int required_count, positional_count;
    Dependence dependence;
    Reducer reducer;
    bool takes_seed;
} Builtin;

/* Ends with a NULL name. */
extern const Builtin builtins[];
