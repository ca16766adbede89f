/* An export's general variants compute the right values, at sizes that they were not planned for. */
#include "export/variants.h"
#include "harness/mirror.h"
#include "harness/scoped.h"

typedef struct Family {
    const char *text;
    evt_convolution convolution;
    const char *exported, *others[4];
} Family;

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
        evt_plan *plan = plan_for(scope, family->text, tensors, (evt_options){.convolution = family->convolution});
        ExportVariants variants = {0};
        variants_add(scope, &(ExportRequest){"", plan->program->program, {tensors.items, tensors.count, plan->options}},
                     ARCH_HOPPER, &variants);
        cr_expect_leq(variants.count, 40, "%s has %d variants", family->exported, variants.count);
        for (const char *const *other = family->others; *other; other++)
            run_on_simulator(scope, family, variants, *other);
    }
}
