#include "api/host_run.h"
#include "cli/command.h"
#include "cli/describe.h"
#include "cli/devices.h"
#include "cli/outputs.h"
#include "interp/interpret.h"

static bool perform_run(Scope *scope, const Settings *settings, Report *report) {
    Job job = job_create(scope, settings, report, PROBLEM_NEEDS_FILES);
    job_require_inputs(&job);
    const Destinations destinations = destinations_settle(&job);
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
    destinations_write(&job, &destinations);
    return true;
}

const Command run_command = {
    .name = "run",
    .bit = RUN,
    .summary = "compute a program's outputs from .npy, .npz or .safetensors files",
    .description = "Sizes, types and layouts come from the files. Every input needs --in and every output --out.\n"
                   "Either all outputs are written or none is. Without a GPU, the interpreter computes them.\n",
    .examples =
        "  evtc run -e 'D = relu(accum + alpha) + C' --in A=a.npy --in B=b.npy --in C=c.npy --in alpha=1.5 \\\n"
        "      --out D=d.npy\n"
        "  evtc run -e 'D = gelu(A @ transpose(B))' --in A=x.npz:hidden --in B=model.safetensors:fc.weight \\\n"
        "      --out y.safetensors\n"
        "  evtc run swiglu.evt --dtype bf16 --in inputs.npz --out D=y.npy --device sim\n"
        "  evtc run -e 'D = accum' --conv dgrad --input 8x56x56x64 --pad 1 --stride 2 --in A=dy.npy --in B=w.npy \\\n"
        "      --out D=dx.npy\n",
    .perform = perform_run,
};
