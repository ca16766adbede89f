#include "cli/sweep_task.h"

#include "cli/check.h"
#include "cli/devices.h"
#include "cli/options.h"

#include <omp.h>
#include <stdio.h>
#include <string.h>

Words sweep_words(Scope *scope, const Words *common, const char *options) {
    Words words = {0};
    for (int i = 0; i < common->count; i++)
        PUSH(scope, words, common->items[i]);
    for (char *rest = scope_printf(scope, "%s", options), *word; (word = strsep(&rest, " "));)
        if (*word)
            PUSH(scope, words, word);
    return words;
}

static void plan(SweepTask *task, const Job *job) {
    const Plan *planned = job_plan_for(job, job_choose_device(job, CHOICE_SIM));
    if (planned->alternatives.count > MAX_CONFIGS)
        fail(job->scope, EVT_ERROR_INTERNAL, "the plan lists over %d configurations", MAX_CONFIGS);
    task->source = cache_key("sweep");
    cache_key_add_text(&task->source, planned->source ? planned->source : "");
    task->flops = planned->flops;
    task->config_count = planned->alternatives.count;
    for (int i = 0; i < task->config_count; i++)
        task->configs[i] = planned->alternatives.items[i];
}

static void check(SweepTask *task, const Job *job) {
    const Device *device;
    CheckResult result = job_check(job, &device);
    const char *message = result.ok ? result.weakness : result.failure;
    task->verdict = result.ok ? VERDICT_PASSED : VERDICT_WRONG;
    int length = snprintf(task->message, sizeof task->message, "%s", message ? message : "");
    task->message_has_command = !result.ok && length < MAX_FAILURE_BYTES;
    snprintf(task->mainloop, sizeof task->mainloop, "%s",
             result.plan->config.mainloop ? result.plan->config.mainloop : "no product");
}

static void perform(Scope *scope, void *context) {
    SweepTask *task = context;
    Words words = sweep_words(scope, task->common, task->options);
    Settings settings =
        options_parse(scope, &check_command, task->settings->executable, (char **)words.items, words.count);
    Report report;
    report_begin(&report, scope, true);
    report.is_quiet = true;
    Job job = job_create(scope, &settings, &report, PROBLEM_IS_PICKED);
    (task->only_plans ? plan : check)(task, &job);
}

bool sweep_task_perform(void *memory) {
    SweepTask *task = memory;
    omp_set_num_threads(task->threads);
    task->verdict = VERDICT_PASSED;
    task->message_has_command = false;
    Scope *scope = scope_create();
    evt_error error;
    task->status = scope_run(scope, &error, perform, task);
    if (task->status) {
        task->verdict = outcome_of_error(&error).verdict;
        snprintf(task->message, sizeof task->message, "%s", error.message);
    }
    scope_destroy(scope);
    return task->verdict != VERDICT_FAULTED;
}
