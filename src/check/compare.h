/* Holds results against their intervals. */
#pragma once

#include "check/check.h"
#include "check/expect.h"
#include "check/tile_map.h"
#include "interp/strides.h"

/* One output of one run. */
typedef struct Comparison {
    const Node *node;
    const evt_tensor *result; // in host memory, with the node's shape and any type and strides
    TileMap map;              // gets the wrong elements
    const evt_tensor *before; // NULL, or what an output that is written in part held; it may be the result itself
    evt_tensor expected;      // if it has data, gets the interpreter's values; dense

    // Set by compare_outputs.
    CheckOutput output;
    int64_t worst_position;
    int64_t wrong_nans, wrong_zeros;
} Comparison;

/* Takes only the tolerance from `request`. With `forgives_nans`, an element that may be NaN may be anything. */
void compare_outputs(Scope *scope, const Expectation *expectation, const CheckRequest *request, bool forgives_nans,
                     Comparison *comparisons, int count);

/* Reads what is there: a tf32 that was not rounded, or a bool that is neither 0 nor 1, stays so. */
static inline Number result_element(const evt_tensor *result, const Strides *strides, int64_t position) {
    evt_type type = result->type == EVT_BOOL ? EVT_U8 : type_stored(result->type);
    return number_read(type, result->data, strides_offset(strides, position));
}
