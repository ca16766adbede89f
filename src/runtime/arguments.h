/* The checks that a call's tensors pass whichever kernels serve them. */
#pragma once

#include "plan/launch_data.h"

/* A call's tensors in the signature's order. Must not be copied. */
typedef struct Arguments {
    const evt_tensor *tensors;
    evt_tensor *allocated; // if the caller's order was another, and `storage` too small
    evt_tensor storage[16];
} Arguments;

/* Validates the tensors, and refuses any but exactly the signature's names. Release the result even if this fails. */
PORTABLE evt_status arguments_order(const LaunchData *data, const evt_tensor *tensors, size_t count,
                                    Arguments *arguments, evt_error *error);
PORTABLE void arguments_release(Arguments *arguments);

/* The first argument whose type, rank, way of passing or being in place is not as planned, or -1. */
PORTABLE int arguments_find_mismatch(const LaunchData *data, const evt_tensor *arguments);

/* Refuses missing data, and outputs that overlap anything but an input's very same view. `arguments` are in the
 * DAG's order, with the outputs last. */
PORTABLE evt_status arguments_check_memory(const evt_tensor *arguments, int count, int output_count, evt_error *error);

/* The same, and also refuses host memory for any argument that does not go by value. */
PORTABLE evt_status arguments_check_on_device(const LaunchData *data, const evt_tensor *arguments, evt_error *error);
