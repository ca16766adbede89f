#include "support/overlap.h"

#include <stdlib.h>

enum { SEARCH_BUDGET = 100000 };

/* Can the sum of multiples of the strides, each from 0 to its `most`, fall between `low` and `high`? */
typedef struct Search {
    int count, budget;
    struct {
        int64_t stride, most;
    } terms[2 * EVT_MAX_RANK]; // by falling stride
    int64_t low, high;
} Search;

/* Adds stride * x, for x from `first` to `last`, to the sum. */
static void add_term(Search *search, int64_t stride, int64_t first, int64_t last) {
    int64_t least = stride < 0 ? stride * last : stride * first, magnitude = llabs(stride);
    search->low -= least;
    search->high -= least;
    if (stride == 0 || first == last)
        return;
    int place = 0;
    while (place < search->count && search->terms[place].stride > magnitude)
        place++;
    if (place == search->count || search->terms[place].stride != magnitude) {
        for (int i = search->count++; i > place; i--)
            search->terms[i] = search->terms[i - 1];
        search->terms[place].stride = magnitude;
        search->terms[place].most = 0;
    }
    search->terms[place].most += last - first;
}

static bool can_reach(Search *search, int term, int64_t low, int64_t high) {
    if (term == search->count || high < 0)
        return low <= 0 && high >= 0;
    int64_t rest = 0, stride = search->terms[term].stride, common = stride;
    for (int i = term + 1; i < search->count; i++) {
        rest += search->terms[i].stride * search->terms[i].most;
        for (int64_t other = search->terms[i].stride; other;) {
            int64_t remainder = common % other;
            common = other;
            other = remainder;
        }
    }
    if (high / common * common < low) // every sum is a multiple of the strides' common divisor
        return false;
    int64_t first = low > rest ? (low - rest + stride - 1) / stride : 0;
    for (int64_t x = first; x <= search->terms[term].most && x * stride <= high; x++)
        if (search->budget-- <= 0 || can_reach(search, term + 1, low - x * stride, high - x * stride))
            return true;
    return false;
}

/* A term is absorbed by a finer one that fills every gap between its steps. That leaves no long search in views such
 * as every second row against every fourth. */
static bool search_succeeds(Search *search) {
    for (int fine = search->count - 1; fine > 0; fine--)
        for (int coarse = fine - 1; coarse >= 0; coarse--) {
            int64_t ratio = search->terms[coarse].stride / search->terms[fine].stride;
            if (search->terms[coarse].stride % search->terms[fine].stride || ratio > search->terms[fine].most + 1)
                continue;
            search->terms[fine].most += ratio * search->terms[coarse].most;
            search->terms[coarse].most = 0;
        }
    return can_reach(search, 0, search->low, search->high);
}

bool tensors_are_one_view(const evt_tensor *left, const evt_tensor *right) {
    if (left->data != right->data || type_stored(left->type) != type_stored(right->type))
        return false;
    for (int a = 0, b = 0;; a++, b++) {
        while (a < left->rank && left->shape[a] == 1)
            a++;
        while (b < right->rank && right->shape[b] == 1)
            b++;
        if (a == left->rank || b == right->rank)
            return a == left->rank && b == right->rank;
        if (left->shape[a] != right->shape[b] || left->strides[a] != right->strides[b])
            return false;
    }
}

bool tensors_overlap(const evt_tensor *left, const evt_tensor *right) {
    ByteRange a = tensor_bytes(left), b = tensor_bytes(right);
    int64_t distance = (int64_t)((uintptr_t)right->data - (uintptr_t)left->data);
    if (a.begin == a.end || b.begin == b.end || distance >= a.end - b.begin || distance <= a.begin - b.end)
        return false;
    int left_bits = type_bits(left->type), right_bits = type_bits(right->type);
    Search search = {0, SEARCH_BUDGET, .low = 8 * distance - left_bits + 1, .high = 8 * distance + right_bits - 1};
    for (int axis = 0; axis < left->rank; axis++)
        if (left->shape[axis] > 1)
            add_term(&search, left->strides[axis] * left_bits, 0, left->shape[axis] - 1);
    for (int axis = 0; axis < right->rank; axis++)
        if (right->shape[axis] > 1)
            add_term(&search, -right->strides[axis] * right_bits, 0, right->shape[axis] - 1);
    return search_succeeds(&search);
}

/* Whether each axis, taken from `first` in steps of `direction`, strides past all that the ones before it span. */
static bool axes_nest(const evt_tensor *tensor, int first, int direction) {
    int64_t span = 0;
    for (int axis = first; axis >= 0 && axis < tensor->rank; axis += direction) {
        if (tensor->shape[axis] <= 1)
            continue;
        if (tensor->strides[axis] <= span)
            return false;
        span += (tensor->shape[axis] - 1) * tensor->strides[axis];
    }
    return true;
}

/* Two elements differ first along some axis; along later ones, either may be ahead. */
bool tensor_overlaps_itself(const evt_tensor *tensor) {
    if (axes_nest(tensor, tensor->rank - 1, -1) || axes_nest(tensor, 0, 1))
        return false;
    for (int first = 0; tensor_count(tensor) && first < tensor->rank; first++) {
        if (tensor->shape[first] == 1)
            continue;
        Search search = {0, SEARCH_BUDGET};
        for (int axis = first; axis < tensor->rank; axis++)
            if (tensor->shape[axis] > 1)
                add_term(&search, tensor->strides[axis], axis == first ? 1 : 1 - tensor->shape[axis],
                         tensor->shape[axis] - 1);
        if (search_succeeds(&search))
            return true;
    }
    return false;
}
