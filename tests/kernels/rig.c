#include "kernels/rig.h"

#include "harness/scoped.h"

typedef struct Run {
    void (*body)(Scope *scope, Rig *rig);
    Rig rig;
} Run;

static void run_on_device(Scope *scope, void *context) {
    Run *run = context;
    if (!run->rig.is_gpu)
        run->rig.device = device_simulator(scope, run->rig.options.arch, 1);
    run->body(scope, &run->rig);
}

const Device *rig_device_for_thread(const Rig *rig) {
    const Device *device = rig->device;
    if (rig->is_gpu)
        cr_assert_eq(device_cuda(&device, &(evt_error){0}), EVT_OK);
    return device;
}

void rig_run(void (*body)(Scope *scope, Rig *rig), bool is_gpu, int arch) {
    Run run = {body, {.options.arch = arch, .is_gpu = is_gpu}};
    run.rig.options.mainloop = arch == ARCH_HOPPER ? "wgmma" : NULL; // which would give way on small problems
    if (is_gpu) {
        evt_error error;
        if (device_cuda(&run.rig.device, &error))
            cr_skip_test("%s", error.message);
        int own = run.rig.device->target.arch;
        if (arch == ARCH_HOPPER && own != arch)
            cr_skip_test("the %s has no wgmma", run.rig.device->name);
        run.rig.options.arch = own < arch ? own : arch;
    }
    run_scoped(run_on_device, &run);
}
