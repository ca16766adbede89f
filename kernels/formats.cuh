// The element types: their bits in memory, and the f32, i32 or i64 values that arithmetic sees.
#pragma once

#include "ptx/convert.cuh"
#include "ptx/maths.cuh"
#include "ptx/memory.cuh"

template <Type T> constexpr bool IS_FLOAT = T <= Type::e5m2 || T == Type::e2m1 || T == Type::e8m0;
template <Type T> constexpr bool IS_NIBBLE = T == Type::e2m1 || T == Type::i4 || T == Type::u4;
template <Type T> using Value = Choose<IS_FLOAT<T>, float, Choose<T == Type::i64, i64, int>>;
template <Type T> using Bits = Choose<T == Type::i64, u64, u32>;

// A nibble takes a whole byte everywhere but in global memory.
template <Type T>
constexpr int BYTES = T == Type::i64                                        ? 8
                      : T == Type::f32 || T == Type::tf32 || T == Type::i32 ? 4
                      : T == Type::f16 || T == Type::bf16                   ? 2
                                                                            : 1;
template <Type T> constexpr int WIDTH = IS_NIBBLE<T> ? 4 : 8 * BYTES<T>;

constexpr u32 SIGN_BIT = 0x80000000, INFINITY_BITS = 0x7f800000;

// Rounds to nearest even at bit DROPPED, and keeps NaN.
template <int DROPPED> DEVICE u32 round_bits(float x) {
    u32 bits = float_bits(x);
    u32 rounded = x != x ? ~SIGN_BIT : bits + (1u << (DROPPED - 1)) - 1 + (bits >> DROPPED & 1);
    return rounded >> DROPPED << DROPPED;
}

#if EVT_ARCH < 80
DEVICE u32 pack_bf16(float low, float high) { return round_bits<16>(low) >> 16 | round_bits<16>(high); }
#endif

#if EVT_ARCH < 89
template <Type T> DEVICE u32 encode_fp8(float x) {
    constexpr int FRACTION = T == Type::e4m3 ? 3 : 2, BIAS = T == Type::e4m3 ? 7 : 15;
    float magnitude = least(bits_float(float_bits(x) & ~SIGN_BIT), T == Type::e4m3 ? 448.0f : 57344.0f);
    u32 normal = (round_bits<23 - FRACTION>(magnitude) >> (23 - FRACTION)) - ((127 - BIAS) << FRACTION);
    u32 denormal = float_to_int(magnitude * float(1 << (BIAS - 1 + FRACTION)));
    return x != x ? 0x7f : float_bits(x) >> 31 << 7 | (denormal <= 1 << FRACTION ? denormal : normal);
}
template <Type T> DEVICE u16 pack_fp8(float low, float high) { return encode_fp8<T>(low) | encode_fp8<T>(high) << 8; }
#endif

// Its magnitudes step by 0.5 up to 2, by 1 up to 4, and then by 2. NaN becomes 0.
DEVICE u32 encode_e2m1(float x) {
    const float size = least(bits_float(float_bits(x) & ~SIGN_BIT), 6.0f);
    const u32 code = size < 2 ? float_to_int(2 * size) : (round_bits<22>(size) >> 22) - 2 * 126;
    return x != x ? 0 : float_bits(x) >> 31 << 3 | code;
}

// Rounds up. The least value, 2^-127, is a denormal f32.
DEVICE u32 encode_e8m0(float x) {
    return x != x ? 0xff : x <= 0x1p-127f ? 0 : least((float_bits(x) + 0x7fffff) >> 23, 254u);
}

// Reads only the type's own low bits.
template <Type T> DEVICE Value<T> decode(Bits<T> bits) {
    if constexpr (T == Type::f32)
        return bits_float(bits);
    else if constexpr (T == Type::tf32)
        return bits_float(round_bits<13>(bits_float(bits)));
    else if constexpr (T == Type::f16)
        return f16_to_float(u16(bits));
    else if constexpr (T == Type::bf16)
        return bits_float(bits << 16);
    else if constexpr (T == Type::e5m2)
        return f16_to_float(u16(bits << 8));
    else if constexpr (T == Type::e4m3) // an f16 with the same fields is 2^-8 of the value
        return 256.0f * f16_to_float((bits & 0x7f) == 0x7f ? 0x7fff : (bits & 0x80) << 8 | (bits & 0x7f) << 7);
    else if constexpr (T == Type::e2m1) // likewise, 2^-14
        return 16384.0f * f16_to_float((bits & 8) << 12 | (bits & 7) << 9);
    else if constexpr (T == Type::e8m0)
        return bits_float((bits & 0xff) == 0xff ? CANONICAL_NAN_BITS : greatest((bits & 0xff) << 23, 1u << 22));
    else if constexpr (T == Type::u4)
        return bits & 0xf;
    else if constexpr (T == Type::i8)
        return int(bits << 24) >> 24;
    else if constexpr (T == Type::i4)
        return int(bits << 28) >> 28;
    else if constexpr (T == Type::u8)
        return bits & 0xff;
    else if constexpr (T == Type::boolean)
        return (bits & 0xff) != 0;
    else
        return bits;
}

// Element `place` of a word that holds several.
template <Type T> DEVICE Value<T> decode(u32 word, int place) {
    if constexpr (T == Type::bf16)
        return bits_float(place ? word & 0xffff0000 : word << 16);
    else
        return decode<T>(word >> (8 * BYTES<T> * place));
}

// The language's unpack: field `number` of an int or an i64, from the lowest.
template <Type T, class Word> DEVICE Value<T> unpack(Word word, int number) {
    return decode<T>(Bits<T>(word >> number * WIDTH<T>));
}

DEVICE int nearest_integer(float x) { return float_to_int(x); }
DEVICE int nearest_integer(int x) { return x; }
DEVICE int nearest_integer(i64 x) { return x == int(x) ? int(x) : int(x >> 63) ^ int(~SIGN_BIT); }

DEVICE i64 nearest_i64(float x) {
    return x != x ? 0 : x >= 0x1p63f ? i64(~0ull >> 1) : i64(round_to_even(greatest(x, -0x1p63f)));
}
DEVICE i64 nearest_i64(int x) { return x; }
DEVICE i64 nearest_i64(i64 x) { return x; }

// Rounds to odd, so that a second rounding, to a narrower type, is the only one that counts.
DEVICE float narrowable(int x) {
    bool exact = x >= -(1 << 24) && x <= 1 << 24;
    return float(exact || !(x & 0xff) ? x : (x & ~0xff) | 0x100);
}
DEVICE float narrowable(i64 x) {
    const float nearest = float(x);
    const i64 excess = nearest == 0x1p63f ? 1 : i64(nearest) - x;
    const u32 bits = float_bits(nearest);
    return !excess || bits & 1 ? nearest : bits_float((excess > 0) == (x > 0) ? bits - 1 : bits + 1);
}
DEVICE float narrowable(float x) { return x; }

// Two values of a type of one or two bytes, the first in the low bits.
template <Type T, class From> DEVICE u32 encode_pair(From low, From high);

// Rounds, and saturates or overflows, as the language's cast does.
template <Type T, class From> DEVICE Bits<T> encode(From x) {
    if constexpr (T == Type::f32)
        return float_bits(float(x));
    else if constexpr (T == Type::tf32)
        return round_bits<13>(narrowable(x));
    else if constexpr (T == Type::e2m1)
        return encode_e2m1(narrowable(x));
    else if constexpr (T == Type::e8m0)
        return encode_e8m0(narrowable(x));
    else if constexpr (IS_FLOAT<T>)
        return encode_pair<T>(x, From(0));
    else if constexpr (T == Type::boolean)
        return x != 0;
    else if constexpr (T == Type::i32)
        return nearest_integer(x);
    else if constexpr (T == Type::i64)
        return nearest_i64(x);
    else {
        constexpr bool IS_SIGNED = T == Type::i8 || T == Type::i4;
        constexpr int HIGHEST = (1 << (WIDTH<T> - IS_SIGNED)) - 1, LOWEST = IS_SIGNED ? ~HIGHEST : 0;
        return least(greatest(nearest_integer(x), LOWEST), HIGHEST) & 0xff;
    }
}

template <Type T, class From> DEVICE u32 encode_pair(From low, From high) {
    if constexpr (T == Type::f16)
        return pack_f16(narrowable(low), narrowable(high));
    else if constexpr (T == Type::bf16)
        return pack_bf16(narrowable(low), narrowable(high));
    else if constexpr (T == Type::e4m3 || T == Type::e5m2)
        return pack_fp8<T>(narrowable(low), narrowable(high));
    else
        return encode<T>(low) | encode<T>(high) << 8;
}

template <Type T, class From> DEVICE Value<T> cast(From x) { return decode<T>(encode<T>(x)); }

// Offsets count elements. A load that is not `inside` reads nothing and gives zero.
template <Type T, class Index> DEVICE Bits<T> load_bits(const char *tensor, Index offset, bool inside = true) {
    if (!inside)
        return 0;
    if constexpr (IS_NIBBLE<T>)
        return load_global<u8>(tensor + (offset >> 1)) >> (offset & 1) * 4;
    else if constexpr (T == Type::i64)
        return load_global<u64>(tensor + i64(offset) * 8);
    else
        return load_global<Bytes<BYTES<T>>>(tensor + i64(offset) * BYTES<T>);
}

template <Type T, bool CONTESTED = false, class Index>
DEVICE void store_bits(char *tensor, Index offset, Bits<T> bits) {
    if constexpr (IS_NIBBLE<T>)
        store_global_bits<CONTESTED>(tensor + (offset >> 1), 0xf << (offset & 1) * 4, bits << (offset & 1) * 4);
    else if constexpr (T == Type::i64)
        store_global(tensor + i64(offset) * 8, bits);
    else
        store_global(tensor + i64(offset) * BYTES<T>, Bytes<BYTES<T>>(bits));
}

template <Type T, class Index> DEVICE Value<T> load(const char *tensor, Index offset, bool inside = true) {
    return decode<T>(load_bits<T>(tensor, offset, inside));
}

template <Type T, bool CONTESTED = false, class Index, class From>
DEVICE void store(char *tensor, Index offset, From value) {
    store_bits<T, CONTESTED>(tensor, offset, encode<T>(value));
}

// Values that make 16 bytes, at an offset that is aligned to as many.
template <Type T, class Index, class... From> DEVICE void store_vector(char *tensor, Index offset, From... values) {
    const Value<T> run[] = {Value<T>(values)...};
    Words<4> words = {};
    UNROLL for (int j = 0; j < 16 / BYTES<T>; j++) {
        if constexpr (BYTES<T> == 4)
            words.word[j] = encode<T>(run[j]);
        else if (j % 2 == 0)
            words.word[j * BYTES<T> / 4] |= encode_pair<T>(run[j], run[j + 1]) << j * BYTES<T> % 4 * 8;
    }
    store_global(tensor + i64(offset) * BYTES<T>, words);
}

// An f32 as two tf32: a b is then high(a) high(b) + high(a) low(b) + low(a) high(b). An infinity goes in the low part,
// beside a high part of 1: in the high part it would meet the other factor's low part, of any sign or zero.
DEVICE float split_high(float x) {
    u32 sign = float_bits(x) & SIGN_BIT, magnitude = float_bits(x) & ~SIGN_BIT;
    u32 rounded = round_bits<13>(bits_float(magnitude));
    if (magnitude >= INFINITY_BITS)
        return bits_float(sign | float_bits(1.0f));
    constexpr u32 LEAST = 1 << 13; // only zero has a zero high part, or its product with an infinity would be NaN
    return bits_float(sign | (magnitude ? least(greatest(rounded, LEAST), INFINITY_BITS - LEAST) : 0));
}
DEVICE float split_low(float x) { return bits_float(round_bits<13>(x - split_high(x))); }
