/* The guards are sound: whatever a plan was launched with before, it does what a fresh plan would.
 *
 * Each row walks through problems, changing one thing at a time, so that most are near the edge of some guard. Every
 * launch is recorded and compared with a fresh plan's. Most are the same to the byte. But a fresh plan may take a
 * shortcut, as for an axis of one, and some of those launches run on the simulator. */
#include "api/recorder.h"
#include "harness/mirror.h"
#include "harness/rows.h"
#include "support/tensor.h"
#include "support/text.h"

#include <criterion/criterion.h>
#include <string.h>

enum { STEPS = 400, SIMULATIONS = 3, MOST_TENSORS = 12, MOST_SIMULATED_PRODUCTS = 16 << 20 };

typedef struct Case {
    const char *text; // exact on small integers
    evt_type type;
    int columns; // n is usually a multiple of this
    evt_options options;
} Case;

// clang-format off
static const Case cases[] = {
    {"D = relu(accum + alpha) + C + bias", EVT_F16, 1, {.arch = 90}},
    {"D = relu(accum + alpha) + C + bias", EVT_BF16, 1, {.arch = 80}},
    {"gate, up = chunk(accum, 2); D = relu(gate) * up * alpha", EVT_F16, 2, {.arch = 90}},
    {"even, odd = deinterleave(accum + C); D = interleave(odd, even * alpha)", EVT_E4M3, 2, {.arch = 90}},
    {"x = reshape(accum, (-1, size(-1) // 8, 8)); D = x - max(x, dim=-1, keepdim=True)", EVT_F16, 8, {.arch = 90}},
    {"D = permute(reshape(accum + bias, (-1, size(-2), 4, size(-1) // 4)), (0, 2, 1, 3))", EVT_I8, 4, {.arch = 80}},
    {"D = accum[..., 1:, ::2] * alpha; E = transpose(accum)[..., :5, :] + size(-1)", EVT_F16, 1, {.arch = 90}},
    {"D = concat((accum[..., 8:], C, accum[..., :8]), dim=-1) + index(-1)[..., :1]", EVT_F16, 8, {.arch = 80}},
    {"R = sum(accum * C, dim=-1); S = max(accum, dim=-2); T = sum(accum); P = argmin(accum, dim=-1)", EVT_F16, 1,
     {.arch = 90}},
    {"D = accum - max(accum + C, dim=-1, keepdim=True); S = sum(reshape(accum, (-1, 2)), dim=0)", EVT_F32, 2,
     {.arch = 90}},
    {"D = accum + C; S = sum(D, dim=-2); return D, S", EVT_F16, 1,
     {.arch = 90, .split_k = 3, .split_k_mode = EVT_SPLIT_SERIAL}},
    {"A = relu(A); D = accum * alpha + C; S = sum(D, dim=-1); return D, S", EVT_F16, 1, {.arch = 80, .split_k = 4}},
    {"D = where(random(seed) < 0.5, accum, C)", EVT_F16, 1, {.arch = 90, .fuse = EVT_FUSE_NONE}},
};
// clang-format on

typedef enum Layout {
    LAYOUT_DENSE,
    LAYOUT_TRANSPOSED,
    LAYOUT_PADDED,       // to whole vectors
    LAYOUT_ODD_PITCH,    // one element between rows
    LAYOUT_SPREAD,       // one between elements
    LAYOUT_REVERSED,     // along its first axis
    LAYOUT_MOVED,        // by one element
    LAYOUT_HALF_ALIGNED, // by four
    LAYOUT_WILD,         // a stride that no element uses is absurd
    LAYOUT_REPEATED,     // an input with a zero stride
    LAYOUT_BROADCAST,    // an input with an axis of one
    LAYOUT_IN_PLACE,     // an output over the first input like it; a scalar on the device
    LAYOUT_MISSHAPEN,    // usually refused
    LAYOUT_COUNT
} Layout;

typedef struct Walk {
    const Case *test;
    uint64_t state;
    int64_t batches, m, n, k; // 0 batches: no such axis
    bool shares_b;
    Layout layouts[MOST_TENSORS];
} Walk;

static int64_t draw_size(Walk *walk) {
    static const int64_t usual[] = {8, 16, 24, 64, 72, 128, 136, 256, 264}, edges[] = {0, 1, 2, 3, 7, 63, 65, 129, 257},
                         large[] = {1024, 4096, 4097, 65536, 1 << 18};
    uint32_t kind = random_below(&walk->state, 10);
    return kind < 6   ? usual[random_below(&walk->state, COUNT_OF(usual))]
           : kind < 9 ? edges[random_below(&walk->state, COUNT_OF(edges))]
                      : large[random_below(&walk->state, COUNT_OF(large))];
}

static void take_step(Walk *walk, int tensor_count) {
    uint32_t change = random_below(&walk->state, 12);
    if (change < 3) {
        walk->m = draw_size(walk);
    } else if (change < 5) {
        walk->n = draw_size(walk);
        walk->n *= walk->n % walk->test->columns && random_below(&walk->state, 4) ? walk->test->columns : 1;
    } else if (change < 7) {
        walk->k = draw_size(walk);
    } else if (change < 8) {
        walk->batches = random_below(&walk->state, 2) ? 0 : 1 + random_below(&walk->state, 3);
        walk->shares_b = random_below(&walk->state, 2);
    } else if (change < 11) {
        walk->layouts[random_below(&walk->state, (uint32_t)tensor_count)] = random_below(&walk->state, LAYOUT_COUNT);
    } else {
        memset(walk->layouts, 0, sizeof walk->layouts);
    }
}

static void set_strides(evt_tensor *tensor, Layout layout) {
    int64_t stride = layout == LAYOUT_SPREAD ? 2 : 1;
    for (int place = 0; place < tensor->rank; place++) {
        int axis =
            tensor->rank - 1 - (layout == LAYOUT_TRANSPOSED && tensor->rank > 1 && place < 2 ? 1 - place : place);
        tensor->strides[axis] = layout == LAYOUT_WILD && tensor->shape[axis] == 1 ? INT64_MAX / 3 : stride;
        stride *= tensor->shape[axis];
        stride = layout == LAYOUT_PADDED ? stride / 16 * 16 + 16 : stride + (layout == LAYOUT_ODD_PITCH);
    }
}

static void lay_out(evt_tensor *tensors, int i, Layout layout, bool is_output) {
    evt_tensor *tensor = &tensors[i];
    if (tensor->rank && layout == LAYOUT_MISSHAPEN)
        tensor->shape[tensor->rank - 1]++;
    if (tensor->rank && layout == LAYOUT_BROADCAST && i > ARGUMENT_B && !is_output)
        tensor->shape[0] = 1;
    set_strides(tensor, layout);
    tensor->strides[0] *= layout == LAYOUT_REVERSED ? -1 : layout == LAYOUT_REPEATED && !is_output ? 0 : 1;
    uintptr_t moved = layout == LAYOUT_MOVED ? 1 : layout == LAYOUT_HALF_ALIGNED ? 4 : 0;
    uintptr_t address = ((uintptr_t)(i + 1) << 52) + moved * type_bits(tensor->type) / 8;
    tensor->data = (void *)address; // NOLINT(performance-no-int-to-ptr)
    if (layout != LAYOUT_IN_PLACE)
        return;
    tensor->memory = EVT_DEVICE;
    const evt_tensor *input = &tensors[ARGUMENT_B + 1];
    while (input < tensor && strcmp(input->name, "C") != 0)
        input++;
    if (is_output && strcmp(tensor->name, "D") == 0 && input->type == tensor->type && input->rank == tensor->rank &&
        memcmp(input->shape, tensor->shape, sizeof tensor->shape) == 0) {
        tensor->data = input->data;
        memcpy(tensor->strides, input->strides, sizeof tensor->strides);
    }
}

static Tensors operands(Scope *scope, const Walk *walk) {
    const char *type = type_name(walk->test->type);
    const char *batches = walk->batches ? scope_printf(scope, "%d,", (int)walk->batches) : "";
    return tensors_parse(scope, "A=%s[%s%d,%d] B=%s[%s%d,%d]", type, batches, (int)walk->m, (int)walk->k, type,
                         walk->shares_b ? "" : batches, (int)walk->k, (int)walk->n);
}

typedef struct Step {
    const Walk *walk;
    evt_plan *reused, *fresh;
    Tensors tensors;
} Step;

/* Where the program refuses the new operands, the other tensors stay as they were. */
static void bind_tensors(Scope *scope, void *context) {
    Step *step = context;
    Tensors given = operands(scope, step->walk);
    for (int i = 0; step->tensors.count && i < given.count; i++) {
        step->tensors.items[i] = given.items[i];
        lay_out(step->tensors.items, i, LAYOUT_DENSE, false);
    }
    Bound bound = plan_bind(scope, step->reused, given.items, (size_t)given.count);
    step->tensors = (Tensors){bound.arguments, bound.dag->arguments.count};
    for (int i = 0; i < step->tensors.count; i++)
        lay_out(bound.arguments, i, step->walk->layouts[i], bound.dag->arguments.items[i].is_output);
    recordable(scope, step->tensors);
}

static void plan_afresh(Scope *scope, void *context) {
    Step *step = context;
    step->fresh = plan_for(scope, step->walk->test->text, step->tensors, step->walk->test->options);
}

static const char *tensors_text(Scope *scope, Tensors tensors) {
    Text text = {scope};
    for (const evt_tensor *tensor = tensors.items; tensor < tensors.items + tensors.count; tensor++)
        text_printf(&text, " %s=%s%s+%d", tensor->name, extents_text(scope, tensor->rank, tensor->shape),
                    extents_text(scope, tensor->rank, tensor->strides),
                    tensor->memory == EVT_DEVICE ? (int)((uintptr_t)tensor->data % 256) : 0);
    return text_string(&text);
}

static void simulate(Scope *scope, const Device *simulator, const Step *step, uint64_t seed) {
    Mirror mirror = mirror_create(scope, simulator, step->reused, step->tensors);
    mirror_fill(&mirror, VALUES_INTEGERS, seed);
    mirror_run(&mirror, step->reused);
    mirror_require_interpreted(&mirror, step->reused);
    mirror_fill(&mirror, VALUES_FRACTIONS, seed);
    mirror_run(&mirror, step->reused);
    uint64_t reused = mirror_hash(&mirror);
    mirror_run(&mirror, step->fresh);
    REQUIRE(scope, mirror_hash(&mirror) == reused, "a fresh plan gives other bits");
}

typedef enum Difference { DIFFERS_NOT, DIFFERS_IN_CODE, DIFFERS_IN_GRIDS } Difference;

static Difference compare_with_fresh_plan(Scope *scope, const Device *recorder, Step *step) {
    Recording reused = record_launch(step->reused, recorder, step->tensors, 0, 0), fresh = {{EVT_OK}};
    step->fresh = NULL;
    if (!scope_run(scope, &fresh.error, plan_afresh, step))
        fresh = record_launch(step->fresh, recorder, step->tensors, 0, 0);
    REQUIRE(scope, reused.error.status == fresh.error.status && fresh.error.status <= EVT_ERROR_ARGUMENT,
            "the used plan says '%s', and a fresh one '%s'", reused.error.message, fresh.error.message);
    return reused.grids != fresh.grids             ? DIFFERS_IN_GRIDS
           : reused.everything != fresh.everything ? DIFFERS_IN_CODE
                                                   : DIFFERS_NOT;
}

static bool suits_simulator(const Walk *walk) {
    return (walk->batches + 1) * (walk->m + 64) * (walk->n + 64) * (walk->k + 64) < MOST_SIMULATED_PRODUCTS;
}

static void walk_row(Row *row) {
    const Case *test = &cases[row->number];
    Walk walk = {test, (uint64_t)row->number << 32, 0, 72, 136, 64};
    const Device *recorder = device_recorder(row->scope, test->options.arch),
                 *simulator = device_simulator(row->scope, test->options.arch, 1);
    Step step = {&walk, plan_for(row->scope, test->text, operands(row->scope, &walk), test->options)};
    int reuses = 0, simulated = 0;
    for (int number = 0; number < STEPS; number++) {
        scope_run(row->scope, NULL, bind_tensors, &step);
        Scope *scope = scope_child(row->scope);
        row_label(row, "%s, step %d,%s", test->text, number, tensors_text(scope, step.tensors));
        int variants = plan_variant_count(step.reused);
        Difference difference = compare_with_fresh_plan(scope, recorder, &step);
        bool is_reused = step.fresh && plan_variant_count(step.reused) == variants;
        bool is_due = difference ? simulated * STEPS <= number * SIMULATIONS : !simulated && number > STEPS / 2;
        if (is_reused && (is_due || difference == DIFFERS_IN_GRIDS) && suits_simulator(&walk))
            simulate(scope, simulator, &step, (uint64_t)++simulated);
        reuses += is_reused;
        scope_destroy(scope);
        take_step(&walk, step.tensors.count);
    }
    REQUIRE(row->scope, reuses > STEPS / 4 && simulated, "only %d launches reused kernels, and %d were simulated",
            reuses, simulated);
}

Test(reuse, a_used_plan_does_what_a_fresh_one_would, .timeout = 900) { run_rows(COUNT_OF(cases), walk_row, NULL); }
