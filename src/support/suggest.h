/* Finds what a misspelt name was meant to be. Start from `Suggestion suggestion = {misspelt};`. */
#pragma once

#include "support/scope.h"

typedef struct Suggestion {
    const char *misspelt;
    const char *nearest; // NULL until a candidate is near enough
    int distance;
} Suggestion;

void suggestion_consider(Suggestion *suggestion, const char *candidate);

/* "; did you mean 'relu'?", or "". */
const char *suggestion_text(Scope *scope, const Suggestion *suggestion);
