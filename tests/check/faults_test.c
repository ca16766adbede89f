/* No blind spot: default settings catch each planted fault, and pass the same program without it. */
#include "check/impostor.h"
#include "harness/scoped.h"

#include <math.h>
#include <string.h>

static void skip_last_element(const Launch *launch) {
    for (int64_t at = 0; at + 1 < tensor_count(launch->output); at++)
        set_element(launch->output, at, element_at(launch->results, at));
}

static void store_rounded_by(const Launch *launch, double (*to_integer)(double)) {
    int fraction_bits = type_table[launch->output->type].fraction_bits;
    for (int64_t at = 0; at < tensor_count(launch->output); at++) {
        double value = element_at(launch->results, at);
        int shift = isnormal(value) ? fraction_bits - ilogb(value) : 0;
        set_element(launch->output, at, ldexp(to_integer(ldexp(value, shift)), -shift));
    }
}

static void truncate_results(const Launch *launch) { store_rounded_by(launch, trunc); }
static void round_ties_away(const Launch *launch) { store_rounded_by(launch, round); }

static void store_and_zero(const Launch *launch, void *base, int64_t byte) {
    store_results(launch);
    ((unsigned char *)base)[byte] = 0;
}

static void write_past_the_end(const Launch *launch) {
    store_and_zero(launch, launch->output->data, tensor_bytes(launch->output).end);
}
static void write_before_the_start(const Launch *launch) { store_and_zero(launch, launch->output->data, -1); }
static void write_in_the_padding(const Launch *launch) {
    store_and_zero(launch, launch->output->data, 2 * launch->output->shape[1]);
}
static void write_before_the_workspace(const Launch *launch) { store_and_zero(launch, launch->workspace, -8); }
static void change_an_input(const Launch *launch) { store_and_zero(launch, launch->inputs[ARGUMENT_B].data, 1); }

static void read_the_output_first(const Launch *launch) {
    for (int64_t at = 0; at < tensor_count(launch->output); at++)
        set_element(launch->output, at, element_at(launch->results, at) + 0 * element_at(launch->output, at));
}

static void read_past_an_input(const Launch *launch) {
    const evt_tensor *a = &launch->inputs[ARGUMENT_A];
    store_results(launch);
    set_element(launch->output, 0, element_at(launch->results, 0) + 0 * number_load(a->type, a->data, tensor_count(a)));
}

static void keep_a_running_total(const Launch *launch) {
    static double total;
    total = (launch->number ? total : 0) + element_at(launch->results, 0);
    store_results(launch);
    set_element(launch->output, 0, total);
}

static void store_true_as_all_ones(const Launch *launch) {
    for (int64_t at = 0; at < tensor_count(launch->output); at++)
        ((unsigned char *)launch->output->data)[tensor_offset(launch->output, at)] =
            element_at(launch->results, at) != 0 ? 0xff : 0;
}

#define RESIDUAL "D = relu(accum + alpha) + C"
#define LOOKUP "p: i64[m]; T: f32[90, n]; D = accum * "
#define STORE "s: i64[m]; K: f16[90, n]; "
#define GATHERED "r: i32[m]; D = "

// clang-format off
static const struct Fault {
    const char *name;
    Impostor impostor;
    const char *report; // by default, that elements are wrong
} faults[] = {
    {"a dropped k-step", {RESIDUAL, "A = where(index(1, A) < 32, A, 0.0); " RESIDUAL}},
    {"one product dropped from a long k", {"D = accum", "A = where(index(1, A) == 2777, 0.0, A); D = accum", EVT_BF16, {16, 16, 16384}}},
    {"one product dropped in fp8", {"D = accum", "A = where(index(1, A) == 2777, 0.0, A); D = accum", EVT_E4M3, {16, 16, 16384}}},
    {"one skipped edge element", {RESIDUAL, .store = skip_last_element}, "never to have been written"},
    {"bias on the wrong axis", {"D = accum + bias", "D = accum + bias[:, None]"}},
    {"a transposed input", {"D = accum + C", "D = accum + transpose(C)"}},
    {"batch 0's input for every batch", {"D = accum + C", "D = accum + C[0]", .size = {9, 9, 9, 2, 2}}},
    {"swapped scalars", {"D = alpha * accum + beta * C", "D = beta * accum + alpha * C"}},
    {"an ignored scalar", {"D = alpha * accum", "D = accum"}},
    {"a scalar passed through f16", {"D: f32 = alpha * accum", "D: f32 = cast(alpha, f16) * accum"}},
    {"an f32 input passed through f16", {"bias: f32[n]; D: f32 = accum + bias", "bias: f32[n]; D: f32 = accum + cast(bias, f16)"}},
    {"tanh for erf GELU", {"D = gelu(accum)", "D = gelu_tanh(accum)", EVT_BF16}},
    {"a coarse function for an f32 output", {"D: f32 = tanh(accum)", "D: f32 = tanh(accum) * 1.00001"}},
    {"truncation for rounding", {"D = accum", "D: f32 = accum", EVT_BF16, .store = truncate_results}},
    {"ties rounded away from zero", {"D = accum", "D: f32 = accum", .store = round_ties_away}},
    {"accum passed through f16", {RESIDUAL, "D = relu(cast(accum, f16) + alpha) + C"}},
    {"a written cast left out", {"Z: bf16 = accum; D: f32 = Z * 2", "D: f32 = accum * 2"}},
    {"a multiply and an add contracted", {"D: f32 = accum * alpha + C", "D: f32 = multiply_add(accum, alpha, C)"}},
    {"tf32 for an f32 A", {"D = accum", "A: f32 = cast(A, tf32); D = accum", EVT_F32, {16, 16, 4096}}},
    {"tf32 for an f32 B", {"D = accum", "B: f32 = cast(B, tf32); D = accum", EVT_F32, {16, 16, 4096}}},
    {"integer sums passed through f32", {"D: i32 = accum", "D: i32 = accum * 1.0", EVT_I8, {8, 8, 8192}}},
    {"a NaN swallowed", {"D = relu(accum)", "D = where(accum > 0, accum, 0.0)"}},
    {"a NaN swallowed by a maximum", {"X = max(accum, dim=1)", "X = max(where(isnan(accum), -inf, accum), dim=1)"}},
    {"denormals flushed", {"D = accum", "D = where(abs(accum) < 6.1e-5, 0.0, accum)"}},
    {"f16 that saturates", {"D = accum", "D = clamp(accum, -65504, 65504)"}},
    {"fp8 that does not saturate", {"D: e4m3 = accum", "D: e4m3 = where(abs(accum) > 464, nan, accum)"}},
    {"i8 that wraps", {"D: i8 = accum", "D: i8 = (cast(accum, i32) + 128) % 256 - 128"}},
    {"division that does not floor", {"D = accum // 3", "D: i32 = sign(accum) * (abs(accum) // 3)", EVT_I8}},
    {">= for >", {"D = where(accum > 0, C, 0.0)", "D = where(accum >= 0, C, 0.0)"}},
    {"a blend where one branch is due", {"D: f32 = where(accum * 0.1 * 10 >= accum, 1.0, 3.0)", "D: f32 = where(isnan(accum), 3.0, 2.0)"}},
    {"a tile's padding in a maximum", {"X = max(accum, dim=1)", "X = maximum(max(accum, dim=1), 0.0)"}},
    {"a tile's padding in a column's maximum", {"X = max(accum, dim=0)", "X = maximum(max(accum, dim=0), 0.0)"}},
    {"a tile's padding in a sum", {"S = sum(exp(accum), dim=1)", "S = sum(exp(accum), dim=1) + 1"}},
    {"one column left out of a long sum", {"S = sum(accum, dim=1)", "S = sum(accum[:, 1:], dim=1)", .size = {4, 20000, 8}}},
    {"a sum kept in f16", {"S = sum(accum, dim=1)", "S: f32 = cast(sum(accum, dim=1), f16)"}},
    {"the last of equal maxima", {"I = argmax(accum, dim=1)", "I = size(1) - 1 - argmax(accum[:, ::-1], dim=1)"}},
    {"a logsumexp that overflows", {"L = logsumexp(accum, dim=1)", "L = log(sum(exp(accum), dim=1))"}},
    {"a class target off by one", {"t: i32[m, 1]; S = sum(where(index(1) == t, accum, 0.0), dim=1)", "t: i32[m, 1]; S = sum(where(index(1) == t + 1, accum, 0.0), dim=1)", .size = {4, 5000, 8}}},
    {"a seed cut to 16 bits", {"D = accum + random(seed)", "seed: i32; D = accum + random(seed & 65535)"}},
    {"a lookup one row off", {LOOKUP "T[p]", LOOKUP "T[(p + 1) % 90]"}},
    {"an index that is clamped", {LOOKUP "T[p]", LOOKUP "T[clamp(p, 0, 89)]"}},
    {"a negative index that wraps", {LOOKUP "T[p]", LOOKUP "T[where(p < 0, p + 90, p)]"}},
    {"an index cut to 32 bits", {LOOKUP "T[p]", LOOKUP "T[p << 32 >> 32]"}},
    {"zero for a missing element", {LOOKUP "T[p]", LOOKUP "where(isnan(T[p]), 0.0, T[p])"}},
    {"a target's neighbour", {"t: i32[m, 1]; D = take_along_axis(accum, t, 1)", "t: i32[m, 1]; D = take_along_axis(accum, t ^ 1, 1)"}},
    {"a table read one place off", {"T: f32[16]; D = T[cast(accum * 2 + 8, i32)]", "T: f32[16]; D = T[cast(floor(accum * 2 + 8), i32)]"}},
    {"one term of a scatter lost", {"t: i32[m, 1]; D = add_along_axis(accum, t, 7, 0)", "t: i32[m, 1]; D = add_along_axis(accum[1:], t[1:], 7, 0)"}},
    {"a store of padding into row 0", {STORE "K[s] = accum", STORE "K[maximum(s, 0)] = accum"}},
    {"a slot cut to 32 bits", {STORE "K[s] = accum", STORE "K[s << 32 >> 32] = accum"}},
    {"the last slot dropped", {STORE "K[s] = accum", STORE "K[s[:-1]] = accum[:-1]"}},
    {"a cache that is cleared first", {STORE "K[s] = accum", STORE "K[:] = 0; K[s] = accum"}},
    {"stores out of order", {STORE "K[s] = accum; K[:9] = 1", STORE "K[:9] = 1; K[s] = accum"}},
    {"repeated slots that add up", {STORE "K[s] = accum", STORE "K[s] = add_along_axis(accum, s[:, None], 90, 0)[s]"}},
    {"the last of equals first", {"D = topk(accum, 4)[1]", "D = size(1) - 1 - topk(accum[:, ::-1], 4)[1]"}},
    {"the greatest in rising order", {"D = topk(accum, 4)[0]", "D = topk(accum, 4)[0][:, ::-1]"}},
    {"NaN as the least", {"D = topk(accum, 4)[0]", "D = topk(where(isnan(accum), -inf, accum), 4)[0]"}},
    {"a tile's padding among the greatest", {"D = topk(accum, 30)[0]", "D = topk(concat((accum, 0 * index(1)), 1), 30)[0]"}},
    {"scores ranked in bf16", {"D = topk(softmax(accum), 8)[1]", "D = topk(cast(softmax(accum), bf16), 8)[1]"}},
    {"a norm without its eps", {"D: f32 = rms_norm(accum, eps=1e-3)", "D: f32 = rms_norm(accum, eps=0)"}},
    {"a norm that leaves out a column", {"D = rms_norm(accum)", "D = accum * rsqrt(sum(square(accum[:, 1:]), dim=1, keepdim=True) / size(1) + 1e-6)", .size = {4, 3000, 8}}},
    {"a variance without its correction", {"D = var(accum, 1)", "D = var(accum, 1, correction=0)"}},
    {"rows that are not gathered", {GATHERED "A[r] @ B", GATHERED "A[index(0, r)] @ B"}},
    {"a missing row read as row 0", {GATHERED "A[r] @ B", GATHERED "A[where((r < 0) | (r >= 50), 0, r)] @ B"}},
    {"two weights exchanged", {"U: f16[45, 50]; D = A @ concat((B, U), 1)", "U: f16[45, 50]; D = A @ concat((U, B), 1)"}},
    {"the last step of a second product dropped", {"U: f16[50, 8]; V: f16[8, 50]; D = concat((A, U), 1) @ concat((B, V))", "U: f16[50, 8]; V: f16[8, 50]; D = concat((A, U[:, :7]), 1) @ concat((B, V[:7]))"}},
    {"true stored as 255", {"D = accum > 0", .store = store_true_as_all_ones}},
    {"an output that needs clearing", {RESIDUAL, .store = read_the_output_first}},
    {"a read past an input, times zero", {RESIDUAL, .store = read_past_an_input}},
    {"state kept from the launch before", {"S = sum(accum * accum, dim=0)", .store = keep_a_running_total}},
    {"a write past the end", {RESIDUAL, .store = write_past_the_end}, "byte 1 past its end"},
    {"a write before the start", {RESIDUAL, .store = write_before_the_start}, "byte 1 before its start"},
    {"a write between rows", {RESIDUAL, .store = write_in_the_padding}, "D: the kernels changed 1 byte outside its elements. The first is at byte offset 100"},
    {"a write outside the workspace", {RESIDUAL, .store = write_before_the_workspace}, "the workspace: the kernels changed"},
    {"a changed input", {RESIDUAL, .store = change_an_input}, "B: the kernels changed"},
};
// clang-format on

static CheckResult check_impostor(Scope *scope, const Impostor *impostor, uint64_t seed) {
    CheckRequest request = impostor_request(scope, impostor);
    request.seed = seed;
    return check_run(scope, &request);
}

static void plant(Scope *scope, void *context) {
    const struct Fault *fault = context;
    Impostor honest = {fault->impostor.text, .type = fault->impostor.type, .size = fault->impostor.size};
    CheckResult control = check_impostor(scope, &honest, 0);
    cr_expect(control.ok, "%s: a false alarm without it: %s", fault->name, control.failure);
    for (uint64_t seed = 0; seed < 2; seed++) {
        CheckResult result = check_impostor(scope, &fault->impostor, seed);
        cr_expect_not(result.ok, "%s was missed with seed %d:\n%s", fault->name, (int)seed, result.summary);
        if (!result.ok)
            cr_expect_not_null(strstr(result.failure, fault->report ? fault->report : " wrong\n"), "%s: %s",
                               fault->name, result.failure);
    }
}

Test(faults, in_results_are_all_caught) {
    for (int row = 0; row < COUNT_OF(faults); row++)
        run_scoped(plant, (void *)&faults[row]);
}

static void check_usual_program(Scope *scope, void *text) {
    CheckResult result = check_impostor(scope, &(Impostor){text, .size = {70, 256, 64}}, 0);
    cr_expect(result.ok && !result.weakness, "%s: %s", (char *)text, result.ok ? result.weakness : result.failure);
}

Test(faults, are_not_hidden_by_the_data_of_usual_programs) {
    static const char *const texts[] = {
        "w: f32[n]; D = layer_norm(accum, w, bias)",
        "w: f16[n]; D = rms_norm(cast(accum + C, f16), w)",
        "p: i64[m]; Cos: f32[4096, n]; D = accum * Cos[p]",
        "t: i64[m]; L = logsumexp(accum, dim=-1) - take_along_axis(accum, t[:, None], -1)[:, 0]",
        "s: i64[m]; K: bf16[100, n]; K[s] = accum",
        "s: i64[m]; K: e4m3[2, 2000, 2, 64]; K[1, s] = reshape(chunk(accum, 2)[1], (-1, 2, 64))",
        "s: i32[m]; K: f16[200, 16, n // 16]; K[s // 16 * 16 + s % 16] = reshape(accum, (-1, 16, 16))",
        "_, E = topk(softmax(accum), 8)",
        "w, _ = topk(softmax(accum), 8); W = w / sum(w, dim=-1, keepdim=True)",
        "s = sigmoid(accum); W = take_along_axis(s, topk(s + bias, 8)[1], -1)",
        "_, E = topk(accum, 50)",
        "w, e = topk(accum, 2); D = add_along_axis(softmax(w), e, size(1))",
        "ids: i32[m]; D = add_along_axis(accum, ids[:, None], 20, dim=0)",
        "T: f32[16]; D = T[clamp(cast(accum * 2 + 8, i32), 0, 15)]",
        "r: i32[200]; D = gelu(A[r] @ B)",
        "Up: f16[64, 256]; g, u = chunk(A @ concat((B, Up), dim=-1), 2); D = silu(g) * u",
        "U: f16[70, 16]; V: f16[16, 256]; D = gelu(concat((A, U), dim=-1) @ concat((B, V), dim=0))",
        "S: f16[2, 256]; D = tanh(A @ cast(B * repeat(S, 32, dim=0), f16))",
    };
    for (int row = 0; row < COUNT_OF(texts); row++)
        run_scoped(check_usual_program, (void *)texts[row]);
}
