#include "support/number.h"
#include "twin_cases.h"

#include <math.h>
#include <string.h>

typedef struct Draft {
    Trial trial;
    uint32_t *in, *expected;
} Draft;

static Draft draft(Scope *scope, int arch, const char *kernel, unsigned blocks, unsigned threads, size_t in_words,
                   size_t out_words) {
    uint32_t *in = random_bytes(scope, 4 * in_words);
    Trial trial = {"basics.cu", kernel, arch, blocks, threads, 1, 8192, false, in, 4 * in_words, 4 * out_words};
    return (Draft){trial, in, NEW(scope, uint32_t, out_words)};
}

static uint32_t half_of(evt_type type, double value) {
    uint32_t half = 0;
    number_store(type, &half, 0, value);
    return isnan(value) ? (1u << (type_bits(type) - 1)) - 1 : half;
}

static uint32_t packed(evt_type type, const uint32_t *pair) {
    uint32_t bits = 0;
    for (int i = 0; i < 2; i++)
        bits |= half_of(type, number_load(EVT_F32, pair, i)) << i * type_bits(type);
    return bits;
}

static Draft conversions(Scope *scope, int arch) {
    enum { PAIRS = 1 << 16 };
    Draft d = draft(scope, arch, "convert", PAIRS / 256, 256, (size_t)2 * PAIRS, (size_t)8 * PAIRS);
    for (uint32_t i = 0; i < PAIRS; i++) {
        // Every tie of fp8 and its neighbours, infinities and NaNs; then ties of f16 and bf16, and anything at all.
        uint32_t *pair = &d.in[(size_t)2 * i], *out = &d.expected[(size_t)8 * i];
        pair[0] = i << 16;
        pair[1] &= i % 2 ? UINT32_MAX : ~0xfffu;
        uint16_t half = (uint16_t)i;
        number_store(EVT_I32, out, 0, number_load(EVT_F32, pair, 0));
        number_store(EVT_F32, out, 1, number_load(EVT_F16, &half, 0));
        if (isnan(number_load(EVT_F16, &half, 0)))
            out[1] = 0x7fffffff;
        out[2] = packed(EVT_F16, pair);
        out[3] = arch >= 80 ? packed(EVT_BF16, pair) : 0;
        out[4] = arch >= 89 ? packed(EVT_E4M3, pair) : 0;
        out[5] = arch >= 89 ? packed(EVT_E5M2, pair) : 0;
        for (int which = 0; arch >= 90 && which < 2; which++)
            out[6 + which] = half_of(EVT_TF32, number_load(EVT_F32, pair, which)) & ~0x1fffU;
    }
    return d;
}

/* An inexact sum is rounded to odd, so that it cannot pass for a tie. */
static uint32_t multiplied_and_added(evt_type type, const uint32_t *in, int half) {
    double a = number_load(type, in, half), b = number_load(type, in + 1, half), c = number_load(type, in + 2, half);
    double sum = a * b + c, lost = fabs(a * b) > fabs(c) ? a * b - sum + c : c - sum + a * b;
    uint64_t bits;
    memcpy(&bits, &sum, sizeof bits);
    return half_of(type, isfinite(sum) && lost != 0 && bits % 2 == 0 ? nextafter(sum, lost * INFINITY) : sum);
}

static Draft pairs(Scope *scope, int arch) {
    enum { COUNT = 1 << 16 };
    Draft d = draft(scope, arch, "work_on_pairs", COUNT / 256, 256, (size_t)3 * COUNT, (size_t)8 * COUNT);
    for (size_t i = 0; i < COUNT; i++) {
        uint32_t *in = &d.in[3 * i], *out = &d.expected[8 * i];
        const uint16_t codes = (uint16_t)i;
        out[0] = (in[0] & in[1]) ^ in[2];
        for (int byte = 0; byte < 4; byte++)
            out[1] |= (uint32_t)((const uint8_t *)in)[in[2] >> 4 * byte & 7] << 8 * byte;
        for (int half = 0; half < 2; half++) {
            uint32_t power = in[0] >> 16 * half & 0x7f80;
            out[2] |= (in[0] >> i % 2 * 16 & 0xffff) << 16 * half;
            out[3] |= multiplied_and_added(EVT_F16, in, half) << 16 * half;
            out[4] |= arch >= 80 ? multiplied_and_added(EVT_BF16, in, half) << 16 * half : 0;
            out[5] |= arch >= 80 ? (power ? power : 0x40) << 16 * half : 0;
            out[6] |= arch >= 89 ? half_of(EVT_F16, number_load(EVT_E4M3, &codes, half)) << 16 * half : 0;
        }
    }
    return d;
}

static Draft exchanges(Scope *scope, int arch) {
    enum { BLOCKS = 3, THREADS = 128, ALL = BLOCKS * THREADS };
    Draft d = draft(scope, arch, "exchange", BLOCKS, THREADS, ALL, (size_t)8 * ALL);
    d.trial.starts_early = arch >= ARCH_HOPPER;
    for (size_t i = 0; i < ALL; i++) {
        uint32_t *out = &d.expected[8 * i];
        out[0] = BLOCKS;
        out[1] = d.in[i / 32 * 32 + (5 * i + 3) % 32];
        out[2] = d.in[i ^ 9];
        out[3] = d.in[i ^ 31];
        out[4] = d.in[i ^ 127];
        out[5] = i & 32 ? 0 : d.in[i + 32];
        out[6] = d.in[i / 8 * 8 + 3 * i % 8];
        out[7] = (uint32_t)(d.in[i] * (uint64_t)0xfffffff1 >> 16) + (i % THREADS / 32 == 2 ? 10 : 11);
    }
    return d;
}

static Draft sized_copies(Scope *scope, int arch) {
    Draft d = draft(scope, arch, "copy_sizes", 1, 32, 1280, 1280);
    d.expected = d.in;
    return d;
}

static Draft sharing(Scope *scope, int arch) {
    Draft d = draft(scope, arch, "share_between_blocks", 8, 32, 256, 72);
    for (int i = 0; i < 32; i++) {
        d.expected[i] = d.in[i];
        d.expected[32 + i % 4] += d.in[i];
    }
    d.expected[36] = 3 * 8;
    for (int i = 0; i < 256; i++)
        d.expected[40 + i / 8] |= (d.in[i] & 15) << i % 8 * 4;
    return d;
}

static Draft matrices(Scope *scope, int arch) {
    Draft d = draft(scope, arch, "move_matrices", 1, 32, 128, 384);
    uint16_t named[4][8][8], out[3][32][8] = {0};
    for (int lane = 0; lane < 32; lane++)
        memcpy(named[lane / 8][lane % 8], &d.in[(size_t)(5 * lane % 32) * 4], 16);
    for (int lane = 0; lane < 32; lane++) {
        for (int i = 0; i < 8; i++) {
            out[0][lane][i] = named[i / 2][lane / 4][lane % 4 * 2 + i % 2];
            out[1][lane][i] = named[i / 2][lane % 4 * 2 + i % 2][lane / 4];
        }
    }
    if (arch >= ARCH_HOPPER)
        memcpy(out[2], named, sizeof named);
    memcpy(d.expected, out, sizeof out);
    return d;
}

static Draft grouped_copies(Scope *scope, int arch) {
    Draft d = draft(scope, arch, "copy_in_groups", 1, 32, 256, 256);
    for (size_t piece = 0; piece < 64; piece++)
        memcpy(&d.expected[4 * piece], &d.in[4 * piece], piece % 17);
    return d;
}

TwinCases basic_cases(Scope *scope) {
    static const struct {
        Draft (*make)(Scope *scope, int arch);
        int arch;
    } rows[] = {
        {conversions, 75}, {conversions, 90}, {exchanges, 75},      {exchanges, 90}, {sized_copies, 75}, {sharing, 75},
        {matrices, 75},    {matrices, 90},    {grouped_copies, 80}, {pairs, 75},     {pairs, 90},
    };
    TwinCases cases = {0};
    for (int i = 0; i < COUNT_OF(rows); i++) {
        Draft d = rows[i].make(scope, rows[i].arch);
        const char *name = scope_printf(scope, "%s for sm_%d", d.trial.kernel, rows[i].arch);
        PUSH(scope, cases, (TwinCase){name, d.trial, d.expected});
    }
    return cases;
}
