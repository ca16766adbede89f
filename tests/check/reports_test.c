/* What a check says, saves and remembers. */
#include "check/impostor.h"
#include "harness/failure.h"
#include "harness/folder.h"
#include "harness/scoped.h"
#include "support/file.h"
#include "support/npy.h"

#include <string.h>

static void expect_text(const char *text, const char *part) {
    cr_expect(text && strstr(text, part), "'%s' is not in:\n%s", part, text ? text : "(nothing)");
}

static const Impostor two_wrong = {
    "D: f32 = accum * 0 + 1",
    "at = index(0) * 1000 + index(1); D: f32 = accum * 0 + where(at == 130299, 3.0, where(at == 5, 2.0, 1.0))",
    .size = {140, 300, 8}};

ScopedTest(reports, a_failure_explains_itself) {
    CheckRequest request = impostor_request(scope, &two_wrong);
    request.options = &(evt_options){sizeof(evt_options), .tile = {128, 128, 64}};
    request.command = "evtc check p.evt";
    request.seed = 7;
    CheckResult result = check_run(scope, &request);
    cr_expect_str_eq(result.failure, "D: 2 of 42000 elements are wrong\n"
                                     "  worst     D[130, 299]\n"
                                     "  result    3\n"
                                     "  expected  1\n"
                                     "  bound     exactly 1\n"
                                     "  tile      (1, 2) of the 128x128 tiles, at row 2 and column 43 within it\n"
                                     "  map       each mark is 128x128 elements: x has wrong ones, X the worst\n"
                                     "            x..\n"
                                     "            ..X\n"
                                     "To repeat it: evtc check p.evt --fill integer --seed 7\n");
    cr_expect_eq(result.runs.count, 1);
}

ScopedTest(reports, a_tolerance_replaces_the_bounds) {
    static const struct {
        double atol, rtol;
        int64_t wrong;
    } cases[] = {{0, 0, 2}, {1, 0, 1}, {0, 1.9, 1}, {1, 1, 0}};
    for (int row = 0; row < COUNT_OF(cases); row++) {
        CheckRequest request = impostor_request(scope, &two_wrong);
        request.has_tolerance = true;
        request.atol = cases[row].atol;
        request.rtol = cases[row].rtol;
        cr_expect_eq(check_run(scope, &request).runs.items[0].outputs.items[0].wrong, cases[row].wrong, "row %d", row);
    }
}

ScopedTest(reports, a_check_that_proved_little_says_so) {
    static const struct {
        Impostor impostor;
        const char *weakness;
    } cases[] = {
        {{"D = relu(-abs(accum))"}, "zero, saturated"},
        {{"D: i8 = abs(accum) + 1000"}, "zero, saturated"},
        {{"D = sigmoid(abs(accum) + 100)"}, "all its elements are the same"},
        {{"D = C / (exp(accum) - exp(accum))"}, "too wide"},
        {{"D = accum", .size = {3, 0, 4}}},
        {{"D = relu(accum + alpha) + C"}},
        {{"D = accum > 0"}},
        {{"S = sum(accum)"}},
    };
    for (int row = 0; row < COUNT_OF(cases); row++) {
        CheckRequest request = impostor_request(scope, &cases[row].impostor);
        CheckResult result = check_run(scope, &request);
        cr_expect(result.ok, "%s", result.failure);
        if (cases[row].weakness)
            expect_text(result.weakness, cases[row].weakness);
        else
            cr_expect_null(result.weakness, "%s: %s", cases[row].impostor.text, result.weakness);
    }
}

static double saved_element(Scope *scope, const char *folder, const char *name, int64_t position) {
    Bytes bytes = file_read(scope, scope_printf(scope, "%s/%s", folder, name), SIZE_MAX / 2);
    NpyHeader header = npy_parse_header(scope, name, bytes.data, bytes.size);
    header.array.data = (unsigned char *)bytes.data + header.begin;
    return ((const float *)stored_convert(scope, &header.array, EVT_F32))[position];
}

ScopedTest(reports, a_dump_holds_the_inputs_both_results_and_the_kernel) {
    CheckRequest request = impostor_request(scope, &two_wrong);
    request.dump = scope_printf(scope, "%s/not/there/yet", temporary_folder(scope));
    const char *path = check_run(scope, &request).dump_path;
    expect_text(path, "/not/there/yet/gemm-140x300x8-f16-");
    cr_expect_eq(files_under(scope, path).count, 7);
    cr_expect_eq(saved_element(scope, path, "D.result.npy", 5), 2);
    cr_expect_eq(saved_element(scope, path, "D.expected.npy", 5), 1);
    cr_expect_neq(saved_element(scope, path, "B.npy", 0), 0);
    expect_text(file_read(scope, scope_printf(scope, "%s/kernel.cu", path), SIZE_MAX / 2).data, "KERNEL(");
}

ScopedTest(reports, an_exact_reference_is_remembered_and_hides_no_fault) {
    static const struct {
        const char *text, *instead;
        uint64_t seed;
        const char *reference;
    } cases[] = {
        {"D = accum + 1", NULL, 0, "host"},
        {"D = accum + 1", NULL, 0, "cache"},
        {"D = accum + 1", "D = accum + where(index(0) * index(1) == 63 * 63, 2, 1)", 0, "host"},
        {"D = accum + 1", NULL, 5, "host"},
        {"D = accum + 1.5", "D = accum + 1", 0, "host"},
    };
    setenv("EVTC_CACHE_DIR", temporary_folder(scope), 1);
    for (int row = 0; row < COUNT_OF(cases); row++) {
        CheckRequest request =
            impostor_request(scope, &(Impostor){cases[row].text, cases[row].instead, .size = {256, 256, 256}});
        request.fills = 1 << FILL_INTEGER;
        request.seed = cases[row].seed;
        CheckResult result = check_run(scope, &request);
        cr_expect_eq(result.ok, !cases[row].instead, "row %d", row);
        cr_expect_str_eq(result.runs.items[0].reference, cases[row].reference, "row %d", row);
        cr_expect_eq(result.runs.items[0].outputs.items[0].exact, 256 * 256, "row %d", row);
    }
}

static void run_request(Scope *scope, void *request) { check_run(scope, request); }

ScopedTest(reports, a_bad_request_is_refused_with_the_cause) {
    const CheckRequest good = impostor_request(scope, &(Impostor){"D = accum + bias"});
    CheckRequest request = good;
    request.has_tolerance = true;
    request.atol = -1;
    expect_failure(run_request, &request, EVT_ERROR_ARGUMENT, "0 or more");
    request = good;
    request.dump = scope_printf(scope, "%s/file", temporary_folder(scope));
    file_write(scope, request.dump, "", 0);
    expect_failure(run_request, &request, EVT_ERROR_ARGUMENT, request.dump);
    request = good;
    request.device = NULL;
    expect_failure(run_request, &request, EVT_ERROR_ARGUMENT, "nothing to check");
    request.against = &good.arguments[3];
    request.against_count = 1;
    expect_failure(run_request, &request, EVT_ERROR_ARGUMENT, "needs its input 'A'");
}
