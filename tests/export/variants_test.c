/* An export's general variants compute the right values, at sizes that they were not planned for. */
#include "export/variants.h"
#include "harness/mirror.h"
#include "harness/scoped.h"
#include "support/text.h"

#include <string.h>

typedef struct Family {
    const char *text;
    evt_convolution convolution;
    const char *exported, *others[4];
} Family;

static ExportVariants variants_of(Scope *scope, const char *text, Tensors tensors, evt_convolution convolution) {
    evt_plan *plan = plan_for(scope, text, tensors, (evt_options){.convolution = convolution});
    ExportVariants variants = {0};
    variants_add(scope, &(ExportRequest){"", plan->program->program, {tensors.items, tensors.count, plan->options}},
                 ARCH_HOPPER, &variants);
    return variants;
}

static void run_on_simulator(Scope *scope, const Family *family, ExportVariants variants, const char *problem) {
    const Device *device = device_simulator(scope, ARCH_HOPPER, 1);
    Tensors tensors = tensors_parse(scope, "%s", problem);
    evt_plan *reference = plan_for(scope, family->text, tensors, (evt_options){.convolution = family->convolution});
    Mirror mirror = mirror_create(scope, device, reference, tensors);
    mirror_fill(&mirror, VALUES_INTEGERS, 2);
    mirror_upload(&mirror);
    for (const ExportVariant *variant = variants.items; variant < variants.items + variants.count; variant++) {
        StepValues steps;
        if (variant->is_tuned ||
            launch_evaluate(&variant->plan->launch, mirror.on_device.items, device->processors, &steps))
            continue;
        step_values_release(&steps);
        Executable executable = executable_load(scope, device, variant->plan);
        evt_error error;
        cr_assert(!executable_launch(&executable, mirror.on_device.items, NULL, 0, NULL, &error), "%s: %s", problem,
                  error.message);
        mirror_download(&mirror);
        mirror_require_interpreted(&mirror, reference);
        return;
    }
    cr_assert_fail("no variant serves %s", problem);
}

ScopedTest(variants, serve_and_compute_other_sizes) {
    static const Family families[] = {
        {"a, b = chunk(accum + bias, 2); D = a * b; S = sum(D, dim=-1); return D, S",
         {EVT_CONV_NONE},
         "A=f16[512,256] B=f16[256,512]^",
         {"A=f16[1,1] B=f16[1,2]^", "A=f16[33,70](75,1)+1 B=f16[70,146]^", "A=f16[1,64] B=f16[64,128]^"}},
        {"D = accum + C",
         {EVT_CONV_NONE},
         "A=i8[4,64,64] B=i8[4,64,64]^ C=i32[4,64,64] D=C",
         {"A=i8[1,5,9] B=i8[1,9,3]^ C=i32[1,5,3] D=C", "A=i8[3,1,20] B=i8[3,20,17]^ C=i32[3,1,17]"}},
        {"p: i32[m]; D = accum + T[p & 3] + take_along_axis(accum, p[:, None] & 0, 1)",
         {EVT_CONV_NONE},
         "A=f16[512,256] B=f16[256,512]^ T=f16[4096,512]",
         {"A=f16[33,70] B=f16[70,9]^ T=f16[5,9]", "A=f16[1,8] B=f16[8,64]^ T=f16[64,64]"}},
        {"s: i64[m]; K[1, s * 1000 + index(0, s)] = accum",
         {EVT_CONV_NONE},
         "A=f16[512,256] B=f16[256,512]^ K=f16[2,4096,512]",
         {"A=f16[33,70] B=f16[70,9]^ K=f16[2,50,9]", "A=f16[1,8] B=f16[8,64]^ K=f16[5,1,64]"}},
        {"V, P = topk(accum, 4); _, Q = topk(accum, 20)",
         {EVT_CONV_NONE},
         "A=f16[512,256] B=f16[256,256]^",
         {"A=f16[33,70] B=f16[70,21]^", "A=f16[2,8] B=f16[8,5000]^"}},
        {"D: f32 = accum * sum(accum, dim=-1, keepdim=True) - max(accum, dim=-1, keepdim=True)",
         {EVT_CONV_NONE},
         "A=f16[512,256] B=f16[256,4096]^",
         {"A=f16[33,70] B=f16[70,21]^", "A=f16[2,8] B=f16[8,70001]^"}},
        {"D = A[r & 3] @ concat((B, Up), dim=-1)",
         {EVT_CONV_NONE},
         "A=f16[4096,256] r=i32[512] B=f16[256,256]^ Up=f16[256,256]^",
         {"A=f16[5,70] r=i32[33] B=f16[70,9]^ Up=f16[70,9]^", "A=f16[4,8] r=i32[1] B=f16[8,64]^ Up=f16[8,3]^"}},
        {"D = concat((A, U), dim=-1) @ concat((B, V), dim=0)",
         {EVT_CONV_NONE},
         "A=f16[512,256] U=f16[512,16] B=f16[256,256]^ V=f16[16,256]^",
         {"A=f16[33,70] U=f16[33,16] B=f16[70,9]^ V=f16[16,9]^", "A=f16[1,64] U=f16[1,5] B=f16[64,64]^ V=f16[5,64]^"}},
        {"D = A @ cast((unpack(B, u4, dim=0) - 8) * repeat(S, 32, dim=0), f16)",
         {EVT_CONV_NONE},
         "A=f16[512,256] B=i32[32,256]^ S=f16[8,256]",
         {"A=f16[33,96] B=i32[12,9]^ S=f16[3,9]", "A=f16[1,256] B=i32[32,64]^ S=f16[8,64]"}},
        {"D: f32 = matmul(A, B, scale_a=P, scale_b=Q)",
         {EVT_CONV_NONE},
         "A=e4m3[512,512] B=e4m3[512,256]^ P=f32[512,4] Q=f32[4,2]",
         {"A=e4m3[33,300] B=e4m3[300,137]^ P=f32[33,3] Q=f32[3,2]",
          "A=e4m3[1,256] B=e4m3[256,384]^ P=f32[1,2] Q=f32[2,3]",
          "A=e4m3[200,70] B=e4m3[70,9]^ P=f32[200,1] Q=f32[1,1]"}},
        {"D = relu(accum + bias)",
         {EVT_CONV_FPROP, .pad_before = {1, 1}, .pad_after = {1, 1}, .stride = {2, 2}},
         "A=f16[8,28,28,64] B=f16[64,3,3,64]",
         {"A=f16[1,1,1,1] B=f16[1,3,3,1]", "A=f16[2,9,6,3] B=f16[10,3,3,3]", "A=f16[1,4,7,20] B=f16[8,3,3,20]"}},
        {"D = accum",
         {EVT_CONV_DGRAD, .pad_before = {1}, .pad_after = {1}},
         "A=f16[8,28,64] B=f16[64,3,64]",
         {"A=f16[1,9,12] B=f16[12,3,5]"}},
        {"D = accum",
         {EVT_CONV_WGRAD, .pad_before = {1}, .pad_after = {1}, .extents = {3}},
         "A=f16[8,28,64] B=f16[8,28,64]",
         {"A=f16[3,9,12] B=f16[3,9,5]"}},
    };
    for (const Family *family = families; family < families + COUNT_OF(families); family++) {
        Tensors tensors = tensors_parse(scope, "%s", family->exported);
        ExportVariants variants = variants_of(scope, family->text, tensors, family->convolution);
        cr_expect_leq(variants.count, 40, "%s has %d variants", family->exported, variants.count);
        for (const char *const *other = family->others; *other; other++)
            run_on_simulator(scope, family, variants, *other);
    }
}

/* In a pattern, M, N and K stand for the product's sizes, and X and Y for others. */
static Tensors tensors_of_sizes(Scope *scope, const char *pattern, const int *sizes) {
    static const char letters[] = "MNKXY";
    Text text = {scope};
    for (const char *at = pattern; *at; at++)
        if (at > pattern && strchr("[,", at[-1]) && strchr(letters, *at))
            text_printf(&text, "%d", sizes[strchr(letters, *at) - letters]);
        else
            text_append_bytes(&text, at, 1);
    return tensors_parse(scope, "%s", text_string(&text));
}

/* A condition that the nearest variant misses; NULL if one serves. */
static const char *missed_condition(ExportVariants variants, Tensors tensors) {
    const char *nearest = "any variant";
    for (int i = 0, fewest = INT32_MAX; fewest && i < variants.count; i++) {
        const Plan *plan = variants.items[i].plan;
        StepValues steps;
        if (launch_compute(&plan->launch, tensors.items, plan->target.processors, &steps) != FIT_SERVES)
            continue;
        int missed = 0, last = 0;
        for (int guard = 0; guard < plan->launch.guard_count; guard++)
            if (!guard_holds(plan->launch.guards[guard], steps.values))
                missed++, last = guard;
        step_values_release(&steps);
        if (missed < fewest)
            nearest = (fewest = missed) ? variants.items[i].conditions[last] : NULL;
    }
    return nearest;
}

#define OPERANDS "A=f16[M,K] B=f16[K,N]^ "

ScopedTest(variants, of_indexing_and_written_products_serve_ordinary_sizes) {
    static const struct {
        const char *text, *tensors; // in the signature's order
        int least_n;
        bool has_groups; // Y of them, which makes a tensor of three sizes
    } cases[] = {
        {"D = accum * T[p]", OPERANDS "T=f16[X,N] p=i64[M] D=f16[M,N]"},
        {"D = accum[ids]", OPERANDS "ids=i32[X] D=f16[X,N]"},
        {"Kv[s] = accum", OPERANDS "s=i64[M] Kv=f16[X,N]"},
        {"D = layer_norm(accum, w)", OPERANDS "w=f16[N] D=f16[M,N]"},
        {"_, P = topk(softmax(accum), 8)", OPERANDS "P=i32[M,8]", 8},
        {"_, P = topk(accum, 50)", OPERANDS "P=i32[M,50]", 50},
        {"D: f16 = add_along_axis(accum, ids[:, None], 20, dim=0)", OPERANDS "ids=i32[M] D=f16[20,N]"},
        {"X: f16[size(0), 32]; D = take_along_axis(accum, ids, 1) * X",
         OPERANDS "ids=i32[M,32] X=f16[M,32] D=f16[M,32]"},
        {"D = A[r] @ B", "A=f16[X,K] B=f16[K,N]^ r=i32[M] D=f16[M,N]"},
        {"D = matmul(A, B, offsets=e)", "A=f16[M,K] B=f16[Y,K,N]^ e=i32[Y] D=f16[M,N]", .has_groups = true},
        {"D = matmul(A, B, offsets=e)", OPERANDS "e=i32[Y] D=f16[Y,M,N]", .has_groups = true},
        {"g, u = chunk(A @ concat((B, Up), dim=-1), 2); D = g * u", OPERANDS "Up=f16[K,N]^ D=f16[M,N]"},
        {"D = concat((A, U), dim=-1) @ concat((B, V), dim=0)", OPERANDS "U=f16[M,Y] V=f16[Y,N]^ D=f16[M,N]"},
    };
    static const int exported[] = {512, 256, 1024, 4096, 16};
    static const int extents[] = {1, 1, 2, 7, 16, 33, 64, 100, 256, 1000, 1024, 4096, 5000, 20000, 151936, 4000000};
    for (int row = 0; row < COUNT_OF(cases); row++) {
        Scope *own = scope_child(scope);
        ExportVariants variants = variants_of(own, cases[row].text, tensors_of_sizes(own, cases[row].tensors, exported),
                                              (evt_convolution){0});
        cr_expect_leq(variants.count, 40, "%s has %d variants", cases[row].text, variants.count);
        bool varies_k = false;
        for (int i = 0; i < variants.count; i++) {
            variants.items[i].conditions = condition_texts(own, variants.items[i].plan);
            varies_k |= !variants.items[i].is_tuned && variants.items[i].arguments[ARGUMENT_A].shape[1] != exported[2];
        }
        cr_expect(varies_k, "%s was probed at one k only", cases[row].text);
        uint64_t state = 0;
        for (int trial = 0, failures = 0; trial < 1500 && failures < 6; trial++) {
            int sizes[COUNT_OF(exported)];
            double longest = 0, second = 0;
            for (int i = 0; i < COUNT_OF(sizes); i++) {
                sizes[i] = extents[random_below(&state, COUNT_OF(extents))];
                second = fmax(second, fmin(longest, sizes[i]));
                longest = fmax(longest, sizes[i]);
            }
            longest *= cases[row].has_groups ? sizes[4] : 1;
            if (longest * fmax(second, 64) > 1 << 28 || sizes[1] < cases[row].least_n) // no tensor nears 2^30 elements
                continue;
            const char *missed = missed_condition(variants, tensors_of_sizes(own, cases[row].tensors, sizes));
            failures += missed != NULL;
            cr_expect_null(missed, "%s: for %d, %d, %d, %d, %d the nearest needs %s", cases[row].text, sizes[0],
                           sizes[1], sizes[2], sizes[3], sizes[4], missed);
        }
        scope_destroy(own);
    }
}
