#include "api/host_run.h"

#include "codegen/pipeline.h"
#include "support/tensor.h"

static evt_tensor device_copy(Scope *scope, const Device *device, const evt_tensor *host, bool uploads) {
    ByteRange range = tensor_bytes(host);
    size_t bytes = (size_t)(range.end - range.begin), skew = ((uintptr_t)host->data + (uintptr_t)range.begin) % 16;
    // A nibble's store touches a whole word.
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
        copies[i] = argument->by_value
                        ? arguments[i]
                        : device_copy(memory, device, &arguments[i], argument_has_contents(argument) || has_gaps);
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
