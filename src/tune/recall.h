/* Using what was tuned. Trouble with the file is never an error: the planner chooses, and a note says why. */
#pragma once

#include "plan/plan.h"
#include "tune/store.h"

/* One program's entries, as they were when this was read. Threads may share it. */
typedef struct Tunings {
    const char *path;
    const char *trouble; // with the file, or NULL
    Map by_layout;
    Repackings repackings; // of the options
} Tunings;

/* Has no entries if the options set a configuration or turn tunings off. */
Tunings tunings_read(Scope *scope, const Program *program, const evt_options *options);

/* The hash of the tensors' layout if some entry has it, else 0. For the launch path. */
static inline uint64_t tunings_match_layout(const Tunings *tunings, const evt_tensor *arguments, int count) {
    for (I64Filing filing = FILED_AS_HALVES; tunings->by_layout.count && filing >= FILED_AS_COPY; filing--) {
        uint64_t layout = hash_of_layout(arguments, count, &tunings->repackings, filing);
        if (map_find(&tunings->by_layout, &layout, sizeof layout))
            return layout;
    }
    return 0;
}

typedef struct Recalled {
    const evt_options *options; // to plan with: the subject's, unless it is tuned
    bool is_tuned;
    const char *note; // for the user, or NULL
} Recalled;

/* Only a GPU has tunings. */
Recalled tunings_recall(Scope *scope, const Tunings *tunings, const TuningSubject *subject);

/* Both steps, for one plan. */
Recalled tuning_recall(Scope *scope, const TuningSubject *subject);

/* Plans the subject's own DAG with the recalled options, and puts the note among the plan's. */
const Plan *recalled_plan(Scope *scope, const TuningSubject *subject, Recalled recalled);
