#include "sim/dot.h"

#include "plan/target.h"
#include "support/number.h"

#include <float.h>
#include <math.h>
#include <string.h>

/* Loops over LANES are written to become single vector instructions, of which x86-64's baseline has too few. */
#ifdef __x86_64__
#define VECTORISED __attribute__((target_clones("avx2", "default")))
#else
#define VECTORISED
#endif
#ifdef __clang__
#pragma clang diagnostic ignored "-Wpass-failed" // a sanitizer's checks keep loops scalar
#endif
#define INLINED static inline __attribute__((always_inline))
#define FOR_EACH_LANE(j) _Pragma("omp simd") for (int j = 0; j < LANES; j++)

enum { LANES = 8, F32_BIAS = 127, F32_FRACTION_BITS = 23, CANONICAL_NAN = 0x7fffffff };

/* A zero's exponent is never the largest; that of an infinity or a NaN stands out even when added to a zero's. */
enum { ZERO_EXPONENT = -1000, NOT_FINITE_EXPONENT = 10000 };

typedef struct Step {
    int terms;     // products added at once
    int term_bits; // fraction bits kept of each term, below the largest exponent
    int sum_bits;  // fraction bits kept of the sum
} Step;

static Step step_for(const SimProduct *product, int arch) {
    evt_type type = (evt_type)product->type_a;
    int bytes = arch >= ARCH_HOPPER ? product->depth_bytes : DOT_BYTES / 2, terms = bytes * 8 / type_bits(type);
    if (type_is_fp8(type))
        return (Step){terms, 13, 13};
    return (Step){terms, arch >= ARCH_HOPPER ? 25 : 24, F32_FRACTION_BITS};
}

#define BIT_CAST(From, To, given)                                                                                      \
    ((union {                                                                                                          \
         From from;                                                                                                    \
         To to;                                                                                                        \
     }){given}                                                                                                         \
         .to)
INLINED float as_float(uint32_t bits) { return BIT_CAST(uint32_t, float, bits); }
INLINED uint32_t as_bits(float value) { return BIT_CAST(float, uint32_t, value); }
INLINED double as_double(uint64_t bits) { return BIT_CAST(uint64_t, double, bits); }
INLINED double power_of_two(int exponent) { return as_double((uint64_t)(exponent + 1023) << 52); }
INLINED int larger(int a, int b) { return a > b ? a : b; }

VECTORISED static void decode_floats(DotOperand *operand, evt_type type, int lines) {
    int bits = type_bits(type), fraction_bits = type_table[type].fraction_bits, in_word = 32 / bits;
    int exponent_bits = type_table[type].exponent_bits, bias = (1 << (exponent_bits - 1)) - 1, one = 1 << fraction_bits;
    int least_not_finite = type == EVT_E4M3 ? 0x7f : (2 * bias + 1) << fraction_bits;
    float unit = 1.0f / (float)one;
    for (int k = 0; k < DOT_WORDS * in_word; k++) {
        const uint32_t *words = operand->words[k / in_word];
        int shift = 32 - bits * (k % in_word + 1);
        for (int first = 0; first < lines; first += LANES) {
            FOR_EACH_LANE(j) {
                uint32_t code = words[first + j] << shift; // the sign is now the top bit
                int magnitude = (int)(code << 1 >> (32 - exponent_bits - fraction_bits));
                int field = larger(magnitude >> fraction_bits, 1), exponent = magnitude ? field - bias : ZERO_EXPONENT;
                float significand = (float)(magnitude - ((field - 1) << fraction_bits)) * unit;
                operand->significand[k][first + j] = as_float(as_bits(significand) | (code & 0x80000000));
                operand->exponent[k][first + j] = magnitude >= least_not_finite ? NOT_FINITE_EXPONENT : exponent;
            }
        }
    }
}

static void decode_integers(DotOperand *operand, evt_type type, int lines) {
    int sign = type == EVT_I8 ? 0x80 : 0;
    for (int k = 0; k < DOT_BYTES; k++)
        for (int j = 0; j < lines; j++)
            operand->significand[k][j] = (float)(((int)(operand->words[k / 4][j] >> k % 4 * 8 & 0xff) ^ sign) - sign);
}

void dot_decode(DotOperand *operand, evt_type type, int lines) {
    if (type_is_float(type))
        decode_floats(operand, type, lines);
    else
        decode_integers(operand, type, lines);
}

/* One row of A against LANES columns of B, over the terms from k = `first`. */
typedef struct Slice {
    const DotOperand *a, *b;
    int row, column, first;
    Step step;
} Slice;

/* The exponent of a subnormal accumulator is the least normal one. */
INLINED void find_largest_exponents(const Slice *slice, const uint32_t *sums, int32_t *restrict largest) {
    FOR_EACH_LANE(j) {
        int field = (int)(sums[j] >> F32_FRACTION_BITS & 0xff);
        largest[j] = field == 0xff ? NOT_FINITE_EXPONENT : larger(field, 1) - F32_BIAS;
    }
    for (int k = slice->first; k < slice->first + slice->step.terms; k++) {
        const int32_t exponent = slice->a->exponent[k][slice->row], *others = &slice->b->exponent[k][slice->column];
        FOR_EACH_LANE(j) largest[j] = larger(largest[j], exponent + others[j]);
    }
}

/* In units of each column's last kept bit. Products of significands are exact in f32, and 16 of them fit an i32. */
INLINED void add_cut_products(const Slice *slice, const int32_t *largest, int32_t *restrict units) {
    FOR_EACH_LANE(j) units[j] = 0;
    for (int k = slice->first; k < slice->first + slice->step.terms; k++) {
        const float significand = slice->a->significand[k][slice->row];
        const float *significands = &slice->b->significand[k][slice->column];
        const int32_t exponent = slice->a->exponent[k][slice->row] + slice->step.term_bits + F32_BIAS;
        const int32_t *exponents = &slice->b->exponent[k][slice->column];
        FOR_EACH_LANE(j) {
            int scale = larger(exponent + exponents[j] - largest[j], F32_BIAS - 8); // a lower one leaves 0 too
            units[j] += (int32_t)(significand * significands[j] * as_float((uint32_t)scale << F32_FRACTION_BITS));
        }
    }
}

/* Of the right sign, and zero, finite, infinite or NaN as the element is. Only an infinity has a significand of 1. */
static float stand_in(const DotOperand *operand, int k, int line) {
    float significand = operand->significand[k][line];
    if (operand->exponent[k][line] != NOT_FINITE_EXPONENT)
        return significand;
    return fabsf(significand) == 1 ? significand * INFINITY : NAN;
}

static uint32_t add_not_finite(const Slice *slice, int lane, float sum) {
    for (int k = slice->first; k < slice->first + slice->step.terms; k++)
        sum += stand_in(slice->a, k, slice->row) * stand_in(slice->b, k, slice->column + lane);
    return isnan(sum) ? CANONICAL_NAN : as_bits(sum);
}

/* Toward zero, but a sum past the largest f32 is infinite. */
INLINED uint32_t cut_to_f32(double sum, int fraction_bits) {
    if (fabs(sum) < FLT_MIN) {
        double unit = power_of_two(1 - F32_BIAS - fraction_bits);
        return as_bits((float)((double)(int32_t)(sum / unit) * unit));
    }
    return as_bits((float)as_double(BIT_CAST(double, uint64_t, sum) & UINT64_MAX << (52 - fraction_bits)));
}

INLINED void add_step(const Slice *slice, uint32_t *sums) {
    int32_t largest[LANES], units[LANES];
    find_largest_exponents(slice, sums, largest);
    add_cut_products(slice, largest, units);
    for (int j = 0; j < LANES; j++) {
        if (largest[j] > NOT_FINITE_EXPONENT / 2) {
            sums[j] = add_not_finite(slice, j, as_float(sums[j]));
            continue;
        }
        int unit = largest[j] - slice->step.term_bits;
        int64_t total = (int64_t)(as_float(sums[j]) * power_of_two(-unit)) + units[j];
        sums[j] = cut_to_f32((double)total * power_of_two(unit), slice->step.sum_bits);
    }
}

/* 32 products of bytes sum exactly in f32. */
INLINED void add_integers(const Slice *slice, uint32_t *sums) {
    float exact[LANES] = {0};
    for (int k = 0; k < DOT_BYTES; k++) {
        const float factor = slice->a->significand[k][slice->row], *others = &slice->b->significand[k][slice->column];
        FOR_EACH_LANE(j) exact[j] += factor * others[j];
    }
    FOR_EACH_LANE(j) sums[j] += (uint32_t)(int32_t)exact[j];
}

/* Four lanes of the warp hold a row's LANES accumulators, a pair each. */
VECTORISED static void add_row(Slice slice, const SimProduct *product, void *const *quad, int pair, bool accumulate) {
    evt_type type = (evt_type)product->type_a;
    int depth = DOT_BYTES * 8 / type_bits(type);
    for (; slice.column < product->columns; slice.column += LANES, pair += 2) {
        uint32_t sums[LANES] = {0};
        for (int i = 0; accumulate && i < LANES / 2; i++)
            memcpy(&sums[2 * i], (uint32_t *)quad[i] + 2 * pair, sizeof(uint64_t));
        if (type_is_float(type))
            for (slice.first = 0; slice.first < depth; slice.first += slice.step.terms)
                add_step(&slice, sums);
        else
            add_integers(&slice, sums);
        for (int i = 0; i < LANES / 2; i++)
            memcpy((uint32_t *)quad[i] + 2 * pair, &sums[2 * i], sizeof(uint64_t));
    }
}

void dot_warp(const SimProduct *product, int arch, const DotOperand *a, int first_row, const DotOperand *b,
              void *const *sums, bool accumulate) {
    Step step = step_for(product, arch);
    for (int row = 0; row < DOT_WARP_ROWS; row++)
        add_row((Slice){a, b, first_row + row, 0, 0, step}, product, &sums[row % 8 * 4], row / 8, accumulate);
}
