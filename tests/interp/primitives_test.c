#include "harness/scoped.h"
#include "ir/evaluate.h"

#include <math.h>

Test(primitives, edge_cases_have_the_languages_values) {
    static const struct {
        Op op;
        evt_type type;
        double operands[3], expected;
    } cases[] = {
        {OP_ADD, EVT_I32, {INT32_MAX, 1}, INT32_MIN},
        {OP_ADD, EVT_F32, {0x1p24, 1}, 0x1p24},
        {OP_SUBTRACT, EVT_I32, {INT32_MIN, 1}, INT32_MAX},
        {OP_MULTIPLY, EVT_I32, {INT32_MAX, INT32_MAX}, 1},
        {OP_MULTIPLY, EVT_F32, {0, NAN}, NAN},
        {OP_NEGATIVE, EVT_I32, {INT32_MIN}, INT32_MIN},
        {OP_NEGATIVE, EVT_I32, {0}, 0},
        {OP_ABS, EVT_I32, {INT32_MIN}, INT32_MIN},
        {OP_FLOOR_DIVIDE, EVT_I32, {-7, 2}, -4},
        {OP_FLOOR_DIVIDE, EVT_I32, {7, 0}, 0},
        {OP_FLOOR_DIVIDE, EVT_I32, {INT32_MIN, -1}, INT32_MIN},
        {OP_FLOOR_DIVIDE, EVT_F32, {1, 0.1F}, 9}, // 0.1F is a little over a tenth
        {OP_FLOOR_DIVIDE, EVT_F32, {-1, INFINITY}, -1},
        {OP_FLOOR_DIVIDE, EVT_F32, {INFINITY, 2}, NAN},
        {OP_FLOOR_DIVIDE, EVT_F32, {1, 0}, INFINITY},
        {OP_REMAINDER, EVT_I32, {-7, 2}, 1},
        {OP_REMAINDER, EVT_I32, {7, -2}, -1},
        {OP_REMAINDER, EVT_I32, {6, -2}, 0},
        {OP_REMAINDER, EVT_I32, {7, 0}, 0},
        {OP_REMAINDER, EVT_F32, {6, -2}, -0.0},
        {OP_REMAINDER, EVT_F32, {-1, INFINITY}, INFINITY},
        {OP_REMAINDER, EVT_F32, {1, 0}, NAN},
        {OP_LEFT_SHIFT, EVT_I32, {-1, 31}, INT32_MIN},
        {OP_LEFT_SHIFT, EVT_I32, {1, 32}, 0},
        {OP_LEFT_SHIFT, EVT_I32, {5, -1}, 5},
        {OP_RIGHT_SHIFT, EVT_I32, {-8, 100}, -1},
        {OP_INVERT, EVT_I32, {1}, -2},
        {OP_INVERT, EVT_BOOL, {1}, 0},
        {OP_MAXIMUM, EVT_F32, {-0.0, 0}, 0},
        {OP_MAXIMUM, EVT_F32, {0, -0.0}, 0},
        {OP_MAXIMUM, EVT_F32, {1, NAN}, NAN},
        {OP_MINIMUM, EVT_F32, {0, -0.0}, -0.0},
        {OP_MINIMUM, EVT_F32, {NAN, 1}, NAN},
        {OP_MULTIPLY_ADD, EVT_F32, {1 + 0x1p-12, 1 + 0x1p-12, -1}, 0x1p-11 + 0x1p-24},
        {OP_MULTIPLY_ADD, EVT_F32, {1 + 0x1p-12, 1 + 0x1p-12, 0x1p-100}, 1 + 0x1p-11 + 0x1p-23}, // just past a tie
        {OP_POWER, EVT_F32, {NAN, 0}, 1},
        {OP_POWER, EVT_F32, {-8, 0.5}, NAN},
        {OP_ROUND, EVT_F32, {2.5}, 2},
        {OP_SIGN, EVT_F32, {-0.0}, 0},
        {OP_SIGMOID, EVT_F32, {-1000}, 0},
        {OP_NOT_EQUAL, EVT_BOOL, {NAN, NAN}, 1},
        {OP_CAST, EVT_I8, {NAN}, 0},
        {OP_CAST, EVT_BOOL, {NAN}, 1},
        {OP_CAST, EVT_F16, {65520}, INFINITY},
    };
    for (int row = 0; row < COUNT_OF(cases); row++) {
        double got = op_evaluate(cases[row].op, cases[row].type, cases[row].operands), expected = cases[row].expected;
        bool same = isnan(expected) ? isnan(got) : got == expected && !signbit(got) == !signbit(expected);
        cr_expect(same, "row %d, %s: got %a, not %a", row, op_table[cases[row].op].name, got, expected);
    }
}

Test(primitives, random_gives_the_published_philox_block_for_zero) {
    static const uint32_t words[] = {0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8};
    for (int i = 0; i < COUNT_OF(words); i++)
        cr_expect_eq(random_element(0, i), (words[i] >> 8) * 0x1p-24, "word %d", i);
}
