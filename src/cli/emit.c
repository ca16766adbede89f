#include "cli/command.h"
#include "cli/describe.h"
#include "cli/devices.h"
#include "cli/values.h"
#include "ir/print.h"
#include "runtime/compile.h"
#include "support/file.h"

#include <string.h>
#include <strings.h>

static Format format_of_path(const char *path) {
    static const struct {
        const char *extension;
        Format format;
    } extensions[] = {{".ptx", FORMAT_PTX}, {".cubin", FORMAT_CUBIN}, {".ir", FORMAT_IR},
                      {".evt", FORMAT_IR},  {".dot", FORMAT_DOT},     {".gv", FORMAT_DOT}};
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

static bool perform_emit(Scope *scope, const Settings *settings, Report *report) {
    const char *path = settings->output_path ? settings->output_path : "-";
    Format format = settings->format ? settings->format : format_of_path(path);
    bool goes_in_json = report->as_json && strcmp(path, "-") == 0 && format != FORMAT_CUBIN;
    Job job = job_create(scope, settings, report, PROBLEM_IS_PICKED);
    if (!goes_in_json) {
        report_require_destination(report, path, format == FORMAT_CUBIN);
        file_require_writable(scope, path);
    }
    const Plan *plan = job_plan(&job);
    Compiled code = generate(scope, plan, format);

    report_set(report, "signature", signature_json(&job));
    report_set(report, "arch", json_string(target_arch_name(scope, plan->target.arch)));
    report_set(report, "format", json_string(format_choices.names[format]));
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
                   "its graph for Graphviz. None needs a GPU; ptx and cubin need NVRTC.\n",
    .examples =
        "  evtc emit -e 'D = relu(accum + alpha) + C' --gemm 4096x4096x4096 -o relu.cu\n"
        "  evtc emit swiglu.evt --gemm 8192x28672x4096 --dtype bf16 --arch sm_80 --format cubin -o k.cubin\n"
        "  evtc emit -e 'D = relu(accum)' --conv fprop --input 8x224x224x3 --filter 64x7x7x3 --pad 3 --stride 2\n"
        "  evtc emit swiglu.evt --format dot | dot -Tsvg > swiglu.svg\n",
    .perform = perform_emit,
};
