/* Launches that are captured in a CUDA graph. */
#include "kernels/rig.h"
#include "runtime/cuda_driver.h"

static void destroy_stream(void *stream) { cuda.cuStreamDestroy(stream); }
static void destroy_graph(void *graph) { cuda.cuGraphDestroy(graph); }
static void destroy_executable(void *executable) { cuda.cuGraphExecDestroy(executable); }

/* Under the strictest rules, and as the plan's first launch, which compiles. The plan is freed before any replay. */
static CUgraphExec capture(Scope *scope, const Mirror *mirror, const char *text, evt_options options, CUstream stream) {
    const CUstreamCaptureMode global = 0;
    Scope *planning = scope_child(scope);
    evt_plan *plan = plan_for(planning, text, mirror->on_device, options);
    CUgraph graph = NULL;
    evt_error error;
    cuda_require(scope, cuda.cuStreamBeginCapture(stream, global), "begin a capture");
    evt_status status = evt_launch(plan, mirror->on_device.items, (size_t)mirror->on_device.count, mirror->workspace,
                                   mirror->workspace_bytes, stream, &error);
    CUresult result = cuda.cuStreamEndCapture(stream, &graph);
    if (status)
        fail_with(scope, &error);
    cuda_require(scope, result, "end a capture");
    scope_defer(scope, destroy_graph, graph);
    scope_destroy(planning);
    CUgraphExec executable = NULL;
    cuda_require(scope, cuda.cuGraphInstantiateWithFlags(&executable, graph, 0), "instantiate a graph");
    scope_defer(scope, destroy_executable, executable);
    return executable;
}

static void replay_with_changing_scalar(Scope *scope, const Rig *rig, const char *text, int slices, bool borrows) {
    evt_options options = rig->options;
    options.split_k = slices;
    options.split_k_mode = EVT_SPLIT_SERIAL;
    Tensors tensors = tensors_parse(scope, "A=f16[200,256] B=f16[256,264]^ alpha=f32[]*");
    evt_plan *plan = plan_for(scope, text, tensors, options);
    Mirror mirror = mirror_create(scope, rig->device, plan, tensors);
    if (borrows)
        REQUIRE(scope, plan_details(plan)->workspace_bytes > 0, "the plan has no workspace to borrow");
    else
        mirror_add_workspace(&mirror, plan);
    mirror_fill(&mirror, VALUES_INTEGERS, 5);
    CUstream stream = NULL;
    cuda_require(scope, cuda.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "create a stream");
    scope_defer(scope, destroy_stream, stream);
    CUgraphExec graph = capture(scope, &mirror, text, options, stream);
    for (int alpha = 2; alpha <= 4; alpha++) {
        mirror_set(&mirror, "alpha", alpha);
        mirror_upload(&mirror);
        cuda_require(scope, cuda.cuGraphLaunch(graph, stream), "launch a graph");
        cuda_require(scope, cuda.cuStreamSynchronize(stream), "run a graph");
        mirror_download(&mirror);
        mirror_require_interpreted(&mirror, plan);
    }
}

static const char three_kernels[] = "D = alpha * accum; S = alpha * sum(accum, dim=0); return D, S";

GpuTest(a_graph_reads_a_device_scalar_at_each_replay) {
    replay_with_changing_scalar(scope, rig, "D = alpha * accum", 1, false);
    replay_with_changing_scalar(scope, rig, three_kernels, 2, false);
}

GpuTest(a_graph_can_borrow_its_workspace) { replay_with_changing_scalar(scope, rig, three_kernels, 2, true); }
