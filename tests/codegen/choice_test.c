/* Choices of tile that were measured to matter on an H100. */
#include "codegen/planning.h"

typedef struct Choice {
    const char *text;
    int m, n, k;
} Choice;

static const Choice long_runs[] = {
    {"z = 30 * tanh(accum / 30); target: i32[m]\n"
     "top: f32 = max(accum, dim=-1); total: f32 = sumexp(z, dim=-1)\n"
     "picked: f32 = sum(where(index(-1) == target[:, None], accum, 0.0), dim=-1); return top, total, picked",
     6144, 122880, 2048},
    {"D = dgelu_tanh(accum, Z); dbias = sum(D, dim=0); return D, dbias", 3072, 98304, 1536},
    {"w: bf16[64]; c: bf16[m, 1, 64]; s: bf16[m, 1, 64]; X: bf16 = accum\n"
     "x = rms_norm(reshape(X, (size(0), -1, 64)), w)\n"
     "Q = concat((-x[..., 32:], x[..., :32]), dim=-1) * s + x * c; return X, Q",
     8192, 15360, 5120},
};

static void long_run_row(Row *row) {
    const Choice *test = &long_runs[row->number];
    row_label(row, "%s", test->text);
    const char *tensors = gemm_text(row->scope, EVT_BF16, test->m, test->n, test->k);
    const int *tile = planned(row->scope, test->text, tensors, (evt_options){0})->config.tile;
    REQUIRE(row->scope, tile[0] * tile[1] > 128 * 128, "the tile is %dx%d", tile[0], tile[1]);
}

/* Smaller ones took 1.2 to 1.7 times as long. */
Test(choice, a_long_run_keeps_a_large_tile_beside_a_heavy_epilogue) {
    run_rows(COUNT_OF(long_runs), long_run_row, NULL);
}
