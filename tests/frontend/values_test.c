/* What programs compute, against values worked out by hand and against the functions' definitions in f64. */
#include "harness/example.h"
#include "harness/scoped.h"
#include "interp/interpret.h"
#include "support/tensor.h"
#include "support/text.h"

#include <math.h>
#include <string.h>

/* The first output, when accum is one row of `values`. */
static evt_tensor run_on_row(Scope *scope, const char *text, const double *values, int count) {
    const Dag *dag = example_build(scope, text, scope_printf(scope, "A=f32[1,1] B=f32[1,%d]", count));
    evt_tensor *tensors = example_arguments(scope, dag);
    number_store(EVT_F32, tensors[ARGUMENT_A].data, 0, 1);
    for (int i = 0; i < count; i++)
        number_store(EVT_F32, tensors[ARGUMENT_B].data, i, values[i]);
    dag_interpret(scope, dag, tensors);
    return tensors[ARGUMENT_B + 1];
}

/* The first output's elements, when accum is [[0, 1, ..., 5]]. */
static const char *run_on_range(Scope *scope, const char *text) {
    evt_tensor result = run_on_row(scope, text, (const double[]){0, 1, 2, 3, 4, 5}, 6);
    Text elements = {scope};
    for (int64_t i = 0; i < tensor_count(&result); i++) {
        double value = number_load(result.type, result.data, i);
        text_printf(&elements, "%s%.10g", i ? " " : "", isnan(value) ? NAN : value);
    }
    return text_string(&elements);
}

ScopedTest(values, numbers_and_operators_are_pythons) {
    static const char *const cases[][2] = {
        {"1 + 2 * 3 - 4", "3"},
        {"10 - 4 - 3", "3"},
        {"-2 ** 2", "-4"},
        {"(-2) ** 2", "4"},
        {"2 ** -1 * 4", "2"},
        {"2 ** 3 ** 2", "512"},
        {"-7 // 2 * 3 % 5", "3"},
        {"7 / 2", "3.5"},
        {"1 + 1 << 2 + 1", "16"},
        {"1 | 6 ^ 3 & 2", "5"},
        {"12 & 3 << 2", "12"},
        {"1 | 2 == 3", "1"},
        {"~2 + 1", "-2"},
        {"~True", "0"},
        {"-True", "-1"},
        {"--3", "3"},
        {"1 / -0.0", "-inf"},
        {"1 / -0", "inf"},
        {"5 // 0 + 5 % 0", "0"},
        {"2147483647 + 1", "2147483648"},
        {"cast(2147483647, i32) + 1", "-2147483648"},
        {"(1 << 70) // (1 << 50)", "1048576"},
        {"(1 << 63) - 1 == 0x7fffffffffffffff", "1"},
        {"(2**31 - 1) % 10", "7"},
        {"(size(1) << 31) // size(1) >> 20", "2048"},
        {"cast(16777217, i32) == 16777216.0", "0"},
        {"cast(16777216, i32) == 2**24 + 1", "0"},
        {"(2147483647 + 1) // 2", "1073741824"},
        {"-2147483648", "-2147483648"},
        {"16777217 - 16777216", "1"},
        {"16777217 - 16777216.0", "1"},
        {"10_000_000_000 * 1.0", "1e+10"},
        {"0x_fF + 0o17 + 0B11 + 00", "273"},
        {".5 + 1. + 1_0.2_5e1 + 25E-2 + 007.0", "111.25"},
        {"1e39", "inf"},
        {"pi", "3.141592741"},
        {"isnan(nan) & (inf > 1e38)", "1"},
        {"where(0.5, 1, 2) + where(0, 10, 20)", "21"},
        {"cast(300, i8) + cast(2.5, i32) + cast(-3, bool)", "130"},
        {"size(-1) // 4 + size(0, accum[:, 1:][0])", "6"},
    };
    for (int row = 0; row < COUNT_OF(cases); row++) {
        const char *result = run_on_range(scope, scope_printf(scope, "D = %s; E = accum", cases[row][0]));
        cr_expect_str_eq(result, cases[row][1], "%s gave %s", cases[row][0], result);
    }
}

ScopedTest(values, statements_reductions_and_layout) {
    static const char *const cases[][2] = {
        {"D = accum; D += 1; D **= 2; D //= 4", "0 1 2 4 6 9"},
        {"a, b = chunk(accum, 2); a, b = b, a; D = a - 2 * b", "3 2 1"},
        {"def relu(x): return -x\nD = relu(accum) + 5", "5 4 3 2 1 0"},
        {"def maximum(x, y): return x\nD = relu(accum - 3)", "0 0 0 0 1 2"},
        {"s = 2\ndef f(x, by=s): return x * by + s\ns = 10\nD = f(accum)", "10 12 14 16 18 20"},
        {"def f(x: i8): return x\nD = f(accum * 50) + 0", "0 50 100 127 127 127"},
        {"Z: bf16 = accum + 256; D = Z - 256", "0 0 2 4 4 4"},
        {"Z: bf16; Z = accum + 256; D = Z - 256", "0 0 2 4 4 4"},
        {"A = A * 2; B = B + 1; B -= 2; D = accum", "-2 0 2 4 6 8"},
        {"B = 7; D = accum", "7 7 7 7 7 7"},
        {"B = where(index(1, B) < 2, B + 1, 0); D = accum", "1 2 0 0 0 0"},
        {"D = sum(reshape(accum, (2, 3)), dim=0)", "3 5 7"},
        {"D = mean(reshape(accum, new_shape=[-1, 3]), dim=-1)", "1 4"},
        {"D = mean(cast(accum, i32) + 2147483640)", "2147483648"},
        {"D = sum(accum > 2)", "3"},
        {"D = sum(accum, dim=())", "0 1 2 3 4 5"},
        {"D = argmin(abs(reshape(accum, (2, 3)) - 3.5))", "3"},
        {"D = accum - max(accum, dim=1, keepdim=True)", "-5 -4 -3 -2 -1 0"},
        {"D = softmax(reshape(accum * 0 + 500, (3, 2)))", "0.5 0.5 0.5 0.5 0.5 0.5"},
        {"x = accum[:, :0]; D = concat((sum(x, dim=1), mean(x, dim=1), logsumexp(x, dim=1)))", "0 nan -inf"},
        {"D = transpose(reshape(accum, (2, 3)))", "0 3 1 4 2 5"},
        {"D = permute(reshape(accum, (1, 2, 3)), indices=(2, 0, -2))", "0 3 1 4 2 5"},
        {"D = reshape(accum, (3, 2))[..., None, -1]", "1 3 5"},
        {"D = accum[0, size(1) // 2:]", "3 4 5"},
        {"D = chunk(accum, 3)[-1]", "4 5"},
        {"even, odd = deinterleave(accum); D = interleave(odd, even * 10)", "1 0 3 20 5 40"},
        {"D = stack(chunk(accum, 2), dim=-1)", "0 3 1 4 2 5"},
        {"D = concat([accum[:, 4:] > 4, accum[:, :1] + 0.5], dim=1)", "0 1 0.5"},
        {"x = reshape(accum, (2, 3)); D = x * index(0, x)", "0 0 0 3 4 5"},
    };
    for (int row = 0; row < COUNT_OF(cases); row++) {
        const char *result = run_on_range(scope, cases[row][0]);
        cr_expect_str_eq(result, cases[row][1], "%s gave %s", cases[row][0], result);
    }
}

enum { RANGE = 6, OMITTED = 9 };

/* Python's rule, element by element. */
static const char *python_slice(Scope *scope, int start, int stop, int step) {
    int bounds[] = {start, stop}, lowest = step > 0 ? 0 : -1, highest = RANGE + lowest;
    for (int i = 0; i < 2; i++)
        if (bounds[i] == OMITTED)
            bounds[i] = (i == 0) == (step > 0) ? lowest : highest;
        else
            bounds[i] = (int)fmax(lowest, fmin(highest, bounds[i] + (bounds[i] < 0 ? RANGE : 0)));
    Text text = {scope};
    for (int at = bounds[0]; step > 0 ? at < bounds[1] : at > bounds[1]; at += step)
        text_printf(&text, "%s%d", text.length ? " " : "", at);
    return text_string(&text);
}

ScopedTest(values, every_slice_is_pythons) {
    static const int steps[] = {1, 2, 4, 7, -1, -2, -7};
    for (int start = -8; start <= OMITTED; start++)
        for (int stop = -8; stop <= OMITTED; stop++)
            for (int i = 0; i < COUNT_OF(steps); i++) {
                Scope *round = scope_child(scope);
                const char *text = scope_printf(round, "D = accum[0, %s:%s:%d]",
                                                start == OMITTED ? "" : scope_printf(round, "%d", start),
                                                stop == OMITTED ? "" : scope_printf(round, "%d", stop), steps[i]);
                cr_assert_str_eq(run_on_range(round, text), python_slice(round, start, stop, steps[i]), "%s", text);
                scope_destroy(round);
            }
}

/* PyTorch's definitions. */
static double sigmoid(double x) { return 1 / (1 + exp(-x)); }
static double inner(double x) { return sqrt(2 / M_PI) * (x + 0.044715 * x * x * x); }
static double cdf(double x) { return 0.5 * (1 + erf(x / sqrt(2))); }
static double identity(double x) { return x; }
static double relu(double x) { return x < 0 ? 0 : x; }
static double leaky_relu(double x) { return x > 0 ? x : 0.01 * x; }
static double elu(double x) { return x > 0 ? x : expm1(x); }
static double gelu(double x) { return x * cdf(x); }
static double gelu_tanh(double x) { return 0.5 * x * (1 + tanh(inner(x))); }
static double silu(double x) { return x * sigmoid(x); }
static double hardsigmoid(double x) { return (x > 3 ? 6 : relu(x + 3)) / 6; }
static double hardswish(double x) { return x * hardsigmoid(x); }
static double softplus(double x) { return x > 20 ? x : log1p(exp(x)); }
static double mish(double x) { return x * tanh(log1p(exp(x))); }
static double drelu(double x) { return x <= 0 ? 0 : 3; }
static double dgelu(double x) { return 3 * (cdf(x) + x * exp(-x * x / 2) / sqrt(2 * M_PI)); }
static double dsilu(double x) { return 3 * sigmoid(x) * (1 + x * (1 - sigmoid(x))); }
static double dgelu_tanh(double x) {
    double t = tanh(inner(x));
    return 3 * (0.5 * (1 + t) + 0.5 * x * (1 - t * t) * sqrt(2 / M_PI) * (1 + 3 * 0.044715 * x * x));
}

ScopedTest(values, the_prelude_follows_pytorchs_definitions) {
    static const struct {
        const char *call;
        double (*reference)(double x);
        double absolute; // for gradients, which cross zero
    } cases[] = {
        {"identity(accum)", identity},
        {"relu(accum)", relu},
        {"leaky_relu(accum)", leaky_relu},
        {"elu(accum)", elu},
        {"gelu(accum)", gelu},
        {"gelu_tanh(accum)", gelu_tanh},
        {"silu(accum)", silu},
        {"hardsigmoid(accum)", hardsigmoid},
        {"hardswish(accum)", hardswish},
        {"softplus(accum)", softplus},
        {"mish(accum)", mish},
        {"drelu(3, accum)", drelu},
        {"dgelu(3, accum)", dgelu, 1e-6},
        {"dgelu_tanh(3, accum)", dgelu_tanh, 1e-6},
        {"dsilu(3, accum)", dsilu, 1e-6},
    };
    static const double values[] = {-INFINITY, -1e15, -100, -20.5, -5, -3, -2.5, -0.75, -0x1p-20, 0,  0x1p-20,
                                    0.5,       1,     3,    4.5,   19, 21, 100,  1e15,  INFINITY, NAN};
    for (int row = 0; row < COUNT_OF(cases); row++) {
        evt_tensor result = run_on_row(scope, scope_printf(scope, "D = %s", cases[row].call), values, COUNT_OF(values));
        for (int i = 0; i < COUNT_OF(values); i++) {
            double got = number_load(result.type, result.data, i), expected = cases[row].reference((float)values[i]);
            bool agree = isfinite(expected)
                             ? fabs(got - expected) <= 4e-6 * fabs(expected) + cases[row].absolute + 1e-30
                             : got == expected || (isnan(got) && isnan(expected));
            cr_expect(agree, "%s at %g: %.9g, not %.9g", cases[row].call, values[i], got, expected);
        }
    }
}

ScopedTest(values, activations_of_large_integers_do_not_wrap) {
    static const char *const calls[] = {
        "leaky_relu(-x, 1000000) / -1e6", "gelu_tanh(x)", "dgelu_tanh(x, x)", "dgelu(x, x)",
        "softplus(x, 1000000)",           "hardswish(x)"};
    for (int i = 0; i < COUNT_OF(calls); i++) {
        const char *text = scope_printf(scope, "x = 65536 + 32768; D = round(%s); E = accum", calls[i]);
        cr_expect_str_eq(run_on_range(scope, text), "98304", "%s", calls[i]);
    }
}

ScopedTest(values, every_primitive_is_callable_by_its_name) {
    static const char *const arguments[] = {NULL, "(i)", "(i, 2)", "(i, 2, 3)"};
    for (int op = 0; op < OP_COUNT; op++) {
        const char *text = scope_printf(scope, "i: i32 = accum; D = %s%s", op_table[op].name,
                                        op_names_its_type(op) ? "(i, dtype=single)" : arguments[op_table[op].arity]);
        const Dag *dag = example_build(scope, text, "A=f32[4,3] B=f32[3,8]");
        cr_expect(node_is_map(dag->arguments.items[ARGUMENT_B + 1].node, (Op)op), "%s", text);
    }
}
