/* What a plan keeps, and who may share it. */
#include "api/recorder.h"
#include "harness/mirror.h"
#include "harness/rows.h"
#include "harness/scoped.h"
#include "support/text.h"

#include <omp.h>
#include <string.h>

ScopedTest(plans, need_nothing_that_they_were_made_from) {
    char text[] = "D = accum + C; S = sum(D, dim=0); return D, S", name[] = "C", label[] = "label";
    evt_named_type type = {name, EVT_I8};
    evt_options options = {sizeof options, &type, 1, .arch = 90};
    Tensors tensors = tensors_parse(scope, "A=f16[9,8] B=f16[8,16]^");
    evt_program *program;
    evt_plan *plan, *second;
    cr_assert(!evt_program_parse(label, text, strlen(text), &program, NULL));
    memset(text, '?', sizeof text);
    cr_assert(!evt_plan_create(program, tensors.items, 2, &options, &plan, NULL) &&
              !evt_plan_create(program, tensors.items, 2, NULL, &second, NULL));
    evt_program_free(program);
    evt_plan_free(second);
    name[0] = label[0] = '?';
    type.type = EVT_F32;
    memset(tensors.items, 0, 2 * sizeof(evt_tensor));

    size_t count, outputs;
    const evt_tensor *signature = evt_plan_signature(plan, &count, &outputs);
    cr_assert(count == 5 && outputs == 2);
    for (size_t i = 0; i < count; i++)
        cr_expect(signature[i].name[0] == "ABCDS"[i] && !signature[i].data && signature[i].memory == EVT_DEVICE);
    cr_expect(signature[1].strides[1] == 8 && signature[2].type == EVT_I8 && signature[2].strides[0] == 16);

    Mirror mirror =
        mirror_create(scope, device_simulator(scope, 90, 1), plan, tensors_parse(scope, "A=f16[70,24] B=f16[24,40]"));
    mirror_fill(&mirror, VALUES_INTEGERS, 1);
    mirror_run(&mirror, plan);
    mirror_require_interpreted(&mirror, plan);
    cr_expect_eq(mirror.given.items[2].type, EVT_I8);

    evt_error error;
    mirror.given.items[2].shape[0] = 3;
    cr_expect_eq(evt_interpret(plan, mirror.given.items, 5, &error), EVT_ERROR_SOURCE);
    cr_expect(strstr(error.message, "label:1") && strstr(error.message, "D = accum + C"), "%s", error.message);
    evt_plan_free(plan);
}

ScopedTest(plans, keep_their_code) {
    static const char *const marks[] = {"__global__", ".entry", "\177ELF", "accum", "digraph"};
    evt_plan *plan = plan_for(scope, "D = accum + 1", tensors_parse(scope, "A=f16[8,8] B=f16[8,8]"), (evt_options){0});
    for (int format = 0; format < COUNT_OF(marks); format++) {
        const void *first, *second;
        size_t size;
        evt_error error;
        evt_status status = evt_plan_code(plan, (evt_format)format, &first, &size, &error);
        if (status == EVT_ERROR_UNAVAILABLE && (format == EVT_FORMAT_PTX || format == EVT_FORMAT_CUBIN))
            continue;
        cr_assert(!status && !evt_plan_code(plan, (evt_format)format, &second, NULL, &error), "%s", error.message);
        cr_expect(first == second && !((const char *)first)[size] &&
                      memmem(first, size, marks[format], strlen(marks[format])),
                  "format %d", format);
    }
}

ScopedTest(plans, tell_f32_from_tf32) {
    const Device *simulator = device_simulator(scope, 90, 1);
    const double exact = 1 + 0x1p-12;
    for (int first = 0; first < 2; first++) {
        evt_plan *plan = NULL;
        for (int launch = first; launch < first + 2; launch++) {
            const char *type = launch % 2 ? "tf32" : "f32";
            Tensors tensors = tensors_parse(scope, "A=%s[8,1] B=%s[1,8]", type, type);
            plan = plan ? plan : plan_for(scope, "D = accum", tensors, (evt_options){.arch = 90});
            Mirror mirror = mirror_create(scope, simulator, plan, tensors);
            for (int i = 0; i < 8; i++)
                ((float *)mirror.given.items[ARGUMENT_A].data)[i] = (float)exact;
            mirror_set(&mirror, "B", 1);
            mirror_run(&mirror, plan);
            mirror_require_all(&mirror, "D", launch % 2 ? 1 : exact);
        }
    }
}

ScopedTest(plans, take_many_tensors_in_any_order) {
    Text text = {scope};
    text_append(&text, "D = accum");
    for (int i = 0; i < 40; i++)
        text_printf(&text, " + %d * x%d", i, i);
    Tensors operands = tensors_parse(scope, "A=f16[8,8] B=f16[8,8]");
    evt_plan *plan = plan_for(scope, text_string(&text), operands, (evt_options){.arch = 90});
    Mirror mirror = mirror_create(scope, device_simulator(scope, 90, 1), plan, operands), backwards = mirror;
    backwards.on_device.items = NEW(scope, evt_tensor, mirror.on_device.count);
    for (int i = 0; i < mirror.on_device.count; i++)
        backwards.on_device.items[i] = mirror.on_device.items[mirror.on_device.count - 1 - i];
    mirror_fill(&mirror, VALUES_INTEGERS, 1);
    mirror_upload(&mirror);
    mirror_launch(&backwards, plan, NULL);
    mirror_download(&mirror);
    mirror_require_interpreted(&mirror, plan);
}

/* The same kernels serve with and without sharing only if they were planned for it. */
ScopedTest(plans, notice_a_launch_in_place) {
    static const char text[] = "D = accum + C; E = C * max(accum, dim=0); return D, E";
    static const char *const outputs[] = {"", "D=C", "", "D=C"};
    const Device *simulator = device_simulator(scope, 90, 1);
    evt_plan *plan = NULL;
    for (int i = 0; i < COUNT_OF(outputs); i++) {
        Tensors tensors = tensors_parse(scope, "A=f16[136,16] B=f16[16,72]^ C=f16[136,72] %s", outputs[i]);
        plan = plan ? plan : plan_for(scope, text, tensors, (evt_options){.arch = 90});
        Mirror mirror = mirror_create(scope, simulator, plan, tensors);
        mirror_fill(&mirror, VALUES_INTEGERS, (uint64_t)i);
        mirror_run(&mirror, plan);
        mirror_require_interpreted(&mirror, plan);
    }
}

enum { THREADS = 8, PROBLEMS = 48 };
static const char shared_text[] = "D = accum * alpha + C; S = sum(D, dim=0); return D, S";

typedef struct Sharing {
    evt_plan *plan;
    const Device *recorder, *simulator;
    uint64_t hashes[PROBLEMS];
} Sharing;

static Recording record_problem(Scope *scope, evt_plan *plan, const Device *recorder, int problem) {
    int m = 1 + problem * problem * 3, n = 512 + problem % 3;
    Tensors tensors =
        tensors_parse(scope, "A=f16[%d,64]+%d B=f16[64,%d]^ alpha=f32[] C=f16[%d,%d] D=f16[%d,%d] S=f32[%d]", m,
                      problem % 2, n, m, n, m, n, n);
    Recording recording = record_launch(plan, recorder, recordable(scope, tensors), 0, 0);
    if (recording.error.status)
        fail_with(scope, &recording.error);
    return recording;
}

static void sharing_row(Row *row) {
    const Sharing *sharing = row->context;
    for (int i = 0; i < PROBLEMS; i++) {
        int problem = row->number % 2 ? i : PROBLEMS - 1 - i;
        REQUIRE(row->scope,
                record_problem(row->scope, sharing->plan, sharing->recorder, problem).grids == sharing->hashes[problem],
                "problem %d launches something else than on one thread", problem);
    }
    const void *code;
    REQUIRE(row->scope,
            !evt_plan_code(sharing->plan, row->number % 2 ? EVT_FORMAT_IR : EVT_FORMAT_CUDA, &code, NULL, NULL),
            "the plan gives no code");
    Mirror mirror = mirror_create(row->scope, sharing->simulator, sharing->plan,
                                  tensors_parse(row->scope, "A=f16[%d,16] B=f16[16,40]^", 20 + row->number));
    mirror_fill(&mirror, VALUES_INTEGERS, (uint64_t)row->number);
    mirror_run(&mirror, sharing->plan);
    mirror_require_interpreted(&mirror, sharing->plan);
}

ScopedTest(plans, serve_many_threads_at_once) {
    Tensors operands = tensors_parse(scope, "A=f16[8,8] B=f16[8,8]");
    evt_plan *alone = plan_for(scope, shared_text, operands, (evt_options){.arch = 90});
    Sharing sharing = {plan_for(scope, shared_text, operands, (evt_options){.arch = 90}), device_recorder(scope, 90),
                       device_simulator(scope, 90, 1)};
    for (int problem = 0; problem < PROBLEMS; problem++)
        sharing.hashes[problem] = record_problem(scope, alone, sharing.recorder, problem).grids;
    omp_set_num_threads(THREADS);
    run_rows(2 * THREADS, sharing_row, &sharing);
    cr_expect_gt(plan_variant_count(alone), 4);
    cr_expect_leq(plan_variant_count(sharing.plan), 2 * plan_variant_count(alone), "threads planned the same again");
}
