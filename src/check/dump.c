#include "check/dump.h"

#include "interp/strides.h"
#include "ir/interleave.h"
#include "ir/matmul.h"
#include "ir/print.h"
#include "support/file.h"
#include "support/npy.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <xxhash.h>

void dump_require_folder(Scope *scope, const char *folder) {
    char *path = scope_printf(scope, "%s/", folder);
    if (!*folder)
        fail(scope, EVT_ERROR_ARGUMENT, "the folder for the dump has no name");
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(path, 0777) != 0 && errno != EEXIST)
            fail(scope, EVT_ERROR_ARGUMENT, "cannot make the folder '%s': %s", path, strerror(errno));
        *slash = '/';
    }
    file_require_writable(scope, scope_printf(scope, "%s/report.txt", folder));
}

/* The kind, the input's shape and the filter's. */
static const char *convolution_name(Scope *scope, const Conv *conv, int rank) {
    Text input = {scope}, filter = {scope};
    for (int axis = MAX_SPATIAL_RANK - rank; axis < MAX_SPATIAL_RANK; axis++) {
        text_printf(&input, "x%" PRId64, conv->axes[axis].input);
        text_printf(&filter, "x%" PRId64, conv->axes[axis].filter);
    }
    return scope_printf(scope, "%s-%" PRId64 "%sx%" PRId64 "-%" PRId64 "%sx%" PRId64, conv_kind_names[conv->kind],
                        conv->images, text_string(&input), conv->groups * conv->channels, conv->groups * conv->filters,
                        text_string(&filter), conv->channels);
}

static const char *problem_name(Scope *scope, const Dag *dag) {
    Product product = product_of(dag);
    if (dag->convolution)
        return convolution_name(scope, &product.conv, dag->convolution->rank);
    const char *batches = dag_matmul(dag).leading.rank ? scope_printf(scope, "%" PRId64 "x", product.batches) : "";
    return scope_printf(scope, "gemm-%s%" PRId64 "x%" PRId64 "x%" PRId64, batches, product.m, product.n, product.k);
}

/* The hash tells apart programs, and convolutions that differ only in what the name leaves out. */
static const char *folder_name(Scope *scope, const Dump *dump, const char *program) {
    Conv conv = conv_of(dump->dag->convolution);
    uint64_t hash = XXH3_64bits_withSeed(program, strlen(program), XXH3_64bits(&conv, sizeof conv));
    return scope_printf(scope, "%s-%s-%08" PRIx32 "-%s-%" PRIu64, problem_name(scope, dump->dag),
                        type_name(dump->arguments[ARGUMENT_A].type), (uint32_t)hash, dump->run->fill, dump->run->seed);
}

static void stage_text(StagedFiles *files, const char *folder, const char *name, const char *text) {
    file_append(files_stage(files, scope_printf(files->scope, "%s/%s", folder, name)), text, strlen(text));
}

/* Files hold the plain layout, also of an interleaved tensor. */
static void stage_tensor(StagedFiles *files, const char *folder, const Dag *dag, const evt_tensor *tensor,
                         const char *suffix) {
    int argument = dag_find_argument(dag, tensor->name);
    StagedFile *file = files_stage(files, scope_printf(files->scope, "%s/%s%s.npy", folder, tensor->name, suffix));
    Scope *scratch = scope_child(files->scope);
    evt_tensor plain = argument_unpacked(scratch, dag, argument, tensor);
    Text bytes = npy_encode(scratch, &plain);
    file_append(file, bytes.bytes, bytes.length);
    scope_destroy(scratch);
}

const char *dump_write(Scope *scope, const char *folder, const Dump *dump) {
    const char *program = dag_print_program(scope, dump->dag);
    const char *path = scope_printf(scope, "%s/%s", folder, folder_name(scope, dump, program));
    dump_require_folder(scope, path);
    StagedFiles files = {scope_child(scope)};
    stage_text(&files, path, "program.evt", program);
    stage_text(&files, path, "report.txt", dump->report);
    if (dump->plan)
        stage_text(&files, path, "kernel.cu", plan_standalone_source(files.scope, dump->plan));
    for (int i = 0; i < dump->dag->arguments.count; i++)
        if (argument_has_contents(&dump->dag->arguments.items[i]))
            stage_tensor(&files, path, dump->dag, &dump->arguments[i], "");
    for (int i = 0; i < dump->run->outputs.count; i++) {
        stage_tensor(&files, path, dump->dag, dump->comparisons[i].result, ".result");
        if (dump->comparisons[i].expected.data)
            stage_tensor(&files, path, dump->dag, &dump->comparisons[i].expected, ".expected");
    }
    files_commit(&files);
    scope_destroy(files.scope);
    return path;
}
