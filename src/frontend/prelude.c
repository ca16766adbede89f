#include "frontend/prelude.h"

#include "support/embedded.h"

#include <string.h>

extern const EmbeddedFile prelude_files[];

static const char def_line[] = "\ndef ";

const Function *prelude_find(Scope *scope, const char *name) {
    const char *begin = strstr(prelude_files[0].text, scope_printf(scope, "%s%s(", def_line, name));
    if (!begin)
        return NULL;
    const char *end = strstr(begin + 1, def_line);
    int length = (int)(end ? (size_t)(end - begin) : strlen(begin));
    Source source = {prelude_files[0].path, scope_printf(scope, "%.*s", length, begin), length};
    return syntax_parse(scope, &source)->last_def;
}

void prelude_suggest(Scope *scope, Suggestion *suggestion) {
    for (const char *at = strstr(prelude_files[0].text, def_line); at; at = strstr(at + 1, def_line)) {
        const char *name = at + strlen(def_line);
        if (*name != '_')
            suggestion_consider(suggestion, scope_printf(scope, "%.*s", (int)strcspn(name, "("), name));
    }
}
