#include "check/check.h"

#include "check/cause.h"
#include "check/dump.h"
#include "check/effort.h"
#include "check/exact_cache.h"
#include "check/statistics.h"
#include "check/their_kernel.h"
#include "check/verdict.h"
#include "codegen/pipeline.h"

#include <inttypes.h>
#include <string.h>

enum {
    DEFAULT_FILLS = 1 << FILL_INTEGER | 1 << FILL_SPARSE | 1 << FILL_UNIFORM | 1 << FILL_GAUSSIAN | 1 << FILL_SPECIAL,
    SAMPLED_FILLS = 1 << FILL_INTEGER | 1 << FILL_SPARSE, // exact at any k
    FILLS_WITH_TWO_FORMS = 1 << FILL_SPARSE | 1 << FILL_SPECIAL,
};

typedef struct Checker {
    Scope *scope; // holds the result
    Scope *work;  // holds the tensors, which go when the check ends
    const CheckRequest *request;
    CheckResult result;
    Effort effort;
    Expectation *expectation;
    const evt_tensor *on_host; // the arguments of the run in hand
    LIST(Comparison) comparisons;

    // For kernels that it launches.
    const evt_tensor *given; // the request's arguments, less the data of those that the run in hand fills
    int group_unit;          // of the fills for someone else's kernel
    GuardedMemory memory;
    Executable executable;
    evt_tensor *results; // by argument
} Checker;

static bool needs_filling(const Dag *dag, const evt_tensor *arguments, int argument) {
    const evt_tensor *tensor = &arguments[argument];
    return argument_has_contents(&dag->arguments.items[argument]) && !tensor->data && tensor_count(tensor) > 0;
}

/* -1 if every input is given. */
static int first_to_fill(const Dag *dag, const evt_tensor *arguments) {
    for (int i = 0; i < dag->arguments.count; i++)
        if (needs_filling(dag, arguments, i))
            return i;
    return -1;
}

static void validate(Scope *scope, const CheckRequest *request) {
    if (request->has_tolerance && !(request->atol >= 0 && request->rtol >= 0))
        fail(scope, EVT_ERROR_ARGUMENT, "atol and rtol must be 0 or more, not %g and %g", request->atol, request->rtol);
    if (request->fills >> FILL_COUNT)
        fail(scope, EVT_ERROR_ARGUMENT, "there are only %d fills", FILL_COUNT);
    if (!request->device && request->against_count == 0)
        fail(scope, EVT_ERROR_ARGUMENT, "there is nothing to check: no output was given");
    int missing = first_to_fill(request->dag, request->arguments);
    if (!request->device && missing >= 0)
        fail(scope, EVT_ERROR_ARGUMENT, "judging another kernel's results needs its input '%s'",
             request->arguments[missing].name);
    if (request->dump && request->kernel)
        fail(scope, EVT_ERROR_INTERNAL, "the results of another's kernel do not last until a dump");
    if (request->dump)
        dump_require_folder(scope, request->dump);
}

static bool same_shape(const Node *node, const evt_tensor *tensor) {
    bool same = node->shape.rank == tensor->rank;
    for (int axis = 0; same && axis < tensor->rank; axis++)
        same = node->shape.extents[axis]->value == tensor->shape[axis];
    return same;
}

static void add_comparison(Checker *checker, int argument, const evt_tensor *result) {
    const CheckRequest *request = checker->request;
    const Plan *plan = checker->result.plan;
    bool is_like_accum = same_shape(request->dag->accum, result);
    bool has_grid = dag_raggedness(request->dag) != RAGGED_ROWS; // or else each group has tiles of its own
    const int *tile = plan && plan->config.mainloop && is_like_accum && has_grid ? plan->config.tile : NULL;
    Conv conv = conv_of(request->dag->convolution);
    Comparison comparison = {request->dag->arguments.items[argument].node, result,
                             conv.kind && is_like_accum ? tile_map_of_convolution(&conv, tile)
                                                        : tile_map_create(result, tile)};
    if (argument_is_stored(&request->dag->arguments.items[argument]))
        comparison.before = &checker->on_host[argument];
    if (request->dump && checker->effort.sample.count == 0)
        comparison.expected = dense_tensor_like(checker->work, &request->arguments[argument]);
    PUSH(checker->work, checker->comparisons, comparison);
}

/* Returns where the reference came from. */
static const char *compare_results(Checker *checker, bool is_filled) {
    const CheckRequest *request = checker->request;
    Comparison *comparisons = checker->comparisons.items;
    int count = checker->comparisons.count;
    bool caches = checker->effort.caches;
    CacheKey key = caches ? exact_cache_key(checker->work, &checker->memory) : (CacheKey){0};
    if (caches && exact_cache_matches(checker->work, key, comparisons, count))
        return "cache";
    expectation_prepare(checker->expectation, checker->on_host);
    compare_outputs(checker->work, checker->expectation, request, request->kernel && is_filled, comparisons, count);
    if (checker->expectation->budget.judges_wholes && !request->has_tolerance)
        statistics_judge(checker->work, checker->expectation, comparisons, count);
    if (caches)
        exact_cache_store(checker->work, key, comparisons, count);
    return checker->effort.device ? "device" : "host";
}

static void describe_wrong(const Checker *checker, const Comparison *comparison, Text *faults) {
    const evt_tensor *result = comparison->result;
    bool is_guarded =
        checker->results && result == &checker->results[dag_find_argument(checker->request->dag, result->name)];
    bool is_poison = is_guarded && guarded_is_poison(&checker->memory, result, comparison->worst_position);
    bool seeks_cause = checker->expectation->budget.foreign && !checker->request->has_tolerance;
    verdict_describe_wrong(faults, comparison, is_poison,
                           seeks_cause ? cause_of_failure(checker->work, checker->expectation, comparison, is_poison)
                                       : NULL);
}

/* `faults` has what was found before the comparison, and becomes the failure. */
static void judge_run(Checker *checker, const char *fill, uint64_t seed, bool can_compare, Text *faults) {
    const CheckRequest *request = checker->request;
    CheckRun run = {fill ? fill : "given", seed, can_compare ? compare_results(checker, fill) : NULL};
    for (int i = 0; can_compare && i < checker->comparisons.count; i++) {
        const Comparison *comparison = &checker->comparisons.items[i];
        PUSH(checker->scope, run.outputs, comparison->output);
        if (comparison->output.wrong > 0 || !statistics_pass(&comparison->output.statistics))
            describe_wrong(checker, comparison, faults);
    }
    run.ok = checker->result.ok = faults->length == 0;
    PUSH(checker->scope, checker->result.runs, run);
    if (run.ok)
        return;
    if (request->command && fill)
        text_printf(faults, "To repeat it: %s --fill %s --seed %" PRIu64 "\n", request->command, fill, seed);
    else if (request->command)
        text_printf(faults, "To repeat it: %s\n", request->command);
    checker->result.failure = text_string(faults);
}

static int output_named(const Checker *checker, const char *name) {
    const Dag *dag = checker->request->dag;
    for (int i = 0; i < dag->arguments.count; i++)
        if (dag->arguments.items[i].is_output && strcmp(dag->arguments.items[i].name, name) == 0)
            return i;
    fail(checker->scope, EVT_ERROR_ARGUMENT, "'%s' is not an output of the program", name);
}

static void check_against(Checker *checker) {
    Scope *scope = checker->scope;
    const CheckRequest *request = checker->request;
    checker->on_host = request->arguments;
    for (const evt_tensor *theirs = request->against; theirs < request->against + request->against_count; theirs++) {
        int argument = output_named(checker, theirs->name);
        const evt_tensor *ours = &request->arguments[argument];
        if (!same_shape(request->dag->arguments.items[argument].node, theirs))
            fail(scope, EVT_ERROR_ARGUMENT, "the result given for '%s' has shape %s, but the program's has %s",
                 theirs->name, extents_text(scope, theirs->rank, theirs->shape),
                 extents_text(scope, ours->rank, ours->shape));
        if (!theirs->data && tensor_count(theirs) > 0)
            fail(scope, EVT_ERROR_ARGUMENT, "the result given for '%s' has no data", theirs->name);
        add_comparison(checker, argument, theirs);
    }
    Budget budget = budget_loosest(checker->work, request->dag, request->options);
    checker->expectation =
        expectation_create(checker->work, request->dag, budget, checker->effort.device, checker->effort.sample);
    judge_run(checker, NULL, request->seed, true, &(Text){scope});
}

/* Returns what they promise. */
static Budget load_our_kernels(Checker *checker) {
    const CheckRequest *request = checker->request;
    const Dag *dag = request->dag;
    Target target = device_target(checker->scope, request->device, request->options->arch);
    device_require_target(checker->scope, request->device, target);
    const Plan *plan = request->plan
                           ? request->plan
                           : plan_build(checker->scope, dag, checker->memory.on_device, request->options, target);
    checker->result.plan = plan;
    checker->executable = executable_load(checker->work, request->device, plan);
    Budget budget = budget_of_model(checker->work, dag, plan->errors);
    budget.judges_wholes = first_to_fill(dag, request->arguments) < 0;
    return budget;
}

static void prepare_launches(Checker *checker) {
    const CheckRequest *request = checker->request;
    const Dag *dag = request->dag;
    checker->memory = guarded_create(checker->work, request);
    checker->memory.samples_inputs = checker->effort.sample.count > 0;
    checker->on_host = checker->memory.on_host;
    checker->given = request->arguments;
    Budget budget = request->kernel ? budget_loosest(checker->work, dag, request->options) : load_our_kernels(checker);
    guarded_add_workspace(checker->work, &checker->memory, request->kernel ? 0 : checker->result.plan->workspace_bytes);
    checker->expectation =
        expectation_create(checker->work, dag, budget, checker->effort.device, checker->effort.sample);
    checker->results = NEW(checker->work, evt_tensor, dag->arguments.count);
    for (int i = 0; i < dag->arguments.count; i++)
        if (dag->arguments.items[i].is_output) {
            checker->results[i] = guarded_result(checker->work, &checker->memory, i);
            add_comparison(checker, i, &checker->results[i]);
        }
}

static void launch_our_kernels(Scope *scope, Checker *checker) {
    const GuardedMemory *memory = &checker->memory;
    evt_error error;
    if (executable_launch(&checker->executable, memory->on_device, memory->workspace.device.data,
                          (size_t)checker->result.plan->workspace_bytes, NULL, &error))
        fail_with(scope, &error);
    checker->request->device->synchronise(scope);
}

static void run_kernels(Checker *checker, Fill fill, uint64_t seed) {
    Scope *scope = scope_child(checker->work);
    const CheckRequest *request = checker->request;
    const Dag *dag = request->dag;
    GuardedMemory *memory = &checker->memory;
    int launch = checker->result.runs.count;
    guarded_begin(memory, launch);
    for (int i = 0, output = 0; i < dag->arguments.count; i++) {
        if (needs_filling(dag, checker->given, i) && request->kernel)
            fill_argument_tamely(scope, dag, i, &memory->on_host[i], fill, seed, checker->group_unit);
        else if (needs_filling(dag, checker->given, i))
            fill_argument(scope, dag, i, &memory->on_host[i], fill, seed);
        else if (argument_has_contents(&dag->arguments.items[i]))
            copy_elements(&memory->on_host[i], &checker->given[i]);
        if (dag->arguments.items[i].is_output)
            checker->comparisons.items[output++].result = &checker->results[i];
    }
    guarded_upload(scope, memory, launch);
    Text faults = {checker->scope};
    if (!request->kernel)
        launch_our_kernels(scope, checker);
    bool can_compare =
        !request->kernel || their_kernel_launch(scope, request, memory, checker->comparisons.items, &faults);
    guarded_download(scope, memory, checker->results, &faults);
    judge_run(checker, first_to_fill(dag, checker->given) >= 0 ? fill_names[fill] : NULL, seed, can_compare, &faults);
    scope_destroy(scope);
}

static void begin_with_given_data(Checker *checker) {
    const CheckRequest *request = checker->request;
    const Dag *dag = request->dag;
    bool is_all_given = first_to_fill(dag, request->arguments) < 0;
    if (is_all_given)
        run_kernels(checker, FILL_INTEGER, request->seed);
    checker->group_unit = their_kernel_group_unit(checker->work, request, is_all_given);
    evt_tensor *kept = scope_copy(checker->work, request->arguments, (size_t)dag->arguments.count, sizeof *kept);
    for (int i = 0; i < dag->arguments.count; i++)
        if (!dag->arguments.items[i].by_value && !(request->fixed && request->fixed[i]))
            kept[i].data = NULL;
    checker->given = kept;
}

/* There are always two launches or more, so that state left by one shows in the next. */
static void check_kernels(Checker *checker) {
    const CheckRequest *request = checker->request;
    unsigned usual = checker->effort.sample.count > 0 ? SAMPLED_FILLS : DEFAULT_FILLS;
    prepare_launches(checker);
    if (request->kernel)
        begin_with_given_data(checker);
    unsigned fills = first_to_fill(request->dag, checker->given) < 0 ? 1 : request->fills ? request->fills : usual;
    unsigned with_two_forms = FILLS_WITH_TWO_FORMS | (request->kernel ? 1 << FILL_INTEGER : 0);
    for (unsigned fill = 0; fill < FILL_COUNT; fill++) {
        unsigned bit = 1U << fill, seeds = !(fills & bit) ? 0 : fills == bit || bit & with_two_forms ? 2 : 1;
        for (unsigned i = 0; i < seeds && checker->result.ok; i++)
            run_kernels(checker, (Fill)fill, request->seed + i);
    }
}

CheckResult check_run(Scope *scope, const CheckRequest *request) {
    validate(scope, request);
    Checker checker = {scope, scope_child(scope), request, {.ok = true}, effort_choose(scope, request)};
    if (request->device)
        check_kernels(&checker);
    else
        check_against(&checker);
    CheckResult result = checker.result;
    result.summary = verdict_summary(scope, &result);
    result.weakness = result.ok && !request->has_tolerance ? verdict_weakness(scope, &result) : NULL;
    if (request->dump) {
        const char *report = scope_printf(scope, "%s%s", result.summary, result.ok ? "" : result.failure);
        Dump dump = {request->dag,
                     result.plan,
                     &result.runs.items[result.runs.count - 1],
                     checker.on_host,
                     checker.comparisons.items,
                     report};
        result.dump_path = dump_write(scope, request->dump, &dump);
    }
    scope_destroy(checker.work);
    return result;
}
