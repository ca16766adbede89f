#include "runtime/executable.h"

#include "runtime/launch.h"
#include "support/tensor.h"

Executable executable_load(Scope *scope, const Device *device, const Plan *plan) {
    const LaunchData *data = &plan->launch;
    device_require_target(scope, device, plan->target);
    return (Executable){
        data, device,
        data->kernel_count ? device->load(scope, device, plan->source, data->kernels, data->kernel_count) : NULL,
        processors_left(device->processors, plan->spare_processors)};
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
                                         workspace, workspace_bytes, stream},
                                error);
    step_values_release(&steps);
    return status;
}

static evt_tensor device_copy(Scope *scope, const Device *device, const evt_tensor *host, bool uploads) {
    ByteRange range = tensor_bytes(host);
    size_t bytes = (size_t)(range.end - range.begin), skew = ((uintptr_t)host->data + (uintptr_t)range.begin) % 16;
    // An i4 store touches a whole word.
    char *first = (char *)device_allocate_for(scope, device, skew + bytes + 4, host->name) + skew;
    if (uploads && bytes)
        device->upload(scope, first, (const char *)host->data + range.begin, bytes);
    evt_tensor copy = *host;
    copy.memory = EVT_DEVICE;
    copy.data = first - range.begin;
    return copy;
}

const Plan *run_from_host(Scope *scope, const Device *device, const Dag *dag, const evt_tensor *arguments,
                          const evt_options *options) {
    Scope *memory = scope_child(scope);
    evt_tensor *copies = NEW(scope, evt_tensor, dag->arguments.count);
    for (int i = 0; i < dag->arguments.count; i++) {
        const Argument *argument = &dag->arguments.items[i];
        ByteRange range = tensor_bytes(&arguments[i]);
        bool has_gaps = (range.end - range.begin) * 8 != tensor_count(&arguments[i]) * type_bits(arguments[i].type);
        copies[i] = argument->by_value ? arguments[i]
                                       : device_copy(memory, device, &arguments[i], !argument->is_output || has_gaps);
    }
    const Plan *plan = plan_build(scope, dag, copies, options, device_target(scope, device, options->arch));
    Executable executable = executable_load(scope, device, plan);
    evt_error error;
    if (executable_launch(&executable, copies, NULL, 0, NULL, &error))
        fail_with(scope, &error);
    device->synchronise(scope);
    for (int i = 0; i < dag->arguments.count; i++) {
        ByteRange range = tensor_bytes(&arguments[i]);
        if (dag->arguments.items[i].is_output && range.end > range.begin)
            device->download(scope, (char *)arguments[i].data + range.begin, (char *)copies[i].data + range.begin,
                             (size_t)(range.end - range.begin));
    }
    scope_destroy(memory);
    return plan;
}
