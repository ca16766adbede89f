/* Optimising a program, and printing it and reading that back, must keep its signature and every bit of its results. */
#include "fuzz/generate.h"
#include "harness/example.h"
#include "harness/scoped.h"
#include "interp/interpret.h"
#include "ir/passes.h"
#include "ir/print.h"
#include "support/tensor.h"
#include "support/text.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { PROGRAMS = 1500, STATEMENTS = 12, FUZZED_CASES = 120 };

#define DRAW(seed, choices) ((choices)[rand_r(seed) % COUNT_OF(choices)])

/* $ is any value, # an earlier statement's, and @ a type. */
static const char *const templates[] = {
    "# + $",
    "$ - $",
    "$ * $",
    "# * 1",
    "1.0 * #",
    "# / $",
    "# / 1",
    "# / 4",
    "# ** $",
    "# ** 2",
    "($) ** #",
    "# - 0",
    "# + 0",
    "0 + #",
    "$ // $",
    "$ % $",
    "-($)",
    "$ < $",
    "# == $",
    "$ & $",
    "$ ^ $",
    "~#",
    "# << $",
    "maximum($, $)",
    "where($, $, $)",
    "cast($, @)",
    "cast(#, @)",
    "cast(cast(#, f32), @)",
    "cast(cast(#, i32), @)",
    "~cast(# > 0, i32)",
    "exp($)",
    "gelu(#)",
    "relu($)",
    "multiply_add($, $, $)",
    "sum(#, dim=0)",
    "max(#, dim=-1, keepdim=True)",
    "argmin(#, dim=-1)",
    "mean(#)",
    "logsumexp(#, dim=0)",
    "sumexp(#, dim=0)",
    "softmax(#)",
    "transpose(#)",
    "permute(#, (1, 2, 0))",
    "reshape(#, (2, -1))",
    "reshape(#, (-1, 2, 2))",
    "reshape(#, (size(0), -1))",
    "#[::-1]",
    "#[..., 1::2]",
    "#[:0]",
    "#[None, -1]",
    "#[2::-2]",
    "chunk(#, 2)[1]",
    "concat((#, #), dim=-1)",
    "stack(($, $))",
    "interleave(#, #)",
    "index(-1, #)",
    "random(seed)",
    "index(-1) >= cast(#, i64)",
    "#[cast($, i32)]",
    "#[0, ..., cast(#, i8)]",
    "#[:, index(0, #) - 1]",
    "take_along_axis(#, cast(#, i64), -1)",
    "take_along_axis(#, topk(#, 2, 0)[1], 0)",
    "add_along_axis(cast(#, i8), cast(#, i32), 3)",
    "topk(#, 2)[0]",
    "topk(#, size(0), dim=0)[1]",
    "repeat(#, 2, dim=0)",
    "layer_norm(#, $)",
    "detach($)",
};
static const char *const leaves[] = {
    "C",   "bias", "alpha", "Mask",         "E5",  "0",   "1",    "2",        "-3",          "-0.0",         "0.0",
    "0.1", "0.25", "1e-40", "1.7014118e38", "inf", "nan", "True", "size(-1)", "-2147483648", "(1 << 53 | 1)"};
static const char *const types[] = {"f32", "tf32", "f16", "bf16", "e4m3", "e5m2",
                                    "i32", "i8",   "u8",  "i4",   "bool", "i64"};
static const char *const openings[] = {"",
                                       "",
                                       "A = A * 1; ",
                                       "A: f16 = A; B: f16 = where(B > 0, B, B * alpha); ",
                                       "A: bf16 = 2; B: bf16 = B; ",
                                       "accum = A[::-1] @ B[:, index(1, B)[0] // 2]; "};
static const char *const problems[] = {"",
                                       "A=f32[2,4,3] B=f32[3,4]",
                                       "A=i8[4,3] B=u8[3,8]",
                                       "A=f32[4,3] B=f32[3,8] dtype:tf32",
                                       "A=f16[0,3] accum:f16",
                                       "A=e5m2[1,3] B=e5m2[3,2] D:bf16 bias:i4",
                                       "Mask=bool[1] bias=f32[]"};

static const char *expand(Scope *scope, const char *template, int defined, unsigned *seed) {
    Text text = {scope};
    for (const char *at = template; *at; at++)
        if (*at == '#' || (*at == '$' && rand_r(seed) % 3 == 0))
            text_printf(&text, "t%d", defined - 1 - rand_r(seed) % (defined < 3 ? defined : 3));
        else if (*at == '$' || *at == '@')
            text_append(&text, *at == '$' ? DRAW(seed, leaves) : DRAW(seed, types));
        else
            text_append_bytes(&text, at, 1);
    return text_string(&text);
}

/* Grows by statements that keep it well typed. Its names are those that the printer would choose. */
static const char *random_program(Scope *scope, const char *bindings, unsigned *seed) {
    const char *text =
        scope_printf(scope, "Mask: bool[m, 1]; E5: e5m2\n%s_ = bias + Mask; D = t0 = accum\n", DRAW(seed, openings));
    for (int defined = 1; defined < STATEMENTS;) {
        const char *longer =
            scope_printf(scope, "%st%d = %s\n", text, defined, expand(scope, DRAW(seed, templates), defined, seed));
        if (example_error(longer, bindings).status == EVT_OK) {
            text = longer;
            defined++;
        }
    }
    return text;
}

static evt_tensor *run(Scope *scope, const Dag *dag, unsigned seed) {
    static const double special[] = {0, -0.0, INFINITY, -INFINITY, NAN, 1e-39, 3e38};
    evt_tensor *tensors = example_arguments(scope, dag);
    for (int i = 0; i < dag->arguments.count; i++)
        for (int64_t at = 0; argument_has_contents(&dag->arguments.items[i]) && at < tensor_count(&tensors[i]); at++) {
            double value = rand_r(&seed) % 16 ? (rand_r(&seed) % 2001 - 1000) / 300.0 : DRAW(&seed, special);
            number_store(type_stored(tensors[i].type), tensors[i].data, at, value);
            if (tensors[i].type == EVT_E5M2 && isinf(value))
                ((uint8_t *)tensors[i].data)[at] = 0x7C; // an infinity, which no store gives
        }
    dag_interpret(scope, dag, tensors);
    return tensors;
}

static void expect_same_meaning(Scope *scope, const Dag *written, const Dag *other, const char *label) {
    cr_assert_str_eq(example_signature(scope, other), example_signature(scope, written), "%s", label);
    const evt_tensor *expected = run(scope, written, 1), *got = run(scope, other, 1);
    for (int i = 0; i < written->arguments.count; i++)
        for (int64_t at = 0; at < tensor_count(&got[i]); at++) {
            double left = number_load(got[i].type, got[i].data, at),
                   right = number_load(got[i].type, expected[i].data, at);
            if (isnan(left) ? !isnan(right) : left != right || !signbit(left) != !signbit(right))
                cr_assert_fail("%s[%d] is %a, not %a, in\n%s", got[i].name, (int)at, left, right, label);
        }
}

static void check_program(Scope *scope, const char *text, const char *bindings) {
    const Dag *written = example_build(scope, text, bindings), *optimised = dag_optimise(written);
    expect_same_meaning(scope, written, optimised, scope_printf(scope, "%s\noptimised for %s", text, bindings));
    const Dag *dags[] = {written, optimised};
    for (int i = 0; i < COUNT_OF(dags); i++) {
        const char *printed = dag_print_program(scope, dags[i]);
        expect_same_meaning(scope, written, example_build(scope, printed, bindings),
                            scope_printf(scope, "%s\nprinted for %s as\n%s", text, bindings, printed));
    }
}

ScopedTest(meaning, random_programs_keep_it) {
    for (unsigned number = 0; number < PROGRAMS; number++) {
        Scope *round = scope_child(scope);
        unsigned seed = number;
        const char *bindings = DRAW(&seed, problems);
        check_program(round, random_program(round, bindings, &seed), bindings);
        scope_destroy(round);
    }
}

ScopedTest(meaning, awkward_programs_keep_it) {
    static const char *const texts[] = {
        "S = sum(accum[:0], dim=0); T = size(0)",
        "def f(unused, accum, C): D = accum; E = C; F = D",
        "E5: e5m2; D = accum; E: e5m2 = cast(E5, f32); F = cast(E5, e5m2) + 1",
        "def f(A, accum): A = A + 1; accum = accum * A; return accum\nD = f(accum, 2) + 1",
        "m = accum * n; size = m + index; reshape = reshape(size, -1) * size(0)",
        "A = A * s; B = B * s + index(0, B); D = accum * s",
        "D = accum / 1e-45 + accum / 1.7014118e38 + accum / -0.5",
        "K: f16[2, 5, n]; s: i8[2, 2]; K[1, s] = reshape(accum, (2, 2, -1)); K[0, ::-2, 1:] = 3; D = accum",
        "K: i32[3, 8, 3]; s: i64[m]; A = -A; K[1, :, s] = accum; return K",
        "K: f16[m, n]; L: f32[()]; K[...] = C; L[...] = sum(accum[:0]); K[:0] = 1",
        "s: i32[m]; t5: f16[3, n]; t5[s] = A[s] @ B; C = C + accum",
        "D = accum; t3 = accum[:0][index(0)]",
        "D = accum + -(cast(-2147483648, i32) + 0)",
        "D = accum + cast(size(0), i32) * 2147483647; E = accum + (cast(1, i32) << 31)",
        "D = accum + (cast(16777216.0, f32) + 1.0 - 16777216.0)",
        "W: f16[3, k, n]; accum = matmul(A, W, offsets=ends); D = accum * group_index()[:, None]; G = group_index()",
        "ends: i64[4]; x = matmul(A, B, offsets=ends[1:] - 1); D = x + index(0); E = ends > index(0, A)[:, :1]",
        "A = relu(A); x = transpose(B) @ transpose(A); D = x * random(seed) + index(0) + sum(A)",
    };
    for (int i = 0; i < COUNT_OF(texts); i++)
        check_program(scope, texts[i], "");
}

ScopedTest(meaning, the_fuzzers_stores_and_written_products_keep_it) {
    int checked = 0;
    for (int number = 0; number < FUZZED_CASES; number++) {
        Scope *round = scope_child(scope);
        FuzzCase *fuzz_case = NEW(round, FuzzCase, 1);
        fuzz_generate(round, &(FuzzDomain){.seed = 2}, number, fuzz_case);
        CheckRequest request = case_request(round, fuzz_case);
        const Dag *dags[] = {request.dag, dag_optimise(request.dag)};
        bool is_wanted = request.dag->writes_product;
        for (int i = 0; i < fuzz_case->statement_count; i++)
            is_wanted |= fuzz_case->statements[i].role == ROLE_STORE && !fuzz_case->conv.kind;
        is_wanted &= fuzz_case->gemm.m * fuzz_case->gemm.n < 20000;
        for (int i = 0; is_wanted && i < COUNT_OF(dags); i++) {
            const char *printed = dag_print_program(round, dags[i]);
            const Dag *again = frontend_build(round, frontend_parse(round, NULL, printed, strlen(printed)),
                                              &(Problem){request.arguments, request.dag->arguments.count});
            expect_same_meaning(
                round, request.dag, again,
                scope_printf(round, "%s\nprinted as\n%s", case_check_options(round, fuzz_case), printed));
        }
        checked += is_wanted;
        scope_destroy(round);
    }
    cr_expect_gt(checked, FUZZED_CASES / 10);
}

ScopedTest(meaning, a_printed_program_needs_no_type_options) {
    const Dag *dag = example_build(scope, "D = accum * s + C", "s:i8 C:bf16 D:e4m3 accum:f16");
    expect_same_meaning(scope, dag, example_build(scope, dag_print_program(scope, dag), NULL), "without options");
}
