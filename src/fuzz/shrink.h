/* Proposes ever simpler cases. The caller tries each, and says which still fail. */
#pragma once

#include "fuzz/case.h"

/* Start from `Shrinker shrinker = {failing_case};`. */
typedef struct Shrinker {
    FuzzCase best;
    int move, choice;  // what to try next
    bool has_improved; // in this round of the moves
} Shrinker;

/* False when no move simplifies the best case any further. */
bool shrinker_propose(Scope *scope, Shrinker *shrinker, FuzzCase *candidate);

/* The last candidate fails as the original did. */
void shrinker_accept(Shrinker *shrinker, const FuzzCase *candidate);
