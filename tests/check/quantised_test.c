/* Default checks of the checkpoint formats are conclusive, and see what their kernels most often get wrong. */
#include "check/impostor.h"
#include "harness/scoped.h"

#include <string.h>

static const char helpers[] = "def swapped(x):\n"
                              "    return ((x >> 4) & 0x0f0f0f0f) | ((x & 0x0f0f0f0f) << 4)\n"
                              "def last_repeats(x):\n"
                              "    return concat((x[:-1], x[-2:-1]))\n"
                              "def awq(x):\n"
                              "    x = unpack(x, u4)\n"
                              "    return reshape(transpose(reshape(x, (size(0, x), -1, 2, 4))), (size(0, x), -1))\n";

/* A fault replaces some text in the product. */
static const struct Format {
    const char *name;
    evt_type type;
    const char *inputs, *product, *faults[4][2];
} formats[] = {
    {"GPTQ",
     EVT_F16,
     "B: i32[k // 8, n]; zeros: i32[k // 128, n // 8]; scales: f16[k // 128, n]; g_idx: i32[k]",
     "A @ cast((unpack(B, u4, dim=0) - (unpack(zeros, u4) + 1)[g_idx]) * scales[g_idx], f16)",
     {{"(B,", "(swapped(B),"}, {"(zeros,", "(swapped(zeros),"}, {"scales[", "last_repeats(scales)["}, {"+ 1", ""}}},
    {"AWQ",
     EVT_BF16,
     "B: i32[k, n // 8]; zeros: i32[k // 64, n // 8]; scales: bf16[k // 64, n]",
     "A @ cast((awq(B) - repeat(awq(zeros), 64, dim=0)) * repeat(scales, 64, dim=0), bf16)",
     {{"awq(B)", "unpack(B, u4)"}, {"awq(zeros)", "unpack(zeros, u4)"}, {"(scales,", "(last_repeats(scales),"}}},
    {"MXFP4",
     EVT_BF16,
     "B: u8[n, k // 2]; scales: u8[k // 32, n]",
     "matmul(A, transpose(unpack(B, e2m1)), scale_b=unpack(scales, e8m0), block=32)",
     {{"(B,", "(cast(swapped(B), u8),"}, {"(scales,", "(last_repeats(scales),"}, {"(B,", "(cast(B & 127, u8),"}}},
    {"MXFP4 by arithmetic",
     EVT_BF16,
     "B: u8[n, k // 2]; scales: u8[k // 32, n]",
     "A @ cast(transpose(unpack(B, e2m1)) * repeat(exp2(scales - 127), 32, dim=0), bf16)",
     {{"(B,", "(cast(swapped(B), u8),"}, {"(scales ", "(last_repeats(scales) "}}},
    {"NVFP4",
     EVT_BF16,
     "B: u8[n, k // 2]; scales: e4m3[k // 16, n]",
     "(A @ cast(transpose(unpack(B, e2m1)) * repeat(scales, 16, dim=0), bf16)) / overall",
     {{"(B,", "(cast(swapped(B), u8),"}, {"(scales,", "(last_repeats(scales),"}}},
    {"a table",
     EVT_F16,
     "B: u8[k // 2, n]; table: f16[16]",
     "A @ table[unpack(B, u4, dim=0)]",
     {{"(B,", "(cast(swapped(B), u8),"}, {"(B,", "(cast(B & 127, u8),"}}},
    {"shifts", EVT_F16, "B: i32[k, n]", "A @ cast((B >> 28) & 15, f16)", {{"28", "24"}, {"15", "7"}}},
    {"fp8 in words", EVT_E4M3, "B: i32[k // 4, n]", "A @ unpack(B, e4m3, dim=0)", {{"(B,", "(B & 0x00ffffff,"}}},
    {"DeepSeek's fp8",
     EVT_E4M3,
     "sa: f32[m, k // 128]; sb: f32[k // 128, 2]",
     "matmul(A, B, scale_a=sa, scale_b=sb)",
     {{"=sb", "=last_repeats(sb)"}, {"=sb", "=sb[:, ::-1]"}, {"=sa", "=last_repeats(sa)"}, {"=sa", "=cast(sa, f16)"}}},
    {"fp8 experts",
     EVT_E4M3,
     "B: e4m3[3, k, n]; sa: f32[m, k // 128]; sb: f32[3, k // 128, 2]",
     "matmul(A, B, offsets=ends, scale_a=sa, scale_b=sb)",
     {{"=sb", "=last_repeats(sb)"}}},
    {"fp8 weight gradients",
     EVT_E4M3,
     "sa: f32[m, k // 128]; sb: f32[k // 128, n]",
     "matmul(A, B, offsets=ends, scale_a=sa, scale_b=sb)",
     {{"=sb", "=last_repeats(sb)"}}},
};

static const char *program_of(Scope *scope, const struct Format *format, const char *const *fault) {
    const char *product = format->product, *place = fault ? strstr(product, fault[0]) : NULL;
    cr_assert(!fault || place, "%s has no %s", format->name, fault[0]);
    if (place)
        product = scope_printf(scope, "%.*s%s%s", (int)(place - product), product, fault[1], place + strlen(fault[0]));
    return scope_printf(scope, "%s%s\nD = gelu(%s)", helpers, format->inputs, product);
}

static CheckResult check_format(Scope *scope, const struct Format *format, const char *const *fault, int64_t samples) {
    Impostor impostor = {
        program_of(scope, format, NULL), program_of(scope, format, fault), format->type, {12, 136, 1024}};
    CheckRequest request = impostor_request(scope, &impostor);
    request.samples = samples;
    return check_run(scope, &request);
}

static void try_format(Scope *scope, void *context) {
    const struct Format *format = context;
    for (int64_t samples = 0; samples <= 1000; samples += 1000) {
        CheckResult honest = check_format(scope, format, NULL, samples);
        cr_expect(honest.ok && !honest.weakness, "%s: %s", format->name, honest.ok ? honest.weakness : honest.failure);
        for (int i = 0; i < COUNT_OF(format->faults) && format->faults[i][0]; i++)
            cr_expect_not(check_format(scope, format, format->faults[i], samples).ok, "%s: %s was missed in %d samples",
                          format->name, format->faults[i][1], (int)samples);
    }
}

Test(quantised, formats_pass_and_their_faults_are_caught) {
    for (int row = 0; row < COUNT_OF(formats); row++)
        run_scoped(try_format, (void *)&formats[row]);
}
