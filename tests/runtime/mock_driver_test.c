/* The CUDA device and the timer, on a driver that only records what it is asked. */
#include "harness/failure.h"
#include "harness/folder.h"
#include "harness/mock.h"
#include "harness/scoped.h"
#include "runtime/cuda_driver.h"
#include "runtime/device.h"
#include "runtime/mock_driver/mock.h"
#include "runtime/nvrtc_library.h"
#include "runtime/timing.h"
#include "support/file.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

static void *library;
static MockDriver *mock;

static void load_mock(Scope *scope) {
    library = mock_library(scope);
    mock = dlsym(library, "mock_driver");
    setenv("EVTC_CACHE_DIR", "/dev/null/cache", 1);
}

static const Device *current_device(Scope *scope) {
    const Device *device;
    evt_error error;
    if (device_cuda(&device, &error))
        fail_with(scope, &error);
    return device;
}

static const char source[] = "extern \"C\" __global__ void first() {}\nextern \"C\" __global__ void second() {}";
static const KernelRecipe recipes[] = {{.name = "first", .shared_bytes = 90000}, {.name = "second"}};

static void **load_kernels(Scope *scope) {
    const Device *device = current_device(scope);
    return device->load(scope, device, source, recipes, COUNT_OF(recipes));
}

static void try_device(Scope *scope, __attribute__((unused)) void *unused) { current_device(scope); }
static void try_loading(Scope *scope, __attribute__((unused)) void *unused) { load_kernels(scope); }
static void try_synchronising(Scope *scope, void *device) { ((const Device *)device)->synchronise(scope); }

static void try_allocating_too_much(Scope *scope, void *device) {
    ((const Device *)device)->allocate(scope, device, 2 * MOCK_MEMORY_BYTES);
}

ScopedTest(mock_driver, constants_and_sizes_are_nvidias) {
    load_mock(scope);
    const long *theirs = dlsym(library, "mock_facts");
    static const struct {
        const char *name;
        long value;
    } ours[] = {
#define FACT(expression) {#expression, expression},
#include "runtime/mock_driver/facts.def"
    };
    for (int row = 0; row < COUNT_OF(ours); row++)
        cr_expect_eq(ours[row].value, theirs[row], "%s is %ld, not %ld", ours[row].name, theirs[row], ours[row].value);
}

ScopedTest(mock_driver, a_driver_without_a_gpu_is_unavailable) {
    load_mock(scope);
    mock->init_result = 100;
    expect_failure(try_device, NULL, EVT_ERROR_UNAVAILABLE, "no usable GPU: mock failure (MOCK_ERROR)");
}

ScopedTest(mock_driver, each_context_is_a_device_of_its_own) {
    load_mock(scope);
    const Device *primary = current_device(scope);
    cr_expect_eq(mock->current, &mock->contexts[0]);
    cr_expect_eq(mock->ids_refused, 0, "a failed call is an error to compute-sanitizer");
    cr_expect_str_eq(primary->name, "H100");
    cr_expect(primary->target.arch == 90 && primary->processors == 114 && primary->target.shared_bytes == 227 * 1024);

    mock->current = &mock->contexts[1];
    cr_expect_neq(current_device(scope)->identity, primary->identity);
    mock->current = &mock->contexts[2];
    cr_expect_eq(current_device(scope)->target.arch, 86);
    mock->current = &mock->contexts[3];
    expect_failure(try_device, NULL, EVT_ERROR_UNAVAILABLE, "the V100 is sm_70");
    mock->current = &mock->contexts[0];
    cr_expect_eq(current_device(scope), primary);

    mock->contexts[0].id = 99; // destroyed, and made again at the same address
    cr_expect_neq(current_device(scope)->identity, primary->identity);
}

ScopedTest(mock_driver, a_source_is_loaded_once_in_each_context) {
    load_mock(scope);
    static const int contexts[] = {0, 0, 1, 2, 1, 0}, modules[] = {1, 1, 2, 3, 3, 3};
    for (int step = 0; step < COUNT_OF(contexts); step++) {
        mock->current = &mock->contexts[contexts[step]];
        load_kernels(scope);
        cr_expect_eq(mock->modules_loaded, modules[step], "step %d", step);
    }
}

ScopedTest(mock_driver, a_failed_load_blames_an_old_driver_and_can_be_retried) {
    load_mock(scope);
    mock->load_result = 200;
    expect_failure(try_loading, NULL, EVT_ERROR_DEVICE, "CUDA failed to load the kernels: mock failure");
    mock->version = 11080;
    expect_failure(try_loading, NULL, EVT_ERROR_UNAVAILABLE, "the NVIDIA driver is for CUDA 11");
    mock->load_result = 0;
    cr_expect_not_null(load_kernels(scope)[1]);
}

ScopedTest(mock_driver, loading_and_borrowing_are_legal_during_capture) {
    load_mock(scope);
    mock->capturing = true;
    load_kernels(scope);
    void *memory = NULL, *stream = &memory;
    cr_assert_eq(current_device(scope)->borrow(100, stream, &memory, NULL), EVT_OK);
    current_device(scope)->give_back(memory, stream);
    cr_expect_neq(cuda_relax_capture_rules(), CU_STREAM_CAPTURE_MODE_RELAXED, "the thread's mode was not restored");
}

ScopedTest(mock_driver, a_launch_carries_only_the_attributes_it_needs) {
    load_mock(scope);
    static const struct {
        int context;
        unsigned cluster;
        bool asks_to_start_early, starts_early;
        unsigned attribute_count;
    } cases[] = {{0, 1, false, false, 0},
                 {0, 2, false, false, 1},
                 {0, 1, true, true, 1},
                 {0, 2, true, true, 2},
                 {2, 1, true, false, 0}};
    for (int row = 0; row < COUNT_OF(cases); row++) {
        mock->current = &mock->contexts[cases[row].context];
        const Device *device = current_device(scope);
        KernelLaunch launch = {load_kernels(scope)[0],
                               6,
                               384,
                               cases[row].cluster,
                               90000,
                               cases[row].asks_to_start_early,
                               &row,
                               sizeof row,
                               &launch};
        cr_assert_eq(device->launch(device, &launch, NULL), EVT_OK, "row %d", row);
        const MockLaunch *seen = &mock->last_launch;
        cr_expect_str_eq(seen->name, "first");
        cr_expect_arr_eq(seen->grid, ((unsigned[]){6, 1, 1}), sizeof seen->grid);
        cr_expect_arr_eq(seen->block, ((unsigned[]){384, 1, 1}), sizeof seen->block);
        cr_expect(seen->shared_bytes == 90000 && seen->parameters == &row && seen->stream == &launch);
        cr_expect_eq(seen->attribute_count, cases[row].attribute_count, "row %d", row);
        cr_expect_eq(seen->starts_early, cases[row].starts_early, "row %d", row);
        if (cases[row].cluster > 1)
            cr_expect_arr_eq(seen->cluster, ((unsigned[]){2, 1, 1}), sizeof seen->cluster);
    }
}

ScopedTest(mock_driver, tensor_maps_drop_the_first_stride) {
    load_mock(scope);
    static const struct {
        int element_bytes, rounds_to_tf32, swizzle_bytes, type, swizzle;
    } cases[] = {
        {1, false, 0, CU_TENSOR_MAP_DATA_TYPE_UINT8, CU_TENSOR_MAP_SWIZZLE_NONE},
        {2, false, 128, CU_TENSOR_MAP_DATA_TYPE_UINT16, CU_TENSOR_MAP_SWIZZLE_128B},
        {4, false, 64, CU_TENSOR_MAP_DATA_TYPE_UINT32, CU_TENSOR_MAP_SWIZZLE_64B},
        {4, true, 128, CU_TENSOR_MAP_DATA_TYPE_TFLOAT32, CU_TENSOR_MAP_SWIZZLE_128B},
        {8, false, 32, CU_TENSOR_MAP_DATA_TYPE_UINT64, CU_TENSOR_MAP_SWIZZLE_32B},
    };
    for (int row = 0; row < COUNT_OF(cases); row++) {
        TensorMapFields fields = {
            &row,       cases[row].element_bytes, cases[row].rounds_to_tf32, 3, {70, 80, 90}, {0, 1024, 1 << 20},
            {4, 64, 1}, cases[row].swizzle_bytes};
        _Alignas(TENSOR_MAP_BYTES) MockTensorMap map;
        cr_assert_eq(current_device(scope)->encode_tensor_map(&fields, &map, NULL), EVT_OK);
        cr_expect(map.type == cases[row].type && map.swizzle == cases[row].swizzle, "row %d", row);
        cr_expect(map.address == &row && map.rank == 3 && map.strides[0] == 1024 && map.strides[1] == 1 << 20);
        cr_expect_arr_eq(map.extents, fields.extents, sizeof map.extents);
        cr_expect_arr_eq(map.box, fields.box, sizeof map.box);
        fields.box[1] = 257;
        cr_expect_eq(current_device(scope)->encode_tensor_map(&fields, &map, NULL), EVT_ERROR_DEVICE);
    }
}

ScopedTest(mock_driver, im2col_maps_reach_the_driver_with_w_first) {
    load_mock(scope);
    TensorMapFields fields = {scope,     2,   false, 4,        {72, 9, 8, 7}, {0, 144, 2048, 1 << 20},
                              {64, 300}, 128, true,  {-1, -2}, {3, -4},       {5, 6}};
    _Alignas(TENSOR_MAP_BYTES) MockTensorMap map;
    cr_assert_eq(current_device(scope)->encode_tensor_map(&fields, &map, NULL), EVT_OK);
    cr_expect(map.rank == 4 && map.box[0] == 64 && map.box[1] == 300 && map.strides[0] == 144);
    cr_expect(map.lower[0] == -1 && map.lower[1] == -2 && map.upper[0] == 3 && map.upper[1] == -4);
    cr_expect_arr_eq(map.steps, ((uint8_t[]){1, 5, 6, 1}), 4);
    cr_expect_arr_eq(map.extents, fields.extents, sizeof map.extents);
}

ScopedTest(mock_driver, memory_goes_with_its_scope) {
    load_mock(scope);
    const Device *device = current_device(scope);
    Scope *inner = scope_child(scope);
    char *memory = device->allocate(inner, device, 4), text[5] = "";
    device->fill(inner, memory, '-', 4);
    device->upload(inner, memory + 1, "ab", 2);
    device->download(inner, text, memory, 4);
    cr_expect_str_eq(text, "-ab-");
    cr_expect_not_null(device->allocate(inner, device, 0));
    scope_destroy(inner);
    cr_expect_eq(mock->live_objects, 0);

    expect_failure(try_allocating_too_much, device, EVT_ERROR_MEMORY, "8.0 MiB more are needed, and 4.0 of 4.0 MiB");
    mock->fault = 700;
    expect_failure(try_synchronising, device, EVT_ERROR_DEVICE, "CUDA failed to run a kernel");
}

ScopedTest(mock_driver, each_context_borrows_from_one_pool_that_keeps_some_memory) {
    load_mock(scope);
    void *memory = NULL, *stream = &memory;
    static const int contexts[] = {0, 0, 2, 0};
    for (int step = 0; step < COUNT_OF(contexts); step++) {
        mock->current = &mock->contexts[contexts[step]];
        cr_assert_eq(current_device(scope)->borrow(100, stream, &memory, NULL), EVT_OK);
        current_device(scope)->give_back(memory, stream);
    }
    cr_expect(mock->pools_created == 2 && mock->release_threshold == 256 << 20 && mock->live_objects == 0);
    cr_expect_eq(current_device(scope)->borrow(2 * MOCK_MEMORY_BYTES, stream, &memory, NULL), EVT_ERROR_MEMORY);
}

ScopedTest(mock_driver, borrowing_disturbs_no_capture) {
    load_mock(scope);
    void *memory = NULL, *stream = &memory;
    const Device *device = current_device(scope);
    mock->capturing = true;
    cr_assert_eq(device->borrow(100, stream, &memory, NULL), EVT_OK);
    device->give_back(memory, stream);
    cr_expect_eq(mock->live_objects, 0);
}

ScopedTest(mock_driver, a_green_context_has_its_share_of_the_processors) {
    load_mock(scope);
    mock->contexts[1].share = 24;
    void *previous;
    cr_assert_eq(evt_gpu_enter(0, &previous, NULL), EVT_OK);
    evt_gpu_follow_stream(&previous);
    cr_expect_eq(current_device(scope)->processors, 114);
    evt_gpu_follow_stream(&mock->contexts[1]);
    cr_expect(current_device(scope)->processors == 24 && current_device(scope)->target.processors == 24);
    evt_gpu_leave(previous);
    cr_expect_null(mock->current);
}

ScopedTest(mock_driver, a_preview_does_not_start_the_driver) {
    load_mock(scope);
    const evt_tensor tensors[] = {{"A", NULL, EVT_DEVICE, EVT_F16, 2, {8, 8}, {8, 1}},
                                  {"B", NULL, EVT_DEVICE, EVT_F16, 2, {8, 8}, {1, 8}}};
    evt_program *program;
    evt_plan *plan;
    const char *text;
    cr_assert_eq(evt_program_parse(NULL, "D = accum", 9, &program, NULL), EVT_OK);
    cr_assert_eq(evt_plan_preview(program, tensors, 2, NULL, &plan, NULL), EVT_OK);
    cr_expect_eq(evt_plan_explain(plan, &text, NULL), EVT_OK);
    cr_expect(!mock->is_started && !mock->current);
    evt_plan_free(plan);
    evt_program_free(program);
}

ScopedTest(mock_driver, the_nvrtc_that_suits_the_driver_goes_first) {
    load_mock(scope);
    mock->version = 12080;
    const char *folder = temporary_folder(scope);
    for (int major = 12; major <= 13; major++)
        file_write(scope, scope_printf(scope, "%s/libnvrtc.so.%d", folder, major), "", 0);
    unsetenv("EVTC_NVRTC");
    setenv("LD_LIBRARY_PATH", folder, 1);
    cr_expect_not_null(strstr(nvrtc_path(scope), "libnvrtc.so.12"));
}

typedef struct Work {
    void *kernel;
    unsigned microseconds; // for set 0; each later set takes 2 more
    bool fails_in_capture;
} Work;

static void queue_work(Scope *scope, void *context, int set, void *stream) {
    const Work *work = context;
    if (work->fails_in_capture && mock->capturing)
        fail(scope, EVT_ERROR_ARGUMENT, "cannot be captured");
    const Device *device = current_device(scope);
    KernelLaunch launch = {work->kernel, work->microseconds + 2 * set, 32, 1, .stream = stream};
    cr_assert_eq(device->launch(device, &launch, NULL), EVT_OK);
}

ScopedTest(mock_driver, timing_gives_each_contender_its_mean_over_the_sets) {
    load_mock(scope);
    void *kernel = load_kernels(scope)[1];
    const Contender contenders[] = {{queue_work, &(Work){kernel, 8}}, {queue_work, &(Work){kernel, 98}}};
    const Timing *timings = time_contenders(scope, contenders, 2, 3, TIMING_ROUNDS);
    cr_expect_float_eq(timings[0].median_us, 10, 1e-3);
    cr_expect_float_eq(timings[1].median_us, 100, 1e-3);
    cr_expect_geq(mock->clock_us, 2 * 11 * 2000, "the rounds were too few or too short");
    cr_expect_eq(mock->live_objects, 0);
}

static void try_timing(Scope *scope, void *work) {
    time_contenders(scope, &(Contender){queue_work, work}, 1, 3, TIMING_ROUNDS);
}

ScopedTest(mock_driver, a_failing_contender_does_not_leave_a_capture_open) {
    load_mock(scope);
    expect_failure(try_timing, &(Work){load_kernels(scope)[1], 8, true}, EVT_ERROR_ARGUMENT, "cannot be captured");
    cr_expect(!mock->capturing && mock->live_objects == 0);
}
