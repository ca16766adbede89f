#include "support/embedded.h"

#include "support/map.h"
#include "support/text.h"

#include <string.h>

static const char INCLUDE[] = "#include \"", ONCE[] = "#pragma once", TABLE[] = ".def";

static bool starts_with(const char *line, const char *prefix) { return strncmp(line, prefix, strlen(prefix)) == 0; }

/* Recurses only as deep as the files include each other. */
static void expand(Text *out, Map *included, const EmbeddedFile *files, const char *source) {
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
        for (const EmbeddedFile *file = files; !*mark && file->path; file++)
            if (strlen(file->path) == length && starts_with(path, file->path)) {
                *mark = strstr(file->path, TABLE) ? NULL : mark;
                text_printf(out, "\n// ---- %s\n", file->path);
                expand(out, included, files, file->text);
            }
    }
}

const char *embedded_expand(Scope *scope, const EmbeddedFile *files, const char *source) {
    Text text = {scope};
    expand(&text, &(Map){scope}, files, source);
    return text_string(&text);
}
