/* The checker is far slower than a launch. But on integer data the product is exact, so most configurations give the
 * very same bits, and only bits that have not been seen before need it. */
#include "tune/examiner.h"

#include "check/guarded.h"
#include "plan/options.h"
#include "support/tensor.h"
#include "tune/precompile.h"
#include "tune/workload.h"

#include <xxhash.h>

enum { BRIEF_ROUNDS = 3 };

typedef struct Bench {
    Scope *scope;
    const TuningSubject *subject;
    const evt_tune_options *options;
    GuardedMemory memory; // holds the integer fill; without arguments until it is first needed
    evt_tensor *results;  // by argument
    Workload workload;
    Map right_hashes;           // of the results of plans that passed the checker
    LIST(const Plan *) checked; // those plans
} Bench;

static CheckRequest request_for(const TuningSubject *subject, const Plan *plan) {
    return (CheckRequest){.dag = subject->dag,
                          .arguments = subject->arguments,
                          .options = subject->options,
                          .device = subject->device,
                          .fills = 1 << FILL_INTEGER | 1 << FILL_GAUSSIAN,
                          .plan = plan};
}

/* With the checker's seed, so that the integer fill is the one that it judges. */
static void fill_inputs(Bench *bench, Fill fill) {
    const Dag *dag = bench->subject->dag;
    for (int i = 0; i < dag->arguments.count; i++)
        if (argument_has_contents(&dag->arguments.items[i]))
            fill_argument(bench->scope, dag, i, &bench->memory.on_host[i], fill, 0);
}

static void prepare_memory(Bench *bench) {
    if (bench->memory.arguments)
        return;
    const Dag *dag = bench->subject->dag;
    CheckRequest request = request_for(bench->subject, NULL);
    bench->memory = guarded_create(bench->scope, &request);
    bench->memory.samples_inputs = true;
    bench->results = NEW(bench->scope, evt_tensor, dag->arguments.count);
    for (int i = 0; i < dag->arguments.count; i++)
        if (dag->arguments.items[i].is_output)
            bench->results[i] = guarded_result(bench->scope, &bench->memory, i);
    guarded_begin(&bench->memory, 0);
    fill_inputs(bench, FILL_GAUSSIAN);
    evt_tensor *gaussian = scope_copy(bench->scope, bench->memory.on_host, dag->arguments.count, sizeof *gaussian);
    for (int i = 0; i < dag->arguments.count; i++)
        if (dag->arguments.items[i].by_value) // the workload goes on reading it
            gaussian[i].data = scope_copy(bench->scope, gaussian[i].data, 1, (type_bits(gaussian[i].type) + 7) / 8);
    bench->workload = workload_create(bench->scope, bench->subject->device, dag, gaussian);
    fill_inputs(bench, FILL_INTEGER);
}

/* Adds a line to `faults` for each write that goes astray. */
static uint64_t hash_of_results(Scope *scope, Bench *bench, const Plan *plan, Text *faults) {
    GuardedMemory *memory = &bench->memory;
    Executable executable = executable_load(scope, memory->device, plan);
    guarded_add_workspace(scope, memory, plan->workspace_bytes);
    guarded_upload(scope, memory, 0);
    evt_error error;
    if (executable_launch(&executable, memory->on_device, memory->workspace.device.data, (size_t)plan->workspace_bytes,
                          NULL, &error))
        fail_with(scope, &error);
    memory->device->synchronise(scope);
    guarded_download(scope, memory, bench->results, faults);
    uint64_t hash = 0;
    for (int i = 0; i < memory->dag->arguments.count; i++)
        if (memory->dag->arguments.items[i].is_output)
            hash = XXH3_64bits_withSeed(bench->results[i].data, (size_t)tensor_bytes(&bench->results[i]).end, hash);
    return hash;
}

static bool has_passed_checker(const Bench *bench, const Plan *plan) {
    for (int i = 0; i < bench->checked.count; i++)
        if (bench->checked.items[i] == plan)
            return true;
    return false;
}

typedef struct Trial {
    Bench *bench;
    const Plan *plan;
    bool is_thorough;
    Text faults;
} Trial;

static void judge(Scope *scope, void *context) {
    Trial *trial = context;
    Bench *bench = trial->bench;
    uint64_t hash = hash_of_results(scope, bench, trial->plan, &trial->faults);
    if (trial->faults.length || (!trial->is_thorough && map_find(&bench->right_hashes, &hash, sizeof hash)))
        return;
    CheckRequest request = request_for(bench->subject, trial->plan);
    CheckResult result = check_run(scope, &request);
    if (result.ok) {
        *map_slot(&bench->right_hashes, &hash, sizeof hash) = bench;
        PUSH(bench->scope, bench->checked, trial->plan);
    } else {
        text_append(&trial->faults, result.failure);
    }
}

/* A candidate that does not compile is only left out, but a kernel's fault spoils the whole context. */
static const char *check(Scope *scope, void *context, const Plan *plan, bool thoroughly) {
    Trial trial = {context, plan, thoroughly, {scope}};
    if (has_passed_checker(trial.bench, plan))
        return NULL;
    prepare_memory(trial.bench);
    Scope *scratch = scope_child(scope);
    evt_error error;
    evt_status status = scope_run(scratch, &error, judge, &trial);
    scope_destroy(scratch);
    if (status == EVT_ERROR_INTERNAL)
        text_printf(&trial.faults, "%s\n", error.message);
    else if (status == EVT_ERROR_DEVICE)
        fail(scope, status, "with %s: %s", config_options(scope, &plan->config), error.message);
    else if (status)
        fail_with(scope, &error);
    return trial.faults.length ? text_string(&trial.faults) : NULL;
}

static void compile(Scope *scope, void *context, const Plan *const *plans, int count) {
    const Bench *bench = context;
    precompile(scope, plans, count, bench->subject->device->target.arch, bench->options);
}

static const Timing *time_plans(Scope *scope, void *context, const Plan *const *plans, int count, bool briefly) {
    Bench *bench = context;
    prepare_memory(bench);
    return workload_time(scope, &bench->workload, plans, count, briefly ? BRIEF_ROUNDS : TIMING_ROUNDS);
}

Examiner examiner_create(Scope *scope, const TuningSubject *subject, const evt_tune_options *options) {
    Bench *bench = NEW(scope, Bench, 1);
    *bench = (Bench){scope, subject, options, .right_hashes = {scope}};
    return (Examiner){compile, check, time_plans, bench};
}
