/* Judging another kernel's results. */
#include "check/check.h"
#include "api/handle.h"
#include "runtime/host_copy.h"
#include "support/tensor.h"

#include <stdio.h>

typedef struct Call {
    const evt_plan *plan;
    const evt_tensor *tensors;
    size_t count;
    const evt_check_options *options;
    evt_check_result *result;
    evt_launcher kernel;
    void *context;
    evt_memory memory;
} Call;

static void refuse_overwritten_inputs(Scope *scope, const Bound *bound, int first_output) {
    for (int output = first_output; output < bound->dag->arguments.count; output++)
        for (int input = 0; input < first_output; input++) {
            const evt_tensor *written = &bound->arguments[output], *read = &bound->arguments[input];
            if (written->data == read->data && tensor_count(written) > 0 && tensor_count(read) > 0)
                fail(scope, EVT_ERROR_ARGUMENT, "'%s' was written in place of '%s': give a copy of '%s' as it was",
                     written->name, read->name, read->name);
        }
}

static void write_result(evt_check_result *theirs, const CheckResult *result) {
    evt_check_result ours = {.ok = result->ok && !result->weakness, result->weakness != NULL};
    const CheckRun *run = &result->runs.items[result->ok ? 0 : result->runs.count - 1];
    for (int i = 0; i < run->outputs.count; i++) {
        ours.count += run->outputs.items[i].count;
        ours.wrong += run->outputs.items[i].wrong;
        ours.unchecked += run->outputs.items[i].unchecked;
    }
    snprintf(ours.report, sizeof ours.report, "%s%s%s", result->summary, result->failure ? result->failure : "",
             result->weakness ? result->weakness : "");
    write_sized_struct(theirs, &ours, sizeof ours, offsetof(evt_check_result, report));
}

static const bool *find_fixed(Scope *scope, const CheckRequest *request, const evt_check_options *options) {
    const Dag *dag = request->dag;
    bool *fixed = NEW(scope, bool, dag->arguments.count);
    for (size_t i = 0; i < options->fixed_count; i++) {
        const char *name = options->fixed && options->fixed[i] ? options->fixed[i] : "";
        int argument = dag_find_argument(dag, name);
        if (argument < 0 || !argument_has_contents(&dag->arguments.items[argument]))
            fail(scope, EVT_ERROR_ARGUMENT, "'%s' is to keep its values, but it is no input of the program", name);
        if (!request->arguments[argument].data && tensor_count(&request->arguments[argument]) > 0)
            fail(scope, EVT_ERROR_ARGUMENT, "'%s' is to keep its values, but it has no data", name);
        fixed[argument] = true;
    }
    return fixed;
}

void check_for_caller(Scope *scope, CheckRequest request, const evt_check_options *options, evt_check_result *result) {
    evt_check_options ours;
    read_sized_struct(scope, &ours, sizeof ours, options, "evt_check_options");
    if (ours.reserved)
        fail(scope, EVT_ERROR_ARGUMENT, "the options have a reserved field set");
    request.has_tolerance = ours.use_tolerance != 0;
    request.atol = ours.atol;
    request.rtol = ours.rtol;
    request.fixed = find_fixed(scope, &request, &ours);
    CheckResult verdict = check_run(scope, &request);
    write_result(result, &verdict);
}

static void check(Scope *scope, void *context) {
    const Call *call = context;
    Bound bound = plan_bind(scope, call->plan, call->tensors, call->count);
    bound_require_host_data(scope, &bound, call->tensors, call->count);
    int first_output = 0;
    while (!bound.dag->arguments.items[first_output].is_output)
        first_output++;
    refuse_overwritten_inputs(scope, &bound, first_output);
    CheckRequest request = {.dag = bound.dag,
                            .arguments = bound.arguments,
                            .options = &call->plan->options,
                            .against = bound.arguments + first_output,
                            .against_count = bound.dag->arguments.count - first_output};
    check_for_caller(scope, request, call->options, call->result);
}

evt_status evt_check(const evt_plan *plan, const evt_tensor *tensors, size_t count, const evt_check_options *options,
                     evt_check_result *result, evt_error *error) {
    if (!plan || !result || result->size < offsetof(evt_check_result, proved_little))
        return error_set(error, EVT_ERROR_ARGUMENT,
                         "evt_check needs a plan, and a result whose size field is set to its sizeof");
    result->ok = 0;
    return scope_run_once(error, check, &(Call){plan, tensors, count, options, result});
}

static CheckPlacement placement_of(const Bound *bound, int argument) {
    enum { WIDEST_ALIGNMENT = 256 };
    const evt_tensor *tensor = &bound->arguments[argument];
    CheckPlacement placement = {(int)((uintptr_t)tensor->data % WIDEST_ALIGNMENT * 8) / type_bits(tensor->type)};
    if (!bound->dag->arguments.items[argument].is_output || !tensor->data || tensor_count(tensor) == 0)
        return placement;
    for (int input = 0; !bound->dag->arguments.items[input].is_output; input++)
        if (bound->arguments[input].data == tensor->data && tensor_count(&bound->arguments[input]) > 0)
            placement.in_place = bound->arguments[input].name;
    return placement;
}

static void check_kernel(Scope *scope, void *context) {
    const Call *call = context;
    Bound bound = plan_bind(scope, call->plan, call->tensors, call->count);
    int count = bound.dag->arguments.count;
    CheckPlacement *placements = NEW(scope, CheckPlacement, count);
    CheckRequest request = {bound.dag,
                            bound.arguments,
                            placements,
                            &call->plan->options,
                            call->memory == EVT_DEVICE ? device_require_gpu(scope)
                                                       : device_simulator(scope, ARCH_HOPPER, 0),
                            .kernel = call->kernel,
                            .kernel_context = call->context};
    for (int i = 0; i < count; i++)
        placements[i] = placement_of(&bound, i);
    for (int i = 0; i < count; i++) {
        evt_tensor *argument = &bound.arguments[i];
        if (!argument->data || !argument_has_contents(&bound.dag->arguments.items[i]))
            continue;
        request.gpu = argument->memory == EVT_DEVICE ? device_require_gpu(scope) : request.gpu;
        *argument = tensor_on_host(scope, argument);
    }
    check_for_caller(scope, request, call->options, call->result);
}

evt_status evt_check_kernel(const evt_plan *plan, const evt_tensor *tensors, size_t count, evt_launcher kernel,
                            void *context, evt_memory memory, const evt_check_options *options,
                            evt_check_result *result, evt_error *error) {
    if (!plan || !kernel || (unsigned)memory > EVT_DEVICE || !result ||
        result->size < offsetof(evt_check_result, proved_little))
        return error_set(error, EVT_ERROR_ARGUMENT,
                         "evt_check_kernel needs a plan, a kernel, EVT_HOST or EVT_DEVICE, and a result whose size "
                         "field is set to its sizeof");
    result->ok = 0;
    return scope_run_once(error, check_kernel, &(Call){plan, tensors, count, options, result, kernel, context, memory});
}
