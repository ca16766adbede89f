#include "harness/example.h"
#include "harness/scoped.h"
#include "ir/convolution.h"
#include "ir/passes.h"
#include "ir/print.h"

#include <string.h>

#define FPROP "A=f16[2,9,8,6] B=f16[4,3,2,6]"
#define DGRAD "A=f16[2,4,3,4] B=f16[4,3,2,6]"
#define WGRAD "A=f16[2,4,3,4] B=f16[2,10,7,6]"
#define BLOCKS "A=i8[2,2,5,4,32] B=i8[2,3,3,96,32]"

typedef struct Row {
    const char *text, *bindings;
    evt_convolution options;
    const char *expected; // the signature, or part of the error
} Row;

static Dag *build(Scope *scope, const Row *row) {
    Problem problem = example_problem(scope, row->bindings);
    problem.options.convolution = row->options;
    return frontend_build(scope, frontend_parse(scope, "test.evt", row->text, strlen(row->text)), &problem);
}

static void build_only(Scope *scope, void *row) { build(scope, row); }

static const Row signatures[] = {
    {"D = accum + bias + C", FPROP, {EVT_CONV_FPROP}, "bias=f16(4,) C=f16(2, 7, 7, 4) -> D=f16(2, 7, 7, 4)"},
    {"D = accum",
     FPROP,
     {EVT_CONV_FPROP, .pad_before = {1, 0}, .pad_after = {0, 3}, .stride = {2, 3}, .dilation = {1, 4}},
     "-> D=f16(2, 4, 3, 4)"},
    {"D = accum + bias", DGRAD, {EVT_CONV_DGRAD, .groups = 2, .stride = {2, 2}}, "bias=f16(12,) -> D=f16(2, 9, 6, 12)"},
    {"D = accum", DGRAD, {EVT_CONV_DGRAD, .stride = {2, 2}, .extents = {10, 0}}, "-> D=f16(2, 10, 6, 6)"},
    {"D = accum",
     "A=f16[1,1,1] B=f16[1,1,1]",
     {EVT_CONV_DGRAD, .pad_before = {1}, .pad_after = {1}, .stride = {3}},
     "-> D=f16(1, 1, 1)"},
    {"D = accum + bias", WGRAD, {EVT_CONV_WGRAD, .groups = 2, .stride = {2, 2}}, "bias=f16(3,) -> D=f16(4, 3, 2, 3)"},
    {"D = accum", WGRAD, {EVT_CONV_WGRAD, .stride = {2, 2}, .extents = {4, 3}}, "-> D=f16(4, 4, 3, 6)"},
    {"X: f32[n, c, k]; Y: f32[d, h, w, t, r, s, z, p]; Z: f32[q]; D = accum + sum(X) + sum(Y) + sum(Z)",
     "A=f16[1,7,9,13,12] B=f16[10,2,4,3,6]",
     {EVT_CONV_FPROP, .groups = 2},
     "X=f32(1, 12, 10) Y=f32(7, 9, 13, 2, 4, 3, 6, 6) Z=f32(11,) -> D=f16(1, 6, 6, 11, 10)"},
    {"h = 5; X: f32[h]; D = accum + sum(X)", FPROP, {EVT_CONV_FPROP}, "X=f32(9,) -> D=f16(2, 7, 7, 4)"},
    {"h = 5; X: f32[h]; D = accum + sum(X)", NULL, {EVT_CONV_NONE}, "X=f32(5,) -> D=f16(4, 8)"},
    {"D = accum + bias + C; S = sum(accum, dim=0)",
     BLOCKS,
     {EVT_CONV_FPROP, .interleave = 32},
     "bias=f32(96,) C=f32(2, 3, 3, 2, 32) -> D=f32(2, 3, 3, 2, 32) S=i32(3, 2, 96)"},
    {"D = accum + x + y",
     BLOCKS " x=i8[2,3,3,2,32] y=i8[3,2,96]",
     {EVT_CONV_FPROP, .interleave = 32},
     "x=i8(2, 3, 3, 2, 32) y=i8(3, 2, 96) -> D=i32(2, 3, 3, 2, 32)"},
    {"D = accum", "A=i4[2,1,3,64] B=i4[2,2,5,64]", {EVT_CONV_WGRAD, .interleave = 64}, "-> D=i32(2, 3, 64, 64)"},
};

ScopedTest(convolution, signatures) {
    for (const Row *row = signatures; row < signatures + COUNT_OF(signatures); row++) {
        const Dag *dag = build(scope, row);
        const char *found = example_signature(scope, dag);
        cr_expect_str_eq(found, row->expected, "row %d: got %s", (int)(row - signatures), found);
        cr_expect_eq(dag_optimise(dag)->convolution, dag->convolution);
    }
}

ScopedTest(convolution, printed_programs_keep_the_signature) {
    for (const Row *row = signatures; row < signatures + COUNT_OF(signatures); row++) {
        Row printed = *row;
        printed.text = dag_print_program(scope, dag_optimise(build(scope, row)));
        cr_expect_str_eq(example_signature(scope, build(scope, &printed)), row->expected, "%s", printed.text);
    }
}

ScopedTest(convolution, refusals_name_the_cause) {
    static const Row rows[] = {
        {"D = accum", NULL, {.stride = {2}}, "do not give its kind"},
        {"D = accum", FPROP, {(evt_conv_kind)4}, "unknown kind or mode"},
        {"D = accum", FPROP, {EVT_CONV_FPROP, (evt_conv_mode)2}, "unknown kind or mode"},
        {"D = accum", FPROP, {EVT_CONV_FPROP, .groups = -1}, "negative number of groups"},
        {"D = accum", FPROP, {EVT_CONV_FPROP, .pad_after = {0, -1}}, "negative padding"},
        {"D = accum", FPROP, {EVT_CONV_FPROP, .stride = {-2}}, "negative stride"},
        {"D = accum", FPROP, {EVT_CONV_FPROP, .dilation = {INT32_MIN}}, "negative dilation"},
        {"D = accum", DGRAD, {EVT_CONV_DGRAD, .extents = {-1}}, "negative extent"},
        {"D = accum", DGRAD, {EVT_CONV_DGRAD, .extents = {INT64_MAX}}, "a size overflows"},
        {"D = accum", DGRAD, {EVT_CONV_DGRAD, .stride = {INT32_MAX, INT32_MAX}}, "a size overflows"},
        {"D = accum", NULL, {EVT_CONV_FPROP}, "3, 4 or 5"},
        {"D = accum", FPROP, {EVT_CONV_DGRAD}, "channels disagree: the output gradient has 6, for 4 filters"},
        {"D = accum", DGRAD, {EVT_CONV_DGRAD, .groups = 3}, "3 groups do not divide the 4 filters"},
        {"D = accum", DGRAD, {EVT_CONV_WGRAD}, "batch sizes disagree"},
        {"D = accum",
         FPROP,
         {EVT_CONV_FPROP, .extents = {7, 8}},
         "in width, an input of 8 and a filter of 2 give an output of 7"},
        {"D = accum", DGRAD, {EVT_CONV_DGRAD, .stride = {2, 2}, .extents = {11}}, "the sizes disagree"},
        {"D = accum", DGRAD, {EVT_CONV_DGRAD, .pad_before = {9}}, "the sizes disagree"},
        {"D = accum", WGRAD, {EVT_CONV_WGRAD, .stride = {4}}, "the sizes disagree"},
        {"X: f32[m]; D = accum + X", FPROP, {EVT_CONV_FPROP}, "a shape holds n, h, w, c, k, r, s, p, q, size(dim)"},
        {"X: f32[d]; D = accum + X", FPROP, {EVT_CONV_FPROP}, "unknown size 'd'; in a 2-D convolution"},
        {"X: f32[c]; D = accum + X", NULL, {EVT_CONV_NONE}, "unknown size 'c'; in a GEMM"},
        {"D = accum", BLOCKS, {EVT_CONV_FPROP, .interleave = 8}, "must be 32 or 64"},
        {"D = accum",
         "A=i8[2,5,4,64] B=i8[2,3,3,96,32]",
         {EVT_CONV_FPROP, .interleave = 32},
         "an interleaved activation is"},
        {"D = accum",
         "A=i8[2,2,5,4,32] B=i8[96,3,3,64]",
         {EVT_CONV_FPROP, .interleave = 32},
         "an interleaved filter is"},
        {"D = accum",
         "A=i8[2,2,5,4,32] B=i8[2,3,3,40,32]",
         {EVT_CONV_FPROP, .interleave = 32},
         "its 40 channels are not a multiple"},
        {"D = accum + C",
         BLOCKS " C=i8[2,3,2,96]",
         {EVT_CONV_FPROP, .interleave = 32},
         "'C' is of accum's shape, and so interleaved"},
        {"D = accum",
         BLOCKS " D=i8[2,3,2,96]",
         {EVT_CONV_FPROP, .interleave = 32},
         "'D' is of accum's shape, and so interleaved"},
    };
    for (int i = 0; i < COUNT_OF(rows); i++) {
        evt_error error = {EVT_OK};
        evt_status status = scope_run(scope, &error, build_only, (void *)&rows[i]);
        cr_expect(status == EVT_ERROR_ARGUMENT || status == EVT_ERROR_SOURCE, "row %d", i);
        cr_expect_not_null(strstr(error.message, rows[i].expected), "row %d: got %s", i, error.message);
    }
}

/* The open extent of a 1-D problem, or 0 if it is refused. */
static int64_t open_extent(Scope *scope, evt_convolution options, int64_t a, int64_t b) {
    Row row = {"D = accum", scope_printf(scope, "A=f16[1,%d,1] B=f16[1,%d,1]", (int)a, (int)b), options};
    return scope_run(scope, NULL, build_only, &row) ? 0 : build(scope, &row)->accum->shape.extents[1]->value;
}

static int64_t smallest_by_search(const evt_convolution *options, int64_t outputs, int64_t given) {
    for (int64_t open = 1; open < 64; open++) {
        bool of_input = options->kind == EVT_CONV_DGRAD;
        int64_t padded = (of_input ? open : given) + options->pad_before[0], taps = of_input ? given : open, count = 0;
        while (count * options->stride[0] + (taps - 1) * options->dilation[0] < padded)
            count++;
        if (count == outputs)
            return open;
    }
    return 0;
}

ScopedTest(convolution, open_extents_are_the_smallest_that_fit) {
    for (int number = 0; number < 2 * 3 * 3 * 3 * 3 * 5; number++) {
        evt_convolution options = {number % 2 ? EVT_CONV_DGRAD : EVT_CONV_WGRAD, .pad_before = {number / 2 % 3 * 2},
                                   .stride = {1 + number / 6 % 3}, .dilation = {1 + number / 18 % 3}};
        int64_t outputs = 1 + number / 54 % 3, given = 1 + number / 162 * 2;
        Scope *trial = scope_child(scope);
        cr_expect_eq(open_extent(trial, options, outputs, given), smallest_by_search(&options, outputs, given),
                     "case %d", number);
        scope_destroy(trial);
    }
}
