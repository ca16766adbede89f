/* The words of faults and deadlocks. */
#include "sim/machine.h"
#include "support/text.h"

#include <stdio.h>
#include <string.h>

static const char *file_name(SimSite site) {
    const char *slash = strrchr(site.file, '/');
    return slash ? slash + 1 : site.file;
}

void sim_fault(const Thread *thread, const char *format, ...) {
    char cause[1024], place[128] = "";
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    if (thread->site.file)
        snprintf(place, sizeof place, ", at %s:%d", file_name(thread->site), thread->site.line);
    error_set(&thread->machine->fault, EVT_ERROR_DEVICE, "%s\n  in kernel %s, block %d, warp %d, lane %d%s", cause,
              thread->machine->kernel->name, thread->block->index, thread->index / WARP_LANES, sim_lane(thread), place);
    sim_stop();
}

static bool wait_alike(const Thread *a, const Thread *b) {
    if (a->wait.kind != b->wait.kind || a->wait.number != b->wait.number || a->wait.parity != b->wait.parity)
        return false;
    return a->wait.kind == WAIT_EXITED || (a->site.file == b->site.file && a->site.line == b->site.line);
}

/* "lanes 0-3,7" */
static void append_set(Text *text, const char *noun, uint32_t members) {
    text_printf(text, "%s%s", noun, members & (members - 1) ? "s" : "");
    const char *separator = " ";
    for (uint64_t rest = members; rest; separator = ",") {
        int first = __builtin_ctzll(rest), length = __builtin_ctzll(~(rest >> first));
        text_printf(text, "%s%d", separator, first);
        if (length > 1)
            text_printf(text, "-%d", first + length - 1);
        rest &= UINT64_MAX << (first + length);
    }
}

/* Names all that wait as `first` does, as in "warp 0 (lane 0), warps 4-7", and marks them as listed. */
static void append_company(Text *text, const Thread *first, bool *listed) {
    uint32_t lanes[MAX_BLOCK_THREADS / WARP_LANES] = {0};
    for (int i = first->index; i < (int)first->machine->launch->threads; i++) {
        if (wait_alike(first, &first->block->threads[i])) {
            lanes[i / WARP_LANES] |= 1u << i % WARP_LANES;
            listed[i] = true;
        }
    }
    const char *separator = "";
    for (int warp = 0; warp < COUNT_OF(lanes); warp++) {
        uint32_t these = lanes[warp], warps = 0;
        if (!these)
            continue;
        for (int other = warp; other < COUNT_OF(lanes); other++) {
            if (lanes[other] == these) {
                warps |= 1u << other;
                lanes[other] = 0;
            }
        }
        text_append(text, separator);
        append_set(text, "warp", warps);
        if (these != UINT32_MAX) {
            append_set(text, " (lane", these);
            text_append(text, ")");
        }
        separator = ", ";
    }
}

static void append_mbarrier(Text *text, const Block *block, Wait wait) {
    text_printf(text, "barrier_wait for parity %u of the mbarrier at shared offset %u", wait.parity, wait.number);
    const Mbarrier *barrier = sim_mbarrier_at(block, wait.number);
    if (barrier)
        text_printf(text, ", whose phase %u lacks %d of %d arrivals and %d bytes", barrier->phase,
                    barrier->pending_arrivals, barrier->arrivals, barrier->pending_bytes);
    else
        text_append(text, ", which has been overwritten");
}

static void append_wait(Text *text, const Thread *thread) {
    const Block *block = thread->block;
    Wait wait = thread->wait;
    switch (wait.kind) {
    case WAIT_NONE:
    case WAIT_EXITED:
        text_append(text, "exited");
        return;
    case WAIT_WARP:
        text_printf(text, "%s, which needs all 32 lanes", thread->warp->meeting);
        break;
    case WAIT_BLOCK:
        text_printf(text, "sync_block, with %d of %d threads", block->gates[0].arrived, block->live_threads);
        break;
    case WAIT_CLUSTER:
        text_printf(text, "sync_cluster, with %d of %d threads", thread->machine->cluster_gate.arrived,
                    thread->machine->live_threads);
        break;
    case WAIT_NAMED:
        text_printf(text, "named barrier %u, with %d of %d threads", wait.number, block->gates[wait.number].arrived,
                    block->gates[wait.number].expected);
        break;
    case WAIT_MBARRIER:
        append_mbarrier(text, block, wait);
        break;
    case WAIT_REGISTERS:
        text_printf(text, "registers_grow from %d, with too few given up by other warps", thread->warp->registers);
        break;
    case WAIT_WGMMA:
        text_append(text, "wgmma_wait, for a wgmma that not all of the warpgroup has issued");
        break;
    }
    text_printf(text, " (%s:%d)", file_name(thread->site), thread->site.line);
}

void sim_fail_deadlocked(Machine *machine) {
    Text text = {machine->scope};
    for (const Block *block = machine->blocks; block < machine->blocks + machine->launch->cluster; block++) {
        bool listed[MAX_BLOCK_THREADS] = {0};
        for (unsigned i = 0; i < machine->launch->threads; i++) {
            if (listed[i])
                continue;
            text_printf(&text, "\n  block %d, ", block->index);
            append_company(&text, &block->threads[i], listed);
            text_append(&text, ": ");
            append_wait(&text, &block->threads[i]);
        }
    }
    fail(machine->scope, EVT_ERROR_DEVICE, "deadlock in kernel %s:%s", machine->kernel->name, text_string(&text));
}
