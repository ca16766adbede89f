/* Numbers as Python writes them, in any locale. */
#pragma once

#include "frontend/source.h"

typedef struct Literal {
    evt_type type; // f32, i32 or bool; the value is not yet rounded to it, and may not fit
    double value;
} Literal;

/* Reads the number that starts at *offset, and moves that past it. */
Literal literal_read(Scope *scope, const Source *source, int *offset);
