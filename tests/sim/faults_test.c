#include "trial.h"

#include <string.h>

typedef struct FaultRow {
    const char *kernel;
    int amount;
    const char *cause; // NULL if there is to be no fault
    unsigned threads, cluster;
    bool starts_early;
} FaultRow;

/* The map claims 16 rows of 128 bytes, of which only 8 are allocated. Its box is 8 rows. */
static Trial fault_trial(Scope *scope, const FaultRow *row) {
    unsigned cluster = row->cluster ? row->cluster : 1;
    Trial trial = {"faults.cu", row->kernel, ARCH_HOPPER, cluster, row->threads ? row->threads : 128, cluster, 8192};
    trial.starts_early = row->starts_early;
    trial.in = random_bytes(scope, 1024);
    trial.in_bytes = 1024;
    trial.out_bytes = 41;
    trial.maps[0].fields = (TensorMapFields){NULL, 2, false, 3, {64, 16, 1}, {0, 128, 2048}, {64, 8, 1}, 128};
    trial.arguments[0] = row->amount;
    return trial;
}

static void expect_faults(Scope *scope, const FaultRow *rows, int count) {
    for (uint64_t seed = 0; seed < 3; seed++) {
        const Device *simulator = device_simulator(scope, ARCH_HOPPER, seed);
        for (const FaultRow *row = rows; row < rows + count; row++) {
            Trial trial = fault_trial(scope, row);
            evt_error error = trial_error(scope, simulator, &trial);
            bool as_expected = row->cause
                                   ? error.status == EVT_ERROR_DEVICE && strstr(error.message, row->cause) &&
                                         strstr(error.message, row->kernel) && strstr(error.message, "faults.cu:")
                                   : error.status == EVT_OK;
            cr_expect(as_expected, "%s(%d): got \"%s\"", row->kernel, row->amount, error.message);
        }
    }
}

SimTest(faults, of_access) {
    static const FaultRow rows[] = {
        {"load_at", 1020, NULL},
        {"load_at", 1024,
         "out-of-bounds global load of 4 bytes, at offset 1024 of the nearest allocation, which has 1024"},
        {"load_at", -4, "out-of-bounds global load of 4 bytes, at offset -4 of"},
        {"load_at", 2, "misaligned global load of 4 bytes, at offset 2 of"},
        {"load_at", 0, "global load before wait_for_previous_kernel", .starts_early = true},
        {"store_at", 32, "out-of-bounds global store of 16 bytes, at offset 32 of"},
        {"store_at", 8, "misaligned global store"},
        {"store_bits_at", 40, NULL},
        {"store_bits_at", 41, "out-of-bounds global store"},
        {"prefetch_at", 1024, "out-of-bounds global prefetch"},
        {"load_null", 0, "out-of-bounds global load"},
        {"load_shared_at", 8188, NULL},
        {"load_shared_at", 8192, "out-of-bounds shared load of 4 bytes, at offset 8192 of the block's 8192"},
        {"load_shared_at", -4, "out-of-bounds shared load of 4 bytes, at offset -4"},
        {"store_shared_at", 4, "misaligned shared store: offset 4 is not a multiple of 8"},
        {"load_matrices_at", 8, "misaligned shared load_matrices"},
        {"copy_from", 8, "misaligned global copy_async"},
        {"copy_from", 1024, "out-of-bounds global copy_async"},
        {"copy_bytes", 17, "copy_async of 17 valid bytes"},
    };
    expect_faults(scope, rows, COUNT_OF(rows));
}

SimTest(faults, of_tma) {
    static const FaultRow rows[] = {
        {"load_box_from", 4, "misaligned TMA load: x = 4"},
        {"load_box_to", 1088, "misaligned shared TMA load: offset 1088 is not a multiple of 128"},
        {"load_box_to", 7296, "out-of-bounds shared TMA load"},
        {"load_through_copy", 0, "not in the kernel's parameters"},
        {"load_through_blank", 0, "no tensor map was encoded at byte 128"},
        {"load_row", 1, "out-of-bounds global TMA prefetch of 128 bytes, at offset 1024"},
        {"load_row", 16, NULL},
        {"store_row", -1, "no coordinate may be negative"},
        {"store_row", 0, "block 0 exits while a TMA store may read its shared memory"},
        {"store_unfenced", 0, "shared offset 96, which thread 77 of block 0 wrote with no fence_async_proxy"},
        {"arrive_too_often", 0, "one arrival too many", 1},
        {"overwrite_barrier", 0, "has been overwritten"},
        {"wait_for_parity", 0, "the mbarrier at shared offset 0 of block 0 is not initialised"},
        {"wait_for_parity", 2, "neither 0 nor 1"},
        {"arrive_after_exit", 1, "an arrival at block 1, which has exited", .cluster = 2},
        {"arrive_after_exit", 2, "rank 2, in a cluster of 2", .cluster = 2},
        {"multicast_too_soon", 0, "of block 1 is not initialised", .cluster = 2},
        {"load_box_from", 0, "block 0 exits while a TMA load may write its shared memory at offset 1024"},
        {"overwrite_unfenced", 0, "shared offset 1040, which thread 5 of block 0 read with no fence_async_proxy"},
    };
    expect_faults(scope, rows, COUNT_OF(rows));
}

SimTest(faults, of_synchronisation) {
    static const FaultRow rows[] = {
        {"expect_bytes", 1024, NULL},
        {"expect_bytes", 1536,
         "deadlock in kernel expect_bytes:\n  block 0, warps 0-1: exited\n  block 0, warps 2-3: barrier_wait for "
         "parity 0 of the mbarrier at shared offset 8, whose phase 0 lacks 0 of 1 arrivals and 512 bytes"},
        {"expect_bytes", 1 << 20, "overflows its 20 bits"},
        {"sync_in_a_role", 0, "warp 0: sync_block, with 32 of 128 threads"},
        {"sync_in_a_role", 0, "warps 1-3: named barrier 3, with 96 of 128 threads"},
        {"sync_unequal_counts", 0, "at once"},
        {"sync_on", 15, NULL},
        {"sync_on", 16, "barriers are 1 to 15"},
        {"arrive_twice", 0, "named barrier 2 again before it has opened"},
        {"shuffle_in_a_branch", 0, "warps 0-3 (lanes 0-15): a shuffle, which needs all 32 lanes"},
        {"elect_in_a_branch", 0, "the warp has diverged"},
        {"grow_too_far", 0, "registers_grow from 168", 384},
        {"shrink_upward", 0, "registers_shrink from 168 to 200", 384},
    };
    expect_faults(scope, rows, COUNT_OF(rows));
}

SimTest(faults, of_wgmma) {
    static const FaultRow rows[] = {
        {"multiply_with", 0, "exits while a wgmma may write its registers"},
        {"multiply_with", 1 << 14, "reserved bit"},
        {"multiply_past_the_end", 0, "out-of-bounds shared wgmma read (A)"},
        {"multiply_unfenced", 0, "no wgmma_fence"},
        {"multiply_after_store", 0, "wrote with no fence_async_proxy"},
        {"multiply_unalike", 0, "disagree"},
        {"multiply_in_one_warp", 0, "warp 0: wgmma_wait, for a wgmma that not all of the warpgroup has issued"},
    };
    expect_faults(scope, rows, COUNT_OF(rows));
}
