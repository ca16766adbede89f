/* What the generated source depends on, and that it compiles. */
#include "codegen/planning.h"
#include "runtime/nvrtc_library.h"

#include <string.h>

static const char *const unpinned[] = {
    "D = relu(accum + alpha) + C",
    "D = accum * size(0) + index(1) + bias; S = mean(D, dim=0); return D, S",
    "gate, up = chunk(accum, 2); D = silu(gate) * up",
    "D = softmax(accum * alpha, dim=0)",
    "D = where(random(seed) < p, accum, 0.0)",
};

/* The tile is fixed, since its choice does depend on the sizes. */
static void sizes_row(Row *row) {
    static const int sizes[][3] = {{4096, 4096, 4096}, {1000, 2304, 512}, {777, 12800, 8192}};
    evt_options options = {.arch = row->number % 2 ? 80 : 90, .tile = {128, 128}, .split_k = 1};
    options.schedule = EVT_SCHEDULE_COOPERATIVE;
    const char *text = unpinned[row->number / 2], *first = NULL;
    for (int i = 0; i < COUNT_OF(sizes); i++) {
        const char *tensors = gemm_text(row->scope, EVT_F16, sizes[i][0], sizes[i][1], sizes[i][2]);
        row_label(row, "sm_%d, %s with %s", options.arch, text, tensors);
        const char *source = planned(row->scope, text, tensors, options)->source;
        first = first ? first : source;
        REQUIRE(row->scope, strcmp(source, first) == 0, "the source differs");
    }
}

Test(source, does_not_depend_on_sizes) { run_rows(2 * COUNT_OF(unpinned), sizes_row, NULL); }

ScopedTest(source, depends_on_constants_but_not_on_scalars) {
    const char *sources[2];
    for (int i = 0; i < 2; i++) {
        Tensors tensors = tensors_parse(scope, "A=f16[256,64] B=f16[64,256]^ alpha=f32[]");
        tensors.items[2].data = &(float){(float)i};
        sources[i] = plan_details(plan_for(scope, "D = accum * alpha", tensors, (evt_options){0}))->source;
    }
    cr_expect_str_eq(sources[0], sources[1]);
    const char *tensors = gemm_text(scope, EVT_F16, 256, 256, 64);
    cr_expect_str_neq(planned(scope, "D = accum + 1", tensors, (evt_options){0})->source,
                      planned(scope, "D = accum + 1.0000001", tensors, (evt_options){0})->source);
}

static void sweep_row(Row *row) {
    enum { MOST_SOURCES = 8 };
    evt_options options = {.arch = row->number % 2 ? 80 : 90};
    const char *text = row->number / 2 ? "D = relu(accum + alpha) + C" : "D = accum";
    Map sources = {row->scope};
    int count = 0;
    for (int m = 1; m <= 4096; m++) {
        Scope *scope = scope_child(row->scope);
        row_label(row, "sm_%d, %s, up to m = %d", options.arch, text, m);
        const char *source = planned(scope, text, gemm_text(scope, EVT_F16, m, 4096, 4096), options)->source;
        void **mark = map_slot(&sources, source, strlen(source));
        count += !*mark;
        *mark = &sources;
        scope_destroy(scope);
    }
    REQUIRE(row->scope, count <= MOST_SOURCES, "%d sources", count);
}

Test(source, a_sweep_over_m_compiles_few_kernels) { run_rows(4, sweep_row, NULL); }

ScopedTest(source, is_the_same_however_the_types_are_given) {
    const evt_named_type operands[] = {{"A", EVT_F16}, {"B", EVT_F16}},
                         all[] = {{"C", EVT_F16}, {"D", EVT_F16}, {"alpha", EVT_F32}, {"accum", EVT_F32}},
                         wide[] = {{"D", EVT_F32}}, tf32[] = {{"A", EVT_TF32}, {"B", EVT_TF32}};
    const struct {
        bool starts_group;
        evt_type stored;
        const char *tensors;
        evt_options options;
    } ways[] = {
        {true, EVT_F16, ""},
        {false, EVT_F16, "", {.dtype = EVT_F16}},
        {false, EVT_F16, "", {0, operands, 2}},
        {false, EVT_F16, "", {0, all, 4}},
        {false, EVT_F16, "D=f16[512,384] alpha=f32[] C=f16[512,384]"},
        {true, EVT_F16, "", {0, wide, 1}},
        {false, EVT_F16, "D=f32[512,384]"},
        {true, EVT_F32, "", {.dtype = EVT_TF32}},
        {false, EVT_F32, "", {0, tf32, 2}},
        {false, EVT_TF32, ""},
    };
    const char *previous = "";
    for (int i = 0; i < COUNT_OF(ways); i++) {
        const char *tensors =
            scope_printf(scope, "%s %s", gemm_text(scope, ways[i].stored, 512, 384, 256), ways[i].tensors);
        const char *source = planned(scope, "D = relu(accum + alpha) + C", tensors, ways[i].options)->source;
        cr_expect_eq(strcmp(source, previous) != 0, ways[i].starts_group, "way %d", i);
        previous = source;
    }
}

ScopedTest(source, stands_alone) {
    require_nvrtc();
    const Nvrtc *nvrtc = nvrtc_load(scope);
    for (int arch = 80; arch <= 90; arch += 10) {
        const Plan *plan =
            planned(scope, "D = gelu(accum + bias); S = sum(D, dim=0); return D, S",
                    gemm_text(scope, EVT_F16, 64, 256, 256), (evt_options){.arch = arch, .tile = {64, 64}});
        const char *source = plan_standalone_source(scope, plan);
        const char *options[] = {"--std=c++17", arch == 90 ? "-arch=compute_90a" : "-arch=compute_80"};
        cr_expect_null(strstr(source, "#include"));
        nvrtcProgram program;
        cr_assert(!nvrtc->nvrtcCreateProgram(&program, source, "alone.cu", 0, NULL, NULL));
        cr_expect(!nvrtc->nvrtcCompileProgram(program, COUNT_OF(options), options), "sm_%d", arch);
        nvrtc->nvrtcDestroyProgram(&program);
    }
}

/* Between them, the types take every kind of multiplication. */
static const struct {
    int arch;
    evt_type type;
    int shared_kib; // NVIDIA's figure for one block
} targets[] = {
    {75, EVT_F16, 64},  {75, EVT_I8, 64},    {75, EVT_BF16, 64},  {80, EVT_BF16, 163}, {80, EVT_F32, 163},
    {86, EVT_TF32, 99}, {87, EVT_I4, 163},   {89, EVT_E4M3, 99},  {90, EVT_E5M2, 227}, {100, EVT_F16, 227},
    {103, EVT_U8, 227}, {110, EVT_F16, 227}, {120, EVT_BF16, 99}, {121, EVT_F16, 99},
};

static void target_row(Row *row) {
    int arch = targets[row->number].arch;
    row_label(row, "sm_%d, %s", arch, type_name(targets[row->number].type));
    const Plan *plan =
        planned(row->scope, "D = relu(accum + alpha) + C; S = max(D, dim=1); return D, S",
                gemm_text(row->scope, targets[row->number].type, 4096, 4096, 4096), (evt_options){.arch = arch});
    for (int i = 0; i < plan->kernels.count; i++)
        REQUIRE(row->scope, plan->kernels.items[i].shared_bytes <= 1024 * targets[row->number].shared_kib,
                "%d bytes of shared memory", plan->kernels.items[i].shared_bytes);
    if (arch <= ARCH_HOPPER || nvrtc_is_at_least(nvrtc_load(row->scope), 13, 0))
        compile_cuda(row->scope, plan->source, arch, CODE_CUBIN);
}

Test(source, compiles_for_every_architecture) {
    require_nvrtc();
    run_rows(COUNT_OF(targets), target_row, NULL);
}

/* ptxas serialises wgmma, and says so, when it loses track of the sums between the mainloop and the epilogue. */
static void serial_split_row(Row *row) {
    evt_options options = {.tile = {128, 128}, .schedule = EVT_SCHEDULE_PINGPONG, .split_k = 2};
    options.split_k_mode = EVT_SPLIT_SERIAL;
    if (row->number)
        options.convolution = (evt_convolution){EVT_CONV_DGRAD, .stride = {2, 2}};
    const char *tensors = row->number ? "A=f16[8,13,13,256] B=f16[256,3,3,256]" : "A=f16[512,4096] B=f16[4096,512]^";
    row_label(row, "%s", tensors);
    require_clean_kernels(row->scope, planned(row->scope, "D = accum", tensors, options));
}

Test(source, serial_split_k_keeps_wgmma_pipelined) {
    require_nvrtc();
    run_rows(2, serial_split_row, NULL);
}
