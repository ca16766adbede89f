/* What stays in the product's kernel, and what is said about the rest. */
#include "codegen/planning.h"

#include <string.h>

enum { M = 4096, N = 6144, K = 256 };

/* Each row runs on both mainloops. */
static const Plan *plan_row(Row *row, const char *text, int n, const char *others) {
    int arch = row->number % 2 ? 80 : 90;
    row_label(row, "sm_%d, %s %s", arch, text, others ? others : "");
    const char *operands = gemm_text(row->scope, EVT_BF16, M, n ? n : N, K);
    return planned(row->scope, text, scope_printf(row->scope, "%s %s", operands, others ? others : ""),
                   (evt_options){.arch = arch});
}

#define HEADS "x = reshape(accum, (-1, 48, 128)); "
#define ANGLES "c: f32[m, 1, 64]; s: f32[m, 1, 64]; "

static const struct {
    const char *text;
    int n;
} fused[] = {
    {"gate, up = chunk(accum, 2); D = silu(gate) * up"},
    {"gate, up = deinterleave(accum); D = silu(gate) * up"},
    {"up, gate = chunk(accum + bias, 2); D = silu(gate) * up"},
    {"x = reshape(accum, (size(0), -1, 2)); D = silu(x[:, :, 0]) * x[:, :, 1]"},
    {ANGLES HEADS "even, odd = deinterleave(x); D = interleave(even * c - odd * s, even * s + odd * c)"},
    {ANGLES HEADS "low, high = chunk(x, 2); D = concat((low * c - high * s, low * s + high * c), dim=-1)"},
    {"x = permute(reshape(accum + bias, (8, 512, 3, 16, 128)), (2, 0, 3, 1, 4)); Q = x[0]; K = x[1]; V = x[2]"},
    {"def heads(x): return permute(reshape(x, (8, 512, -1, 128)), (0, 2, 1, 3))\n"
     "q, k, v = chunk(accum, 3); Q = heads(q); K = heads(k); V = heads(v)"},
    {"def heads(x): return permute(reshape(x, (8, 512, -1, 128)), (0, 2, 1, 3))\n"
     "Q = heads(accum[:, :4096]); K = heads(accum[:, 4096:5120]); V = heads(accum[:, 5120:])"},
    {HEADS "Q = x[:, :32]; K = x[:, 32:40]; V = x[:, 40:]"},
    {"w: f32[128]; " HEADS "D = x * rsqrt(mean(x * x, dim=-1, keepdim=True) + eps) * w"},
    {HEADS "y = x - mean(x, dim=-1, keepdim=True); D = y * rsqrt(mean(y * y, dim=-1, keepdim=True) + eps)"},
    {HEADS "S: f32 = max(abs(x), dim=-1) / 448; D: e4m3 = reshape(x / S[:, :, None], (size(0), -1)); return D, S"},
    {"D = softmax(accum, dim=-1)", 256},
    {"D = softmax(accum * alpha + C, dim=-1)", 200},
    {"D = softmax(accum, dim=-1)", 7},
    {HEADS "D = softmax(x, dim=-1)"},
    {"D = transpose(accum + bias)"},
    {"D = accum - C * mean(accum * C, dim=-1, keepdim=True)", 128},
    {HEADS "g: f32[m, 48, 128]; D = x - g * mean(x * g, dim=-1, keepdim=True)"},
    {"c: f32[m, 1, 16]; " HEADS
     "a, b = x[..., :16], x[..., 16:32]; D = concat((a * c - b, b * c + a, x[..., 32:]), dim=-1)"},
    {ANGLES "x = rms_norm(reshape(accum, (-1, 24, 256))); r = x[..., :64]\n"
            "D = concat((r * c + concat((-r[..., 32:], r[..., :32]), dim=-1) * s, x[..., 64:]), dim=-1)"},
    {"c: f32[m, 1, 32]; x = reshape(accum, (-1, 32, 192)); a, b = deinterleave(x[..., 128:])\n"
     "D = concat((x[..., :128], interleave(a * c - b, b * c + a)), dim=-1)"},
    {"x = reshape(accum, (-1, 8, 6, 128)); Q = x[:, :, :4]; K = x[:, :, 4]; V = x[:, :, 5]"},
    {"x = reshape(accum, (-1, 8, 768)); Q = x[..., :128]; K = x[..., 128:256]; V = x[..., 256:512]; Z = silu(x[..., "
     "512:])"},
    {"g: f32[96]; " HEADS "D = concat((silu(x[..., :32]), x[..., 32:] * g), dim=-1)"},
};

static void fused_row(Row *row) {
    const Plan *plan = plan_row(row, fused[row->number / 2].text, fused[row->number / 2].n, NULL);
    REQUIRE(row->scope, plan->kernels.count == 1 && !plan->workspace_bytes, "%s", plan_remarks(row->scope, plan));
}

Test(fusion, takes_one_kernel) { run_rows(2 * COUNT_OF(fused), fused_row, NULL); }

static const char *const reducing[] = {
    "F = sqrt(sum(accum * accum, dim=1))",
    "S = sum(accum, dim=0)",
    "T = max(abs(accum + bias))",
    "R = rsqrt(mean(accum * accum, dim=-1) + eps)",
    "P = argmax(accum + bias, dim=-1); L = logsumexp(accum + bias, dim=-1)",
    "V = mean(accum * accum, dim=0) - mean(accum, dim=0) ** 2",
    "T = sum(max(accum, dim=1))",
    "S = sum(reshape(accum, (-1, 48, 128)), dim=(0, 2))",
};

static void reducing_row(Row *row) {
    const Plan *plan = plan_row(row, reducing[row->number / 2], 0, NULL);
    REQUIRE(row->scope, plan->workspace_bytes < M * N / 4, "%lld bytes of workspace:\n%s",
            (long long)plan->workspace_bytes, plan_remarks(row->scope, plan));
}

Test(fusion, a_program_that_only_reduces_never_stores_the_product) {
    run_rows(2 * COUNT_OF(reducing), reducing_row, NULL);
}

static const struct {
    const char *text, *reason;
} cut[] = {
    {"D = softmax(accum, dim=-1)", "its rows are wider than the kernel holds"},
    {"D = softmax(accum, dim=0)", "it needs a reduction that spans several tiles"},
    {"D = accum[:, :4096] + transpose(accum[:, :4096])", "elements of the product that different threads hold"},
    {HEADS "D = x[..., :48]", "it keeps neither a range of the product's columns"},
    {HEADS "D = concat((x[..., 16:], x[..., :16]), dim=-1)", "it keeps neither a range of the product's columns"},
    {"D = accum[:, ::-1]", "it keeps neither a range of the product's columns"},
    {"D = concat((accum, C), dim=0)", "it joins the product with values that do not come from it"},
    {"w: f32[3]; D = accum[:, :, None] * w", "it broadcasts a value of the product to a larger shape"},
    {"D = sum(reshape(accum, (-1, 2, size(-1))), dim=1)", "it reduces over neither all rows, all columns"},
    {"D = accum + C + E + F + G + H + I + J + K + L + M + N + O + P + Q + R + S + T", "17 loads, and its budget is"},
};

static void cut_row(Row *row) {
    const char *remarks = plan_remarks(row->scope, plan_row(row, cut[row->number / 2].text, 0, NULL));
    REQUIRE(row->scope, strstr(remarks, cut[row->number / 2].reason), "%s", remarks);
}

Test(fusion, a_cut_has_its_reason) { run_rows(2 * COUNT_OF(cut), cut_row, NULL); }

static const char *const awkward[] = {
    "D=bf16[4096,6144]+1",        "D=bf16[4096,6144](6145,1)",  "D=bf16[4096,6144]^",      "D=i4[4096,6144](6145,1)",
    "D=f32[4096,6144](-6144,1)",  "C=bf16[4096,6144]+1",        "C=i8[4096,6144](6147,1)", "C=bf16[4096,6144](0,1)",
    "C=f32[4096,6144](1,4097)+1", "C=bf16[4096,6144](12288,2)", "bias=bf16[6144]+1",       "C=bf16[4096,6144]+1 D=C",
};

static void awkward_row(Row *row) {
    const Plan *plan = plan_row(row, "D = relu(accum + bias) + C", 0, awkward[row->number / 2]);
    REQUIRE(row->scope,
            plan->kernels.count == 1 && strcmp(plan->config.mainloop, row->number % 2 ? "mma.sync" : "wgmma") == 0,
            "%s:\n%s", plan->config.mainloop, plan_remarks(row->scope, plan));
}

Test(fusion, awkward_outputs_and_side_inputs_stay_on_the_mainloop) {
    run_rows(2 * COUNT_OF(awkward), awkward_row, NULL);
}

static const struct {
    const char *text;
    int kernels, workspace_per_element;
} wide[] = {
    {"D = softmax(accum)", 2, 4},
    {"D = layer_norm(cast(accum, bf16), bias)", 2, 2},
    {"Z: bf16 = accum + C; D = rms_norm(Z, bias); return D, Z", 2, 0},
    {"gate, up = chunk(accum, 2); D = rms_norm(silu(gate) * up)", 2, 2},
};

static void wide_row(Row *row) {
    const Plan *plan = plan_row(row, wide[row->number / 2].text, 0, NULL);
    REQUIRE(row->scope,
            plan->kernels.count == wide[row->number / 2].kernels &&
                plan->workspace_bytes / M / N == wide[row->number / 2].workspace_per_element,
            "%lld bytes of workspace:\n%s", (long long)plan->workspace_bytes, plan_remarks(row->scope, plan));
}

Test(fusion, a_row_too_wide_for_a_cluster_is_stored_once_and_takes_one_more_kernel) {
    run_rows(2 * COUNT_OF(wide), wide_row, NULL);
}

static void ranges_row(Row *row) {
    const char *heavy = "def f(x): return erf(tanh(erf(log1p(exp(x)))))\n";
    const char *apart = "P: f32 = f(accum[:, :2048]); Q: f32 = f(accum[:, 2048:4096]); R: f32 = f(accum[:, 4096:])";
    const char *together = "D: f32 = f(f(f(accum)))";
    bool is_apart = row->number / 2;
    const Plan *plan = plan_row(row, scope_printf(row->scope, "%s%s", heavy, is_apart ? apart : together), 0, NULL);
    REQUIRE(row->scope, plan->kernels.count == 2 - is_apart, "%s", plan_remarks(row->scope, plan));
}

Test(fusion, the_budget_counts_what_one_tile_runs) { run_rows(4, ranges_row, NULL); }

static void few_rows_row(Row *row) {
    const char *text = "Z: bf16 = accum + C; D = rms_norm(Z, bias); return D, Z";
    int m = (int[]){1, 16, 256, 65536}[row->number];
    row_label(row, "%d rows", m);
    const Plan *plan = planned(row->scope, text, gemm_text(row->scope, EVT_BF16, m, 2048, 2048), (evt_options){0});
    int kernels = m > 256 ? 1 : 2 + (plan->config.split_k > 1);
    REQUIRE(row->scope, plan->kernels.count == kernels && (plan->config.cluster_n > 1) == (kernels == 1), "%s",
            plan_remarks(row->scope, plan));
}

Test(fusion, few_rows_are_spread_over_the_gpu_and_not_held_whole) { run_rows(4, few_rows_row, NULL); }

static void by_product_row(Row *row) {
    const Plan *plan = plan_row(row, "x = silu(C); D = accum * x; E = x * 2; return D, E", 0, NULL);
    REQUIRE(row->scope, plan->kernels.count == 1, "%s", plan_remarks(row->scope, plan));
}

Test(fusion, an_output_that_shares_the_epilogues_work_is_stored_there) { run_rows(2, by_product_row, NULL); }

static void gathered_sum_row(Row *row) {
    const Plan *plan = plan_row(row, "back: i32[512, 8]; y: bf16 = accum; D = sum(y[back], dim=1)", 0, NULL);
    const char *remarks = plan_remarks(row->scope, plan);
    REQUIRE(row->scope, plan->kernels.count == 2 && strstr(remarks, "computes D, a row at a time"), "%s", remarks);
}

Test(fusion, a_few_gathered_rows_are_summed_in_one_kernel_of_rows) { run_rows(2, gathered_sum_row, NULL); }
