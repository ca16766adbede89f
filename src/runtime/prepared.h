/* What a prepared plan holds on its device: copies of some arguments, and what kernels have made of those alone. */
#pragma once

#include "runtime/arguments.h"
#include "runtime/device.h"

#include <pthread.h>
#include <stdatomic.h>

/* Plans for other sizes of A mostly keep the same. Past this many, what is missing is computed by each launch. */
enum { MOST_KEPT = 16 };

typedef struct Kept {
    uint64_t key; // of the kernels and their parameters
    void *memory;
} Kept;

typedef struct FixedTensor {
    evt_tensor tensor;
    int place;      // among the arguments
    void *memory;   // if it is a copy
    int64_t scalar; // if it goes by value
} FixedTensor;

typedef struct Prepared {
    const Device *device;
    pthread_mutex_t lock; // for adding to `kept`, which is read without it
    Kept kept[MOST_KEPT];
    atomic_int kept_count;
    int count;
    FixedTensor tensors[];
} Prepared;

/* `tensors` are exactly the arguments that `data` has as prepared, and its names must outlive the result. Or they are
 * NULL, for a caller that gives all the arguments itself and never changes the prepared ones. */
PORTABLE evt_status prepared_create(const LaunchData *data, const Device *device, const evt_tensor *tensors,
                                    size_t count, Prepared **prepared, evt_error *error);

/* Replaces by copies the tensors that have no `memory` yet, and waits for those. */
PORTABLE evt_status prepared_copy(Prepared *prepared, void *stream, evt_error *error);

/* Accepts NULL. */
PORTABLE void prepared_free(Prepared *prepared);

/* arguments_order, with the fixed tensors added. `prepared` may be NULL. */
PORTABLE evt_status prepared_order(const Prepared *prepared, const LaunchData *data, const evt_tensor *tensors,
                                   size_t count, Arguments *arguments, evt_error *error);
