#include "check/guarded.h"

#include "interp/strides.h"
#include "sim/memory.h"
#include "support/tensor.h"

#include <inttypes.h>
#include <string.h>

enum { ALIGNMENT = 256, BYTES_AT_ONCE = 1 << 22, PIECES_PER_SAMPLE = 16 };

/* NaN in every float type; then a large number, for what drops a NaN. Both halves are equal, for i4. */
static const int poisons[] = {0xff, 0x77};

static void allocate_host_copy(Scope *scope, Guarded *guarded, const evt_tensor *tensor, size_t start) {
    guarded->size = start + (size_t)tensor_bytes(tensor).end + GUARD_BYTES;
    guarded->host_bytes = scope_allocate(scope, guarded->size, 1);
    guarded->host = guarded->device = *tensor;
    guarded->host.memory = guarded->device.memory = EVT_HOST;
    guarded->host.data = guarded->device.data = guarded->host_bytes + start;
}

static size_t start_of(const Guarded *guarded) {
    return (size_t)((unsigned char *)guarded->host.data - guarded->host_bytes);
}

static void place_on_device(Guarded *guarded, unsigned char *device_bytes) {
    guarded->device_bytes = device_bytes;
    guarded->device.memory = EVT_DEVICE;
    guarded->device.data = device_bytes + start_of(guarded);
}

/* `device` is NULL for a tensor that stays on the host. */
static Guarded guard(Scope *scope, const Device *device, const evt_tensor *tensor, int offset) {
    if (offset < 0 || offset * (int64_t)type_bits(tensor->type) % 8)
        fail(scope, EVT_ERROR_ARGUMENT, "'%s' cannot be placed at an offset of %d elements", tensor->name, offset);
    ByteRange range = tensor_bytes(tensor);
    size_t aligned = (size_t)(GUARD_BYTES - range.begin + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    Guarded guarded = {0};
    allocate_host_copy(scope, &guarded, tensor, aligned + (size_t)offset * type_bits(tensor->type) / 8);
    if (device) {
        place_on_device(&guarded, device_allocate_for(scope, device, guarded.size, tensor->name));
        simulator_confine((char *)guarded.device.data + range.begin, (size_t)(range.end - range.begin), tensor->name);
    }
    return guarded;
}

static Guarded guard_in_place(Scope *scope, const GuardedMemory *memory, const evt_tensor *output, const char *name) {
    for (int i = 0; !memory->dag->arguments.items[i].is_output; i++) {
        Guarded *input = &memory->arguments[i];
        if (strcmp(input->host.name, name) != 0)
            continue;
        if (!input->device_bytes || type_stored(input->host.type) != type_stored(output->type) ||
            input->host.rank != output->rank ||
            memcmp(input->host.shape, output->shape, sizeof(int64_t) * (size_t)output->rank) != 0)
            fail(scope, EVT_ERROR_ARGUMENT,
                 "'%s' cannot be written in place of '%s': it needs a tensor of its own type and shape", output->name,
                 name);
        evt_tensor view = *output;
        memcpy(view.strides, input->host.strides, sizeof view.strides);
        Guarded guarded = {.in_place = true};
        allocate_host_copy(scope, &guarded, &view, start_of(input));
        place_on_device(&guarded, input->device_bytes);
        input->in_place = true;
        return guarded;
    }
    fail(scope, EVT_ERROR_ARGUMENT, "'%s' cannot be written in place of '%s', which is not an input", output->name,
         name);
}

double guarded_host_bytes(const CheckRequest *request) {
    int copies = strcmp(request->device->kind, "sim") == 0 ? 2 : 1;
    double bytes = 0;
    for (int i = 0; i < request->dag->arguments.count; i++) {
        const evt_tensor *tensor = &request->arguments[i];
        ByteRange range = tensor_bytes(tensor);
        bytes += copies * (double)(range.end - range.begin);
        if (request->dag->arguments.items[i].is_output && !is_plain_array(tensor))
            bytes += (double)tensor_count(tensor) * type_bits(tensor->type) / 8;
    }
    return bytes;
}

GuardedMemory guarded_create(Scope *scope, const CheckRequest *request) {
    int count = request->dag->arguments.count;
    GuardedMemory memory = {request->device, request->dag, NEW(scope, Guarded, count),
                            .on_host = NEW(scope, evt_tensor, count), .on_device = NEW(scope, evt_tensor, count)};
    for (int i = 0; i < count; i++) {
        const Argument *argument = &request->dag->arguments.items[i];
        CheckPlacement placement = request->placements ? request->placements[i] : (CheckPlacement){0};
        if (argument_is_stored(argument) && placement.in_place)
            fail(scope, EVT_ERROR_ARGUMENT, "'%s' is written only in part, so it cannot take an input's place",
                 argument->name);
        if (argument->is_output && placement.in_place)
            memory.arguments[i] = guard_in_place(scope, &memory, &request->arguments[i], placement.in_place);
        else
            memory.arguments[i] =
                guard(scope, argument->by_value ? NULL : request->device, &request->arguments[i], placement.offset);
        memory.on_host[i] = argument_is_stored(argument) ? guard(scope, NULL, &request->arguments[i], 0).host
                                                         : memory.arguments[i].host;
        memory.on_device[i] = memory.arguments[i].device;
    }
    return memory;
}

void guarded_add_workspace(Scope *scope, GuardedMemory *memory, int64_t bytes) {
    evt_tensor workspace = {"the workspace", .type = EVT_U8, .rank = 1, .shape = {bytes}, .strides = {1}};
    memory->workspace = guard(scope, memory->device, &workspace, 0);
}

evt_tensor guarded_result(Scope *scope, const GuardedMemory *memory, int argument) {
    const Guarded *output = &memory->arguments[argument];
    fill_bytes(output->host_bytes, 0, output->size); // on all cores, or a download would fault in each page by itself
    return is_plain_array(&output->host) ? output->host : dense_tensor_like(scope, &output->host);
}

void guarded_begin(GuardedMemory *memory, int launch) {
    memory->poison = poisons[launch % 3 == 2];
    for (int i = 0; !memory->dag->arguments.items[i].is_output; i++)
        fill_bytes(memory->arguments[i].host_bytes, memory->poison, memory->arguments[i].size);
}

void guarded_upload(Scope *scope, const GuardedMemory *memory, int launch) {
    const Device *device = memory->device;
    for (int i = 0; i < memory->dag->arguments.count; i++) {
        const Guarded *guarded = &memory->arguments[i];
        bool is_output = memory->dag->arguments.items[i].is_output;
        bool has_contents = argument_has_contents(&memory->dag->arguments.items[i]);
        if (is_output && has_contents) {
            fill_bytes(guarded->host_bytes, memory->poison, guarded->size);
            copy_elements(&guarded->host, &memory->on_host[i]);
        }
        if (!has_contents && !guarded->in_place)
            device->fill(scope, guarded->device_bytes, memory->poison, guarded->size);
        else if (has_contents && guarded->device_bytes)
            device->upload(scope, guarded->device_bytes, guarded->host_bytes, guarded->size);
    }
    const Guarded *workspace = &memory->workspace;
    device->fill(scope, workspace->device_bytes, memory->poison, launch % 2 == 0 ? workspace->size : GUARD_BYTES);
    device->fill(scope, workspace->device_bytes + workspace->size - GUARD_BYTES, memory->poison, GUARD_BYTES);
}

/* Bytes that differ from what they should hold, by offset in a Guarded. */
typedef struct Damage {
    int64_t count, first;
} Damage;

/* `expected` is NULL for poison. */
static void find_damage(Damage *damage, const GuardedMemory *memory, const unsigned char *found,
                        const unsigned char *expected, int64_t offset, int64_t size) {
    bool all_poison = size > 0 && found[0] == memory->poison && memcmp(found, found + 1, (size_t)size - 1) == 0;
    if (expected ? memcmp(found, expected, (size_t)size) == 0 : all_poison)
        return;
    for (int64_t i = 0; i < size; i++)
        if (found[i] != (expected ? expected[i] : memory->poison) && damage->count++ == 0)
            damage->first = offset + i;
}

static void report_damage(Text *faults, const Guarded *guarded, Damage damage, const char *what) {
    if (damage.count == 0)
        return;
    ByteRange range = tensor_bytes(&guarded->host);
    int64_t at = damage.first - (int64_t)start_of(guarded);
    text_printf(faults, "%s: the kernels changed %" PRId64 " %s %s. The first is ", guarded->host.name, damage.count,
                damage.count == 1 ? "byte" : "bytes", what);
    if (at < range.begin)
        text_printf(faults, "byte %" PRId64 " before its start.\n", range.begin - at);
    else if (at >= range.end)
        text_printf(faults, "byte %" PRId64 " past its end.\n", at - range.end + 1);
    else
        text_printf(faults, "at byte offset %" PRId64 ".\n", at);
}

static void check_input(Scope *scope, const GuardedMemory *memory, const Guarded *input, Text *faults) {
    Scope *scratch = scope_child(scope);
    unsigned char *found = scope_allocate(scratch, input->size < BYTES_AT_ONCE ? input->size : BYTES_AT_ONCE, 1);
    Damage damage = {0};
    for (size_t done = 0; done < input->size; done += BYTES_AT_ONCE) {
        size_t size = input->size - done < BYTES_AT_ONCE ? input->size - done : BYTES_AT_ONCE;
        bool is_last = done + size + GUARD_BYTES > input->size;
        if (memory->samples_inputs && done / BYTES_AT_ONCE % PIECES_PER_SAMPLE != 0 && !is_last)
            continue;
        memory->device->download(scope, found, input->device_bytes + done, size);
        find_damage(&damage, memory, found, input->host_bytes + done, (int64_t)done, (int64_t)size);
    }
    scope_destroy(scratch);
    report_damage(faults, input, damage, "of this input or around it");
}

/* With its elements poisoned again, the whole copy must be poison. */
static Damage take_scattered_output(const GuardedMemory *memory, const Guarded *output, const evt_tensor *result) {
    copy_elements(result, &output->host);
    uint64_t word = 0x0101010101010101U * (uint64_t)memory->poison;
    evt_tensor poison = output->host;
    poison.data = &word;
    memset(poison.strides, 0, sizeof poison.strides);
    copy_elements(&output->host, &poison);
    Damage damage = {0};
    find_damage(&damage, memory, output->host_bytes, NULL, 0, (int64_t)output->size);
    return damage;
}

static Damage damage_around(const GuardedMemory *memory, const Guarded *output) {
    int64_t end = (int64_t)output->size - GUARD_BYTES;
    Damage damage = {0};
    find_damage(&damage, memory, output->host_bytes, NULL, 0, (int64_t)start_of(output));
    find_damage(&damage, memory, output->host_bytes + end, NULL, end, GUARD_BYTES);
    return damage;
}

static void check_output(Scope *scope, const GuardedMemory *memory, const Guarded *output, const evt_tensor *result,
                         Text *faults) {
    memory->device->download(scope, output->host_bytes, output->device_bytes, output->size);
    Damage damage =
        is_plain_array(&output->host) ? damage_around(memory, output) : take_scattered_output(memory, output, result);
    report_damage(faults, output, damage, "outside its elements");
}

static void check_workspace(Scope *scope, const GuardedMemory *memory, Text *faults) {
    const Guarded *workspace = &memory->workspace;
    size_t guards[] = {0, workspace->size - GUARD_BYTES};
    Damage damage = {0};
    for (int i = 0; i < COUNT_OF(guards); i++) {
        unsigned char *found = workspace->host_bytes + guards[i];
        memory->device->download(scope, found, workspace->device_bytes + guards[i], GUARD_BYTES);
        find_damage(&damage, memory, found, NULL, (int64_t)guards[i], GUARD_BYTES);
    }
    report_damage(faults, workspace, damage, "outside it");
}

void guarded_download(Scope *scope, const GuardedMemory *memory, const evt_tensor *results, Text *faults) {
    for (int i = 0; i < memory->dag->arguments.count; i++) {
        const Guarded *guarded = &memory->arguments[i];
        if (memory->dag->arguments.items[i].is_output)
            check_output(scope, memory, guarded, &results[i], faults);
        else if (guarded->device_bytes && !guarded->in_place)
            check_input(scope, memory, guarded, faults);
    }
    check_workspace(scope, memory, faults);
}

bool guarded_is_poison(const GuardedMemory *memory, const evt_tensor *result, int64_t position) {
    int64_t bytes = type_bits(result->type) / 8;
    bool is_poison = bytes > 0;
    for (int64_t i = 0; i < bytes; i++)
        is_poison &= ((const unsigned char *)result->data)[position * bytes + i] == memory->poison;
    return is_poison;
}
