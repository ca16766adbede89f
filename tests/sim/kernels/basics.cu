// The wrappers that every architecture has, but mma.

// Eight words out for each two floats in.
TEST_KERNEL(convert, 256) {
    int i = block_index() * 256 + thread_index();
    float low = bits_float(input(p, 2 * i)), high = input<float>(p, 2 * i + 1);
    output(p, 8 * i, float_to_int(low));
    output(p, 8 * i + 1, float_bits(f16_to_float(u16(i))));
    output(p, 8 * i + 2, pack_f16(low, high));
#if EVT_ARCH >= 80
    output(p, 8 * i + 3, pack_bf16(low, high));
#endif
#if EVT_ARCH >= 89
    output(p, 8 * i + 4, u32(pack_fp8<Type::e4m3>(low, high)));
    output(p, 8 * i + 5, u32(pack_fp8<Type::e5m2>(low, high)));
#endif
#if EVT_ARCH >= 90
    output(p, 8 * i + 6, to_tf32(low) & ~0x1fff);
    output(p, 8 * i + 7, to_tf32(high) & ~0x1fff);
#endif
}

// Eight words out for each three in.
TEST_KERNEL(work_on_pairs, 256) {
    int i = block_index() * 256 + thread_index();
    u32 a = input(p, 3 * i), b = input(p, 3 * i + 1), c = input(p, 3 * i + 2);
    output(p, 8 * i, mask_and_flip(a, b, c));
    output(p, 8 * i + 1, permute_bytes(a, b, c & 0x7777));
    output(p, 8 * i + 2, repeat_half(a, i % 2));
    output(p, 8 * i + 3, multiply_add_pairs<Type::f16>(a, b, c));
#if EVT_ARCH >= 80
    output(p, 8 * i + 4, multiply_add_pairs<Type::bf16>(a, b, c));
    output(p, 8 * i + 5, greater_bf16_pairs(a & 0x7f807f80, 0x00400040));
#endif
#if EVT_ARCH >= 89
    output(p, 8 * i + 6, e4m3_pair_to_f16(u16(i)));
#endif
}

// Eight words out for each word in.
TEST_KERNEL(exchange, 128) {
    let_next_kernel_start();
    wait_for_previous_kernel();
    int t = thread_index(), i = block_index() * 128 + t;
    u32 own = input(p, i);
    Shared by_warp = shared_base(), by_block = by_warp + 512, by_pair = by_block + 512;
    output(p, 8 * i, block_count());
    output(p, 8 * i + 1, shuffle_from(own, 5 * t + 3));
    output(p, 8 * i + 2, shuffle_xor(own, 9));
    output(p, 8 * i + 6, shuffle_in_octet(own, 3 * t));
    const i64 distance = i64(line_at(p.in, own, 0xfffffff1)) - i64(p.in);
    output(p, 8 * i + 7, u32(distance >> 16) + count_lanes(t % 3 == 0));

    store_shared(by_warp + 4 * t, own);
    sync_warp();
    output(p, 8 * i + 3, load_shared<u32>(by_warp + 4 * (t ^ 31)));

    store_shared(by_block + 4 * t, own);
    sync_block();
    output(p, 8 * i + 4, load_shared<u32>(by_block + 4 * (127 - t)));

    int barrier = 1 + t / 64;
    if (t & 32) {
        store_shared(by_pair + 4 * t, own);
        arrive_named(barrier, 64);
    } else {
        sync_named(barrier, 64);
        output(p, 8 * i + 5, load_shared<u32>(by_pair + 4 * (t + 32)));
    }
}

// Copies one kilobyte through shared memory, in pieces of SIZE bytes.
template <int SIZE> DEVICE void copy_in_pieces(const Parameters &p, int kilobyte) {
    for (int at = 1024 * kilobyte + SIZE * thread_index(); at < 1024 * (kilobyte + 1); at += 32 * SIZE) {
        store_shared(shared_base() + at, load_global<Bytes<SIZE>>(p.in + at));
        store_global(p.out + at, load_shared<Bytes<SIZE>>(shared_base() + at));
        if constexpr (SIZE < 16) { // the second load adds nothing
            auto words = load_global_if<SIZE>(true, p.in + at + 3 * SIZE, 3, -SIZE);
            words.word[0] += load_global_if<SIZE>(false, p.in, 0, 0).word[0];
            if constexpr (SIZE == 8)
                store_global(p.out + at, words);
            else
                store_global(p.out + at, Bytes<SIZE>(words.word[0]));
        }
        // Spoils every other piece, and then mends them.
        store_global_if(at / SIZE % 2, p.out + at, Bytes<SIZE>{});
        store_global_if(at / SIZE % 2, p.out + at, load_shared<Bytes<SIZE>>(shared_base() + at));
        store_global_if(false, p.out + at, Bytes<SIZE>{});
    }
}

TEST_KERNEL(copy_sizes, 32) {
    prefetch_global(p.in + 128 * thread_index());
    copy_in_pieces<1>(p, 0);
    copy_in_pieces<2>(p, 1);
    copy_in_pieces<4>(p, 2);
    copy_in_pieces<8>(p, 3);
    copy_in_pieces<16>(p, 4);
}

// Of 8 blocks, each copies 16 bytes and takes a ticket; the last adds up the copies. Then come the ticket counter, and
// the low halves of 256 words, two to a byte.
TEST_KERNEL(share_between_blocks, 32) {
    int block = block_index(), i = 32 * block + thread_index();
    store_global_bits(p.out + 160 + i / 2, 15 << i % 2 * 4, input(p, i) << i % 2 * 4);
    if (thread_index() != 0)
        return;
    output(p, block, input<Words<4>>(p, block));
    fence_device();
    if (atomic_add(p.out + 144, 3) != 3 * 7)
        return;
    fence_device();
    Words<4> sum = {};
    for (int other = 0; other < 8; other++) {
        Words<4> part = load_global_fresh(p.out + 16 * other);
        for (int j = 0; j < 4; j++)
            sum.word[j] += part.word[j];
    }
    output(p, 8, sum);
}

// Lane i names row 5 i % 32 of the input. Out: the plain registers, the transposed ones, and the rows stored back.
TEST_KERNEL(move_matrices, 32) {
    int lane = thread_index();
    Shared rows = shared_base();
    store_shared(rows + 16 * lane, input<Words<4>>(p, lane));
    sync_warp();
    Words<4> plain, transposed;
    load_matrices<false>(plain.word, rows + 16 * (5 * lane % 32));
    load_matrices<true>(transposed.word, rows + 16 * (5 * lane % 32));
    output(p, lane, plain);
    output(p, 32 + lane, transposed);
#if EVT_ARCH >= 90
    store_matrices(rows + 512 + 16 * lane, plain.word);
    sync_warp();
    output(p, 64 + lane, load_shared<Words<4>>(rows + 512 + 16 * lane));
#endif
}

#if EVT_ARCH >= 80
// Piece i has i % 17 valid bytes.
TEST_KERNEL(copy_in_groups, 32) {
    int first = thread_index(), second = 32 + first;
    copy_async(shared_base() + 16 * first, p.in + 16 * first, first % 17);
    copy_async_commit();
    copy_async<8>(shared_base() + 16 * second, p.in + 16 * second, least(second % 17, 8));
    for (int byte = 8; byte < 16; byte += 4)
        copy_async<4>(shared_base() + 16 * second + byte, p.in + 16 * second + byte,
                      least(greatest(second % 17 - byte, 0), 4));
    copy_async_commit();
    copy_async_wait<1>();
    output(p, first, load_shared<Words<4>>(shared_base() + 16 * first));
    copy_async_wait<0>();
    output(p, second, load_shared<Words<4>>(shared_base() + 16 * second));
}
#endif
