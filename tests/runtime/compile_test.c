#include "harness/failure.h"
#include "harness/folder.h"
#include "harness/scoped.h"
#include "runtime/compile.h"
#include "runtime/nvrtc_library.h"
#include "support/file.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static const char source[] = "#include \"base.cuh\"\n"
                             "struct Parameters { float *data; int index; };\n"
                             "extern \"C\" __global__ void small_table(Parameters p) {\n"
                             "    volatile float table[16];\n"
                             "    table[p.index] = p.data[0];\n"
                             "    p.data[1] = table[p.index / 2];\n"
                             "}\n"
                             "extern \"C\" __global__ void small(Parameters p) { p.data[0] = 1; }\n";

static const char *use_new_cache(Scope *scope) {
    const char *folder = temporary_folder(scope);
    setenv("EVTC_CACHE_DIR", folder, 1);
    return folder;
}

static void compile_for_hopper(Scope *scope, void *text) { compile_cuda(scope, text, 90, CODE_CUBIN); }
static void compile_for_sm_999(Scope *scope, void *text) { compile_cuda(scope, text, 999, CODE_CUBIN); }

/* So that this process's memory holds nothing of it. */
static void compile_in_another_process(Scope *scope) {
    pid_t child = fork();
    if (child == 0)
        _exit(scope_run(scope, NULL, compile_for_hopper, (void *)source));
    int status = -1;
    waitpid(child, &status, 0);
    cr_assert_eq(status, 0);
}

ScopedTest(compile, each_architecture_and_kind_gets_its_own_code) {
    use_new_cache(scope);
    static const struct {
        int arch;
        const char *name;
    } cases[] = {{90, "sm_90a"}, {80, "sm_80"}};
    for (int row = 0; row < COUNT_OF(cases); row++) {
        Compiled cubin = compile_cuda(scope, source, cases[row].arch, CODE_CUBIN);
        Compiled ptx = compile_cuda(scope, source, cases[row].arch, CODE_PTX);
        cr_expect_not(cubin.from_cache || ptx.from_cache);
        cr_expect_eq(memcmp(cubin.code, "\177ELF", 4), 0);
        cr_expect_not_null(strstr(cubin.log, cases[row].name), "%s", cubin.log);
        cr_expect_not_null(strstr(ptx.code, scope_printf(scope, ".target %s\n", cases[row].name)));
        cr_expect_eq(strlen(ptx.code), ptx.size);
    }
}

ScopedTest(compile, a_disk_hit_does_not_load_nvrtc) {
    use_new_cache(scope);
    compile_in_another_process(scope);
    bool loaded_to_find_it = dlopen(nvrtc_path(scope), RTLD_LAZY | RTLD_NOLOAD);
    Compiled cubin = compile_cuda(scope, source, 90, CODE_CUBIN);
    cr_expect(cubin.from_cache);
    cr_expect_gt(compiled_resources(&cubin, "small").registers, 0);
    if (loaded_to_find_it)
        cr_skip_test("only the dynamic loader knows where NVRTC is");
    cr_expect_null(dlopen(nvrtc_path(scope), RTLD_LAZY | RTLD_NOLOAD));
}

ScopedTest(compile, a_corrupt_entry_costs_a_recompile) {
    const char *folder = use_new_cache(scope);
    compile_in_another_process(scope);
    const char *path = files_under(scope, folder).items[0];
    Bytes entry = file_read(scope, path, SIZE_MAX);
    file_write(scope, path, entry.data, entry.size / 2);
    Compiled cubin = compile_cuda(scope, source, 90, CODE_CUBIN);
    cr_expect_not(cubin.from_cache);
    cr_expect_eq(memcmp(cubin.code, entry.data, cubin.size), 0);
    cr_expect_eq(file_read(scope, path, SIZE_MAX).size > cubin.size, true);
}

ScopedTest(compile, memory_serves_where_the_disk_cannot) {
    setenv("EVTC_CACHE_DIR", "/dev/null/cache", 1);
    Compiled first = compile_cuda(scope, source, 90, CODE_CUBIN), second = compile_cuda(scope, source, 90, CODE_CUBIN);
    cr_expect(!first.from_cache && second.from_cache);
    cr_assert_eq(first.size, second.size);
    cr_expect_eq(memcmp(first.code, second.code, first.size), 0);
    cr_expect_str_eq(first.log, second.log);
}

static void compile_own_kernel(Scope *scope, void *name) {
    const char *text = scope_printf(scope, "extern \"C\" __global__ void %s(int *p) { *p = 1; }", (const char *)name);
    Compiled cubin = compile_cuda(scope, text, 90, CODE_CUBIN);
    cr_expect_gt(compiled_resources(&cubin, name).registers, 0, "%s", cubin.log);
}

static void *compile_in_thread(void *name) {
    run_scoped(compile_own_kernel, name);
    return NULL;
}

ScopedTest(compile, threads_compile_side_by_side) {
    const char *folder = use_new_cache(scope);
    static char *const names[] = {"first", "second", "first", "third", "second", "first"};
    pthread_t threads[COUNT_OF(names)];
    for (int i = 0; i < COUNT_OF(names); i++)
        cr_assert_eq(pthread_create(&threads[i], NULL, compile_in_thread, names[i]), 0);
    for (int i = 0; i < COUNT_OF(names); i++)
        pthread_join(threads[i], NULL);
    cr_expect_eq(files_under(scope, folder).count, 3);
}

ScopedTest(compile, failures_quote_the_log_and_are_not_cached) {
    const char *folder = use_new_cache(scope);
    expect_failure(compile_for_hopper, "int x = undeclared_name;", EVT_ERROR_INTERNAL, "undeclared_name");
    expect_failure(compile_for_sm_999, source, EVT_ERROR_UNAVAILABLE, "cannot compile for this architecture");
    cr_expect_eq(files_under(scope, folder).count, 0);
}

ScopedTest(compile, a_folder_without_nvrtc_is_refused) {
    setenv("EVTC_NVRTC", temporary_folder(scope), 1);
    expect_failure(compile_for_hopper, source, EVT_ERROR_UNAVAILABLE, "NVRTC was not found: EVTC_NVRTC is");
}

ScopedTest(compile, a_file_that_is_not_nvrtc_is_refused) {
    use_new_cache(scope);
    setenv("EVTC_NVRTC", "LICENSE", 1);
    expect_failure(compile_for_hopper, source, EVT_ERROR_UNAVAILABLE, "NVRTC cannot be loaded");
}

ScopedTest(resources, come_from_a_real_report) {
    use_new_cache(scope);
    Compiled cubin = compile_cuda(scope, source, 90, CODE_CUBIN);
    cr_expect_eq(compiled_resources(&cubin, "small_table").stack_bytes, 64, "%s", cubin.log);
    cr_expect_eq(compiled_resources(&cubin, "small").stack_bytes, 0);
    cr_expect_not(compiled_resources(&cubin, "small").slowed);
}

ScopedTest(resources, an_ignored_setmaxnreg_is_noticed) {
    use_new_cache(scope);
    const char *text =
        "extern \"C\" __global__ void unbounded() { asm volatile(\"setmaxnreg.inc.sync.aligned.u32 232;\"); }";
    Compiled cubin = compile_cuda(scope, text, 90, CODE_CUBIN);
    cr_expect(compiled_resources(&cubin, "unbounded").slowed, "%s", cubin.log);
}

Test(resources, belong_to_the_kernel_that_is_named) {
    const Compiled cubin = {
        .log = "ptxas info    : (C7510) Potential Performance Loss: wgmma.mma_async instructions are serialized due to "
               "a call in the function 'gemm_2'\n"
               "ptxas info    : Function properties for gemm_2\n"
               "ptxas         .     24 bytes stack frame, 20 bytes spill stores, 36 bytes spill loads\n"
               "ptxas info    : Used 168 registers, used 2 barriers\n"
               "ptxas info    : Function properties for gemm\n"
               "    0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads\n"
               "ptxas info    : Used 32 registers\n"};
    static const struct {
        const char *name;
        KernelResources resources;
    } cases[] = {{"gemm_2", {168, 20, 24, true}}, {"gemm", {32, 0, 0, false}}, {"absent", {0}}};
    for (int row = 0; row < COUNT_OF(cases); row++) {
        KernelResources got = compiled_resources(&cubin, cases[row].name), expected = cases[row].resources;
        cr_expect(got.registers == expected.registers && got.spill_bytes == expected.spill_bytes &&
                      got.stack_bytes == expected.stack_bytes && got.slowed == expected.slowed,
                  "%s", cases[row].name);
    }
}
