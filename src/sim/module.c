#include "sim/module.h"

#include "plan/plan.h"
#include "runtime/cache.h"
#include "support/fork.h"
#include "support/leftovers.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

extern const EmbeddedFile simulator_files[];

enum { MAX_OUTPUT_BYTES = 1 << 30 };

static const char options[] = "-std=c++17 -O1 -fwrapv -ffp-contract=off -fno-strict-aliasing -fno-math-errno "
                              "-fno-exceptions -fno-rtti -fno-threadsafe-statics -fvisibility=hidden -fPIC -shared "
                              "-pipe -w";

static const char *environment_or(const char *name, const char *otherwise) {
    const char *value = getenv(name);
    return value && value[strspn(value, " \t")] ? value : otherwise;
}

static const char *compiler(void) { return environment_or("CXX", "c++"); }

static void remove_folder(void *folder) { path_remove(folder); }

static _Noreturn void fail_to_write(Scope *scope, const char *path) {
    fail(scope, EVT_ERROR_UNAVAILABLE, "the simulator cannot write %s: %s. Set TMPDIR to a folder with room", path,
         strerror(errno));
}

static const char *temporary_folder(Scope *scope) {
    char *folder = scope_printf(scope, "%s/evtc-sim-XXXXXX", environment_or("TMPDIR", "/tmp"));
    leftover_add(scope, folder);
    if (!mkdtemp(folder))
        fail_to_write(scope, folder);
    scope_defer(scope, remove_folder, folder);
    return folder;
}

/* Makes the folders on the way, and returns the path. */
static char *put_file(Scope *scope, const char *folder, const char *name, const void *data, size_t size) {
    char *path = scope_printf(scope, "%s/%s", folder, name);
    for (char *slash = path + strlen(folder); (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    FILE *file = fopen(path, "we");
    if (!file)
        fail_to_write(scope, path);
    size_t written = fwrite(data, 1, size, file);
    if (fclose(file) || written != size)
        fail_to_write(scope, path);
    return path;
}

static void put_headers(Scope *scope, const char *folder) {
    for (const EmbeddedFile *file = kernel_files; file->path; file++)
        if (strncmp(file->path, "ptx/", strlen("ptx/")) != 0)
            put_file(scope, folder, file->path, file->text, file->length);
    for (const EmbeddedFile *file = simulator_files; file->path; file++)
        put_file(scope, folder, file->path, file->text, file->length);
}

/* Returns 0 or an errno. Both output streams go to `log`. */
static int spawn(pid_t *child, char *const *arguments, const char *log) {
    posix_spawn_file_actions_t actions;
    int problem = posix_spawn_file_actions_init(&actions);
    if (problem)
        return problem;
    problem = posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log, O_WRONLY, 0);
    if (!problem)
        problem = posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
    if (!problem)
        problem = posix_spawnp(child, arguments[0], &actions, NULL, arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    return problem;
}

/* Returns whether it succeeded. $CXX may have several words, as in "ccache g++". */
static bool run_compiler(Scope *scope, const char *folder, const char *input, const char *output, const char *log) {
    LIST(const char *) arguments = {0};
    char *words = scope_printf(scope, "%s %s", compiler(), options), *rest;
    for (char *word = strtok_r(words, " \t", &rest); word; word = strtok_r(NULL, " \t", &rest))
        PUSH(scope, arguments, word);
    const char *last[] = {"-I", folder, input, "-o", output, NULL};
    for (int i = 0; i < COUNT_OF(last); i++)
        PUSH(scope, arguments, last[i]);

    pid_t child;
    int problem = spawn(&child, (char *const *)arguments.items, log), status = 0;
    if (problem)
        fail(
            scope, EVT_ERROR_UNAVAILABLE,
            "the simulator needs a C++17 compiler, and cannot run '%s': %s. Install g++ or clang++, or name one in CXX",
            compiler(), strerror(problem));
    while (waitpid(child, &status, 0) < 0 && errno == EINTR)
        continue;
    return status == 0 && access(output, R_OK) == 0; // a host that ignores SIGCHLD gets no status
}

const char *sim_require_compiler(Scope *scope) {
    const char *folder = temporary_folder(scope), *log = put_file(scope, folder, "log", "", 0);
    if (!run_compiler(scope, folder, put_file(scope, folder, "empty.cpp", "", 0),
                      scope_printf(scope, "%s/empty.so", folder), log))
        fail(scope, EVT_ERROR_UNAVAILABLE,
             "the simulator needs a C++17 compiler, and '%s' does not work. Install g++ or clang++, or name one in "
             "CXX\n%s",
             compiler(), file_read(scope, log, MAX_OUTPUT_BYTES).data);
    return compiler();
}

static Bytes compile(Scope *scope, const char *folder, const char *source) {
    put_headers(scope, folder);
    const char *output = scope_printf(scope, "%s/compiled.so", folder), *log = put_file(scope, folder, "log", "", 0);
    if (run_compiler(scope, folder, put_file(scope, folder, "generated.cpp", source, strlen(source)), output, log))
        return file_read(scope, output, MAX_OUTPUT_BYTES);

    const char *complaint = file_read(scope, log, MAX_OUTPUT_BYTES).data;
    sim_require_compiler(scope);
    Text shortened = {scope};
    for (const char *path; (path = strstr(complaint, folder)); complaint = path + strlen(folder) + 1)
        text_append_bytes(&shortened, complaint, (size_t)(path - complaint));
    fail(scope, EVT_ERROR_INTERNAL, "the generated CUDA did not compile for the simulator:\n%s%s",
         text_string(&shortened), complaint);
}

static CacheKey key_for(const char *source) {
    struct utsname host;
    uname(&host);
    CacheKey key = cache_key("simulator");
    cache_key_add_text(&key, host.machine);
    cache_key_add_text(&key, compiler());
    cache_key_add_text(&key, options);
    cache_key_add_files(&key, kernel_files);
    cache_key_add_files(&key, simulator_files);
    cache_key_add_text(&key, source);
    return key;
}

static void close_module(void *module) {
    fork_hold();
    dlclose(module);
    fork_release();
}

void *sim_load_module(Scope *scope, const char *source) {
    Scope *loading = scope_child(scope);
    const char *folder = temporary_folder(loading);
    CacheKey key = key_for(source);
    Bytes object = cache_get(loading, key);
    if (!object.data) {
        object = compile(loading, folder, source);
        cache_put(key, object.data, object.size);
    }
    const char *path = put_file(loading, folder, "module.so", object.data, object.size);
    fork_hold();
    void *module = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    fork_release();
    if (!module)
        fail(scope, EVT_ERROR_UNAVAILABLE,
             "the simulator cannot load its compiled kernels: %s. TMPDIR must allow running programs", dlerror());
    scope_defer(scope, close_module, module);
    scope_destroy(loading);
    return module;
}
