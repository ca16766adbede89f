#include "cli/command.h"
#include "runtime/cache.h"
#include "runtime/compile.h"
#include "runtime/cuda_driver.h"
#include "runtime/nvrtc_library.h"
#include "sim/module.h"

#include <stdlib.h>
#include <string.h>

typedef struct Visit {
    int gpu, arch;     // of the first usable GPU; the architecture is 0 if there is none
    const char *found; // by the latest examination, even if that then failed
} Visit;

static void examine_driver(Scope *scope, void *context) {
    Visit *visit = context;
    evt_error error;
    if (!cuda_driver_major() && cuda_driver_load(&error))
        fail_with(scope, &error);
    int version = 0;
    cuda.cuDriverGetVersion(&version);
    visit->found = scope_printf(scope, "for CUDA %d.%d", version / 1000, version % 1000 / 10);
}

static void require_success(Scope *scope, CUresult result) {
    if (result != CUDA_SUCCESS)
        fail(scope, EVT_ERROR_UNAVAILABLE, "the driver cannot describe its GPUs: %s", cuda_message(result).text);
}

static void examine_gpus(Scope *scope, void *context) {
    Visit *visit = context;
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    evt_error error;
    if (cuda_driver_load(&error))
        fail(scope, error.status, "%s%s", error.message,
             visible ? scope_printf(scope, "; CUDA_VISIBLE_DEVICES is '%s'", visible) : "");
    int count = 0;
    require_success(scope, cuda.cuDeviceGetCount(&count));
    Text list = {scope};
    for (int number = 0; number < count; number++) {
        char name[256];
        CUdevice gpu = 0;
        int major = 0, minor = 0;
        require_success(scope, cuda.cuDeviceGet(&gpu, number));
        require_success(scope, cuda.cuDeviceGetName(name, sizeof name, gpu));
        require_success(scope, cuda.cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, gpu));
        require_success(scope, cuda.cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, gpu));
        int arch = 10 * major + minor;
        text_printf(&list, "%s%d: %s, sm_%d%s", number ? "\n" : "", number, name, arch,
                    arch < ARCH_OLDEST ? ", too old" : "");
        if (arch >= ARCH_OLDEST && !visit->arch)
            *visit = (Visit){number, arch};
    }
    visit->found = count ? text_string(&list) : NULL;
    if (!visit->arch)
        fail(scope, EVT_ERROR_UNAVAILABLE, "no usable GPU: evtc needs sm_%d or later", ARCH_OLDEST);
}

static void examine_nvrtc(Scope *scope, void *context) {
    Visit *visit = context;
    const Nvrtc *nvrtc = nvrtc_load(scope);
    visit->found = scope_printf(scope, "%d.%d, %s", nvrtc->major, nvrtc->minor, nvrtc_path(scope));
    nvrtc_require_driver_as_new(scope);
    compile_cuda(scope, "__global__ void nothing() {}", visit->arch ? visit->arch : ARCH_HOPPER, CODE_CUBIN);
}

static void examine_cache(Scope *scope, void *context) {
    Visit *visit = context;
    cache_require_usable(scope);
    int count = cache_list(scope).count;
    visit->found = scope_printf(scope, "%s, with %d %s", cache_folder(scope), count, count == 1 ? "entry" : "entries");
}

static void check_kernel(Scope *scope, evt_executor executor) {
    enum { SIDE = 64 };
    static const char text[] = "D = accum + 1";
    int8_t *values = NEW(scope, int8_t, SIDE * SIDE);
    for (int i = 0; i < SIDE * SIDE; i++)
        values[i] = (int8_t)(i % 7 - 3);
    const evt_tensor operands[] = {{"A", values, EVT_HOST, EVT_I8, 2, {SIDE, SIDE}, {SIDE, 1}},
                                   {"B", values, EVT_HOST, EVT_I8, 2, {SIDE, SIDE}, {1, SIDE}}};
    evt_program *program = NULL;
    evt_binding *binding = NULL;
    evt_check_result result = {.size = sizeof result};
    evt_error error;
    evt_status status = evt_program_parse(NULL, text, strlen(text), &program, &error);
    if (!status)
        status = evt_binding_create(program, operands, COUNT_OF(operands), NULL, &binding, &error);
    if (!status)
        status = evt_binding_check(binding, executor, NULL, &result, &error);
    evt_binding_free(binding);
    evt_program_free(program);
    if (status)
        fail_with(scope, &error);
    if (!result.ok)
        fail(scope, EVT_ERROR_DEVICE, "a kernel gave wrong results, which 'evtc check -e \"%s\"' shows", text);
}

static void examine_simulator(Scope *scope, void *context) {
    Visit *visit = context;
    const char *compiler = sim_require_compiler(scope);
    check_kernel(scope, EVT_RUN_SIMULATOR);
    visit->found = scope_printf(scope, "ran a kernel correctly, compiled by '%s'", compiler);
}

static void examine_kernel(Scope *scope, void *context) {
    Visit *visit = context;
    void *previous;
    evt_error error;
    if (evt_gpu_enter(visit->gpu, &previous, &error))
        fail_with(scope, &error);
    check_kernel(scope, EVT_RUN_CUDA);
    visit->found = scope_printf(scope, "ran correctly on GPU %d", visit->gpu);
}

typedef enum Part { PART_DRIVER, PART_GPU, PART_NVRTC, PART_CACHE, PART_SIMULATOR, PART_KERNEL, PART_COUNT } Part;

static const struct {
    const char *name;
    void (*examine)(Scope *scope, void *context);
    unsigned needs;     // bit i is part i, without which there is nothing to examine
    const char *advice; // where the failure's own message has none
} parts[PART_COUNT] = {
    [PART_DRIVER] = {"driver", examine_driver, 0,
                     "Install NVIDIA's driver for CUDA 12 or later. Start a container with the GPUs passed through."},
    [PART_GPU] = {"gpu", examine_gpus, 1U << PART_DRIVER,
                  "See what nvidia-smi lists. After a driver's update, restart the machine."},
    [PART_NVRTC] = {"nvrtc", examine_nvrtc},
    [PART_CACHE] = {"cache", examine_cache, 0,
                    "Set EVTC_CACHE_DIR to a folder of your own, or every process will compile its kernels again."},
    [PART_SIMULATOR] = {"simulator", examine_simulator},
    [PART_KERNEL] = {"kernel", examine_kernel, 1U << PART_GPU | 1U << PART_NVRTC},
};

/* Each line goes in the third column. The first two are filled once. */
static void print_lines(Report *report, const char **name, const char *verdict, const char *text) {
    while (text && *text) {
        int length = (int)strcspn(text, "\n");
        report_printf(report, "%-11s%-9s%.*s\n", *name, **name ? verdict : "", length, text);
        *name = "";
        text += length + (text[length] == '\n');
    }
}

static void report_part(Report *report, Part part, const char *verdict, const char *found, const char *problem) {
    const char *name = parts[part].name, *advice = problem ? parts[part].advice : NULL;
    report_set(report, name,
               json_pack("{s:s, s:o, s:o, s:o}", "state", verdict, "found", report_string(report, found), "problem",
                         report_string(report, problem), "advice", report_string(report, advice)));
    print_lines(report, &name, verdict, found);
    print_lines(report, &name, verdict, problem);
    print_lines(report, &name, verdict, advice);
    if (*name)
        report_printf(report, "%-11s%s\n", name, verdict);
}

static bool perform_doctor(Scope *scope, const Settings *settings, Report *report) {
    (void)settings;
    report_printf(report, "evtc %s\n", EVTC_VERSION);
    report_set(report, "version", json_string(EVTC_VERSION));
    Visit visit = {0};
    unsigned sound = 0;
    for (Part part = 0; part < PART_COUNT; part++) {
        evt_error error = {EVT_OK};
        bool is_tried = (sound & parts[part].needs) == parts[part].needs;
        visit.found = NULL;
        bool fails = is_tried && scope_run(scope, &error, parts[part].examine, &visit);
        sound |= (unsigned)(is_tried && !fails) << part;
        report_part(report, part,
                    fails      ? "problem"
                    : is_tried ? "ok"
                               : "untried",
                    visit.found, fails ? error.message : NULL);
    }
    if (!(sound & 1U << PART_KERNEL))
        fail(scope, EVT_ERROR_UNAVAILABLE, "kernels cannot run on a GPU here. The interpreter%s all the same",
             sound & 1U << PART_SIMULATOR ? " and the simulator work" : " works");
    return true;
}

const Command doctor_command = {
    .name = "doctor",
    .bit = DOCTOR,
    .summary = "say what evtc finds on this machine, and what to do about the rest",
    .description = "Examines the driver, the GPUs, NVRTC, the cache and the simulator's compiler, and tries a kernel.\n"
                   "The exit status is 0 if that ran correctly on a GPU, and otherwise 3.\n",
    .examples = "  evtc doctor\n  evtc doctor --json\n",
    .perform = perform_doctor,
};
