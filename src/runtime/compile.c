#include "runtime/compile.h"

#include "plan/plan.h"
#include "runtime/cache.h"
#include "runtime/nvrtc_library.h"
#include "support/fork.h"

#include <stdlib.h>
#include <string.h>

/* An entry, in memory as on disk, is the code, a zero byte and the log. */
static Compiled unpack(Bytes entry, bool from_cache) {
    const char *end_of_code = memrchr(entry.data, '\0', entry.size);
    return (Compiled){entry.data, (size_t)(end_of_code - entry.data), end_of_code + 1, from_cache};
}

/* The latest entries, each in the one slot that its key picks. */
static struct Recent {
    CacheKey key;
    Bytes entry;
} recent[128];
static pthread_mutex_t recent_lock = PTHREAD_MUTEX_INITIALIZER;

static Bytes duplicate(Bytes entry) {
    char *copy = entry.data ? malloc(entry.size + 1) : NULL;
    return (Bytes){copy ? memcpy(copy, entry.data, entry.size + 1) : NULL, entry.size};
}

static Bytes recall(Scope *scope, CacheKey key) {
    const struct Recent *slot = &recent[key.low % COUNT_OF(recent)];
    lock_acquire(&recent_lock);
    Bytes entry = cache_keys_equal(slot->key, key) ? duplicate(slot->entry) : (Bytes){0};
    lock_release(&recent_lock);
    scope_defer(scope, free, entry.data);
    return entry;
}

static void remember(CacheKey key, Bytes entry) {
    struct Recent *slot = &recent[key.low % COUNT_OF(recent)];
    lock_acquire(&recent_lock);
    free(slot->entry.data);
    *slot = (struct Recent){key, duplicate(entry)};
    lock_release(&recent_lock);
}

typedef LIST(const char *) Strings;

typedef struct Program {
    const Nvrtc *nvrtc;
    nvrtcProgram handle;
} Program;

static void destroy_program(void *resource) {
    Program *program = resource;
    fork_hold();
    program->nvrtc->nvrtcDestroyProgram(&program->handle);
    fork_release();
}

static void require(Scope *scope, nvrtcResult result, const char *log) {
    switch (result) {
    case NVRTC_SUCCESS:
        return;
    case NVRTC_ERROR_OUT_OF_MEMORY:
        fail(scope, EVT_ERROR_MEMORY, "out of memory in NVRTC");
    case NVRTC_ERROR_INVALID_OPTION:
        fail(scope, EVT_ERROR_UNAVAILABLE, "%s cannot compile for this architecture: %s", nvrtc_path(scope), log);
    case NVRTC_ERROR_BUILTIN_OPERATION_FAILURE:
        fail(scope, EVT_ERROR_UNAVAILABLE, "%s is not completely installed: %s", nvrtc_path(scope), log);
    default:
        fail(scope, EVT_ERROR_INTERNAL, "the generated CUDA did not compile (NVRTC error %d):\n%s", (int)result, log);
    }
}

static const Program *create_program(Scope *scope, const char *source) {
    Strings headers = {0}, names = {0};
    for (const EmbeddedFile *file = kernel_files; file->path; file++) {
        PUSH(scope, headers, file->text);
        PUSH(scope, names, file->path);
    }
    const Nvrtc *nvrtc = nvrtc_load(scope);
    Program *program = NEW(scope, Program, 1);
    program->nvrtc = nvrtc;
    fork_hold();
    nvrtcResult result =
        nvrtc->nvrtcCreateProgram(&program->handle, source, "evtc.cu", names.count, headers.items, names.items);
    fork_release();
    require(scope, result, "");
    scope_defer(scope, destroy_program, program);
    return program;
}

static const char *program_log(Scope *scope, const Program *program) {
    size_t size = 0;
    require(scope, program->nvrtc->nvrtcGetProgramLogSize(program->handle, &size), "");
    char *log = NEW(scope, char, size + 1);
    require(scope, program->nvrtc->nvrtcGetProgramLog(program->handle, log), "");
    return log;
}

static Bytes pack(Scope *scope, const Program *program, CodeKind kind, const char *log) {
    const Nvrtc *nvrtc = program->nvrtc;
    size_t size = 0, log_size = strlen(log);
    require(scope, (kind == CODE_PTX ? nvrtc->nvrtcGetPTXSize : nvrtc->nvrtcGetCUBINSize)(program->handle, &size), log);
    char *entry = NEW(scope, char, size + log_size + 2);
    require(scope, (kind == CODE_PTX ? nvrtc->nvrtcGetPTX : nvrtc->nvrtcGetCUBIN)(program->handle, entry), log);
    if (kind == CODE_PTX)
        size = strlen(entry);
    memcpy(entry + size + 1, log, log_size + 1);
    return (Bytes){entry, size + 1 + log_size};
}

static Bytes run_nvrtc(Scope *scope, const char *source, Strings options, CodeKind kind) {
    Scope *compiling = scope_child(scope);
    const Program *program = create_program(compiling, source);
    if (nvrtc_is_at_least(program->nvrtc, 12, 9))
        PUSH(scope, options, "--no-cache"); // its own cache would start the driver, and keep a second copy
    fork_hold();
    nvrtcResult result = program->nvrtc->nvrtcCompileProgram(program->handle, options.count, options.items);
    fork_release();
    const char *log = program_log(compiling, program);
    require(scope, result, log);
    Bytes entry = pack(scope, program, kind, log);
    scope_destroy(compiling);
    return entry;
}

static Strings options_for(Scope *scope, int arch, CodeKind kind) {
    const char *number = target_arch_name(scope, arch) + strlen("sm_");
    Strings options = {0};
    PUSH(scope, options, scope_printf(scope, "--gpu-architecture=%s_%s", kind == CODE_PTX ? "compute" : "sm", number));
    PUSH(scope, options, "--std=c++17");
    PUSH(scope, options, "--minimal");
    if (kind == CODE_CUBIN)
        PUSH(scope, options, "--ptxas-options=-v");
    return options;
}

static CacheKey key_for(Scope *scope, const char *source, Strings options) {
    CacheKey key = cache_key("nvrtc");
    cache_key_add_identity(&key, nvrtc_path(scope));
    cache_key_add_files(&key, kernel_files);
    for (int i = 0; i < options.count; i++)
        cache_key_add_text(&key, options.items[i]);
    cache_key_add_text(&key, source);
    return key;
}

Compiled compile_cuda(Scope *scope, const char *source, int arch, CodeKind kind) {
    Strings options = options_for(scope, arch, kind);
    CacheKey key = key_for(scope, source, options);
    Bytes entry = recall(scope, key);
    if (entry.data)
        return unpack(entry, true);
    entry = cache_get(scope, key);
    bool from_cache = entry.data != NULL;
    if (!from_cache) {
        entry = run_nvrtc(scope, source, options, kind);
        cache_put(key, entry.data, entry.size);
    }
    remember(key, entry);
    return unpack(entry, from_cache);
}
