/* The part of evtc.h that serves other languages. tests/python goes further; this runs under the sanitizers. */
#include "harness/plans.h"
#include "harness/scoped.h"
#include "support/text.h"

#include <string.h>

static evt_program *parsed(const char *text) {
    evt_program *program;
    evt_error error;
    cr_assert_eq(evt_program_parse(NULL, text, strlen(text), &program, &error), EVT_OK, "%s", error.message);
    return program;
}

Test(binding, a_program_lists_its_names) {
    evt_program *program = parsed("C: f16; C = C + accum * random(seed)");
    size_t count, output_count;
    const evt_named_type *names = evt_program_names(program, &count, &output_count);
    cr_assert(count == 5 && output_count == 1);
    cr_expect(strcmp(names[1].name, "B") == 0 && names[1].type == EVT_TYPE_UNSET);
    cr_expect(strcmp(names[2].name, "C") == 0 && names[2].type == evt_type_from_name("torch.HALF"));
    cr_expect(strcmp(names[3].name, "seed") == 0 && names[3].type == EVT_I32);
    cr_expect_str_eq(names[4].name, "C.out");
    evt_program_free(program);
}

Test(binding, scalars_round_but_integers_must_be_exact) {
    static const struct {
        evt_type type;
        double value;
        evt_status status;
        uint32_t bits;
    } cases[] = {
        {EVT_F16, 1.0001, EVT_OK, 0x3c00},          {EVT_I32, -1, EVT_OK, 0xffffffff},
        {EVT_I32, 0.5, EVT_ERROR_ARGUMENT, 0},      {EVT_U8, 256, EVT_ERROR_ARGUMENT, 0},
        {EVT_TYPE_UNSET, 1, EVT_ERROR_ARGUMENT, 0},
    };
    for (size_t row = 0; row < sizeof cases / sizeof cases[0]; row++) {
        uint32_t bits = 0;
        evt_status status =
            evt_scalar_store(&(evt_tensor){"x", &bits, EVT_HOST, cases[row].type}, cases[row].value, NULL);
        cr_expect(status == cases[row].status && bits == cases[row].bits, "row %zu gave %d, %x", row, status, bits);
    }
}

Test(binding, runs_checks_and_explains) {
    float a[] = {1, 2, 3, 4}, b[] = {1, 0, 1, 1}, both[8];
    const float expected[] = {3, -3, 2, -2, 7, -7, 4, -4};
    const evt_tensor tensors[] = {
        {"A", a, EVT_HOST, EVT_F32, 2, {2, 2}, {2, 1}},
        {"B", b, EVT_HOST, EVT_F32, 2, {2, 2}, {2, 1}},
        {"D", both, EVT_HOST, EVT_F32, 2, {2, 2}, {4, 2}},
        {"E", both + 1, EVT_HOST, EVT_F32, 2, {2, 2}, {4, 2}},
    };
    evt_program *program = parsed("D = accum; E = -accum");
    evt_binding *binding;
    evt_error error;
    cr_assert_eq(evt_binding_create(program, tensors, 4, NULL, &binding, &error), EVT_OK, "%s", error.message);
    for (evt_executor executor = EVT_RUN_INTERPRETER; executor <= EVT_RUN_SIMULATOR; executor++) {
        memset(both, 0, sizeof both);
        cr_assert_eq(evt_binding_run(binding, executor, &error), EVT_OK, "%s", error.message);
        for (int i = 0; i < 8; i++)
            cr_expect_eq(both[i], expected[i], "executor %d, element %d", executor, i);
    }
    evt_check_result result = {.size = sizeof result};
    cr_expect_eq(evt_binding_check(binding, EVT_RUN_INTERPRETER, NULL, &result, NULL), EVT_ERROR_ARGUMENT);
    cr_assert_eq(evt_binding_check(binding, EVT_RUN_SIMULATOR, NULL, &result, &error), EVT_OK, "%s", error.message);
    cr_expect(result.ok && result.count == 8, "%s", result.report);
    evt_binding_free(binding);

    evt_plan *plan;
    const char *text;
    cr_assert_eq(evt_plan_create(program, tensors, 2, NULL, &plan, &error), EVT_OK, "%s", error.message);
    cr_assert_eq(evt_plan_explain(plan, &text, &error), EVT_OK, "%s", error.message);
    cr_expect_not_null(strstr(text, "E: f32[2, 2]  output"), "%s", text);
    evt_plan_free(plan);
    evt_program_free(program);
}

Test(binding, shapes_need_no_data_but_a_run_does) {
    const evt_tensor tensors[] = {{"A", NULL, EVT_DEVICE, EVT_F16, 2, {6, 4}, {4, 1}},
                                  {"B", NULL, EVT_DEVICE, EVT_F16, 2, {4, 10}, {10, 1}}};
    evt_program *program = parsed("_, D = chunk(accum, 2)");
    evt_binding *binding;
    evt_error error;
    cr_expect_eq(evt_binding_create(program, tensors, 1, NULL, &binding, &error), EVT_ERROR_ARGUMENT);
    cr_assert_eq(evt_binding_create(program, tensors, 2, NULL, &binding, &error), EVT_OK, "%s", error.message);
    size_t count, output_count;
    const evt_tensor *signature = evt_binding_signature(binding, &count, &output_count);
    cr_assert(count == 3 && output_count == 1);
    cr_expect(signature[2].type == EVT_F16 && signature[2].shape[0] == 6 && signature[2].shape[1] == 5);
    cr_expect_not_null(strstr(evt_binding_shape_rules(binding), "[\"extent\", 1, 1]"));
    cr_expect_eq(evt_binding_run(binding, EVT_RUN_INTERPRETER, &error), EVT_ERROR_ARGUMENT);
    cr_expect_str_eq(error.message, "'A' has no data");
    evt_binding_free(binding);
    evt_program_free(program);
}

ScopedTest(binding, a_split_follows_indices_and_operands) {
    static const char lora[] = "D = concat((A, U), dim=-1) @ concat((B, V), dim=0)";
    static const char plain[] = "A=f16[6,4] B=f16[4,10]", parts[] = "A=f16[6,4] B=f16[4,10] U=f16[6,2] V=f16[2,10]";
    static const char ragged[] = "D = matmul(A, B, offsets=e)", experts[] = "A=f16[6,4] B=f16[3,4,10] e=i32[3]";
    static const struct {
        const char *text, *tensors;
        int axis;
        const char *expected; // each tensor's axis, or the reason for a refusal
    } cases[] = {
        {ragged, experts, 0, "offsets divide that dimension"},
        {ragged, experts, 1, "A=-1 B=2 e=-1 D=1"},
        {ragged, "A=f16[6,4] B=f16[4,10] e=i32[3]", 0, "offsets divide that dimension"},
        {ragged, "A=f16[6,4] B=f16[4,10] e=i32[3]", 2, "A=-1 B=1 e=-1 D=2"},
        {"p: i32[m]; T: f32[9, n]; D = accum * T[p]", plain, 0, "A=0 B=-1 T=-1 p=0 D=0"},
        {"p: i32[m]; T: f32[9, n]; D = accum * T[p]", plain, 1, "A=-1 B=1 T=1 p=-1 D=1"},
        {"p: i32[m]; D = accum[p]", plain, 0, "combines elements"},
        {"p: i32[m]; D = accum[p]", plain, 1, "A=-1 B=1 p=-1 D=1"},
        {"p: i32[m]; D = accum + C[p]", plain, 0, "combines elements"},
        {"t: i32[m, 1]; D = take_along_axis(accum, t, 1)", plain, 0, "A=0 B=-1 t=0 D=0"},
        {"t: i32[m, n]; D = take_along_axis(accum, t, 1)", plain, 1, "combines elements"},
        {"t: i32[m, n]; D = add_along_axis(accum, t, size(1))", plain, 1, "combines elements"},
        {"t: i32[m, n]; D = add_along_axis(accum, t, 3)", plain, 0, "A=0 B=-1 t=0 D=0"},
        {"V, P = topk(accum, 2)", plain, 0, "A=0 B=-1 V=0 P=0"},
        {"V, P = topk(accum, size(1))", plain, 1, "combines elements"},
        {"D = rms_norm(accum)", plain, 1, "reduces over"},
        {"s: i32[m]; K: f16[9, n]; K[s] = accum", plain, 0, "only some places"},
        {"D = A[r] @ B", "A=f16[6,4] B=f16[4,10] r=i32[6]", 0, "A=-1 B=-1 r=0 D=0"},
        {"A: f16[m, k]; r: i32[m]; D = A[r] @ B", "A=f16[6,4] B=f16[4,10] r=i32[6]", 1, "A=-1 B=1 r=-1 D=1"},
        {"D = A @ transpose(A)", plain, 0, "along that dimension"},
        {"D = transpose(A) @ A[:, :2]", plain, 0, "combines elements"},
        {"D = A @ concat((B, B), dim=1)", plain, 1, "joins along that dimension"},
        {"D = A @ concat((B, V[:1] + B), dim=1)", "A=f32[6,4] B=f32[4,10] V=f32[2,10]", 0, "A=0 B=-1 V=-1 D=0"},
        {lora, parts, 0, "A=0 B=-1 U=0 V=-1 D=0"},
        {"A: f16[m, k]; r: i32[m]; D = A[r] @ B", "A=f16[6,4] B=f16[4,10] r=i32[6]", 0, "combines elements"},
        {"D = concat((A, U[::-1]), dim=-1) @ concat((B, V), dim=0)", parts, 0, "that dimension"},
        {lora, parts, 1, "A=-1 B=1 U=-1 V=1 D=1"},
        {"D = cast(A * s, f16) @ B", "A=f16[6,4] B=f16[4,10] s=f32[6,1]", 0, "A=0 B=-1 s=0 D=0"},
        {"D = cast(A * s, f16) @ B", "A=f16[6,4] B=f16[4,10] s=f32[1,4]", 0, "A=0 B=-1 s=-1 D=0"},
    };
    for (int row = 0; row < COUNT_OF(cases); row++) {
        Tensors tensors = tensors_parse(scope, "%s", cases[row].tensors);
        evt_program *program = parsed(cases[row].text);
        evt_binding *binding;
        evt_error error;
        cr_assert_eq(evt_binding_create(program, tensors.items, tensors.count, NULL, &binding, &error), EVT_OK, "%s",
                     error.message);
        size_t count;
        const evt_tensor *signature = evt_binding_signature(binding, &count, NULL);
        int32_t axes[8];
        Text found = {scope};
        if (evt_binding_split(binding, cases[row].axis, axes, &error))
            text_append(&found, error.message);
        else
            for (size_t i = 0; i < count; i++)
                text_printf(&found, "%s=%d ", signature[i].name, axes[i]);
        cr_expect(strstr(text_string(&found), cases[row].expected), "%s along %d: %s", cases[row].text, cases[row].axis,
                  text_string(&found));
        evt_binding_free(binding);
        evt_program_free(program);
    }
}
