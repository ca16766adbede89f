/* The gradient of any program must be made of programs that fit together. Their values are tested from Python. */
#include "frontend/frontend.h"
#include "fuzz/generate.h"
#include "gradient/gradient.h"
#include "harness/example.h"
#include "harness/scoped.h"
#include "support/tensor.h"

#include <string.h>

enum { CASES = 300 };

static const Program *parsed(Scope *scope, const char *text) { return frontend_parse(scope, NULL, text, strlen(text)); }

static evt_tensor tensor_of(const char *name, evt_type type, const Shape *shape) {
    evt_tensor tensor = {name, .memory = EVT_DEVICE, .type = type, .rank = shape->rank};
    for (int axis = 0; axis < shape->rank; axis++)
        tensor.shape[axis] = shape->extents[axis]->value;
    tensor_make_dense(&tensor);
    return tensor;
}

static void expect_outputs(Scope *scope, const Dag *built, const Dag *dag, const int *numbers, int count,
                           const char *text) {
    for (int i = 0; i < count; i++) {
        const Node *got = built->arguments.items[built->arguments.count - count + i].node;
        const Node *expected = dag->nodes.items[numbers[i]];
        cr_assert_eq(got->type, expected->type, "output %d of\n%s", i, text);
        cr_assert_str_eq(shape_text(scope, &got->shape), shape_text(scope, &expected->shape), "%s", text);
    }
}

static void check_epilogue_step(Scope *scope, const Dag *dag, const Gradient *gradient) {
    const GradientStep *step = gradient->steps.items;
    evt_tensor *tensors = NEW(scope, evt_tensor, 2 + step->inputs.count + step->sizes.count);
    Shape a = gradient->tiled, b = {2, {size_literal(dag->sizes, 0), a.extents[a.rank - 1]}};
    a.extents[a.rank - 1] = b.extents[0];
    tensors[ARGUMENT_A] = tensor_of("A", EVT_F16, &a);
    tensors[ARGUMENT_B] = tensor_of("B", EVT_F16, &b);
    for (int i = 0; i < step->inputs.count; i++) {
        const Node *node = dag->nodes.items[step->inputs.items[i].tensor];
        tensors[2 + i] = tensor_of(step->inputs.items[i].name, node->type, &node->shape);
    }
    int count = 2 + step->inputs.count;
    for (int i = 0; i < step->sizes.count; i++)
        tensors[count++] =
            tensor_of(step->sizes.items[i].name, EVT_U8, &(Shape){2, {step->sizes.items[i].size, b.extents[0]}});
    const Dag *built = frontend_build(scope, parsed(scope, step->text), &(Problem){tensors, count});
    expect_outputs(scope, built, dag, step->outputs.items, step->outputs.count, step->text);
}

static void require_known(const bool *is_known, int tensor, const char *text) {
    cr_assert(tensor == NO_TENSOR || is_known[tensor], "nothing makes tensor %d, for\n%s", tensor, text);
}

static void check_order(Scope *scope, const Dag *dag, const Gradient *gradient, const char *text) {
    bool *is_known = NEW(scope, bool, dag->nodes.count);
    for (int i = 0; i < gradient->values.count; i++)
        is_known[gradient->values.items[i]] = true;
    for (int i = 0; i < dag->arguments.count; i++)
        if (dag->arguments.items[i].is_output && gradient->gradients.items[i] != NO_TENSOR)
            is_known[gradient->gradients.items[i]] = true;
    for (int number = 0; number < gradient->steps.count; number++) {
        const GradientStep *step = &gradient->steps.items[number];
        parsed(scope, step->text);
        require_known(is_known, step->accum_gradient, text);
        require_known(is_known, step->other_operand, text);
        for (int i = 0; i < step->inputs.count; i++)
            require_known(is_known, step->inputs.items[i].tensor, text);
        for (int i = 0; i < step->outputs.count; i++)
            is_known[step->outputs.items[i]] = true;
    }
    for (int i = 0; i < dag->arguments.count; i++) {
        require_known(is_known, gradient->gradients.items[i], text);
        require_known(is_known, gradient->contents.items[i], text);
    }
}

/* Returns whether it has any steps. */
static bool check_case(Scope *scope, const FuzzCase *fuzz_case, int number) {
    const char *text = case_program(scope, fuzz_case);
    CheckRequest request = case_request(scope, fuzz_case);
    int count = request.dag->arguments.count, bound = 0;
    evt_conv_kind kind = request.options->convolution.kind;
    if (!type_is_float(request.dag->accum->type) || kind > EVT_CONV_FPROP || request.options->convolution.interleave)
        return false;
    bool *involved = NEW(scope, bool, count), *wants_contents = NEW(scope, bool, count);
    evt_tensor *tensors = NEW(scope, evt_tensor, count);
    for (int i = 0; i < count; i++) {
        if (argument_has_contents(&request.dag->arguments.items[i]))
            tensors[bound++] = request.arguments[i];
        wants_contents[i] = type_holds_gradient(request.arguments[i].type) && number % 2;
        involved[i] = type_holds_gradient(request.arguments[i].type) && (number + i) % 5;
    }
    Problem problem = {tensors, bound, *request.options};
    Dag *dag = frontend_build(scope, frontend_with_rules(scope, parsed(scope, text)), &problem);
    Gradient gradient = dag_gradient(dag, &problem, involved, wants_contents);
    check_order(scope, dag, &gradient, text);
    if (gradient.forward)
        expect_outputs(scope, frontend_build(scope, parsed(scope, gradient.forward), &problem), dag,
                       gradient.values.items, gradient.values.count, gradient.forward);
    if (gradient.steps.count && gradient.steps.items[0].kind == STEP_OF_EPILOGUE)
        check_epilogue_step(scope, dag, &gradient);
    return gradient.steps.count;
}

ScopedTest(gradient, of_the_fuzzers_programs_fits_together) {
    int differentiated = 0;
    for (int number = 0; number < CASES; number++) {
        Scope *round = scope_child(scope);
        FuzzCase *fuzz_case = NEW(round, FuzzCase, 1);
        fuzz_generate(round, &(FuzzDomain){.seed = 1}, number, fuzz_case);
        differentiated += check_case(round, fuzz_case, number);
        scope_destroy(round);
    }
    cr_expect_gt(differentiated, CASES / 3);
}

ScopedTest(gradient, names_are_checked) {
    static const struct {
        const char *name, *cause;
    } cases[] = {{"bias", NULL}, {"bais", "neither an input nor an output"}, {"steps", "only floats have gradients"}};
    static const char text[] = "steps: i32; D = gelu(accum * steps + bias)";
    Problem problem = example_problem(scope, NULL);
    evt_program *program;
    cr_assert_eq(evt_program_parse(NULL, text, strlen(text), &program, NULL), EVT_OK);
    for (int row = 0; row < COUNT_OF(cases); row++) {
        const char *names[] = {"D", cases[row].name};
        evt_gradient *gradient;
        evt_error error;
        evt_status status = evt_gradient_create(program, problem.tensors, (size_t)problem.tensor_count, NULL, names, 2,
                                                &gradient, &error);
        cr_assert_eq(status, cases[row].cause ? EVT_ERROR_ARGUMENT : EVT_OK, "%s", names[1]);
        cr_expect_not_null(status ? strstr(error.message, cases[row].cause)
                                  : strstr(evt_gradient_text(gradient), "d_bias"),
                           "%s", names[1]);
        evt_gradient_free(gradient);
    }
    evt_program_free(program);
}
