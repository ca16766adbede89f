// Each kernel is right unless its first argument names a step to leave out. The input is 64 rows of 128 bytes; the
// maps are of the input and the output, with boxes of 8 rows.

enum { BOX_BYTES = 1024, BOXES = 8 };

DEVICE bool keeps(const Parameters &p, int step) { return p.arguments[0] != step; }

TEST_KERNEL(pass_between_threads, 128) {
    int t = thread_index();
    Shared slots = shared_base();
    store_shared(slots + 4 * t, input(p, t));
    if (keeps(p, 1))
        sync_warp();
    store_shared(slots + 512 + 4 * t, load_shared<u32>(slots + 4 * (t ^ 1)));
    if (keeps(p, 2))
        sync_block();
    store_shared(slots + 1024 + 4 * t, load_shared<u32>(slots + 512 + 4 * (t ^ 64)));
    if (keeps(p, 3))
        sync_named(1, 128);
    output(p, t, load_shared<u32>(slots + 1024 + 4 * (t ^ 65)));
}

TEST_KERNEL(copy_async_groups, 128) {
    int t = thread_index();
    copy_async(shared_base() + 16 * t, p.in + 16 * t, 16);
    if (keeps(p, 1))
        copy_async_commit();
    if (keeps(p, 2))
        copy_async_commit();
    if (keeps(p, 3))
        copy_async_wait<1>();
    output(p, t, load_shared<Words<4>>(shared_base() + 16 * t));
}

// The first warp loads box after box into one stage, and the second copies them out.
TEST_KERNEL(load_boxes, 128) {
    Shared full = shared_base(), empty = full + 8, stage = full + 1024;
    set_up_barriers(full, 2, 1);
    int lane = thread_index() % 32;
    for (int box = 0; box < BOXES && thread_index() == 0; box++) {
        barrier_wait(empty, (box & 1) ^ 1);
        barrier_arrive_expecting(full, BOX_BYTES);
        tma_load(stage, p.maps[0], 0, 8 * box, 0, full);
        if (box == BOXES - 1)
            barrier_wait(full, box & 1);
    }
    for (int box = 0; box < BOXES && thread_index() / 32 == 1; box++) {
        if (keeps(p, 1))
            barrier_wait(full, box & 1);
        sync_warp();
        if (!keeps(p, 2) && lane == 0)
            barrier_arrive(empty);
        sync_warp();
        for (int i = lane; i < BOX_BYTES / 16; i += 32)
            output(p, box * BOX_BYTES / 16 + i, load_shared<Words<4>>(stage + 16 * i));
        fence_async_proxy();
        barrier_wait(full, box & 1);
        sync_warp();
        if (keeps(p, 2) && lane == 0)
            barrier_arrive(empty);
    }
}

// One thread stages box after box in two buffers.
TEST_KERNEL(store_boxes, 128) {
    for (int box = 0; box < BOXES && thread_index() == 0; box++) {
        Shared buffer = shared_base() + box % 2 * BOX_BYTES;
        if (keeps(p, 1))
            tma_store_wait<1>();
        else
            tma_store_wait<2>();
        for (int i = 0; i < BOX_BYTES / 16; i++)
            store_shared(buffer + 16 * i, input<Words<4>>(p, box * BOX_BYTES / 16 + i));
        fence_async_proxy();
        tma_store(p.maps[1], 0, 8 * box, 0, buffer);
        tma_store_commit();
    }
    tma_store_wait<0>();
}

// Each thread writes its first sum of the input times its transpose, as unsigned bytes.
TEST_KERNEL(multiply_boxes, 128) {
    Shared full = shared_base(), tile = full + 1024;
    set_up_barriers(full, 1, BOXES);
    if (thread_index() < BOXES) {
        barrier_arrive_expecting(full, BOX_BYTES);
        tma_load(tile + thread_index() * BOX_BYTES, p.maps[0], 0, 8 * thread_index(), 0, full);
    }
    if (keeps(p, 1))
        barrier_wait(full, 0);
    int d[32] = {};
    u64 descriptor = 0x4000004000010000 + (tile >> 4);
    wgmma_fence();
    wgmma<64, Type::u8, Type::u8, false, false>(d, descriptor, descriptor, true);
    wgmma_commit();
    if (!keeps(p, 2)) { // reuses the tile too soon
        sync_block();
        store_shared(tile + 64 * thread_index(), Words<4>{});
    }
    if (keeps(p, 3))
        wgmma_wait<0>();
    else
        wgmma_wait<1>();
    output(p, thread_index(), d[0]);
    wgmma_wait<0>();
    barrier_wait(full, 0);
}

TEST_KERNEL(read_unwritten_shared, 128) {
    if (keeps(p, 1))
        store_shared(shared_base() + 4 * thread_index(), 0);
    output(p, thread_index(), load_shared<u32>(shared_base() + 4 * thread_index()));
}

// Out: a counter, and then each thread's ticket.
TEST_KERNEL(take_tickets, 128) { output(p, 1 + 128 * block_index() + thread_index(), atomic_add(p.out, 1)); }
