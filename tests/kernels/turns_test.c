/* The ends of a tile in the wgmma mainloop: cooperative consumers take its last steps in turn, and borrow a stage for
 * the epilogue's inputs. Each block gets several tiles, with fewer steps than stages, as many, and more. */
#include "kernels/rig.h"

#include <string.h>

static const struct {
    int m, n, stages, cluster;
    const char *operands, *input;
} cases[] = {
    {128, 256, 4, 1, "f16", "f16"},  {128, 256, 4, 2, "f16", "f16"}, {128, 256, 4, 1, "i8", "f32"},
    {256, 128, 4, 2, "e4m3", "f16"}, {128, 128, 3, 1, "f32", "f32"}, {256, 128, 2, 1, "f32", "f32"},
};

static void turns_row(Row *row) {
    static const int step_counts[] = {1, 5, 2, 4, 6, 13};
    const Rig *rig = row->context;
    const __typeof__(cases[0]) *each = &cases[row->number];
    int m = (rig->is_gpu ? 24 : 3) * each->m - 28, n = (rig->is_gpu ? 12 : 2) * each->n - 24;
    int step = 1024 / type_bits(tensors_parse(row->scope, "A=%s[1]", each->operands).items[0].type);
    evt_options options = rig->options;
    options.tile[0] = each->m, options.tile[1] = each->n;
    options.schedule = EVT_SCHEDULE_COOPERATIVE;
    options.stages = each->stages, options.cluster = each->cluster, options.split_k = 1;
    for (int i = 0; i < (rig->is_gpu ? COUNT_OF(step_counts) : 2); i++) {
        int k = step * step_counts[i];
        row_label(row, "%s tiles of %dx%d in clusters of %d, k = %d", each->operands, each->m, each->n, each->cluster,
                  k);
        Scope *scope = scope_child(row->scope);
        Tensors tensors = tensors_parse(scope, "A=%s[%d,%d] B=%s[%d,%d]^ C=%s[%d,%d]", each->operands, m, k,
                                        each->operands, k, n, each->input, m, n);
        evt_plan *plan = plan_for(scope, "D: f16 = accum + C", tensors, options);
        REQUIRE(row->scope, !strstr(plan_details(plan)->source, "BORROWED_SLOTS = 0"), "no stage is borrowed");
        Mirror mirror = mirror_create(scope, rig->device, plan, tensors);
        mirror_fill(&mirror, VALUES_INTEGERS, (uint64_t)k);
        mirror_run(&mirror, plan);
        mirror_require_interpreted(&mirror, plan);
        scope_destroy(scope);
    }
}

static void run_cases(__attribute__((unused)) Scope *scope, Rig *rig) { run_rows(COUNT_OF(cases), turns_row, rig); }

Test(sim_wgmma, consumers_take_turns_and_borrow_stages, .timeout = SIMULATOR_TIMEOUT_S) {
    rig_run(run_cases, false, 90);
}
Test(gpu_wgmma, consumers_take_turns_and_borrow_stages, .timeout = GPU_TIMEOUT_S) { rig_run(run_cases, true, 90); }
