// How mma.sync takes 32-bit operands: tf32 rounded, and f32 as a high and a low tf32 part, in three products.
//
// The quick split gives a NaN for what is not finite or rounds to infinity, so a mainloop that finds a NaN among its
// sums starts again, CAREFUL.
#pragma once

#include "epilogue/place.cuh"
#include "formats.cuh"
#include "ptx/memory.cuh"
#include "ptx/mma.cuh"

enum class Multiply {
    direct, // the tensor cores take the operands as they are, tf32 after rounding
    split,  // f32 as three tf32 products
    scalar, // f32 multiply-adds, where the tensor cores have no type with f32's range
};

template <Type T> DEVICE void round_if_tf32(u32 *words) {
    if constexpr (T == Type::tf32) {
#if EVT_ARCH >= 90
        UNROLL for (int j = 0; j < 4; j++) words[j] = to_tf32(bits_float(words[j]));
#else
        UNROLL for (int j = 0; j < 4; j++) words[j] = round_bits<13>(bits_float(words[j]));
#endif
    }
}

// The tensor cores cut the low part short, so half of its last place is added.
template <bool CAREFUL> DEVICE void split_words(u32 *high, u32 *low) {
    UNROLL for (int j = 0; j < 4; j++) {
        const float x = bits_float(high[j]);
        high[j] = (high[j] + 0x1000) & ~0x1fff;
        low[j] = float_bits((x - bits_float(high[j])) * (1 + 0x1p-11f));
        if (CAREFUL && (float_bits(x) & ~SIGN_BIT) - 0x1000 >= INFINITY_BITS - 0x2000)
            high[j] = float_bits(split_high(x)), low[j] = float_bits(split_low(x));
    }
}

template <Type T = Type::tf32>
DEVICE void multiply_small_parts(float *sums, const u32 *a_high, const u32 *a_low, const u32 *b_high,
                                 const u32 *b_low) {
    mma<T, T>(sums, a_low, b_high);
    mma<T, T>(sums, a_high, b_low);
}

// Among the first COUNT of each thread's.
template <int COUNT, class Sum, int ROWS, int WIDTH> DEVICE bool warp_has_nan(const Sum (&sums)[ROWS][WIDTH]) {
    u32 found = 0;
    UNROLL for (int i = 0; i < COUNT; i++) found |= sums[i / WIDTH][i % WIDTH] != sums[i / WIDTH][i % WIDTH];
    UNROLL for (int distance = 1; distance < 32; distance *= 2) found |= shuffle_xor(found, distance);
    return found;
}

// Warp w may write the word at `words` + w `pitch`, which is free again after the block's next sync.
template <int WARPS> DEVICE bool any_warp(bool found, Shared words, int pitch = 4) {
    if (lane_index() == 0)
        store_shared<u32>(words + u32(thread_index()) / 32 * pitch, found);
    sync_block();
    UNROLL for (int warp = 0; warp < WARPS; warp++) found |= load_shared<u32>(words + warp * pitch);
    return found;
}
