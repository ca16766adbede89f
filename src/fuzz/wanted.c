#include "fuzz/wanted.h"

#include "support/text.h"

#include <string.h>

void wanted_set(Scope *scope, Wanted *wanted, int axis, int64_t extent, const char *text) {
    wanted->shape.along[axis] = extent;
    wanted->texts[axis] = text ? text : scope_printf(scope, "%lld", (long long)extent);
}

Wanted wanted_transposed(const Wanted *wanted) {
    Wanted turned = *wanted;
    for (int i = 0, last = wanted->shape.rank - 1; last > 0 && i < 2; i++) {
        turned.shape.along[last - i] = wanted->shape.along[last - 1 + i];
        turned.texts[last - i] = wanted->texts[last - 1 + i];
    }
    return turned;
}

const char *joined_texts(Scope *scope, const char *const *texts, int count) {
    Text text = {scope};
    for (int i = 0; i < count; i++)
        text_printf(&text, "%s%s", i ? ", " : "", texts[i]);
    return text_string(&text);
}

const char *as_factor(Scope *scope, const char *text) {
    return strchr(text, ' ') ? scope_printf(scope, "(%s)", text) : text;
}

const char *author_named(Author *author, const char *text) {
    const char *name = scope_printf(author->scope, "t%d", author->fuzz_case->statement_count);
    return strpbrk(text, "([ ") && author_append(author, ROLE_VALUE, name, EVT_TYPE_UNSET, text) ? name : text;
}
