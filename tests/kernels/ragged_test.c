/* Ragged products, with several tiles for each block, groups that are empty or end anywhere, and each kind of tile. */
#include "kernels/rig.h"

#include "check/check.h"
#include "harness/gemm_job.h"

#define PLAIN "accum = matmul(A, B, offsets=ends); "
#define GATHERED "rows: i32[size(0, A)]; accum = matmul(A[rows], B, offsets=ends); "
#define DEPTH_OF_A "rows: i32[size(1, A)]; accum = matmul(A[:, rows], B, offsets=ends); "
#define DEPTH_OF_B "rows: i64[size(0, B)]; accum = matmul(A, B[rows], offsets=ends); "

typedef struct Case {
    const char *product, *epilogue;
    int groups, n;
    bool divides_k;
    int tile[2], cluster, cluster_n; // for wgmma
    int kernels[2];                  // on wgmma and on mma.sync
} Case;

// clang-format off
static const Case cases[] = {
    {PLAIN, "bias: f16[size(0, B), n]; D = accum + bias[group_index()] + C", 5, 264, false, {128, 256}, 2, 0, {1, 1}},
    {PLAIN, "D = accum * (group_index()[:, None] + 1); R = sum(accum, dim=1); return D, R", 70, 136, false, {128, 128}, 0, 2, {2, 1}},
    {PLAIN, "D = rms_norm(accum + C)", 3, 384, false, {64, 128}, 0, 3, {1, 2}},
    {PLAIN, "D = add_along_axis(accum, group_index()[:, None], size(0, B), dim=0)", 4, 72, false, {64, 128}},
    {GATHERED, "gate, up = chunk(accum, 2); D = silu(gate) * up", 33, 256, false, {64, 256}, 0, 0, {1, 1}},
    {PLAIN, "D = accum + C", 5, 136, true, {128, 128}, 2, 0, {1, 1}},
    {PLAIN, "D = accum", 40, 64, true, {64, 64}, 0, 0, {1, 1}},
    {DEPTH_OF_A, "D = accum", 4, 264, true, {128, 256}, 0, 0, {1, 2}},
    {DEPTH_OF_B, "D = accum", 4, 200, true, {128, 192}, 0, 0, {1, 2}},
};
// clang-format on

static void case_row(Row *row) {
    const Rig *rig = row->context;
    const Case *each = &cases[row->number];
    bool is_hopper = rig->options.arch == ARCH_HOPPER;
    const char *text = scope_printf(row->scope, "ends: %s[%d]; %s%s", row->number % 2 ? "i64" : "i32", each->groups,
                                    each->product, each->epilogue);
    row_label(row, "%s", text);
    int tokens = rig->is_gpu ? 20011 : 395;
    GemmJob job = gemm_job(row->scope, text, EVT_F16,
                           each->divides_k ? (GemmSize){rig->is_gpu ? 1000 : 136, each->n, tokens}
                                           : (GemmSize){tokens, each->n, 136, .b_batches = each->groups});
    if (each->divides_k) { // each token is a line, in both
        job.arguments[0].strides[0] = job.arguments[1].strides[1] = 1;
        job.arguments[0].strides[1] = job.arguments[0].shape[0], job.arguments[1].strides[0] = each->n;
    }
    job.options.arch = rig->options.arch, job.options.mainloop = rig->options.mainloop;
    if (is_hopper) {
        job.options.tile[0] = each->tile[0], job.options.tile[1] = each->tile[1];
        job.options.cluster = each->cluster, job.options.cluster_n = each->cluster_n;
    }
    CheckResult result =
        check_run(row->scope, &(CheckRequest){job.dag, job.arguments, NULL, &job.options, rig_device_for_thread(rig)});
    REQUIRE(row->scope, result.ok && !result.weakness, "%s", result.ok ? result.weakness : result.failure);
    REQUIRE(row->scope, !each->kernels[0] || result.plan->kernels.count == each->kernels[!is_hopper], "%d kernels",
            result.plan->kernels.count);
}

KernelTest(ragged_products_are_right) { run_rows(COUNT_OF(cases), case_row, rig); }
