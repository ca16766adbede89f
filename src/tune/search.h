/* Which configurations are tried, in what order, and which of them wins. */
#pragma once

#include "runtime/timing.h"
#include "tune/subject.h"

typedef struct Candidate {
    const Plan *plan;
    Config asked; // what gives that plan
    bool is_default;
    const char *failure; // NULL if its results were right; else it has no time
    double time_us;
    bool is_finalist; // it was timed again, in full
} Candidate;

/* How candidates are put to the test. */
typedef struct Examiner {
    void (*compile)(Scope *scope, void *context, const Plan *const *plans, int count);
    /* NULL if the plan's results are right, else a report. */
    const char *(*check)(Scope *scope, void *context, const Plan *plan, bool thoroughly);
    const Timing *(*time)(Scope *scope, void *context, const Plan *const *plans, int count, bool briefly);
    void *context;
} Examiner;

typedef struct Search {
    LIST(Candidate *) candidates; // the best, the other finalists, the rest, and last those that failed; each by time
    const Candidate *best, *by_default;
    int failed;
} Search;

/* Tells the caller's callback, if there is one, and fails if that asks to stop. */
void progress_report(Scope *scope, const evt_tune_options *options, const char *activity, int done, int total);

/* Fails with EVT_ERROR_DEVICE if the default's results are wrong. */
Search search_run(Scope *scope, const TuningSubject *subject, const Examiner *examiner,
                  const evt_tune_options *options);

/* DEFAULT_CONFIGURATION, or the options that ask for it. */
const char *candidate_configuration(Scope *scope, const Candidate *candidate);

/* For people: a line for each candidate, and then the failures. */
const char *search_table(Scope *scope, const Search *search);
