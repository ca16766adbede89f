// Names that every kernel file shares. No toolkit header is included anywhere, which keeps compiles short.
// Generated source defines EVT_ARCH first: the architecture planned for, which may be older than the one compiled for.
#pragma once

#include "ptx/dialect.cuh"

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using i64 = long long;

// In the order of evt_type, on which the simulator relies.
enum class Type { f32, tf32, f16, bf16, e4m3, e5m2, i32, i8, u8, i4, boolean, i64, u4, e2m1, e8m0 };

constexpr u32 CANONICAL_NAN_BITS = 0x7fffffff;

// An address in the block's shared memory.
using Shared = u32;

template <int COUNT> struct alignas(4 * COUNT) Words { u32 word[COUNT]; };

// Opaque: the host encodes it, and a kernel passes on its address in the parameters, never a copy.
struct alignas(128) TensorMap {
    u64 opaque[16];
};

template <bool CONDITION, class Then, class Else> struct Choice { using Result = Then; };
template <class Then, class Else> struct Choice<false, Then, Else> { using Result = Else; };
template <bool CONDITION, class Then, class Else> using Choose = typename Choice<CONDITION, Then, Else>::Result;

template <int SIZE> using WordsOf = Words<(SIZE + 3) / 4>;

// Plain data of 1, 2, 4, 8 or 16 bytes.
template <int SIZE> using Bytes = Choose<SIZE == 1, u8, Choose<SIZE == 2, u16, Choose<SIZE == 4, u32, WordsOf<SIZE>>>>;

template <class T> DEVICE constexpr T least(T a, T b) { return a < b ? a : b; }
template <class T> DEVICE constexpr T greatest(T a, T b) { return a > b ? a : b; }
