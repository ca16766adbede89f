#include "fuzz/trial.h"

#include "ir/ragged.h"
#include "runtime/compile.h"
#include "support/tensor.h"

#include <stdio.h>
#include <string.h>

const char *const verdict_names[VERDICT_COUNT] = {
    "passed", "not valid", "refused", "wrong result", "kernel fault", "internal error", "crash", "hang", "cannot run",
};

const FeatureInfo feature_table[FEATURE_COUNT] = {
    [FEATURE_CONVOLUTION] = {"convolution", "on a convolution"},
#define MAINLOOP(file, name) [FEATURE_MAINLOOP + MAINLOOP_##file] = {#file, "on the " name " mainloop"},
#include "plan/mainloops.def"
#undef MAINLOOP
    [FEATURE_NO_PRODUCT] = {"no_product", "with no product to compute"},
    [FEATURE_FUSED] = {"fused", "fused"},
    [FEATURE_CUT] = {"cut", "cut, with the rest in general kernels"},
    [FEATURE_PINGPONG] = {"pingpong", "on the ping-pong schedule"},
    [FEATURE_CLUSTER] = {"cluster", "in clusters"},
    [FEATURE_SERIAL_SPLIT] = {"serial_split_k", "with serial split-K"},
    [FEATURE_PARALLEL_SPLIT] = {"parallel_split_k", "with parallel split-K"},
    [FEATURE_CLUSTER_SPLIT] = {"cluster_split_k", "with split-K in a cluster"},
    [FEATURE_MANY_TILES] = {"many_tiles", "with more tiles than the device has multiprocessors"},
    [FEATURE_REDUCES] = {"reduces", "with a reduction"},
    [FEATURE_WIDE_ROWS] = {"wide_rows", "with a reduction of more than 256 elements that is used again"},
    [FEATURE_LOOKUP] = {"lookup", "with a lookup by indices"},
    [FEATURE_SCATTER] = {"add_along_axis", "with add_along_axis"},
    [FEATURE_TOP] = {"topk", "with topk"},
    [FEATURE_STORE] = {"store", "with an output that is written in part"},
    [FEATURE_WRITTEN_PRODUCT] = {"written_product", "with the product written out"},
    [FEATURE_RAGGED_ROWS] = {"ragged_rows", "with groups of rows"},
    [FEATURE_RAGGED_DEPTH] = {"ragged_k", "with groups along k"},
    [FEATURE_PACKED] = {"packed", "with a packed operand"},
    [FEATURE_SCALED] = {"scaled", "with scales along k"},
    [FEATURE_IN_PLACE] = {"in_place", "with an output in place"},
    [FEATURE_PROVED_LITTLE] = {"proved_little", "that proved little about some output"},
};

static bool is_cut(const Plan *plan) {
    for (int i = 0; i < plan->notes.count; i++)
        if (strstr(plan->notes.items[i], "is not fused") || strstr(plan->notes.items[i], "nothing is fused"))
            return true;
    return false;
}

static bool has_node(const Dag *dag, NodeKind kind) {
    for (int id = 0; id < dag->nodes.count; id++)
        if (dag->nodes.items[id]->kind == kind && !dag_is_groups(dag, dag->nodes.items[id]))
            return true;
    return false;
}

static int64_t element_count(const Dag *dag, const Node *node) { return shape_count(dag->sizes, &node->shape)->value; }

/* Whether what follows from a reduction of more than a tile's width is broadcast again. */
static bool reuses_wide_rows(Scope *scope, const Dag *dag) {
    enum { WIDEST_TILE = 256 };
    bool *is_reduced = NEW(scope, bool, dag->nodes.count);
    for (int id = 0; id < dag->nodes.count; id++) {
        const Node *node = dag->nodes.items[id];
        for (int i = 0; i < node->operand_count; i++) {
            int64_t own = element_count(dag, node), read = element_count(dag, node->operands[i]);
            if (is_reduced[node->operands[i]->id] && own > read * WIDEST_TILE)
                return true;
            is_reduced[id] |=
                is_reduced[node->operands[i]->id] || (node->kind == NODE_REDUCE && read > own * WIDEST_TILE);
        }
    }
    return false;
}

/* The fewest that can cover accum. */
static int64_t tile_count(const FuzzCase *fuzz_case, const Config *config) {
    evt_tensor accum = case_shape(fuzz_case, CONV_ACCUM);
    const GemmSizes *gemm = &fuzz_case->gemm;
    if (fuzz_case->conv.kind || fuzz_case->placements[ARGUMENT_B].is_shared)
        return tensor_count(&accum) / config->tile[0] / config->tile[1];
    return tensor_count(&accum) / gemm->m / gemm->n * ((gemm->m + config->tile[0] - 1) / config->tile[0]) *
           ((gemm->n + config->tile[1] - 1) / config->tile[1]);
}

static unsigned features_of(Scope *scope, const Device *device, const FuzzCase *fuzz_case, const CheckResult *result) {
    const Plan *plan = result->plan;
    const Config *config = &plan->config;
    bool has[FEATURE_COUNT] = {[FEATURE_CONVOLUTION] = fuzz_case->conv.kind != EVT_CONV_NONE,
                               [FEATURE_NO_PRODUCT] = !plan->config.mainloop,
                               [FEATURE_REDUCES] = has_node(plan->dag, NODE_REDUCE),
                               [FEATURE_WIDE_ROWS] = reuses_wide_rows(scope, plan->dag),
                               [FEATURE_LOOKUP] = has_node(plan->dag, NODE_GATHER),
                               [FEATURE_SCATTER] = has_node(plan->dag, NODE_SCATTER),
                               [FEATURE_TOP] = has_node(plan->dag, NODE_TOP),
                               [FEATURE_STORE] = has_node(plan->dag, NODE_STORE),
                               [FEATURE_WRITTEN_PRODUCT] = plan->dag->writes_product,
                               [FEATURE_RAGGED_ROWS] = dag_raggedness(plan->dag) == RAGGED_ROWS,
                               [FEATURE_RAGGED_DEPTH] = dag_raggedness(plan->dag) == RAGGED_DEPTH,
                               [FEATURE_PACKED] = fuzz_case->is_packed,
                               [FEATURE_SCALED] = dag_scale_block(plan->dag) > 0,
                               [FEATURE_IN_PLACE] = plan->launch.in_place_count > 0,
                               [FEATURE_PROVED_LITTLE] = result->weakness != NULL};
    if (plan->config.mainloop) {
        for (int row = 0; row < MAINLOOP_COUNT; row++)
            has[FEATURE_MAINLOOP + row] = config->mainloop == mainloop_names[row];
        has[is_cut(plan) ? FEATURE_CUT : FEATURE_FUSED] = true;
        has[FEATURE_PINGPONG] = config->schedule == EVT_SCHEDULE_PINGPONG;
        has[FEATURE_CLUSTER] = config_cluster_blocks(config) > 1;
        if (config->split_k_mode)
            has[FEATURE_SERIAL_SPLIT + config->split_k_mode - EVT_SPLIT_SERIAL] = config->split_k > 1;
        has[FEATURE_MANY_TILES] = tile_count(fuzz_case, config) > device->processors;
    }
    unsigned features = 0;
    for (int feature = 0; feature < FEATURE_COUNT; feature++)
        features |= (unsigned)has[feature] << feature;
    return features;
}

Outcome outcome_of_error(const evt_error *error) {
    static const Verdict verdicts[] = {
        [EVT_ERROR_SOURCE] = VERDICT_REFUSED, [EVT_ERROR_ARGUMENT] = VERDICT_REFUSED,
        [EVT_ERROR_MEMORY] = VERDICT_UNABLE,  [EVT_ERROR_UNAVAILABLE] = VERDICT_UNABLE,
        [EVT_ERROR_DEVICE] = VERDICT_FAULTED, [EVT_ERROR_INTERNAL] = VERDICT_INTERNAL,
    };
    Outcome outcome = {verdicts[error->status]};
    snprintf(outcome.message, sizeof outcome.message, "%s", error->message);
    return outcome;
}

typedef struct Settling {
    const FuzzCase *fuzz_case;
    CheckRequest request;
} Settling;

static void settle(Scope *scope, void *context) {
    Settling *settling = context;
    settling->request = case_request(scope, settling->fuzz_case);
}

void trial_run(Scope *scope, const Device *device, const FuzzCase *fuzz_case, bool also_nvrtc, Outcome *outcome) {
    Settling settling = {fuzz_case};
    evt_error error;
    if (scope_run(scope, &error, settle, &settling)) {
        *outcome = outcome_of_error(&error);
        outcome->verdict = outcome->verdict == VERDICT_REFUSED ? VERDICT_MALFORMED : outcome->verdict;
        return;
    }
    settling.request.device = device;
    settling.request.reference = REFERENCE_HOST;
    CheckResult result = check_run(scope, &settling.request);
    if (result.ok && also_nvrtc && result.plan->launch.kernel_count > 0)
        compile_cuda(scope, result.plan->source, result.plan->target.arch, CODE_CUBIN);
    *outcome = (Outcome){result.ok ? VERDICT_PASSED : VERDICT_WRONG, features_of(scope, device, fuzz_case, &result)};
    snprintf(outcome->message, sizeof outcome->message, "%s", result.ok ? "" : result.failure);
}
