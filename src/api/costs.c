/* What callers need to estimate a launch's time. */
#include "api/handle.h"
#include "codegen/fuse/fusion.h"

#include <string.h>

evt_status evt_plan_describe_work(const evt_plan *plan, evt_plan_work *work, evt_error *error) {
    if (!plan || !work || work->size < offsetof(evt_plan_work, kernels))
        return error_set(error, EVT_ERROR_ARGUMENT,
                         "evt_plan_describe_work needs a plan, and a result whose size field is set to its sizeof");
    const Plan *first = plan->first->plan;
    evt_plan_work ours = {
        0,
        first->flops,
        first->kernels.count,
        first->bytes_moved,
        first->bytes_outside,
        first->config.mainloop,
        first->epilogue_cost,
        first->config.tile[0],
        first->config.tile[2],
        (double)processors_in_clusters(first->target.processors, config_cluster_blocks(&first->config)) /
            first->target.processors};
    write_sized_struct(work, &ours, sizeof ours, sizeof ours);
    return EVT_OK;
}

int32_t evt_primitive_cost(const char *name) {
    for (int op = 0; name && op < OP_COUNT; op++)
        if (strcmp(name, op_table[op].name) == 0)
            return op_cost((Op)op, MATH_COARSE);
    return -1;
}

const evt_budget *evt_epilogue_budget(void) {
    static const evt_budget budget = {BUDGET_INSTRUCTIONS, BUDGET_STORES, BUDGET_LOADS, BUDGET_REDUCTIONS};
    return &budget;
}
