#include "check/device_product.h"
#include "harness/conv_sizes.h"
#include "harness/scoped.h"
#include "interp/interpret.h"
#include "interp/strides.h"
#include "ir/convolution.h"
#include "ir/matmul.h"
#include "runtime/compile.h"

static void compare_job(Scope *scope, const Device *device, GemmJob job, const char *name) {
    gemm_job_fill(scope, &job, FILL_GAUSSIAN, 0);
    if (dag_raggedness(job.dag)) // with an empty group, and an end before the extent
        fill_argument(scope, job.dag, dag_find_argument(job.dag, "ends"), gemm_job_tensor(&job, "ends"), FILL_SPECIAL,
                      0);
    Product product = product_of(job.dag);
    product.a = job.arguments[ARGUMENT_A].data;
    product.b = job.arguments[ARGUMENT_B].data;
    product.ends = dag_interpret_ends(scope, job.dag, job.arguments);
    for (int i = ARGUMENT_A; i <= ARGUMENT_B; i++)
        if (dag_scale(job.dag, i))
            product.scales[i] = product_spread_scales(scope, job.dag, i, gemm_job_tensor(&job, i ? "sb" : "sa")->data);
    int64_t count = node_count(job.dag->accum);
    double *on_host = NEW(scope, double, count), *on_device = NEW(scope, double, count);
    product_compute(scope, &product, on_host);
    device_product_compute(scope, device_product_create(scope, device, job.dag), &product, on_device);
    cr_expect_arr_eq(on_device, on_host, sizeof(double) * (size_t)count, "%s", name);
}

static void compare_with_the_host(Scope *scope, const Device *device) {
    static const GemmSize sizes[] = {{1, 1, 1}, {65, 130, 37}, {17, 5, 9, 3, 0}, {5, 70, 9, 0, 3}, {3, 3, 300, 2, 2}};
    for (int row = 0; row < COUNT_OF(sizes); row++)
        compare_job(scope, device, gemm_job(scope, "D = accum", EVT_F32, sizes[row]),
                    scope_printf(scope, "row %d", row));
    static const char ragged[] = "D = matmul(A, B, offsets=ends)";
    compare_job(scope, device, gemm_job(scope, ragged, EVT_F32, (GemmSize){200, 70, 9, 0, 5}), "groups of rows");
    compare_job(scope, device, gemm_job(scope, ragged, EVT_F32, (GemmSize){5, 70, 90}), "groups along k");
    static const struct {
        const char *text;
        GemmSize size;
    } scaled[] = {
        {"sa: f32[2, m, 3]; sb: f32[2, 3, 2]; D = matmul(A, B, scale_a=sa, scale_b=sb, block=16)", {65, 130, 37, 2, 2}},
        {"sa: f32[2, 2]; sb: f32[5, 2, n]; D = matmul(A, B, offsets=ends, scale_a=sa, scale_b=sb, block=16)",
         {200, 70, 19, 0, 5}},
        {"sb: f32[3, n]; D = matmul(A, B, offsets=ends, scale_b=sb, block=32)", {5, 70, 90}},
    };
    for (int row = 0; row < COUNT_OF(scaled); row++)
        compare_job(scope, device, gemm_job(scope, scaled[row].text, EVT_F32, scaled[row].size), scaled[row].text);
    for (int row = 0; row < CONV_SIZE_COUNT; row++)
        for (evt_conv_kind kind = EVT_CONV_FPROP; kind <= EVT_CONV_WGRAD; kind++) {
            GemmJob job = conv_job(scope, "D = accum", EVT_F32, kind, &conv_sizes[row]);
            compare_job(scope, device, job, convolution_text(scope, job.dag->convolution));
        }
}

ScopedTest(device_product, has_the_hosts_bits_on_the_simulator) {
    compare_with_the_host(scope, device_simulator(scope, ARCH_HOPPER, 0));
}

ScopedTest(device_product, has_the_hosts_bits_on_the_gpu) {
    const Device *device;
    evt_error error;
    if (device_cuda(&device, &error))
        cr_skip_test("%s", error.message);
    compare_with_the_host(scope, device);
}

ScopedTest(device_product, compiles_for_the_gpu) {
    Compiled cubin = compile_cuda(scope, device_product_source(scope), ARCH_HOPPER, CODE_CUBIN);
    cr_expect_gt(compiled_resources(&cubin, "reference_convolution").registers, 0, "%s", cubin.log);
}
