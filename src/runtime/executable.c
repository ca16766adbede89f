#include "runtime/executable.h"

#include "runtime/launch.h"

Executable executable_load(Scope *scope, const Device *device, const Plan *plan) {
    const LaunchData *data = &plan->launch;
    device_require_target(scope, device, plan->target);
    return (Executable){
        data, device,
        data->kernel_count ? device->load(scope, device, plan->source, data->kernels, data->kernel_count) : NULL,
        processors_left(device->processors, plan->spare_processors)};
}

static void free_prepared(void *prepared) { prepared_free(prepared); }

void executable_keep(Scope *scope, Executable *executable) {
    evt_error error;
    if (prepared_create(executable->data, executable->device, NULL, 0, &executable->prepared, &error))
        fail_with(scope, &error);
    scope_defer(scope, free_prepared, executable->prepared);
}

evt_status executable_launch(const Executable *executable, const evt_tensor *arguments, void *workspace,
                             size_t workspace_bytes, void *stream, evt_error *error) {
    const LaunchData *data = executable->data;
    StepValues steps;
    Fit fit = launch_evaluate(data, arguments, executable->processors, &steps);
    if (fit == FIT_NO_MEMORY)
        return error_set(error, EVT_ERROR_MEMORY, "out of memory");
    if (fit == FIT_OTHER_PROBLEM)
        return error_set(error, EVT_ERROR_INTERNAL, "the tensors do not suit the plan that was made for them");
    evt_status status = arguments_check_memory(arguments, data->argument_count, data->output_count, error);
    if (!status)
        status = launch_kernels((Launch){data, executable->device, executable->kernels, arguments, steps.values,
                                         workspace, workspace_bytes, stream, executable->prepared},
                                error);
    step_values_release(&steps);
    return status;
}
