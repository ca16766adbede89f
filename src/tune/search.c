/* Three heats: every listed tile and each other mainloop; the leaders' neighbours; and the closest, timed again beside
 * the default. */
#include "tune/search.h"

#include "interp/strides.h"
#include "support/text.h"
#include "tune/store.h"

#include <math.h>
#include <string.h>

enum { LEADERS = 3, MOST_FINALISTS = 5, MOST_WAVES_TO_SPLIT = 4 };

/* Ratios of times: within what a brief timing may be wrong, and within what a full one may. */
static const double CLOSE = 1.08, NOISE = 1.01;

typedef struct Searcher {
    Scope *scope;
    const TuningSubject *subject;
    const Examiner *examiner;
    const evt_tune_options *options;
    Search search;
    bool can_ask_for_default;
    int examined; // the later candidates are still to be
} Searcher;

void progress_report(Scope *scope, const evt_tune_options *options, const char *activity, int done, int total) {
    if (options->progress && options->progress(options->context, activity, done, total))
        fail(scope, EVT_ERROR_ARGUMENT, "tuning was stopped by its progress callback");
}

static Candidate *add_candidate(Searcher *searcher, const Plan *plan, Config asked) {
    Candidate *candidate = scope_copy(searcher->scope, &(Candidate){plan, asked}, 1, sizeof *candidate);
    PUSH(searcher->scope, searcher->search.candidates, candidate);
    return candidate;
}

static Candidate *find_alike(const Searcher *searcher, const Plan *plan) {
    for (int i = 0; i < searcher->search.candidates.count; i++) {
        Candidate *known = searcher->search.candidates.items[i];
        if (known->plan->config.split_k == plan->config.split_k && strcmp(known->plan->source, plan->source) == 0)
            return known;
    }
    return NULL;
}

typedef struct Proposal {
    const TuningSubject *subject;
    Config config;
    const Plan *plan;
} Proposal;

static void plan_proposal(Scope *scope, void *context) {
    Proposal *proposal = context;
    proposal->plan = subject_plan(scope, proposal->subject, &proposal->config);
}

/* NULL if the configuration is impossible. */
static const Plan *try_planning(const Searcher *searcher, Scope *scope, Config config) {
    Proposal proposal = {searcher->subject, config};
    evt_error error;
    evt_status status = scope_run(scope, &error, plan_proposal, &proposal);
    if (status && status != EVT_ERROR_ARGUMENT)
        fail_with(searcher->scope, &error);
    return proposal.plan;
}

/* The first to ask for the default's kernels shows how to. */
static void enter(Searcher *searcher, Config config) {
    Scope *planning = scope_child(searcher->scope);
    const Plan *plan = try_planning(searcher, planning, config);
    Candidate *known = plan ? find_alike(searcher, plan) : NULL;
    if (known && known->is_default && !searcher->can_ask_for_default) {
        known->asked = config;
        searcher->can_ask_for_default = true;
    }
    if (plan && !known)
        add_candidate(searcher, plan, config);
    else
        scope_destroy(planning);
}

/* A configuration is stored with every choice spelled out, unless leaving one open gives other kernels. Returns its
 * number of slices, or 0 if it is impossible. */
static int propose(Searcher *searcher, Config config) {
    Scope *drafting = scope_child(searcher->scope);
    const Plan *draft = try_planning(searcher, drafting, config);
    int slices = draft ? draft->config.split_k : 0;
    if (draft) {
        enter(searcher, draft->config);
        enter(searcher, config);
    }
    scope_destroy(drafting);
    return slices;
}

/* The planner fills in what is zero. */
static Config with_slices(Config config, int slices, evt_split_mode mode) {
    config.stages = 0;
    config.split_k = slices;
    config.split_k_mode = mode;
    return config;
}

static void propose_listed(Searcher *searcher, const Plan *plan) {
    for (int i = 0; i < plan->alternatives.count; i++)
        if (propose(searcher, with_slices(plan->alternatives.items[i], 0, EVT_SPLIT_AUTO)) > 1)
            propose(searcher, with_slices(plan->alternatives.items[i], 1, EVT_SPLIT_AUTO));
}

static void propose_mainloops(Searcher *searcher, const Plan *plan) {
    for (int row = 0; row < MAINLOOP_COUNT; row++)
        if (mainloop_names[row] != plan->config.mainloop)
            propose(searcher, (Config){.mainloop = mainloop_names[row]});
}

/* Splitting can pay only while the tiles leave processors idle for a good share of the time. */
static void propose_splits(Searcher *searcher, const Plan *plan) {
    const Config *config = &plan->config;
    double tiles = ceil((double)node_count(searcher->subject->dag->accum) / config->tile[0] / config->tile[1]);
    int to_fill = (int)(plan->target.processors / fmax(tiles, 1));
    const int counts[] = {1, 2, 3, 4, to_fill / 2, to_fill * 3 / 4, to_fill, 2 * to_fill};
    for (int i = 0; i < COUNT_OF(counts); i++)
        if (counts[i] > 0 && counts[i] * tiles <= MOST_WAVES_TO_SPLIT * plan->target.processors)
            propose(searcher, with_slices(*config, counts[i], EVT_SPLIT_AUTO));
    int serial_slices = config->split_k > 1 ? config->split_k : 2;
    if (serial_slices * tiles <= MOST_WAVES_TO_SPLIT * plan->target.processors)
        propose(searcher, with_slices(*config, serial_slices, EVT_SPLIT_SERIAL));
    for (int slices = 2; slices <= MOST_CLUSTER_BLOCKS; slices++)
        if (tiles <= clusters_at_once(plan->target.processors, slices))
            propose(searcher, with_slices(*config, slices, EVT_SPLIT_CLUSTER));
}

static void propose_neighbours(Searcher *searcher, const Plan *plan) {
    const int stages[] = {plan->config.stages + 1, plan->config.stages - 1, plan->config.stages - 2};
    for (int i = 0; i < COUNT_OF(stages); i++) {
        Config config = plan->config;
        config.stages = stages[i];
        if (config.stages > 0)
            propose(searcher, config);
    }
    propose_splits(searcher, plan);
    if (plan->config.mainloop != searcher->search.by_default->plan->config.mainloop)
        propose_listed(searcher, plan);
}

static const Plan *const *plans_of(Scope *scope, Candidate *const *candidates, int count) {
    const Plan **plans = NEW(scope, const Plan *, count);
    for (int i = 0; i < count; i++)
        plans[i] = candidates[i]->plan;
    return plans;
}

static bool passes(Searcher *searcher, Candidate *candidate, bool thoroughly) {
    const Examiner *examiner = searcher->examiner;
    candidate->failure = examiner->check(searcher->scope, examiner->context, candidate->plan, thoroughly);
    if (candidate->failure && candidate->is_default)
        fail(searcher->scope, EVT_ERROR_DEVICE, "the default configuration failed its check, so nothing was tuned:\n%s",
             candidate->failure);
    searcher->search.failed += candidate->failure != NULL;
    return !candidate->failure;
}

static void time_candidates(Searcher *searcher, Candidate *const *candidates, int count, bool briefly) {
    const Examiner *examiner = searcher->examiner;
    progress_report(searcher->scope, searcher->options, briefly ? "timing" : "timing the leaders", 0, count);
    const Timing *timings = examiner->time(searcher->scope, examiner->context,
                                           plans_of(searcher->scope, candidates, count), count, briefly);
    for (int i = 0; i < count; i++) {
        candidates[i]->time_us = timings[i].median_us;
        candidates[i]->is_finalist = !briefly;
    }
}

/* Another release's planner may do better, so the default stays unless it clearly loses. */
static double handicapped_time(const Candidate *candidate) {
    return candidate->is_default && candidate->is_finalist ? candidate->time_us / NOISE : candidate->time_us;
}

static bool goes_before(const Candidate *left, const Candidate *right) {
    if (left->failure || right->failure)
        return !left->failure;
    if (left->is_finalist != right->is_finalist)
        return left->is_finalist;
    return handicapped_time(left) < handicapped_time(right);
}

/* Equals keep their order. */
static void rank(Search *search) {
    for (int i = 1; i < search->candidates.count; i++) {
        Candidate **place = &search->candidates.items[i], *candidate = *place;
        for (; place > search->candidates.items && goes_before(candidate, place[-1]); place--)
            *place = place[-1];
        *place = candidate;
    }
}

static void examine_newcomers(Searcher *searcher) {
    Scope *scope = searcher->scope;
    Candidate **newcomers = searcher->search.candidates.items + searcher->examined;
    int count = searcher->search.candidates.count - searcher->examined, right_count = 0;
    searcher->examined += count;
    searcher->examiner->compile(scope, searcher->examiner->context, plans_of(scope, newcomers, count), count);
    Candidate **right = NEW(scope, Candidate *, count);
    for (int i = 0; i < count; i++) {
        progress_report(scope, searcher->options, "checking", i, count);
        if (passes(searcher, newcomers[i], newcomers[i]->is_default))
            right[right_count++] = newcomers[i];
    }
    if (right_count)
        time_candidates(searcher, right, right_count, true);
    rank(&searcher->search);
}

static void hold_final(Searcher *searcher) {
    Search *search = &searcher->search;
    Candidate *finalists[MOST_FINALISTS + 1];
    int count = 0;
    for (int i = 0; i < search->candidates.count - search->failed; i++) {
        Candidate *candidate = search->candidates.items[i];
        bool is_close = i < MOST_FINALISTS && candidate->time_us <= CLOSE * search->candidates.items[0]->time_us;
        if (is_close || candidate->is_default)
            finalists[count++] = candidate;
    }
    time_candidates(searcher, finalists, count, false);
    rank(search);
    progress_report(searcher->scope, searcher->options, "checking the best", 0, 1);
    while (!search->candidates.items[0]->is_default && !passes(searcher, search->candidates.items[0], true))
        rank(search);
    search->best = search->candidates.items[0];
}

Search search_run(Scope *scope, const TuningSubject *subject, const Examiner *examiner,
                  const evt_tune_options *options) {
    Searcher searcher = {scope, subject, examiner, options};
    Search *search = &searcher.search;
    if (subject->options->invariant)
        fail(scope, EVT_ERROR_ARGUMENT,
             "an invariant product is not tuned, since a choice for one m could change its bits");
    const Plan *plan = subject_plan(scope, subject, &(Config){0});
    if (!plan->config.mainloop)
        fail(scope, EVT_ERROR_ARGUMENT, "there is nothing to tune: the product is empty, or no output needs it");
    Candidate *by_default = add_candidate(&searcher, plan, plan->config);
    by_default->is_default = true;
    search->by_default = by_default;
    propose_listed(&searcher, plan);
    propose_mainloops(&searcher, plan);
    examine_newcomers(&searcher);

    int right_count = search->candidates.count - search->failed;
    for (int i = 0; i < LEADERS && i < right_count; i++)
        propose_neighbours(&searcher, search->candidates.items[i]->plan);
    examine_newcomers(&searcher);
    hold_final(&searcher);
    return *search;
}

const char *candidate_configuration(Scope *scope, const Candidate *candidate) {
    return candidate->is_default ? DEFAULT_CONFIGURATION : config_options(scope, &candidate->asked);
}

const char *search_table(Scope *scope, const Search *search) {
    Text text = {scope};
    text_printf(&text, "best     %.2f us  %s\ndefault  %.2f us  %s\ncandidates (* was timed again)\n",
                search->best->time_us, config_options(scope, &search->best->asked), search->by_default->time_us,
                config_options(scope, &search->by_default->asked));
    for (int i = 0; i < search->candidates.count; i++) {
        const Candidate *candidate = search->candidates.items[i];
        const char *options = config_options(scope, &candidate->asked);
        if (candidate->failure)
            text_printf(&text, "  FAILED  %s\n%s", options, candidate->failure);
        else
            text_printf(&text, "%c %10.2f us  %s%s\n", candidate->is_finalist ? '*' : ' ', candidate->time_us, options,
                        candidate->is_default ? "  (default)" : "");
    }
    return text_string(&text);
}
