/* Judging another kernel's results. */
#include "check/check.h"
#include "api/handle.h"
#include "support/tensor.h"

#include <stdio.h>

typedef struct Call {
    const evt_plan *plan;
    const evt_tensor *tensors;
    size_t count;
    const evt_check_options *options;
    evt_check_result *result;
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
    const CheckRun *run = &result->runs.items[0];
    for (int i = 0; i < run->outputs.count; i++) {
        ours.count += run->outputs.items[i].count;
        ours.wrong += run->outputs.items[i].wrong;
        ours.unchecked += run->outputs.items[i].unchecked;
    }
    snprintf(ours.report, sizeof ours.report, "%s%s%s", result->summary, result->failure ? result->failure : "",
             result->weakness ? result->weakness : "");
    write_sized_struct(theirs, &ours, sizeof ours, offsetof(evt_check_result, report));
}

void check_for_caller(Scope *scope, CheckRequest request, const evt_check_options *options, evt_check_result *result) {
    evt_check_options ours;
    read_sized_struct(scope, &ours, sizeof ours, options, "evt_check_options");
    if (ours.reserved)
        fail(scope, EVT_ERROR_ARGUMENT, "the options have a reserved field set");
    request.has_tolerance = ours.use_tolerance != 0;
    request.atol = ours.atol;
    request.rtol = ours.rtol;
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
