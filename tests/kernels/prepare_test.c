/* Plans in which B and an input are fixed. */
#include "kernels/rig.h"
#include "support/tensor.h"

#include <string.h>

static const char text[] = "W: f16[3, n]; B = -B; D = accum + sum(W, dim=0) * alpha";

static Device counting;
static const Device *counted;
static int launches;
static int64_t kept_bytes;

static evt_status count_launch(__attribute__((unused)) const Device *device, const KernelLaunch *launch,
                               evt_error *error) {
    launches++;
    return counted->launch(counted, launch, error);
}

static evt_status count_kept(size_t bytes, void **memory, evt_error *error) {
    kept_bytes += (int64_t)bytes;
    return counted->keep(bytes, memory, error);
}

static void **load_on_counted(Scope *scope, __attribute__((unused)) const Device *device, const char *source,
                              const KernelRecipe *kernels, int count) {
    return counted->load(scope, counted, source, kernels, count);
}

static void start_counting(const Device *device) {
    counted = device;
    counting = *device;
    counting.launch = count_launch;
    counting.keep = count_kept;
    counting.load = load_on_counted;
}

static void free_plan(void *plan) { evt_plan_free(plan); }

static Mirror filled(Scope *scope, const Rig *rig, const evt_plan *plan, int rows) {
    Mirror mirror = mirror_create(scope, rig->device, plan,
                                  tensors_parse(scope, "A=f16[%d,72] B=f16[72,90]^+1 W=f16[3,90] alpha=f32[]", rows));
    mirror_fill(&mirror, VALUES_INTEGERS, 5);
    return mirror;
}

static Tensors select_tensors(Scope *scope, Tensors all, bool fixed) {
    Tensors some = {NEW(scope, evt_tensor, all.count)};
    for (int i = 0; i < all.count; i++)
        if ((strcmp(all.items[i].name, "B") == 0 || strcmp(all.items[i].name, "W") == 0) == fixed)
            some.items[some.count++] = all.items[i];
    return some;
}

/* Gives `to` the fixed tensors' values. */
static void share_fixed(Scope *scope, const Mirror *from, const Mirror *to) {
    Tensors source = select_tensors(scope, from->given, true), target = select_tensors(scope, to->given, true);
    for (int i = 0; i < source.count; i++)
        memcpy(target.items[i].data, source.items[i].data, (size_t)tensor_count(&source.items[i]) * 2);
}

KernelTest(what_depends_on_prepared_tensors_alone_runs_once) {
    evt_plan *plan = plan_for(scope, text, tensors_parse(scope, "A=f16[40,72] B=f16[72,90]^"), rig->options), *prepared;
    Mirror original = filled(scope, rig, plan, 40);
    mirror_upload(&original);
    Tensors fixed = select_tensors(scope, original.on_device, true);
    evt_error error;
    if (plan_prepare_on(plan, rig->device, fixed.items, 2, &(void *){NULL}, &prepared, &error))
        fail_with(scope, &error);
    scope_defer(scope, free_plan, prepared);
    for (int i = 0; i < fixed.count; i++)
        rig->device->fill(scope, fixed.items[i].data, 0xff, (size_t)tensor_count(&fixed.items[i]) * 2);
    REQUIRE(scope, plan_details(prepared)->launch.kept_kernels == 2 && plan_details(prepared)->kernels.count == 3,
            "other kernels were planned");

    start_counting(rig->device);
    static const int rows[] = {40, 40, 300, 1};
    for (int call = 0; call < COUNT_OF(rows); call++) {
        Mirror mirror = filled(scope, rig, plan, rows[call]);
        share_fixed(scope, &original, &mirror);
        mirror_set(&mirror, "alpha", call + 1);
        mirror_upload(&mirror);
        Tensors rest = select_tensors(scope, mirror.on_device, false);
        size_t bytes;
        for (int again = 0; again < 2; again++) { // the first may fill what is kept
            launches = 0;
            if (plan_launch_on(prepared, &counting, rest.items, 3, NULL, 0, NULL, &error))
                fail_with(scope, &error);
        }
        mirror_download(&mirror);
        mirror_require_interpreted(&mirror, plan);
        REQUIRE(scope, launches == 1 && prepared->prepared->kept_count == 1, "%d launches, and %d things kept",
                launches, prepared->prepared->kept_count);
        REQUIRE(scope, !evt_plan_workspace_size(prepared, rest.items, 3, &bytes, NULL) && !bytes,
                "it needs a workspace");
        REQUIRE(scope,
                plan_launch_on(prepared, counted, mirror.on_device.items, 5, NULL, 0, NULL, &error) &&
                    strstr(error.message, "'B' was prepared"),
                "another B was taken");
    }
}

/* Neither k nor n fills the layout. The mirror's small integers would leave most codes the same. */
KernelTest(a_quantised_weight_is_held_once) {
    const char *program = "B: i32[k // 8, n]; accum = A @ cast(unpack(B, i4, dim=0) * repeat(W, 32, dim=0), f16)\n"
                          "D: f32 = accum";
    Tensors tensors = tensors_parse(scope, "A=f16[3,2016] B=i32[252,63]^ W=f16[63,63]");
    rig->options.mainloop = NULL; // the architecture chooses between the packed ones
    evt_plan *plan = plan_for(scope, program, tensors, rig->options), *prepared;
    Mirror mirror = mirror_create(scope, rig->device, plan, tensors);
    mirror_fill(&mirror, VALUES_INTEGERS, 5);
    const evt_tensor *codes = &mirror.given.items[1];
    for (uint64_t state = 1, byte = 0; byte < (uint64_t)tensor_bytes(codes).end; byte++)
        ((uint8_t *)codes->data)[byte] = (uint8_t)random_below(&state, 256);
    mirror_upload(&mirror);

    start_counting(rig->device);
    Tensors fixed = select_tensors(scope, mirror.on_device, true);
    Tensors rest = select_tensors(scope, mirror.on_device, false);
    evt_error error;
    if (plan_prepare_on(plan, &counting, fixed.items, 2, &(void *){NULL}, &prepared, &error))
        fail_with(scope, &error);
    scope_defer(scope, free_plan, prepared);
    int64_t given_bytes = 0;
    for (int i = 0; i < fixed.count; i++) {
        given_bytes += tensor_bytes(&fixed.items[i]).end;
        rig->device->fill(scope, fixed.items[i].data, 0xff, (size_t)tensor_bytes(&fixed.items[i]).end);
    }
    if (plan_launch_on(prepared, &counting, rest.items, 2, NULL, 0, NULL, &error))
        fail_with(scope, &error);
    rig->device->synchronise(scope);
    for (int i = 0; i < fixed.count; i++) { // the mirror requires them unchanged
        const evt_tensor *original = &select_tensors(scope, mirror.given, true).items[i];
        rig->device->upload(scope, fixed.items[i].data, original->data, (size_t)tensor_bytes(original).end);
    }
    mirror_download(&mirror);
    mirror_require_interpreted(&mirror, prepared);

    size_t workspace = 0;
    evt_plan_workspace_size(prepared, NULL, 0, &workspace, NULL);
    REQUIRE(scope, kept_bytes * 100 <= given_bytes * 105 && (int64_t)workspace < given_bytes / 4,
            "%ld bytes are kept of %ld, and the workspace has %zu", kept_bytes, given_bytes, workspace);
    REQUIRE(scope, evt_plan_signature(prepared, NULL, NULL)[1].shape[0] == 252, "the signature shows the layout");
    REQUIRE(scope,
            plan_launch_on(prepared, &counting, mirror.on_device.items, 4, NULL, 0, NULL, &error) &&
                strstr(error.message, "'B' was prepared"),
            "another B was taken");
}
