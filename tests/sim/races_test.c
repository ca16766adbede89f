#include "trial.h"

#include <string.h>

enum { BYTES = 64 * 128, SEEDS = 8 };

static Trial race_trial(Scope *scope, const char *kernel, int omitted) {
    TensorMapFields fields = {NULL, 1, false, 3, {128, 64, 1}, {0, 128, BYTES}, {128, 8, 1}};
    return (Trial){"races.cu",
                   kernel,
                   ARCH_HOPPER,
                   1,
                   128,
                   1,
                   1024 + BYTES,
                   false,
                   random_bytes(scope, BYTES),
                   BYTES,
                   BYTES,
                   {{fields}, {fields, true}},
                   {omitted}};
}

SimTest(races, a_missing_step_gives_a_wrong_result_for_every_seed) {
    static const struct {
        const char *kernel;
        size_t copied_bytes;
        const char *omissions[3];
    } rows[] = {
        {"pass_between_threads", 512, {"sync_warp", "sync_block", "sync_named"}},
        {"copy_async_groups", 2048, {"the commit", "the later commit", "copy_async_wait"}},
        {"load_boxes", BYTES, {"the wait for a load", "reading before the release"}},
        {"store_boxes", BYTES, {"the wait for a store"}},
        {"multiply_boxes", 0, {"the wait for a load", "leaving the tile alone", "wgmma_wait"}},
        {"read_unwritten_shared", 0, {"clearing shared memory"}},
    };
    for (int row = 0; row < COUNT_OF(rows); row++) {
        Trial careful = race_trial(scope, rows[row].kernel, 0);
        const void *right = trial_run(scope, device_simulator(scope, ARCH_HOPPER, SEEDS), &careful);
        cr_expect_eq(memcmp(right, careful.in, rows[row].copied_bytes), 0, "%s", careful.kernel);
        for (int seed = 0; seed < SEEDS; seed++) {
            const Device *simulator = device_simulator(scope, ARCH_HOPPER, seed);
            cr_expect_eq(memcmp(trial_run(scope, simulator, &careful), right, BYTES), 0, "%s", careful.kernel);
            for (int i = 0; i < COUNT_OF(rows[row].omissions) && rows[row].omissions[i]; i++) {
                Trial careless = race_trial(scope, careful.kernel, i + 1);
                cr_expect_neq(memcmp(trial_run(scope, simulator, &careless), right, BYTES), 0,
                              "%s is right without %s, with seed %d", careful.kernel, rows[row].omissions[i], seed);
            }
        }
    }
}

SimTest(races, the_seed_alone_orders_blocks_warps_and_lanes) {
    enum { BLOCKS = 6 };
    Trial trial = race_trial(scope, "take_tickets", 0);
    trial.blocks = BLOCKS;
    uint32_t first_blocks = 0, first_warps = 0, first_lanes = 0;
    for (int seed = 0; seed < 4 * SEEDS; seed++) {
        const uint32_t *tickets = trial_run(scope, device_simulator(scope, ARCH_HOPPER, seed), &trial);
        cr_expect_eq(tickets[0], BLOCKS * 128);
        cr_expect_eq(memcmp(tickets, trial_run(scope, device_simulator(scope, ARCH_HOPPER, seed), &trial), BYTES), 0);
        for (int i = 0; i < BLOCKS * 128; i++) {
            if (tickets[1 + i] == 0) {
                first_blocks |= 1u << i / 128;
                first_warps |= 1u << i / 32 % 4;
                first_lanes |= 1u << i % 32;
            }
        }
    }
    cr_expect_eq(first_blocks, (1u << BLOCKS) - 1);
    cr_expect_eq(first_warps, 15);
    cr_expect_gt(__builtin_popcount(first_lanes), 10);
}
