/* Where a run was exact, its results are its reference. Their hash is kept, so that a later run on the same inputs,
 * with any kernel, passes without a reference if it matches. One that does not match is compared in full. */
#pragma once

#include "check/compare.h"
#include "check/guarded.h"
#include "runtime/cache.h"

/* Covers the version, the program, the problem and the inputs' values, and so the fill and the seed. */
CacheKey exact_cache_key(Scope *scope, const GuardedMemory *memory);

/* If all results match, sets each comparison's `output` as it was when they were stored. */
bool exact_cache_matches(Scope *scope, CacheKey key, Comparison *comparisons, int count);

/* Does nothing unless every element was exact and right. */
void exact_cache_store(Scope *scope, CacheKey key, const Comparison *comparisons, int count);
