/* Which kernels start before the one ahead has ended. */
#include "codegen/planning.h"

static const struct {
    const char *text;
    int m, n, k, tile_n, kernel;
    bool starts_early;
} cases[] = {
    {"D = accum", 4096, 4096, 4096, 256, 0, true},
    {"D = accum", 4096, 4096, 4096, 128, 0, false}, // small tiles rely on their neighbours
    {"D = accum", 65536, 128, 4096, 128, 0, true},  // unless all share the same operand
    {"D = accum", 1024, 1024, 512, 128, 0, true},   // or the product is short
    {"D = sum(accum, dim=0)", 4096, 4096, 512, 128, 1, true},
    {"D = sum(accum, dim=0)", 131072, 128, 512, 128, 1, false}, // few columns, and many partial results for each
};

static void start_row(Row *row) {
    const __typeof__(cases[0]) *each = &cases[row->number];
    const char *tensors = gemm_text(row->scope, EVT_F16, each->m, each->n, each->k);
    row_label(row, "%s with %s, %d wide", each->text, tensors, each->tile_n);
    const Plan *plan =
        planned(row->scope, each->text, tensors, (evt_options){.tile = {128, each->tile_n}, .split_k = 1});
    REQUIRE(row->scope, plan->launch.kernels[each->kernel].starts_early == each->starts_early, "it is the other way");
}

Test(traffic, early_starts) { run_rows(COUNT_OF(cases), start_row, NULL); }
