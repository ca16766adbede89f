/* Barriers that count threads, and the pool through which warps pass registers. */
#include "sim/machine.h"

enum { FEWEST_REGISTERS = 24, MOST_REGISTERS = 256 };

static void open_gate(Gate *gate) { *gate = (Gate){.generation = gate->generation + 1}; }

static void open_block_gate_if_full(Machine *machine, Block *block) {
    if (block->gates[0].arrived < block->live_threads)
        return;
    open_gate(&block->gates[0]);
    sim_wake(machine, block, WAIT_BLOCK, 0);
}

static void open_cluster_gate_if_full(Machine *machine) {
    if (machine->cluster_gate.arrived < machine->live_threads)
        return;
    open_gate(&machine->cluster_gate);
    for (unsigned rank = 0; rank < machine->launch->cluster; rank++)
        sim_wake(machine, &machine->blocks[rank], WAIT_CLUSTER, 0);
}

static void pass_gate(const Gate *gate, unsigned generation, WaitKind kind) {
    if (gate->generation == generation)
        sim_sleep((Wait){kind});
    else
        sim_yield(); // the thread that opened it gets no head start
}

void sim_sync_block(SimSite site) {
    const Thread *thread = sim_at(site);
    Gate *gate = &thread->block->gates[0];
    unsigned generation = gate->generation;
    gate->arrived++;
    open_block_gate_if_full(thread->machine, thread->block);
    pass_gate(gate, generation, WAIT_BLOCK);
}

void sim_sync_cluster(SimSite site) {
    Machine *machine = sim_at(site)->machine;
    unsigned generation = machine->cluster_gate.generation;
    machine->cluster_gate.arrived++;
    open_cluster_gate_if_full(machine);
    pass_gate(&machine->cluster_gate, generation, WAIT_CLUSTER);
}

void sim_leave_gates(const Thread *thread) {
    open_block_gate_if_full(thread->machine, thread->block);
    open_cluster_gate_if_full(thread->machine);
}

static void arrive_as_warp(const Thread *leader, int number, int threads) {
    Gate *gate = &leader->block->gates[number];
    uint32_t warp_bit = 1u << leader->index / WARP_LANES;
    if (gate->arrived && gate->expected != threads)
        sim_fault(leader, "named barrier %d is used for %d threads and for %d at once", number, gate->expected,
                  threads);
    if (gate->warps & warp_bit)
        sim_fault(leader, "the warp arrives at named barrier %d again before it has opened", number);
    leader->warp->named_generation = gate->generation;
    gate->expected = threads;
    gate->warps |= warp_bit;
    gate->arrived += WARP_LANES;
    if (gate->arrived == threads) {
        open_gate(gate);
        sim_wake(leader->machine, leader->block, WAIT_NAMED, (unsigned)number);
    }
}

void sim_named_barrier(SimSite site, int number, int threads, int waits) {
    const Thread *thread = sim_at(site);
    if (number < 1 || number >= NAMED_BARRIERS || threads < WARP_LANES || threads % WARP_LANES)
        sim_fault(thread, "named barrier %d for %d threads: barriers are 1 to 15, and count whole warps", number,
                  threads);
    if (sim_meet(waits ? "sync_named" : "arrive_named", &number)) {
        for (int i = 0; i < WARP_LANES; i++)
            if (*(const int *)thread->warp->lanes[i].operands != number)
                sim_fault(thread, "the lanes of a warp name different barriers");
        arrive_as_warp(thread, number, threads);
    }
    if (waits && thread->block->gates[number].generation == thread->warp->named_generation)
        sim_sleep((Wait){WAIT_NAMED, (unsigned)number});
    else
        sim_yield();
}

void sim_set_registers(SimSite site, int registers, int grows) {
    const Thread *thread = sim_at(site);
    Warp *warp = thread->warp;
    Block *block = thread->block;
    const char *call = grows ? "registers_grow" : "registers_shrink";
    if (registers < FEWEST_REGISTERS || registers > MOST_REGISTERS || registers % 8)
        sim_fault(thread, "%s to %d, which is not a multiple of 8 from 24 to 256", call, registers);
    sim_meet(call, NULL);
    if (grows ? registers < warp->registers : registers > warp->registers)
        sim_fault(thread, "%s from %d to %d", call, warp->registers, registers);
    while (registers - warp->registers > block->free_registers)
        sim_sleep((Wait){WAIT_REGISTERS});
    if (registers != warp->registers) { // the first lane acts for the warp
        block->free_registers -= registers - warp->registers;
        warp->registers = registers;
        sim_wake(thread->machine, block, WAIT_REGISTERS, 0);
    }
}
