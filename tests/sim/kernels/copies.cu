// TMA, mbarriers and clusters.

// The first three arguments are the box's corner, and the fourth its bytes. Out: shared memory as it lies.
TEST_KERNEL(load_box, 32) {
    const int *corner = p.arguments, bytes = p.arguments[3];
    Shared barrier = shared_base(), box = barrier + 1024 + p.arguments[4];
    set_up_barriers(barrier, 1, 1);
    if (elect_one()) {
        tma_prefetch_map(p.maps[0]);
        tma_prefetch(p.maps[0], corner[0], corner[1], corner[2]);
        barrier_arrive_expecting(barrier, bytes);
        tma_load(box, p.maps[0], corner[0], corner[1], corner[2], barrier);
    }
    barrier_wait(barrier, 0);
    for (int i = thread_index(); i < bytes / 4; i += 32)
        output(p, i, load_shared<u32>(box + 4 * i));
}

template <int RANK> DEVICE void load_pixels_of_rank(const Parameters &p, Shared box, Shared barrier) {
    int corner[RANK], offsets[RANK];
    for (int i = 0; i < RANK; i++)
        corner[i] = p.arguments[4 + i], offsets[i] = p.arguments[7 + i];
    tma_load_pixels(box, p.maps[0], p.arguments[2], corner, p.arguments[3], offsets, barrier);
}

// Arguments: the spatial rank, the box's bytes, the channel, the image, three of the corner, and three offsets.
TEST_KERNEL(load_pixels, 32) {
    const int rank = p.arguments[0], bytes = p.arguments[1];
    Shared barrier = shared_base(), box = barrier + 1024;
    set_up_barriers(barrier, 1, 1);
    if (elect_one()) {
        barrier_arrive_expecting(barrier, bytes);
        if (rank == 1)
            load_pixels_of_rank<1>(p, box, barrier);
        else if (rank == 2)
            load_pixels_of_rank<2>(p, box, barrier);
        else
            load_pixels_of_rank<3>(p, box, barrier);
    }
    barrier_wait(barrier, 0);
    for (int i = thread_index(); i < bytes / 4; i += 32)
        output(p, i, load_shared<u32>(box + 4 * i));
}

// The reverse of load_box. In: shared memory as it lies.
TEST_KERNEL(store_box, 32) {
    const int *corner = p.arguments, bytes = p.arguments[3];
    Shared box = shared_base() + 1024 + p.arguments[4];
    for (int i = thread_index(); i < bytes / 4; i += 32)
        store_shared(box + 4 * i, input(p, i));
    fence_async_proxy();
    sync_warp();
    if (elect_one()) {
        tma_store(p.maps[0], corner[0], corner[1], corner[2], box);
        tma_store_commit();
        tma_store_wait<0>();
    }
}

// A cluster of two streams 7 pairs of 128-byte rows through a ring of two stages. Each block's first warp multicasts
// one row of a pair, and its second writes out both.
TEST_KERNEL(multicast_ring, 64) {
    constexpr int STEPS = 7;
    Shared full = shared_base(), empty = full + 16, stages = full + 1024;
    int rank = block_index() % 2, lane = thread_index() % 32;
    set_up_barriers(full, 2, 1);
    set_up_barriers(empty, 2, 2);
    sync_cluster();
    for (int step = 0; step < STEPS; step++) {
        int stage = step % 2, phase = step / 2 % 2;
        if (thread_index() == 0) {
            barrier_wait(empty + 8 * stage, phase ^ 1);
            barrier_arrive_expecting(full + 8 * stage, 256);
            tma_load_multicast(stages + 256 * stage + 128 * rank, p.maps[0], 0, 2 * step + rank, 0, full + 8 * stage,
                               3);
        } else if (thread_index() >= 32) {
            barrier_wait(full + 8 * stage, phase);
            output(p, (block_index() * STEPS + step) * 32 + lane,
                   load_shared<Words<2>>(stages + 256 * stage + 8 * lane));
            fence_async_proxy();
            sync_warp();
            if (lane == 0) {
                barrier_arrive(empty + 8 * stage);
                barrier_arrive_in_block(empty + 8 * stage, rank ^ 1);
            }
        }
    }
    sync_cluster();
}

// Out, for each thread: whether it is elected, and where its shared memory starts.
TEST_KERNEL(identify, 64) {
    int i = block_index() * 64 + thread_index();
    output(p, 2 * i, u32(elect_one()));
    output(p, 2 * i + 1, shared_base());
}

// In a cluster of three, each thread copies 16 bytes of the input, and sends the last word to the next block.
TEST_KERNEL(pass_words_on, 32) {
    const Shared copied = shared_base(), received = copied + 8, own = copied + 1024, inbox = own + 512;
    const int lane = thread_index(), next = (block_index() + 1) % 3;
    set_up_barriers(copied, 1, 32);
    set_up_barriers(received, 1, 1);
    sync_cluster();
    copy_async(own + 16 * lane, p.in + 16 * (32 * block_index() + lane), 16);
    barrier_arrive_after_copies(copied);
    barrier_wait(copied, 0);
    if (lane == 0)
        barrier_arrive_expecting(received, 128);
    store_in_block(inbox + 4 * lane, load_shared<u32>(own + 16 * (31 - lane) + 12), received, next);
    barrier_wait(received, 0);
    output(p, 32 * block_index() + lane, load_shared<u32>(inbox + 4 * lane));
    sync_cluster();
}

// In a cluster of three, each block loads its 512 bytes of the input, and reads those of the next block.
TEST_KERNEL(read_next_block, 32) {
    const Shared landed = shared_base(), own = landed + 16;
    const int lane = thread_index();
    set_up_barriers(landed, 1, 1);
    if (lane == 0) {
        barrier_arrive_expecting(landed, 512);
        bulk_load<false, true>(own, p.in + 512 * block_index(), 512, landed);
    }
    barrier_wait(landed, 0);
    sync_cluster();
    output(p, 32 * block_index() + lane, load_in_block(own + 16 * lane, (block_index() + 1) % 3));
    sync_cluster();
}
