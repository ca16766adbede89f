#include "harness/plans.h"
#include "harness/scoped.h"
#include "ir/print.h"

#include <math.h>
#include <string.h>

#define CALL(operation, ...)                                                                                           \
    evt_build_call(b, operation, (evt_value[]){__VA_ARGS__}, NULL, COUNT_OF(((evt_value[]){__VA_ARGS__})))
#define INTEGER(number) evt_build_constant(b, EVT_I32, number)
#define INPUT(name) evt_build_input(b, name, EVT_TYPE_UNSET, NULL, 0)
#define OUTPUT(name, value) evt_build_output(b, name, value, EVT_TYPE_UNSET)

static void residual(evt_builder *b) {
    evt_value accum = INPUT("accum"), alpha = INPUT("alpha"), c = INPUT("C");
    OUTPUT("D", CALL("add", CALL("relu", CALL("add", accum, alpha)), c));
}

static void declarations(evt_builder *b) {
    evt_value half = CALL("floor_divide", evt_build_symbol(b, "n"), INTEGER(2));
    evt_value scale = evt_build_input(b, "scale", EVT_BF16, &half, 1);
    evt_value rows = evt_build_input(b, "rows", EVT_TYPE_UNSET, (evt_value[]){evt_build_symbol(b, "m"), INTEGER(1)}, 2);
    evt_value one = evt_build_input(b, "One", EVT_F32, &half, 0), parts = CALL("chunk", INPUT("accum"), INTEGER(2));
    evt_value gate = CALL("multiply_add", CALL("subscript", parts, INTEGER(0)), scale, rows);
    evt_value z = evt_build_output(b, "Z", gate, EVT_BF16);
    OUTPUT("D",
           evt_build_cast(b, CALL("where", CALL("less", z, one), z, CALL("subscript", parts, INTEGER(1))), EVT_I8));
}

static void layout(evt_builder *b) {
    evt_value none = evt_build_symbol(b, "None"), accum = INPUT("accum");
    evt_value odd =
        CALL("subscript", accum, evt_build_symbol(b, "..."), CALL("slice", INTEGER(1), none, INTEGER(2)), none);
    evt_value arguments[] = {odd, CALL("tuple", INTEGER(0), INTEGER(-1)), evt_build_constant(b, EVT_BOOL, 1)};
    OUTPUT("S", evt_build_call(b, "max", arguments, (const char *[]){NULL, "dim", "keepdim"}, 3));
    OUTPUT("T", CALL("concat", CALL("tuple", accum, CALL("add", accum, CALL("index", INTEGER(0))))));
}

static void transforms(evt_builder *b) {
    evt_build_transform(b, "A", CALL("relu", CALL("negative", INPUT("A"))), EVT_BF16);
    evt_build_transform(b, "B", CALL("multiply", INPUT("B"), evt_build_constant(b, EVT_F32, 0.1)), EVT_BF16);
    OUTPUT("D", CALL("clamp", INPUT("accum"), evt_build_constant(b, EVT_F32, -INFINITY), INTEGER(INT32_MAX)));
}

static void written_product(evt_builder *b) {
    evt_value a = INPUT("A"), five = INTEGER(5);
    OUTPUT("Norms", CALL("rms_norm", a));
    evt_value rows = CALL("subscript", a, evt_build_input(b, "rows", EVT_I64, &five, 1)), gate = INPUT("B");
    evt_value up = evt_build_input(b, "Up", EVT_F16, (evt_value[]){evt_build_symbol(b, "k"), INTEGER(8)}, 2);
    evt_value both[] = {CALL("tuple", gate, up), INTEGER(-1)};
    evt_value product = CALL("matmul", rows, evt_build_call(b, "concat", both, NULL, 2));
    evt_value top = CALL("topk", CALL("add", product, INPUT("accum")), INTEGER(2));
    OUTPUT("Best", CALL("subscript", top, INTEGER(1)));
}

static void ragged_product(evt_builder *b) {
    evt_value shape[] = {INTEGER(3), evt_build_symbol(b, "k"), evt_build_symbol(b, "n")};
    evt_value arguments[] = {INPUT("A"), evt_build_input(b, "W", EVT_F16, shape, 3), INPUT("ends")};
    OUTPUT("D", evt_build_call(b, "matmul", arguments, (const char *[]){NULL, NULL, "offsets"}, 3));
    OUTPUT("G", evt_build_call(b, "group_index", NULL, NULL, 0));
}

static void stores(evt_builder *b) {
    evt_value none = evt_build_symbol(b, "None"), m = evt_build_symbol(b, "m"), accum = INPUT("accum");
    evt_value cache =
        evt_build_stored_output(b, "KV", EVT_BF16, (evt_value[]){INTEGER(2), INTEGER(50), evt_build_symbol(b, "n")}, 3);
    OUTPUT("E", accum);
    evt_value peaks = evt_build_stored_output(b, "Peaks", EVT_TYPE_UNSET, &m, 1);
    evt_value slots = evt_build_input(b, "slots", EVT_I32, &m, 1);
    evt_build_store(b, peaks, NULL, 0, CALL("max", accum));
    evt_build_store(b, cache, (evt_value[]){INTEGER(0), slots}, 2, accum);
    evt_build_store(b, cache, (evt_value[]){INTEGER(1), CALL("slice", none, INTEGER(8), none)}, 2, CALL("relu", accum));
}

static const char operands[] = "A=f16[8,16] B=f16[16,32]";

static void free_plan(void *plan) { evt_plan_free(plan); }

static evt_plan *built_plan(Scope *scope, void (*build)(evt_builder *b), evt_error *error) {
    evt_builder *builder = evt_builder_create("built");
    evt_program *program = NULL;
    evt_plan *plan = NULL;
    build(builder);
    evt_builder_finish(builder, &program, error);
    evt_builder_free(builder);
    if (program)
        evt_plan_create(program, tensors_parse(scope, operands).items, 2,
                        &(evt_options){sizeof(evt_options), .arch = 90}, &plan, error);
    evt_program_free(program);
    scope_defer(scope, free_plan, plan);
    return plan;
}

/* The optimised program, without the names of its intermediate values. */
static const char *meaning(Scope *scope, const evt_plan *plan) {
    const Dag *dag = plan_details(plan)->dag;
    for (int id = 0; id < dag->nodes.count; id++)
        ((Node *)dag->nodes.items[id])->name = NULL;
    return dag_print_program(scope, dag);
}

static void quantised_product(evt_builder *b) {
    evt_value k = evt_build_symbol(b, "k"), n = evt_build_symbol(b, "n");
    evt_value words = evt_build_input(b, "W", EVT_U8, (evt_value[]){CALL("floor_divide", k, INTEGER(2)), n}, 2);
    evt_value blocks = CALL("floor_divide", CALL("add", k, INTEGER(15)), INTEGER(16));
    evt_value scales = evt_build_input(b, "s", EVT_E8M0, (evt_value[]){blocks, n}, 2);
    evt_value arguments[] = {INPUT("A"), evt_build_unpack(b, words, EVT_E2M1, 0), scales, INTEGER(16)};
    OUTPUT("D", evt_build_call(b, "matmul", arguments, (const char *[]){NULL, NULL, "scale_b", "block"}, 4));
}

ScopedTest(builder, means_what_the_text_means) {
    static const struct {
        void (*build)(evt_builder *b);
        const char *text;
    } cases[] = {
        {residual, "def f(accum, alpha, C):\n return relu(accum + alpha) + C"},
        {declarations, "def f(accum, scale: bf16[n // 2], rows: f32[m, 1], One: f32[()]):\n a, b = chunk(accum, 2)\n"
                       " Z: bf16 = multiply_add(a, scale, rows)\n return Z, cast(where(Z < One, Z, b), i8)"},
        {layout, "S = max(accum[..., 1::2, None], dim=(0, -1), keepdim=True); T = concat((accum, accum + index(0)))"},
        {transforms, "A: bf16 = relu(-A); B: bf16 = B * 0.1; D = clamp(accum, -inf, 2147483647)"},
        {written_product, "rows: i64[5]; Up: f16[k, 8]; Norms = rms_norm(A); accum = A[rows] @ concat((B, Up), -1)\n"
                          "_, Best = topk(accum + accum, 2)"},
        {ragged_product, "W: f16[3, k, n]; D = matmul(A, W, offsets=ends); G = group_index(); return D, G"},
        {quantised_product, "W: u8[k // 2, n]; s: e8m0[(k + 15) // 16, n]; _ = W, s\n"
                            "D = matmul(A, unpack(W, e2m1, dim=0), scale_b=s, block=16)"},
        {stores, "KV: bf16[2, 50, n]; Peaks: f16[m]; E = accum; slots: i32[m]; _ = slots; Peaks[...] = max(accum)\n"
                 "KV[0, slots] = accum; KV[1, :8] = relu(accum); return KV, E, Peaks"},
    };
    for (int row = 0; row < COUNT_OF(cases); row++) {
        evt_error error;
        evt_plan *plan = built_plan(scope, cases[row].build, &error);
        cr_assert_not_null(plan, "%s: %s", cases[row].text, error.message);
        evt_plan *parsed = plan_for(scope, cases[row].text, tensors_parse(scope, operands), (evt_options){.arch = 90});
        cr_expect_str_eq(meaning(scope, plan), meaning(scope, parsed), "%s\n%s", meaning(scope, plan),
                         meaning(scope, parsed));
    }
}

static const char *const odd_names[] = {"x\n#error */ \"\\", "lambda", "pi", "v1", "\xff%s", "y.out\r\n#error\\"};

static void oddly_named(evt_builder *b) {
    evt_value sum = INPUT("accum");
    for (int i = 0; i + 1 < COUNT_OF(odd_names); i++)
        sum = CALL("multiply_add", sum, INTEGER(10), INPUT(odd_names[i]));
    OUTPUT(odd_names[COUNT_OF(odd_names) - 1], CALL("sum", sum));
}

ScopedTest(builder, names_stay_names) {
    evt_error error;
    evt_plan *plan = built_plan(scope, oddly_named, &error);
    cr_assert_not_null(plan, "%s", error.message);
    float values[] = {2, 3, 1, 2, 3, 4, 5, 0};
    evt_tensor tensors[COUNT_OF(values)] = {{"A", values, EVT_HOST, EVT_F32, 2, {1, 1}},
                                            {"B", values + 1, EVT_HOST, EVT_F32, 2, {1, 1}}};
    for (int i = 2; i < COUNT_OF(values); i++)
        tensors[i] = (evt_tensor){odd_names[i - 2], values + i, EVT_HOST, EVT_F32};
    cr_assert_eq(evt_interpret(plan, tensors, COUNT_OF(tensors), &error), EVT_OK, "%s", error.message);
    cr_expect_eq(values[7], 612345);

    const void *code;
    size_t size;
    cr_assert_eq(evt_plan_code(plan, EVT_FORMAT_CUDA, &code, &size, &error), EVT_OK);
    cr_expect(!strstr(code, "\n#error") && !strchr(code, '\r') && !strchr(code, '\xff'));
    cr_assert_eq(evt_plan_code(plan, EVT_FORMAT_IR, &code, &size, &error), EVT_OK);
    size_t count;
    evt_plan_signature(plan_for(scope, code, tensors_parse(scope, operands), (evt_options){0}), &count, NULL);
    cr_expect_eq(count, COUNT_OF(tensors));
}

static void unknown_operation(evt_builder *b) { OUTPUT("D", CALL("rleu", INPUT("accum"))); }
static void text_as_operation(evt_builder *b) { OUTPUT("D", CALL("relu(accum) + exp", INPUT("accum"))); }
static void foreign_value(evt_builder *b) { OUTPUT("D", CALL("add", INPUT("accum"), 7)); }
static void name_twice(evt_builder *b) { OUTPUT("x", INPUT("x")); }
static void operand_escapes(evt_builder *b) { OUTPUT("D", CALL("add", INPUT("A"), INPUT("accum"))); }
static void late_transform(evt_builder *b) { evt_build_transform(b, "A", INPUT("accum"), EVT_TYPE_UNSET); }
static void loose_letter(evt_builder *b) { OUTPUT("D", CALL("add", INPUT("accum"), evt_build_symbol(b, "n"))); }
static void fraction(evt_builder *b) { INTEGER(1.5); }
static void no_output(evt_builder *b) { INPUT("accum"); }

static evt_value cache(evt_builder *b) { return evt_build_stored_output(b, "Cache", EVT_F16, NULL, 0); }
static void never_stored(evt_builder *b) { cache(b), OUTPUT("D", INPUT("accum")); }
static void cache_is_read(evt_builder *b) { OUTPUT("D", cache(b)); }
static void store_in_value(evt_builder *b) { evt_build_store(b, INPUT("accum"), NULL, 0, 1); }
static void cache_is_unbound(evt_builder *b) { cache(b), evt_build_store(b, 1, NULL, 0, INPUT("accum")); }
static void operand_is_stored(evt_builder *b) { cache(b), evt_build_store(b, 1, NULL, 0, INPUT("A")); }
static void late_product(evt_builder *b) { INPUT("accum"), OUTPUT("D", CALL("matmul", INPUT("A"), INPUT("B"))); }

static void shapes_clash(evt_builder *b) {
    evt_value accum = INPUT("accum");
    OUTPUT("D", CALL("add", accum, CALL("transpose", accum)));
}

ScopedTest(builder, faults_name_their_call) {
    static const struct {
        void (*build)(evt_builder *b);
        int call;
        const char *cause;
    } cases[] = {
        {unknown_operation, 2, "unknown function 'rleu'"},
        {text_as_operation, 2, "call 2, evt_build_call: there is no operation"},
        {foreign_value, 2, "7 is not a value"},
        {name_twice, 2, "'x' is taken"},
        {operand_escapes, 4, "reads A or B"},
        {late_transform, 2, "only before accum is used"},
        {loose_letter, 4, "size letter"},
        {fraction, 1, "not a value of i32"},
        {no_output, 2, "no output"},
        {never_stored, 1, "nothing is stored in it"},
        {cache_is_read, 2, "cannot be read"},
        {store_in_value, 2, "did not come from evt_build_stored_output"},
        {cache_is_unbound, 3, "'Cache' is written only in part, so it must be bound"},
        {operand_is_stored, 3, "the store reads A or B"},
        {late_product, 4, "accum was read before this"},
        {shapes_clash, 3, "(32, 8)"},
    };
    for (int row = 0; row < COUNT_OF(cases); row++) {
        evt_error error;
        cr_assert_null(built_plan(scope, cases[row].build, &error), "%s", cases[row].cause);
        cr_expect(error.line == cases[row].call && strstr(error.message, cases[row].cause), "%s: got call %d, %s",
                  cases[row].cause, error.line, error.message);
    }
}

Test(builder, any_allocation_may_fail) {
    for (long nth = 1, left = 0; !left; nth++) {
        evt_program *program;
        scope_fail_allocation(nth);
        evt_builder *builder = evt_builder_create(NULL);
        declarations(builder);
        stores(builder);
        evt_status status = evt_builder_finish(builder, &program, NULL);
        left = scope_fail_allocation(0);
        cr_assert_eq(status, left ? EVT_OK : EVT_ERROR_MEMORY, "allocation %ld", nth);
        evt_program_free(program);
        evt_builder_free(builder);
    }
}
