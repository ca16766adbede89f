/* Reads ptxas's report, where each entry point has lines like these, in this order:
 *     ptxas info    : Function properties for NAME
 *     ptxas         .     8 bytes stack frame, 4 bytes spill stores, 4 bytes spill loads
 *     ptxas info    : Used 168 registers, used 1 barriers
 * A warning may stand anywhere, and quotes the function that it is about, if any. */
#include "runtime/compile.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

/* What follows the first `prefix` that is followed by exactly `name` and `end`, or NULL. */
static const char *find_named(const char *text, const char *prefix, const char *name, char end) {
    size_t length = strlen(name);
    while ((text = strstr(text, prefix))) {
        text += strlen(prefix);
        if (strncmp(text, name, length) == 0 && text[length] == end)
            return text + length;
    }
    return NULL;
}

static int number_before(const char *text, const char *unit) {
    const char *digits = strstr(text, unit);
    if (!digits)
        return 0;
    while (digits > text && isdigit((unsigned char)digits[-1]))
        digits--;
    return (int)strtol(digits, NULL, 10);
}

static bool has_warning(const char *log, const char *warning, const char *kernel_name) {
    for (const char *at = strstr(log, warning); at; at = strstr(at + 1, warning)) {
        const char *end_of_line = strchrnul(at, '\n');
        const char *any = strstr(at, "function '"), *ours = find_named(at, "function '", kernel_name, '\'');
        if (!any || any > end_of_line || (ours && ours < end_of_line))
            return true;
    }
    return false;
}

KernelResources compiled_resources(const Compiled *cubin, const char *kernel_name) {
    const char *report = find_named(cubin->log, "Function properties for ", kernel_name, '\n');
    if (!report)
        return (KernelResources){0};
    return (KernelResources){
        .registers = number_before(report, " registers"),
        .spill_bytes = number_before(report, " bytes spill stores"),
        .stack_bytes = number_before(report, " bytes stack frame"),
        .slowed = has_warning(cubin->log, "Potential Performance Loss", kernel_name) ||
                  has_warning(cubin->log, "is injected", kernel_name),
    };
}
