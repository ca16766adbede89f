/* Which mainloop takes a problem, and what it then copies. */
#include "codegen/planning.h"

#include <string.h>

#define CONV(kind, g, step)                                                                                            \
    .convolution = {EVT_CONV_##kind, .groups = g, .pad_before = {1}, .pad_after = {1}, .stride = {step}}

#define NORM "y = accum - mean(accum, dim=-1, keepdim=True); D = y * rsqrt(mean(y * y, dim=-1, keepdim=True))"

static const char *const only_b[] = {"B"};

// clang-format off
static const struct {
    const char *tensors;
    evt_options options;
    const char *mainloop;
    int kernels;
    const char *text;
} cases[] = {
    {"A=f16[32,56,56,144] B=f16[144,3,3,1]", {CONV(FPROP, 144, 1)}, "halo", 1},
    {"A=f16[32,56,56,144] B=f16[144,3,3,1]", {CONV(FPROP, 144, 2)}, "stencil", 1},
    {"A=bf16[32,56,56,96] B=bf16[96,7,7,1]", {CONV(FPROP, 96, 1)}, "stencil", 1, NORM},
    {"A=f32[8,4096,768] B=f32[768,4,1]", {CONV(FPROP, 768, 1), .arch = 75}, "stencil", 1},
    {"A=i8[2,16,28,28,64] B=i8[64,3,3,3,1]", {CONV(DGRAD, 64, 2), .arch = 86}, "stencil", 1},
    {"A=f16[8,28,28,33](25872,28,1,784) B=f16[33,5,5,1]", {CONV(FPROP, 33, 1)}, "stencil", 1},
    {"A=f16[32,56,54,128] B=f16[32,112,56,128]", {CONV(WGRAD, 128, 2)}, "stencil", 2},
    {"A=f16[32,56,56,96] B=f16[96,3,3,3]", {CONV(FPROP, 32, 1)}, "stencil", 1},
    {"A=f16[32,56,56,128] B=f16[128,3,3,4]", {CONV(FPROP, 32, 1)}, "halo", 1},
    {"A=bf16[32,56,56,96] B=bf16[96,7,7,1]", {CONV(FPROP, 96, 1)}, "halo", 1},
    {"A=f16[32,56,56,256] B=f16[16,5,5,256]", {CONV(FPROP, 1, 1)}, "halo", 1},
    {"A=f16[32,110,110,64] B=f16[32,224,224,3]", {CONV(WGRAD, 1, 2)}, "halo", 3},
    {"A=f16[32,28,28,256] B=f16[256,3,3,8]", {CONV(FPROP, 32, 1)}, "halo", 1},
    {"A=f16[32,14,14,512] B=f16[512,3,3,16]", {CONV(DGRAD, 32, 2), .arch = 80}, "halo", 1},
    {"A=f16[32,56,56,64] B=f16[64,7,7,3]", {CONV(DGRAD, 1, 2)}, "halo", 1},
    {"A=f16[32,56,54,64] B=f16[32,56,56,16]", {CONV(WGRAD, 1, 1)}, "halo", 2},
    {"A=f32[32,56,56,16] B=f32[16,3,3,16]", {CONV(DGRAD, 1, 1)}, "halo", 1},
    {"A=f32[32,56,54,8] B=f32[32,56,56,300]", {CONV(WGRAD, 1, 1)}, "halo", 2},
    {"A=f32[32,56,56,128] B=f32[128,3,3,4]", {CONV(FPROP, 32, 1)}, "stencil", 1},
    {"A=f16[32,28,28,256] B=f16[256,3,3,8]", {CONV(FPROP, 32, 1), .tile = {128, 64, 64}}, "mma.sync", 1},
    {"A=f16[32,28,28,256] B=f16[256,3,3,128]", {CONV(FPROP, 2, 1)}, "wgmma", 1},
    {"A=f32[1,4096] B=f32[4096,16384]", {.split_k = 1}, "mma.sync", 1},
    {"A=f32[4096,64,64] B=f32[4096,64,64]", {0}, "mma.sync", 1},
    {"A=f32[4096,4096] B=f32[4096,4096]^", {0}, "wgmma", 3},
    {"A=f32[512,64] B=f32[64,512]^", {.tile = {128, 128, 32}}, "wgmma", 3},
    {"A=f16[100000,100] B=f16[100,100]^", {0}, "mma.sync", 1},
    {"A=f16[8192,4096] B=f16[4096,16]", {.split_k = 1}, "wgmma", 2},
    {"A=f16[50000,101] B=f16[101,17]^", {0}, "mma.sync", 1},
    {"A=f16[8192,4097] B=f16[4097,8192]^", {0}, "wgmma", 3},
    {"A=f16[16,4104] B=f16[4104,16385]", {.split_k = 1}, "mma.sync", 1},
    {"A=f16[16,4104] B=f16[4104,16385]", {.split_k = 1, .prepared = only_b, 1}, "wgmma", 2},
};
// clang-format on

static void choice_row(Row *row) {
    const char *text = cases[row->number].text, *tensors = cases[row->number].tensors;
    row_label(row, "%s", tensors);
    text = text ? text : "D = accum";
    const Plan *plan = planned(row->scope, text, tensors, cases[row->number].options);
    REQUIRE(row->scope,
            strcmp(plan->config.mainloop, cases[row->number].mainloop) == 0 &&
                plan->kernels.count == cases[row->number].kernels,
            "it runs on %s:\n%s", plan->config.mainloop, plan_remarks(row->scope, plan));
    const Plan *again =
        planned(row->scope, text, tensors, options_with_config(cases[row->number].options, &plan->config));
    REQUIRE(row->scope, strcmp(plan->source, again->source) == 0, "asking for %s gives another kernel",
            config_text(row->scope, &plan->config));
    if (row->context)
        require_clean_kernels(row->scope, plan);
}

Test(mainloops, each_problem_gets_its_own_and_may_ask_for_it) { run_rows(COUNT_OF(cases), choice_row, NULL); }

Test(mainloops, their_kernels_do_not_spill) {
    require_nvrtc();
    run_rows(COUNT_OF(cases), choice_row, "compile");
}

// clang-format off
static const struct {
    const char *text, *tensors;
    int64_t tiles; // of 64 rows and columns
    int kernels;
} ranks[] = {
    {"D = accum", "A=f16[32,1,64] B=f16[64,64]^", 1, 1},
    {"D = accum", "A=f16[4,8,2,64] B=f16[1,64,64]^", 1, 1},
    {"D = accum", "A=f16[32,2,64] B=f16[32,64,64](0,1,64)", 1, 1},
    {"D = accum", "A=f16[8,8,64](64,512,1) B=f16[64,64]^", 1, 1},   // the rows go in the other order
    {"D = accum", "A=f16[8,8,64](1024,64,1) B=f16[64,64]^", 1, 2},  // only a copy has one stride
    {"D = accum", "A=f16[2,256,64](32768,64,1) B=f16[64,64]^", 8, 1},
    {"D = accum", "A=f16[3,8,8,64] B=f16[3,1,64,64]^", 3, 1},
    {"D = accum", "A=f16[64,64] B=f16[64,64,1]", 1, 1},
    {"D = accum", "A=f16[2,3,64,64](12288,64,192,1) B=f16[2,3,64,64](12288,64,1,192)", 6, 1},
    {"G: f32[l, 1, n]; D = softmax(accum * G, dim=-1)", "A=f16[32,2,64] B=f16[64,64]^", 1, 1},
    {"D = sum(accum, dim=1)", "A=f16[2,288,64] B=f16[64,64]^", 10, 2}, // as batches, each tile starts a sum
};
// clang-format on

static void rank_row(Row *row) {
    row_label(row, "%s", ranks[row->number].tensors);
    const Plan *plan =
        planned(row->scope, ranks[row->number].text, ranks[row->number].tensors, (evt_options){.tile = {64, 64}});
    const KernelReport *product = plan->kernels.items;
    while (strcmp(product->name, "evt_product") != 0)
        product++;
    REQUIRE(row->scope,
            product->blocks == ranks[row->number].tiles && plan->kernels.count == ranks[row->number].kernels,
            "%d tiles:\n%s", (int)product->blocks, plan_remarks(row->scope, plan));
}

Test(mainloops, leading_dimensions_that_share_an_operand_fill_its_tiles) { run_rows(COUNT_OF(ranks), rank_row, NULL); }
