/* Convolutions through evtc.h: the interleaved layouts, and one plan on several problems. */
#include "harness/example.h"
#include "harness/plans.h"
#include "harness/scoped.h"
#include "interp/strides.h"
#include "support/tensor.h"

#include <string.h>

enum { FIRST = 3, PIXELS = 5, CHANNELS = 128, COUNT = FIRST * PIXELS * CHANNELS };

static double value_at(int64_t position) { return (double)(position * position % 251 % 15 - 7); }

static evt_tensor numbered(Scope *scope, evt_tensor like) {
    evt_tensor tensor = dense_tensor_like(scope, &like);
    for (int64_t position = 0; position < tensor_count(&tensor); position++)
        number_store(tensor.type, tensor.data, position, value_at(position));
    return tensor;
}

static void require_ok(evt_status status, const evt_error *error) {
    cr_assert_eq(status, EVT_OK, "%s", error->message);
}

static evt_tensor packed_copy(Scope *scope, const evt_tensor *plain, int interleave, bool is_filter) {
    evt_tensor packed = {.data = dense_tensor_like(scope, plain).data};
    evt_error error;
    require_ok((is_filter ? evt_pack_filter : evt_pack_activation)(plain, interleave, &packed, &error), &error);
    return packed;
}

ScopedTest(interleave, every_element_goes_where_the_layout_says_and_back) {
    static const struct {
        evt_type type;
        int block;
        bool is_filter;
    } rows[] = {{EVT_I8, 32, false}, {EVT_I8, 32, true}, {EVT_I4, 64, false}, {EVT_I4, 64, true}, {EVT_F32, 32, false}};
    for (int row = 0; row < COUNT_OF(rows); row++) {
        evt_tensor plain =
            numbered(scope, (evt_tensor){NULL, NULL, EVT_HOST, rows[row].type, 3, {FIRST, PIXELS, CHANNELS}});
        int block = rows[row].block;
        evt_tensor packed = packed_copy(scope, &plain, block, rows[row].is_filter),
                   again = dense_tensor_like(scope, &plain);
        for (int position = 0; position < COUNT; position++) {
            int first = position / CHANNELS / PIXELS, pixel = position / CHANNELS % PIXELS,
                channel = position % CHANNELS;
            int outer = rows[row].is_filter ? (channel / block * PIXELS + pixel) * FIRST + first
                                            : (first * (CHANNELS / block) + channel / block) * PIXELS + pixel;
            cr_assert_eq(number_load(plain.type, packed.data, outer * block + channel % block), value_at(position),
                         "row %d, element %d", row, position);
        }
        evt_error error;
        require_ok((rows[row].is_filter ? evt_unpack_filter : evt_unpack_activation)(&packed, &again, &error), &error);
        cr_expect_arr_eq(again.data, plain.data, (size_t)tensor_bytes(&plain).end, "row %d", row);
    }
}

static void expect_refusal(evt_status status, const evt_error *error, const char *cause) {
    cr_expect_eq(status, EVT_ERROR_ARGUMENT, "%s", cause);
    cr_expect_not_null(strstr(error->message, cause), "%s: got %s", cause, error->message);
}

ScopedTest(interleave, bad_tensors_are_refused) {
    evt_tensor plain = numbered(scope, (evt_tensor){"X", NULL, EVT_HOST, EVT_I8, 3, {FIRST, PIXELS, 96}});
    evt_tensor packed = packed_copy(scope, &plain, 32, false), other = plain, described = {0};
    evt_error error = {EVT_OK};
    expect_refusal(evt_pack_activation(&plain, 64, &described, &error), &error, "96 channels are not a multiple");
    expect_refusal(evt_pack_activation(&plain, 0, &described, &error), &error, "32 or 64");
    expect_refusal(evt_pack_activation(NULL, 32, &described, &error), &error, "missing");
    expect_refusal(evt_pack_activation(&plain, 32, NULL, &error), &error, "missing");
    expect_refusal(evt_pack_activation(&plain, 32, &other, &error), &error, "overlaps");
    expect_refusal(evt_unpack_filter(&packed, &plain, &error), &error, "packs to i8 (3, 5, 3, 32)");
    other.memory = EVT_DEVICE;
    expect_refusal(evt_unpack_activation(&packed, &other, &error), &error, "host memory");
    other.rank = 0;
    expect_refusal(evt_pack_filter(&other, 32, &described, &error), &error, "rank 3, 4 or 5");

    plain.data = NULL;
    require_ok(evt_pack_activation(&plain, 32, &described, &error), &error);
    cr_expect_arr_eq(described.shape, ((int64_t[]){FIRST, 3, PIXELS, 32}), 4 * sizeof(int64_t));
}

ScopedTest(interleave, a_packed_problem_in_place_gives_the_plain_result) {
    const char *text = "D: i8 = accum // 32 + C";
    Problem problem = example_problem(scope, "A=i8[2,6,64] B=i8[32,3,64] C=i8[2,4,32] D=i8[2,4,32]");
    evt_tensor plain[4], packed[4];
    for (int i = 0; i < 4; i++) {
        plain[i] = numbered(scope, problem.tensors[i]);
        packed[i] = packed_copy(scope, &plain[i], 32, i == ARGUMENT_B);
    }
    packed[3].data = packed[2].data;
    evt_error error;
    evt_options options = {.convolution = {EVT_CONV_FPROP}};
    require_ok(evt_interpret(plan_for(scope, text, (Tensors){plain, 4}, options), plain, 4, &error), &error);
    options.convolution.interleave = 32;
    require_ok(evt_interpret(plan_for(scope, text, (Tensors){packed, 4}, options), packed, 4, &error), &error);
    evt_tensor expected = packed_copy(scope, &plain[3], 32, false);
    cr_expect_arr_eq(packed[3].data, expected.data, (size_t)tensor_count(&expected));
}

static evt_tensor on_simulator(Scope *scope, const Device *device, const evt_tensor *host) {
    evt_tensor copy = *host;
    size_t bytes = (size_t)tensor_bytes(host).end;
    copy.memory = EVT_DEVICE;
    copy.data = device->allocate(scope, device, bytes);
    device->upload(scope, copy.data, host->data, bytes);
    return copy;
}

/* With no extents in the options, each problem gets its own smallest. */
ScopedTest(convolution, one_plan_serves_other_sizes) {
    static const char *const problems[] = {"A=f16[2,4,5,64] B=f16[64,3,3,64] D=f32[2,8,11,64]",
                                           "A=f16[3,6,3,64] B=f16[64,3,3,64] D=f32[3,12,7,64]",
                                           "A=f16[1,3,4,24] B=f16[24,2,1,8] D=f32[1,5,7,8]"};
    const Device *device = device_simulator(scope, ARCH_HOPPER, 1);
    evt_options options = {.convolution = {EVT_CONV_DGRAD, .pad_before = {1}, .stride = {2, 2}}};
    evt_plan *plan = plan_for(scope, "D = accum + 1", tensors_parse(scope, "%s", problems[0]), options);
    for (int row = 0; row < COUNT_OF(problems); row++) {
        evt_tensor host[3], copies[3];
        for (int i = 0; i < 3; i++) {
            host[i] = numbered(scope, example_problem(scope, problems[row]).tensors[i]);
            copies[i] = on_simulator(scope, device, &host[i]);
        }
        evt_error error;
        require_ok(evt_interpret(plan, host, 3, &error), &error);
        require_ok(plan_launch_on(plan, device, copies, 3, NULL, 0, NULL, &error), &error);
        size_t bytes = (size_t)tensor_bytes(&host[2]).end;
        char *result = NEW(scope, char, bytes);
        device->download(scope, result, copies[2].data, bytes);
        cr_expect_arr_eq(result, host[2].data, bytes, "%s", problems[row]);
    }
}
