#include "support/number.h"
#include "twin_cases.h"

#include <math.h>
#include <string.h>

enum { PITCH = 320, ROWS = 20, PLANES = 3, TENSOR_BYTES = PITCH * ROWS * PLANES };

typedef struct BoxRow {
    const char *name;
    int element_bytes, swizzle, width; // of the tensor, in elements
    uint32_t box[3];
    int corner[3];
    int shared_offset;
    bool rounds_to_tf32, repeats_rows;
} BoxRow;

static const BoxRow loads[] = {
    {"unswizzled", 2, 0, 150, {24, 5, 2}, {8, 3, 1}},
    {"32-byte swizzle", 1, 32, 300, {32, 16, 1}, {16, 2, 0}},
    {"64-byte swizzle", 4, 64, 75, {16, 16, 1}, {4, 2, 2}},
    {"128-byte swizzle", 2, 128, 150, {64, 8, 2}, {64, 0, 0}},
    {"a swizzle that starts off its period", 2, 128, 150, {64, 16, 1}, {0, 0, 0}, 384},
    {"far edges", 2, 128, 147, {64, 16, 2}, {128, 9, 2}},
    {"negative corner", 8, 64, 37, {8, 8, 2}, {-2, -3, -1}},
    {"wholly outside", 2, 128, 150, {64, 8, 1}, {0, 64, 0}},
    {"a zero stride", 2, 128, 150, {64, 8, 1}, {8, 2, 1}, .repeats_rows = true},
    {"tf32", 4, 128, 75, {32, 20, 3}, {4, 0, 0}, .rounds_to_tf32 = true},
};

static const BoxRow stores[] = {
    {"unswizzled", 4, 0, 75, {12, 5, 2}, {8, 3, 1}},
    {"32-byte swizzle", 1, 32, 300, {32, 16, 1}, {16, 2, 0}},
    {"64-byte swizzle", 2, 64, 150, {32, 16, 1}, {8, 2, 2}},
    {"far edges on 16 bytes", 2, 128, 144, {64, 16, 2}, {128, 9, 2}},
    {"a far edge inside 16 bytes", 2, 128, 147, {64, 16, 1}, {128, 0, 0}},
    {"wholly outside", 2, 128, 150, {64, 8, 1}, {0, 64, 0}},
};

static int box_bytes(const BoxRow *row) { return (int)(row->box[0] * row->box[1] * row->box[2]) * row->element_bytes; }

static Trial box_trial(const BoxRow *row, bool is_store) {
    TensorMapFields fields = {NULL,
                              row->element_bytes,
                              row->rounds_to_tf32,
                              3,
                              {row->width, ROWS, PLANES},
                              {0, row->repeats_rows ? 0 : PITCH, (uint64_t)PITCH * ROWS},
                              {row->box[0], row->box[1], row->box[2]},
                              row->swizzle};
    return (Trial){"copies.cu",
                   is_store ? "store_box" : "load_box",
                   ARCH_HOPPER,
                   1,
                   32,
                   1,
                   16384,
                   .in_bytes = is_store ? box_bytes(row) : TENSOR_BYTES,
                   .out_bytes = is_store ? TENSOR_BYTES : box_bytes(row),
                   .maps = {{fields, is_store}},
                   .arguments = {row->corner[0], row->corner[1], row->corner[2], box_bytes(row), row->shared_offset}};
}

/* Of the box's nth element; -1 if it is outside. For a store, a row ends only on 16 bytes. */
static int tensor_offset(const BoxRow *row, int n, bool is_store) {
    int granule = is_store ? 16 / row->element_bytes : 1, end = ((int)row->width + granule - 1) / granule * granule;
    int width = (int)row->box[0], height = (int)row->box[1];
    int x = row->corner[0] + n % width, y = row->corner[1] + n / width % height,
        z = row->corner[2] + n / width / height;
    if (x < 0 || x >= end || y < 0 || y >= ROWS || z < 0 || z >= PLANES)
        return -1;
    return x * row->element_bytes + (row->repeats_rows ? 0 : y * PITCH) + z * PITCH * ROWS;
}

/* Each 128 bytes of shared memory permute their 16-byte pieces by their own number, modulo the pieces in a row. */
static int shared_offset(const BoxRow *row, int n) {
    int plain = n * row->element_bytes, line = (row->shared_offset + plain) / 128;
    return row->swizzle ? plain ^ line % (row->swizzle / 16) * 16 : plain;
}

/* Ties both ways, a carry into the exponent, an overflow, subnormals and infinities; but no NaN. */
static void plant_tf32_edges(uint32_t *words) {
    static const uint32_t edges[] = {0x3f801000, 0x3f803000, 0x3fffffff, 0x7f7fffff,
                                     0x00003000, 0x80000001, 0xff800000};
    for (int i = 0; i < TENSOR_BYTES / 4; i++)
        if (isnan(number_load(EVT_F32, words, i)) || i % 5 == 0)
            words[i] = edges[i % COUNT_OF(edges)];
}

static TwinCase box_case(Scope *scope, const BoxRow *row, bool is_store) {
    Trial trial = box_trial(row, is_store);
    char *in = random_bytes(scope, trial.in_bytes), *expected = NEW(scope, char, trial.out_bytes);
    if (row->rounds_to_tf32)
        plant_tf32_edges((uint32_t *)in);
    trial.in = in;
    for (int n = 0; n < box_bytes(row) / row->element_bytes; n++) {
        int in_tensor = tensor_offset(row, n, is_store), in_shared = shared_offset(row, n);
        if (in_tensor < 0)
            continue;
        char *to = expected + (is_store ? in_tensor : in_shared);
        memcpy(to, in + (is_store ? in_shared : in_tensor), (size_t)row->element_bytes);
        if (row->rounds_to_tf32)
            number_store(EVT_F32, to, 0, number_round(EVT_TF32, number_load(EVT_F32, to, 0)));
    }
    return (TwinCase){scope_printf(scope, "%s: %s", trial.kernel, row->name), trial, expected};
}

static TwinCase ring_case(Scope *scope) {
    enum { BYTES = 14 * 128, BLOCKS = 4 };
    char *in = random_bytes(scope, BYTES), *expected = NEW(scope, char, BLOCKS *BYTES);
    for (size_t block = 0; block < BLOCKS; block++)
        memcpy(expected + block * BYTES, in, BYTES);
    Trial trial = {"copies.cu", "multicast_ring",      ARCH_HOPPER, BLOCKS, 64, 2, 2048, false, in,
                   BYTES,       (size_t)BLOCKS * BYTES};
    trial.maps[0].fields = (TensorMapFields){NULL, 1, false, 3, {128, 14, 1}, {0, 128, BYTES}, {128, 1, 1}};
    return (TwinCase){trial.kernel, trial, expected};
}

static TwinCase passing_case(Scope *scope) {
    enum { BLOCKS = 3, WORDS = 32 * BLOCKS };
    uint32_t *in = random_bytes(scope, (size_t)16 * WORDS), *expected = NEW(scope, uint32_t, WORDS);
    for (size_t i = 0; i < WORDS; i++)
        expected[(i + 32) % WORDS] = in[4 * (i ^ 31) + 3];
    Trial trial = {"copies.cu", "pass_words_on",    ARCH_HOPPER,      BLOCKS, 32, BLOCKS, 2048, false,
                   in,          (size_t)16 * WORDS, (size_t)4 * WORDS};
    return (TwinCase){trial.kernel, trial, expected};
}

static TwinCase reading_case(Scope *scope) {
    enum { BLOCKS = 3, BLOCK_BYTES = 512, BYTES = BLOCKS * BLOCK_BYTES };
    char *in = random_bytes(scope, BYTES), *expected = NEW(scope, char, BYTES);
    for (int i = 0; i < BYTES; i++)
        expected[i] = in[(i + BLOCK_BYTES) % BYTES];
    Trial trial = {"copies.cu", "read_next_block", ARCH_HOPPER, BLOCKS, 32, BLOCKS, 1024, false, in, BYTES, BYTES};
    return (TwinCase){trial.kernel, trial, expected};
}

static TwinCase identity_case(Scope *scope) {
    enum { THREADS = 4 * 64 };
    uint32_t *expected = NEW(scope, uint32_t, 2 * THREADS);
    for (size_t i = 0; i < THREADS; i++) {
        expected[2 * i] = i % 32 == 0;
        expected[2 * i + 1] = i / 64 % 2 ? 0x1000400 : 0x400;
    }
    Trial trial = {"copies.cu", "identify", ARCH_HOPPER, 4, 64, 2, 1024, false, expected, 16, (size_t)8 * THREADS};
    return (TwinCase){"the elected lane and the base of shared memory", trial, expected};
}

TwinCases copy_cases(Scope *scope) {
    TwinCases cases = {0};
    PUSH(scope, cases, identity_case(scope));
    PUSH(scope, cases, ring_case(scope));
    PUSH(scope, cases, passing_case(scope));
    PUSH(scope, cases, reading_case(scope));
    for (int i = 0; i < COUNT_OF(stores); i++)
        PUSH(scope, cases, box_case(scope, &stores[i], true));
    for (int i = 0; i < COUNT_OF(loads); i++)
        PUSH(scope, cases, box_case(scope, &loads[i], false));
    return cases;
}
