#include "api/host_run.h"
#include "cli/command.h"
#include "cli/describe.h"
#include "cli/devices.h"
#include "interp/interpret.h"
#include "interp/strides.h"
#include "ir/interleave.h"
#include "support/file.h"

/* Stages all the files and drops them again, so that a long computation does not end in a refusal. */
static void require_writable(const Job *job, const Bindings *outputs) {
    StagedFiles files = {scope_child(job->scope)};
    for (int i = 0; i < outputs->count; i++) {
        report_require_destination(job->report, outputs->items[i].value, true);
        job_protect_sources(job, outputs->items[i].value, false);
        files_stage(&files, outputs->items[i].value);
    }
    scope_destroy(files.scope);
}

static void write_outputs(const Job *job, const Bindings *outputs) {
    StagedFiles files = {scope_child(job->scope)};
    for (int i = 0; i < job->argument_count; i++) {
        if (!job->dag->arguments.items[i].is_output)
            continue;
        Scope *encoding = scope_child(job->scope);
        evt_tensor plain = argument_unpacked(encoding, job->dag, i, &job->arguments[i]);
        Text file = npy_encode(encoding, &plain);
        file_append(files_stage(&files, binding_find(outputs, job->arguments[i].name)), file.bytes, file.length);
        scope_destroy(encoding);
    }
    files_commit(&files);
    scope_destroy(files.scope);
}

static bool perform_run(Scope *scope, const Settings *settings, Report *report) {
    Job job = job_create(scope, settings, report, PROBLEM_NEEDS_FILES);
    job_require_inputs(&job);
    const Bindings outputs = job_output_bindings(&job, "--out", &settings->outputs);
    job_require_outputs(&job, &outputs);
    require_writable(&job, &outputs);
    report_set(report, "signature", signature_json(&job));

    job_load_inputs(&job);
    for (int i = 0; i < job.argument_count; i++)
        if (!argument_has_contents(&job.dag->arguments.items[i]))
            tensor_allocate_host(scope, &job.arguments[i]);
    const Device *device = job_choose_device(&job, CHOICE_CPU);
    if (device) {
        const Plan *plan = run_from_host(scope, device, job.dag, job.arguments, job_recall(&job, device).options);
        report_set(report, "kernels", json_integer(plan->kernels.count));
    } else {
        dag_interpret(scope, job.dag, job.arguments);
    }
    write_outputs(&job, &outputs);
    return true;
}

const Command run_command = {
    .name = "run",
    .bit = RUN,
    .summary = "compute a program's outputs from .npy files",
    .description = "Sizes, types and layouts come from the files. Every input needs --in and every output --out.\n"
                   "Either all outputs are written or none is. Without a GPU, the interpreter computes them.\n",
    .examples =
        "  evtc run -e 'D = relu(accum + alpha) + C' --in A=a.npy --in B=b.npy --in C=c.npy --in alpha=1.5 \\\n"
        "      --out D=d.npy\n"
        "  evtc run swiglu.evt --dtype bf16 --in A=x.npy --in B=w.npy --out D=y.npy --device sim\n"
        "  evtc run -e 'D = accum' --conv dgrad --input 8x56x56x64 --pad 1 --stride 2 --in A=dy.npy --in B=w.npy \\\n"
        "      --out D=dx.npy\n",
    .perform = perform_run,
};
