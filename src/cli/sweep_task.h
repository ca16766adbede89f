/* What a sweep has a child process do. A check is a command line, so it runs there just as it would by itself. */
#pragma once

#include "cli/repeat.h"
#include "fuzz/trial.h"
#include "runtime/cache.h"

enum { MAX_TASK_OPTIONS = 1024, MAX_CONFIGS = 1024, MAX_FAILURE_BYTES = 1 << 16 };

/* A worker's memory. */
typedef struct SweepTask {
    const Settings *settings; // the fork gave the child copies of these two
    const Words *common;
    int threads;
    char options[MAX_TASK_OPTIONS]; // those of this check alone, with a space between words
    bool only_plans;

    Verdict verdict;
    evt_status status;               // of an error that ended it
    char message[MAX_FAILURE_BYTES]; // why it failed; or why it proved little, or nothing
    bool message_has_command;
    char mainloop[32];
    CacheKey source;
    double flops;
    int config_count;
    Config configs[MAX_CONFIGS];
} SweepTask;

/* The common words and then `options`. */
Words sweep_words(Scope *scope, const Words *common, const char *options);

/* A worker's Work. */
bool sweep_task_perform(void *memory);
