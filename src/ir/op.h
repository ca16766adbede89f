/* The tables of primitives and reducers. */
#pragma once

#include "support/number.h"

/* Operands are converted by explicit casts first, so a primitive never sees floats and integers mixed. */
typedef enum TypeRule {
    RULE_FLOAT,    // floats to f32
    RULE_PROMOTED, // integers and bools to i32, wrapping; or floats to f32
    RULE_TEST,     // integers, or floats, to bool
    RULE_BITWISE,  // bools to bool, or integers to i32
    RULE_INTEGER,  // integers to i32
    RULE_SELECT,   // a bool, then two values as for RULE_PROMOTED
    RULE_CAST,     // anything to the node's type
} TypeRule;

typedef enum Op {
#define OP(id, ...) OP_##id,
#include "ir/ops.def"
#undef OP
    OP_COUNT
} Op;

typedef struct OpInfo {
    const char *name;
    int arity;
    TypeRule rule;
    bool smooth;
    int cost;
} OpInfo;

extern const OpInfo op_table[OP_COUNT];

/* One element on the host: computed in f64 and rounded once to `type`, the result's. */
double op_evaluate(Op op, evt_type type, const double *operands);

typedef enum Reducer {
    REDUCE_SUM, // sum, max and min keep integers i32
    REDUCE_MAX,
    REDUCE_MIN,
    REDUCE_LOGSUMEXP,
    REDUCE_ARGMAX, // the position in C order among the reduced axes
    REDUCE_ARGMIN,
    REDUCER_COUNT
} Reducer;

extern const char *const reducer_names[REDUCER_COUNT];

static inline bool reducer_finds_position(Reducer reducer) { return reducer >= REDUCE_ARGMAX; }
