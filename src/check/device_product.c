#include "check/device_product.h"

#include "interp/strides.h"

#include <string.h>

enum { PATCH = 4, SIDE = 16, TILE = PATCH * SIDE, MAX_BLOCKS = 1 << 20 };

/* ReferenceParameters of kernels/reference.cuh. */
typedef struct Parameters {
    int64_t batches, m, n, k;
    int64_t leading[MOST_LEADING], matrix_steps[2][MOST_LEADING];
    Conv conv;
    float *a, *b;
    double *sums;
    int64_t count;
    int64_t block, blocks, first_k;
    float *scales[2];
} Parameters;

struct DeviceProduct {
    const Device *device;
    void *kernel;
    Parameters parameters;
    size_t a_bytes, b_bytes, sums_bytes, scale_bytes[2];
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
    Product product = product_of(dag);
    const char *entry = dag->convolution ? "reference_convolution"
                        : product.block  ? "reference_scaled_product"
                                         : "reference_product";
    KernelRecipe recipe = {entry, .threads = SIDE * SIDE, .cluster = 1, .parameter_bytes = sizeof(Parameters)};
    DeviceProduct *runner = NEW(scope, DeviceProduct, 1);
    *runner = (DeviceProduct){device,
                              device->load(scope, device, device_product_source(scope), &recipe, 1)[0],
                              {product.batches, product.m, product.n, product.k, .conv = product.conv}};
    memcpy(runner->parameters.leading, product.leading, sizeof product.leading);
    memcpy(runner->parameters.matrix_steps, product.matrix_steps, sizeof product.matrix_steps);
    runner->a_bytes = sizeof(float) * (size_t)node_count(accum->operands[0]);
    runner->b_bytes = sizeof(float) * (size_t)node_count(accum->operands[1]);
    runner->sums_bytes = sizeof(double) * (size_t)node_count(accum);
    const char *name = "the reference product";
    runner->parameters.a = device_allocate_for(scope, device, runner->a_bytes, name);
    runner->parameters.b = device_allocate_for(scope, device, runner->b_bytes, name);
    runner->parameters.sums = device_allocate_for(scope, device, runner->sums_bytes, name);
    runner->parameters.count = node_count(accum);
    runner->parameters.block = product.block;
    runner->parameters.blocks = product.blocks;
    for (int i = ARGUMENT_A; i <= ARGUMENT_B; i++) {
        runner->scale_bytes[i] = sizeof(float) * (size_t)product_scale_count(dag, i);
        if (runner->scale_bytes[i])
            runner->parameters.scales[i] = device_allocate_for(scope, device, runner->scale_bytes[i], name);
    }
    return runner;
}

static int64_t parts_in(int64_t length, int64_t part) { return (length + part - 1) / part; }

static void launch(Scope *scope, const DeviceProduct *runner, const Parameters *given) {
    _Alignas(128) Parameters parameters = *given;
    int64_t blocks = given->conv.kind == EVT_CONV_NONE
                         ? given->batches * parts_in(given->m, TILE) * parts_in(given->n, TILE)
                         : parts_in(given->count, (int64_t)SIDE * SIDE);
    KernelLaunch kernel = {.kernel = runner->kernel,
                           .blocks = (unsigned)(blocks < MAX_BLOCKS ? blocks : MAX_BLOCKS),
                           .threads = SIDE * SIDE,
                           .cluster = 1,
                           .parameters = &parameters,
                           .parameter_bytes = sizeof parameters};
    evt_error error;
    if (blocks > 0 && runner->device->launch(runner->device, &kernel, &error))
        fail_with(scope, &error);
}

/* Each group is a product of its own. The rows in none are one more, with nothing to sum. */
static void launch_groups_of_rows(Scope *scope, const DeviceProduct *runner, const Product *product) {
    for (int64_t group = 0; group <= product->groups; group++) {
        bool is_rest = group == product->groups;
        GroupSpan rows = is_rest ? (GroupSpan){product->ends[group - 1], product->m} : product_group(product, group);
        Parameters part = runner->parameters;
        part.m = rows.end - rows.begin;
        part.k = is_rest ? 0 : part.k;
        part.a += rows.begin * part.k;
        part.b += group * part.k * part.n;
        part.sums += rows.begin * part.n;
        if (part.scales[ARGUMENT_A])
            part.scales[ARGUMENT_A] += rows.begin * part.blocks;
        if (part.scales[ARGUMENT_B])
            part.scales[ARGUMENT_B] += group * part.blocks * part.n;
        launch(scope, runner, &part);
    }
}

/* A, with each group's columns as a dense matrix of their own. */
static const float *columns_by_group(Scope *scope, const Product *product) {
    float *arranged = NEW(scope, float, product->m * product->k), *next = arranged;
    for (int64_t group = 0; group < product->groups; group++) {
        GroupSpan depth = product_group(product, group);
        for (int64_t row = 0; row < product->m; row++, next += depth.end - depth.begin)
            memcpy(next, product->a + row * product->k + depth.begin,
                   sizeof(float) * (size_t)(depth.end - depth.begin));
    }
    return arranged;
}

static void launch_groups_along_k(Scope *scope, const DeviceProduct *runner, const Product *product) {
    for (int64_t group = 0; group < product->groups; group++) {
        GroupSpan depth = product_group(product, group);
        Parameters part = runner->parameters;
        part.batches = 1;
        part.first_k = depth.begin;
        part.k = depth.end - depth.begin;
        part.a += depth.begin * part.m;
        part.b += depth.begin * part.n;
        part.sums += group * part.m * part.n;
        launch(scope, runner, &part);
    }
}

void device_product_compute(Scope *scope, const DeviceProduct *runner, const Product *product, double *sums) {
    const Device *device = runner->device;
    const Parameters *whole = &runner->parameters;
    Scope *scratch = scope_child(scope);
    device->upload(scope, whole->a, product->ragged == RAGGED_DEPTH ? columns_by_group(scratch, product) : product->a,
                   runner->a_bytes);
    device->upload(scope, whole->b, conv_arrange_filter(scratch, &product->conv, product->b), runner->b_bytes);
    scope_destroy(scratch);
    for (int i = ARGUMENT_A; i <= ARGUMENT_B; i++)
        if (whole->scales[i])
            device->upload(scope, whole->scales[i], product->scales[i], runner->scale_bytes[i]);
    if (product->ragged == RAGGED_ROWS)
        launch_groups_of_rows(scope, runner, product);
    else if (product->ragged == RAGGED_DEPTH)
        launch_groups_along_k(scope, runner, product);
    else
        launch(scope, runner, whole);
    device->download(scope, sums, whole->sums, runner->sums_bytes);
}
