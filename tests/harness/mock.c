#include "harness/mock.h"

#include <criterion/criterion.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

void *mock_library(Scope *scope) {
    char *program = realpath("/proc/self/exe", NULL);
    scope_defer(scope, free, program);
    *strrchr(program, '/') = '\0';
    void *library = dlopen(scope_printf(scope, "%s/runtime/mock_driver/libcuda.so.1", program), RTLD_NOW);
    if (!library)
        cr_skip_test("the mock driver is built only where the CUDA toolkit's headers are");
    return library;
}
