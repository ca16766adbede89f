/* The simulator as a Device: its memory, its refusals and its compiler. */
#include "harness/folder.h"
#include "sim/memory.h"
#include "trial.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

static const char poke_source[] = "#define EVT_ARCH 80\n#include \"ptx/memory.cuh\"\n"
                                  "struct Poke { u8 *byte; };\n"
                                  "KERNEL(poke, Poke, 1, 1) { store_global(p.byte, u8(7)); }\n";

static void expect_error(evt_error error, evt_status status, const char *cause) {
    cr_expect(error.status == status && strstr(error.message, cause), "wanted \"%s\", got %d \"%s\"", cause,
              error.status, error.message);
}

static Trial ticket_trial(void) {
    return (Trial){"races.cu", "take_tickets", ARCH_HOPPER, 2, 128, 1, .out_bytes = 2048};
}

static evt_error poke(Scope *scope, const Device *device, void *byte) {
    _Alignas(128) void *parameters = byte;
    void *kernel = device->load(scope, device, poke_source, &(KernelRecipe){"poke"}, 1)[0];
    evt_error error = {EVT_OK};
    device->launch(device, &(KernelLaunch){kernel, 1, 1, 1, 0, false, &parameters, sizeof parameters}, &error);
    return error;
}

SimTest(device, kernels_keep_to_a_confined_tensor_and_copies_do_not) {
    const Device *device = device_simulator(scope, 80, 0);
    unsigned char *memory = device->allocate(scope, device, 6), seen[6];
    cr_expect_eq((uintptr_t)memory % 256, 0);
    simulator_confine(memory + 2, 3, "D");
    simulator_confine(seen, 1, "not the simulator's");
    expect_error(poke(scope, device, memory + 1), EVT_ERROR_DEVICE, "at offset -1 of tensor D, which has 3 bytes");
    expect_error(poke(scope, device, memory + 5), EVT_ERROR_DEVICE, "at offset 3 of tensor D");
    cr_expect_eq(poke(scope, device, memory + 4).status, EVT_OK);
    device->fill(scope, memory, 1, 1);
    device->download(scope, seen, memory, sizeof seen);
    cr_expect_eq(memcmp(seen, "\x01\xff\xff\xff\x07\xff", sizeof seen), 0);
}

SimTest(device, borrowed_memory_lasts_until_it_is_given_back) {
    const Device *device = device_simulator(scope, 80, 0);
    void *memory;
    evt_error error;
    cr_assert_eq(device->borrow(16, NULL, &memory, &error), EVT_OK);
    cr_expect_eq(poke(scope, device, memory).status, EVT_OK);
    device->give_back(memory, NULL);
    expect_error(poke(scope, device, memory), EVT_ERROR_DEVICE, "out-of-bounds global store");
    cr_expect_eq(device->borrow(SIZE_MAX, NULL, &memory, &error), EVT_ERROR_MEMORY);
}

static void fill_too_much(Scope *scope, __attribute__((unused)) void *unused) {
    const Device *device = device_simulator(scope, 80, 0);
    device->fill(scope, device->allocate(scope, device, 8), 0, 9);
}

ScopedTest(device, a_copy_past_an_allocation_is_refused) {
    evt_error error = {EVT_OK};
    scope_run(scope, &error, fill_too_much, NULL);
    expect_error(error, EVT_ERROR_DEVICE, "a fill of 9 bytes goes outside");
}

SimTest(device, launches_that_a_driver_would_refuse_are_refused) {
    static const struct {
        int arch;
        unsigned blocks, threads, cluster, shared_bytes;
        const char *cause;
    } rows[] = {
        {90, 1, 160, 1, 0, "160 threads, with a launch bound of 128"},
        {90, 0, 128, 1, 0, "a grid of 0 blocks"},
        {90, 3, 128, 2, 0, "a grid of 3 blocks in clusters of 2"},
        {90, 16, 128, 16, 0, "a cluster of 16 blocks, with a limit of 8"},
        {80, 2, 128, 2, 0, "a cluster of 2 blocks, with a limit of 1"},
        {90, 1, 128, 1, 227 * 1024 + 1, "sm_90 has 232448"},
        {86, 1, 128, 1, 100 * 1024, "sm_86 has 101376"},
    };
    for (int row = 0; row < COUNT_OF(rows); row++) {
        Trial trial = ticket_trial();
        trial.blocks = rows[row].blocks;
        trial.threads = rows[row].threads;
        trial.cluster = rows[row].cluster;
        trial.shared_bytes = rows[row].shared_bytes;
        expect_error(trial_error(scope, device_simulator(scope, rows[row].arch, 0), &trial), EVT_ERROR_DEVICE,
                     rows[row].cause);
    }
}

ScopedTest(device, tensor_maps_follow_the_rules_of_the_driver) {
    static _Alignas(128) char data[32], map[TENSOR_MAP_BYTES];
    static const struct {
        TensorMapFields fields;
        const char *cause;
    } rows[] = {
        {{data, 2, false, 2, {1ull << 32, 1}, {0, (1ull << 40) - 16}, {64, 256}, 128}, NULL},
        {{data, 4, true, 5, {3, 1, 1, 1, 1}, {0}, {4, 1, 1, 1, 1}}, NULL},
        {{data + 8, 2, false, 2, {8, 8}, {0, 16}, {8, 8}}, "address"},
        {{data, 3, false, 2, {8, 8}, {0, 16}, {16, 8}}, "1, 2, 4 or 8 bytes"},
        {{data, 2, true, 2, {8, 8}, {0, 16}, {8, 8}}, "tf32"},
        {{data, 2, false, 0}, "rank"},
        {{data, 2, false, 6}, "rank"},
        {{data, 2, false, 2, {8, 0}, {0, 16}, {8, 8}}, "extent"},
        {{data, 2, false, 2, {(1ull << 32) + 1, 8}, {0, 16}, {8, 8}}, "extent"},
        {{data, 2, false, 2, {8, 1}, {0, 24}, {8, 8}}, "stride"},
        {{data, 2, false, 2, {8, 8}, {0, (uint64_t)-16}, {8, 8}}, "stride"},
        {{data, 2, false, 2, {8, 8}, {0, 16}, {8, 257}}, "from 1 to 256"},
        {{data, 2, false, 2, {8, 8}, {0, 16}, {8, 0}}, "from 1 to 256"},
        {{data, 2, false, 2, {8, 8}, {0, 16}, {12, 8}}, "multiple of 16 bytes"},
        {{data, 2, false, 2, {8, 8}, {0, 16}, {64, 8}, 64}, "no wider than the swizzle"},
        {{data, 2, false, 2, {8, 8}, {0, 16}, {8, 8}, 16}, "swizzle must be"},
        {{data, 4, false, 2, {8, 8}, {0, 32}, {256, 256}}, "fit in shared memory"},
        {{data, 2, false, 3, {8, 8, 1}, {0}, {8, 1024}, 0, true, {-32768}, {32767}, {8}}, NULL},
        {{data, 2, false, 2, {8, 8}, {0}, {8, 8}, 0, true}, "from 3 to 5"},
        {{data, 2, false, 3, {8, 8, 1}, {0}, {8, 1025}, 0, true, {0}, {0}, {1}}, "1024 pixels"},
        {{data, 1, false, 3, {8, 8, 1}, {0}, {272, 8}, 0, true, {0}, {0}, {1}}, "from 1 to 256"},
        {{data, 2, false, 3, {8, 8, 1}, {0}, {8, 8}, 0, true, {0}, {0}, {9}}, "step"},
        {{data, 2, false, 3, {8, 8, 1}, {0}, {8, 8}, 0, true, {1}, {-7}, {1}}, "enclose"},
        {{data, 2, false, 4, {8, 8, 8, 1}, {0}, {8, 8}, 0, true, {0, -129}, {0}, {1, 1}}, "corner"},
        {{data, 2, false, 5, {8, 8, 8, 8, 1}, {0}, {8, 8}, 0, true, {0}, {0, 0, 16}, {1, 1, 1}}, "corner"},
    };
    const Device *device = device_simulator(scope, ARCH_HOPPER, 0);
    for (int row = 0; row < COUNT_OF(rows); row++) {
        evt_error error = {EVT_OK};
        device->encode_tensor_map(&rows[row].fields, map, &error);
        expect_error(error, rows[row].cause ? EVT_ERROR_DEVICE : EVT_OK, rows[row].cause ? rows[row].cause : "");
    }
}

SimTest(device, a_compiler_that_is_missing_or_broken_is_named) {
    static const char *const rows[][2] = {{"no-such-compiler", "cannot run 'no-such-compiler'"},
                                          {"false --word", "'false --word' does not work. Install g++"}};
    Trial trial = ticket_trial();
    for (int row = 0; row < COUNT_OF(rows); row++) {
        setenv("CXX", rows[row][0], 1);
        expect_error(trial_error(scope, device_simulator(scope, 90, 0), &trial), EVT_ERROR_UNAVAILABLE, rows[row][1]);
    }
}

SimTest(device, bad_source_is_our_fault_and_leaves_no_files) {
    const char *folder = temporary_folder(scope);
    setenv("TMPDIR", folder, 1);
    const Device *device = device_simulator(scope, 90, 0);
    Trial trial = ticket_trial();
    trial.kernel = "absent";
    expect_error(trial_error(scope, device, &trial), EVT_ERROR_INTERNAL, "does not define absent");
    trial.arch = 80; // which has no TMA
    expect_error(trial_error(scope, device, &trial), EVT_ERROR_INTERNAL, "races.cu:");
    cr_expect_eq(files_under(scope, folder).count, 0);
}

SimTest(device, a_cached_module_needs_no_compiler) {
    Trial trial = ticket_trial();
    unsetenv("CXX");
    trial_run(scope, device_simulator(scope, 90, 0), &trial);
    setenv("PATH", temporary_folder(scope), 1);
    cr_expect_eq(*(uint32_t *)trial_run(scope, device_simulator(scope, 90, 1), &trial), 256);
}

SimTest(device, any_allocation_may_fail) {
    Trial trial = {"copies.cu", "load_box", ARCH_HOPPER, 1, 32, 1, 2048, false, "sixteen bytes...", 16, 16};
    trial.maps[0].fields = (TensorMapFields){NULL, 1, false, 3, {16, 1, 1}, {0, 16, 16}, {16, 1, 1}};
    trial.arguments[3] = 16;
    const Device *device = device_simulator(scope, 90, 0);
    trial_run(scope, device, &trial);
    for (long nth = 1, left = 0; left == 0; nth++) {
        Scope *attempt = scope_child(scope);
        scope_fail_allocation(nth);
        evt_error error = trial_error(attempt, device, &trial);
        left = scope_fail_allocation(0);
        cr_assert(error.status == EVT_OK || (error.status == EVT_ERROR_MEMORY && !left), "%ld: %s", nth, error.message);
        scope_destroy(attempt);
    }
}

typedef struct Worker {
    pthread_t thread;
    const Device *device;
    evt_status status;
    uint32_t tickets;
} Worker;

static void take_tickets(Scope *scope, void *context) {
    Worker *worker = context;
    Trial trial = ticket_trial();
    for (int i = 0; i < 10; i++)
        worker->tickets += *(uint32_t *)trial_run(scope, worker->device, &trial);
}

static void *work(void *context) {
    Worker *worker = context;
    Scope *scope = scope_create();
    worker->status = scope_run(scope, NULL, take_tickets, worker);
    scope_destroy(scope);
    return NULL;
}

SimTest(device, threads_may_share_a_simulator) {
    Worker workers[4] = {0};
    const Device *device = device_simulator(scope, 90, 0);
    for (int i = 0; i < COUNT_OF(workers); i++) {
        workers[i].device = device;
        cr_assert_eq(pthread_create(&workers[i].thread, NULL, work, &workers[i]), 0);
    }
    for (int i = 0; i < COUNT_OF(workers); i++) {
        pthread_join(workers[i].thread, NULL);
        cr_expect(workers[i].status == EVT_OK && workers[i].tickets == 2560, "worker %d", i);
    }
}
