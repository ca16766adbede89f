/* Checks run in child processes, so that one which faults or hangs takes no other with it. */
#include "cli/sweep.h"

#include "cli/describe.h"
#include "cli/devices.h"
#include "cli/options.h"
#include "cli/progress.h"
#include "cli/size_list.h"
#include "cli/sweep_task.h"
#include "fuzz/fuzz.h"

#include <math.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { DEFAULT_CHECK_SECONDS = 600 };

typedef struct Check {
    const SizeRow *row; // NULL without --sizes
    const char *options;
    int number;
    double flops;
    bool compiles; // it is the first with its kernels
} Check;
typedef LIST(Check) Checks;

typedef struct Sweep {
    Scope *scope;
    const Settings *settings;
    Report *report;
    const char *device;
    Words common; // the words of every check
    Worker *workers;
    int worker_count;
    double deadline;

    Checks next; // what a stage leaves for the one that follows
    Map sources;
    int passed, failed, skipped;
    int verdicts[VERDICT_COUNT];
    json_t *failures, *weak, *mainloops;
} Sweep;

/* Is told of each task that succeeds. */
typedef void Recorder(Sweep *sweep, const Check *check, const SweepTask *task);

static void require_suitable_options(Scope *scope, const Settings *settings) {
    static const char *const of_rows[] = {"--gemm", "--layout-a", "--layout-b", "--input", "--filter",
                                          "--pad",  "--stride",   "--dilation", "--groups"};
    const char *clash = settings->sizes_path ? option_given(settings, of_rows, COUNT_OF(of_rows)) : NULL;
    if (clash)
        fail(scope, EVT_ERROR_ARGUMENT, "%s cannot go with --sizes, whose rows give the convolutions", clash);
    if (settings->against.count)
        fail(scope, EVT_ERROR_ARGUMENT, "--against judges one result, so it cannot go with --sizes or --configs");
    for (int i = 0; i < settings->inputs.count; i++)
        if (strcmp(settings->inputs.items[i].value, "-") == 0 || strncmp(settings->inputs.items[i].value, "-:", 2) == 0)
            fail(scope, EVT_ERROR_ARGUMENT, "each check of a sweep reads its inputs anew, so give --in a file, not -");
}

static void settle_common_words(Sweep *sweep) {
    static const char *const left_out[] = {"--sizes",        "--set",    "--configs", "--jobs", "--time-limit",
                                           "--case-timeout", "--device", "--json",    "--conv", "--mode"};
    enum { GIVEN_BY_ROWS = 2 }; // the last ones
    const Settings *settings = sweep->settings;
    const char *text;
    program_read(sweep->scope, settings, &text);
    bool has_gpu = settings->device == CHOICE_CUDA || choose_gpu_for_children(sweep->scope, settings, sweep->report);
    sweep->device = has_gpu ? "cuda" : "sim";
    sweep->common = check_words(sweep->scope, settings, text, left_out,
                                COUNT_OF(left_out) - (settings->sizes_path ? 0 : GIVEN_BY_ROWS));
    PUSH(sweep->scope, sweep->common, "--device");
    PUSH(sweep->scope, sweep->common, sweep->device);
}

static void add_row(Sweep *sweep, const SizeRow *row) {
    const ConvSettings *conv = &sweep->settings->conv;
    unsigned kinds = conv->kinds ? conv->kinds : 1U << EVT_CONV_FPROP,
             modes = conv->modes ? conv->modes : 1U << row->mode;
    for (int kind = 0; kind < COUNT_OF(conv_kind_names); kind++)
        for (int mode = 0; mode < COUNT_OF(conv_mode_names); mode++)
            if ((kinds >> kind & 1) && (modes >> mode & 1))
                PUSH(sweep->scope, sweep->next,
                     (Check){row, scope_printf(sweep->scope, "--conv %s %s%s", conv_kind_names[kind], row->options,
                                               mode == EVT_CONVOLUTION ? " --mode convolution" : "")});
}

static _Noreturn void refuse_set(const Sweep *sweep, const SizeList *list) {
    Text names = {sweep->scope};
    Map seen = {sweep->scope};
    for (const SizeRow *row = list->rows.items; row < list->rows.items + list->rows.count; row++) {
        void **slot = map_slot(&seen, row->set, strlen(row->set));
        if (!*slot && *row->set)
            text_printf(&names, "%s%s", names.length ? ", " : "", row->set);
        *slot = &seen;
    }
    fail(sweep->scope, EVT_ERROR_ARGUMENT, "no row of '%s' is in the set '%s' (its sets: %s)",
         sweep->settings->sizes_path, sweep->settings->set, names.length ? text_string(&names) : "none");
}

static void add_rows(Sweep *sweep) {
    const Settings *settings = sweep->settings;
    SizeList list = size_list_read(sweep->scope, settings->sizes_path);
    if (list.ignored)
        report_note(sweep->report, "these columns of '%s' are ignored: %s", settings->sizes_path, list.ignored);
    int rows = 0;
    for (const SizeRow *row = list.rows.items; row < list.rows.items + list.rows.count; row++)
        if (!settings->set || strcasecmp(row->set, settings->set) == 0) {
            add_row(sweep, row);
            rows++;
        }
    if (!rows)
        refuse_set(sweep, &list);
    report_set(sweep->report, "rows", json_integer(rows));
}

static const char *command_of(const Sweep *sweep, const Check *check) {
    Words words = sweep_words(sweep->scope, &sweep->common, check->options);
    return check_command_line(sweep->scope, sweep->settings, &words);
}

static json_t *check_json(const Sweep *sweep, const Check *check, const char *message) {
    const Report *report = sweep->report;
    return json_pack("{so so so so so}", "line", check->row ? json_integer(check->row->line) : json_null(), "set",
                     report_string(report, check->row ? check->row->set : NULL), "options",
                     report_string(report, check->options), "message", report_string(report, message), "command",
                     report_string(report, command_of(sweep, check)));
}

static void record_failure(Sweep *sweep, const Check *check, Verdict verdict, const char *message, bool has_command) {
    Report *report = sweep->report;
    sweep->failed++;
    sweep->verdicts[verdict]++;
    progress_clear();
    if (check->row)
        report_printf(report, "%s:%d: ", sweep->settings->sizes_path, check->row->line);
    report_printf(report, "%s: %s\n%s%s", verdict_names[verdict], check->options, message,
                  *message && message[strlen(message) - 1] == '\n' ? "" : "\n");
    if (!has_command)
        report_printf(report, "To repeat it: %s\n", command_of(sweep, check));
    report_printf(report, "\n");
    fflush(stdout);
    json_t *failure = check_json(sweep, check, message);
    json_object_set_new(failure, "kind", json_string(verdict_names[verdict]));
    json_array_append_new(sweep->failures, failure);
}

static double check_seconds(const Sweep *sweep) {
    return sweep->settings->case_timeout ? sweep->settings->case_timeout : DEFAULT_CHECK_SECONDS;
}

static void record_ending(Sweep *sweep, const Check *check, Ended ended, Recorder *record) {
    const SweepTask *task = ended.worker->memory;
    if (ended.ending != ENDING_FINISHED) {
        Outcome outcome = outcome_of_ending(ended, check_seconds(sweep));
        record_failure(sweep, check, outcome.verdict, outcome.message, false);
    } else if (task->verdict == VERDICT_PASSED) {
        record(sweep, check, task);
    } else if (task->status == EVT_ERROR_UNAVAILABLE) {
        progress_clear();
        fail(sweep->scope, EVT_ERROR_UNAVAILABLE, "%s", task->message);
    } else {
        record_failure(sweep, check, task->verdict, task->message, task->message_has_command);
    }
}

/* Takes the checks that the last stage left. */
static void run_stage(Sweep *sweep, bool only_plans, Recorder *record) {
    Checks checks = sweep->next;
    sweep->next = (Checks){0};
    const Check **running = NEW(sweep->scope, const Check *, sweep->worker_count);
    int started = 0, done = 0;
    for (;; done++) {
        for (int i = 0; i < sweep->worker_count && started < checks.count && seconds_now() < sweep->deadline; i++) {
            if (running[i])
                continue;
            running[i] = &checks.items[started++];
            SweepTask *task = sweep->workers[i].memory;
            task->only_plans = only_plans;
            snprintf(task->options, sizeof task->options, "%s", running[i]->options);
            worker_start(sweep->scope, &sweep->workers[i], check_seconds(sweep));
        }
        progress_show(only_plans ? "planning" : "checking", done, checks.count, sweep->failed);
        Ended ended = workers_wait(sweep->scope, sweep->workers, sweep->worker_count);
        if (!ended.worker)
            break;
        record_ending(sweep, running[ended.worker - sweep->workers], ended, record);
        running[ended.worker - sweep->workers] = NULL;
    }
    progress_clear();
    sweep->skipped += checks.count - started;
}

static void record_configs(Sweep *sweep, const Check *check, const SweepTask *task) {
    if (task->config_count == 0)
        PUSH(sweep->scope, sweep->next, *check);
    for (int i = 0; i < task->config_count; i++)
        PUSH(sweep->scope, sweep->next,
             (Check){check->row, scope_printf(sweep->scope, "%s%s%s", check->options, *check->options ? " " : "",
                                              config_options(sweep->scope, &task->configs[i]))});
}

static void record_plan(Sweep *sweep, const Check *check, const SweepTask *task) {
    void **source = map_slot(&sweep->sources, &task->source, sizeof task->source);
    PUSH(sweep->scope, sweep->next, (Check){check->row, check->options, sweep->next.count, task->flops, !*source});
    *source = sweep;
}

static void record_pass(Sweep *sweep, const Check *check, const SweepTask *task) {
    sweep->passed++;
    json_int_t count = json_integer_value(json_object_get(sweep->mainloops, task->mainloop));
    json_object_set_new(sweep->mainloops, task->mainloop, json_integer(count + 1));
    if (*task->message)
        json_array_append_new(sweep->weak, check_json(sweep, check, task->message));
}

/* One check for each set of kernels goes first, so that the others find them in the cache. Then long ones go first, so
 * that no worker is left with one at the end. */
static int by_urgency(const void *left, const void *right) {
    const Check *a = left, *b = right;
    if (a->compiles != b->compiles)
        return b->compiles - a->compiles;
    return a->flops != b->flops ? (a->flops < b->flops) - (a->flops > b->flops) : a->number - b->number;
}

static void create_workers(Sweep *sweep, Scope *pool) {
    int count = sweep->settings->jobs ? sweep->settings->jobs : workers_default_count();
    if (!sweep->settings->configs && count > sweep->next.count)
        count = sweep->next.count;
    sweep->worker_count = count;
    sweep->workers = workers_create(pool, count, sizeof(SweepTask), sweep_task_perform);
    for (int i = 0; i < count; i++) {
        SweepTask *task = sweep->workers[i].memory;
        task->settings = sweep->settings;
        task->common = &sweep->common;
        task->threads = omp_get_max_threads() > count ? omp_get_max_threads() / count : 1;
    }
}

static void report_summary(const Sweep *sweep, double seconds) {
    Report *report = sweep->report;
    int total = sweep->passed + sweep->failed + sweep->skipped;
    report_printf(report, "%d of %d checks passed in %.1f s, with %zu distinct kernel source%s\n", sweep->passed, total,
                  seconds, sweep->sources.count, sweep->sources.count == 1 ? "" : "s");
    const char *mainloop;
    json_t *count;
    json_object_foreach(sweep->mainloops, mainloop, count)
        report_printf(report, "%8lld on %s\n", json_integer_value(count), mainloop);
    report->proved_little = json_array_size(sweep->weak) > 0;
    if (report->proved_little)
        report_printf(report, "%8zu proved little (--json lists them)\n", json_array_size(sweep->weak));
    for (int verdict = 0; verdict < VERDICT_COUNT; verdict++)
        if (sweep->verdicts[verdict])
            report_printf(report, "%8d failed: %s\n", sweep->verdicts[verdict], verdict_names[verdict]);
    if (sweep->skipped)
        report_printf(report, "%8d not started, at the time limit\n", sweep->skipped);
    report_printf(report, "%s on %s\n",
                  sweep->failed           ? "FAILED"
                  : report->proved_little ? "INCONCLUSIVE"
                  : sweep->skipped        ? "ok so far"
                                          : "ok",
                  sweep->device);
    json_object_update(report->object, json_pack("{si si si si sI sf}", "checks", total, "passed", sweep->passed,
                                                 "failed", sweep->failed, "skipped", sweep->skipped, "sources",
                                                 (json_int_t)sweep->sources.count, "seconds", seconds));
}

/* Where nothing went wrong but for checks that could not run, the exit status is theirs. */
static void fail_if_only_unrunnable(const Sweep *sweep) {
    int refused = sweep->verdicts[VERDICT_MALFORMED] + sweep->verdicts[VERDICT_REFUSED];
    if (sweep->failed && sweep->failed == refused + sweep->verdicts[VERDICT_UNABLE])
        fail(sweep->scope, refused ? EVT_ERROR_ARGUMENT : EVT_ERROR_MEMORY, "%d of the checks could not run",
             sweep->failed);
}

bool sweep_perform(Scope *scope, const Settings *settings, Report *report) {
    double start = seconds_now();
    Sweep sweep = {scope,
                   settings,
                   report,
                   .deadline = settings->time_limit ? start + settings->time_limit : INFINITY,
                   .sources = {scope},
                   .failures = json_array(),
                   .weak = json_array(),
                   .mainloops = json_object()};
    require_suitable_options(scope, settings);
    if (settings->sizes_path)
        add_rows(&sweep);
    else
        PUSH(scope, sweep.next, (Check){.options = ""});
    settle_common_words(&sweep);
    json_object_update(report->object, json_pack("{ss sO sO sO}", "device", sweep.device, "failures", sweep.failures,
                                                 "proved_little", sweep.weak, "mainloops", sweep.mainloops));
    Scope *pool = scope_child(scope);
    create_workers(&sweep, pool);
    if (settings->configs)
        run_stage(&sweep, true, record_configs);
    run_stage(&sweep, true, record_plan);
    if (sweep.next.count)
        qsort(sweep.next.items, (size_t)sweep.next.count, sizeof(Check), by_urgency);
    run_stage(&sweep, false, record_pass);
    scope_destroy(pool);
    report_summary(&sweep, seconds_now() - start);
    fail_if_only_unrunnable(&sweep);
    return sweep.failed == 0;
}
