/* Overlaps, against marking every half byte. */
#include "harness/mirror.h"
#include "harness/scoped.h"
#include "support/overlap.h"

enum { TRIALS = 20000, BYTES = 4096 };

static _Alignas(16) char memory[BYTES];

static evt_tensor draw_view(uint64_t *state) {
    static const evt_type types[] = {EVT_I4, EVT_I8, EVT_F16, EVT_F32};
    evt_tensor view = {"x", .type = types[random_below(state, 4)], .rank = (int32_t)random_below(state, 5)};
    view.data = memory + BYTES / 2 + (size_t)random_below(state, 24) * ((type_bits(view.type) + 7) / 8);
    for (int axis = 0; axis < view.rank; axis++) {
        view.shape[axis] = random_below(state, 50) ? 1 + random_below(state, 4) : 0;
        view.strides[axis] = (int64_t)random_below(state, 49) - 24;
    }
    return view;
}

/* Returns whether it met a half byte that was marked already. */
static bool mark(const evt_tensor *view, bool *marks, bool writes) {
    int halves = type_bits(view->type) / 4;
    bool met = false;
    for (int64_t position = 0; position < tensor_count(view); position++) {
        bool *first = marks + 2 * ((char *)view->data - memory) + tensor_offset(view, position) * halves;
        for (int half = 0; half < halves; half++) {
            met |= first[half];
            first[half] |= writes;
        }
    }
    return met;
}

Test(overlap, agrees_with_marking) {
    uint64_t state = 0;
    int overlapping = 0, repeating = 0;
    for (int trial = 0; trial < TRIALS; trial++) {
        evt_tensor left = draw_view(&state), right = draw_view(&state);
        bool marks[2 * BYTES] = {0};
        bool repeats = mark(&left, marks, true), overlaps = mark(&right, marks, false);
        if (tensor_overlaps_itself(&left) != repeats || tensors_overlap(&left, &right) != overlaps ||
            tensors_overlap(&right, &left) != overlaps)
            cr_assert_fail("trial %d: the views overlap: %d; the first overlaps itself: %d", trial, overlaps, repeats);
        overlapping += overlaps;
        repeating += repeats;
    }
    cr_expect(overlapping > TRIALS / 10 && overlapping < TRIALS * 9 / 10 && repeating > TRIALS / 10);
}

ScopedTest(overlap, large_views_that_interleave_are_told_apart) {
    static const struct {
        const char *views;
        int distance; // bytes
    } cases[] = {
        {"L=f16[4000000,4096](8192,1) R=f16[4000000,4096](8192,1)", 8192},
        {"L=f16[4000000,2048](4097,2) R=f16[4000000,2048](4097,2)", 2},
        {"L=f16[4000000,64](128,1) R=f16[2000000,64](256,1)", 128},
        {"L=f32[4000000,64](65,1) R=f32[4000000](65)", 256},
        {"L=f16[64,4000000](1,128) R=f16[4000000,64](128,1)", 128},
        {"L=f16[512,8192,32,128](100663296,12288,384,1) R=f16[4194304,32,128](12288,384,1)", 256},
    };
    for (int row = 0; row < COUNT_OF(cases); row++) {
        evt_tensor *views = tensors_parse(scope, "%s", cases[row].views).items;
        views[1].data = (char *)views[0].data + cases[row].distance;
        cr_expect(!tensors_overlap(&views[0], &views[1]) && !tensors_overlap(&views[1], &views[0]) &&
                      !tensor_overlaps_itself(&views[0]),
                  "%s", cases[row].views);
        views[1].data = (char *)views[1].data - type_bits(views[1].type) / 8;
        cr_expect(tensors_overlap(&views[0], &views[1]), "%s, one element nearer", cases[row].views);
    }
}
