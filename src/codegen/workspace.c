/* Where temporaries lie in the workspace, and how much memory the kernels move. */
#include "codegen/sequence.h"

#include "support/tensor.h"

/* A stretch of the workspace, and the last kernel that touches what it now holds. */
typedef struct Stretch {
    Size offset, bytes;
    int busy_until;
} Stretch;

typedef struct Lifetime {
    int first, last;
} Lifetime;

static void touch(Map *lifetimes, const Buffer *buffer, int position) {
    void **slot = map_slot(lifetimes, &buffer, sizeof(const Buffer *));
    if (!*slot)
        *slot = scope_copy(lifetimes->scope, &(Lifetime){position}, 1, sizeof(Lifetime));
    ((Lifetime *)*slot)->last = position;
}

static BufferList buffers_touched(Lowering *lowering, const Sequence *sequence, int position) {
    const StoreList *stores = sequence_stores(sequence, position);
    BufferList buffers = sequence_reads(lowering, sequence, position);
    for (int i = 0; i < stores->count; i++)
        PUSH(lowering->scope, buffers, stores->items[i].buffer);
    return buffers;
}

static Map find_lifetimes(Lowering *lowering, const Sequence *sequence) {
    Map lifetimes = {lowering->scope};
    for (int position = 0; position < sequence_length(sequence); position++) {
        BufferList buffers = buffers_touched(lowering, sequence, position);
        for (int i = 0; i < buffers.count; i++)
            touch(&lifetimes, buffers.items[i], position);
    }
    return lifetimes;
}

static Size buffer_bytes(const Lowering *lowering, const Buffer *buffer) {
    Size unit = lowering_literal(lowering, WORKSPACE_ALIGNMENT);
    return size_multiply(size_divide_up(size_times(buffer->count, type_bits(buffer->type) / 8), unit), unit);
}

/* A buffer takes over the stretch of an earlier one whose size has the same recipe, which holds for every problem. */
Size sequence_workspace(Lowering *lowering, const Sequence *sequence) {
    Map lifetimes = find_lifetimes(lowering, sequence);
    LIST(Stretch) stretches = {0};
    Size total = lowering_literal(lowering, 0);
    lowering->plan->launch.kept_step = total->step;
    for (int position = 0; position < sequence_length(sequence); position++) {
        if (position <= sequence->kept)
            lowering->plan->launch.kept_step = total->step;
        for (int i = 0; i < lowering->temporaries.count; i++) {
            Buffer *buffer = lowering->temporaries.items[i];
            const Lifetime *lifetime = map_find(&lifetimes, &buffer, sizeof(const Buffer *));
            if (!lifetime || lifetime->first != position)
                continue;
            Size bytes = buffer_bytes(lowering, buffer);
            int found = 0;
            while (found < stretches.count &&
                   (stretches.items[found].bytes != bytes || stretches.items[found].busy_until >= position))
                found++;
            if (found == stretches.count) {
                PUSH(lowering->scope, stretches, (Stretch){total, bytes});
                total = size_add(total, bytes);
            }
            stretches.items[found].busy_until = buffer->is_fixed ? INT32_MAX : lifetime->last;
            buffer->offset = stretches.items[found].offset;
        }
    }
    return total;
}

void sequence_count_bytes(Lowering *lowering, const Sequence *sequence) {
    for (int position = sequence->kept; position < sequence_length(sequence); position++) {
        int64_t total = 0;
        BufferList buffers = buffers_touched(lowering, sequence, position);
        Map counted = {lowering->scope};
        for (int i = 0; i < buffers.count; i++) {
            const Buffer *buffer = buffers.items[i];
            void **mark = map_slot(&counted, &buffer, sizeof(const Buffer *));
            int64_t count = buffer->argument == WORKSPACE ? buffer->count->value
                                                          : tensor_count(&lowering->tensors[buffer->argument]);
            total += *mark ? 0 : count * type_bits(buffer->type) / 8;
            *mark = mark;
        }
        lowering->plan->bytes_moved += total;
        lowering->plan->bytes_outside += sequence->product && position == sequence->before.count ? 0 : total;
    }
}
