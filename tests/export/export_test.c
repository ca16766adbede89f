/* The exports of examples/exported, on the mock driver. */
#include "conv3x3.h"
#include "linear.h"

#include "harness/mirror.h"
#include "harness/mock.h"
#include "harness/scoped.h"
#include "runtime/mock_driver/mock.h"
#include "support/file.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum { H100 = 0, OTHER_H100 = 1, A10 = 2, PLENTY = 1 << 30 };

static MockDriver *mock;
static _Thread_local int launches;
static const evt_call *expected;
static void *const workspace = (void *)((uintptr_t)1 << 60); // NOLINT(performance-no-int-to-ptr)
static float alpha = 1.5f;

static void count_launch(__attribute__((unused)) const MockLaunch *launch) { launches++; }

static void compare_launch(const MockLaunch *launch) {
    cr_assert_lt(launches, (int)expected->kernel_count);
    const evt_kernel *kernel = expected->kernels[launches++];
    cr_expect_str_eq(launch->name, kernel->entry);
    cr_expect_arr_eq(launch->grid, kernel->grid, sizeof kernel->grid);
    cr_expect_arr_eq(launch->block, kernel->block, sizeof kernel->block);
    cr_expect(launch->shared_bytes == kernel->shared_bytes && launch->starts_early == kernel->starts_early);
    cr_expect_eq(launch->cluster[0] ? launch->cluster[0] : 1, kernel->cluster[0]);
    cr_expect_arr_eq(launch->parameters, kernel->parameter, kernel->parameter_size);
}

static void use_mock(Scope *scope, int context) {
    mock = dlsym(mock_library(scope), "mock_driver");
    mock->current = &mock->contexts[context];
    mock->on_launch = count_launch;
}

static Tensors with_alpha(Scope *scope, Tensors tensors) {
    tensors_find(scope, tensors, "alpha")->data = &alpha;
    return tensors;
}

/* `gap` pads every line. */
static Tensors gemm(Scope *scope, int m, int n, int k, int gap) {
    return with_alpha(scope, tensors_parse(scope,
                                           "D=f32[%d,%d](%d,1) A=bf16[%d,%d](%d,1) B=bf16[%d,%d](1,%d) "
                                           "bias=f32[%d] alpha=f32[]",
                                           m, n, n + gap, m, k, k + gap, k, n, k + gap, n));
}

static Tensors convolution(Scope *scope, int n, int h, int w, int c, int k) {
    return tensors_parse(scope, "A=bf16[%d,%d,%d,%d] B=bf16[%d,3,3,%d] D=f32[%d,%d,%d,%d]", n, h, w, c, k, c, n, h, w,
                         k);
}

static void compare_with_library(Scope *scope, const char *name, Tensors tensors, evt_options options) {
    bool is_linear = strcmp(name, "linear") == 0;
    const char *text = file_read(scope, scope_printf(scope, "examples/exported/%s.evt", name), 1000).data;
    evt_call *call;
    evt_error error = {EVT_OK};
    size_t count = (size_t)tensors.count, needed = 1;
    cr_assert(!evt_call_create(plan_for(scope, text, tensors, options), tensors.items, count, workspace, PLENTY,
                               EVT_FORMAT_CUDA, &call, &error),
              "%s", error.message);
    expected = call;
    launches = 0;
    mock->on_launch = compare_launch;
    cr_expect(!(is_linear ? linear_launch : conv3x3_launch)(tensors.items, count, workspace, PLENTY, NULL, &error) &&
                  !(is_linear ? linear_workspace_size : conv3x3_workspace_size)(tensors.items, count, &needed, &error),
              "%s", error.message);
    cr_expect(launches > 0 && launches == (int)call->kernel_count && needed == call->workspace_size);
    evt_call_free(call);
}

ScopedTest(export, launches_the_very_bytes_that_the_library_does) {
    const evt_convolution padded = {EVT_CONV_FPROP, .pad_before = {1, 1}, .pad_after = {1, 1}};
    use_mock(scope, H100);
    mock->processors = target_for_arch(scope, 90).processors; // which an export is planned for
    compare_with_library(scope, "conv3x3", convolution(scope, 8, 56, 56, 64, 64), (evt_options){.convolution = padded});
    compare_with_library(scope, "conv3x3", convolution(scope, 9, 55, 57, 64, 64), (evt_options){.convolution = padded});
    for (int context = H100; context <= A10; context += A10) {
        mock->current = &mock->contexts[context];
        mock->processors = target_for_arch(scope, context == A10 ? 86 : 90).processors;
        compare_with_library(scope, "linear", gemm(scope, 2048, 1024, 1024, 0), (evt_options){0});
        compare_with_library(scope, "linear", gemm(scope, 4091, 1024, 1024, 16), (evt_options){.cluster = 1});
        compare_with_library(scope, "linear", gemm(scope, 15, 1024, 1024, 0), (evt_options){0});
    }
}

static int any_extent(uint64_t *state, uint32_t most) {
    uint32_t kind = random_below(state, 5), extent = 1 + random_below(state, kind == 1 ? 9 : most);
    return kind == 0 ? 1 : (int)(kind == 2 ? (extent + 7) / 8 * 8 : extent);
}

ScopedTest(export, serves_ordinary_sizes) {
    use_mock(scope, H100);
    uint64_t state = 1;
    evt_error error;
    for (int trial = 0; trial < 20000; trial++) {
        Scope *own = scope_child(scope);
        int m = any_extent(&state, 9000) - (trial % 50 == 0), n = any_extent(&state, 9000),
            k = any_extent(&state, 9000);
        int gap = trial % 3 ? 0 : (int)random_below(&state, 9);
        mock->current = &mock->contexts[trial % 2 ? H100 : A10];
        cr_assert(!linear_launch(gemm(own, m, n, k, gap).items, 5, workspace, PLENTY, NULL, &error),
                  "%dx%dx%d, gap %d, trial %d: %s", m, n, k, gap, trial, error.message);
        int images = any_extent(&state, 16), h = any_extent(&state, 112), w = any_extent(&state, 112);
        int channels = any_extent(&state, 512), filters = any_extent(&state, 512);
        mock->current = &mock->contexts[H100];
        cr_assert(!conv3x3_launch(convolution(own, images, h, w, channels, filters).items, 3, workspace, PLENTY, NULL,
                                  &error),
                  "%dx%dx%dx%d, %d filters: %s", images, h, w, channels, filters, error.message);
        scope_destroy(own);
    }
}

ScopedTest(export, refusals_name_their_cause) {
    static const char *const cases[][2] = {
        {"A=bf16[8,16] B=bf16[16,32]^ bias=f32[32] alpha=f32[]", "'D' is missing"},
        {"A=f16[8,16] B=bf16[16,32]^ bias=f32[32] alpha=f32[] D=f32[8,32]", "takes 'A' as bf16 of rank 2"},
        {"A=bf16[8,16] B=bf16[16,32]^ bias=f32[32] alpha=f32[]* D=f32[8,32]", "'alpha' as f32 of rank 0 in host"},
        {"A=bf16[8,16] B=bf16[16,32]^ bias=f32[31] alpha=f32[] D=f32[8,32]", "needs bias.shape[0] == B.shape[1]"},
        {"A=bf16[8,16] B=bf16[24,32]^ bias=f32[32] alpha=f32[] D=f32[8,32]", "needs A.shape[1] == B.shape[0]"},
        {"A=bf16[8,16] B=bf16[16,32]^ bias=f32[32] alpha=f32[] D=f32[8,32](8,1)", "several elements one address"},
    };
    use_mock(scope, H100);
    evt_error error;
    for (int row = 0; row < COUNT_OF(cases); row++) {
        Tensors tensors = with_alpha(scope, tensors_parse(scope, "%s", cases[row][0]));
        cr_expect_eq(linear_launch(tensors.items, (size_t)tensors.count, workspace, PLENTY, NULL, &error),
                     EVT_ERROR_ARGUMENT);
        cr_expect_not_null(strstr(error.message, cases[row][1]), "%s: got %s", cases[row][1], error.message);
    }
    cr_expect_eq(linear_launch(gemm(scope, 9, 9, 9, 0).items, 5, workspace, 1, NULL, NULL), EVT_ERROR_ARGUMENT);
    mock->current = &mock->contexts[A10];
    cr_expect_eq(conv3x3_launch(convolution(scope, 1, 8, 8, 8, 8).items, 3, NULL, 0, NULL, &error),
                 EVT_ERROR_UNAVAILABLE);
    cr_expect_not_null(strstr(error.message, "--arch sm_86"), "%s", error.message);
    cr_expect_eq(launches, 0);
}

static void *launch_often(void *tensors) {
    for (int i = 0; i < 100; i++)
        if (linear_launch(tensors, 5, workspace, PLENTY, NULL, NULL))
            return NULL;
    return launches >= 100 ? tensors : NULL;
}

ScopedTest(export, loads_once_in_each_context_whatever_the_threads) {
    evt_tensor *tensors = gemm(scope, 2048, 1024, 1024, 0).items;
    for (int context = H100; context <= A10; context++) {
        use_mock(scope, context);
        pthread_t threads[8];
        for (int i = 0; i < COUNT_OF(threads); i++)
            cr_assert_eq(pthread_create(&threads[i], NULL, launch_often, tensors), 0);
        for (int i = 0; i < COUNT_OF(threads); i++) {
            void *result = NULL;
            pthread_join(threads[i], &result);
            cr_expect_not_null(result);
        }
        cr_expect_eq(mock->modules_loaded, context + 1);
    }
}

ScopedTest(export, a_first_launch_that_borrows_may_be_captured) {
    use_mock(scope, H100);
    mock->capturing = true;
    evt_error error;
    cr_expect(!linear_launch(gemm(scope, 9, 9, 9, 0).items, 5, NULL, 0, "a stream", &error), "%s", error.message);
    cr_expect(launches > 0 && mock->pools_created == 1 && mock->live_objects == 0);
}

ScopedTest(export, prepared_tensors_are_copied_and_rewritten_once) {
    use_mock(scope, H100);
    Tensors tensors = gemm(scope, 9, 9, 9, 0);
    evt_tensor fixed[] = {tensors.items[2], tensors.items[3]},
               rest[] = {tensors.items[0], tensors.items[1], tensors.items[4]};
    for (int i = 0; i < COUNT_OF(fixed); i++)
        fixed[i].data = NEW(scope, float, 81);
    linear_prepared *prepared;
    evt_error error;
    cr_expect(linear_prepare(fixed, 1, NULL, &prepared, &error) && strstr(error.message, "'bias' is missing"), "%s",
              error.message);
    cr_expect(linear_prepare(rest + 1, 1, NULL, &prepared, &error) && strstr(error.message, "'A' is not among"), "%s",
              error.message);
    cr_assert(!linear_prepare(fixed, 2, NULL, &prepared, &error), "%s", error.message);
    static const struct {
        bool is_captured;
        int launches, live_objects;
    } calls[] = {{true, 3, 2}, {false, 3, 3}, {false, 2, 3}, {true, 2, 3}};
    for (int i = 0; i < COUNT_OF(calls); i++) {
        launches = 0;
        mock->capturing = calls[i].is_captured;
        cr_expect(!linear_prepared_launch(prepared, rest, 3, NULL, 0, "a stream", &error), "%s", error.message);
        cr_expect(launches == calls[i].launches && mock->live_objects == calls[i].live_objects, "call %d: %d and %d", i,
                  launches, mock->live_objects);
    }
    size_t whole, less;
    cr_expect(!linear_workspace_size(tensors.items, 5, &whole, NULL) &&
              !linear_prepared_workspace_size(prepared, rest, 3, &less, NULL) && less < whole);
    linear_prepared_free(prepared);
    cr_expect_eq(mock->live_objects, 0);
}
