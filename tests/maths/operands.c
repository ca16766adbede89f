#include "maths/operands.h"

#include <float.h>
#include <math.h>
#include <xxhash.h>

/* Each also stands for its negative. Beside the usual edges: where a function changes range, overflows or underflows,
 * and the float nearest to a multiple of pi / 2. */
// clang-format off
static const double special_floats[] = {
    0, 0x1p-149, 0x3p-149, 0x1.fffffcp-127, FLT_MIN, 0x1p-64, 0x1p-24, 0.012, 0.1, 0.5, 0.625, 0x1.fffffep-1, 1,
    0x1.000002p0, 1.5, M_PI_2, 2, 2.5, 3, M_PI, 4, 9.2, 10.1, 41, 87.33654, 88.72283, 88.72284, 103.97208, 126, 127, 128,
    149, 150, 0x1.fffffep22, 0x1.000002p23, 0x1p24, 0x1p31, 0x1.f37c8ap95, 0x1p126, 0x1.000002p126, 0x1p127, FLT_MAX,
    INFINITY, NAN,
};
// clang-format on
static const double special_integers[] = {0, 1, 2, 3, 7, 31, 32, 33, 64, 256, 46341, 0x1p30, 0x1p31 - 1, 0x1p31};

static uint32_t random_bits(uint64_t *state) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(*state >> 32);
}

static uint32_t bits_of(evt_type type, double value) {
    uint32_t bits;
    number_store(type, &bits, 0, value);
    return bits;
}

enum { SPREADS = 9 };

static uint32_t random_float(uint64_t *state) {
    uint32_t spread = random_bits(state) % SPREADS, choice = random_bits(state);
    double unit = (int32_t)random_bits(state) * 0x1p-31, small = ldexp(unit, -(int)(choice % 26));
    double neighbour_of_special = special_floats[choice % COUNT_OF(special_floats)] * (1 + unit * 0x1p-16);
    double values[SPREADS - 1] = {
        unit * 2.2,
        unit * 11,
        unit * 155,
        small,
        1 + small,
        rint(unit * 160),
        ldexp(copysign(1, unit), (int)(choice % 277) - 149),
        choice >> 31 ? neighbour_of_special : -neighbour_of_special,
    };
    return spread < SPREADS - 1 ? bits_of(EVT_F32, values[spread]) : choice;
}

static uint32_t random_integer(uint64_t *state) {
    int32_t value = (int32_t)random_bits(state);
    return value >> random_bits(state) % 32;
}

evt_type operand_type(Op op, evt_type type, int position) { return op == OP_WHERE && position == 0 ? EVT_I32 : type; }

/* False once `index` is past the last combination. The third operand takes fewer values, to keep them few. */
static bool special_case(Op op, evt_type type, int index, Operands *operands) {
    const double *values = type == EVT_F32 ? special_floats : special_integers;
    int count = type == EVT_F32 ? COUNT_OF(special_floats) : COUNT_OF(special_integers);
    for (int i = 0; i < op_table[op].arity; i++) {
        int stride = i == 2 ? count - 2 : 1, choices = 2 * ((count + stride - 1) / stride), choice = index % choices;
        operands->bits[i] = bits_of(type, values[choice / 2 * stride] * (choice % 2 ? -1 : 1));
        index /= choices;
    }
    return index == 0;
}

/* Random operands would seldom give an exact quotient, or a power that is neither 0 nor infinite. */
static void make_interesting(Op op, Operands *operands, uint64_t *state) {
    double second = number_load(EVT_F32, operands->bits, 1), first = number_load(EVT_F32, operands->bits, 0);
    double unit = (int32_t)random_bits(state) * 0x1p-31;
    if (op == OP_DIVIDE || op == OP_FLOOR_DIVIDE || op == OP_REMAINDER)
        operands->bits[0] = bits_of(EVT_F32, second * rint(unit * 4096));
    if (op == OP_POWER)
        operands->bits[1] = bits_of(EVT_F32, unit * 150 / log2(fabs(first)));
}

void operands_fill(Op op, evt_type type, Operands *cases, int count) {
#pragma omp parallel for
    for (int index = 0; index < count; index++) {
        uint64_t state = XXH64(&index, sizeof index, op);
        Operands *operands = &cases[index];
        if (!special_case(op, type, index, operands)) {
            for (int i = 0; i < op_table[op].arity; i++)
                operands->bits[i] = type == EVT_F32 ? random_float(&state) : random_integer(&state);
            if (type == EVT_F32 && index % 4 == 0)
                make_interesting(op, operands, &state);
        }
        if (op == OP_WHERE)
            operands->bits[0] = index % 2;
    }
}
