#include "check/effort.h"

#include "check/accum_bounds.h"
#include "check/guarded.h"
#include "check/lines.h"
#include "interp/strides.h"
#include "support/tensor.h"

#include <string.h>

/* In multiplications. The host convolves far more slowly than it multiplies matrices. */
static const double WORTH_CACHING = 0x1p24, GEMM_WORTH_THE_DEVICE = 0x1p32, CONVOLUTION_WORTH_THE_DEVICE = 0x1p22;
static const double MOST_ON_THE_HOST = 0x1p38, MOST_ON_THE_DEVICE = 0x1p41, SAMPLED_MULTIPLICATIONS = 0x1p30;

/* A whole check that would hold more than this is sampled. */
static const double MOST_BYTES = 0x1p32;

enum { FEWEST_SAMPLES = 32, MOST_SAMPLES = 1 << 20 };

/* NULL for the host. */
static const Device *choose_device(Scope *scope, const CheckRequest *request, double multiplications) {
    const Device *device = request->gpu ? request->gpu : request->device;
    evt_error error;
    if (request->reference == REFERENCE_DEVICE && !device && device_cuda(&device, &error))
        fail_with(scope, &error);
    double worth = request->dag->convolution ? CONVOLUTION_WORTH_THE_DEVICE : GEMM_WORTH_THE_DEVICE;
    bool pays = device && strcmp(device->kind, "cuda") == 0 && multiplications >= worth;
    return request->reference == REFERENCE_DEVICE || (request->reference == REFERENCE_AUTO && pays) ? device : NULL;
}

static bool can_sample(Scope *scope, const Dag *dag) {
    const Node *outputs[MAX_ARGUMENTS];
    int count = 0;
    for (int i = 0; i < dag->arguments.count; i++)
        if (dag->arguments.items[i].is_output)
            outputs[count++] = dag->arguments.items[i].node;
    return walk_can_sample(scope, dag, outputs, count);
}

static void require_memory(Scope *scope, const CheckRequest *request, bool samples) {
    const evt_tensor *largest = request->arguments;
    for (int i = 0; i < request->dag->arguments.count; i++)
        if (tensor_count(&request->arguments[i]) > tensor_count(largest))
            largest = &request->arguments[i];
    double bytes = accum_bounds_bytes(request->dag, samples) + (request->device ? guarded_host_bytes(request) : 0);
    require_host_memory(scope, bytes,
                        scope_printf(scope, "a check of %s, whose largest tensor is %s %s,",
                                     samples ? "sampled elements" : "every element", largest->name,
                                     extents_text(scope, largest->rank, largest->shape)));
}

Effort effort_choose(Scope *scope, const CheckRequest *request) {
    const Dag *dag = request->dag;
    Product product = product_of(dag);
    double length = fmax(usual_sum(&product), 1), multiplications = (double)node_count(dag->accum) * length;
    Effort effort = {.device = choose_device(scope, request, multiplications)};
    bool is_huge = accum_bounds_bytes(dag, false) > MOST_BYTES ||
                   multiplications > (effort.device ? MOST_ON_THE_DEVICE : MOST_ON_THE_HOST);
    int64_t samples = request->samples;
    if (samples == 0 && is_huge && request->reference == REFERENCE_AUTO)
        samples = (int64_t)fmin(fmax(SAMPLED_MULTIPLICATIONS / length, FEWEST_SAMPLES), MOST_SAMPLES);
    bool is_sampled = samples > 0 && can_sample(scope, dag);
    if (request->samples > 0 && !is_sampled)
        fail(scope, EVT_ERROR_ARGUMENT,
             "this program cannot be checked on samples: it reduces, joins or shares a value "
             "that depends on accum, and so needs all of it");
    if (is_sampled && request->reference == REFERENCE_DEVICE)
        fail(scope, EVT_ERROR_ARGUMENT,
             "sampled elements are summed on the host, so they cannot have a device reference");
    if (is_sampled)
        effort = (Effort){{samples < 2 ? 2 : samples, (uint32_t)request->seed}};
    else
        effort.caches = request->device && !request->kernel && request->reference == REFERENCE_AUTO &&
                        !request->has_tolerance && !request->dump && multiplications >= WORTH_CACHING;
    require_memory(scope, request, effort.sample.count > 0);
    return effort;
}
