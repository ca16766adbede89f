// Every access to global and shared memory. T is plain data of 1, 2, 4, 8 or 16 bytes, aligned to its size.
#pragma once

#include "base.cuh"

// The start of dynamic shared memory, a multiple of 1024. There is no static shared memory.
DEVICE Shared shared_base() {
    extern __shared__ __align__(1024) char shared_memory[];
    return Shared(__cvta_generic_to_shared(shared_memory));
}

template <class T> DEVICE T load_shared(Shared from) { return *static_cast<const T *>(__cvta_shared_to_generic(from)); }
template <class T> DEVICE void store_shared(Shared to, T value) {
    *static_cast<T *>(__cvta_shared_to_generic(to)) = value;
}

template <class T> DEVICE T load_global(const void *from) {
    __builtin_assume(__isGlobal(from));
    return *static_cast<const T *>(from);
}
template <class T> DEVICE void store_global(void *to, T value) {
    __builtin_assume(__isGlobal(to));
    *static_cast<T *>(to) = value;
}

// ptxas makes one instruction of this, but takes a mad.wide apart.
DEVICE auto line_at(const char *first, u32 line, u32 pitch) {
    asm volatile("{.reg .b32 low, high; mov.b64 {low, high}, %0; mad.lo.cc.u32 low, %1, %2, low;"
                 " madc.hi.u32 high, %1, %2, high; mov.b64 %0, {low, high};}"
                 : "+l"(first)
                 : "r"(line), "r"(pitch));
    return first;
}

// A predicated load of at most 8 bytes, from `base` + `steps` `stride`, or else zero. Of an `if`, the compiler would
// make several instructions for the address, and put them under the test.
template <int SIZE> DEVICE WordsOf<SIZE> load_global_if(bool condition, const char *base, int steps, int stride) {
#define LOAD_IF "{.reg .pred p; .reg .b64 a; setp.ne.b32 p, %2, 0; mad.wide.s32 a, %4, %5, %3; @p ld.global"
    u32 low = 0, high = 0;
    if constexpr (SIZE == 8) {
        asm volatile(LOAD_IF ".v2.b32 {%0,%1}, [a];}"
                     : "+r"(low), "+r"(high)
                     : "r"(int(condition)), "l"(base), "r"(steps), "r"(stride));
        return {{low, high}};
    } else {
        asm volatile(LOAD_IF ".u%1 %0, [a];}"
                     : "+r"(low)
                     : "n"(8 * SIZE), "r"(int(condition)), "l"(base), "r"(steps), "r"(stride));
        return {{low}};
    }
#undef LOAD_IF
}

// A predicated store. Of an `if`, the compiler would make a branch, with the address and the value worked out inside
// it.
template <class T> DEVICE void store_global_if(bool condition, void *to, T value) {
#define STORE_IF(type) "{.reg .pred p; setp.ne.b32 p, %0, 0; @p st.global" type
    if constexpr (sizeof(T) == 16)
        asm volatile(STORE_IF(".v4.b32 [%1], {%2,%3,%4,%5};}")::"r"(int(condition)), "l"(to), "r"(value.word[0]),
                     "r"(value.word[1]), "r"(value.word[2]), "r"(value.word[3])
                     : "memory");
    else if constexpr (sizeof(T) == 8)
        asm volatile(STORE_IF(".v2.b32 [%1], {%2,%3};}")::"r"(int(condition)), "l"(to), "r"(value.word[0]),
                     "r"(value.word[1])
                     : "memory");
    else
        asm volatile(STORE_IF(".b%3 [%1], %2;}")::"r"(int(condition)), "l"(to), "r"(u32(value)), "n"(8 * sizeof(T))
                     : "memory");
#undef STORE_IF
}

// Skips L1, so that it sees what other blocks of this kernel wrote.
DEVICE Words<4> load_global_fresh(const void *from) {
    Words<4> v;
    asm volatile("ld.global.cg.v4.b32 {%0,%1,%2,%3}, [%4];"
                 : "=r"(v.word[0]), "=r"(v.word[1]), "=r"(v.word[2]), "=r"(v.word[3])
                 : "l"(from)
                 : "memory");
    return v;
}

// Only a hint, but the address must be valid.
DEVICE void prefetch_global(const void *address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

DEVICE void fence_device() { __threadfence(); }
DEVICE u32 atomic_add(void *word, u32 term) { return atomicAdd(static_cast<u32 *>(word), term); }

// Replaces the bits of `mask` in one byte, whatever other threads do to its other bits meanwhile. If they may write
// the same bits too, those are CONTESTED, and must change in one step.
template <bool CONTESTED = false> DEVICE void store_global_bits(void *byte, u32 mask, u32 bits) {
    u32 *word = reinterpret_cast<u32 *>(u64(byte) & ~u64(3));
    int shift = 8 * int(u64(byte) & 3);
    const u32 kept = ~(mask << shift), placed = (bits & mask) << shift;
    if constexpr (CONTESTED) {
        NO_UNROLL for (u32 expected = 0, found;
                       (found = atomicCAS(word, expected, expected & kept | placed)) != expected;) expected = found;
    } else {
        atomicAnd(word, kept);
        atomicOr(word, placed);
    }
}

// ldmatrix.x4: lane 8q + i names the 16-byte row i of matrix q. Warp-wide.
template <bool TRANSPOSE> DEVICE void load_matrices(u32 *v, Shared row) {
    if constexpr (TRANSPOSE)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                     : "=r"(v[0]), "=r"(v[1]), "=r"(v[2]), "=r"(v[3])
                     : "r"(row)
                     : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                     : "=r"(v[0]), "=r"(v[1]), "=r"(v[2]), "=r"(v[3])
                     : "r"(row)
                     : "memory");
}

#if EVT_ARCH >= 90
// stmatrix.x4, the reverse of load_matrices<false>.
DEVICE void store_matrices(Shared row, const u32 *v) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1,%2,%3,%4};" ::"r"(row), "r"(v[0]), "r"(v[1]),
                 "r"(v[2]), "r"(v[3])
                 : "memory");
}
#endif

#if EVT_ARCH >= 80
// cp.async: reads `valid_bytes` and fills the rest of the SIZE with zeros. Only 16 bytes can skip L1.
template <int SIZE = 16> DEVICE void copy_async(Shared to, const void *from, int valid_bytes) {
    if constexpr (SIZE == 16)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(valid_bytes) : "memory");
    else
        asm volatile("cp.async.ca.shared.global [%0], [%1], %3, %2;" ::"r"(to), "l"(from), "r"(valid_bytes), "n"(SIZE)
                     : "memory");
}
DEVICE void copy_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int PENDING> DEVICE void copy_async_wait() {
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}
#endif
