/* The element types, and conversions between them and double, which holds every value of each exactly but
 * for i64's. What may meet an i64 works on Numbers. */
#pragma once

#include "support/scope.h"

enum {
    TYPE_COUNT = 1   // EVT_TYPE_UNSET
#define TYPE(...) +1 // NOLINT(bugprone-macro-parentheses): a term of the sum
#include "support/types.def"
#undef TYPE
};

typedef struct TypeInfo {
    const char *name, *other_names;
    int bits;          // of storage
    int exponent_bits; // 0 for integers and bool
    int fraction_bits;
    bool saturates;         // or else overflows to infinity
    double lowest, highest; // finite. i64's highest is rounded up to 2^63
} TypeInfo;

PORTABLE const TypeInfo type_table[TYPE_COUNT];

static inline const char *type_name(evt_type type) { return type_table[type].name; }
static inline int type_bits(evt_type type) { return type_table[type].bits; }
static inline bool type_is_float(evt_type type) { return type_table[type].exponent_bits > 0; }
static inline bool type_is_fp8(evt_type type) { return type == EVT_E4M3 || type == EVT_E5M2; }
static inline bool type_is_integer(evt_type type) { return !type_is_float(type) && type != EVT_BOOL; }
static inline bool type_has_nan(evt_type type) { return type_is_float(type) && type != EVT_E2M1; }

/* Two elements share a byte, the first in its low half. */
static inline bool type_is_nibble(evt_type type) { return type_bits(type) == 4; }

/* A type of whole bytes that has all its values. */
static inline evt_type type_in_bytes(evt_type type) {
    return type == EVT_I4 ? EVT_I8 : type == EVT_U4 ? EVT_U8 : type == EVT_E2M1 ? EVT_F16 : type;
}

/* The type that arithmetic sees: f32, i32 or i64. */
static inline evt_type type_widened(evt_type type) {
    return type_is_float(type) ? EVT_F32 : type == EVT_I64 ? EVT_I64 : EVT_I32;
}

/* The type in memory, where tf32 is f32. */
static inline evt_type type_stored(evt_type type) { return type == EVT_TF32 ? EVT_F32 : type; }

/* Takes our names, NumPy's and PyTorch's, in any letter case. EVT_TYPE_UNSET for anything else. */
PORTABLE evt_type type_from_name(const char *name);

/* The language's cast: to nearest even, or up for e8m0, then saturating or overflowing as the type does. */
PORTABLE double number_round(evt_type type, double value);

/* Whether a float type would only round the value, and not clip it; or whether any other type has that very value. */
PORTABLE bool number_fits(evt_type type, double value);

/* Element `index` counts from `data` and may be negative. A store rounds. Two stores to one byte must not race. */
PORTABLE double number_load(evt_type type, const void *data, int64_t index);
PORTABLE void number_store(evt_type type, void *data, int64_t index, double value);

/* Eight bytes that may be loaded and stored as any type. */
typedef union NumberBits {
    int64_t whole;
    float singles[2];
    int32_t integers[2];
    uint16_t halves[4];
} NumberBits;

/* A value of any type, exactly. */
typedef union Number {
    double real;
    int64_t whole; // of an i64, and of no other type
} Number;

static inline double number_real(evt_type type, Number number) {
    return type == EVT_I64 ? (double)number.whole : number.real;
}

/* The language's cast, which rounds once. */
PORTABLE Number number_convert(evt_type to, evt_type from, Number number);

/* As number_fits. */
PORTABLE bool number_converts(evt_type to, evt_type from, Number number);

static inline Number number_read(evt_type type, const void *data, int64_t index) {
    return type == EVT_I64 ? (Number){.whole = ((const int64_t *)data)[index]}
                           : (Number){number_load(type, data, index)};
}

static inline void number_write(evt_type type, void *data, int64_t index, Number number) {
    if (type == EVT_I64)
        ((int64_t *)data)[index] = number.whole;
    else
        number_store(type, data, index, number.real);
}
