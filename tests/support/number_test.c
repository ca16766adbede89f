#include "harness/scoped.h"
#include "support/number.h"

#include <math.h>

Test(number, casts_round_to_even_and_saturate_or_overflow) {
    static const struct {
        evt_type type;
        double value, rounded;
    } cases[] = {
        {EVT_F16, 2049, 2048},
        {EVT_F16, 2051, 2052},
        {EVT_F16, 65519, 65504},
        {EVT_F16, 65520, INFINITY},
        {EVT_F16, 0x1p-25, 0},
        {EVT_F16, 0x1.8p-24, 0x1p-23},
        {EVT_BF16, 257, 256},
        {EVT_BF16, 259, 260},
        {EVT_TF32, 1 + 0x1p-11, 1},
        {EVT_E4M3, 464, 448},
        {EVT_E4M3, -1000, -448},
        {EVT_E4M3, INFINITY, 448},
        {EVT_E5M2, INFINITY, 57344},
        {EVT_I8, 2.5, 2},
        {EVT_I8, -300, -128},
        {EVT_U8, NAN, 0},
        {EVT_I4, 7.6, 7},
        {EVT_I32, 1e10, 2147483647},
        {EVT_BOOL, NAN, 1},
        {EVT_BOOL, -0.0, 0},
    };
    for (int row = 0; row < COUNT_OF(cases); row++) {
        _Alignas(4) char memory[8] = {0};
        number_store(cases[row].type, memory, 1, cases[row].value);
        cr_expect_eq(number_round(cases[row].type, cases[row].value), cases[row].rounded, "row %d", row);
        cr_expect_eq(number_load(cases[row].type, memory, 1), cases[row].rounded, "row %d", row);
    }
}

Test(number, every_narrow_float_survives_a_round_trip) {
    static const struct {
        evt_type type;
        int nans;
        uint16_t one;
    } cases[] = {{EVT_F16, 2046, 0x3c00}, {EVT_BF16, 254, 0x3f80}, {EVT_E4M3, 2, 0x38}, {EVT_E5M2, 6, 0x3c}};
    for (int row = 0; row < COUNT_OF(cases); row++) {
        evt_type type = cases[row].type;
        int nans = 0, changed = 0;
        for (int pattern = 0; pattern < 1 << type_bits(type); pattern++) {
            uint16_t bits = (uint16_t)pattern, again = 0;
            double value = number_load(type, &bits, 0);
            number_store(type, &again, 0, value);
            nans += isnan(value) && isnan(number_load(type, &again, 0));
            changed += !isnan(value) && again != bits;
        }
        cr_expect_eq(number_load(type, &cases[row].one, 0), 1.0, "%s", type_name(type));
        cr_expect_eq(nans, cases[row].nans, "%s", type_name(type));
        cr_expect_eq(changed, type == EVT_E5M2 ? 2 : 0, "%s: only fp8 infinities saturate", type_name(type));
    }
}
