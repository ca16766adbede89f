/* Checks one case, in this process. */
#pragma once

#include "fuzz/case.h"
#include "plan/options.h"

typedef enum Verdict {
    VERDICT_PASSED,
    VERDICT_MALFORMED, // the case is not valid, which only shrinking should bring about
    VERDICT_REFUSED,   // the planner would not take it
    VERDICT_WRONG,
    VERDICT_FAULTED, // a kernel did
    VERDICT_INTERNAL,
    VERDICT_CRASHED,
    VERDICT_HUNG,
    VERDICT_UNABLE, // the machine lacks something
    VERDICT_COUNT
} Verdict;

extern const char *const verdict_names[VERDICT_COUNT];

typedef enum Feature {
    FEATURE_CONVOLUTION,
    FEATURE_MAINLOOP, // one for each
    FEATURE_NO_PRODUCT = FEATURE_MAINLOOP + MAINLOOP_COUNT,
    FEATURE_FUSED,
    FEATURE_CUT,
    FEATURE_PINGPONG,
    FEATURE_CLUSTER,
    FEATURE_SERIAL_SPLIT,
    FEATURE_PARALLEL_SPLIT,
    FEATURE_CLUSTER_SPLIT, // these three are in the order of evt_split_mode
    FEATURE_MANY_TILES,
    FEATURE_REDUCES,
    FEATURE_WIDE_ROWS,
    FEATURE_LOOKUP,
    FEATURE_SCATTER,
    FEATURE_TOP,
    FEATURE_STORE,
    FEATURE_WRITTEN_PRODUCT,
    FEATURE_RAGGED_ROWS,
    FEATURE_RAGGED_DEPTH,
    FEATURE_PACKED,
    FEATURE_SCALED,
    FEATURE_IN_PLACE,
    FEATURE_PROVED_LITTLE,
    FEATURE_COUNT
} Feature;

_Static_assert(FEATURE_COUNT <= 32, "an outcome has a bit for each");

typedef struct FeatureInfo {
    const char *key, *description;
} FeatureInfo;
extern const FeatureInfo feature_table[FEATURE_COUNT];

/* Holds no pointers, like a case. */
typedef struct Outcome {
    Verdict verdict;
    unsigned features; // bit i: a case that passed has Feature i
    char message[2048];
} Outcome;

/* Sets the verdict of a case that is not valid, passes or is wrong. Other trouble fails the scope. With `also_nvrtc`,
 * the source must compile for its architecture too. */
void trial_run(Scope *scope, const Device *device, const FuzzCase *fuzz_case, bool also_nvrtc, Outcome *outcome);

Outcome outcome_of_error(const evt_error *error);
