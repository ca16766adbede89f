#include "harness/example.h"
#include "harness/scoped.h"

#include <string.h>

typedef struct Fault {
    const char *text, *cause;
    int line, column;
    const char *bindings;
} Fault;

static void expect_faults(const Fault *faults, int count) {
    for (const Fault *fault = faults; fault < faults + count; fault++) {
        evt_error error = example_error(fault->text, fault->bindings);
        cr_expect_eq(error.status, fault->line ? EVT_ERROR_SOURCE : EVT_ERROR_ARGUMENT, "%s\ngave status %d: %s",
                     fault->text, error.status, error.message);
        cr_expect_not_null(strstr(error.message, fault->cause), "%s\ngave %s", fault->text, error.message);
        cr_expect(error.line == fault->line && error.column == fault->column, "%s\ngave %s", fault->text,
                  error.message);
    }
}

Test(diagnostics, bad_syntax) {
    static const Fault faults[] = {
        {"", "the program is empty", 1, 1},
        {"# nothing\n\n'''here'''\n", "the program is empty", 1, 1},
        {"D = accum +", "unexpected end of input", 1, 12},
        {"D = accum +\n    C", "continues only inside brackets", 1, 12},
        {"D = relu(accum\nE = 1", "closing bracket is missing", 2, 1},
        {"D = relu(accum", "this '(' is never closed", 1, 9},
        {"D = accum)", "closes nothing", 1, 10},
        {"D = relu(accum]", "does not match the open '('", 1, 15},
        {"D = 2 accum", "an operator is missing", 1, 7},
        {"D = where(accum + 1 = 0, 1, 2)", "compare with '=='", 1, 21},
        {"D = accum\n  E = D", "unexpected indentation", 2, 3},
        {"def f(accum):\n    x = accum\n  return x", "matches no block", 3, 3},
        {"def f(accum):\nD = accum", "'f' needs an indented body", 1, 5},
        {"D = accum\n'''open", "never closed", 2, 1},
        {"D = accum * 1.0f", "numbers take no suffix", 1, 13},
        {"D = accum * 1__0", "'1__0' is not a number", 1, 13},
        {"D = accum * 1_", "is not a number", 1, 13},
        {"D = accum * 1._5", "is not a number", 1, 13},
        {"D = accum * 0x", "is not a number", 1, 13},
        {"D = accum * 0b12", "is not a number", 1, 13},
        {"D = accum * 1e", "is not a number", 1, 13},
        {"D = accum * 010", "cannot begin with 0", 1, 13},
        {"D = accum $ C", "unexpected character '$'", 1, 11},
        {"D = accum \xE2\x88\x92 C", "U+2212", 1, 11},
        {"D =\xC2\xA0"
         "accum",
         "U+00A0", 1, 4},
        {"\xFF\xFE"
         "D",
         "save the program as UTF-8", 1, 1},
        {"D = \xCE\xB1 * rleu(accum)", "unknown function", 1, 9},
        {"x = 1\r\ny = 2\rD = rleu(accum)", "unknown function", 3, 5},
        {"// scale\nD = accum", "a comment begins with '#'", 1, 1},
        {"relu(accum)", "assign it, as in 'D = ...'", 1, 1},
        {"D[0] = accum", "so it must be bound to a tensor", 1, 1},
        {"D + 1 = accum", "expected a name", 1, 1},
        {"a, b += accum", "expected a name", 1, 1},
        {"D = accum\nreturn", "'return' needs a value", 2, 1},
        {"return accum\nD = 1", "follows a return", 2, 1},
        {"D = sum(dim=0, accum)", "cannot follow a keyword", 1, 16},
        {"def f(x, x): return x", "two parameters called 'x'", 1, 10},
    };
    expect_faults(faults, COUNT_OF(faults));
}

Test(diagnostics, other_python_is_told_what_to_write) {
    static const Fault faults[] = {
        {"if alpha > 0:\n    D = accum", "where(condition, a, b)", 1, 1},
        {"D = accum if accum > 0 else 0", "where(condition, a, b)", 1, 11},
        {"for i in range(3):\n    D = accum", "whole tensors", 1, 1},
        {"D = accum > 0 and C > 0", "(a) & (b)", 1, 15},
        {"D = accum > 0 or C > 0", "(a) | (b)", 1, 15},
        {"D = not accum", "~(a)", 1, 5},
        {"D = 0 < accum < 1", "(a < b) & (b < c)", 1, 15},
        {"D = accum > 0 & C > 0", "cannot be chained", 1, 19},
        {"import torch", "bare name", 1, 1},
        {"D = torch.relu(accum)", "write relu(x)", 1, 10},
        {"@cache\nD = accum", "a def takes no decorator", 1, 1},
        {"D = lambda * accum", "cannot be a name", 1, 5},
        {"D = float(accum)", "cast(x, f32)", 1, 5},
        {"D = cast(accum, 'f16')", "without quotes", 1, 17},
        {"D = max(accum, 0)", "maximum(x, y) to compare two, or max(x, dim=0)", 1, 5},
        {"D = min(accum, C)", "minimum(x, y)", 1, 5},
        {"D = sum(accum, 0)", "as dim=", 1, 5},
        {"D = mean(accum, 0)", "as dim=", 1, 5},
        {"D = sum(accum, axis=0)", "did you mean 'dim'?", 1, 16},
        {"D = sum(accum, keepdims=True)", "did you mean 'keepdim'?", 1, 16},
        {"D = clip(accum, 0, 1)", "did you mean 'clamp'?", 1, 5},
        {"D = accum[[0, 1]]", "cannot index with a list", 1, 10},
        {"D = accum[accum > 0]", "choose by a mask with where(", 1, 10},
    };
    expect_faults(faults, COUNT_OF(faults));
}

Test(diagnostics, bad_names_and_calls) {
    static const Fault faults[] = {
        {"D = relu(accum, C)", "'relu' takes 1 argument, not 2", 1, 5},
        {"D = leaky_relu(accum, 1, 2)", "takes at most 2 arguments, not 3", 1, 5},
        {"D = maximum(accum)", "missing its argument 'y'", 1, 5},
        {"D = relu(accum, x=C)", "is given 'x' twice", 1, 17},
        {"D = rleu(accum)", "unknown function 'rleu'; did you mean 'relu'?", 1, 5},
        {"D = GELU(accum)", "did you mean 'gelu'?", 1, 5},
        {"def softcap(x): return x\nD = sofcap(accum)", "did you mean 'softcap'?", 2, 5},
        {"D = _float(accum)", "unknown function '_float'", 1, 5},
        {"D = _normal_cdf(accum)", "unknown function", 1, 5},
        {"D: f64 = accum", "unknown type 'f64'", 1, 4},
        {"D = relu(acum)", "did you mean 'accum'?", 1, 10},
        {"D = C + 1", "no output depends on accum", 1, 1},
        {"_x = accum\nD = C + size(0, _x)", "no output depends on accum", 2, 1},
        {"_x = accum", "has no output", 1, 1},
        {"def f(x): return f(x)\nD = f(accum)", "recursion is not possible", 1, 18},
        {"def f(x): return g(x)\ndef g(x): return f(x)\nD = f(accum)", "'f' calls itself", 2, 18},
        {"def f(x): y = x\nD = f(accum)", "has no return", 1, 5},
        {"def f(x): return x\ndef f(x): return -x\nD = f(accum)", "defined twice", 2, 5},
        {"accum = accum + 1", "'accum' is reserved", 1, 1},
        {"pi = 3; D = accum", "'pi' is a reserved constant", 1, 1},
        {"C += accum", "would not update the caller's tensor", 1, 3},
        {"def f(accum, C):\n    C *= accum\n    return C", "would not update", 2, 7},

        {"return accum + 1, accum + 2", "'D' is returned twice", 1, 19},
        {"return accum * 2, D", "an expression without a name is called D", 1, 19},
        {"Z = accum; return Z, Z", "'Z' is returned twice", 1, 22},
        {"D = accum + s\ns: f16", "declared before it is used", 2, 1},
        {"s: f16\ns: f32\nD = accum * s", "declared twice", 2, 1},
        {"s: f32[rows]\nD = accum * s", "unknown size 'rows'", 1, 8},
        {"D = accum + A", "'A' can be read only to transform it", 1, 13},
        {"A = A * B; D = accum", "'B' can be read only", 1, 9},
        {"D = accum; A = relu(A)", "only before accum is used", 1, 12},
        {"a, b = chunk(accum, 4)", "cannot unpack 4 values into 2 names", 1, 1},
        {"a, b = accum", "only a tuple can be unpacked", 1, 1},
        {"D = chunk(accum, 2)", "the output 'D' is a tuple", 1, 1},
        {"D = chunk(accum, 2) + 1", "not a tuple", 1, 21},
    };
    expect_faults(faults, COUNT_OF(faults));
}

Test(diagnostics, bad_shapes_and_types) {
    static const Fault faults[] = {
        {"D = accum + bias", "the shapes (4, 8) and (3,) do not broadcast", 1, 11, "bias=f16[3]"},
        {"D = 1 + clamp(accum, C, 1)", "(4, 8) and (8, 4)", 1, 9, "C=f16[8,4]"},
        {"D = 1 + softmax(accum, dim=2)", "dimension 2 is out of range", 1, 9},
        {"D = accum & 1", "takes integers and bools", 1, 11},
        {"D = accum + (1 << 2.0)", "takes integers", 1, 16},
        {"D = accum + (index(0) & 0xFFFFFFFF)", "4294967295 does not fit i32", 1, 23},
        {"D = sum(accum, dim=(1, -1))", "dimension 1 twice", 1, 5},
        {"D = sum(accum, dim=axis)", "known only at launch", 1, 5},
        {"D = sum(accum, keepdim=2.0)", "True or False", 1, 5},
        {"D = max(accum[:0], dim=0)", "'max' of nothing", 1, 5},
        {"D = argmin(accum[:, 8:])", "'argmin' of nothing", 1, 5},
        {"D = reshape(accum, (5, -1))", "cannot reshape (4, 8) to (5, -1)", 1, 5},
        {"D = reshape(accum, (3, 11))", "cannot reshape", 1, 5},
        {"D = reshape(accum, (-1, -1))", "may hold one -1", 1, 5},
        {"D = reshape(accum, (m, n))", "sizes are written size(dim)", 1, 5},
        {"D = reshape(accum, (-1, size(1) / 2))", "divide with //", 1, 5},
        {"D = reshape(accum, (1, 1, 1, 1, 1, 1, 1, 4, 8))", "the limit is 8", 1, 5},
        {"D = broadcast_to(accum, (1000000000, 1000000000, 4, 8))", "2^48", 1, 5},
        {"D = permute(accum, (0, 0))", "twice", 1, 5},
        {"D = permute(accum, (0, 2, 1))", "needs 2 indices", 1, 5},
        {"D = transpose(accum[0])", "at least two dimensions", 1, 5},
        {"D = accum[4]", "index 4 is out of range", 1, 10},
        {"D = accum[:, -9]", "index -9 is out of range", 1, 10},
        {"D = accum[:0][-1]", "index -1 is out of range", 1, 14},
        {"D = accum[0, 0, 0]", "too many indices", 1, 10},
        {"D = accum[..., ...]", "only one '...'", 1, 10},
        {"D = accum[::0]", "cannot be 0", 1, 10},
        {"D = concat((accum, accum[:2]), dim=1)", "(4, 8) and (2, 8)", 1, 5},
        {"D = concat(accum, accum)", "takes a tuple", 1, 5},
        {"D = stack((accum, accum[0]))", "equal shapes", 1, 5},
        {"a, b, c = chunk(accum, 3)", "into 3 equal parts", 1, 11},
        {"a, b = deinterleave(accum[:, :7])", "into 2 equal parts", 1, 8},
        {"D: f32[n, m] = accum", "declared with the shape (8, 4)", 1, 1},
        {"S: f32[n]\nS = sum(accum, dim=1)", "its value has the shape (4,)", 2, 1},
        {"s: f32[l]\nD = accum * s", "neither A nor B has a batch", 1, 8},
        {"s: f32[m - n]\nD = accum * s", "negative extent", 1, 10},
        {"D = accum * random(seed)", "must be i32 or i64, not f32", 1, 20, "seed=f32[]"},
        {"D = accum * random(0.5)", "must be an integer", 1, 13},
        {"D = accum * random(index(0))", "one element", 1, 13},
        {"D = accum", "A is f16 and B is bf16", 1, 5, "B=bf16[3,8]"},
        {"D = accum", "cannot be bf16", 1, 5, "accum:bf16"},
        {"D = accum", "accum is i32", 1, 5, "A=i8[4,3] B=i8[3,8] accum:f16"},
        {"A = A * S; D = accum", "must keep its shape (4, 3)", 1, 1, "S=f16[2,1,1]"},
        {"A = A / sum(A); D = accum", "only element by element", 1, 9},
        {"B = B[::-1]; D = accum", "only element by element", 1, 6},
    };
    expect_faults(faults, COUNT_OF(faults));
}

Test(diagnostics, bad_indices_products_and_stores) {
    static const Fault faults[] = {
        {"D = accum[ids]", "'ids' is f32; bind integers, or declare it, as in 'ids: i32[m]'", 1, 10},
        {"D = accum[ids]", "must be an integer, but 'ids' is f16", 1, 10, "ids=f16[3]"},
        {"half = index(0) / 2; D = accum[half]", "'half' is f32; divide with //, or convert it with cast(half", 1, 31},
        {"D = accum[accum > 0]", "is bool; choose by a mask with where(", 1, 10},
        {"D = take_along_axis(accum, C, 0)", "'C' is f16", 1, 5},
        {"D = add_along_axis(accum, C, 4)", "'C' is f16", 1, 5},
        {"D = accum[[0, 1]]", "give the places as an input", 1, 10},
        {"D = accum[i, j]", "only one tensor; index twice, as in x[rows][:, columns]", 1, 10, "i=i32[2] j=i32[2]"},
        {"K[i, j] = accum[0, 0]", "only one tensor", 1, 1, "i=i32[2] j=i32[2] K=f16[4,4]"},
        {"D = take_along_axis(accum, argmax(accum, dim=1), 1)", "add one with ids[..., None]", 1, 5},
        {"D = add_along_axis(accum, index(0), -1)", "the size -1 is negative", 1, 5},
        {"v, i = topk(accum, 9)", "cannot take 9 elements along dimension 1", 1, 8},
        {"v, i = topk(accum, k=2)", "did you mean 'count'?", 1, 20},
        {"D = topk(accum, 2)", "is a tuple; unpack it", 1, 1},
        {"D = repeat(accum, -1, 0)", "-1 times", 1, 5},
        {"accum = A @ B; accum += 1; D = accum", "'accum' is assigned a second time, but it is the product; assign to",
         1, 16},
        {"accum = A @ B + 1; D = accum", "'accum' is reserved for the product, as in", 1, 1},
        {"accum = A @ B; accum = A @ B", "this is a second; join the operands, as in concat(", 1, 26},
        {"D = matmul(A @ B, W)", "this is a second", 1, 5},
        {"D = accum + A @ B", "accum was read before this", 1, 15},
        {"D = relu(A) @ B", "f32 and f16, but they must have one type", 1, 13},
        {"s: f32[m]; D = cast(A * s, f16) @ B", "'s' has the size of dimension 0", 1, 25, "A=f16[3,3] s=f32[3]"},
        {"s: f32[k]; B = B * exp(s); D = A @ B", "write s[:, None]", 1, 24, "B=f16[3,3] s=f32[3]"},
        {"D = B @ A", "cannot multiply the shapes (3, 8) and (4, 3)", 1, 7},
        {"D = A @ W", "the product reads 'W', so its shape cannot come from accum's; give its tensor", 1, 9},
        {"D = A[index(0)] @ B", "name a tensor, as in index(0, A)", 1, 7},
        {"D = A @ concat((B, Up), dim=1)", "(3, 8) and (4, 8) along dimension 1, those of 'B' and 'Up'; make their", 1,
         9, "Up=f16[4,8]"},
        {"D = concat((A, U), -1) @ concat((B, V))",
         "columns are 3 of 'A' + 2 of 'U', but the second's rows are 3 of 'B' + 1 of 'V'; join", 1, 24,
         "U=f16[4,2] V=f16[1,8]"},
        {"D = A @ concat((B, Up))", "as in A @ concat((B, Up), dim=-1)", 1, 7, "Up=f16[3,8]"},
        {"Cache[0] = accum",
         "'Cache' is written only in part, so it must be bound to a tensor by that name, or declared", 1, 1},
        {"K[0] = accum", "this part of 'K' has the shape (8,), and cannot take a value of the shape (4, 8)", 1, 1,
         "K=f16[2,8]"},
        {"K[2] = accum[0]", "index 2 is out of range", 1, 1, "K=f16[2,8]"},
        {"K[:] = accum; D = K", "'K' is written in part, so it cannot be read", 1, 19},
        {"K[:] += accum", "write 'D = C + add_along_axis(", 1, 1},
        {"K[0][s] = accum", "join them, as in 'Cache[0, slots] = x'", 1, 1},
        {"K[0], V[0] = chunk(accum, 2)", "a statement of its own", 1, 1},
        {"D = accum; D[0] = 1", "cannot assign to part of 'D', which the program computes", 1, 12},
        {"A[0] = 1; D = accum", "cannot assign to part of 'A'", 1, 1},
        {"def f(x):\n K[0] = x\n return x\nD = f(accum)", "a helper cannot assign to part", 2, 2},
        {"K: f16[5, n]; K[:4] = accum", "'K' is declared with the shape (5, 8), but its tensor",
         .bindings = "K=f16[4,8]"},
    };
    expect_faults(faults, COUNT_OF(faults));
}

Test(diagnostics, bad_bindings) {
    static const Fault faults[] = {
        {"D = accum * alpha", "'alhpa' is neither an input nor an output; did you mean 'alpha'?",
         .bindings = "alhpa=f32[]"},
        {"D = accum + C", "did you mean 'C'?", .bindings = "c:f32"},
        {"Z = accum; D = Z", "'Z' is neither", .bindings = "Z=f16[4,8]"},
        {"D = accum", "'accum' is neither", .bindings = "accum=f32[4,8]"},
        {"C: bf16; D = accum + C", "'C' is declared bf16, but its tensor is f16", .bindings = "C=f16[4,8]"},
        {"D = accum + C", "'C' is asked for as f32", .bindings = "C=f16[4,8] C:f32"},
        {"s: i32; D = accum * s", "'s' is declared i32", .bindings = "s=f32[]"},
        {"D: f32 = accum", "'D' is declared f32", .bindings = "D=f16[4,8]"},
        {"D = accum", "'A' is asked for as bf16", .bindings = "dtype:bf16"},
        {"s: f32[m, 1]; D = accum * s", "shape (4, 1), but its tensor has the shape (4,)", .bindings = "s=f32[4]"},
        {"A: f16[k, m]; D = accum", "'A' is declared with the shape (3, 4)"},
        {"D = accum", "shape (4, 8), but its tensor has the shape (8, 4)", .bindings = "D=f16[8,4]"},
        {"D = accum", "A of shape (4, 3) by B of shape (5, 8)", .bindings = "B=f16[5,8]"},
        {"D = accum", "batch sizes differ", .bindings = "A=f16[2,4,3] B=f16[3,3,8]"},
        {"D = accum", "at least one dimension", .bindings = "A=f16[]"},
    };
    expect_faults(faults, COUNT_OF(faults));
}

Test(diagnostics, the_line_is_shown_with_a_caret) {
    cr_expect_str_eq(example_error("\tx = 1\n\tD = relu(accum, C)\n", NULL).message,
                     "test.evt:2:6: error: 'relu' takes 1 argument, not 2\n"
                     "\tD = relu(accum, C)\n"
                     "\t    ^~~~");
    cr_expect_str_eq(example_error("D = accum *", NULL).message, "test.evt:1:12: error: unexpected end of input\n"
                                                                 "D = accum *\n"
                                                                 "           ^");
    cr_expect_not_null(strstr(example_error("D = f(accum) # \x1b[2J \xFF", NULL).message, "# ?[2J ?\n"));
}

ScopedTest(diagnostics, a_long_line_is_shown_through_a_window) {
    evt_error error = example_error(scope_printf(scope, "D = %5000s rleu(accum) %5000s", "1 +", "+ 1"), NULL);
    cr_expect_eq(error.column, 5006);
    const char *line = strchr(error.message, '\n') + 1, *marks = strchr(line, '\n') + 1;
    cr_expect_leq(marks - line, 130);
    cr_expect_eq(strstr(line, "rleu") - line, strstr(marks, "^~~~") - marks, "%s", error.message);
}
