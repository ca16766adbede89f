/* The programs that bench/ times, at their own sizes. */
#include "codegen/planning.h"
#include "harness/folder.h"
#include "support/file.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct {
    const char *name;
    int kernels;
    double workspace;     // at most, as a share of the product's bytes in the operands' type
    const char *operands; // of a written product, whose sizes do not give them
} workloads[] = {
    {"attention-scores", 1},
    {"cross-entropy", 2, 0.05},
    {"decode", 1},
    {"dropout-residual", 1},
    {"experts-decode", 1, 0, "A=bf16[32,2048] B=bf16[128,2048,1536]^ rows=i32[256] ends=i32[128]"},
    {"experts-down", 2, 1.01, // the weighted rows
     "A=bf16[65536,768] B=bf16[128,768,2048]^ ends=i32[128] w=bf16[65536] back=i32[8192,8]"},
    {"experts-product", 1, 0, "A=bf16[65536,2048] B=bf16[128,2048,1536]^ ends=i32[128]"},
    {"experts-swiglu", 1, 0, "A=bf16[8192,2048] B=bf16[128,2048,1536]^ rows=i32[65536] ends=i32[128]"},
    {"experts-wgrad", 1, 0, "A=bf16[65536,1536] B=bf16[8192,2048] rows=i32[65536] ends=i32[128]"},
    {"experts-wide", 2, 0.15, "A=bf16[8192,4096] B=bf16[8,4096,28672]^ rows=i32[16384] ends=i32[8]"},
    {"fp8-rowwise", 1},
    {"full-precision", 3, 4}, // both operands in two parts
    {"gathered-rows", 1, 0, "A=bf16[8192,2048] B=bf16[2048,1536]^ rows=i32[65536]"},
    {"k-means", 2, 0.05},
    {"lora", 1, 0, "A=bf16[8192,4096] B=bf16[4096,4096]^ U=bf16[8192,16] V=bf16[16,4096]^"},
    {"mlp-dgelu", 2, 0.05},
    {"mlp-gelu", 1},
    {"odd-vocabulary", 1},
    {"plain-4096", 1},
    {"plain-8192", 1},
    {"qkv-cache", 1},
    {"qkv-rope", 1},
    {"relu-residual", 1},
    {"residual-layer-norm", 1},
    {"residual-rms-norm", 2, 0.05},
    {"residual-sumsq", 2, 0.05},
    {"rope", 1},
    {"router", 1},
    {"short-k", 1},
    {"softmax", 1},
    {"split-k", 2, 2 * 132}, // at most a slice of f32 for each processor
    {"swiglu", 1},
    {"swiglu-pair", 1, 0, "A=bf16[8192,4096] B=bf16[4096,14336]^ Up=bf16[4096,14336]^"},
    {"w8a8", 1},
};

typedef struct Workload {
    const Plan *plan;
    double product_bytes;
} Workload;

static const char *after(Scope *scope, const char *text, const char *option) {
    const char *found = strstr(text, option);
    REQUIRE(scope, found, "the file does not give %s", option);
    return found + strlen(option);
}

static Workload plan_workload(Row *row) {
    Scope *scope = row->scope;
    row_label(row, "bench/workloads/%s.evt", workloads[row->number].name);
    const char *text = file_read(scope, row->label, 1 << 16).data, *dtype = after(scope, text, "--dtype ");
    evt_type type = type_from_name(scope_printf(scope, "%.*s", (int)strcspn(dtype, " \n"), dtype));
    long sizes[4] = {0};
    int count = 0;
    for (char *cursor = (char *)after(scope, text, "--gemm"); count == 0 || *cursor == 'x'; count++)
        sizes[count] = strtol(cursor + 1, &cursor, 10);
    long m = sizes[count - 3], n = sizes[count - 2], k = sizes[count - 1], batches = count == 4 ? sizes[0] : 1;
    const char *batch = count == 4 ? scope_printf(scope, "%ld,", batches) : "";
    const char *tensors = scope_printf(scope, "A=%s[%s%ld,%ld] B=%s[%s%ld,%ld]%s", type_name(type), batch, m, k,
                                       type_name(type), batch, k, n, strstr(text, "--layout-b row") ? "" : "^");
    if (workloads[row->number].operands)
        tensors = workloads[row->number].operands;
    return (Workload){planned(scope, text, tensors, (evt_options){0}), (double)(batches * m * n) * type_bits(type) / 8};
}

static void kernels_row(Row *row) {
    Workload workload = plan_workload(row);
    const Plan *plan = workload.plan;
    REQUIRE(row->scope,
            strcmp(plan->config.mainloop, "wgmma") == 0 && plan->kernels.count == workloads[row->number].kernels,
            "%d kernels on %s:\n%s", plan->kernels.count, plan->config.mainloop, plan_remarks(row->scope, plan));
    double share = (double)plan->workspace_bytes / workload.product_bytes;
    REQUIRE(row->scope, share <= workloads[row->number].workspace, "the workspace is %g of the product", share);
}

Test(workloads, need_few_kernels_and_little_workspace) { run_rows(COUNT_OF(workloads), kernels_row, NULL); }

ScopedTest(workloads, are_all_listed) {
    Paths paths = files_under(scope, "bench/workloads");
    int products = 0;
    for (int i = 0; i < paths.count; i++)
        products += strstr(file_read(scope, paths.items[i], 1 << 16).data, "--gemm") != NULL;
    cr_expect_eq(products, COUNT_OF(workloads));
}

static void resources_row(Row *row) { require_clean_kernels(row->scope, plan_workload(row).plan); }

Test(workloads, do_not_spill) {
    require_nvrtc();
    run_rows(COUNT_OF(workloads), resources_row, NULL);
}
