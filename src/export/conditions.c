/* Sizes and guards in words. */
#include "export/variants.h"

#include <inttypes.h>
#include <string.h>

enum { LONGEST_TEXT = 240, LONGEST_NAME = 200 };

const char *c_escaped(Scope *scope, const char *name) {
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_. ";
    Text text = {scope};
    for (; *name; name++)
        text_printf(&text, strchr(plain, *name) ? "%c" : "\\%03o", (unsigned char)*name);
    return text_string(&text);
}

static int precedence(SizeOp op) {
    return op == SIZE_ADD || op == SIZE_SUBTRACT ? 0 : op >= SIZE_MULTIPLY && op <= SIZE_MODULO ? 1 : 2;
}

static const char *operand_text(Scope *scope, const Sizes *sizes, const char **texts, int64_t step, int least) {
    return precedence(sizes->steps.items[step].op) < least ? scope_printf(scope, "(%s)", texts[step]) : texts[step];
}

static const char *arithmetic_text(Scope *scope, const Sizes *sizes, const char **texts, SizeStep step) {
    static const char *const signs[] = {
        [SIZE_ADD] = "+",    [SIZE_SUBTRACT] = "-",  [SIZE_MULTIPLY] = "*", [SIZE_DIVIDE] = "/",
        [SIZE_MODULO] = "%", [SIZE_MINIMUM] = "min", [SIZE_MAXIMUM] = "max"};
    if (strlen(texts[step.left]) + strlen(texts[step.right]) > LONGEST_TEXT)
        return "(...)";
    if (step.op >= SIZE_MINIMUM)
        return scope_printf(scope, "%s(%s, %s)", signs[step.op], texts[step.left], texts[step.right]);
    bool scales = step.op == SIZE_MULTIPLY || step.op == SIZE_DIVIDE;
    if (scales && strcmp(texts[step.right], "1") == 0) // a stride or a dilation
        return operand_text(scope, sizes, texts, step.left, precedence(step.op));
    if (step.op == SIZE_MULTIPLY && strcmp(texts[step.left], "1") == 0)
        return operand_text(scope, sizes, texts, step.right, precedence(step.op));
    const char *left = operand_text(scope, sizes, texts, step.left, precedence(step.op));
    const char *right = operand_text(scope, sizes, texts, step.right, precedence(step.op) + 1);
    if (step.op == SIZE_ADD && sizes->steps.items[step.right].op <= SIZE_SETTING && *right == '-')
        return scope_printf(scope, "%s - %s", left, right + 1);
    return scope_printf(scope, "%s %s %s", left, signs[step.op], right);
}

const char **size_texts(Scope *scope, const Plan *plan) {
    const Sizes *sizes = plan->dag->sizes;
    const char **texts = NEW(scope, const char *, sizes->steps.count);
    for (int i = 0; i < sizes->steps.count; i++) {
        SizeStep step = sizes->steps.items[i];
        if (step.op <= SIZE_SETTING) {
            texts[i] = scope_printf(scope, "%" PRId64, step.left);
        } else if (step.op >= SIZE_PROCESSORS) {
            texts[i] = step.op == SIZE_PROCESSORS ? "multiprocessors" : arithmetic_text(scope, sizes, texts, step);
        } else {
            const char *name = scope_printf(scope, "%.*s", LONGEST_NAME, plan->launch.arguments[step.left].name);
            texts[i] = step.op == SIZE_ADDRESS
                           ? scope_printf(scope, "%s.data", c_escaped(scope, name))
                           : scope_printf(scope, "%s.%s[%d]", c_escaped(scope, name),
                                          step.op == SIZE_EXTENT ? "shape" : "strides", (int)step.right);
        }
    }
    return texts;
}

const char **condition_texts(Scope *scope, const Plan *plan) {
    static const char *const signs[] = {
        [RELATION_EQUAL] = "==", [RELATION_UNEQUAL] = "!=", [RELATION_AT_MOST] = "<=", [RELATION_GREATER] = ">"};
    const char **sizes = size_texts(scope, plan), **texts = NEW(scope, const char *, plan->launch.guard_count);
    for (int i = 0; i < plan->launch.guard_count; i++) {
        Guard guard = plan->launch.guards[i];
        texts[i] = scope_printf(scope, "%s %s %s", sizes[guard.left], signs[guard.relation], sizes[guard.right]);
    }
    return texts;
}
