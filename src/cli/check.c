#include "cli/check.h"

#include "cli/describe.h"
#include "cli/devices.h"
#include "cli/options.h"
#include "cli/place.h"
#include "cli/repeat.h"
#include "cli/sweep.h"
#include "ir/interleave.h"

#include <inttypes.h>
#include <string.h>

/* This command again, less the fill and the seed, which the checker adds for the run that failed. */
static const char *repeating_command(const Job *job, const Device *device) {
    static const char *const left_out[] = {"--device", "--fill", "--seed", "--json"};
    Words words = check_words(job->scope, job->settings, job->text, left_out, COUNT_OF(left_out));
    if (device) {
        PUSH(job->scope, words, "--device");
        PUSH(job->scope, words, device->kind);
    }
    return check_command_line(job->scope, job->settings, &words);
}

static FiledList locate_against(const Job *job) {
    const Bindings *given = &job->settings->against;
    LIST(const char *) names = {0};
    for (int i = 0; i < job->argument_count; i++)
        if (job->dag->arguments.items[i].is_output)
            PUSH(job->scope, names, job_written_name(job, i));
    FiledList located = filed_in_whole_files(job->files, "--against", given, names.items, names.count);
    for (int i = 0; i < given->count; i++)
        if (!binding_is_whole_file(given->items[i]))
            PUSH(job->scope, located, filed_locate(job->files, given->items[i]));
    return located;
}

/* The files keep their own types, so that no cast hides a value that the output's type cannot hold. */
static void read_against(const Job *job, CheckRequest *request) {
    job_require_inputs(job);
    FiledList located = locate_against(job);
    evt_tensor *tensors = NEW(job->scope, evt_tensor, located.count);
    for (int i = 0; i < located.count; i++) {
        int argument = job_output(job, "--against", located.items[i].name);
        const Argument *output = &job->dag->arguments.items[argument];
        StoredArray array = filed_read(job->scope, job->report, located.items[i], job->arguments[argument].type);
        tensors[i] = stored_describe(&array, output->name);
        tensors[i].data = stored_convert(job->scope, &array, tensors[i].type);
        if (output->packing)
            tensors[i] =
                tensor_packed_view(job->scope, &tensors[i], output->packing, job->dag->convolution->interleave);
    }
    request->against = tensors;
    request->against_count = located.count;
}

static json_t *element_json(const CheckElement *element) {
    double base = (double)element->base;
    return json_pack("{so so so so so sb}", "index", report_extents(element->rank, element->index), "result",
                     report_number(base + element->result), "expected", report_number(base + element->expected), "low",
                     report_number(base + element->low), "high", report_number(base + element->high), "allows_nan",
                     element->allows_nan);
}

static json_t *statistics_json(const CheckStatistics *statistics) {
    if (statistics->count == 0)
        return json_null();
    return json_pack("{sI sf sf sf sf ss}", "count", (json_int_t)statistics->count, "error", statistics->error,
                     "error_limit", statistics->error_limit, "bias", statistics->bias, "bias_limit",
                     statistics->bias_limit, "bias_direction", statistics->is_outward ? "outward" : "upward");
}

static json_t *output_json(const Report *report, const CheckOutput *output) {
    return json_pack("{so sI sI sI sI sI sI sI so so so}", "name", report_string(report, output->name), "count",
                     (json_int_t)output->count, "total", (json_int_t)output->total, "wrong", (json_int_t)output->wrong,
                     "exact", (json_int_t)output->exact, "unchecked", (json_int_t)output->unchecked, "trivial",
                     (json_int_t)output->trivial, "kept", (json_int_t)output->kept, "bound_used",
                     report_number(output->bound_used), "statistics", statistics_json(&output->statistics), "worst",
                     output->count ? element_json(&output->worst) : json_null());
}

static json_t *run_json(const Report *report, const CheckRun *run) {
    json_t *outputs = json_array();
    for (int i = 0; i < run->outputs.count; i++)
        json_array_append_new(outputs, output_json(report, &run->outputs.items[i]));
    json_t *seed = run->seed <= INT64_MAX ? json_integer((json_int_t)run->seed) : json_sprintf("%" PRIu64, run->seed);
    return json_pack("{sb ss so ss? so}", "ok", run->ok, "fill", run->fill, "seed", seed, "reference", run->reference,
                     "outputs", outputs);
}

static void describe_result(Report *report, const CheckResult *result, const Device *device) {
    json_t *runs = json_array();
    for (int i = 0; i < result->runs.count; i++)
        json_array_append_new(runs, run_json(report, &result->runs.items[i]));
    report_set(report, "runs", runs);
    report_set(report, "failure", report_string(report, result->failure));
    report_set(report, "weakness", report_string(report, result->weakness));
    report_set(report, "dump", report_string(report, result->dump_path));

    if (result->plan)
        describe_plan(report, result->plan);
    report_printf(report, "\n%s%s%s", result->summary, result->failure ? result->failure : "",
                  result->weakness ? result->weakness : "");
    if (result->dump_path)
        report_printf(report, "saved in %s\n", result->dump_path);
    report->proved_little = result->weakness;
    report_printf(report, "%s%s%s\n",
                  !result->ok        ? "FAILED"
                  : result->weakness ? "INCONCLUSIVE"
                                     : "ok",
                  device ? " on " : "", device ? device->kind : "");
}

CheckResult job_check(const Job *job, const Device **device) {
    const Settings *settings = job->settings;
    CheckRequest request = {.dag = job->dag,
                            .arguments = job->arguments,
                            .options = &job->options,
                            .fills = settings->fills,
                            .seed = settings->seed,
                            .reference = settings->reference,
                            .samples = settings->samples,
                            .has_tolerance = settings->atol.given || settings->rtol.given,
                            .atol = settings->atol.value,
                            .rtol = settings->rtol.value,
                            .dump = settings->dump};
    if (settings->against.count) {
        read_against(job, &request);
        report_set(job->report, "device", json_string("cpu"));
    } else {
        request.device = job_choose_device(job, CHOICE_SIM);
    }
    request.command = repeating_command(job, request.device);
    job_load_inputs(job);
    request.placements = job_place_arguments(job);
    if (request.device)
        request.options = job_recall(job, request.device).options;
    describe_signature(job);
    *device = request.device;
    return check_run(job->scope, &request);
}

static void refuse_idle_options(Scope *scope, const Settings *settings) {
    static const char *const of_sweeps[] = {"--jobs", "--time-limit", "--case-timeout"};
    const char *idle = option_given(settings, of_sweeps, COUNT_OF(of_sweeps));
    if (idle && !settings->sizes_path && !settings->configs)
        fail(scope, EVT_ERROR_ARGUMENT, "%s is for many checks at once: add --sizes or --configs", idle);
    if (settings->set && !settings->sizes_path)
        fail(scope, EVT_ERROR_ARGUMENT, "--set chooses among the rows of --sizes, which is missing");
}

static bool perform_check(Scope *scope, const Settings *settings, Report *report) {
    bool judges_files = settings->against.count > 0;
    if (!judges_files && settings->device == CHOICE_CPU)
        fail(scope, EVT_ERROR_ARGUMENT,
             "--device cpu is the interpreter, which check compares kernels with: use sim or cuda, or --against");
    refuse_idle_options(scope, settings);
    if (settings->sizes_path || settings->configs)
        return sweep_perform(scope, settings, report);
    Job job = job_create(scope, settings, report, judges_files ? PROBLEM_NEEDS_FILES : PROBLEM_IS_PICKED);
    const Device *device;
    CheckResult result = job_check(&job, &device);
    describe_result(report, &result, device);
    return result.ok;
}

const Command check_command = {
    .name = "check",
    .bit = CHECK,
    .summary = "compare the kernels' results, or anyone else's, with the interpreter's",
    .description = "Every element must lie within a bound that is derived for it. Inputs that --in leaves out are\n"
                   "filled in several ways, one run each. With no sizes given, a small ragged problem is picked.\n"
                   "Without a GPU, the kernels run on the simulator.\n",
    .examples = "  evtc check -e 'D = relu(accum + alpha) + C'\n"
                "  evtc check swiglu.evt --gemm 512x512x256 --dtype bf16 --fill gaussian,special --seed 7\n"
                "  evtc check -e 'D = relu(accum + bias)' --conv fprop --input 2x28x28x64 --filter 96x3x3x64 --pad 1\n"
                "  evtc check -e 'D = accum + C' --sizes layers.csv --conv fprop,dgrad,wgrad --dtype bf16\n"
                "  evtc check -e 'D = gelu(accum)' --in A=a.npy --in B=b.npy --against D=theirs.npy\n",
    .perform = perform_check,
};
