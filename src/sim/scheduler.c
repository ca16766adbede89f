/* Decides who runs. A warp's turn runs each of its ready lanes, in a seeded order, until that lane must wait. */
#include "sim/machine.h"

/* The ready warp of highest priority has the turn, so some race ahead while others starve. A warp draws a new priority
 * when it wakes or yields, and after one turn in so many. */
enum { REDRAW_ODDS = 128 };

_Thread_local Thread *sim_thread;

/* SplitMix64, in which neighbouring seeds give unrelated streams. */
uint32_t sim_random(Machine *machine, uint32_t count) {
    uint64_t bits = machine->random += 0x9e3779b97f4a7c15u;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9u;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebu;
    return (uint32_t)((bits >> 32) * count >> 32);
}

static uint32_t lane_bit(const Thread *thread) { return 1u << sim_lane(thread); }

static void draw_priority(Machine *machine, Warp *warp) { warp->priority = sim_random(machine, UINT32_MAX); }

static Warp *foremost_ready_warp(const Machine *machine) {
    Warp *foremost = NULL;
    for (Warp *warp = machine->warps; warp < machine->warps + machine->cluster_warps; warp++)
        if (warp->ready && (!foremost || warp->priority > foremost->priority))
            foremost = warp;
    return foremost;
}

/* Loads land only when nothing else can happen. */
static Warp *choose_warp(Machine *machine) {
    Warp *warp;
    do
        warp = foremost_ready_warp(machine);
    while (!warp && sim_land_awaited_load(machine));
    if (warp && sim_random(machine, REDRAW_ODDS) == 0)
        draw_priority(machine, warp);
    return warp;
}

/* Makes some thread the running one, and returns its fiber; or the host's, if none can run. */
static const Fiber *choose_fiber(Machine *machine) {
    if (!machine->turn) {
        machine->running = choose_warp(machine);
        if (!machine->running)
            return &machine->host;
        machine->turn = machine->running->ready;
        machine->running->ready = 0;
    }
    uint32_t first = sim_random(machine, WARP_LANES);
    uint64_t twice = (uint64_t)machine->turn << WARP_LANES | machine->turn;
    uint32_t lane = (first + (uint32_t)__builtin_ctzll(twice >> first)) % WARP_LANES;
    machine->turn &= ~(1u << lane);
    sim_thread = &machine->running->lanes[lane];
    return sim_thread->fiber;
}

static void suspend(Thread *thread, Wait wait) {
    thread->wait = wait;
    const Fiber *next = choose_fiber(thread->machine);
    if (next != thread->fiber)
        fiber_switch(thread->fiber, next);
    thread->wait.kind = WAIT_NONE;
}

void sim_sleep(Wait wait) {
    Thread *thread = sim_thread;
    thread->warp->asleep |= lane_bit(thread);
    suspend(thread, wait);
}

void sim_yield(void) {
    Thread *thread = sim_thread;
    thread->warp->ready |= lane_bit(thread);
    draw_priority(thread->machine, thread->warp);
    suspend(thread, (Wait){WAIT_NONE});
}

bool sim_wake(Machine *machine, Block *block, WaitKind kind, unsigned number) {
    bool woke_any = false;
    for (Warp *warp = block->warps; warp < block->warps + machine->block_warps; warp++) {
        uint32_t woken = 0;
        for (uint32_t rest = warp->asleep; rest; rest &= rest - 1) {
            const Thread *thread = &warp->lanes[__builtin_ctz(rest)];
            if (thread->wait.kind == kind && thread->wait.number == number)
                woken |= lane_bit(thread);
        }
        warp->asleep &= ~woken;
        warp->ready |= woken;
        woke_any |= woken != 0;
        if (woken)
            draw_priority(machine, warp);
    }
    return woke_any;
}

bool sim_meet(const char *call, void *operands) {
    Thread *thread = sim_thread;
    Warp *warp = thread->warp;
    if (warp->met && warp->meeting != call)
        sim_fault(thread, "the warp has diverged: this lane calls %s while lane %d is in %s", call,
                  __builtin_ctz(warp->met), warp->meeting);
    thread->operands = operands;
    warp->meeting = call;
    warp->met |= lane_bit(thread);
    if (warp->met == UINT32_MAX) {
        warp->ready = warp->met;
        warp->met = 0;
        warp->needs_leader = true;
    }
    suspend(thread, (Wait){WAIT_WARP});
    bool leads = warp->needs_leader;
    warp->needs_leader = false;
    return leads;
}

void sim_stop(void) { fiber_leave(sim_thread->fiber, &sim_thread->machine->host); }

typedef struct Growth {
    void *items;
    int count, capacity;
    size_t size;
} Growth;

static void grow(Scope *scope, void *context) {
    Growth *list = context;
    list->items = list_make_room(scope, list->items, list->count, &list->capacity, list->size);
}

void *sim_make_room(void *items, int count, int *capacity, size_t size) {
    if (count < *capacity)
        return items;
    Machine *machine = sim_thread->machine;
    Growth list = {items, count, *capacity, size};
    if (scope_run(machine->scope, &machine->fault, grow, &list))
        sim_stop();
    *capacity = list.capacity;
    return list.items;
}

static void run_thread(void) {
    fiber_enter();
    Thread *thread = sim_thread;
    Machine *machine = thread->machine;
    machine->kernel->entry->run(machine->launch->parameters);

    sim_check_wgmma_ended(thread);
    thread->wait = (Wait){WAIT_EXITED};
    machine->live_threads--;
    if (--thread->block->live_threads == 0)
        sim_check_tma_ended(machine, thread->block);
    sim_leave_gates(thread);
    fiber_leave(thread->fiber, choose_fiber(machine));
}

void sim_run_cluster(Machine *machine) {
    for (unsigned rank = 0; rank < machine->launch->cluster; rank++) {
        for (unsigned i = 0; i < machine->launch->threads; i++) {
            Thread *thread = &machine->blocks[rank].threads[i];
            fiber_prepare(thread->fiber, run_thread);
            thread->warp->ready |= lane_bit(thread);
        }
    }
    for (int i = 0; i < machine->cluster_warps; i++)
        draw_priority(machine, &machine->warps[i]);
    machine->turn = 0;
    fiber_switch(&machine->host, choose_fiber(machine));
    sim_thread = NULL;
}
