#include "export/variants.h"
#include "ir/convolution.h"
#include "runtime/compile.h"
#include "support/tensor.h"

#include <stdlib.h>
#include <string.h>

/* See cmake/Export.cmake. */
extern const EmbeddedFile portable_files[], public_header[];

typedef struct Cubin {
    const Plan *plan;
    Scope *scope; // its own, since cubins are compiled side by side
    Compiled compiled;
    evt_error error;
} Cubin;

typedef struct Exporter {
    Scope *scope;
    const char *prefix;
    ExportVariants variants;
    LIST(Cubin) cubins;
} Exporter;

static const char *prefix_for(Scope *scope, const char *name) {
    static const char letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    bool starts_well = *name && strchr(letters, *name) && strcmp(name, "evt") != 0;
    char *prefix = scope_printf(scope, "%s%s", starts_well ? "" : "evtc_", name);
    for (char *at = prefix; *at; at++)
        if (!strchr(letters, *at) && (*at < '0' || *at > '9'))
            *at = '_';
    return prefix;
}

static void compile_cubin(Scope *scope, void *context) {
    Cubin *cubin = context;
    cubin->compiled = compile_cuda(scope, cubin->plan->source, cubin->plan->target.arch, CODE_CUBIN);
}

static void destroy_scope(void *scope) { scope_destroy(scope); }

static int cubin_number(Exporter *exporter, const Plan *plan) {
    for (int i = 0; i < exporter->cubins.count; i++)
        if (strcmp(exporter->cubins.items[i].plan->source, plan->source) == 0) // which names its architecture
            return i;
    Scope *own = scope_create();
    scope_defer(exporter->scope, destroy_scope, own);
    PUSH(exporter->scope, exporter->cubins, (Cubin){plan, own});
    return exporter->cubins.count - 1;
}

static void compile_variants(Exporter *exporter) {
    for (int i = 0; i < exporter->variants.count; i++) {
        ExportVariant *variant = &exporter->variants.items[i];
        variant->cubin = variant->plan->launch.kernel_count ? cubin_number(exporter, variant->plan) : -1;
        variant->conditions = condition_texts(exporter->scope, variant->plan);
    }
    Cubin *cubins = exporter->cubins.items;
#pragma omp parallel for schedule(dynamic)
    for (int i = 0; i < exporter->cubins.count; i++)
        scope_run(cubins[i].scope, &cubins[i].error, compile_cubin, &cubins[i]);
    for (int i = 0; i < exporter->cubins.count; i++)
        if (cubins[i].error.status)
            fail_with(exporter->scope, &cubins[i].error);
}

static void write_declarations(Text *out, const char *prefix) {
    const char *types = strstr(public_header->text, "#ifndef EVTC_TENSORS_H");
    const char *end = strchr(strstr(types, "#endif /* EVTC_TENSORS_H"), '\n') + 1;
    text_append(out, "#include <stddef.h>\n#include <stdint.h>\n\n#ifdef __cplusplus\nextern \"C\" {\n#endif\n\n");
    text_append_bytes(out, types, (size_t)(end - types));
    text_printf(
        out,
        "\n/* Queues the kernels on `stream` (a CUstream or cudaStream_t) in the current CUDA context, and does not\n"
        " * synchronise. `tensors` binds every name, in any order. `workspace` is 256-byte aligned and needs no "
        "clearing;\n"
        " * if it is NULL, any that is needed comes from a stream-ordered pool. `error` may be NULL.\n"
        " * Thread-safe, and may be captured in a CUDA graph. */\n"
        "evt_status %s_launch(const evt_tensor *tensors, size_t count,\n"
        "    void *workspace, size_t workspace_size, void *stream, evt_error *error);\n\n"
        "/* The bytes of workspace that these tensors need on the current GPU. Refuses tensors that no kernel serves. "
        "*/\n"
        "evt_status %s_workspace_size(const evt_tensor *tensors, size_t count, size_t *size, evt_error *error);\n\n"
        "#ifdef __cplusplus\n}\n#endif\n",
        prefix, prefix);
}

static void describe_tensors(Text *out, const Plan *plan) {
    const char **sizes = size_texts(out->scope, plan);
    for (int i = 0; i < plan->dag->arguments.count; i++) {
        const Argument *argument = &plan->dag->arguments.items[i];
        const Shape *shape = &argument->node->shape;
        text_printf(out, " *     %-7s\"%s\": %s (", argument->is_output ? "output" : "input",
                    c_escaped(out->scope, argument->name), type_name(argument->node->type));
        for (int axis = 0; axis < shape->rank; axis++)
            text_printf(out, "%s%s", axis ? ", " : "", sizes[shape->extents[axis]->step]);
        text_printf(out, ") in %s memory\n", argument->by_value ? "host" : "device");
    }
    for (const InPlacePair *pair = plan->launch.in_place; pair < plan->launch.in_place + plan->launch.in_place_count;
         pair++)
        text_printf(out, " *     \"%s\" may be the very same view as \"%s\"\n",
                    c_escaped(out->scope, plan->launch.arguments[pair->output].name),
                    c_escaped(out->scope, plan->launch.arguments[pair->input].name));
    if (plan->dag->convolution)
        text_printf(out, " *\n * It was exported for %s.\n", convolution_text(out->scope, plan->dag->convolution));
}

/* Numbers each condition when it is first met, and lists each variant's by those numbers. */
static void describe_coverage(Text *out, const ExportVariants *variants) {
    Text conditions = {out->scope}, lists = {out->scope};
    Map numbers = {out->scope};
    for (const ExportVariant *variant = variants->items; variant < variants->items + variants->count; variant++) {
        const evt_tensor *a = &variant->arguments[ARGUMENT_A], *b = &variant->arguments[ARGUMENT_B];
        text_printf(&lists, " *     %s, %s A %s and B %s:\n *        ",
                    target_arch_name(out->scope, variant->plan->target.arch),
                    variant->is_tuned ? "tuned for" : "general, as for", extents_text(out->scope, a->rank, a->shape),
                    extents_text(out->scope, b->rank, b->shape));
        for (int i = 0; i < variant->plan->launch.guard_count; i++) {
            const char *condition = variant->conditions[i];
            void **number = map_slot(&numbers, condition, strlen(condition));
            if (!*number) {
                *number = scope_printf(out->scope, "%zu", numbers.count);
                text_printf(&conditions, " *     %3s. %s\n", (const char *)*number, condition);
            }
            text_printf(&lists, " %s", (const char *)*number);
        }
        text_append(&lists, "\n");
    }
    text_printf(out,
                "/* A call is served if it meets every condition of one of these variants. Division floors.\n *\n%s *\n"
                " * The conditions:\n *\n%s */\n",
                text_string(&lists), text_string(&conditions));
}

static const char *header_text(const Exporter *exporter) {
    Text out = {exporter->scope};
    text_printf(&out, "/* Generated by evtc " EVTC_VERSION
                      ". Compile the .c file of this name as C11; it loads the CUDA driver when first\n"
                      " * called, and needs nothing else. Its tensors:\n *\n");
    describe_tensors(&out, exporter->variants.items[0].plan);
    text_printf(&out,
                " *\n * Sizes, strides, addresses and scalars may differ from call to call. The end of this file says "
                "exactly which\n"
                " * are served; any others are refused with EVT_ERROR_ARGUMENT. */\n"
                "#ifndef EVTC_EXPORT_%s_H\n#define EVTC_EXPORT_%s_H\n\n",
                exporter->prefix, exporter->prefix);
    write_declarations(&out, exporter->prefix);
    text_append(&out, "#endif\n\n");
    describe_coverage(&out, &exporter->variants);
    return text_string(&out);
}

static void write_executor(Text *out) {
    Text includes = {out->scope};
    for (const EmbeddedFile *file = portable_files; file->path; file++)
        if (strcmp(strrchr(file->path, '.'), ".c") == 0)
            text_printf(&includes, "#include \"%s\"\n", file->path);
    text_append(out, "\n#pragma GCC diagnostic ignored \"-Wmissing-field-initializers\"\n"
                     "#pragma GCC diagnostic ignored \"-Wsign-conversion\"\n"
                     "#pragma GCC diagnostic ignored \"-Wunused-function\"\n"
                     "#define PORTABLE static\n#define PORTABLE_DATA static\n");
    text_append(out, embedded_expand(out->scope, portable_files, text_string(&includes)));
}

static const char *source_text(const Exporter *exporter) {
    const char *prefix = exporter->prefix;
    Text out = {exporter->scope};
    text_append(&out,
                "/* Generated by evtc " EVTC_VERSION ": its executor, then the kernels and how to launch them. */\n");
    write_declarations(&out, prefix);
    write_executor(&out);
    text_append(&out, "\n// ---- the kernels\n\n");
    for (int i = 0; i < exporter->cubins.count; i++)
        write_cubin(&out, i, exporter->cubins.items[i].compiled.code, exporter->cubins.items[i].compiled.size);
    text_append(&out, "static const ExportedVariant all_variants[] = {\n");
    for (int i = 0; i < exporter->variants.count; i++)
        write_variant(&out, &exporter->variants.items[i]);
    text_printf(
        &out,
        "};\n\nstatic _Atomic(EntryPoints *) all_loaded[COUNT_OF(all_variants)];\n"
        "static const Exported this_export = {\"%s\", all_variants, COUNT_OF(all_variants), all_loaded};\n\n"
        "evt_status %s_launch(const evt_tensor *tensors, size_t count,\n"
        "    void *workspace, size_t workspace_size, void *stream, evt_error *error) {\n"
        "    const Launch launch = {.workspace = workspace, .workspace_bytes = workspace_size, .stream = stream};\n"
        "    return exported_call(&this_export, tensors, count, launch, NULL, error);\n}\n\n"
        "evt_status %s_workspace_size(const evt_tensor *tensors, size_t count, size_t *size, evt_error *error) {\n"
        "    return exported_call(&this_export, tensors, count, (Launch){0}, size ? size : &(size_t){0}, error);\n}\n",
        prefix, prefix, prefix);
    return text_string(&out);
}

static int newest_first(const void *left, const void *right) { return *(const int *)right - *(const int *)left; }

ExportFiles export_c(Scope *scope, const ExportRequest *request) {
    Exporter exporter = {scope, prefix_for(scope, request->name)};
    int *archs = scope_copy(scope, request->archs, (size_t)request->arch_count, sizeof *archs);
    qsort(archs, (size_t)request->arch_count, sizeof *archs, newest_first);
    variants_add(scope, request, archs[0], &exporter.variants);
    for (int i = 1; i < request->arch_count; i++)
        if (archs[i] != archs[i - 1])
            variants_add(scope, request, archs[i], &exporter.variants);
    compile_variants(&exporter);
    return (ExportFiles){header_text(&exporter), source_text(&exporter), exporter.prefix, exporter.variants.count,
                         exporter.cubins.count};
}
