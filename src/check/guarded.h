/* The arguments and the workspace on a device, surrounded by poison, with a copy of each on the host. */
#pragma once

#include "check/check.h"
#include "support/text.h"

enum { GUARD_BYTES = EVT_CHECK_GUARD_BYTES };

/* One tensor and its guards. The two copies have the same layout. */
typedef struct Guarded {
    evt_tensor host, device;
    unsigned char *host_bytes, *device_bytes; // device_bytes is NULL for a scalar that goes by value
    size_t size;
    bool in_place; // an output that lies in an input's device memory, or such an input
} Guarded;

typedef struct GuardedMemory {
    const Device *device;
    const Dag *dag;
    Guarded *arguments;
    Guarded workspace;
    evt_tensor *on_host, *on_device; // side by side. On the host, an output that is written in part is as before
    bool samples_inputs;             // only some pieces of an input, and both its ends, are checked for changes
    int poison;                      // the byte for this launch
} GuardedMemory;

/* The least host memory that the arguments and the results take. */
double guarded_host_bytes(const CheckRequest *request);

GuardedMemory guarded_create(Scope *scope, const CheckRequest *request);
void guarded_add_workspace(Scope *scope, GuardedMemory *memory, int64_t bytes);

/* Where guarded_download is to leave an output: a dense tensor, which is the host copy itself if that is one. */
evt_tensor guarded_result(Scope *scope, const GuardedMemory *memory, int argument);

/* Poisons the inputs' host copies, whose elements the caller then writes. `launch` counts from 0. */
void guarded_begin(GuardedMemory *memory, int launch);

/* Sends the inputs and poisons the outputs. Every other launch finds the workspace as the one before left it. */
void guarded_upload(Scope *scope, const GuardedMemory *memory, int launch);

/* Copies each output into `results`, which are by argument. Adds a line to `faults` for each tensor whose guards,
 * padding or input values were written. */
void guarded_download(Scope *scope, const GuardedMemory *memory, const evt_tensor *results, Text *faults);

/* Whether that element of a dense result still has the poison's bits. */
bool guarded_is_poison(const GuardedMemory *memory, const evt_tensor *result, int64_t position);
