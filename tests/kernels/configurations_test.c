/* Tiles and splits change the speed, never an exact result. */
#include "kernels/rig.h"

static const char tiled_text[] = "D = accum + bias + C", tiled_tensors[] = "A=f16[100,256] B=f16[256,256]^";

typedef struct Listing {
    const Config *configs;
    uint64_t hash; // of the result with the chosen one
} Listing;

static uint64_t run_tiled(Scope *scope, const Rig *rig, evt_plan *plan) {
    Mirror mirror = mirror_create(scope, rig->device, plan, tensors_parse(scope, tiled_tensors));
    mirror_fill(&mirror, VALUES_INTEGERS, 3);
    mirror_run(&mirror, plan);
    mirror_require_interpreted(&mirror, plan);
    return mirror_hash(&mirror);
}

static void configuration_row(Row *row) {
    const Rig *rig = row->context;
    const Listing *listing = rig->table;
    const Config *config = &listing->configs[row->number];
    row_label(row, "%s", config_text(row->scope, config));
    evt_plan *plan = plan_for(row->scope, tiled_text, tensors_parse(row->scope, tiled_tensors),
                              options_with_config(rig->options, config));
    REQUIRE(row->scope, run_tiled(row->scope, rig, plan) == listing->hash, "the bits differ from the chosen tile's");
}

KernelTest(every_listed_configuration_gives_the_same_bits) {
    evt_plan *plan = plan_for(scope, tiled_text, tensors_parse(scope, tiled_tensors), rig->options);
    rig->table = &(Listing){plan_details(plan)->alternatives.items, run_tiled(scope, rig, plan)};
    run_rows(plan_details(plan)->alternatives.count, configuration_row, rig);
}

/* Even rows are serial. */
static evt_plan *plan_split(Row *row, const char *text, Tensors tensors, int slices) {
    const Rig *rig = row->context;
    evt_options options = rig->options;
    options.split_k = slices;
    options.split_k_mode = row->number % 2 ? EVT_SPLIT_PARALLEL : EVT_SPLIT_SERIAL;
    if (!rig->is_gpu) // small tiles keep the simulator quick
        options.tile[0] = options.tile[1] = 64;
    row_label(row, "%s in %d %s slices", text, slices, row->number % 2 ? "parallel" : "serial");
    evt_plan *plan = plan_for(row->scope, text, tensors, options);
    int planned = plan_details(plan)->errors.product.slices;
    REQUIRE(row->scope, planned == slices, "the plan has %d slices", planned);
    return plan;
}

static void whole_sum_row(Row *row) {
    static const int slice_counts[] = {1, 2, 3, 7};
    const Rig *rig = row->context;
    Tensors tensors = tensors_parse(row->scope, "A=f16[8,4096] B=f16[4096,8]");
    for (int i = 0; i < COUNT_OF(slice_counts); i++) {
        evt_plan *plan = plan_split(row, "D: f32 = relu(accum + 1)", tensors, slice_counts[i]);
        Mirror mirror = mirror_create(row->scope, rig->device, plan, tensors);
        mirror_set(&mirror, "A", 1);
        for (int position = 0; position < 4096 * 8; position++)
            number_store(EVT_F16, mirror.given.items[ARGUMENT_B].data, position, position < 2048 * 8 ? -1 : 2);
        mirror_run(&mirror, plan);
        mirror_require_all(&mirror, "D", 2049);
    }
}

KernelTest(the_epilogue_sees_the_whole_sum) { run_rows(2, whole_sum_row, rig); }

static const struct {
    const char *text;
    bool is_in_place;
} split_cases[] = {
    {"D = relu(accum + bias) + C; R = sum(D, dim=1); X = max(accum, dim=0); T = sum(sign(accum)); return D, R, X, T"},
    {"D = accum + C; first = argmax(accum - C, dim=1); return D, first", true},
};

static void split_row(Row *row) {
    static const int slice_counts[] = {1, 2, 3, 4, 7, 201};
    const Rig *rig = row->context;
    for (int i = 0; i < COUNT_OF(slice_counts); i++) {
        int slices = slice_counts[i], k = (slices > 100 ? 64 : 128) * slices - 8;
        int m = rig->is_gpu ? 200 : slices > 100 ? 24 : 70, n = rig->is_gpu ? 264 : slices > 100 ? 40 : 72;
        Tensors tensors = tensors_parse(row->scope, "A=f16[%d,%d] B=f16[%d,%d]^ C=f16[%d,%d] %s", m, k, k, n, m, n,
                                        split_cases[row->number / 2].is_in_place ? "D=C" : "");
        evt_plan *plan = plan_split(row, split_cases[row->number / 2].text, tensors, slices);
        Mirror mirror = mirror_create(row->scope, rig->device, plan, tensors);
        mirror_add_workspace(&mirror, plan);
        mirror_fill(&mirror, VALUES_INTEGERS, (uint64_t)slices);
        for (int run = 0; run < (rig->is_gpu || slices == 3 ? 2 : 1); run++) { // again, on a used workspace
            mirror_run(&mirror, plan);
            mirror_require_interpreted(&mirror, plan);
        }
    }
}

KernelTest(split_k_takes_reductions_and_in_place_outputs) { run_rows(2 * COUNT_OF(split_cases), split_row, rig); }

/* The simulator has one order of warps for each seed, so there each repeat gets another. */
static void repeat_row(Row *row) {
    const Rig *rig = row->context;
    int m = rig->is_gpu ? 520 : 70, n = rig->is_gpu ? 392 : 72, k = 7 * (rig->is_gpu ? 512 : 64);
    Tensors tensors = tensors_parse(row->scope, "A=f16[%d,%d] B=f16[%d,%d]^", m, k, k, n);
    evt_plan *plan = plan_split(row, "R = sum(accum, dim=1); S = sum(accum, dim=0); T = sum(accum)", tensors, 7);
    Mirror mirror = mirror_create(row->scope, rig->device, plan, tensors);
    mirror_fill(&mirror, VALUES_FRACTIONS, 4);
    mirror_run(&mirror, plan);
    uint64_t first = mirror_hash(&mirror);
    for (int repeat = 1; repeat < (rig->is_gpu ? 100 : 4); repeat++) {
        if (!rig->is_gpu)
            mirror.device = device_simulator(row->scope, rig->options.arch, (uint64_t)repeat + 1);
        mirror_run(&mirror, plan);
        REQUIRE(row->scope, mirror_hash(&mirror) == first, "repeat %d gives other bits", repeat);
    }
}

KernelTest(repeats_of_a_split_reduction_give_the_same_bits) { run_rows(2, repeat_row, rig); }
