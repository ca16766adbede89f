// wgmma, and the moving of registers between warpgroups. All 128 threads of a warpgroup make each call alike.
#pragma once

#include "base.cuh"

template <int REGISTERS> DEVICE void registers_shrink() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}
template <int REGISTERS> DEVICE void registers_grow() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int PENDING> DEVICE void wgmma_wait() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// The parts of the instruction's name that depend on the operand types.
template <Type TYPE> struct WgmmaName;
#define WGMMA_NAME(type, spelling, depth_and_sum)                                                                      \
    template <> struct WgmmaName<Type::type> { static constexpr char operand[] = spelling, shape[] = depth_and_sum; };
WGMMA_NAME(f16, ".f16", "k16.f32")
WGMMA_NAME(bf16, ".bf16", "k16.f32")
WGMMA_NAME(tf32, ".tf32", "k8.f32")
WGMMA_NAME(e4m3, ".e4m3", "k32.f32")
WGMMA_NAME(e5m2, ".e5m2", "k32.f32")
WGMMA_NAME(i8, ".s8", "k32.s32")
WGMMA_NAME(u8, ".u8", "k32.s32")

// clang-format off
#define SUMS_4(kind, i) kind(d[i]), kind(d[i + 1]), kind(d[i + 2]), kind(d[i + 3])
#define SUMS_8(kind) SUMS_4(kind, 0), SUMS_4(kind, 4)
#define SUMS_16(kind) SUMS_FROM(kind, 0)
#define SUMS_FROM(kind, i) SUMS_4(kind, i), SUMS_4(kind, i + 4), SUMS_4(kind, i + 8), SUMS_4(kind, i + 12)
#define SUMS_32(kind) SUMS_FROM(kind, 0), SUMS_FROM(kind, 16)
#define SUMS_64(kind) SUMS_32(kind), SUMS_FROM(kind, 32), SUMS_FROM(kind, 48)
#define SUMS_96(kind) SUMS_64(kind), SUMS_FROM(kind, 64), SUMS_FROM(kind, 80)
#define SUMS_128(kind) SUMS_96(kind), SUMS_FROM(kind, 96), SUMS_FROM(kind, 112)
#define DECADE(d) ",%" #d "0,%" #d "1,%" #d "2,%" #d "3,%" #d "4,%" #d "5,%" #d "6,%" #d "7,%" #d "8,%" #d "9"
#define BELOW_8 "%0,%1,%2,%3,%4,%5,%6,%7"
#define BELOW_30 BELOW_8 ",%8,%9" DECADE(1) DECADE(2)
#define BELOW_60 BELOW_30 DECADE(3) DECADE(4) DECADE(5)
#define BELOW_90 BELOW_60 DECADE(6) DECADE(7) DECADE(8)
#define BELOW_120 BELOW_90 DECADE(9) DECADE(10) DECADE(11)
#define WGMMA_ASM(sums, text)                                                                                          \
    asm volatile(text : sums : "l"(a), "l"(b), "r"(int(accumulate)), "n"(N), "C"(WgmmaName<A>::shape),                 \
                 "C"(WgmmaName<A>::operand), "C"(WgmmaName<B>::operand), "n"(int(A_MN_MAJOR)), "n"(int(B_MN_MAJOR))    \
                 : "memory")
// `count` sums, listed in `list`, and then the operand numbers of WGMMA_ASM's inputs.
#define WGMMA(count, list, a, b, flag, n, shape, type_a, type_b, major_a, major_b)                                     \
    if constexpr (N == 2 * count) {                                                                                    \
        if constexpr (A == Type::i8 || A == Type::u8)                                                                  \
            WGMMA_ASM(SUMS_##count("+r"), WGMMA_TEXT(list, a, b, flag, n, shape, type_a, type_b) ";}");                \
        else if constexpr (A == Type::f16 || A == Type::bf16)                                                          \
            WGMMA_ASM(SUMS_##count("+f"), WGMMA_TEXT(list, a, b, flag, n, shape, type_a, type_b)                       \
                      ", 1, 1, %" #major_a ", %" #major_b ";}");                                                       \
        else                                                                                                           \
            WGMMA_ASM(SUMS_##count("+f"), WGMMA_TEXT(list, a, b, flag, n, shape, type_a, type_b) ", 1, 1;}");          \
    }
#define WGMMA_TEXT(list, a, b, flag, n, shape, type_a, type_b)                                                         \
    "{.reg .pred p; setp.ne.b32 p, %" #flag ", 0; wgmma.mma_async.sync.aligned.m64n%" #n "%" #shape "%" #type_a        \
    "%" #type_b " {" list "}, %" #a ", %" #b ", p"

// d[64, N] = (accumulate ? d : 0) + A[64, k] B[N, k]^T over 32 bytes of k, with both operands given by shared-memory
// descriptors. Only 16-bit operands may be MN-major. In warp w, d[i] is row 16 w + lane / 4 + 8 (i / 2 % 2) and column
// 8 (i / 4) + 2 (lane % 4) + i % 2. Sum is int for 8-bit integers, else float.
template <int N, Type A, Type B, bool A_MN_MAJOR, bool B_MN_MAJOR, class Sum>
DEVICE void wgmma(Sum (&d)[N / 2], u64 a, u64 b, bool accumulate) {
    static_assert(N % 64 == 0 && N <= 256);
    WGMMA(32, BELOW_30 ",%30,%31", 32, 33, 34, 35, 36, 37, 38, 39, 40)
    WGMMA(64, BELOW_60 ",%60,%61,%62,%63", 64, 65, 66, 67, 68, 69, 70, 71, 72)
    WGMMA(96, BELOW_90 ",%90,%91,%92,%93,%94,%95", 96, 97, 98, 99, 100, 101, 102, 103, 104)
    WGMMA(128, BELOW_120 ",%120,%121,%122,%123,%124,%125,%126,%127", 128, 129, 130, 131, 132, 133, 134, 135, 136)
}

#define WGMMA_FROM_REGISTERS(count, list, a_list, descriptor, flag, n, type, major)                                    \
    if constexpr (N == 2 * count)                                                                                      \
        asm volatile("{.reg .pred p; setp.ne.b32 p, %" #flag ", 0; wgmma.mma_async.sync.aligned.m64n%" #n "k16.f32%"   \
                     #type "%" #type " {" list "}, {" a_list "}, %" #descriptor ", p, 1, 1, %" #major ";}"             \
                     : SUMS_##count("+f")                                                                              \
                     : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(int(accumulate)), "n"(N),               \
                       "C"(WgmmaName<TYPE>::operand), "n"(int(B_MN_MAJOR))                                             \
                     : "memory");

// The same for f16 or bf16, with each warp's 16 rows of A in registers, as mma takes them. A wgmma_fence must follow
// the writing of those, and they must then stay as they are until a wait covers this.
template <int N, Type TYPE, bool B_MN_MAJOR>
DEVICE void wgmma_from_registers(float (&d)[N / 2], const u32 (&a)[4], u64 b, bool accumulate) {
    static_assert((N == 16 || N == 32 || N == 64 || N == 128) && (TYPE == Type::f16 || TYPE == Type::bf16));
    WGMMA_FROM_REGISTERS(8, BELOW_8, "%8,%9,%10,%11", 12, 13, 14, 15, 16)
    WGMMA_FROM_REGISTERS(16, BELOW_8 ",%8,%9,%10,%11,%12,%13,%14,%15", "%16,%17,%18,%19", 20, 21, 22, 23, 24)
    WGMMA_FROM_REGISTERS(32, BELOW_30 ",%30,%31", "%32,%33,%34,%35", 36, 37, 38, 39, 40)
    WGMMA_FROM_REGISTERS(64, BELOW_60 ",%60,%61,%62,%63", "%64,%65,%66,%67", 68, 69, 70, 71, 72)
}
// clang-format on
