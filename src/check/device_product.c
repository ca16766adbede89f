#include "check/device_product.h"

#include "interp/strides.h"

enum { PATCH = 4, SIDE = 16, TILE = PATCH * SIDE, MAX_BLOCKS = 1 << 20 };

/* ReferenceParameters of kernels/reference.cuh. */
typedef struct Parameters {
    Product product;
    double *sums;
    int64_t count;
} Parameters;

struct DeviceProduct {
    const Device *device;
    void *kernel;
    Parameters parameters;
    size_t a_bytes, b_bytes, sums_bytes;
};

const char *device_product_source(Scope *scope) {
    return scope_printf(scope,
                        "#define EVT_ARCH %d\nconstexpr int PATCH = %d, SIDE = %d, FPROP = %d, DGRAD = %d, WGRAD = %d, "
                        "MOST_LEADING = %d;\n"
                        "#include \"reference.cuh\"\n",
                        ARCH_OLDEST, PATCH, SIDE, EVT_CONV_FPROP, EVT_CONV_DGRAD, EVT_CONV_WGRAD, MOST_LEADING);
}

const DeviceProduct *device_product_create(Scope *scope, const Device *device, const Dag *dag) {
    const Node *accum = dag->accum;
    KernelRecipe recipe = {dag->convolution ? "reference_convolution" : "reference_product", .threads = SIDE * SIDE,
                           .cluster = 1, .parameter_bytes = sizeof(Parameters)};
    DeviceProduct *runner = NEW(scope, DeviceProduct, 1);
    *runner = (DeviceProduct){
        device, device->load(scope, device, device_product_source(scope), &recipe, 1)[0], {product_of(dag)}};
    runner->a_bytes = sizeof(float) * (size_t)node_count(accum->operands[0]);
    runner->b_bytes = sizeof(float) * (size_t)node_count(accum->operands[1]);
    runner->sums_bytes = sizeof(double) * (size_t)node_count(accum);
    const char *name = "the reference product";
    runner->parameters.product.a = device_allocate_for(scope, device, runner->a_bytes, name);
    runner->parameters.product.b = device_allocate_for(scope, device, runner->b_bytes, name);
    runner->parameters.sums = device_allocate_for(scope, device, runner->sums_bytes, name);
    runner->parameters.count = node_count(accum);
    return runner;
}

static int64_t parts_in(int64_t length, int64_t part) { return (length + part - 1) / part; }

void device_product_compute(Scope *scope, const DeviceProduct *runner, const Product *product, double *sums) {
    const Device *device = runner->device;
    _Alignas(128) Parameters parameters = runner->parameters;
    int64_t blocks = product->conv.kind == EVT_CONV_NONE
                         ? product->batches * parts_in(product->m, TILE) * parts_in(product->n, TILE)
                         : parts_in(parameters.count, (int64_t)SIDE * SIDE);
    if (blocks == 0)
        return;
    Scope *scratch = scope_child(scope);
    device->upload(scope, parameters.product.a, product->a, runner->a_bytes);
    device->upload(scope, parameters.product.b, conv_arrange_filter(scratch, &product->conv, product->b),
                   runner->b_bytes);
    scope_destroy(scratch);
    KernelLaunch launch = {.kernel = runner->kernel,
                           .blocks = (unsigned)(blocks < MAX_BLOCKS ? blocks : MAX_BLOCKS),
                           .threads = SIDE * SIDE,
                           .cluster = 1,
                           .parameters = &parameters,
                           .parameter_bytes = sizeof parameters};
    evt_error error;
    if (device->launch(device, &launch, &error))
        fail_with(scope, &error);
    device->download(scope, sums, parameters.sums, runner->sums_bytes);
}
