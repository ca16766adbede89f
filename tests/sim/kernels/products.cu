// D[64, N] = C + A B^T over 128 bytes of k. The input is A, B and C, and the first argument is N.

constexpr int ROWS = 64, DEPTH_BYTES = 128;

template <Type TYPE> using SumOf = Choose<TYPE == Type::i8 || TYPE == Type::u8, int, float>;

// Of accumulator i, in the layout of a warp whose first row and column are given.
DEVICE int element_index(int first_row, int first_column, int columns, int i) {
    int lane = thread_index() % 32;
    return (first_row + lane / 4 + 8 * (i / 2 % 2)) * columns + first_column + 8 * (i / 4) + 2 * (lane % 4) + i % 2;
}

DEVICE int start_of_c(int columns) { return (ROWS + columns) * DEPTH_BYTES / 4; }

// One warp for each 16 x 8 of D.
template <Type A, Type B> DEVICE void multiply_by_warp(const Parameters &p) {
    constexpr int ROW_WORDS = DEPTH_BYTES / 4;
    int columns = p.arguments[0], row = block_index() % 4 * 16, column = block_index() / 4 * 8;
    int g = thread_index() / 4, t = thread_index() % 4;
    SumOf<A> d[4];
    UNROLL for (int i = 0; i < 4; i++) {
        d[i] = input<SumOf<A>>(p, start_of_c(columns) + element_index(row, column, columns, i));
    }
    for (int word = 0; word < ROW_WORDS; word += 8) {
        u32 a[4], b[2];
        UNROLL for (int j = 0; j < 4; j++) a[j] = input(p, (row + g + j % 2 * 8) * ROW_WORDS + word + t + j / 2 * 4);
        UNROLL for (int j = 0; j < 2; j++) b[j] = input(p, (ROWS + column + g) * ROW_WORDS + word + t + j * 4);
        mma<A, B>(d, a, b);
    }
    UNROLL for (int i = 0; i < 4; i++) output(p, element_index(row, column, columns, i), d[i]);
}

#define MMA_KERNEL(a, b)                                                                                               \
    TEST_KERNEL(mma_##a##_##b, 32) { multiply_by_warp<Type::a, Type::b>(p); }

MMA_KERNEL(f16, f16)
MMA_KERNEL(i8, i8)
MMA_KERNEL(i8, u8)
MMA_KERNEL(u8, i8)
MMA_KERNEL(u8, u8)
#if EVT_ARCH >= 80
MMA_KERNEL(bf16, bf16)
MMA_KERNEL(tf32, tf32)
#endif

#if EVT_ARCH >= 90
// After N and the flag that keeps C, the arguments hold one of these for A and one for B.
struct Operand {
    int boxes, box_width, box_bytes;
    u32 descriptor_low, descriptor_high;
    int step_offsets[4];
};

DEVICE void load_operand(const Operand &operand, const TensorMap &map, Shared tile, Shared barrier) {
    barrier_arrive_expecting(barrier, operand.boxes * operand.box_bytes);
    for (int box = 0; box < operand.boxes; box++)
        tma_load(tile + box * operand.box_bytes, map, box * operand.box_width, 0, 0, barrier);
}

DEVICE u64 descriptor(const Operand &operand, Shared tile, int step) {
    return u64(operand.descriptor_high) << 32 | operand.descriptor_low |
           ((tile + operand.step_offsets[step]) & 0x3ffff) >> 4;
}

// Three warpgroups: the first loads, the second multiplies, and the third only takes its share of registers.
template <int N, Type A, Type B, bool A_MN_MAJOR, bool B_MN_MAJOR, bool A_IN_REGISTERS = false>
DEVICE void multiply_by_group(const Parameters &p) {
    const Operand *operands = reinterpret_cast<const Operand *>(&p.arguments[2]);
    Shared barrier = shared_base(), tile_a = barrier + 1024, tile_b = tile_a + ROWS * DEPTH_BYTES;
    set_up_barriers(barrier, 1, 2);
    int warpgroup = shuffle_from(thread_index() / 128, 0);
    if (warpgroup == 0) {
        registers_shrink<40>();
        if (thread_index() == 0) {
            load_operand(operands[0], p.maps[0], tile_a, barrier);
            load_operand(operands[1], p.maps[1], tile_b, barrier);
        }
        barrier_wait(barrier, 0);
        return;
    }
    registers_grow<232>();
    if (warpgroup == 2)
        return;
    int row = thread_index() % 128 / 32 * 16;
    SumOf<A> d[N / 2];
    UNROLL for (int i = 0; i < N / 2; i++) d[i] = input<SumOf<A>>(p, start_of_c(N) + element_index(row, 0, N, i));
    u32 fragments[4][4];
    UNROLL for (int step = 0; A_IN_REGISTERS && step < 4; step++) {
        UNROLL for (int j = 0; j < 4; j++) {
            const int lane = thread_index() % 32, line = row + lane / 4 + j % 2 * 8;
            fragments[step][j] = input(p, line * DEPTH_BYTES / 4 + 8 * step + lane % 4 + j / 2 * 4);
            pin_register(fragments[step][j]);
        }
    }
    barrier_wait(barrier, 0);
    UNROLL for (int i = 0; i < N / 2; i++) pin_register(d[i]);
    wgmma_fence();
    UNROLL for (int step = 0; step < 4; step++) {
        const u64 b = descriptor(operands[1], tile_b, step);
        const bool accumulate = step > 0 || p.arguments[1];
        if constexpr (A_IN_REGISTERS)
            wgmma_from_registers<N, A, B_MN_MAJOR>(d, fragments[step], b, accumulate);
        else
            wgmma<N, A, B, A_MN_MAJOR, B_MN_MAJOR>(d, descriptor(operands[0], tile_a, step), b, accumulate);
        wgmma_commit();
        wgmma_wait<1>();
    }
    wgmma_wait<0>();
    UNROLL for (int i = 0; i < N / 2; i++) pin_register(d[i]);
    UNROLL for (int i = 0; i < N / 2; i++) output(p, element_index(row, 0, N, i), d[i]);
}

#define WGMMA_KERNEL(a, b, n, a_mn_major, b_mn_major)                                                                  \
    TEST_KERNEL(wgmma_##a##_##b##_##n##_##a_mn_major##b_mn_major, 384) {                                               \
        multiply_by_group<n, Type::a, Type::b, a_mn_major, b_mn_major>(p);                                             \
    }

WGMMA_KERNEL(f16, f16, 256, 0, 0)
WGMMA_KERNEL(f16, f16, 128, 1, 0)
WGMMA_KERNEL(bf16, bf16, 192, 0, 1)
WGMMA_KERNEL(bf16, bf16, 128, 1, 1)
WGMMA_KERNEL(tf32, tf32, 64, 0, 0)
WGMMA_KERNEL(e4m3, e4m3, 64, 0, 0)
WGMMA_KERNEL(e4m3, e5m2, 64, 0, 0)
WGMMA_KERNEL(e5m2, e5m2, 64, 0, 0)
WGMMA_KERNEL(i8, u8, 64, 0, 0)
WGMMA_KERNEL(u8, i8, 64, 0, 0)

TEST_KERNEL(wgmma_bf16_bf16_16_00_from_registers, 384) {
    multiply_by_group<16, Type::bf16, Type::bf16, false, false, true>(p);
}
TEST_KERNEL(wgmma_f16_f16_32_00_from_registers, 384) {
    multiply_by_group<32, Type::f16, Type::f16, false, false, true>(p);
}
TEST_KERNEL(wgmma_f16_f16_64_00_from_registers, 384) {
    multiply_by_group<64, Type::f16, Type::f16, false, false, true>(p);
}
TEST_KERNEL(wgmma_bf16_bf16_128_01_from_registers, 384) {
    multiply_by_group<128, Type::bf16, Type::bf16, false, true, true>(p);
}
#endif
