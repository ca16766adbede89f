/* One file that any CUDA compiler takes, with no include path. */
#include "codegen/plan.h"
#include "support/text.h"

#include <string.h>

static const char INCLUDE[] = "#include \"", ONCE[] = "#pragma once";

static bool starts_with(const char *line, const char *prefix) { return strncmp(line, prefix, strlen(prefix)) == 0; }

/* Recurses only as deep as the kernel files include each other. */
static void expand(Text *out, Map *included, const char *source) {
    for (const char *line = source, *next; *line; line = next) {
        next = line + strcspn(line, "\n");
        next += *next != '\0';
        if (!starts_with(line, INCLUDE)) {
            if (!starts_with(line, ONCE))
                text_append_bytes(out, line, (size_t)(next - line));
            continue;
        }
        const char *path = line + strlen(INCLUDE);
        size_t length = strcspn(path, "\"");
        void **mark = map_slot(included, path, length);
        for (const EmbeddedFile *file = kernel_files; !*mark && file->path; file++)
            if (strlen(file->path) == length && starts_with(path, file->path)) {
                *mark = mark;
                text_printf(out, "\n// ---- %s\n", file->path);
                expand(out, included, file->text);
            }
    }
}

const char *plan_standalone_source(Scope *scope, const Plan *plan) {
    Text text = {scope};
    Map included = {scope};
    expand(&text, &included, plan->source);
    return text_string(&text);
}
