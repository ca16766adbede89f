/* Launches that are made from an evt_call alone. */
#include "harness/mirror.h"
#include "harness/scoped.h"
#include "runtime/cuda_driver.h"

#include <string.h>

static const char text[] = "D = relu(accum + alpha) + C; S = sum(accum, dim=0); return D, S";
static const char planned[] = "A=f16[512,64] B=f16[64,256]^ alpha=f32[]",
                  given[] = "A=f16[136,72] B=f16[72,40]^ alpha=f32[]";

/* The simulator needs the source with its includes left in, to swap the instruction wrappers. */
static void launch_on_simulator(Scope *scope, const Device *device, const evt_call *call, const Plan *plan) {
    cr_assert_str_eq(call->code, plan_standalone_source(scope, plan));
    for (size_t i = 0; i < call->kernel_count; i++) {
        const evt_kernel *kernel = call->kernels[i];
        const KernelRecipe *recipe = scope_copy(
            scope, &(KernelRecipe){scope_printf(scope, "%s", kernel->entry), .shared_bytes = (int)kernel->shared_bytes},
            1, sizeof *recipe);
        const KernelLaunch launch = {device->load(scope, device, plan->source, recipe, 1)[0],
                                     kernel->grid[0],
                                     kernel->block[0],
                                     kernel->cluster[0],
                                     kernel->shared_bytes,
                                     kernel->starts_early,
                                     kernel->parameter,
                                     kernel->parameter_size};
        evt_error error;
        if (device->launch(device, &launch, &error))
            fail_with(scope, &error);
    }
}

static void launch_by_driver(Scope *scope, const evt_call *call) {
    CUmodule module = NULL;
    cuda_require(scope, cuda.cuModuleLoadData(&module, call->code), "load the cubin");
    for (size_t i = 0; i < call->kernel_count; i++) {
        const evt_kernel *kernel = call->kernels[i];
        CUfunction function = NULL;
        cuda_require(scope, cuda.cuModuleGetFunction(&function, module, kernel->entry), "find a kernel");
        cuda_require(scope,
                     cuda.cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                             (int)kernel->shared_bytes),
                     "allow shared memory");
        CUlaunchAttribute attributes[] = {
            {CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, {(unsigned)kernel->starts_early}},
            {CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, {kernel->cluster[0], kernel->cluster[1], kernel->cluster[2]}}};
        CUlaunchConfig config = {
            .shared_bytes = kernel->shared_bytes, .attributes = attributes, 1 + (kernel->cluster[0] > 1)};
        memcpy(config.grid, kernel->grid, sizeof config.grid);
        memcpy(config.block, kernel->block, sizeof config.block);
        cuda_require(scope, cuda.cuLaunchKernelEx(&config, function, (void *[]){(void *)kernel->parameter}, NULL),
                     "launch");
    }
}

static void free_call(void *call) { evt_call_free(call); }

/* The call is for other sizes than were planned, and outlives its plan. */
static void launch_from_call(Scope *scope, const Device *device, evt_format format) {
    evt_options options = {.arch = device->target.arch, .cluster = device->target.arch == ARCH_HOPPER ? 2 : 1};
    Scope *planning = scope_child(scope);
    evt_plan *plan = plan_for(planning, text, tensors_parse(scope, planned), options);
    evt_plan *reference = plan_for(scope, text, tensors_parse(scope, given), options);
    Mirror mirror = mirror_create(scope, device, reference, tensors_parse(scope, given));
    mirror_add_workspace(&mirror, reference);
    mirror_fill(&mirror, VALUES_INTEGERS, 3);
    mirror_upload(&mirror);
    evt_call *call;
    evt_error error;
    if (plan_describe_on(plan, device, mirror.on_device.items, (size_t)mirror.on_device.count, mirror.workspace,
                         mirror.workspace_bytes, format, &call, &error))
        fail_with(scope, &error);
    scope_defer(scope, free_call, call);
    scope_destroy(planning);
    cr_expect(call->kernel_count > 1 && call->workspace_size == mirror.workspace_bytes);
    if (format == EVT_FORMAT_CUBIN)
        launch_by_driver(scope, call);
    else
        launch_on_simulator(scope, device, call, plan_details(reference));
    mirror_download(&mirror);
    mirror_require_interpreted(&mirror, reference);
}

ScopedTest(call, is_enough_to_launch_on_the_simulator) {
    launch_from_call(scope, device_simulator(scope, ARCH_HOPPER, 1), EVT_FORMAT_CUDA);
}

ScopedTest(call, is_enough_to_launch_on_the_gpu) {
    const Device *device;
    evt_error error;
    if (device_cuda(&device, &error))
        cr_skip_test("%s", error.message);
    launch_from_call(scope, device, EVT_FORMAT_CUBIN);
}

ScopedTest(call, without_a_gpu_only_tensor_maps_are_lacking) {
    Tensors tensors = tensors_parse(scope, "A=f16[512,512] B=f16[512,512]^ D=f16[512,512]");
    evt_plan *hopper = plan_for(scope, "D = accum", tensors, (evt_options){.arch = 90, .split_k = 1});
    evt_plan *ampere = plan_for(scope, "D = accum", tensors, (evt_options){.arch = 80, .split_k = 1});
    evt_call *call;
    cr_expect_eq(plan_describe_on(hopper, NULL, tensors.items, 3, NULL, 0, EVT_FORMAT_CUDA, &call, NULL),
                 EVT_ERROR_UNAVAILABLE);
    cr_assert(!evt_call_create(hopper, NULL, 0, NULL, 0, EVT_FORMAT_CUDA, &call, NULL));
    cr_expect(call->arch == 90 && call->kernels[0]->grid[0] && !call->kernels[0]->parameter &&
              strstr(call->code, call->kernels[0]->entry));
    evt_call_free(call);
    cr_assert(!plan_describe_on(ampere, NULL, tensors.items, 3, NULL, 0, EVT_FORMAT_CUDA, &call, NULL));
    cr_expect_not_null(
        memmem(call->kernels[0]->parameter, call->kernels[0]->parameter_size, &tensors.items[2].data, 8));
    evt_call_free(call);
}

ScopedTest(call, support_is_answered_with_a_reason) {
    static const struct {
        const char *tensors, *cause;
        evt_options options;
    } cases[] = {
        {"A=f16[8,16] B=f16[16,32]"},
        {"A=f16[8,16] B=f16[16,32] C=f16[8,32] D=C"},
        {"A=f16[8,16] B=i8[16,32]", "i8"},
        {"A=f16[8,16] B=f16[16,32]", "sm_70 is not supported", {.arch = 70}},
        {"A=f16[8,16] B=f16[16,32]", "tile 7x0x0 is impossible", {.tile = {7}}},
        {"A=f16[8,16] B=f16[16,32] D=f16[8,32](0,1)", "several elements one address"},
        {"A=f16[8,16] B=f16[16,16] D=A", "overlaps 'A'"},
    };
    evt_program *program;
    cr_assert(!evt_program_parse(NULL, "D = accum + C", 13, &program, NULL));
    for (int row = 0; row < COUNT_OF(cases); row++) {
        Tensors tensors = tensors_parse(scope, "%s", cases[row].tensors);
        evt_options options = cases[row].options;
        options.size = sizeof options;
        evt_error error = {EVT_OK};
        evt_status status = evt_supports(program, tensors.items, (size_t)tensors.count, &options, &error);
        cr_expect(cases[row].cause ? status && strstr(error.message, cases[row].cause) : !status, "%s: got %s",
                  cases[row].tensors, error.message);
    }
    evt_program_free(program);
}
