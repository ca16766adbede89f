#include "interp/indexed.h"

#include <omp.h>
#include <stdlib.h>

/* A read whose place is less certain than this may give anything. */
enum { MOST_CANDIDATES = 64 };

typedef Number Element[MAX_ELEMENT_WIDTH];

/* Where a line of a node, along one of its axes, lies in an operand. */
typedef struct Lines {
    Strides starts; // by the line's number
    int64_t count, step;
} Lines;

static Lines lines_in(const Node *node, const Node *operand) {
    Lines lines = {strides_broadcast(node, operand), 1, strides_dense(operand).steps[node->axis]};
    lines.starts.extents[node->axis] = 1;
    for (int axis = 0; axis < node->shape.rank; axis++)
        lines.count *= lines.starts.extents[axis];
    return lines;
}

static int64_t line_element(const Lines *lines, int64_t line, int64_t place) {
    return strides_offset(&lines->starts, line) + place * lines->step;
}

static int64_t extent_of(const Node *node, int axis) { return node->shape.extents[axis]->value; }

/* The interpreter's place, and those that a kernel may find instead, which then lie within the extent. */
typedef struct Place {
    int64_t value;
    Candidates candidates;
    bool is_certain, may_miss;
} Place;

static Place read_place(const Held *held, const Node *places, int64_t position, int64_t extent) {
    const Domain *domain = held->walk->domain;
    Element element;
    held_load(held, places, position, element);
    int64_t value = places->type == EVT_I64 ? element->whole : (int64_t)element->real;
    Candidates all = domain->candidates ? domain->candidates(places->type, element) : (Candidates){value, value};
    Place place = {value, all, all.least == all.most, all.least < 0 || all.most >= extent};
    place.candidates.least = all.least < 0 ? 0 : all.least;
    place.candidates.most = all.most < extent ? all.most : extent - 1;
    return place;
}

/* The first after `last`, which may be -1; past the greatest if there is none. */
static int64_t next_candidate(const Candidates *candidates, int64_t last) {
    int64_t next = last < candidates->least ? candidates->least : last + 1;
    return next > candidates->gap_low && next < candidates->gap_high ? candidates->gap_high : next;
}

#define FOR_CANDIDATES(at, place)                                                                                      \
    for (int64_t(at) = next_candidate(&(place).candidates, -1); (at) <= (place).candidates.most;                       \
         (at) = next_candidate(&(place).candidates, at))

static void admit_others(const Held *held, const Node *node, const Place *place, int64_t start, int64_t step,
                         Number *element) {
    const Domain *domain = held->walk->domain;
    Element other;
    int seen = 0;
    FOR_CANDIDATES(at, *place) {
        held_load(held, node->operands[0], start + at * step, other);
        domain->admit(node->type, element, ++seen > MOST_CANDIDATES ? NULL : other);
        if (seen > MOST_CANDIDATES)
            return;
    }
    Number missing = node_missing(node);
    domain->lift(node->type, &missing, NULL, 1, other);
    if (place->may_miss)
        domain->admit(node->type, element, other);
}

void indexed_gather(const Held *held, const Node *node, const int64_t *positions, int count, Number *elements) {
    const Domain *domain = held->walk->domain;
    const Node *source = node->operands[0];
    Strides in_source = strides_broadcast(node, source), in_places = strides_broadcast(node, node->operands[1]);
    int64_t step = strides_dense(source).steps[node->axis], extent = extent_of(source, node->axis);
    Number missing = node_missing(node);
    in_source.steps[node->axis] = 0;
    for (int i = 0; i < count; i++, elements += domain->width) {
        Place place = read_place(held, node->operands[1], strides_offset(&in_places, positions[i]), extent);
        int64_t start = strides_offset(&in_source, positions[i]);
        if (place.value >= 0 && place.value < extent)
            held_load(held, source, start + place.value * step, elements);
        else
            domain->lift(node->type, &missing, NULL, 1, elements);
        if (!place.is_certain)
            admit_others(held, node, &place, start, step, elements);
    }
}

/* A term of a sum, and one of the places where it may be added. */
typedef struct Addend {
    int64_t place, term;
    bool is_certain, is_interpreters;
} Addend;
typedef LIST(Addend) Addends;

static int compare_addends(const void *left, const void *right) {
    const Addend *a = left, *b = right;
    return a->place != b->place ? (a->place > b->place) - (a->place < b->place)
                                : (a->term > b->term) - (a->term < b->term);
}

static void list_addends(Scope *scope, const Held *held, const Node *node, int64_t start, Addends *addends) {
    const Node *places = node->operands[1];
    int64_t step = strides_dense(places).steps[node->axis];
    addends->count = 0;
    for (int64_t term = 0; term < extent_of(places, node->axis); term++) {
        Place place = read_place(held, places, start + term * step, extent_of(node, node->axis));
        FOR_CANDIDATES(at, place) { PUSH(scope, *addends, (Addend){at, term, place.is_certain, at == place.value}); }
    }
    if (addends->count)
        qsort(addends->items, (size_t)addends->count, sizeof(Addend), compare_addends);
}

static void read_addend(const Held *held, const Node *values, int64_t position, const Addend *addend, Number *element) {
    const Domain *domain = held->walk->domain;
    Element other;
    held_load(held, values, position, addend->is_interpreters ? element : other);
    if (addend->is_certain)
        return;
    domain->lift(values->type, &(Number){0}, NULL, 1, addend->is_interpreters ? other : element);
    domain->admit(values->type, element, other);
}

static void compute_scatter(Scope *scope, const Held *held, const Node *node) {
    const Domain *domain = held->walk->domain;
    const Node *values = node->operands[0];
    Lines own = lines_in(node, node), in_values = lines_in(node, values), in_places = lines_in(node, node->operands[1]);
    Node sum = *node;
    sum.kind = NODE_REDUCE, sum.reducer = REDUCE_SUM;
    Addends addends = {0};
    for (int64_t line = 0, listed = -1; line < own.count; line++) {
        if (listed != line_element(&in_places, line, 0))
            list_addends(scope, held, node, listed = line_element(&in_places, line, 0), &addends);
        int next = 0;
        for (int64_t place = 0; place < extent_of(node, node->axis); place++) {
            _Alignas(16) char state[FOLD_BYTES] = {0};
            Element element;
            int64_t length = 0;
            for (; next < addends.count && addends.items[next].place == place; next++) {
                const Addend *addend = &addends.items[next];
                read_addend(held, values, line_element(&in_values, line, addend->term), addend, element);
                domain->fold(&sum, state, element, length++, 1);
            }
            domain->finish(domain, &sum, state, length, element);
            held_store(held, node, line_element(&own, line, place), 1, element);
        }
    }
}

typedef struct Ranked {
    Number value;
    int64_t place;
} Ranked;

static int compare_places(const Ranked *a, const Ranked *b) { return (a->place > b->place) - (a->place < b->place); }

static int compare_reals(const void *left, const void *right) {
    double a = ((const Ranked *)left)->value.real, b = ((const Ranked *)right)->value.real;
    int order = isnan(a) || isnan(b) ? !isnan(a) - !isnan(b) : (a < b) - (a > b);
    return order ? order : compare_places(left, right);
}

static int compare_wholes(const void *left, const void *right) {
    int64_t a = ((const Ranked *)left)->value.whole, b = ((const Ranked *)right)->value.whole;
    return a != b ? (a < b) - (a > b) : compare_places(left, right);
}

static void compute_top(Scope *scope, const Held *held, const Node *node) {
    _Static_assert(sizeof(Ranked) <= RANK_BYTES, "they share the scratch memory");
    const Domain *domain = held->walk->domain;
    const Node *source = node->operands[0];
    Lines own = lines_in(node, node), in_source = lines_in(node, source);
    int64_t length = extent_of(source, node->axis), count = extent_of(node, node->axis), width = domain->width;
    int threads = node_count(source) < PARALLEL_ELEMENTS ? 1 : walk_threads();
    threads = own.count < threads ? (int)own.count : threads;
    Number *elements = NEW(scope, Number, threads * (length + count) * width);
    char *scratch = NEW(scope, char, threads *length *RANK_BYTES);
#pragma omp parallel for num_threads(threads)
    for (int64_t number = 0; number < own.count; number++) {
        Number *line = elements + omp_get_thread_num() * (length + count) * width, *results = line + length * width;
        Ranked *ranked = (Ranked *)(scratch + omp_get_thread_num() * length * RANK_BYTES);
        for (int64_t place = 0; place < length; place++) {
            held_load(held, source, line_element(&in_source, number, place), line + place * width);
            ranked[place] = (Ranked){line[place * width], place};
        }
        qsort(ranked, (size_t)length, sizeof *ranked, source->type == EVT_I64 ? compare_wholes : compare_reals);
        for (int64_t i = 0; i < count; i++) {
            Number value = node->reducer == REDUCE_MAX ? ranked[i].value : (Number){(double)ranked[i].place};
            domain->lift(node->type, &value, NULL, 1, results + i * width);
        }
        if (domain->rank)
            domain->rank(node, line, length, results, ranked);
        for (int64_t i = 0; i < count; i++)
            held_store(held, node, line_element(&own, number, i), 1, results + i * width);
    }
}

/* Where a store's values go, but for their places along the axis. */
static Strides strides_of_region(const Node *node) {
    Strides whole = strides_dense(node), strides = strides_dense(node->operands[STORE_VALUES]);
    for (int axis = 0; axis < node->shape.rank; axis++) {
        strides.start += node->region->starts[axis]->value * whole.steps[axis];
        strides.steps[axis] = strides.extents[axis] > 1 ? node->region->steps[axis] * whole.steps[axis] : 0;
    }
    return strides;
}

/* Where places repeat the interpreter keeps the last value, and a kernel may keep any. */
static void compute_store(Scope *scope, const Held *held, const Node *node) {
    const Domain *domain = held->walk->domain;
    const Node *values = node->operands[STORE_VALUES];
    const Node *places = node->operand_count > STORE_PLACES ? node->operands[STORE_PLACES] : NULL;
    Strides strides = strides_of_region(node), in_values = strides_dense(values);
    int64_t step = places ? strides_dense(node).steps[node->axis] : 0;
    // By place: the number, from 1, of the first slot that may name it.
    int64_t *first_slots = NEW(scope, int64_t, places && domain->admit ? extent_of(node, node->axis) : 1);
    const Node *contents = node->operands[STORE_BEFORE];
    Element element, before;
    for (int64_t position = 0; contents->kind == NODE_CONTENTS && position < node_count(node); position++) {
        held_load(held, contents, position, element);
        held_store(held, node, position, 1, element);
    }
    if (places)
        strides.steps[node->axis] = 0;
    for (int64_t position = 0; position < node_count(values); position++) {
        Place place = {.is_certain = true};
        int64_t slot = places ? position / in_values.steps[node->axis] % extent_of(places, 0) : 0;
        if (places)
            place = read_place(held, places, slot, extent_of(node, node->axis));
        FOR_CANDIDATES(at, place) {
            int64_t target = strides_offset(&strides, position) + at * step;
            held_load(held, values, position, at == place.value ? element : before);
            held_load(held, node, target, at == place.value ? before : element);
            if (domain->admit && !first_slots[at])
                first_slots[at] = slot + 1;
            if (domain->admit && (first_slots[at] <= slot || !place.is_certain))
                domain->admit(node->type, element, before);
            held_store(held, node, target, 1, element);
        }
    }
}

void indexed_compute(Scope *scope, const Held *held, const Node *node) {
    if (node_count(node) > 0)
        (node->kind == NODE_SCATTER ? compute_scatter
         : node->kind == NODE_TOP   ? compute_top
                                    : compute_store)(scope, held, node);
}
