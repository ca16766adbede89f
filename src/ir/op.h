/* The tables of primitives and reducers. */
#pragma once

#include "support/number.h"

/* Operands are converted by explicit casts first, so a primitive never sees floats and integers mixed. */
typedef enum TypeRule {
    RULE_FLOAT,    // floats to f32
    RULE_PROMOTED, // integers and bools to i32, or to i64 if one is that, wrapping; or floats to f32
    RULE_TEST,     // integers, or floats, to bool
    RULE_BITWISE,  // bools to bool, or integers as for RULE_PROMOTED
    RULE_INTEGER,  // integers, likewise
    RULE_SELECT,   // a bool, then two values as for RULE_PROMOTED
    RULE_CAST,     // anything to the node's type
    RULE_FIELD,    // an integer, and the number of one of its fields, from the lowest. Those bits are the node's type
} TypeRule;

/* What a primitive makes of a small relative error in a float operand. */
typedef enum ErrorGrowth { ERRORS_KEPT, ERRORS_GROW, ERRORS_JUMP } ErrorGrowth;

typedef enum Op {
#define OP(id, ...) OP_##id,
#include "ir/ops.def"
#undef OP
    OP_COUNT
} Op;

enum { MAX_MAP_OPERANDS = 3 };

typedef struct OpInfo {
    const char *name;
    int arity;
    TypeRule rule;
    ErrorGrowth errors;
    int cost;
} OpInfo;

extern const OpInfo op_table[OP_COUNT];

/* Whether a call gives the result's type. */
static inline bool op_names_its_type(Op op) { return op_table[op].rule >= RULE_CAST; }

/* One element on the host: computed in f64 and rounded once to `type`, the result's. */
double op_evaluate(Op op, evt_type type, const double *operands);

/* The same where an i64 may take part. `from` is the type of the values that it reads. */
Number op_evaluate_numbers(Op op, evt_type type, evt_type from, const Number *operands);

typedef enum Reducer {
    REDUCE_SUM, // sum, max and min keep integers i32 or i64
    REDUCE_MAX,
    REDUCE_MIN,
    REDUCE_LOGSUMEXP,
    REDUCE_SUMEXP, // of exp(x - max(x))
    REDUCE_ARGMAX, // the position in C order among the reduced axes
    REDUCE_ARGMIN,
    REDUCER_COUNT
} Reducer;

extern const char *const reducer_names[REDUCER_COUNT];

static inline bool reducer_finds_position(Reducer reducer) { return reducer >= REDUCE_ARGMAX; }
static inline bool reducer_sums_exponentials(Reducer reducer) {
    return reducer == REDUCE_LOGSUMEXP || reducer == REDUCE_SUMEXP;
}

/* Whether a partial result means something only beside the extreme of its elements. */
static inline bool reducer_keeps_extreme(Reducer reducer) { return reducer >= REDUCE_SUMEXP; }
