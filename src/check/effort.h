/* How a check gets its reference, by the size of the problem. */
#pragma once

#include "check/check.h"
#include "interp/walk.h"

typedef struct Effort {
    Sample sample;        // a count of 0 has every element compared
    const Device *device; // computes the reference product; NULL for the host
    bool caches;          // exact references are worth a file
} Effort;

/* Fails if the host's memory cannot hold the check. */
Effort effort_choose(Scope *scope, const CheckRequest *request);
