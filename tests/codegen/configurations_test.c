#include "codegen/planning.h"
#include "harness/failure.h"

#include <string.h>

typedef struct Impossible {
    evt_options options;
    const char *reason;
    evt_type type;
} Impossible;

static void plan_impossible(Scope *scope, void *context) {
    const Impossible *test = context;
    planned(scope, "D = accum + C", gemm_text(scope, test->type ? test->type : EVT_F16, 512, 512, 512), test->options);
}

Test(configurations, an_impossible_one_is_refused_with_the_reason) {
    static const Impossible cases[] = {
        {{.tile = {17, 32, 5}}, "tile 17x32x5 is impossible: for these operands the wgmma mainloop has the tiles 128x"},
        {{.tile = {128, 128, 32}}, "128x128x64"},
        {{.tile = {-128, 128}}, "is impossible"},
        {{.tile = {128, 256}, .schedule = EVT_SCHEDULE_PINGPONG}, "(pingpong)"},
        {{.tile = {128, 256}, .stages = 8}, "bytes of shared memory, and sm_90a has 232448"},
        {{.tile = {128, 128}, .stages = 3, .arch = 75}, "bytes of shared memory, and sm_75 has 65536"},
        {{.tile = {128, 192}, .schedule = EVT_SCHEDULE_PINGPONG}, "too many registers with e4m3", EVT_E4M3},
        {{.alignment = 3}, "alignment 3 is impossible: it must be a power of two"},
        {{.alignment = -4}, "alignment -4 is impossible"},
        {{.stages = 1}, "stages 1 is impossible"},
        {{.stages = 99}, "must fit in shared memory"},
        {{.split_k = -1}, "split_k -1 is impossible"},
        {{.cluster = 4}, "cluster 4 is impossible"},
        {{.cluster = 2, .arch = 80}, "clusters need sm_90a"},
        {{.schedule = EVT_SCHEDULE_PINGPONG, .arch = 80}, "the mma.sync mainloop has the tiles"},
    };
    for (int row = 0; row < COUNT_OF(cases); row++)
        expect_failure(plan_impossible, &cases[row], EVT_ERROR_ARGUMENT, cases[row].reason);
}

static const int architectures[] = {75, 80, 86, 90, 120};
static const evt_type types[] = {EVT_F16, EVT_BF16, EVT_TF32, EVT_F32, EVT_E4M3, EVT_I8, EVT_I4};
static const int sizes[][3] = {{8, 8, 8}, {100, 256, 256}, {64, 64, 65536}, {4096, 4096, 4096}};
static const char *const texts[] = {
    "D = accum + bias + C",
    "D: f32 = accum + C + E; F: f32 = accum * G",
    "gate, up = chunk(accum, 2); D = silu(gate) * up",
    "D = softmax(accum, dim=-1); S = sum(accum, dim=0)",
};

static void require_listed_ones_plan(Row *row, const char *text, const char *tensors, evt_options options) {
    Scope *scope = scope_child(row->scope);
    row_label(row, "sm_%d, %s with %s", options.arch, text, tensors);
    const Plan *chosen = planned(scope, text, tensors, options);
    REQUIRE(scope, chosen->alternatives.count > 0, "none is listed");
    for (int i = 0; i < chosen->alternatives.count; i++) {
        const Config *config = &chosen->alternatives.items[i];
        row_label(row, "sm_%d, %s with %s, %s", options.arch, text, tensors, config_text(scope, config));
        const Plan *plan = planned(scope, text, tensors, options_with_config(options, config));
        REQUIRE(scope, strcmp(config_text(scope, &plan->config), config_text(scope, config)) == 0, "the plan has %s",
                config_text(scope, &plan->config));
        for (int kernel = 0; kernel < plan->kernels.count; kernel++)
            REQUIRE(scope, plan->kernels.items[kernel].shared_bytes <= plan->target.shared_bytes, "it does not fit");
    }
    scope_destroy(scope);
}

static void listed_row(Row *row) {
    evt_options options = {.arch = architectures[row->number / COUNT_OF(types)]};
    evt_type type = types[row->number % COUNT_OF(types)];
    for (int size = 0; size < COUNT_OF(sizes); size++)
        for (int text = 0; text < COUNT_OF(texts); text++)
            require_listed_ones_plan(
                row, texts[text], gemm_text(row->scope, type, sizes[size][0], sizes[size][1], sizes[size][2]), options);
}

Test(configurations, every_listed_one_plans) { run_rows(COUNT_OF(architectures) * COUNT_OF(types), listed_row, NULL); }

ScopedTest(configurations, any_number_of_slices_is_possible) {
    static const int counts[] = {1, 2, 201, 100000, INT32_MAX};
    for (int i = 0; i < 2 * COUNT_OF(counts); i++) {
        evt_options options = {.split_k = counts[i / 2], .split_k_mode = i % 2 ? EVT_SPLIT_SERIAL : EVT_SPLIT_PARALLEL};
        const Plan *plan = planned(scope, "D = accum", gemm_text(scope, EVT_F16, 64, 64, 201 * 64), options);
        cr_expect_eq(plan->errors.product.slices, counts[i / 2] < 201 ? counts[i / 2] : 201, "row %d", i);
    }
}
