/* What a tuning is filed under. Stored files hold these hashes and texts, so none of them may ever change. */
#pragma once

#include "frontend/frontend.h"
#include "ir/repacking.h"
#include "runtime/device.h"

/* A program, settled for a problem, on a GPU. */
typedef struct TuningSubject {
    const Program *program;
    const Dag *dag;              // as written
    const evt_tensor *arguments; // from problem_arguments
    const evt_options *options;  // of full size
    const Device *device;        // NULL for none
} TuningSubject;

typedef struct TuningKey {
    uint64_t program, layout;
    const char *gpu, *problem; // printable, and without a bar
} TuningKey;

/* Of its tokens, so comments and white space do not count. */
uint64_t hash_of_program(Scope *scope, const Program *program);

/* Of the shapes and the strides that matter. Never 0, and cheap enough for a launch.
 *
 * Format 1 has no i64. Such a tensor is filed as the i32 of its low halves, so its strides count twice; or, by older
 * commands, as an i32 copy, whose strides count once. A repacked one is filed as its original. */
typedef enum I64Filing { FILED_AS_COPY = 1, FILED_AS_HALVES = 2 } I64Filing;
uint64_t hash_of_layout(const evt_tensor *arguments, int count, const Repackings *repackings, I64Filing filing);

TuningKey tuning_key(Scope *scope, const TuningSubject *subject);
bool tuning_keys_equal(const TuningKey *left, const TuningKey *right);
