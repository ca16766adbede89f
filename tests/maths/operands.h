/* Seeded operands for a primitive: every combination of special values first, then a sweep. */
#pragma once

#include "ir/op.h"

enum { MAX_ARITY = 3 };

/* One case, as the test kernel reads it. Each operand is an f32 or an i32. */
typedef struct Operands {
    uint32_t bits[MAX_ARITY];
} Operands;

/* `type` is that of the values, EVT_F32 or EVT_I32; a where's condition is an i32 in both. */
evt_type operand_type(Op op, evt_type type, int position);

void operands_fill(Op op, evt_type type, Operands *cases, int count);
