#include "harness/example.h"
#include "harness/scoped.h"
#include "ir/print.h"

#include <string.h>

typedef struct Case {
    const char *text, *signature, *bindings;
} Case;

static void expect_signatures(Scope *scope, const Case *cases, int count) {
    for (const Case *row = cases; row < cases + count; row++) {
        const char *signature = example_signature(scope, example_build(scope, row->text, row->bindings));
        cr_expect_str_eq(signature, row->signature, "%s\ngave %s", row->text, signature);
    }
}

ScopedTest(signature, which_names_are_inputs_and_outputs) {
    static const Case cases[] = {
        {"D = relu(accum + alpha) + C", "alpha=f32 C=f16(4, 8) -> D=f16(4, 8)"},
        {"E = accum + 1; D = accum; F = D * 2; _G = F", "-> D=f16(4, 8) E=f16(4, 8)"},
        {"x = accum; y = accum; x = x + 1", "-> y=f16(4, 8) x=f16(4, 8)"},
        {"Z = accum; unused = Z; return Z, Z + 1,", "-> Z=f16(4, 8) D=f16(4, 8)"},
        {"return accum", "-> D=f16(4, 8)"},
        {"return D, accum", "D=f16(4, 8) -> D.out=f16(4, 8) accum.out=f16(4, 8)"},
        {"return accum, D", "D=f16(4, 8) -> accum.out=f16(4, 8) D.out=f16(4, 8)"},
        {"def f(): return C\ndef g(accum):\n  C = accum\n  return C, f()",
         "C=f16(4, 8) -> C.out=f16(4, 8) D=f16(4, 8)"},
        {"D = E = accum", "-> D=f16(4, 8) E=f16(4, 8)"},
        {"(a, b), c = chunk(accum, 2), accum", "-> a=f16(4, 4) b=f16(4, 4) c=f16(4, 8)"},
        {"C = C * 2; D = accum + C", "C=f16(4, 8) -> D=f16(4, 8)"},
        {"D = accum * cos + mean + f16 + m", "cos=f32 mean=f32 f16=f32 m=f32 -> D=f16(4, 8)"},
        {"spare: f32[n]; D = accum", "-> D=f16(4, 8)"},
        {"def f(x): return x * gain\nD = f(accum)", "gain=f32 -> D=f16(4, 8)"},
        {"def f(accum): return accum\nD = f(accum)", "-> D=f16(4, 8)"},
        {"def f(x): return -x\ndef g(beta, accum, C): D = f(accum)", "beta=f32 C=f16(4, 8) -> D=f16(4, 8)"},
        {"s: i8[n]\ngain = 2\ndef g(accum, s): return accum * s * gain", "s=i8(8,) -> D=f16(4, 8)"},
        {"def g(accum, s, t):\n  s: i8[n]\n  return accum * s * t", "s=i8(8,) t=f32 -> D=f16(4, 8)"},
        {"def g(accum, A, s: f32[k]):\n  A = A * s\n  return accum", "s=f32(3,) -> D=f16(4, 8)"},
        {"A, B = relu(A), B * s; D = accum", "s=f32 -> D=f16(4, 8)"},
    };
    expect_signatures(scope, cases, COUNT_OF(cases));
}

ScopedTest(signature, types_and_shapes_of_inputs) {
    static const Case cases[] = {
        {"D = accum + bias + Z + z", "bias=f16(8,) Z=f16(4, 8) z=f32 -> D=f16(4, 8)"},
        {"bias: bf16; Z: i8; z: f16; D = accum + bias + Z + z", "bias=bf16(8,) Z=i8(4, 8) z=f16 -> D=f16(4, 8)"},
        {"S: f32[()]; D = accum * S", "S=f32 -> D=f16(4, 8)"},
        {"s: u8[m, n // 2]; D = accum[:, ::2] * s", "s=u8(4, 4) -> D=f16(4, 4)"},
        {"h = 2; s: f32[size(-1) * h - k - 5]; D = accum * s", "s=f32(8,) -> D=f16(4, 8)"},
        {"s: f32[l, 1, 1]; D = accum * s", "s=f32(2, 1, 1) -> D=f16(2, 4, 8)", "B=f16[2,3,8]"},
        {"D = accum + C", "C=f16(2, 4, 8) -> D=f16(2, 4, 8)", "A=f16[2,4,3]"},
        {"D = accum + bias", "bias=i8(8,) -> D=f16(4, 8)", "bias:i8"},
        {"s: bf16; D = accum + s", "s=bf16 -> D=f16(4, 8)", "s:i8"},
        {"D = accum + s", "s=bf16(5, 4, 1) -> D=f16(5, 4, 8)", "s=bf16[5,4,1]"},
        {"D = accum + s", "s=f32(1,) -> D=f16(4, 8)", "s=f32[1]"},
        {"s: f32[m, 1]; D = accum[0] + s", "s=f32 -> D=f16(4, 8)", "s=f32[]"},
        {"s: f32[m]; D = accum + s[:, None]", "s=f32(1, 1) -> D=f16(4, 8)", "s=f32[1,1]"},
        {"s: tf32; D = accum + s", "s=tf32(8,) -> D=f16(4, 8)", "s=f32[8]"},
        {"D = accum * random(seed + step) * p", "seed=i32 step=i32 p=f32 -> D=f16(4, 8)"},
        {"def drop(x, s): return x * random(s)\nD = drop(accum, SEED)", "SEED=i32 -> D=f16(4, 8)"},
        {"D = accum * random(cast(t, i32))", "t=f32 -> D=f16(4, 8)"},
    };
    expect_signatures(scope, cases, COUNT_OF(cases));
}

ScopedTest(signature, types_of_outputs) {
    static const Case cases[] = {
        {"D: bf16 = accum", "-> D=bf16(4, 8)", "D:f32"},
        {"D: i8[m, n]; D = accum", "-> D=i8(4, 8)"},
        {"D: f32 = accum; D += 1", "-> D=f32(4, 8)"},
        {"D: u8; return accum + 1", "-> D=u8(4, 8)"},
        {"D = cast(accum, e4m3)", "-> D=e4m3(4, 8)"},
        {"def q(x): return cast(x, i4)\nD = q(accum)", "-> D=i4(4, 8)"},
        {"D = cast(accum, bf16) + 1; Z: bf16 = accum; E = Z", "-> D=f16(4, 8) E=f16(4, 8)"},
        {"D = accum; E = accum", "-> D=bf16(4, 8) E=i8(4, 8)", "D:bf16 E=i8[4,8]"},
        {"D = accum > 0; E = D & True; F = D + D; G = D & 1", "-> D=bool(4, 8) E=bool(4, 8) F=i32(4, 8) G=i32(4, 8)"},
        {"D = transpose(cast(accum, i8))", "-> D=i32(8, 4)"},
        {"S = sqrt(sum(accum, dim=1)); T = mean(accum) * C", "C=f16(4, 8) -> S=f32(4,) T=f32(4, 8)"},
        {"D = softmax(accum); E = C * 2", "C=f16(4, 8) -> D=f16(4, 8) E=f16(4, 8)"},
        {"i = argmax(accum, dim=[0], keepdim=True)", "-> i=i32(1, 8)"},
        {"S = sum(accum, dim=0)", "-> S=f32(8,)", "A=f16[0,3]"},
        {"D = softmax(accum)", "-> D=f16(4, 0)", "B=f16[3,0]"},
        {"D = clamp(relu(accum) // 2, 0, 9); E = accum / 1; F = accum ** 1", "-> D=i32(4, 8) E=f32(4, 8) F=f32(4, 8)",
         "A=i8[4,3] B=u8[3,8]"},
    };
    expect_signatures(scope, cases, COUNT_OF(cases));
}

ScopedTest(signature, the_default_type) {
    static const Case cases[] = {
        {"D = accum + C", "C=bf16(4, 8) -> D=bf16(4, 8)", "A=e4m3[4,3] B=e5m2[3,8]"},
        {"D = accum + C", "C=f32(4, 8) -> D=f32(4, 8)", "A=f32[4,3] B=f32[3,8] dtype:tf32"},
        {"D = accum + C", "C=f32(4, 8) -> D=f32(4, 8)", "A=i4[4,3] B=i4[3,8]"},
        {"D = accum + bias + C", "bias=f32(8,) C=f32(4, 8) -> D=f32(4, 8)", "C=f32[4,8]"},
        {"C: f32; D = accum + C", "C=f32(4, 8) -> D=f32(4, 8)"},
        {"D = accum + C", "C=f32(4, 8) -> D=f16(4, 8)", "C=f32[4,8] dtype:f16"},
        {"B: f16 = B * s; D = accum", "s=f32 -> D=f16(4, 8)", "B=i4[3,8]"},
    };
    expect_signatures(scope, cases, COUNT_OF(cases));
}

ScopedTest(signature, operands_and_accum_take_the_types_asked_for) {
    const Dag *dag = example_build(scope, "D = accum", "A=f32[4,3] B=f32[3,8] dtype:tf32");
    cr_expect(dag->accum->operands[0]->type == EVT_TF32 && dag->accum->operands[1]->type == EVT_TF32);
    dag = example_build(scope, "A = A * 3; B: f16 = B; D = accum", "B=i8[3,8]");
    cr_expect(dag->accum->operands[0]->type == EVT_F16 && dag->accum->operands[1]->type == EVT_F16);
    dag = example_build(scope, "D: f32 = accum", "accum:f16");
    const Node *rounded = dag->arguments.items[2].node->operands[0];
    cr_expect(rounded->type == EVT_F16 && rounded->operands[0] == dag->accum && dag->accum->type == EVT_F32);
}

ScopedTest(signature, declared_types_are_known_without_a_problem) {
    const char *text = "A: tf32; s: i8[n]; D: bf16 = accum * s * random(seed) + C; E = cast(D, u8); F = D";
    const Program *program = frontend_parse(scope, NULL, text, strlen(text));
    static const evt_named_type rows[] = {{"A", EVT_TF32}, {"B"},         {"s", EVT_I8}, {"seed", EVT_I32}, {"C"},
                                          {"D", EVT_BF16}, {"E", EVT_U8}, {"F"},         {"absent"}};
    for (int i = 0; i < COUNT_OF(rows); i++)
        cr_expect_eq(frontend_declared_type(program, rows[i].name), rows[i].type, "%s", rows[i].name);
}

ScopedTest(signature, text_as_people_save_it_means_the_same) {
    static const char *const texts[] = {
        "def f(x):\r\n    return x * 2\r\nD = f(accum) + C\r\n",
        "def f(x):\r    return x * 2\rD = f(accum) + C",
        "\357\273\277def f(x):\n\treturn x * 2\nD\t=\tf(accum)+C;  \n\n\n  ",
        "\n      def f(x):\n\n  # odd place\n        return x * 2\n      D = f(accum) + C\n   ",
        "r'''Doc\\'s\n\"string\"'''\ndef f(x,):\n  \"Doubles.\"\n  pass\n  return (x *\n2)\nD = f(x=accum,) + C # \xE9",
        "def f(x): return x * 2\n\f\nD = f(accum) \\\r\n  + C",
        "D = f(accum) + C\ndef f(x, by=2): return x * by",
        "def epilogue(accum):\n  by = 2\n  def f(x):\n    return x * by\n  return +f(accum) + C",
    };
    const char *plain = dag_print_program(scope, example_build(scope, "return accum * 2 + C", NULL));
    for (int i = 0; i < COUNT_OF(texts); i++) {
        Dag *dag = example_build(scope, texts[i], NULL);
        for (int id = 0; id < dag->nodes.count; id++)
            ((Node *)dag->nodes.items[id])->name = NULL;
        cr_expect_str_eq(dag_print_program(scope, dag), plain, "%s", texts[i]);
    }
}
