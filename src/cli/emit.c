#include "cli/command.h"
#include "cli/describe.h"
#include "cli/devices.h"
#include "cli/values.h"
#include "export/export.h"
#include "ir/print.h"
#include "runtime/compile.h"
#include "support/file.h"
#include "support/overlap.h"

#include <string.h>
#include <strings.h>
#include <sys/stat.h>

static Format format_of_path(const char *path) {
    static const struct {
        const char *extension;
        Format format;
    } extensions[] = {{".ptx", FORMAT_PTX}, {".cubin", FORMAT_CUBIN}, {".ir", FORMAT_IR}, {".evt", FORMAT_IR},
                      {".dot", FORMAT_DOT}, {".gv", FORMAT_DOT},      {".c", FORMAT_C}};
    const char *extension = strrchr(path, '.');
    for (int i = 0; extension && i < COUNT_OF(extensions); i++)
        if (strcasecmp(extension, extensions[i].extension) == 0)
            return extensions[i].format;
    return FORMAT_CUDA;
}

static Compiled as_code(const char *text) { return (Compiled){text, strlen(text)}; }

static Compiled generate(Scope *scope, const Plan *plan, Format format) {
    switch (format) {
    case FORMAT_PTX:
        return as_code(compile_cuda(scope, plan->source, plan->target.arch, CODE_PTX).code);
    case FORMAT_CUBIN:
        return compile_cuda(scope, plan->source, plan->target.arch, CODE_CUBIN);
    case FORMAT_IR:
        return as_code(dag_print_program(scope, plan->dag));
    case FORMAT_DOT:
        return as_code(dag_print_dot(scope, plan->dag));
    default:
        return as_code(plan_standalone_source(scope, plan));
    }
}

/* Planning reads only the addresses, so the two tensors are given one that leads nowhere. */
static void share_memory(const Job *job, Binding pair) {
    job_require_name(job, "--in-place", pair.value, false);
    Bindings given = {&pair, 1};
    const Problem arguments = {job->arguments, job->argument_count};
    evt_tensor *input = (evt_tensor *)problem_tensor(&arguments, pair.value);
    evt_tensor *output =
        (evt_tensor *)problem_tensor(&arguments, job_output_bindings(job, "--in-place", &given).items->name);
    input->data = output->data = NEW(job->scope, char, 1);
    if (input - job->arguments <= ARGUMENT_B || input->memory != EVT_DEVICE || !tensors_are_one_view(input, output))
        fail(job->scope, EVT_ERROR_ARGUMENT,
             "--in-place: '%s' must be an input other than A or B, with the type, shape and strides of '%s'",
             input->name, output->name);
}

static void stage_text(StagedFiles *files, const char *path, const char *text) {
    file_append(files_stage(files, path), text, strlen(text));
}

/* A file of the pair that the user did not name is replaced only if an export wrote it. */
static void require_replaceable(const Job *job, const char *path, const char *named) {
    job_protect_sources(job, path, true);
    file_require_writable(job->scope, path);
    struct stat status;
    if (strcmp(path, named) == 0 || stat(path, &status) != 0 || !S_ISREG(status.st_mode) || !status.st_size)
        return;
    if (!export_wrote(file_read(job->scope, path, SIZE_MAX).data))
        fail(job->scope, EVT_ERROR_ARGUMENT,
             "will not write '%s', which evtc did not generate: choose another name, or remove it", path);
}

/* `path` names either file of the pair, or both without their extensions. */
static void emit_c(const Job *job, const char *path) {
    Scope *scope = job->scope;
    const char *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path, *extension = strrchr(name, '.');
    bool has_extension = extension && (strcmp(extension, ".c") == 0 || strcmp(extension, ".h") == 0);
    const char *stem = scope_printf(scope, "%.*s", (int)strlen(path) - 2 * has_extension, path);
    name = stem + (name - path);
    if (!*name || strcmp(path, "-") == 0)
        fail(scope, EVT_ERROR_ARGUMENT, "--format c writes NAME.c and NAME.h: give -o NAME.c");
    const char *source_path = scope_printf(scope, "%s.c", stem), *header_path = scope_printf(scope, "%s.h", stem);
    require_replaceable(job, source_path, path);
    require_replaceable(job, header_path, path);

    const Settings *settings = job->settings;
    ExportRequest request = {name,
                             job->program,
                             {job->arguments, job->argument_count, job->options},
                             settings->archs.items,
                             settings->archs.count};
    if (!request.arch_count) {
        request.archs = &job_plan(job)->target.arch;
        request.arch_count = 1;
    }
    ExportFiles export = export_c(scope, &request);
    StagedFiles files = {scope};
    stage_text(&files, source_path, export.source);
    stage_text(&files, header_path, export.header);
    files_commit(&files);

    Text archs = {scope};
    for (int i = 0; i < request.arch_count; i++)
        text_printf(&archs, "%s%s", i ? "," : "", target_arch_name(scope, request.archs[i]));
    report_set(job->report, "arch", json_string(text_string(&archs)));
    report_set(job->report, "bytes", json_integer((json_int_t)strlen(export.source)));
    report_set(job->report, "path", report_string(job->report, source_path));
    report_set(job->report, "header", report_string(job->report, header_path));
    report_set(job->report, "prefix", json_string(export.prefix));
    report_set(job->report, "variants", json_integer(export.variant_count));
    report_set(job->report, "cubins", json_integer(export.cubin_count));
}

static bool perform_emit(Scope *scope, const Settings *settings, Report *report) {
    const char *path = settings->output_path ? settings->output_path : "-";
    Format format = settings->format ? settings->format : format_of_path(path);
    bool goes_in_json = report->as_json && strcmp(path, "-") == 0 && format != FORMAT_CUBIN;
    Job job = job_create(scope, settings, report, PROBLEM_IS_PICKED);
    for (int i = 0; i < settings->in_place.count; i++)
        share_memory(&job, settings->in_place.items[i]);
    report_set(report, "signature", signature_json(&job));
    report_set(report, "format", json_string(format_choices.names[format]));
    if (format == FORMAT_C) {
        job.options.tuning = EVT_TUNING_OFF; // the pair serves many sizes and GPUs
        emit_c(&job, path);
        return true;
    }
    if (settings->archs.count > 1)
        fail(scope, EVT_ERROR_ARGUMENT, "only --format c takes several architectures");
    if (!goes_in_json) {
        report_require_destination(report, path, format == FORMAT_CUBIN);
        job_protect_sources(&job, path, true);
        file_require_writable(scope, path);
    }
    const Plan *plan = job_plan(&job);
    Compiled code = generate(scope, plan, format);

    report_set(report, "arch", json_string(target_arch_name(scope, plan->target.arch)));
    report_set(report, "bytes", json_integer((json_int_t)code.size));
    report_set(report, goes_in_json ? "code" : "path", report_string(report, goes_in_json ? code.code : path));
    if (!goes_in_json)
        file_write(scope, path, code.code, code.size);
    return true;
}

const Command emit_command = {
    .name = "emit",
    .bit = EMIT,
    .summary = "write the generated code",
    .description = "cuda is one self-contained file, ir is the optimised program in the language itself, and dot is\n"
                   "its graph for Graphviz. c is a .c and .h pair that takes sizes at run time and needs only the\n"
                   "CUDA driver. None needs a GPU; ptx, cubin and c need NVRTC.\n",
    .examples =
        "  evtc emit -e 'D = relu(accum + alpha) + C' --gemm 4096x4096x4096 -o relu.cu\n"
        "  evtc emit swiglu.evt --gemm 8192x28672x4096 --dtype bf16 --arch sm_80 --format cubin -o k.cubin\n"
        "  evtc emit -e 'D = relu(accum)' --conv fprop --input 8x224x224x3 --filter 64x7x7x3 --pad 3 --stride 2\n"
        "  evtc emit swiglu.evt --gemm 8192x28672x4096 --arch sm_80,sm_90a --format c -o swiglu.c\n"
        "  evtc emit swiglu.evt --format dot | dot -Tsvg > swiglu.svg\n",
    .perform = perform_emit,
};
