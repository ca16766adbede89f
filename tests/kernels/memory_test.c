/* What memory held before, where tensors lie, and what lies beside them. */
#include "kernels/rig.h"

static void stale_state_row(Row *row) {
    static const char *const sizes[] = {"A=f16[7,1] B=f16[1,3]", "A=f16[7,1] B=f16[1,3]", "A=f32[7,1] B=f32[1,3]"};
    const Rig *rig = row->context;
    evt_options options = rig->options;
    options.fuse = row->number == 1 ? EVT_FUSE_NONE : EVT_FUSE_ALL;
    Tensors tensors = tensors_parse(row->scope, "%s", sizes[row->number]);
    row_label(row, "%s, fuse %d", sizes[row->number], options.fuse);
    evt_plan *plan = plan_for(row->scope, "S = sum(accum, dim=0); X = max(accum, dim=0)", tensors, options);
    Mirror mirror = mirror_create(row->scope, rig->device, plan, tensors);
    mirror_add_workspace(&mirror, plan);
    mirror_set(&mirror, "A", 1);
    mirror_set(&mirror, "B", -1);
    mirror_upload(&mirror);
    for (int run = 0; run < 2; run++) {
        mirror_launch(&mirror, plan, NULL);
        mirror_download(&mirror);
        mirror_require_all(&mirror, "S", -7);
        mirror_require_all(&mirror, "X", -1);
    }
}

KernelTest(outputs_and_workspace_need_no_clearing) { run_rows(3, stale_state_row, rig); }

static const char *operand_text(Scope *scope, int rows, int columns, bool is_column_major, bool is_padded) {
    int length = is_column_major ? rows : columns, pitch = is_padded ? length / 8 * 8 + 8 : length;
    return scope_printf(scope, "f16[6,%d,%d](%d,%d,%d)", rows, columns, pitch * (is_column_major ? columns : rows),
                        is_column_major ? 1 : pitch, is_column_major ? pitch : 1);
}

/* Padded lines are read where they lie, with NaN after each one. Dense ones may be copied first. */
static void k_tail_row(Row *row) {
    static const int depths[] = {1, 3, 40, 133};
    const Rig *rig = row->context;
    bool is_padded = row->number & 4;
    evt_plan *plan = NULL;
    for (int i = 0; i < COUNT_OF(depths); i++) {
        row_label(row, "A=%s B=%s", operand_text(row->scope, 1, depths[i], row->number & 1, is_padded),
                  operand_text(row->scope, depths[i], 64, row->number & 2, is_padded));
        Tensors tensors = tensors_parse(row->scope, "%s", row->label);
        plan = plan ? plan : plan_for(row->scope, "D = accum", tensors, rig->options);
        Mirror mirror = mirror_create(row->scope, rig->device, plan, tensors);
        mirror_set(&mirror, "A", 1);
        mirror_set(&mirror, "B", 1);
        mirror_run(&mirror, plan);
        mirror_require_all(&mirror, "D", depths[i]);
    }
}

KernelTest(the_tail_of_k_reads_nothing_past_the_operands) { run_rows(8, k_tail_row, rig); }

/* Large enough that mma.sync copies whole vectors. */
static void large_k_tail_row(Row *row) {
    const Rig *rig = row->context;
    row_label(row, "A=%s B=%s", operand_text(row->scope, 21, 133, row->number & 1, true),
              operand_text(row->scope, 133, 67, row->number & 2, true));
    Tensors tensors = tensors_parse(row->scope, "%s", row->label);
    evt_plan *plan = plan_for(row->scope, "D = accum", tensors, rig->options);
    Mirror mirror = mirror_create(row->scope, rig->device, plan, tensors);
    mirror_fill(&mirror, VALUES_INTEGERS, 1);
    mirror_run(&mirror, plan);
    mirror_require_interpreted(&mirror, plan);
}

KernelTest(vectors_stop_at_the_end_of_each_line) { run_rows(4, large_k_tail_row, rig); }

static const char *const sliced_names[] = {"nothing", "A", "B", "C", "bias", "D"};

static Tensors sliced_tensors(Scope *scope, int moved) {
    return tensors_parse(scope, "A=f16[72,64]+%d B=f16[64,80]^+%d C=f16[72,80]+%d bias=f16[80]+%d D=f16[72,80]+%d",
                         moved == 1, moved == 2, moved == 3, moved == 4, moved == 5);
}

static void run_sliced(Row *row, int moved) {
    const Rig *rig = row->context;
    evt_plan *plan = (evt_plan *)rig->table;
    row_label(row, "%s moved by one element", sliced_names[moved]);
    Mirror mirror = mirror_create(row->scope, rig->device, plan, sliced_tensors(row->scope, moved));
    mirror_fill(&mirror, VALUES_INTEGERS, (uint64_t)moved);
    mirror_run(&mirror, plan);
    mirror_require_interpreted(&mirror, plan);
}

static void sliced_row(Row *row) {
    run_sliced(row, 0);
    run_sliced(row, row->number + 1);
    run_sliced(row, 0);
}

KernelTest(one_plan_takes_sliced_pointers) {
    rig->table = plan_for(scope, "D = accum + bias + C", sliced_tensors(scope, 0), rig->options);
    run_rows(COUNT_OF(sliced_names) - 1, sliced_row, rig);
}

KernelTest(in_place_adds_once) {
    Tensors tensors = tensors_parse(scope, "A=f16[200,8] B=f16[8,264]^ C=f16[200,264] D=C");
    evt_plan *plan = plan_for(scope, "D = accum + C", tensors, rig->options);
    Mirror mirror = mirror_create(scope, rig->device, plan, tensors);
    mirror_set(&mirror, "A", 0.125);
    mirror_set(&mirror, "B", 1);
    mirror_set(&mirror, "C", 1);
    mirror_run(&mirror, plan);
    mirror_require_all(&mirror, "D", 2);
}

static const struct {
    const char *text, *tensors;
} in_place_cases[] = {
    {"D = accum + C", "C=f16[136,264]^ D=C"},
    {"D = accum + C", "C=f16[136,264](265,1)+1 D=C"},
    {"D = accum + C; S = sum(C * accum, dim=0); return D, S", "C=f32[136,264] D=C"},
    {"D = accum + C; E = C - max(accum, dim=0); return D, E", "C=f16[136,264] D=C"},
    {"D = accum + E0; E = accum - D0; return D, E", "D0=f16[136,264] E0=f16[136,264] D=D0 E=E0"},
};

static void in_place_row(Row *row) {
    const Rig *rig = row->context;
    const char *text = in_place_cases[row->number].text;
    row_label(row, "%s with %s", text, in_place_cases[row->number].tensors);
    Tensors tensors = tensors_parse(row->scope, "A=f16[136,40] B=f16[40,264]^ %s", in_place_cases[row->number].tensors);
    evt_plan *plan = plan_for(row->scope, text, tensors, rig->options);
    Mirror mirror = mirror_create(row->scope, rig->device, plan, tensors);
    mirror_fill(&mirror, VALUES_INTEGERS, 2);
    mirror_run(&mirror, plan);
    mirror_require_interpreted(&mirror, plan);
}

KernelTest(in_place_reads_before_it_writes) { run_rows(COUNT_OF(in_place_cases), in_place_row, rig); }
