/* Evaluates nodes on the host, a chunk of elements at a time and on every core. The interpreter walks with numbers and
 * the checker with intervals; a Domain is the difference. */
#pragma once

#include "ir/dag.h"

enum { WALK_CHUNK = 256, MAX_ELEMENT_WIDTH = 8, FOLD_BYTES = 512, RANK_BYTES = 32 };

/* The integers from `least` to `most`, but for those strictly between the ends of the gap. */
typedef struct Candidates {
    int64_t least, most, gap_low, gap_high;
} Candidates;

/* An element is `width` Numbers, each a value of its node's widened type. The first is the interpreter's value.
 * The functions are called from several threads at once. */
typedef struct Domain Domain;
struct Domain {
    int width;

    /* Elements for values that are known exactly, or, if `seed` is not NULL, as exactly as that element is. */
    void (*lift)(evt_type type, const Number *values, const void *seed, int count, void *elements);
    void (*read_accum)(const Domain *domain, const int64_t *positions, int count, void *elements);
    void (*map)(const Domain *domain, const Node *node, const void *const *operands, int count, void *elements);

    /* A reduction folds its elements in order, the first being number `first`, into FOLD_BYTES that start as zero. */
    void (*fold)(const Node *node, void *state, const void *elements, int64_t first, int64_t count);
    void (*finish)(const Domain *domain, const Node *node, const void *state, int64_t length, void *element);

    /* The rest are NULL where an element is one value. `admit` lets an element be `other` too, or anything for NULL. */
    Candidates (*candidates)(evt_type type, const void *element);
    void (*admit)(evt_type type, void *element, const void *other);

    /* Lets the results of a NODE_TOP, which have their values, be all that the line's elements allow. `scratch` has
     * RANK_BYTES for each of those. */
    void (*rank)(const Node *node, const void *line, int64_t length, void *results, void *scratch);
};

/* Elements `first` and on, in C order, of one of the roots. */
typedef struct WalkChunk {
    int root;
    int thread; // below walk_threads()
    int64_t first;
    int count;
    const void *elements;
} WalkChunk;

/* Of each root with more than `count` elements, only that many: the first, the last, and one from each of the equal
 * ranges between. A count of 0 takes everything. */
typedef struct Sample {
    int64_t count;
    uint32_t seed;
} Sample;

static inline int64_t sample_size(Sample sample, int64_t elements) {
    return sample.count > 0 && sample.count < elements ? sample.count : elements;
}

typedef struct Walk {
    const Dag *dag;
    const evt_tensor *arguments; // in host memory
    const Domain *domain;
    const Node *const *roots;
    int root_count;
    void (*consume)(void *context, const WalkChunk *chunk); // called from several threads, in any order
    void *context;
    Sample sample;
} Walk;

int walk_threads(void);
void walk_run(Scope *scope, const Walk *walk);

/* False if the walk must hold the whole of a value that depends on accum, as for a reduction. */
bool walk_can_sample(Scope *scope, const Dag *dag, const Node *const *roots, int root_count);
