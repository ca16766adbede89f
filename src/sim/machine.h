/* The state of one launch, and what the parts of the machine offer each other. One cluster is alive at a time, and each
 * of its threads is a fiber that runs until it must wait. */
#pragma once

#include "runtime/device.h"
#include "sim/fiber.h"
#include "sim/memory.h"
#include "sim/twins/machine_calls.h"

enum {
    WARP_LANES = 32,
    WARPGROUP_THREADS = 128,
    MAX_BLOCK_THREADS = 1024,
    MAX_CLUSTER_BLOCKS = 8,
    NAMED_BARRIERS = 16,
    CHUNK_BYTES = 16, // the unit of swizzles and of asynchronous copies
};

typedef struct Block Block;
typedef struct Machine Machine;
typedef struct Thread Thread;

typedef enum WaitKind {
    WAIT_NONE,
    WAIT_EXITED,
    WAIT_WARP,
    WAIT_BLOCK,
    WAIT_CLUSTER,
    WAIT_NAMED,
    WAIT_MBARRIER,
    WAIT_REGISTERS,
    WAIT_WGMMA,
} WaitKind;

typedef struct Wait {
    WaitKind kind;
    unsigned number, parity; // a named barrier's number, or an mbarrier's offset in shared memory
} Wait;

typedef struct Warp {
    Thread *lanes;
    uint32_t priority;
    uint32_t ready, asleep, met; // masks of lanes
    const char *meeting;         // the warp-wide call that the lanes of `met` are in
    bool needs_leader;           // all have met, and none has run since
    unsigned named_generation;   // of the named barrier at which it last arrived
    int registers;               // for each thread
    bool has_wgmma_fence;
} Warp;

struct Thread {
    Fiber *fiber;
    Machine *machine;
    Block *block;
    Warp *warp;
    int index;
    SimSite site; // of its latest call that can wait or fault
    Wait wait;
    void *operands;       // of the warp-wide call that it is in
    uint32_t proxy_stamp; // marks the shared memory that it touches, and changes at each fence_async_proxy
    LIST(struct AsyncCopy) copies;
    LIST(struct BoxStore) stores;
    int copy_groups, store_groups, wgmma_groups; // committed so far
    int wgmmas;                                  // issued so far
};

/* A barrier that counts threads. */
typedef struct Gate {
    int arrived, expected;
    uint32_t warps; // that have arrived; named barriers only
    unsigned generation;
} Gate;

typedef struct Mbarrier {
    int arrivals, pending_arrivals, pending_bytes;
    unsigned phase;
} Mbarrier;

typedef struct Warpgroup {
    LIST(struct Wgmma) running;
    int finished;
} Warpgroup;

/* The proxy_stamp of the last ordinary accesses to a chunk of shared memory. */
typedef struct ChunkStamps {
    uint32_t read, written;
} ChunkStamps;

struct Block {
    int index, rank;
    Thread *threads;
    Warp *warps;
    int live_threads;
    int free_registers; // in units of one for each thread of a warp
    unsigned char *shared;
    ChunkStamps *stamps;
    Gate gates[NAMED_BARRIERS]; // the first is sync_block's
    LIST(Mbarrier) mbarriers;
    Warpgroup warpgroups[MAX_BLOCK_THREADS / WARPGROUP_THREADS];
};

/* What a Device's `load` returns for each entry point. */
typedef struct SimKernel {
    const SimEntry *entry;
    const char *name;
    int shared_bytes; // the most that a launch may ask for
} SimKernel;

struct Machine {
    Scope *scope;
    const KernelLaunch *launch;
    const SimKernel *kernel;
    int arch;
    uint64_t random;
    Regions regions;
    const Region *recent_region;
    struct DotOperand *a, *b; // scratch for the tensor cores

    Block blocks[MAX_CLUSTER_BLOCKS];
    Warp *warps; // of all blocks
    int block_warps, cluster_warps, live_threads;
    Gate cluster_gate;
    LIST(struct BoxLoad) loads;
    bool previous_kernel_ended;

    Fiber host;
    Warp *running;
    uint32_t turn;   // the lanes of `running` that have yet to run before another warp may
    evt_error fault; // its status stays EVT_OK until there is one
};

/* The thread that is running on this thread of the host. */
extern _Thread_local Thread *sim_thread;

/* The running thread, noting where it is. */
static inline Thread *sim_at(SimSite site) {
    sim_thread->site = site;
    return sim_thread;
}

static inline int sim_lane(const Thread *thread) { return thread->index % WARP_LANES; }

/* The hardware reserves the first kilobyte, and a block's addresses carry its rank. */
static inline unsigned sim_block_base(const Block *block) { return (unsigned)block->rank << 24 | 1024; }

/* Where a swizzle of 32, 64 or 128 bytes, or 0 for none, puts a shared address. */
static inline unsigned sim_swizzle(unsigned address, int width) {
    return width ? address ^ (address >> 3 & (unsigned)(width - CHUNK_BYTES)) : address;
}

#define SIM_DECLARE(result, name, ...) result sim_##name(__VA_ARGS__);
SIM_CALLS(SIM_DECLARE)
#undef SIM_DECLARE

/* launch.c */

evt_status sim_launch(const KernelLaunch *launch, Target target, uint64_t seed, evt_error *error);

/* scheduler.c */

/* Below `count`. */
uint32_t sim_random(Machine *machine, uint32_t count);

/* Returns when every thread has exited, or none can go on, or one has faulted. */
void sim_run_cluster(Machine *machine);

/* Until sim_wake names this kind and number. The caller then tests its condition again. */
void sim_sleep(Wait wait);

/* Returns whether any thread slept there. */
bool sim_wake(Machine *machine, Block *block, WaitKind kind, unsigned number);

/* Gives other warps a chance to run first. */
void sim_yield(void);

/* Waits for all 32 lanes. The first to go on gets true, and does the work for all, through each lane's `operands`.
 * Calls are told apart by the address of `call`. */
bool sim_meet(const char *call, void *operands);

/* Abandons the launch, whose `fault` is set. Fibers end in this way, since `fail` cannot jump between stacks. */
_Noreturn void sim_stop(void);

/* PUSH, for fibers. */
#define SIM_PUSH(list, ...)                                                                                            \
    do {                                                                                                               \
        (list).items = sim_make_room((list).items, (list).count, &(list).capacity, sizeof *(list).items);              \
        (list).items[(list).count++] = (__VA_ARGS__);                                                                  \
    } while (0)
void *sim_make_room(void *items, int count, int *capacity, size_t size);

#define SIM_DROP_FIRST(list, dropped)                                                                                  \
    do {                                                                                                               \
        (list).count -= (dropped);                                                                                     \
        if ((dropped) > 0)                                                                                             \
            memmove((list).items, (list).items + (dropped), (size_t)(list).count * sizeof *(list).items);              \
    } while (0)

/* report.c */

/* Stops the launch, blaming `thread` at its latest site. */
_Noreturn void sim_fault(const Thread *thread, const char *format, ...) PRINTF_LIKE(2);
_Noreturn void sim_fail_deadlocked(Machine *machine);

/* access.c. `action` names the access in a fault. */

void sim_check_global(const Thread *thread, const char *action, const void *address, size_t bytes, size_t alignment);

/* The offset of an address in the shared memory of the thread's block. */
unsigned sim_check_shared(const Thread *thread, const char *action, unsigned address, unsigned bytes,
                          unsigned alignment);

/* An ordinary access by `thread`, aligned to its size. */
const void *sim_read_as(const Thread *thread, const char *action, unsigned address, unsigned bytes);
void *sim_write_as(const Thread *thread, const char *action, unsigned address, unsigned bytes);

/* Faults unless ordinary accesses to these bytes of `block` were fenced: its writes, and if `overwrites` its reads. */
void sim_check_fenced(const Thread *thread, const char *action, const Block *block, unsigned offset, unsigned bytes,
                      bool overwrites);

/* barriers.c */

/* An exited thread no longer holds up its block's or its cluster's barrier. */
void sim_leave_gates(const Thread *thread);

/* mbarrier.c. Barriers are named by their offset in shared memory. */

/* NULL unless one was initialised there, and has not been overwritten. */
Mbarrier *sim_mbarrier_at(const Block *block, unsigned offset);

/* The offset, checked in `block`, of what the thread's own block has at `address`. */
unsigned sim_check_mbarrier(const Thread *thread, const Block *block, unsigned address);

/* The block of that rank, which must not have exited. */
Block *sim_peer(const Thread *thread, const char *action, int rank);

void sim_deliver_bytes(const Thread *issuer, Block *block, unsigned offset, int bytes);

/* tensor_map.c */

evt_status sim_encode_tensor_map(const TensorMapFields *fields, void *map, evt_error *error);

/* Faults unless `map` is an encoded map in the kernel's parameters. */
TensorMapFields sim_tensor_map(const Thread *thread, const void *map);

/* The width of each corner of an im2col map, and of each offset of a load through it. */
static inline int sim_im2col_bits(int map_rank) { return 16 / (map_rank - 2); }

/* tma.c */

/* Lands one load whose barrier some thread sleeps on. False if there is none. */
bool sim_land_awaited_load(Machine *machine);

/* Faults if TMA still needs the shared memory of a block that is exiting. */
void sim_check_tma_ended(Machine *machine, const Block *block);

/* wgmma.c */

/* Faults if a wgmma would still write the registers of a thread that is exiting. */
void sim_check_wgmma_ended(Thread *thread);
