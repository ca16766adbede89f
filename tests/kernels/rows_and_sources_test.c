/* Wide rows, ranges of columns and written operands, with several tiles for each block and ragged edges. */
#include "kernels/rig.h"

#include "check/check.h"
#include "harness/gemm_job.h"

#include <string.h>

#define RESIDUAL "w: f16[n]; Z = accum + C; D = layer_norm(Z, w, bias); return D, Z"
#define HEADS                                                                                                          \
    "w: f16[128]; c: f32[m, 1, 64]; x = rms_norm(reshape(accum[:, :256], (-1, 2, 128)), w); low, high = chunk(x, 2); " \
    "Q = concat((low * c - high, high * c + low), dim=-1); "

typedef struct Case {
    const char *text;
    int n, k;
    int tile[2], cluster_n; // for wgmma
    bool is_cut_without_clusters;
} Case;

static const Case wide_rows[] = {
    {RESIDUAL, 768, 72, {64, 256}, 3, true},
    {RESIDUAL, 600, 72, {128, 128}, 5, true},
    {"D = softmax(accum / 8)", 1000, 200, {128, 256}, 4, true},
    {"D = softmax(accum / 8)", 264, 72, {128, 192}, 2, true},
    {"S: f32 = max(abs(accum), dim=-1, keepdim=True) / 448; D: e4m3 = accum / S; return D, S",
     2048,
     64,
     {64, 256},
     8,
     true},
    {"best, place = topk(accum, 4); return best, place", 384, 72, {64, 128}, 3, true},
};

static const Case ranges_and_sources[] = {
    {HEADS "R = accum[:, 256:512]; return Q, R", 768, 72, {128, 256}}, // each range has its own tiles, and some none
    {HEADS "R = accum[:, 384:]; return Q, R", 640, 72, {128, 256}},
    {"rows: i32[333]; accum = A[rows] @ B; D = accum + C", 296, 200, {128, 256}},
    {"rows: i64[333]; D = A[rows] @ B", 136, 72, {128, 128}},
    {"V: f16[k, 192]; gate, up = chunk(A @ concat((B, V), dim=-1), 2); D = silu(gate) * up", 192, 136},
    {"K: f16[k, 64]; V: f16[k, 104]; D = A @ concat((B, K, V), dim=1)", 128, 72, {128, 256}},
    {"U: f16[m, 16]; V: f16[16, n]; D = concat((A, U), dim=-1) @ concat((B, V), dim=0)", 136, 200},
};

static void check_case(Row *row, const Case *each) {
    const Rig *rig = row->context;
    bool is_hopper = rig->options.arch == ARCH_HOPPER;
    row_label(row, "%s, n = %d", each->text, each->n);
    // More tiles than a GPU has multiprocessors, but few enough for one thread to judge in time.
    int rows = rig->is_gpu ? (5 << 20) / each->n | 1 : 275;
    GemmJob job = gemm_job(row->scope, each->text, EVT_F16, (GemmSize){rows, each->n, each->k});
    for (evt_tensor *tensor = job.arguments; tensor < job.arguments + job.dag->arguments.count; tensor++)
        if (strchr("KV", tensor->name[0])) // stored as B is
            tensor->strides[0] = 1, tensor->strides[1] = tensor->shape[0];
    job.options.arch = rig->options.arch, job.options.mainloop = rig->options.mainloop, job.options.split_k = 1;
    if (is_hopper)
        job.options.tile[0] = each->tile[0], job.options.tile[1] = each->tile[1],
        job.options.cluster_n = each->cluster_n;
    CheckResult result =
        check_run(row->scope, &(CheckRequest){job.dag, job.arguments, NULL, &job.options, rig_device_for_thread(rig)});
    REQUIRE(row->scope, result.ok && !result.weakness, "%s", result.ok ? result.weakness : result.failure);
    REQUIRE(row->scope, result.plan->kernels.count == 1 + (!is_hopper && each->is_cut_without_clusters), "%d kernels",
            result.plan->kernels.count);
    REQUIRE(row->scope, !is_hopper || !each->cluster_n || result.plan->config.cluster_n == each->cluster_n,
            "clusters of %d", result.plan->config.cluster_n);
}

static void wide_row(Row *row) { check_case(row, &wide_rows[row->number]); }
static void range_or_source(Row *row) { check_case(row, &ranges_and_sources[row->number]); }

KernelTest(wide_rows_are_right) { run_rows(COUNT_OF(wide_rows), wide_row, rig); }
KernelTest(ranges_and_sources_are_right) { run_rows(COUNT_OF(ranges_and_sources), range_or_source, rig); }
