#include "tune/workload.h"

#include "support/tensor.h"

enum { ALIGNMENT = 256 };

static evt_tensor *upload_set(Scope *scope, const Device *device, const Dag *dag, const evt_tensor *arguments) {
    evt_tensor *set = scope_copy(scope, arguments, (size_t)dag->arguments.count, sizeof *set);
    for (int i = 0; i < dag->arguments.count; i++) {
        if (dag->arguments.items[i].by_value)
            continue;
        ByteRange range = tensor_bytes(&set[i]);
        int64_t before = (ALIGNMENT - 1 - range.begin) / ALIGNMENT * ALIGNMENT;
        // An i4 store touches a whole word.
        char *data = (char *)device_allocate_for(scope, device, (size_t)(before + range.end + 4), set[i].name) + before;
        if (!dag->arguments.items[i].is_output && range.end > range.begin)
            device->upload(scope, data + range.begin, (char *)set[i].data + range.begin,
                           (size_t)(range.end - range.begin));
        set[i].data = data;
        set[i].memory = EVT_DEVICE;
    }
    return set;
}

Workload workload_create(Scope *scope, const Device *device, const Dag *dag, const evt_tensor *arguments) {
    int64_t set_bytes = 0;
    for (int i = 0; i < dag->arguments.count; i++)
        set_bytes += tensor_bytes(&arguments[i]).end - tensor_bytes(&arguments[i]).begin;
    Workload workload = {device, .set_count = timing_set_count(set_bytes)};
    workload.sets = NEW(scope, evt_tensor *, workload.set_count);
    for (int set = 0; set < workload.set_count; set++)
        workload.sets[set] = upload_set(scope, device, dag, arguments);
    return workload;
}

typedef struct Runner {
    const Workload *workload;
    Executable executable;
    void *workspace;
    size_t workspace_bytes;
} Runner;

static void queue_call(Scope *scope, void *context, int set, void *stream) {
    const Runner *runner = context;
    evt_error error;
    if (executable_launch(&runner->executable, runner->workload->sets[set], runner->workspace, runner->workspace_bytes,
                          stream, &error))
        fail_with(scope, &error);
}

const Timing *workload_time(Scope *scope, const Workload *workload, const Plan *const *plans, int count, int rounds) {
    Scope *scratch = scope_child(scope);
    size_t bytes = 0;
    for (int i = 0; i < count; i++)
        bytes = (size_t)plans[i]->workspace_bytes > bytes ? (size_t)plans[i]->workspace_bytes : bytes;
    void *workspace = bytes ? device_allocate_for(scratch, workload->device, bytes, "the workspace") : NULL;
    Runner *runners = NEW(scratch, Runner, count);
    Contender *contenders = NEW(scratch, Contender, count);
    for (int i = 0; i < count; i++) {
        runners[i] = (Runner){workload, executable_load(scratch, workload->device, plans[i]), workspace, bytes};
        executable_keep(scratch, &runners[i].executable);
        contenders[i] = (Contender){queue_call, &runners[i]};
    }
    const Timing *timings = time_contenders(scope, contenders, count, workload->set_count, rounds);
    scope_destroy(scratch);
    return timings;
}
