#include "check/device_product.h"

#include "ir/strides.h"

enum { PATCH = 4, SIDE = 16, TILE = PATCH * SIDE, MAX_BLOCKS = 1 << 20 };

/* ReferenceParameters of kernels/reference.cuh. */
typedef struct Parameters {
    Product product;
    double *sums;
} Parameters;

struct DeviceProduct {
    const Device *device;
    void *kernel;
    Parameters parameters;
    size_t a_bytes, b_bytes, sums_bytes;
};

const DeviceProduct *device_product_create(Scope *scope, const Device *device, const Node *accum) {
    static const KernelRecipe recipe = {"reference_product", .threads = SIDE * SIDE, .cluster = 1,
                                        .parameter_bytes = sizeof(Parameters)};
    const char *source =
        scope_printf(scope, "#define EVT_ARCH %d\nconstexpr int PATCH = %d, SIDE = %d;\n#include \"reference.cuh\"\n",
                     ARCH_OLDEST, PATCH, SIDE);
    DeviceProduct *runner = NEW(scope, DeviceProduct, 1);
    *runner = (DeviceProduct){device, device->load(scope, device, source, &recipe, 1)[0], {product_of(accum)}};
    runner->a_bytes = sizeof(float) * (size_t)node_count(accum->operands[0]);
    runner->b_bytes = sizeof(float) * (size_t)node_count(accum->operands[1]);
    runner->sums_bytes = sizeof(double) * (size_t)node_count(accum);
    runner->parameters.product.a = device->allocate(scope, device, runner->a_bytes);
    runner->parameters.product.b = device->allocate(scope, device, runner->b_bytes);
    runner->parameters.sums = device->allocate(scope, device, runner->sums_bytes);
    return runner;
}

void device_product_compute(Scope *scope, const DeviceProduct *runner, const Product *product, double *sums) {
    const Device *device = runner->device;
    _Alignas(128) Parameters parameters = runner->parameters;
    int64_t tiles = product->batches * ((product->m + TILE - 1) / TILE) * ((product->n + TILE - 1) / TILE);
    if (tiles == 0)
        return;
    device->upload(scope, parameters.product.a, product->a, runner->a_bytes);
    device->upload(scope, parameters.product.b, product->b, runner->b_bytes);
    KernelLaunch launch = {.kernel = runner->kernel,
                           .blocks = (unsigned)(tiles < MAX_BLOCKS ? tiles : MAX_BLOCKS),
                           .threads = SIDE * SIDE,
                           .cluster = 1,
                           .parameters = &parameters,
                           .parameter_bytes = sizeof parameters};
    evt_error error;
    if (device->launch(device, &launch, &error))
        fail_with(scope, &error);
    device->download(scope, sums, parameters.sums, runner->sums_bytes);
}
