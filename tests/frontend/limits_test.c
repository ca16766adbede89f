#include "frontend/source.h"
#include "harness/example.h"
#include "harness/scoped.h"
#include "ir/passes.h"
#include "ir/print.h"
#include "support/text.h"

#include <pthread.h>
#include <string.h>

/* `format` is given its number, from 1, and the number before. */
static const char *repeat(Scope *scope, const char *format, int count) {
    Text text = {scope};
    for (int i = 1; i <= count; i++)
        text_printf(&text, format, i, i - 1);
    return text_string(&text);
}

static const char *nested(Scope *scope, const char *opening, int depth) {
    return scope_printf(scope, "D = %saccum%s", repeat(scope, opening, depth), repeat(scope, ")", depth));
}

static const char *chain_of_defs(Scope *scope, const char *format, int count) {
    return scope_printf(scope, "def f0(x): return relu(x)\n%sD = f%d(accum)", repeat(scope, format, count - 1),
                        count - 1);
}

static void compile_and_print(Scope *scope, void *text) {
    const Dag *dag = dag_optimise(example_build(scope, text, NULL));
    dag_print_dot(scope, dag);
    example_build(scope, dag_print_program(scope, dag), NULL);
}

typedef struct Attempt {
    const char *text;
    evt_error error;
} Attempt;

static void *attempt_on_this_thread(void *context) {
    Attempt *attempt = context;
    Scope *scope = scope_create();
    scope_run(scope, &attempt->error, compile_and_print, (void *)attempt->text);
    scope_destroy(scope);
    return NULL;
}

static evt_error attempt_on_small_stack(const char *text) {
#ifdef __SANITIZE_ADDRESS__
    enum { STACK_BYTES = 1024 * 1024 }; // the sanitizer's frames are several times as large
#else
    enum { STACK_BYTES = 256 * 1024 };
#endif
    Attempt attempt = {text};
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    cr_assert_eq(pthread_create(&thread, &attributes, attempt_on_this_thread, &attempt), 0);
    pthread_join(thread, NULL);
    pthread_attr_destroy(&attributes);
    return attempt.error;
}

ScopedTest(limits, large_programs_build_on_a_small_stack) {
    const char *texts[] = {
        scope_printf(scope, "D = accum%s", repeat(scope, " + %d", 10000)),
        scope_printf(scope, "x0 = accum\n%s", repeat(scope, "x%d = x%d * 3\n", 30000)),
        scope_printf(scope, "D = accum%s", repeat(scope, "[::-1]", 10000)),
        scope_printf(scope, "D = %saccum", repeat(scope, "-", 1000)),
        nested(scope, "(", MAX_NESTING),
        nested(scope, "1 < 1 | 1 ^ 1 & 1 << 1 + 1 * -isnan(1 ** ", MAX_NESTING),
        chain_of_defs(scope, "def f%d(x): return f%d(x) + 1\n", MAX_NESTING),
        scope_printf(scope, "D = accum%s", repeat(scope, " + s%d", MAX_ARGUMENTS - 3)),
        scope_printf(scope, "s: i32[m]; D = accum%s", repeat(scope, "[s]", 10000)),
        scope_printf(scope, "s: i32[m]; D = A%s @ B", repeat(scope, "[s]", 10000)),
        scope_printf(scope, "s: i32[m]; K: f16[9, n]\n%s", repeat(scope, "K[s] = accum + %d\n", 10000)),
    };
    for (int row = 0; row < COUNT_OF(texts); row++) {
        evt_error error = attempt_on_small_stack(texts[row]);
        cr_expect_eq(error.status, EVT_OK, "row %d: %s", row, error.message);
    }
}

ScopedTest(limits, larger_ones_are_refused_with_the_limit) {
    const char *cases[][2] = {
        {scope_printf(scope, "D = accum%*s", MAX_SOURCE_BYTES, ""), "4194304 bytes"},
        {scope_printf(scope, "D = accum + %s", repeat(scope, "x", MAX_NAME_BYTES + 1)), "1024 bytes"},
        {nested(scope, "(", MAX_NESTING + 1), "256 levels"},
        {scope_printf(scope, "D = %saccum", repeat(scope, "-", 100000)), "nested too deeply"},
        {chain_of_defs(scope, "def f%d(x): return f%d(x)\n", MAX_NESTING + 1), "256 levels"},
        {chain_of_defs(scope, "def f%1$d(x): return f%2$d(f%2$d(x))\n", 100), "500000 steps"},
        {scope_printf(scope, "D = accum%s", repeat(scope, "+1", MAX_NODES)), "100000 nodes"},
        {scope_printf(scope, "D = accum\n%s", repeat(scope, "_ = chunk(accum[:, :0], 9999)\n", 1000)), "500000 steps"},
        {scope_printf(scope, "D = accum%s", repeat(scope, " + s%d", MAX_ARGUMENTS)), "too many inputs"},
        {repeat(scope, "x%d = accum\n", MAX_ARGUMENTS), "too many outputs"},
    };
    for (int row = 0; row < COUNT_OF(cases); row++) {
        evt_error error = attempt_on_small_stack(cases[row][0]);
        cr_expect(error.status == EVT_ERROR_SOURCE && strstr(error.message, cases[row][1]), "row %d: %s", row,
                  error.message);
    }
}

Test(limits, any_allocation_may_fail) {
    static const char text[] = "def f(x): return gelu(x) * 0.5\ns: f32[m, 1]\nA = A * s\n"
                               "a, b = chunk(accum, 2)\nD = softmax(concat((f(a), b[::-1]), dim=1))\n"
                               "K: f16[9, 2]; v, i = topk(a, 2); K[i[:, 0]] = v[i[:, 1]]";
    for (long nth = 1;; nth++) {
        Attempt attempt = {text};
        scope_fail_allocation(nth);
        attempt_on_this_thread(&attempt);
        if (scope_fail_allocation(0)) {
            cr_assert_eq(attempt.error.status, EVT_OK, "%s", attempt.error.message);
            break;
        }
        cr_assert(nth == 1 || attempt.error.status == EVT_ERROR_MEMORY, "allocation %ld: %s", nth,
                  attempt.error.message);
    }
}
