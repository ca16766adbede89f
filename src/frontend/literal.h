/* Numbers as Python writes them, in any locale, and Python's arithmetic on them. */
#pragma once

#include "frontend/source.h"
#include "ir/op.h"

typedef struct Literal {
    /* bool, f32, or i32 for an integer. The value is not yet rounded to it, and may not fit. An integer that is
     * computed, not written, and does not fit i32 is an i64. */
    evt_type type;
    bool is_whole; // any but a float, and also a power of integers, which counts as a float only beside an i32
    double value;
    __int128 whole;
} Literal;

static inline Literal literal_of_bool(bool truth) { return (Literal){EVT_BOOL, true, truth, truth}; }
static inline bool literal_is_within(Literal literal, int64_t lowest, int64_t highest) {
    return literal.is_whole && literal.whole >= lowest && literal.whole <= highest;
}

/* Reads the number that starts at *offset, and moves that past it. */
Literal literal_read(Scope *scope, const Source *source, int *offset);

/* Floats are computed in f64, and integers exactly; past 127 bits they become floats. False for what is left to nodes,
 * such as a function. `right` is `left` again for a unary operator. */
bool literal_fold(Op op, Literal left, Literal right, Literal *result);
