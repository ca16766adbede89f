#include "cli/describe.h"
#include "cli/devices.h"
#include "cli/options.h"
#include "cli/place.h"
#include "ir/interleave.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

/* Appends a word so that a POSIX shell reads it back unchanged. */
static void append_word(Text *line, const char *word) {
    bool is_plain = *word;
    for (const char *letter = word; *letter; letter++)
        is_plain &= isalnum((unsigned char)*letter) || strchr("_-+=.,:/@%", *letter);
    text_append(line, line->length ? " " : "");
    text_append(line, is_plain ? "" : "'");
    for (; *word; word++)
        text_append(line, *word == '\'' ? "'\\''" : (char[]){*word, '\0'});
    text_append(line, is_plain ? "" : "'");
}

static void append_option(Text *line, const char *name, const char *value) {
    if (value && strncmp(value, "--", 2) == 0) {
        append_word(line, scope_printf(line->scope, "%s=%s", name, value));
        return;
    }
    append_word(line, name);
    if (value)
        append_word(line, value);
}

static bool can_be_named_again(const char *path) {
    struct stat status;
    return path && *path != '-' && strncmp(path, "/dev/", 5) != 0 && stat(path, &status) == 0 &&
           S_ISREG(status.st_mode);
}

/* This command again, less the fill and the seed, which the checker adds for the run that failed. */
static const char *repeating_command(const Job *job, const Device *device) {
    static const char *const left_out[] = {"--expression", "--device", "--fill", "--seed", "--json"};
    const Settings *settings = job->settings;
    Text line = {job->scope};
    append_word(&line, settings->executable);
    append_word(&line, check_command.name);
    if (can_be_named_again(settings->program_path))
        append_word(&line, settings->program_path);
    else
        append_option(&line, "-e", job->text);
    for (int i = 0; i < settings->given.count; i++) {
        GivenOption given = settings->given.items[i];
        bool kept = true;
        for (int j = 0; j < COUNT_OF(left_out); j++)
            kept &= strcmp(given.option->name, left_out[j]) != 0;
        if (kept)
            append_option(&line, given.option->name, given.value);
    }
    if (device)
        append_option(&line, "--device", device->kind);
    return text_string(&line);
}

/* The files keep their own types, so that no cast hides a value that the output's type cannot hold. */
static const evt_tensor *read_against(const Job *job, const Bindings *against) {
    job_require_inputs(job);
    job_require_output_names(job, "--against", against);
    evt_tensor *tensors = NEW(job->scope, evt_tensor, against->count);
    for (int i = 0; i < against->count; i++) {
        NpyArray array = array_read(job->scope, against->items[i].value);
        tensors[i] = npy_describe(&array, against->items[i].name);
        tensors[i].data = npy_convert(job->scope, &array, tensors[i].type);
        for (int j = 0; j < job->argument_count; j++) {
            const Argument *output = &job->dag->arguments.items[j];
            if (output->packing && strcmp(output->name, tensors[i].name) == 0)
                tensors[i] =
                    tensor_packed_view(job->scope, &tensors[i], output->packing, job->dag->convolution->interleave);
        }
    }
    return tensors;
}

static json_t *element_json(const CheckElement *element) {
    return json_pack("{so so so so so sb}", "index", report_extents(element->rank, element->index), "result",
                     report_number(element->result), "expected", report_number(element->expected), "low",
                     report_number(element->low), "high", report_number(element->high), "allows_nan",
                     element->allows_nan);
}

static json_t *output_json(const Report *report, const CheckOutput *output) {
    return json_pack("{so sI sI sI sI sI so so}", "name", report_string(report, output->name), "count",
                     (json_int_t)output->count, "wrong", (json_int_t)output->wrong, "exact", (json_int_t)output->exact,
                     "unchecked", (json_int_t)output->unchecked, "trivial", (json_int_t)output->trivial, "bound_used",
                     report_number(output->bound_used), "worst",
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
    report_printf(report, "%s%s%s\n", result->ok ? "ok" : "FAILED", device ? " on " : "", device ? device->kind : "");
}

static bool perform_check(Scope *scope, const Settings *settings, Report *report) {
    bool judges_files = settings->against.count > 0;
    if (!judges_files && settings->device == CHOICE_CPU)
        fail(scope, EVT_ERROR_ARGUMENT,
             "--device cpu is the interpreter, which check compares kernels with: use sim or cuda, or --against");
    Job job = job_create(scope, settings, report, judges_files ? PROBLEM_NEEDS_FILES : PROBLEM_IS_PICKED);
    CheckRequest request = {.dag = job.dag,
                            .arguments = job.arguments,
                            .options = &job.options,
                            .against_count = settings->against.count,
                            .fills = settings->fills,
                            .seed = settings->seed,
                            .reference = settings->reference,
                            .has_tolerance = settings->atol.given || settings->rtol.given,
                            .atol = settings->atol.value,
                            .rtol = settings->rtol.value,
                            .dump = settings->dump};
    if (judges_files) {
        request.against = read_against(&job, &settings->against);
        report_set(report, "device", json_string("cpu"));
    } else {
        request.device = job_choose_device(&job, CHOICE_SIM);
    }
    request.command = repeating_command(&job, request.device);
    job_load_inputs(&job);
    request.placements = job_place_arguments(&job);
    describe_signature(&job);
    CheckResult result = check_run(scope, &request);
    describe_result(report, &result, request.device);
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
                "  evtc check -e 'D = gelu(accum)' --in A=a.npy --in B=b.npy --against D=theirs.npy\n",
    .perform = perform_check,
};
