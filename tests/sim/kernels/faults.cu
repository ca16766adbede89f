// Each kernel makes one mistake, often sized by its first argument. Only for the simulator: many would hang a GPU.

#define AMOUNT p.arguments[0]

// Both operands at the start of shared memory, in the 128-byte swizzle.
DEVICE void multiply(float (&d)[32], u64 added_to_descriptor = 0) {
    u64 descriptor = 0x4000004000010000 + (shared_base() >> 4) + added_to_descriptor;
    wgmma<64, Type::f16, Type::f16, false, false>(d, descriptor, descriptor, false);
    wgmma_commit();
}

// The first thread asks for the 1024-byte box at x, into `offset`.
DEVICE void request_box(const Parameters &p, int x, int offset, int expected_bytes = 1024) {
    set_up_barriers(shared_base() + 8, 1, 1);
    if (thread_index() == 0) {
        barrier_arrive_expecting(shared_base() + 8, expected_bytes);
        tma_load(shared_base() + offset, p.maps[0], x, 0, 0, shared_base() + 8);
    }
}

TEST_KERNEL(load_at, 128) { load_global<u32>(p.in + AMOUNT); }
TEST_KERNEL(store_at, 128) { store_global(p.out + AMOUNT, Words<4>{}); }
TEST_KERNEL(store_bits_at, 128) { store_global_bits(p.out + AMOUNT, 15, 1); }
TEST_KERNEL(prefetch_at, 128) { prefetch_global(p.in + AMOUNT); }
TEST_KERNEL(load_null, 128) { load_global<u8>(nullptr); }
TEST_KERNEL(load_shared_at, 128) { load_shared<u32>(shared_base() + AMOUNT); }
TEST_KERNEL(store_shared_at, 128) { store_shared(shared_base() + AMOUNT, Words<2>{}); }
TEST_KERNEL(copy_from, 128) { copy_async(shared_base(), p.in + AMOUNT, 16); }
TEST_KERNEL(copy_bytes, 128) { copy_async(shared_base(), p.in, AMOUNT); }
TEST_KERNEL(load_matrices_at, 128) {
    u32 v[4];
    load_matrices<false>(v, shared_base() + AMOUNT);
}

TEST_KERNEL(load_box_from, 128) { request_box(p, AMOUNT, 1024); }
TEST_KERNEL(load_box_to, 128) { request_box(p, 0, AMOUNT); }
TEST_KERNEL(load_through_copy, 128) { tma_prefetch(TensorMap(p.maps[0]), 0, 0, 0); }
TEST_KERNEL(load_through_blank, 128) { tma_prefetch(p.maps[1], 0, 0, 0); }
TEST_KERNEL(load_row, 128) { tma_prefetch(p.maps[0], 0, AMOUNT, 0); }
TEST_KERNEL(store_row, 128) {
    tma_store(p.maps[0], 0, AMOUNT, 0, shared_base());
    tma_store_wait<0>(); // covers only what was committed
}
TEST_KERNEL(store_unfenced, 128) {
    if (thread_index() == 77)
        store_shared(shared_base() + 100, 1);
    sync_block();
    if (thread_index() == 0) {
        fence_async_proxy();
        tma_store(p.maps[0], 0, 0, 0, shared_base());
    }
}
TEST_KERNEL(overwrite_unfenced, 128) {
    if (thread_index() == 5)
        load_shared<u32>(shared_base() + 1040);
    request_box(p, 0, 1024);
}

TEST_KERNEL(expect_bytes, 128) {
    request_box(p, 0, 1024, AMOUNT);
    if (thread_index() >= 64)
        barrier_wait(shared_base() + 8, 0);
}
TEST_KERNEL(arrive_too_often, 128) {
    request_box(p, 0, 1024);
    barrier_arrive(shared_base() + 8);
}
TEST_KERNEL(wait_for_parity, 128) { barrier_wait(shared_base(), AMOUNT); }
TEST_KERNEL(overwrite_barrier, 128) {
    set_up_barriers(shared_base(), 1, 128);
    store_shared(shared_base(), 0);
    barrier_arrive(shared_base());
}
TEST_KERNEL(arrive_after_exit, 128) {
    request_box(p, 0, 1024);
    barrier_wait(shared_base() + 8, 0);
    if (block_index() == 0) {
        sync_cluster(); // opens when the other block has gone
        barrier_arrive_in_block(shared_base() + 8, AMOUNT);
    }
}
TEST_KERNEL(multicast_too_soon, 128) {
    if (block_index() == 0) {
        set_up_barriers(shared_base(), 1, 1);
        tma_load_multicast(shared_base() + 1024, p.maps[0], 0, 0, 0, shared_base(), 2);
    }
    sync_cluster();
}

TEST_KERNEL(sync_in_a_role, 128) {
    if (thread_index() < 32)
        sync_block();
    else
        sync_named(3, 128);
}
TEST_KERNEL(sync_unequal_counts, 128) { sync_named(1, thread_index() < 32 ? 160 : 128); }
TEST_KERNEL(sync_on, 128) { sync_named(AMOUNT, 128); }
TEST_KERNEL(arrive_twice, 128) {
    arrive_named(2, 256);
    arrive_named(2, 256);
}
TEST_KERNEL(shuffle_in_a_branch, 128) {
    if (thread_index() % 32 < 16)
        shuffle_xor(0, 1);
}
TEST_KERNEL(elect_in_a_branch, 128) {
    if (thread_index() == 3)
        elect_one();
    sync_warp();
}

TEST_KERNEL(grow_too_far, 384) {
    if (thread_index() < 128)
        registers_shrink<40>();
    else
        registers_grow<240>();
}
TEST_KERNEL(shrink_upward, 384) { registers_shrink<200>(); }

TEST_KERNEL(multiply_with, 128) {
    float d[32];
    wgmma_fence();
    multiply(d, AMOUNT);
}
TEST_KERNEL(multiply_past_the_end, 128) {
    float d[32];
    wgmma_fence();
    multiply(d, 1024 / 16);
    wgmma_wait<0>();
}
TEST_KERNEL(multiply_unfenced, 128) {
    float d[32];
    multiply(d);
}
TEST_KERNEL(multiply_after_store, 128) {
    float d[32];
    store_shared(shared_base() + 128, 0);
    sync_block();
    wgmma_fence();
    multiply(d);
    wgmma_wait<0>();
}
TEST_KERNEL(multiply_unalike, 128) {
    float d[32];
    wgmma_fence();
    multiply(d, thread_index() / 32);
    wgmma_wait<0>();
}
TEST_KERNEL(multiply_in_one_warp, 128) {
    float d[32];
    if (thread_index() < 32) {
        wgmma_fence();
        multiply(d);
        wgmma_wait<0>();
    }
}
