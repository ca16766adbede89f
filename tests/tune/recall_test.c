/* Plans on the mock driver's GPU, with the tunings of a file. */
#include "harness/plans.h"
#include "harness/scoped.h"
#include "support/file.h"
#include "tune/fixture.h"
#include "tune/tune.h"

#include <stdlib.h>
#include <string.h>

#define VERSION_1 "tests/tune/version-1.txt"

static const char *notes_of(Scope *scope, const Plan *plan) {
    Text text = {scope};
    for (int i = 0; i < plan->notes.count; i++)
        text_printf(&text, "%s\n", plan->notes.items[i]);
    return text_string(&text);
}

/* The planner never chooses this by itself. */
static bool has_stored_configuration(const Plan *plan) {
    static const Config stored = {{128, 128, 64}, 3, EVT_SCHEDULE_COOPERATIVE, 2, 2, EVT_SPLIT_SERIAL};
    const Config *config = &plan->config;
    return memcmp(config->tile, stored.tile, sizeof stored.tile) == 0 && config->stages == stored.stages &&
           config->schedule == stored.schedule && config->cluster == stored.cluster &&
           config->split_k == stored.split_k && config->split_k_mode == stored.split_k_mode;
}

ScopedTest(recall, a_file_of_version_1_serves_exactly_what_was_tuned) {
    static const struct {
        const char *text, *tensors;
        evt_options options;
        bool is_tuned;
    } cases[] = {
        {RESIDUAL, RESIDUAL_TENSORS, .is_tuned = true},
        {"# a comment\r\nD=relu(accum+alpha)+C;", "A=f16[256,512] B=f16[512,256]^", .is_tuned = true},
        {RESIDUAL, "A=f16[256,512] B=f16[512,256]^ C=f16[256,256] D=C", .is_tuned = true},
        {RESIDUAL, RESIDUAL_TENSORS, {.arch = 90}, true},
        {"D = relu(accum - alpha) + C", RESIDUAL_TENSORS},
        {RESIDUAL, "A=f16[257,512] B=f16[512,256]^"},
        {RESIDUAL, "A=f16[256,512] B=f16[512,256]"},
        {RESIDUAL, "A=bf16[256,512] B=bf16[512,256]^"},
        {RESIDUAL, "A=f16[256,512] B=f16[512,256]^ alpha=f32[]*"},
        {RESIDUAL, RESIDUAL_TENSORS, {.tuning = EVT_TUNING_OFF}},
        {RESIDUAL, RESIDUAL_TENSORS, {.cluster = 2}},
        {RESIDUAL, RESIDUAL_TENSORS, {.math = EVT_MATH_PRECISE}},
        {RESIDUAL, RESIDUAL_TENSORS, {.arch = 80}},
    };
    mock_gpu(scope);
    setenv("EVTC_TUNING_FILE", VERSION_1, 1);
    for (int row = 0; row < COUNT_OF(cases); row++) {
        Tensors tensors = tensors_parse(scope, "%s", cases[row].tensors);
        const Plan *plan = plan_details(plan_for(scope, cases[row].text, tensors, cases[row].options));
        cr_expect_eq(has_stored_configuration(plan), cases[row].is_tuned, "row %d", row);
        cr_expect_eq(strstr(notes_of(scope, plan), "tuned") != NULL, cases[row].is_tuned, "row %d", row);
    }
}

ScopedTest(recall, a_convolution_of_version_1_has_its_settings_in_its_key) {
    mock_gpu(scope);
    setenv("EVTC_TUNING_FILE", VERSION_1, 1);
    Tensors tensors = tensors_parse(scope, "A=f16[2,8,8,64] B=f16[64,3,3,64]");
    for (int before = 0; before <= 2; before++) { // the shapes stay the same
        evt_options options = {.convolution = {EVT_CONV_FPROP, .pad_before = {before, 1}, {2 - before, 1}}};
        const Plan *plan = plan_details(plan_for(scope, "D = relu(accum + bias)", tensors, options));
        cr_expect_eq(plan->config.tile[1] == 64 && plan->config.stages == 5, before == 1, "padding %d", before);
    }
}

static const char *replaced(Scope *scope, const char *text, const char *old, const char *new) {
    const char *place = strstr(text, old);
    return scope_printf(scope, "%.*s%s%s", (int)(place - text), text, new, place + strlen(old));
}

ScopedTest(recall, trouble_leaves_the_choice_to_the_planner_and_says_why) {
    static const struct {
        const char *old, *new, *note;
    } cases[] = {
        {"tunings 1", "tunings 2", "format 2"},
        {"evtc tunings 1",
         "\x7F"
         "ELF",
         "no file of tunings"},
        {" | sm_90a", " sm_90a", "line 3"},
        {"--stages 3", "--stages 12", "shared memory"},
        {"128x128x64", "96x96x96", "96x96x96 is impossible"},
        {"--stages 3", "--stages 99999999999", "--stages takes a whole number"},
        {"--cluster 2", "--future 2", "--future"},
        {"--tile 128x128x64 --stages 3 --schedule cooperative --cluster 2 --split-k 2 --split-k-mode serial", "default",
         "the default is the fastest"},
        {"114 processors", "132 processors", NULL},
    };
    mock_gpu(scope);
    const char *good = file_read(scope, VERSION_1, 1 << 16).data;
    Tensors tensors = tensors_parse(scope, RESIDUAL_TENSORS);
    const Plan *untuned = plan_details(plan_for(scope, RESIDUAL, tensors, (evt_options){.tuning = EVT_TUNING_OFF}));
    for (int row = 0; row < COUNT_OF(cases); row++) {
        use_tuning_file(scope, replaced(scope, good, cases[row].old, cases[row].new));
        const Plan *plan = plan_details(plan_for(scope, RESIDUAL, tensors, (evt_options){0}));
        const char *notes = notes_of(scope, plan), *note = cases[row].note;
        cr_expect(strcmp(plan->source, untuned->source) == 0, "row %d", row);
        cr_expect(note ? strstr(notes, note) != NULL : !strstr(notes, "tuned"), "row %d: %s", row, notes);
    }
}

ScopedTest(recall, needs_no_home) {
    mock_gpu(scope);
    clearenv();
    const Plan *plan =
        plan_details(plan_for(scope, RESIDUAL, tensors_parse(scope, RESIDUAL_TENSORS), (evt_options){0}));
    cr_expect_null(strstr(notes_of(scope, plan), "tuned"));
}

static Tensors with_rows(Scope *scope, int rows) {
    return tensors_parse(scope, "A=f16[%d,512] B=f16[512,256]^ alpha=f32[] C=f16[%d,256] D=f16[%d,256]", rows, rows,
                         rows);
}

ScopedTest(recall, a_launch_does_not_depend_on_the_sizes_before_it) {
    const Device *device = mock_gpu(scope);
    setenv("EVTC_TUNING_FILE", VERSION_1, 1);
    static const int rows[] = {248, 256, 240, 256, 248};
    for (int first = 0; first < 2; first++) {
        evt_plan *plan = plan_for(scope, RESIDUAL, with_rows(scope, rows[first]), (evt_options){0});
        for (int i = 0; i < COUNT_OF(rows); i++) {
            Tensors tensors = with_rows(scope, rows[i]);
            Selection selection;
            cr_assert_eq(plan_select(plan, tensors.items, tensors.count, device, &selection, NULL), EVT_OK);
            cr_expect_eq(has_stored_configuration(selection.variant->plan), rows[i] == 256, "launch %d", i);
            selection_release(&selection);
        }
        cr_expect_eq(plan_variant_count(plan), 2);
    }
}

ScopedTest(recall, every_listed_configuration_comes_back_as_it_was_stored) {
    const Device *device = mock_gpu(scope);
    const char *path = use_tuning_file(scope, NULL), *text = "D = gelu(accum + bias); S = sum(accum, dim=0)";
    const char *tensors = "A=f16[200,1024] B=f16[1024,264]";
    TuningSubject subject = subject_for(scope, text, tensors, device);
    const Plan *listing = subject_plan(scope, &subject, &(Config){0});
    for (int i = 0; i < listing->alternatives.count; i++) {
        Config config = listing->alternatives.items[i];
        config.split_k = 1 + i % 3;
        config.split_k_mode = i % 3 == 1 ? EVT_SPLIT_SERIAL : EVT_SPLIT_AUTO;
        const Candidate best = {subject_plan(scope, &subject, &config), config};
        tune_remember(scope, &subject, &(Search){.best = &best}, path);
        const Plan *plan = plan_details(plan_for(scope, text, tensors_parse(scope, "%s", tensors), (evt_options){0}));
        cr_expect(strcmp(plan->source, best.plan->source) == 0 && plan->config.split_k == config.split_k, "%s",
                  config_text(scope, &config));
    }
    cr_expect_eq(tuning_file_read(scope, path).entries.count, 1);
}

/* Before there was an i64, Python passed the low halves of one, the command line a copy, and both an f32 for a number.
 */
ScopedTest(recall, what_was_tuned_for_labels_as_i32_serves_them_as_i64) {
    const char *text = "D = where(t == skip, 0, accum) * random(seed)", *operands = "A=f16[256,512] B=f16[512,256]^";
    const Device *gpu = mock_gpu(scope);
    TuningSubject wide =
        subject_for(scope, text, scope_printf(scope, "%s t=i64[256] skip=i64[] seed=i64[]", operands), gpu);
    for (int stride = 1; stride <= 2; stride++) {
        TuningSubject old =
            subject_for(scope, text, scope_printf(scope, "%s t=i32[256] skip=f32[] seed=i32[]", operands), gpu);
        ((evt_tensor *)old.arguments)[2].strides[0] = stride;
        TuningKey key = tuning_key(scope, &old);
        use_tuning_file(scope, scope_printf(scope, "evtc tunings 1\n%016lx | %016lx | %s | %s | default | 1 ns\n",
                                            key.program, key.layout, key.gpu, key.problem));
        cr_expect(tuning_recall(scope, &wide).is_tuned, "stride %d", stride);
    }
}

ScopedTest(recall, what_was_tuned_for_a_weight_serves_it_repacked) {
    const char *text = "D = A @ cast(unpack(B, i4, dim=0), f16)";
    const Device *gpu = mock_gpu(scope);
    TuningSubject plain = subject_for(scope, text, "A=f16[16,256] B=i32[32,64]^", gpu);
    TuningKey key = tuning_key(scope, &plain);
    use_tuning_file(scope, scope_printf(scope, "evtc tunings 1\n%016lx | %016lx | %s | %s | default | 1 ns\n",
                                        key.program, key.layout, key.gpu, key.problem));
    evt_plan *plan = plan_for(scope, text, tensors_parse(scope, "A=f16[16,256] B=i32[32,64]^"), (evt_options){0});
    evt_tensor *arguments = scope_copy(scope, plain.arguments, 3, sizeof *arguments);
    evt_options options = *plain.options;
    cr_assert(!evt_plan_repacking(plan, "B", &options.repacked, &arguments[1], NULL) && options.repacked);
    Bound bound = program_bind(scope, plan->program, &options, arguments, 3);
    cr_expect(tuning_recall(scope, &(TuningSubject){plain.program, bound.dag, arguments, &options, gpu}).is_tuned);
}
