/* Finds the name that a misspelt word was meant to be. Start from `Spelling spelling = {word};`. */
#pragma once

#include "support/scope.h"

typedef struct Spelling {
    const char *word;
    const char *nearest; // NULL while no candidate is near
    int distance;
} Spelling;

void spelling_consider(Spelling *spelling, const char *candidate);

/* "; did you mean 'NAME'?", or nothing. */
const char *spelling_advice(Scope *scope, const Spelling *spelling);
