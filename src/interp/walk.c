#include "interp/walk.h"

#include "interp/indexed.h"
#include "interp/walk_stages.h"
#include "ir/evaluate.h"

#include <omp.h>
#include <string.h>

/* A reduction's operand is evaluated this many elements at a time, and then folded. */
enum { SLAB = 2048 * WALK_CHUNK };

/* One stage at work. */
typedef struct Runner {
    const Walk *walk;
    const Stage *stage;
    const Held *held;
    int width, threads;
    int64_t *positions; // by thread and path
    Number *slots;      // by thread and slot
} Runner;

typedef struct FoldState {
    _Alignas(16) char bytes[FOLD_BYTES];
} FoldState;

int walk_threads(void) { return omp_get_max_threads(); }

static int64_t lesser(int64_t left, int64_t right) { return left < right ? left : right; }

static void gather_concat(const Runner *runner, const Node *node, const int64_t *positions, int count,
                          Number *elements) {
    Strides strides = strides_dense(node);
    int64_t inner = strides.steps[node->axis], row_length = inner * strides.extents[node->axis];
    const Node *const *part = node->operands;
    int64_t begin = 0; // of the part within a row. Neighbours mostly lie in one part, so the search goes on from it
    for (int64_t i = 0; i < count; i++) {
        int64_t row = positions[i] / row_length, column = positions[i] % row_length, length;
        while (column < begin)
            begin -= inner * (*--part)->shape.extents[node->axis]->value;
        while (length = inner * (*part)->shape.extents[node->axis]->value, column >= begin + length) {
            begin += length;
            part++;
        }
        held_load(runner->held, *part, row * length + column - begin, elements + i * runner->width);
    }
}

static void read_exact_values(const Walk *walk, const Node *node, const int64_t *positions, int count, Number *values) {
    if (node->kind == NODE_ARGUMENT) {
        const evt_tensor *tensor = &walk->arguments[node->argument];
        Strides strides = strides_of_tensor(tensor);
        for (int i = 0; i < count; i++)
            values[i] = number_read(node->type, tensor->data, strides_offset(&strides, positions[i]));
    } else if (node->kind == NODE_INDEX) {
        Strides strides = strides_dense(node);
        for (int i = 0; i < count; i++)
            values[i].real = wrap_i32(positions[i] / strides.steps[node->axis] % strides.extents[node->axis]);
    } else {
        for (int i = 0; i < count; i++)
            values[i] = node->kind == NODE_SIZE ? (Number){wrap_i32(node->size->value)} : node->constant;
    }
}

static void read_leaf(const Runner *runner, const Node *node, const int64_t *positions, int count, Number *elements) {
    const Domain *domain = runner->walk->domain;
    Number values[WALK_CHUNK];
    if (node->kind == NODE_ACCUM) {
        domain->read_accum(domain, positions, count, elements);
    } else if (node->kind == NODE_CONCAT) {
        gather_concat(runner, node, positions, count, elements);
    } else if (node->kind == NODE_GATHER) {
        indexed_gather(runner->held, node, positions, count, elements);
    } else if (node->kind == NODE_RANDOM) {
        Number seed[MAX_ELEMENT_WIDTH] = {0};
        held_load(runner->held, node->operands[0], 0, seed);
        int64_t key = number_convert(EVT_I64, node->operands[0]->type, seed[0]).whole;
        for (int i = 0; i < count; i++)
            values[i].real = random_element(key, positions[i]);
        domain->lift(node->type, values, seed, count, elements);
    } else {
        read_exact_values(runner->walk, node, positions, count, values);
        domain->lift(node->type, values, NULL, count, elements);
    }
}

static Number *slot_of(const Runner *runner, int thread, int slot) {
    return runner->slots + ((int64_t)thread * runner->stage->slot_count + slot) * WALK_CHUNK * runner->width;
}

static int64_t *positions_of(const Runner *runner, int thread, int path) {
    return runner->positions + ((int64_t)thread * runner->stage->paths.count + path) * WALK_CHUNK;
}

static void run_step(const Runner *runner, const Step *step, int thread, int count) {
    const int64_t *positions = positions_of(runner, thread, step->path);
    Number *elements = slot_of(runner, thread, step->slot);
    if (step->kind == STEP_LEAF) {
        read_leaf(runner, step->node, positions, count, elements);
    } else if (step->kind == STEP_STORED) {
        for (int64_t i = 0; i < count; i++)
            held_load(runner->held, step->node, positions[i], elements + i * runner->width);
    } else {
        const void *operands[MAX_MAP_OPERANDS] = {0};
        for (int i = 0; i < step->node->operand_count; i++)
            operands[i] = slot_of(runner, thread, step->operand_slots[i]);
        runner->walk->domain->map(runner->walk->domain, step->node, operands, count, elements);
    }
}

static void run_chunk(const Runner *runner, int thread, int64_t first, int count) {
    const Stage *stage = runner->stage;
    int64_t *own = positions_of(runner, thread, 0);
    for (int i = 0; i < count; i++)
        own[i] = first + i;
    for (int path = 1; path < stage->paths.count; path++) {
        Strides strides = stage->paths.items[path].strides;
        const int64_t *from = positions_of(runner, thread, stage->paths.items[path].from);
        int64_t *to = positions_of(runner, thread, path);
        for (int i = 0; i < count; i++)
            to[i] = strides_offset(&strides, from[i]);
    }
    for (int i = 0; i < stage->steps.count; i++)
        run_step(runner, &stage->steps.items[i], thread, count);
}

/* Evaluates a range of the stage into `slab` if there is one, else into its node, else for the walk's consumer. */
static void run_range(const Runner *runner, int64_t begin, int64_t end, Number *slab) {
    const Stage *stage = runner->stage;
#pragma omp parallel for schedule(dynamic, 16) num_threads(runner->threads)
    for (int64_t first = begin; first < end; first += WALK_CHUNK) {
        int thread = omp_get_thread_num(), count = (int)lesser(WALK_CHUNK, end - first);
        run_chunk(runner, thread, first, count);
        for (int i = 0; i < stage->results.count; i++) {
            StageResult result = stage->results.items[i];
            const Number *elements = slot_of(runner, thread, result.slot);
            if (slab)
                memcpy(slab + (first - begin) * runner->width, elements, sizeof(Number) * count * runner->width);
            else if (stage->node)
                held_store(runner->held, runner->stage->node, first, count, elements);
            else
                runner->walk->consume(runner->walk->context, &(WalkChunk){result.root, thread, first, count, elements});
        }
    }
}

static int64_t sampled_position(Sample sample, int64_t number, int64_t elements) {
    if (number == 0 || number == sample.count - 1)
        return number ? elements - 1 : 0;
    int64_t range = elements / sample.count, longer_ranges = elements % sample.count;
    double share = random_element((int32_t)sample.seed, number);
    return number * range + lesser(number, longer_ranges) +
           (int64_t)(share * (double)(range + (number < longer_ranges)));
}

static void run_sample(const Runner *runner) {
    const Walk *walk = runner->walk;
    const Stage *stage = runner->stage;
    int64_t count = sample_size(walk->sample, stage->count);
#pragma omp parallel for schedule(guided) num_threads(runner->threads)
    for (int64_t number = 0; number < count; number++) {
        int thread = omp_get_thread_num();
        int64_t position = count < stage->count ? sampled_position(walk->sample, number, stage->count) : number;
        run_chunk(runner, thread, position, 1);
        for (const StageResult *result = stage->results.items; result < stage->results.items + stage->results.count;
             result++)
            walk->consume(walk->context,
                          &(WalkChunk){result->root, thread, position, 1, slot_of(runner, thread, result->slot)});
    }
}

static void finish_row(const Runner *runner, const FoldState *state, int64_t row, int64_t length) {
    Number element[MAX_ELEMENT_WIDTH];
    runner->walk->domain->finish(runner->walk->domain, runner->stage->node, state, length, element);
    held_store(runner->held, runner->stage->node, row, 1, element);
}

/* `carried` is the state of a row that the slab before left unfinished, and becomes that of this slab's. */
static void fold_slab(const Runner *runner, const Number *slab, int64_t begin, int64_t end, FoldState *carried) {
    const Node *node = runner->stage->node;
    int64_t length = runner->stage->count / node_count(node);
    FoldState before = *carried;
#pragma omp parallel for num_threads(runner->threads)
    for (int64_t row = begin / length; row <= (end - 1) / length; row++) {
        int64_t done = begin - lesser(begin, row * length), first = row * length + done;
        int64_t count = lesser(length - done, end - first);
        FoldState state = done ? before : (FoldState){0};
        runner->walk->domain->fold(node, &state, slab + (first - begin) * runner->width, done, count);
        if (done + count == length)
            finish_row(runner, &state, row, length);
        else
            *carried = state;
    }
}

static void run_reduction(Scope *scope, const Runner *runner) {
    int64_t count = runner->stage->count;
    Number *slab = NEW(scope, Number, lesser(SLAB, count) * runner->width);
    FoldState state = {0};
    for (int64_t row = 0; count == 0 && row < node_count(runner->stage->node); row++)
        finish_row(runner, &state, row, 0);
    for (int64_t begin = 0; begin < count; begin += SLAB) {
        run_range(runner, begin, lesser(begin + SLAB, count), slab);
        fold_slab(runner, slab, begin, lesser(begin + SLAB, count), &state);
    }
}

static void run_stage(Scope *scope, const Walk *walk, const Stage *stage, const Held *held) {
    Runner runner = {walk, stage, held, walk->domain->width};
    bool samples = walk->sample.count > 0 && !stage->node; // each element may then be a long sum
    runner.threads =
        !samples && (double)stage->count * stage->steps.count < 4.0 * PARALLEL_ELEMENTS ? 1 : walk_threads();
    if (stage->node)
        held_allocate(scope, held, stage->node);
    Scope *scratch = scope_child(scope);
    int64_t lanes = (int64_t)runner.threads * WALK_CHUNK;
    runner.positions = NEW(scratch, int64_t, lanes * stage->paths.count);
    runner.slots = NEW(scratch, Number, runner.width * lanes * stage->slot_count);
    if (stage->node && stage->node->kind == NODE_REDUCE)
        run_reduction(scratch, &runner);
    else if (stage->node && node_is_computed_whole(stage->node))
        indexed_compute(scratch, held, stage->node);
    else if (samples)
        run_sample(&runner);
    else
        run_range(&runner, 0, stage->count, NULL);
    scope_destroy(scratch);
    for (int i = stage->last_reads.count - 1; i >= 0; i--)
        scope_destroy(held->storage[stage->last_reads.items[i]->id].scope);
}

void walk_run(Scope *scope, const Walk *walk) {
    Scope *own = scope_child(scope);
    Stages stages = walk_stages(own, walk->dag, walk->roots, walk->root_count);
    Held held = held_create(own, walk);
    for (int i = 0; i < stages.count; i++)
        run_stage(own, walk, stages.items[i], &held);
    scope_destroy(own);
}

bool walk_can_sample(Scope *scope, const Dag *dag, const Node *const *roots, int root_count) {
    Scope *own = scope_child(scope);
    Stages stages = walk_stages(own, dag, roots, root_count);
    bool can = true;
    for (Stage **stage = stages.items; stage < stages.items + stages.count; stage++)
        for (int i = 0; (*stage)->node && i < (*stage)->steps.count; i++)
            can &= (*stage)->steps.items[i].node->kind != NODE_ACCUM;
    scope_destroy(own);
    return can;
}
