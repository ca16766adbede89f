#include "support/number.h"

#include <float.h>
#include <math.h>
#include <string.h>
#include <strings.h>

PORTABLE_DATA const TypeInfo type_table[TYPE_COUNT] = {
    [EVT_TYPE_UNSET] = {"unset"},
#define TYPE(enumerator, ...) [enumerator] = {__VA_ARGS__},
#include "support/types.def"
#undef TYPE
};

static bool is_among(const char *name, const char *names) {
    size_t length = strlen(name);
    for (; (names = strchr(names, ' ')); names++)
        if (strcspn(names + 1, " ") == length && strncasecmp(names + 1, name, length) == 0)
            return true;
    return false;
}

evt_type type_from_name(const char *name) {
    static const char *const modules[] = {"torch.", "numpy.", "np."};
    for (int i = 0; i < COUNT_OF(modules); i++)
        if (strncasecmp(name, modules[i], strlen(modules[i])) == 0)
            name += strlen(modules[i]);
    for (int type = EVT_F32; type < TYPE_COUNT; type++)
        if (strcasecmp(name, type_table[type].name) == 0 || is_among(name, type_table[type].other_names))
            return (evt_type)type;
    return EVT_TYPE_UNSET;
}

static int exponent_bias(const TypeInfo *info) { return (1 << (info->exponent_bits - 1)) - 1; }

static double power_of_two(int exponent) {
    uint64_t bits = (uint64_t)(exponent + 1023) << 52;
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static int exponent_of(double magnitude) {
    uint64_t bits;
    memcpy(&bits, &magnitude, sizeof bits);
    return (int)(bits >> 52) - 1023;
}

/* The exponent that the format gives a finite magnitude; denormals share the least. */
static int exponent_in(const TypeInfo *info, double magnitude) {
    int exponent = exponent_of(magnitude), least = 1 - exponent_bias(info);
    return exponent < least ? least : exponent;
}

static double at_most(double value, double limit) { return value < limit ? value : limit; }

static double round_to_integer(const TypeInfo *info, double value) {
    double clamped = at_most(value > info->lowest ? value : info->lowest, info->highest);
    double pivot = copysign(0x1p52, clamped); // in a sum with this, double's own rounding falls on the units
    return fabs(clamped) < 0x1p52 ? (clamped + pivot) - pivot : clamped;
}

static double round_up_to_power(const TypeInfo *info, double value) {
    double clamped = at_most(value > info->lowest ? value : info->lowest, info->highest);
    double below = power_of_two(exponent_of(clamped));
    return below < clamped ? 2 * below : below;
}

static int64_t nearest_i64(double value) { return value >= 0x1p63 ? INT64_MAX : (int64_t)number_round(EVT_I64, value); }

/* Rounds to odd, so that a second rounding, to a narrower type, is the only one that counts. */
static double narrowable(int64_t whole) {
    bool is_exact = whole >= -((int64_t)1 << 53) && whole <= (int64_t)1 << 53;
    return (double)(is_exact || !(whole & 0x7ff) ? whole : (whole & ~(int64_t)0x7ff) | 0x800);
}

double number_round(evt_type type, double value) {
    const TypeInfo *info = &type_table[type];
    if (type == EVT_F32)
        return (float)value;
    if (type == EVT_BOOL)
        return value != 0;
    if (isnan(value))
        return type_has_nan(type) ? value : 0;
    if (!type_is_float(type))
        return round_to_integer(info, value);
    if (type == EVT_E8M0)
        return round_up_to_power(info, value);
    double magnitude = fabs(value);
    if (magnitude < 2 * info->highest) {
        // In a sum with this, double's own rounding falls on the format's last place.
        double pivot = power_of_two(exponent_in(info, magnitude) - info->fraction_bits + 52);
        magnitude = (magnitude + pivot) - pivot;
    }
    if (magnitude > info->highest)
        magnitude = info->saturates ? info->highest : INFINITY;
    return copysign(magnitude, value);
}

bool number_fits(evt_type type, double value) {
    const TypeInfo *info = &type_table[type];
    if (!type_is_float(type))
        return number_round(type, value) == value && value < 0x1p63;
    if (!isfinite(value))
        return isnan(value) ? type_has_nan(type) : !info->saturates;
    if (type == EVT_E8M0)
        return value >= info->lowest && value <= info->highest;
    double half_step = power_of_two(exponent_in(info, info->highest) - info->fraction_bits - 1);
    return fabs(value) < info->highest + half_step;
}

Number number_convert(evt_type to, evt_type from, Number number) {
    if (to == EVT_I64)
        return from == EVT_I64 ? number : (Number){.whole = nearest_i64(number.real)};
    return (Number){number_round(to, from == EVT_I64 ? narrowable(number.whole) : number.real)};
}

bool number_converts(evt_type to, evt_type from, Number number) {
    return from != EVT_I64 ? number_fits(to, number.real) : to == EVT_I64 || number_fits(to, narrowable(number.whole));
}

static double decode_narrow_float(evt_type type, unsigned bits) {
    const TypeInfo *info = &type_table[type];
    unsigned sign = 1U << (info->bits - 1), hidden = 1U << info->fraction_bits;
    unsigned field = (bits & ~sign) >> info->fraction_bits, fraction = bits % hidden;
    int exponent = (field ? (int)field : 1) - exponent_bias(info);
    double magnitude = (field ? hidden + fraction : fraction) * power_of_two(exponent - info->fraction_bits);
    if (magnitude > info->highest)
        magnitude = fraction ? NAN : INFINITY;
    return bits & sign ? -magnitude : magnitude;
}

static unsigned encode_narrow_float(evt_type type, double rounded) {
    const TypeInfo *info = &type_table[type];
    unsigned sign = 1U << (info->bits - 1);
    if (isnan(rounded))
        return sign - 1;
    double magnitude = isinf(rounded) ? power_of_two(exponent_bias(info) + 1) : fabs(rounded);
    int exponent = exponent_in(info, magnitude);
    unsigned significand = (unsigned)(magnitude * power_of_two(info->fraction_bits - exponent));
    unsigned below = (unsigned)(exponent + exponent_bias(info) - 1) << info->fraction_bits; // the hidden bit adds one
    return (signbit(rounded) ? sign : 0) | (below + significand);
}

static int load_nibble(const uint8_t *bytes, int64_t index) { return bytes[index >> 1] >> (4 * (index & 1)) & 15; }

static void store_nibble(uint8_t *bytes, int64_t index, unsigned bits) {
    int shift = 4 * (int)(index & 1);
    bytes[index >> 1] = (uint8_t)((bytes[index >> 1] & ~(15U << shift)) | (bits & 15) << shift);
}

double number_load(evt_type type, const void *data, int64_t index) {
    switch (type) {
    case EVT_F32:
        return ((const float *)data)[index];
    case EVT_TF32:
        return number_round(type, ((const float *)data)[index]);
    case EVT_F16:
    case EVT_BF16:
        return decode_narrow_float(type, ((const uint16_t *)data)[index]);
    case EVT_E4M3:
    case EVT_E5M2:
        return decode_narrow_float(type, ((const uint8_t *)data)[index]);
    case EVT_I32:
        return ((const int32_t *)data)[index];
    case EVT_I64:
        return (double)((const int64_t *)data)[index];
    case EVT_I8:
        return ((const int8_t *)data)[index];
    case EVT_I4:
        return (load_nibble(data, index) ^ 8) - 8;
    case EVT_U4:
        return load_nibble(data, index);
    case EVT_E2M1:
        return decode_narrow_float(type, (unsigned)load_nibble(data, index));
    case EVT_E8M0:
        return ((const uint8_t *)data)[index] == UINT8_MAX ? NAN : power_of_two(((const uint8_t *)data)[index] - 127);
    case EVT_BOOL:
        return ((const uint8_t *)data)[index] != 0;
    default:
        return ((const uint8_t *)data)[index];
    }
}

void number_store(evt_type type, void *data, int64_t index, double value) {
    double rounded = number_round(type, value);
    uint8_t *bytes = data;
    switch (type) {
    case EVT_F32:
    case EVT_TF32:
        ((float *)data)[index] = (float)rounded;
        break;
    case EVT_F16:
    case EVT_BF16:
        ((uint16_t *)data)[index] = (uint16_t)encode_narrow_float(type, rounded);
        break;
    case EVT_E4M3:
    case EVT_E5M2:
        bytes[index] = (uint8_t)encode_narrow_float(type, rounded);
        break;
    case EVT_I32:
        ((int32_t *)data)[index] = (int32_t)rounded;
        break;
    case EVT_I64:
        ((int64_t *)data)[index] = nearest_i64(rounded);
        break;
    case EVT_I4:
    case EVT_U4:
        store_nibble(bytes, index, (unsigned)(int)rounded);
        break;
    case EVT_E2M1:
        store_nibble(bytes, index, encode_narrow_float(type, rounded));
        break;
    case EVT_E8M0:
        bytes[index] = isnan(rounded) ? UINT8_MAX : (uint8_t)(exponent_of(rounded) + 127);
        break;
    default:
        bytes[index] = (uint8_t)(int)rounded;
    }
}
