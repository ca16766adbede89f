#include "runtime/nvrtc_library.h"

#include "runtime/cuda_driver.h"
#include "support/fork.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { OLDEST_MAJOR = 12, OLDEST_MINOR = 5 }; // the first with the "C" constraint, which the wgmma wrappers use

static const char *const sonames[] = {"libnvrtc.so.13", "libnvrtc.so.12"};

static char library_path[PATH_MAX];
static Nvrtc library;
static evt_error search_error, load_error;

static bool accept_file(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) && realpath(path, library_path);
}

/* `folders` is separated by colons, and may be NULL. */
static bool search_folders(const char *folders, const char *subfolder, const char *soname) {
    while (folders && *folders) {
        char path[PATH_MAX];
        int length = (int)strcspn(folders, ":");
        snprintf(path, sizeof path, "%.*s%s/%s", length, folders, subfolder, soname);
        if (length && accept_file(path))
            return true;
        folders += length + (folders[length] == ':');
    }
    return false;
}

static bool search_toolkit(const char *root, const char *soname) {
    return search_folders(root, "/lib64", soname) || search_folders(root, "/lib", soname);
}

static bool ask_dynamic_loader(const char *soname) {
    void *handle = dlopen(soname, RTLD_LAZY);
    const struct link_map *map = NULL;
    return handle && dlinfo(handle, RTLD_DI_LINKMAP, &map) == 0 && accept_file(map->l_name);
}

static bool search_usual_places(const char *soname) {
    return search_folders(getenv("LD_LIBRARY_PATH"), "", soname) || search_toolkit(getenv("CUDA_HOME"), soname) ||
           search_toolkit("/usr/local/cuda", soname) || ask_dynamic_loader(soname);
}

static void search(void) {
    const char *chosen = getenv("EVTC_NVRTC");
    bool is_chosen = chosen && *chosen;
    if (is_chosen && accept_file(chosen))
        return;
    int first = cuda_driver_major() == OLDEST_MAJOR; // a driver cannot load the code of a later NVRTC
    for (int i = 0; i < COUNT_OF(sonames); i++) {
        const char *soname = sonames[(first + i) % COUNT_OF(sonames)];
        if (is_chosen ? search_folders(chosen, "", soname) : search_usual_places(soname))
            return;
    }
    if (is_chosen)
        error_set(&search_error, EVT_ERROR_UNAVAILABLE,
                  "NVRTC was not found: EVTC_NVRTC is '%s', which is neither the library nor its folder", chosen);
    else
        error_set(&search_error, EVT_ERROR_UNAVAILABLE,
                  "NVRTC was not found: install the CUDA toolkit (%d.%d or later), or run `pip install "
                  "nvidia-cuda-nvrtc%s` and set EVTC_NVRTC to the folder that holds %s",
                  OLDEST_MAJOR, OLDEST_MINOR, first ? "-cu12" : "", sonames[first]);
}

const char *nvrtc_path(Scope *scope) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    fork_hold();
    pthread_once(&once, search);
    fork_release();
    if (search_error.status)
        fail_with(scope, &search_error);
    return library_path;
}

/* NVRTC asks for this library by its bare name, which fails outside the loader's path unless it is loaded already. */
static void preload_builtins(void) {
    char path[PATH_MAX + 64];
    int folder_length = (int)(strrchr(library_path, '/') - library_path);
    snprintf(path, sizeof path, "%.*s/libnvrtc-builtins.so.%d.%d", folder_length, library_path, library.major,
             library.minor);
    dlopen(path, RTLD_LAZY);
}

static bool bind_functions(void *handle) {
#define NVRTC_FUNCTION(name, parameters)                                                                               \
    library.name = dlsym(handle, #name);                                                                               \
    if (!library.name)                                                                                                 \
        return false;
#include "runtime/nvrtc_functions.def"
#undef NVRTC_FUNCTION
    return true;
}

static void load(void) {
    void *handle = dlopen(library_path, RTLD_LAZY);
    if (!handle || !bind_functions(handle)) {
        error_set(&load_error, EVT_ERROR_UNAVAILABLE, "NVRTC cannot be loaded: %s", dlerror());
        return;
    }
    library.nvrtcVersion(&library.major, &library.minor);
    if (nvrtc_is_at_least(&library, OLDEST_MAJOR, OLDEST_MINOR))
        preload_builtins();
    else
        error_set(&load_error, EVT_ERROR_UNAVAILABLE,
                  "%s is NVRTC %d.%d, but evtc needs %d.%d or later: install that, and set EVTC_NVRTC to its folder",
                  library_path, library.major, library.minor, OLDEST_MAJOR, OLDEST_MINOR);
}

const Nvrtc *nvrtc_load(Scope *scope) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    nvrtc_path(scope);
    fork_hold();
    pthread_once(&once, load);
    fork_release();
    if (load_error.status)
        fail_with(scope, &load_error);
    return &library;
}
