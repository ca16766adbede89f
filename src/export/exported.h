/* What a C export runs: it picks one of its variants, and hands it to the library's own executor. */
#pragma once

#include "runtime/launch.h"

#include <stdatomic.h>

enum { MOST_TUNED_VARIANTS = 8 };

typedef struct ExportedVariant {
    int arch, shared_bytes; // of the GPU that it was planned for
    const void *cubin;
    LaunchData data;
    const char *const *conditions;    // each guard, for people
    bool is_tuned;                    // for `extents`. Those of an architecture come before its others
    int64_t extents[2][EVT_MAX_RANK]; // of A and B
} ExportedVariant;

typedef struct Exported {
    const char *name;
    const ExportedVariant *variants; // newest architecture first
    int count;
    _Atomic(struct EntryPoints *) *loaded; // for each variant, a list by context
} Exported;

/* evt_launch, but if `needed` is not NULL, only evt_plan_workspace_size. */
PORTABLE evt_status exported_call(const Exported *exported, const evt_tensor *tensors, size_t count, Launch launch,
                                  size_t *needed, evt_error *error);

PORTABLE evt_status exported_prepare(const Exported *exported, const evt_tensor *tensors, size_t count, void *stream,
                                     Prepared **prepared, evt_error *error);
