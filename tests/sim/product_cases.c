#include "support/number.h"
#include "twin_cases.h"

#include <math.h>
#include <string.h>

enum { ROWS = 64, DEPTH_BYTES = 128 };

typedef enum Fill { FILL_INTEGER, FILL_RANDOM, FILL_TINY, FILL_SPECIAL, FILL_COUNT } Fill;
static const char *const fill_labels[] = {"integer", "random", "tiny", "special"};

typedef struct Operand {
    evt_type type;
    int swizzle;
    bool mn_major;
} Operand;

typedef struct ProductRow {
    int arch;
    bool is_wgmma;
    int columns;
    Operand a, b;
    int terms, term_bits, sum_bits; // of one step of the sum, as published for that architecture
    bool drops_c, a_in_registers;
} ProductRow;

static const ProductRow rows[] = {
    {75, false, 32, {EVT_F16}, {EVT_F16}, 8, 24, 23},
    {75, false, 32, {EVT_I8}, {EVT_I8}},
    {75, false, 32, {EVT_U8}, {EVT_I8}},
    {80, false, 32, {EVT_F16}, {EVT_F16}, 8, 24, 23},
    {80, false, 32, {EVT_BF16}, {EVT_BF16}, 8, 24, 23},
    {80, false, 32, {EVT_TF32}, {EVT_TF32}, 4, 24, 23},
    {80, false, 32, {EVT_I8}, {EVT_U8}},
    {80, false, 32, {EVT_U8}, {EVT_U8}},
    {90, false, 32, {EVT_F16}, {EVT_F16}, 16, 25, 23},
    {90, true, 256, {EVT_F16, 128}, {EVT_F16, 128}, 16, 25, 23},
    {90, true, 256, {EVT_F16, 0}, {EVT_F16, 64}, 16, 25, 23, .drops_c = true},
    {90, true, 128, {EVT_F16, 128, true}, {EVT_F16, 32}, 16, 25, 23},
    {90, true, 128, {EVT_F16, 32, true}, {EVT_F16, 0}, 16, 25, 23},
    {90, true, 192, {EVT_BF16, 64}, {EVT_BF16, 128, true}, 16, 25, 23},
    {90, true, 192, {EVT_BF16, 32}, {EVT_BF16, 0, true}, 16, 25, 23},
    {90, true, 128, {EVT_BF16, 64, true}, {EVT_BF16, 32, true}, 16, 25, 23},
    {90, true, 128, {EVT_BF16, 0, true}, {EVT_BF16, 64, true}, 16, 25, 23},
    {90, true, 16, {EVT_BF16, 128}, {EVT_BF16, 128}, 16, 25, 23, .a_in_registers = true},
    {90, true, 32, {EVT_F16, 128}, {EVT_F16, 128}, 16, 25, 23, .a_in_registers = true},
    {90, true, 64, {EVT_F16, 128}, {EVT_F16, 64}, 16, 25, 23, .drops_c = true, .a_in_registers = true},
    {90, true, 128, {EVT_BF16, 128}, {EVT_BF16, 128, true}, 16, 25, 23, .a_in_registers = true},
    {90, true, 64, {EVT_TF32, 128}, {EVT_TF32, 64}, 8, 25, 23},
    {90, true, 64, {EVT_E4M3, 128}, {EVT_E4M3, 128}, 32, 13, 13},
    {90, true, 64, {EVT_E4M3, 64}, {EVT_E5M2, 32}, 32, 13, 13},
    {90, true, 64, {EVT_E5M2, 128}, {EVT_E5M2, 128}, 32, 13, 13},
    {90, true, 64, {EVT_I8, 128}, {EVT_U8, 32}},
    {90, true, 64, {EVT_U8, 64}, {EVT_I8, 128}, .drops_c = true},
};

static int depth_of(evt_type type) { return DEPTH_BYTES * 8 / type_bits(type); }
static int least_exponent(evt_type type) { return 2 - (1 << (type_table[type].exponent_bits - 1)); }

/* Values near the square root of the least normal f32 make sums that are subnormal. */
static double float_value(evt_type type, Fill fill, uint64_t *state) {
    double unit = next_random(state) * 0x1p-31 - 1;
    int spread = (int)(next_random(state) >> 29), lowest = least_exponent(type);
    if (fill == FILL_TINY)
        return ldexp(unit, (type == EVT_F32 || lowest > -70 ? lowest - 3 : -70) + spread);
    uint32_t odds = next_random(state) >> 22;
    if (fill == FILL_SPECIAL && odds < 3)
        return odds == 0 ? NAN : copysign(INFINITY, unit);
    if (fill == FILL_SPECIAL && odds < 8)
        return unit * type_table[type].highest;
    return fill == FILL_SPECIAL && odds < 400 ? copysign(0, unit) : ldexp(unit, spread - 4);
}

static void fill_values(evt_type type, Fill fill, void *data, int count, uint64_t *state) {
    for (int i = 0; i < count; i++) {
        const TypeInfo *info = &type_table[type];
        double value = info->lowest + next_random(state) * 0x1p-32 * (info->highest - info->lowest);
        if (type_is_float(type))
            value = fill == FILL_INTEGER ? (double)(next_random(state) >> 29) - 4 : float_value(type, fill, state);
        number_store(type_stored(type), data, i, value);
        if (type == EVT_E5M2 && isinf(value))
            ((unsigned char *)data)[i] = value > 0 ? 0x7c : 0xfc; // a cast would saturate
    }
}

static double operand_value(Operand operand, const void *data, int lines, int line, int k) {
    int index = operand.mn_major ? k * lines + line : line * depth_of(operand.type) + k;
    if (operand.type == EVT_TF32)
        return number_load(EVT_F32, &(uint32_t){((const uint32_t *)data)[index] & ~0x1fffu}, 0);
    return number_load(operand.type, data, index);
}

static int exponent_in(evt_type type, double value) {
    return value != 0 && ilogb(value) > least_exponent(type) ? ilogb(value) : least_exponent(type);
}

static double cut(double value, int exponent, int bits) {
    return ldexp(trunc(ldexp(value, bits - exponent)), exponent - bits);
}

/* One step as the papers state it, term by term in f64. */
static double truncating_step(const ProductRow *row, double sum, const double *a, const double *b) {
    double plain = sum;
    int top = exponent_in(EVT_F32, isfinite(sum) ? sum : 0);
    for (int k = 0; k < row->terms; k++)
        plain += a[k] * b[k];
    if (!isfinite(plain))
        return plain;
    for (int k = 0; k < row->terms; k++) {
        int exponent = exponent_in(row->a.type, a[k]) + exponent_in(row->b.type, b[k]);
        top = a[k] * b[k] != 0 && exponent > top ? exponent : top;
    }
    double total = 0.0 + cut(sum, top, row->term_bits);
    for (int k = 0; k < row->terms; k++)
        total += cut(a[k] * b[k], top, row->term_bits);
    return number_round(EVT_F32, 0.0 + cut(total, exponent_in(EVT_F32, total), row->sum_bits));
}

static uint32_t expected_bits(const ProductRow *row, Fill fill, double sum, const double *a, const double *b) {
    bool is_float = type_is_float(row->a.type), is_exact = !is_float || fill == FILL_INTEGER;
    for (int k = 0; k < depth_of(row->a.type); k += is_exact ? 1 : row->terms)
        sum = is_exact ? sum + a[k] * b[k] : truncating_step(row, sum, &a[k], &b[k]);
    uint32_t bits = is_float ? 0x7fffffff : (uint32_t)(int64_t)sum;
    if (is_float && !isnan(sum))
        number_store(EVT_F32, &bits, 0, sum);
    return bits;
}

static double *lines_of(Scope *scope, Operand operand, const void *data, int lines) {
    int depth = depth_of(operand.type);
    double *values = NEW(scope, double, lines *depth);
    for (int i = 0; i < lines * depth; i++)
        values[i] = operand_value(operand, data, lines, i / depth, i % depth);
    return values;
}

/* As `Operand` in kernels/products.cu. */
typedef struct OperandArguments {
    int boxes, box_width, box_bytes;
    uint32_t descriptor_low, descriptor_high;
    int step_offsets[4];
} OperandArguments;

/* The tile is boxes that are one swizzle wide, back to back; with no swizzle, 16 bytes wide. */
static OperandArguments describe_operand(Operand operand, int lines, TrialMap *map) {
    int size = type_bits(operand.type) / 8, width = operand.swizzle ? operand.swizzle : 16;
    int pitch = operand.mn_major ? lines * size : DEPTH_BYTES, height = operand.mn_major ? DEPTH_BYTES / size : lines;
    map->fields = (TensorMapFields){NULL,
                                    size,
                                    false,
                                    3,
                                    {pitch / size, height, 1},
                                    {0, pitch, (uint64_t)pitch * height},
                                    {width / size, height, 1},
                                    operand.swizzle};
    int box_bytes = width * height, leading = box_bytes, stride = 8 * width;
    if (operand.mn_major && !operand.swizzle) {
        leading = 128;
        stride = box_bytes;
    }
    uint32_t mode = operand.swizzle == 128 ? 1 : operand.swizzle == 64 ? 2 : operand.swizzle == 32 ? 3 : 0;
    OperandArguments arguments = {pitch / width, width / size, box_bytes, leading / 16 << 16, mode << 30 | stride / 16};
    for (int step = 0; step < 4; step++)
        arguments.step_offsets[step] =
            operand.mn_major ? step * 16 * width : step * 32 / width * box_bytes + step * 32 % width;
    return arguments;
}

static Trial product_trial(Scope *scope, const ProductRow *row) {
    const char *types = scope_printf(scope, "%s_%s", type_name(row->a.type), type_name(row->b.type));
    Trial trial = {"products.cu", scope_printf(scope, "mma_%s", types), row->arch, 4 * row->columns / 8, 32, 1};
    trial.out_bytes = (size_t)4 * ROWS * row->columns;
    trial.in_bytes = (size_t)(ROWS + row->columns) * DEPTH_BYTES + trial.out_bytes;
    trial.arguments[0] = row->columns;
    if (!row->is_wgmma)
        return trial;
    trial.kernel = scope_printf(scope, "wgmma_%s_%d_%d%d%s", types, row->columns, row->a.mn_major, row->b.mn_major,
                                row->a_in_registers ? "_from_registers" : "");
    trial.blocks = 1;
    trial.threads = 384;
    trial.shared_bytes = 1024 + (ROWS + row->columns) * DEPTH_BYTES;
    trial.arguments[1] = !row->drops_c;
    trial.maps[1].offset = (size_t)ROWS * DEPTH_BYTES;
    OperandArguments operands[] = {describe_operand(row->a, ROWS, &trial.maps[0]),
                                   describe_operand(row->b, row->columns, &trial.maps[1])};
    memcpy(&trial.arguments[2], operands, sizeof operands);
    return trial;
}

static TwinCase product_case(Scope *scope, const ProductRow *row, Fill fill) {
    Trial trial = product_trial(scope, row);
    int depth = depth_of(row->a.type), count = ROWS * row->columns;
    evt_type sum_type = type_widened(row->a.type);
    char *a = NEW(scope, char, trial.in_bytes), *b = a + (size_t)ROWS * DEPTH_BYTES;
    char *c = b + (size_t)row->columns * DEPTH_BYTES;
    uint64_t state = (uint64_t)(row - rows) * FILL_COUNT + fill;
    fill_values(row->a.type, fill, a, ROWS * depth, &state);
    fill_values(row->b.type, fill, b, row->columns * depth, &state);
    fill_values(sum_type, fill, c, count, &state);
    trial.in = a;

    const double *a_rows = lines_of(scope, row->a, a, ROWS), *b_columns = lines_of(scope, row->b, b, row->columns);
    uint32_t *expected = NEW(scope, uint32_t, count);
    for (ptrdiff_t i = 0; i < count; i++)
        expected[i] = expected_bits(row, fill, row->drops_c ? 0 : number_load(sum_type, c, i),
                                    &a_rows[i / row->columns * depth], &b_columns[i % row->columns * depth]);
    const char *name = scope_printf(scope, "%s for sm_%d, swizzles %d and %d, %s data", trial.kernel, row->arch,
                                    row->a.swizzle, row->b.swizzle, fill_labels[fill]);
    return (TwinCase){name, trial, expected, sum_type == EVT_F32};
}

TwinCases product_cases(Scope *scope) {
    TwinCases cases = {0};
    for (const ProductRow *row = rows; row < rows + COUNT_OF(rows); row++)
        for (int fill = 0; fill < (type_is_float(row->a.type) ? FILL_COUNT : 1); fill++)
            PUSH(scope, cases, product_case(scope, row, (Fill)fill));
    return cases;
}
