// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011). The key's second word is 0 for every seed that i32 holds.
#pragma once

#include "ptx/maths.cuh"

DEVICE Words<4> philox(i64 seed, u64 counter) {
    const u32 low = u32(seed), high = u32(seed >> 32) - u32(int(low) >> 31);
    u32 x0 = u32(counter), x1 = u32(counter >> 32), x2 = 0, x3 = 0;
    UNROLL for (u32 round = 0; round < 10; round++) {
        const Words<2> first = multiply_wide(x0, 0xD2511F53u), second = multiply_wide(x2, 0xCD9E8D57u);
        x0 = second.word[1] ^ x1 ^ (low + round * 0x9E3779B9u);
        x1 = second.word[0];
        x2 = first.word[1] ^ x3 ^ (high + round * 0xBB67AE85u);
        x3 = first.word[0];
    }
    return {{x0, x1, x2, x3}};
}

DEVICE float unit_interval(u32 word) { return float(word >> 8) * 0x1p-24f; }

template <class Index> DEVICE float random_at(i64 seed, Index position) {
    Words<4> w = philox(seed, u64(position) / 4);
    u32 even = position & 2 ? w.word[2] : w.word[0], odd = position & 2 ? w.word[3] : w.word[1];
    return unit_interval(position & 1 ? odd : even);
}
