/* Tensor copies. A load's destination turns to garbage at once, and its data lands only when every thread is waiting
 * and one waits for it. A store reads shared memory only in a wait that covers its group. */
#include "sim/machine.h"

#include <string.h>

enum { BOX_RANK = 3, SHARED_ALIGNMENT = 128 };

typedef struct Box {
    TensorMapFields map;
    int corner[TENSOR_MAP_MAX_RANK];
    int pixel_offsets[TENSOR_MAP_MAX_RANK - 2]; // im2col only
    unsigned offset;                            // in shared memory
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

/* The last coordinate that the walk of an im2col load may reach on a spatial axis. */
static int64_t last_pixel(const TensorMapFields *map, int axis) {
    return (int64_t)map->extents[axis + 1] - 1 + map->upper[axis];
}

/* An im2col load steps along w, and past the last pixel it wraps to the lower corner and carries into the next axis. */
static void locate_pixel(const Box *box, int64_t steps, int64_t *place) {
    const TensorMapFields *map = &box->map;
    for (int axis = 0; axis < map->rank - 2; axis++) {
        int64_t start = box->corner[axis + 1], step = map->pixel_steps[axis], last = last_pixel(map, axis);
        int64_t wrapped = steps - ((last - start) / step + 1), period = (last - map->lower[axis]) / step + 1;
        place[axis + 1] = box->pixel_offsets[axis] +
                          (wrapped < 0 ? start + steps * step : map->lower[axis] + wrapped % period * step);
        steps = wrapped < 0 ? 0 : 1 + wrapped / period;
    }
    place[map->rank - 1] = box->corner[map->rank - 1] + steps;
}

static Row box_row(const Box *box, int row) {
    const TensorMapFields *map = &box->map;
    int64_t place[TENSOR_MAP_MAX_RANK] = {0};
    if (map->is_im2col) {
        locate_pixel(box, row, place);
    } else {
        place[1] = (int64_t)box->corner[1] + row % (int)map->box[1];
        place[2] = (int64_t)box->corner[2] + row / (int)map->box[1];
    }
    int64_t x = box->corner[0], first = x > 0 ? x : 0, end = x + map->box[0];
    if (end > (int64_t)map->extents[0])
        end = (int64_t)map->extents[0];
    if (first >= end)
        return (Row){0};
    uint64_t offset = (uint64_t)first * map->element_bytes;
    for (int axis = 1; axis < map->rank; axis++) {
        if ((uint64_t)place[axis] >= map->extents[axis])
            return (Row){0};
        offset += place[axis] * map->strides[axis];
    }
    return (Row){(char *)map->address + offset, (int)(first - x) * map->element_bytes,
                 (int)(end - first) * map->element_bytes};
}

static unsigned box_bytes(const Box *box) { return (unsigned)(box->rows * box->row_bytes); }

static unsigned char *box_chunk(const Box *box, const Block *block, int row, int byte) {
    return block->shared + sim_swizzle(box->offset + (unsigned)(row * box->row_bytes + byte), box->map.swizzle_bytes);
}

static void check_rows(const Thread *thread, const char *action, Box *box) {
    if ((int64_t)box->corner[0] * box->map.element_bytes % CHUNK_BYTES)
        sim_fault(thread, "misaligned %s: x = %d is not a multiple of 16 bytes", action, box->corner[0]);
    box->rows = (int)(box->map.box[1] * (box->map.is_im2col ? 1 : box->map.box[2]));
    box->row_bytes = (int)box->map.box[0] * box->map.element_bytes;
    for (int i = 0; i < box->rows; i++) {
        Row row = box_row(box, i);
        sim_check_global(thread, action, row.global, (size_t)row.bytes, CHUNK_BYTES);
    }
}

static Box open_box(const Thread *thread, const char *action, const void *map, const int *corner, int rank,
                    bool is_im2col) {
    Box box = {sim_tensor_map(thread, map), .site = thread->site};
    if (box.map.is_im2col != is_im2col)
        sim_fault(thread, "%s through %s map", action, is_im2col ? "a tiled" : "an im2col");
    if (box.map.rank != rank)
        sim_fault(thread, "%s with %d coordinates, through a map of rank %d", action, rank, box.map.rank);
    memcpy(box.corner, corner, (size_t)rank * sizeof *corner);
    return box;
}

static Box check_box(const Thread *thread, const char *action, const void *map, const int *corner) {
    Box box = open_box(thread, action, map, corner, BOX_RANK, false);
    check_rows(thread, action, &box);
    return box;
}

static void place_in_shared(const Thread *thread, const char *action, Box *box, unsigned shared) {
    if (box->map.swizzle_bytes && box->row_bytes != box->map.swizzle_bytes)
        sim_fault(thread, "%s of rows narrower than their swizzle, which the simulator does not model", action);
    box->offset = sim_check_shared(thread, action, shared, box_bytes(box), SHARED_ALIGNMENT);
}

static Box check_copy(const Thread *thread, const char *action, const void *map, const int *corner, unsigned shared) {
    Box box = check_box(thread, action, map, corner);
    place_in_shared(thread, action, &box, shared);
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

void sim_bulk_load(SimSite site, unsigned to, const void *from, int bytes, unsigned barrier, int is_constant) {
    const Thread *thread = sim_at(site);
    if (bytes <= 0 || bytes % CHUNK_BYTES)
        sim_fault(thread, "a bulk load of %d bytes, which is no positive multiple of 16", bytes);
    Box box = {{(void *)from, 1, .rank = BOX_RANK, .extents = {(uint64_t)bytes, 1, 1}, .box = {(uint32_t)bytes, 1, 1}},
               .site = site};
    bool had_ended = thread->machine->previous_kernel_ended;
    thread->machine->previous_kernel_ended |= is_constant;
    check_rows(thread, "bulk load", &box);
    thread->machine->previous_kernel_ended = had_ended;
    box.offset = sim_check_shared(thread, "bulk load", to, box_bytes(&box), CHUNK_BYTES);
    issue_load(thread, &box, thread->block, barrier);
}

void sim_tma_multicast(SimSite site, unsigned to, const void *map, const int *corner, unsigned barrier,
                       unsigned ranks) {
    const Thread *thread = sim_at(site);
    Box box = check_copy(thread, "TMA load", map, corner, to);
    for (; ranks; ranks &= ranks - 1)
        issue_load(thread, &box, sim_peer(thread, "a multicast to", __builtin_ctz(ranks)), barrier);
}

void sim_tma_load_pixels(SimSite site, unsigned to, const void *map, int rank, const int *corner, const int *offsets,
                         unsigned barrier) {
    const Thread *thread = sim_at(site);
    const char *action = "im2col load";
    Box box = open_box(thread, action, map, corner, rank, true);
    for (int axis = 0; axis < rank - 2; axis++) {
        if (corner[axis + 1] < box.map.lower[axis] || corner[axis + 1] > last_pixel(&box.map, axis))
            sim_fault(thread, "%s from %c = %d, outside the map's corners %d and %lld", action, "whd"[axis],
                      corner[axis + 1], box.map.lower[axis], (long long)last_pixel(&box.map, axis));
        if ((unsigned)offsets[axis] >> sim_im2col_bits(rank))
            sim_fault(thread, "%s with an offset of %d along %c, which does not fit %d unsigned bits", action,
                      offsets[axis], "whd"[axis], sim_im2col_bits(rank));
        box.pixel_offsets[axis] = offsets[axis];
    }
    check_rows(thread, action, &box);
    place_in_shared(thread, action, &box, to);
    issue_load(thread, &box, thread->block, barrier);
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
            if (box->map.rounds_to_tf32)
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
