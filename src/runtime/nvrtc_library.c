#include "runtime/nvrtc_library.h"

#include "runtime/cuda_driver.h"
#include "support/fork.h"

#include <dlfcn.h>
#include <glob.h>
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

/* A wheel's library has no minor version in its name, but the one beside it has, and loading is slow. */
static bool is_too_old(const char *path) {
    char pattern[PATH_MAX + 64];
    snprintf(pattern, sizeof pattern, "%.*s/libnvrtc-builtins.so.%d.[0-%d]", (int)(strrchr(path, '/') - path), path,
             OLDEST_MAJOR, OLDEST_MINOR - 1);
    glob_t found;
    bool is_old = glob(pattern, 0, NULL, &found) == 0;
    globfree(&found);
    return is_old;
}

typedef struct Wanted {
    const char *soname;
    bool of_any_age;
} Wanted;

static bool accept_wanted(const char *path, Wanted wanted) {
    return accept_file(path) && (wanted.of_any_age || !is_too_old(library_path));
}

/* `folders` is separated by colons, and may be NULL. */
static bool search_folders(const char *folders, const char *subfolder, Wanted wanted) {
    while (folders && *folders) {
        char path[PATH_MAX];
        int length = (int)strcspn(folders, ":");
        snprintf(path, sizeof path, "%.*s%s/%s", length, folders, subfolder, wanted.soname);
        if (length && accept_wanted(path, wanted))
            return true;
        folders += length + (folders[length] == ':');
    }
    return false;
}

static bool search_toolkit(const char *root, Wanted wanted) {
    return search_folders(root, "/lib64", wanted) || search_folders(root, "/lib", wanted);
}

/* Among them are those of NVIDIA's wheels, through the Python package's run path. The loader itself would stop at the
 * first library of that name, however old. */
static bool search_loader_folders(Wanted wanted) {
    void *self = NULL;
    Dl_serinfo size;
    if (!dladdr1(library_path, &(Dl_info){0}, &self, RTLD_DL_LINKMAP) || dlinfo(self, RTLD_DI_SERINFOSIZE, &size))
        return false;
    Dl_serinfo *folders = malloc(size.dls_size > sizeof size ? size.dls_size : sizeof size);
    if (!folders)
        return false;
    *folders = size;
    bool is_found = false;
    const Dl_serpath *folder = folders->dls_serpath;
    for (unsigned left = dlinfo(self, RTLD_DI_SERINFO, folders) ? 0 : size.dls_cnt; left && !is_found; left--)
        is_found = search_folders(folder++->dls_name, "", wanted);
    free(folders);
    return is_found;
}

/* It also knows its cache, and what the process has loaded already. */
static bool ask_dynamic_loader(Wanted wanted) {
    void *handle = dlopen(wanted.soname, RTLD_LAZY);
    const struct link_map *map = NULL;
    return handle && dlinfo(handle, RTLD_DI_LINKMAP, &map) == 0 && accept_wanted(map->l_name, wanted);
}

static bool search_usual_places(Wanted wanted) {
    return search_folders(getenv("LD_LIBRARY_PATH"), "", wanted) || search_toolkit(getenv("CUDA_HOME"), wanted) ||
           search_toolkit("/usr/local/cuda", wanted) || search_loader_folders(wanted) || ask_dynamic_loader(wanted);
}

static void search(void) {
    const char *chosen = getenv("EVTC_NVRTC");
    bool is_chosen = chosen && *chosen;
    if (is_chosen && accept_file(chosen))
        return;
    int first = cuda_driver_major() == OLDEST_MAJOR;  // a driver cannot load the code of a later NVRTC
    for (int i = 0; i < 2 * COUNT_OF(sonames); i++) { // one that is too old is taken last, for load to refuse
        Wanted wanted = {sonames[(first + i) % COUNT_OF(sonames)], i >= COUNT_OF(sonames)};
        if (is_chosen ? search_folders(chosen, "", wanted) : search_usual_places(wanted))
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

void nvrtc_require_driver_as_new(Scope *scope) {
    int major = cuda_driver_major(), needed = nvrtc_load(scope)->major;
    if (major && major < needed)
        fail(scope, EVT_ERROR_UNAVAILABLE,
             "the NVIDIA driver is for CUDA %d, and cannot load code from NVRTC %d (%s): update the driver, run `pip "
             "install nvidia-cuda-nvrtc-cu%d`, or set EVTC_NVRTC to the folder of an NVRTC %d",
             major, needed, nvrtc_path(scope), major, major);
}
