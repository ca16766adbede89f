/* Tensor copies. A load's destination turns to garbage at once, and its data lands only when every thread is waiting
 * and one waits for it. A store reads shared memory only in a wait that covers its group. */
#include "sim/machine.h"

#include <string.h>

enum { BOX_RANK = 3, SHARED_ALIGNMENT = 128 };

typedef struct Box {
    const TensorMapFields *map;
    int corner[BOX_RANK];
    unsigned offset; // in shared memory
    int rows, row_bytes;
    SimSite site;
} Box;

typedef struct BoxLoad {
    Box box;
    const Thread *issuer;
    Block *block;
    unsigned barrier;
} BoxLoad;

typedef struct BoxStore {
    Box box;
    int group;
} BoxStore;

/* The part of a box's row that is inside the tensor: `bytes` at `global`, from byte `skipped` of the row. */
typedef struct Row {
    char *global;
    int skipped, bytes;
} Row;

static Row box_row(const Box *box, int row) {
    const TensorMapFields *map = box->map;
    int64_t x = box->corner[0];
    int64_t y = (int64_t)box->corner[1] + row % (int)map->box[1], z = (int64_t)box->corner[2] + row / (int)map->box[1];
    int64_t first = x > 0 ? x : 0, end = x + map->box[0];
    if (end > (int64_t)map->extents[0])
        end = (int64_t)map->extents[0];
    if (first >= end || (uint64_t)y >= map->extents[1] || (uint64_t)z >= map->extents[2])
        return (Row){0};
    uint64_t offset = first * map->element_bytes + y * map->strides[1] + z * map->strides[2];
    return (Row){(char *)map->address + offset, (int)(first - x) * map->element_bytes,
                 (int)(end - first) * map->element_bytes};
}

static unsigned box_bytes(const Box *box) { return (unsigned)(box->rows * box->row_bytes); }

static unsigned char *box_chunk(const Box *box, const Block *block, int row, int byte) {
    return block->shared + sim_swizzle(box->offset + (unsigned)(row * box->row_bytes + byte), box->map->swizzle_bytes);
}

static Box check_box(const Thread *thread, const char *action, const void *map, const int *corner) {
    const TensorMapFields *fields = sim_tensor_map(thread, map);
    if (fields->rank != BOX_RANK)
        sim_fault(thread, "%s with 3 coordinates, through a map of rank %d", action, fields->rank);
    if ((int64_t)corner[0] * fields->element_bytes % CHUNK_BYTES)
        sim_fault(thread, "misaligned %s: x = %d is not a multiple of 16 bytes", action, corner[0]);
    Box box = {fields, {corner[0], corner[1], corner[2]}, .site = thread->site};
    box.rows = (int)(fields->box[1] * fields->box[2]);
    box.row_bytes = (int)fields->box[0] * fields->element_bytes;
    for (int i = 0; i < box.rows; i++) {
        Row row = box_row(&box, i);
        sim_check_global(thread, action, row.global, (size_t)row.bytes, CHUNK_BYTES);
    }
    return box;
}

static Box check_copy(const Thread *thread, const char *action, const void *map, const int *corner, unsigned shared) {
    Box box = check_box(thread, action, map, corner);
    if (box.map->swizzle_bytes && box.row_bytes != box.map->swizzle_bytes)
        sim_fault(thread, "%s of rows narrower than their swizzle, which the simulator does not model", action);
    box.offset = sim_check_shared(thread, action, shared, box_bytes(&box), SHARED_ALIGNMENT);
    return box;
}

void sim_tma_prefetch(SimSite site, const void *map, const int *corner) {
    check_box(sim_at(site), "TMA prefetch", map, corner);
}

static void issue_load(const Thread *thread, const Box *box, Block *block, unsigned barrier) {
    BoxLoad load = {*box, thread, block, sim_check_mbarrier(thread, block, barrier)};
    sim_check_fenced(thread, "TMA overwrite", block, box->offset, box_bytes(box), true);
    memset(block->shared + box->offset, SIM_GARBAGE, box_bytes(box));
    SIM_PUSH(thread->machine->loads, load);
}

void sim_tma_load(SimSite site, unsigned to, const void *map, const int *corner, unsigned barrier) {
    const Thread *thread = sim_at(site);
    Box box = check_copy(thread, "TMA load", map, corner, to);
    issue_load(thread, &box, thread->block, barrier);
}

void sim_tma_multicast(SimSite site, unsigned to, const void *map, const int *corner, unsigned barrier,
                       unsigned ranks) {
    const Thread *thread = sim_at(site);
    Box box = check_copy(thread, "TMA load", map, corner, to);
    for (; ranks; ranks &= ranks - 1)
        issue_load(thread, &box, sim_peer(thread, "a multicast to", __builtin_ctz(ranks)), barrier);
}

static void round_to_tf32(uint32_t *values, int count) {
    for (int i = 0; i < count; i++) {
        bool is_nan = (values[i] & 0x7fffffff) > 0x7f800000;
        values[i] = (is_nan ? 0x7fffffff : values[i] + 0xfff + (values[i] >> 13 & 1)) & ~0x1fffu;
    }
}

/* How much of the chunk at `byte` of the row is inside the tensor. */
static size_t bytes_inside(Row row, int byte) {
    int left = row.skipped + row.bytes - byte;
    return byte < row.skipped || left < 0 ? 0 : left < CHUNK_BYTES ? (size_t)left : CHUNK_BYTES;
}

static void land(const BoxLoad *load) {
    const Box *box = &load->box;
    for (int i = 0; i < box->rows; i++) {
        Row row = box_row(box, i);
        for (int byte = 0; byte < box->row_bytes; byte += CHUNK_BYTES) {
            uint32_t chunk[CHUNK_BYTES / 4] = {0};
            if (bytes_inside(row, byte))
                memcpy(chunk, row.global + byte - row.skipped, bytes_inside(row, byte));
            if (box->map->rounds_to_tf32)
                round_to_tf32(chunk, COUNT_OF(chunk));
            memcpy(box_chunk(box, load->block, i, byte), chunk, CHUNK_BYTES);
        }
    }
    sim_deliver_bytes(load->issuer, load->block, load->barrier, (int)box_bytes(box));
}

static bool is_awaited(const Machine *machine, const BoxLoad *load) {
    for (unsigned i = 0; i < machine->launch->threads; i++) {
        Wait wait = load->block->threads[i].wait;
        if (wait.kind == WAIT_MBARRIER && wait.number == load->barrier)
            return true;
    }
    return false;
}

bool sim_land_awaited_load(Machine *machine) {
    int count = machine->loads.count, first = (int)sim_random(machine, (uint32_t)count);
    for (int i = 0; i < count; i++) {
        BoxLoad *slot = &machine->loads.items[(first + i) % count], load = *slot;
        if (is_awaited(machine, &load)) {
            *slot = machine->loads.items[--machine->loads.count];
            land(&load);
            return true;
        }
    }
    return false;
}

/* The hardware stores whole 16 bytes, even past the end of the tensor's row. */
static Row stored_row(const Box *box, int number) {
    Row row = box_row(box, number);
    row.bytes = (row.bytes + CHUNK_BYTES - 1) / CHUNK_BYTES * CHUNK_BYTES;
    return row;
}

void sim_tma_store(SimSite site, const void *map, const int *corner, unsigned from) {
    Thread *thread = sim_at(site);
    if (corner[0] < 0 || corner[1] < 0 || corner[2] < 0)
        sim_fault(thread, "TMA store at (%d, %d, %d): no coordinate may be negative", corner[0], corner[1], corner[2]);
    Box box = check_copy(thread, "TMA store", map, corner, from);
    for (int i = 0; i < box.rows; i++) {
        Row row = stored_row(&box, i);
        sim_check_global(thread, "TMA store", row.global, (size_t)row.bytes, CHUNK_BYTES);
    }
    sim_check_fenced(thread, "TMA store", thread->block, box.offset, box_bytes(&box), false);
    SIM_PUSH(thread->stores, (BoxStore){box, thread->store_groups});
}

void sim_tma_store_commit(void) { sim_thread->store_groups++; }

static void write_out(const Box *box, const Block *block) {
    for (int i = 0; i < box->rows; i++) {
        Row row = stored_row(box, i);
        for (int byte = 0; byte < row.bytes; byte += CHUNK_BYTES)
            memcpy(row.global + byte, box_chunk(box, block, i, byte), CHUNK_BYTES);
    }
}

void sim_tma_store_wait(int pending) {
    Thread *thread = sim_thread;
    if (thread->stores.count)
        sim_yield(); // the others may first overwrite what they wrongly take to be free
    int done = 0;
    while (done < thread->stores.count && thread->stores.items[done].group < thread->store_groups - pending)
        write_out(&thread->stores.items[done++].box, thread->block);
    SIM_DROP_FIRST(thread->stores, done);
}

static _Noreturn void fault_unfinished(const Thread *issuer, const Box *box, const Block *block, const char *what) {
    Thread at_issue = *issuer;
    at_issue.site = box->site;
    sim_fault(&at_issue, "block %d exits while a TMA %s its shared memory at offset %u; nothing waited for it",
              block->index, what, box->offset);
}

void sim_check_tma_ended(Machine *machine, const Block *block) {
    for (int i = 0; i < machine->loads.count; i++)
        if (machine->loads.items[i].block == block)
            fault_unfinished(machine->loads.items[i].issuer, &machine->loads.items[i].box, block, "load may write");
    for (const Thread *thread = block->threads; thread < block->threads + machine->launch->threads; thread++)
        if (thread->stores.count)
            fault_unfinished(thread, &thread->stores.items[0].box, block, "store may read");
}
