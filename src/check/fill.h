/* Test data for A, B and the inputs. */
#pragma once

#include "ir/dag.h"

typedef enum Fill {
    FILL_INTEGER,    // small integers times a power of two, so that the product is exact at any k
    FILL_SPARSE,     // one power of two in each row of A, and all the bits of B: exact too
    FILL_UNIFORM,    // positive, so that errors of truncation add up
    FILL_GAUSSIAN,   // scaled so that accum has unit variance
    FILL_IDENTITY,   // A is the identity, repeated, so accum shows B
    FILL_SEQUENTIAL, // each element counts its position, modulo a small prime
    FILL_SPECIAL,    // ties, equal maxima, negative rows, extremes, denormals, NaNs and infinities
    FILL_COUNT
} Fill;

extern const char *const fill_names[FILL_COUNT];

/* Writes every element of `tensor`, which is in host memory and has the type and shape of that argument of the DAG.
 * The values depend on the seed and the position, never on the strides or the number of threads. */
void fill_argument(Scope *scope, const Dag *dag, int argument, const evt_tensor *tensor, Fill fill, uint64_t seed);

/* The same for someone else's kernel, which need not share the language's rules for what no model holds: all is finite
 * and modest, indices are in range, and groups cover their extent, in multiples of `group_unit`. For odd seeds the
 * integers are as large as an exact sum allows. */
void fill_argument_tamely(Scope *scope, const Dag *dag, int argument, const evt_tensor *tensor, Fill fill,
                          uint64_t seed, int group_unit);
