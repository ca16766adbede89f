/* Runs every form of every primitive on a device, and holds it to op_error's bound. */
#include "harness/scoped.h"
#include "ir/accuracy.h"
#include "maths/operands.h"
#include "runtime/compile.h"
#include "runtime/device.h"
#include "support/text.h"

#include <float.h>
#include <math.h>
#include <stdalign.h>
#include <stdio.h>
#include <string.h>

enum { THREADS = 128, SIMULATED_CASES = 1 << 16, GPU_CASES = 1 << 22 };

typedef struct Function {
    Op op;
    MathForm form;
    evt_type type; // of the operands
    const char *name;
} Function;

typedef LIST(Function) Functions;

typedef struct Parameters {
    alignas(128) const Operands *cases;
    uint32_t *results;
    int function, count;
} Parameters;

/* Beside the primitives, the kernel offers a * b + c as two of them. */
enum { MULTIPLY_THEN_ADD = -1 };

static bool takes(Op op, evt_type type) {
    TypeRule rule = op_table[op].rule;
    if (op_names_its_type(op))
        return false;
    return type == EVT_F32 ? rule != RULE_BITWISE && rule != RULE_INTEGER : rule != RULE_FLOAT;
}

static Functions list_functions(Scope *scope) {
    static const evt_type types[] = {EVT_F32, EVT_I32};
    Functions functions = {0};
    for (Op op = 0; op < OP_COUNT; op++)
        for (int i = 0; i < COUNT_OF(types); i++)
            for (MathForm form = MATH_PRECISE; form <= MATH_COARSE; form++) {
                const char *suffix = op_form_suffix(op, form);
                const char *name = scope_printf(scope, "op_%s%s", op_table[op].name, suffix);
                if (takes(op, types[i]) && (form == MATH_FAST || *suffix))
                    PUSH(scope, functions, (Function){op, form, types[i], name});
            }
    return functions;
}

static const char *kernel_source(Scope *scope, Functions functions, int arch) {
    Text text = {scope};
    text_printf(&text,
                "#define EVT_ARCH %d\n"
                "#include \"math.cuh\"\n"
                "#include \"ptx/memory.cuh\"\n"
                "#include \"ptx/threads.cuh\"\n"
                "struct alignas(128) Parameters { const u32 *cases; u32 *results; int function, count; };\n"
                "DEVICE u32 bits_of(float x) { return float_bits(x); }\n"
                "DEVICE u32 bits_of(int x) { return u32(x); }\n"
                "DEVICE u32 call(int function, const u32 *x) {\n"
                "    switch (function) {\n",
                arch);
    for (int index = 0; index < functions.count; index++) {
        const Function *function = &functions.items[index];
        text_printf(&text, "    case %d: return bits_of(%s(", index, function->name);
        for (int i = 0; i < op_table[function->op].arity; i++)
            text_printf(&text, "%s%s(x[%d])", i ? ", " : "",
                        operand_type(function->op, function->type, i) == EVT_F32 ? "bits_float" : "int", i);
        text_append(&text, "));\n");
    }
    text_printf(&text,
                "    }\n"
                "    return bits_of(op_add(op_multiply(bits_float(x[0]), bits_float(x[1])), bits_float(x[2])));\n"
                "}\n"
                "KERNEL(evaluate, Parameters, %d, 1) {\n"
                "    int threads = block_count() * %d;\n"
                "    for (int i = block_index() * %d + thread_index(); i < p.count; i += threads) {\n"
                "        const u32 *from = p.cases + 3 * i;\n"
                "        u32 x[] = {load_global<u32>(from), load_global<u32>(from + 1), load_global<u32>(from + 2)};\n"
                "        store_global(p.results + i, call(p.function, x));\n"
                "    }\n"
                "}\n",
                THREADS, THREADS, THREADS);
    return text_string(&text);
}

/* Not rounded to f32, for the primitives that a device may approximate. */
static double reference(Op op, const double *x) {
    // clang-format off
    switch (op) {
    case OP_DIVIDE:  return x[0] / x[1];
    case OP_POWER:   return pow(x[0], x[1]);
    case OP_EXP:     return exp(x[0]);
    case OP_EXP2:    return exp2(x[0]);
    case OP_EXPM1:   return expm1(x[0]);
    case OP_LOG:     return log(x[0]);
    case OP_LOG2:    return log2(x[0]);
    case OP_LOG1P:   return log1p(x[0]);
    case OP_SQRT:    return sqrt(x[0]);
    case OP_RSQRT:   return 1 / sqrt(x[0]);
    case OP_ERF:     return erf(x[0]);
    case OP_ERFC:    return erfc(x[0]);
    case OP_SIN:     return sin(x[0]);
    case OP_COS:     return cos(x[0]);
    case OP_TANH:    return tanh(x[0]);
    case OP_SIGMOID: return 1 / (1 + exp(-x[0]));
    default:         return NAN;
    }
    // clang-format on
}

static bool is_power_of_two(double x) { return fabs(x) == exp2(logb(x)); }

/* The cases in which an approximate form promises the correctly rounded result. */
static bool must_be_exact(const Function *function, const double *x, double exact) {
    for (int i = 0; i < op_table[function->op].arity; i++)
        if (x[i] == 0 || !isfinite(x[i]))
            return true;
    if (exact == 0 || !isfinite(exact))
        return true;
    bool fits = (float)exact == exact;
    switch (function->op) {
    case OP_DIVIDE:
        return is_power_of_two(x[1]) || (function->form == MATH_FAST && fits && fabs(x[0]) >= 0x1p-100);
    case OP_POWER:
        return fits;
    case OP_EXP2:
        return x[0] == rint(x[0]) && exact >= FLT_MIN;
    case OP_LOG2:
        return is_power_of_two(x[0]);
    default:
        return false;
    }
}

static bool same_value(double a, double b) { return isnan(a) ? isnan(b) : a == b && !signbit(a) == !signbit(b); }

/* An infinity stands for every value that would round to it. */
static double distance(double result, double exact) {
    if (isinf(result))
        return fmax(0, 0x1.ffffffp127 - copysign(1, result) * exact);
    return fabs(result - exact);
}

typedef struct Verdict {
    bool right;
    double expected;
    double ulps; // 0 where the result should be exact or is not a normal number
} Verdict;

static Verdict judge(const Function *function, const double *x, double result) {
    OpError bound = op_error(function->op, function->form);
    if (bound.relative == 0) {
        evt_type type = op_table[function->op].rule == RULE_TEST ? EVT_BOOL : function->type;
        double expected = op_evaluate(function->op, type, x);
        return (Verdict){same_value(result, type == EVT_F32 ? expected : expected + 0.0), expected};
    }
    double exact = reference(function->op, x);
    if (must_be_exact(function, x, exact))
        return (Verdict){same_value(result, (float)exact), exact};
    double error = distance(result, exact);
    bool right = error <= bound.relative * fabs(exact) + bound.absolute && !signbit(result) == !signbit(exact);
    return (Verdict){right, exact, fabs(exact) > FLT_MIN && fabs(result) >= FLT_MIN ? error / fabs(exact) * 0x1p23 : 0};
}

/* A loaded kernel, with its memory on both sides. */
typedef struct Bench {
    Scope *scope;
    const Device *device;
    void *kernel;
    Parameters parameters;
    Operands *cases;
    uint32_t *results;
} Bench;

static Bench bench_create(Scope *scope, const Device *device, const char *source, int count) {
    const KernelRecipe recipe = {"evaluate", .threads = THREADS, .cluster = 1, .parameter_bytes = sizeof(Parameters)};
    Parameters parameters = {device->allocate(scope, device, count * sizeof(Operands)),
                             device->allocate(scope, device, count * sizeof(uint32_t)), .count = count};
    return (Bench){scope,
                   device,
                   device->load(scope, device, source, &recipe, 1)[0],
                   parameters,
                   NEW(scope, Operands, count),
                   NEW(scope, uint32_t, count)};
}

static void bench_run(Bench *bench, int function) {
    const Device *device = bench->device;
    Parameters *parameters = &bench->parameters;
    parameters->function = function;
    device->upload(bench->scope, (void *)parameters->cases, bench->cases, parameters->count * sizeof(Operands));
    device->fill(bench->scope, parameters->results, 0x5a, parameters->count * sizeof(uint32_t));
    KernelLaunch launch = {
        bench->kernel, device->processors, THREADS, 1, .parameters = parameters, .parameter_bytes = sizeof *parameters};
    evt_error error;
    cr_assert_eq(device->launch(device, &launch, &error), EVT_OK, "%s", error.message);
    device->download(bench->scope, bench->results, parameters->results, parameters->count * sizeof(uint32_t));
}

/* Fills in the operands, and returns the device's result. */
static double read_case(const Bench *bench, const Function *function, int index, double *x) {
    for (int i = 0; i < op_table[function->op].arity; i++)
        x[i] = number_load(operand_type(function->op, function->type, i), bench->cases[index].bits, i);
    return number_load(op_table[function->op].rule == RULE_TEST ? EVT_I32 : function->type, bench->results, index);
}

/* Returns the worst error in ulps. */
static double check_results(const Bench *bench, const Function *function) {
    double worst = 0;
    int count = bench->parameters.count, wrong = 0, first_wrong = count - 1;
#pragma omp parallel for reduction(max : worst) reduction(+ : wrong) reduction(min : first_wrong)
    for (int index = 0; index < count; index++) {
        double x[MAX_ARITY] = {0}, result = read_case(bench, function, index, x);
        Verdict verdict = judge(function, x, result);
        worst = fmax(worst, verdict.ulps);
        wrong += !verdict.right;
        if (!verdict.right && index < first_wrong)
            first_wrong = index;
    }
    double x[MAX_ARITY] = {0}, result = read_case(bench, function, first_wrong, x);
    cr_expect_eq(wrong, 0, "%s on %s: %d wrong, at worst by %g ulp; the first, on %a, %a, %a, gave %a, not %a",
                 function->name, type_name(function->type), wrong, worst, x[0], x[1], x[2], result,
                 judge(function, x, result).expected);
    return worst;
}

/* (1 + 2^-12)^2 - 1 keeps its last bit only if the product is not rounded. */
static void check_no_contraction(Bench *bench) {
    const float operands[MAX_ARITY] = {1 + 0x1p-12f, 1 + 0x1p-12f, -1};
    memcpy(bench->cases, operands, sizeof operands);
    bench_run(bench, MULTIPLY_THEN_ADD);
    cr_expect_eq(number_load(EVT_F32, bench->results, 0), 0x1p-11);
}

/* Returns a table of the approximate forms' worst errors. */
static const char *check_functions(Scope *scope, const Device *device, int arch, int count) {
    Functions functions = list_functions(scope);
    Bench bench = bench_create(scope, device, kernel_source(scope, functions, arch), count);
    Text table = {scope};
    text_printf(&table, "%s, %d cases each: worst error and bound, in ulp\n", device->name, count);
    for (int index = 0; index < functions.count; index++) {
        const Function *function = &functions.items[index];
        if (index == 0 || function->op != function[-1].op || function->type != function[-1].type)
            operands_fill(function->op, function->type, bench.cases, count);
        bench_run(&bench, index);
        double worst = check_results(&bench, function), bound = op_error(function->op, function->form).relative;
        if (bound > 0)
            text_printf(&table, "%-20s %8.2f %8g\n", function->name, worst, bound * 0x1p23);
    }
    check_no_contraction(&bench);
    return text_string(&table);
}

ScopedTest(functions, keep_their_bounds_on_the_simulator) {
    cr_log_info("%s", check_functions(scope, device_simulator(scope, ARCH_HOPPER, 1), ARCH_HOPPER, SIMULATED_CASES));
}

ScopedTest(functions, keep_their_bounds_on_the_simulator_with_the_oldest_instructions) {
    check_functions(scope, device_simulator(scope, ARCH_OLDEST, 1), ARCH_OLDEST, SIMULATED_CASES);
}

static const Device *gpu_or_skip(void) {
    const Device *device;
    evt_error error;
    if (device_cuda(&device, &error) != EVT_OK)
        cr_skip_test("%s", error.message);
    return device;
}

ScopedTest(functions, keep_their_bounds_on_the_gpu) {
    const Device *device = gpu_or_skip();
    fputs(check_functions(scope, device, device->target.arch, GPU_CASES), stdout);
}

ScopedTest(functions, keep_their_bounds_on_the_gpu_with_the_oldest_instructions) {
    check_functions(scope, gpu_or_skip(), ARCH_OLDEST, SIMULATED_CASES);
}

ScopedTest(functions, compile_for_every_generation_with_no_local_memory) {
    static const int archs[] = {75, 80, 90};
    for (int row = 0; row < COUNT_OF(archs); row++) {
        const char *source = kernel_source(scope, list_functions(scope), archs[row]);
        Compiled cubin = compile_cuda(scope, source, archs[row], CODE_CUBIN);
        KernelResources resources = compiled_resources(&cubin, "evaluate");
        cr_expect(resources.registers > 0 && resources.stack_bytes == 0 && resources.spill_bytes == 0, "sm_%d: %s",
                  archs[row], cubin.log);
    }
}
