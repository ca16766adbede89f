#include "sim/dot.h"

#include "codegen/target.h"
#include "support/number.h"

#include <float.h>
#include <math.h>
#include <string.h>

/* A zero's exponent is too low ever to be the largest. */
enum { ZERO_EXPONENT = -1000, F32_BIAS = 127, F32_FRACTION_BITS = 23, CANONICAL_NAN = 0x7fffffff };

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

static float as_float(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static uint32_t as_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static double as_double(uint64_t bits) {
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static double power_of_two(int exponent) { return as_double((uint64_t)(exponent + 1023) << 52); }

static int larger(int a, int b) { return a > b ? a : b; }

/* Of a subnormal, the least normal one. */
static int exponent_of(uint32_t bits) { return larger((int)(bits >> F32_FRACTION_BITS & 0xff), 1) - F32_BIAS; }

/* Moves a narrow float's fields into an f32's, and corrects the bias. */
static float widen(uint32_t bits, int exponent_bits, int fraction_bits, uint32_t largest_finite, uint32_t infinity) {
    int sign_bit = exponent_bits + fraction_bits;
    uint32_t magnitude = bits & ((1u << sign_bit) - 1);
    float value = magnitude == infinity ? INFINITY : NAN;
    if (magnitude <= largest_finite)
        value = as_float(magnitude << (F32_FRACTION_BITS - fraction_bits)) *
                (float)power_of_two(F32_BIAS + 1 - (1 << (exponent_bits - 1)));
    return as_float(as_bits(value) | bits >> sign_bit << 31);
}

static float element(evt_type type, const unsigned char *data, int index) {
    uint32_t bits = 0;
    switch (type) {
    case EVT_TF32:
        memcpy(&bits, &data[(ptrdiff_t)4 * index], 4);
        return as_float(bits & ~0x1fffu);
    case EVT_BF16:
        memcpy(&bits, &data[(ptrdiff_t)2 * index], 2);
        return as_float(bits << 16);
    case EVT_F16:
        memcpy(&bits, &data[(ptrdiff_t)2 * index], 2);
        return widen(bits, 5, 10, 0x7bff, 0x7c00);
    case EVT_E4M3:
        return widen(data[index], 4, 3, 0x7e, UINT32_MAX);
    case EVT_E5M2:
        return widen(data[index], 5, 2, 0x7b, 0x7c);
    case EVT_I8:
        return (signed char)data[index];
    default:
        return data[index];
    }
}

void dot_load(DotOperand *operand, evt_type type, const void *data, int bytes, int line, int k, bool along_k) {
    int least_exponent = type_is_float(type) ? 2 - (1 << (type_table[type].exponent_bits - 1)) : 0;
    int count = bytes * 8 / type_bits(type);
    for (int i = 0; i < count; i++, k += along_k, line += !along_k) {
        float value = element(type, data, i);
        int exponent = larger(exponent_of(as_bits(value)), least_exponent);
        bool is_finite = isfinite(value);
        operand->value[k][line] = value;
        operand->significand[k][line] = is_finite ? (float)(value * power_of_two(-exponent)) : 0;
        operand->exponent[k][line] = value == 0 ? ZERO_EXPONENT : exponent;
        operand->is_finite &= is_finite;
    }
}

static uint32_t cut_to_f32(double sum, int fraction_bits) {
    if (fabs(sum) < FLT_MIN) {
        double unit = power_of_two(1 - F32_BIAS - fraction_bits);
        return as_bits((float)((double)(int32_t)(sum / unit) * unit));
    }
    uint64_t bits;
    memcpy(&bits, &sum, sizeof bits);
    return as_bits((float)as_double(bits & UINT64_MAX << (52 - fraction_bits)));
}

/* One row of A against all of B's columns, over the terms from k = `first`. */
typedef struct Slice {
    const DotOperand *a, *b;
    int row, columns, first;
    Step step;
} Slice;

static void find_largest_exponents(const Slice *slice, const uint32_t *sums, int32_t *restrict largest) {
    int columns = slice->columns;
    for (int j = 0; j < columns; j++)
        largest[j] = exponent_of(sums[j]);
    for (int k = slice->first; k < slice->first + slice->step.terms; k++) {
        int exponent = slice->a->exponent[k][slice->row];
        for (int j = 0; j < columns; j++)
            largest[j] = larger(largest[j], exponent + slice->b->exponent[k][j]);
    }
}

/* In units of each column's last kept bit. Products of significands are exact in f32, and 16 of them fit an i32. */
static void add_cut_products(const Slice *slice, const int32_t *largest, int32_t *restrict units) {
    int columns = slice->columns;
    memset(units, 0, (size_t)columns * sizeof *units);
    for (int k = slice->first; k < slice->first + slice->step.terms; k++) {
        float significand = slice->a->significand[k][slice->row];
        int exponent = slice->a->exponent[k][slice->row] + slice->step.term_bits;
        for (int j = 0; j < columns; j++) {
            int shift = larger(exponent + slice->b->exponent[k][j] - largest[j], -8); // a lower one leaves 0 too
            float scale = as_float((uint32_t)(shift + F32_BIAS) << F32_FRACTION_BITS);
            units[j] += (int32_t)(significand * slice->b->significand[k][j] * scale);
        }
    }
}

/* Finite unless a term is not. */
static double plain_sum(const Slice *slice, int column, double sum) {
    for (int k = slice->first; k < slice->first + slice->step.terms; k++)
        sum += (double)slice->a->value[k][slice->row] * slice->b->value[k][column];
    return sum;
}

static void add_step(const Slice *slice, uint32_t *sums) {
    int32_t largest[DOT_MAX_LINES], units[DOT_MAX_LINES];
    find_largest_exponents(slice, sums, largest);
    add_cut_products(slice, largest, units);
    bool has_finite_operands = slice->a->is_finite && slice->b->is_finite;
    for (int j = 0; j < slice->columns; j++) {
        double sum = as_float(sums[j]), probe = has_finite_operands ? sum : plain_sum(slice, j, sum);
        if (!isfinite(probe)) {
            sums[j] = isnan(probe) ? CANONICAL_NAN : as_bits((float)probe);
            continue;
        }
        int unit = largest[j] - slice->step.term_bits;
        int64_t total = (int64_t)(sum * power_of_two(-unit)) + units[j];
        sums[j] = cut_to_f32((double)total * power_of_two(unit), slice->step.sum_bits);
    }
}

/* 32 products of bytes sum exactly in f32. */
static void add_integers(const Slice *slice, uint32_t *sums) {
    float exact[DOT_MAX_LINES] = {0};
    for (int k = 0; k < DOT_BYTES; k++)
        for (int j = 0; j < slice->columns; j++)
            exact[j] += slice->a->value[k][slice->row] * slice->b->value[k][j];
    for (int j = 0; j < slice->columns; j++)
        sums[j] += (uint32_t)(int32_t)exact[j];
}

static void add_row(Slice slice, evt_type type, uint32_t *sums) {
    if (!type_is_float(type)) {
        add_integers(&slice, sums);
        return;
    }
    for (int depth = DOT_BYTES * 8 / type_bits(type); slice.first < depth; slice.first += slice.step.terms)
        add_step(&slice, sums);
}

/* The accumulators of an even column and the next. */
static uint32_t *held_pair(void *const *sums, int row, int column) {
    return (uint32_t *)sums[row % 8 * 4 + column % 8 / 2] + (column / 8 * 4 + row / 8 * 2);
}

void dot_warp(const SimProduct *product, int arch, const DotOperand *a, int first_row, const DotOperand *b,
              void *const *sums, bool accumulate) {
    Step step = step_for(product, arch);
    int columns = product->columns;
    for (int row = 0; row < DOT_WARP_ROWS; row++) {
        uint32_t line[DOT_MAX_LINES];
        memset(line, 0, (size_t)columns * sizeof *line);
        for (int j = 0; accumulate && j < columns; j += 2)
            memcpy(&line[j], held_pair(sums, row, j), 2 * sizeof *line);
        add_row((Slice){a, b, first_row + row, columns, 0, step}, (evt_type)product->type_a, line);
        for (int j = 0; j < columns; j += 2)
            memcpy(held_pair(sums, row, j), &line[j], 2 * sizeof *line);
    }
}
