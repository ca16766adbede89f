/* Sizes past what a grid's dimension or a 32-bit index holds. */
#include "kernels/rig.h"
#include "runtime/cuda_driver.h"
#include "support/tensor.h"

#include <omp.h>

static void grid_limit_row(Row *row) {
    static const char *const problems[] = {"A=f16[65537,8,8] B=f16[65537,8,8]^", "A=f16[16777216,8] B=f16[8,8]^"};
    const Rig *rig = row->context;
    row_label(row, "%s", problems[row->number]);
    Tensors tensors = tensors_parse(row->scope, "%s", row->label);
    evt_plan *plan = plan_for(row->scope, "D = accum + 1", tensors, rig->options);
    Mirror mirror = mirror_create(row->scope, rig->device, plan, tensors);
    mirror_set(&mirror, "A", 1);
    mirror_set(&mirror, "B", 1);
    mirror_run(&mirror, plan);
    mirror_require_all(&mirror, "D", 9);
}

GpuTest(grids_cover_many_batches_and_rows) { run_rows(2, grid_limit_row, rig); }

/* One dimension is long, and is the outermost in memory of each tensor that has it. A few slices across it hold values,
 * and the rest zeros. Those slices make a small problem, which the interpreter solves. */
typedef struct LongCase {
    const char *text;
    const char *tensors; // `%1$d` is the length
    int length;
    evt_fuse fuse;
} LongCase;

enum { SAMPLES = 8, SIMULATED_LENGTH = 24 };

// clang-format off
static const LongCase long_cases[] = {
    {"D = accum + C",                "A=f16[%1$d,8] B=f16[8,8]^ C=i8[%1$d,8](1073741824,1)", 4},
    {"D = accum + bias",             "A=f16[%1$d,16] B=f16[16,16384]^", 131200},
    {"D: i8 = accum + bias",         "A=f16[%1$d,16] B=f16[16,16385]^", 131200},
    {"S = sum(accum * C, dim=1)",    "A=f16[%1$d,16] B=f16[16,16384]^ C=i8[%1$d,16384]", 131200},
    {"S = sum(accum * C, dim=0)",    "A=f16[%1$d,16] B=f16[16,16385]^ C=i8[%1$d,16385]", 131200},
    {"D = accum",                    "A=f16[%1$d,16384] B=f16[16384,16]^", 131200},
    {"D = accum",                    "A=i8[16,16384] B=i8[16384,%1$d]^ D=i32[16,%1$d]^", 131200},
    {"D = accum",                    "A=i8[%1$d,16385] B=i8[16385,16]^", 131200},
    {"D: i8 = accum + C",            "A=i8[%1$d,128,16] B=i8[16,128]^ C=i8[%1$d,128,128]", 131200},
    {"D: i8 = accum + C",            "A=f16[%1$d,16] B=f16[16,16384]^ C=i8[%1$d,16384]", 131200, EVT_FUSE_NONE},
};
// clang-format on

/* With 16384 elements to a slice, number 131072 is the first past 2^31. */
static int sample_position(int sample, int length) {
    int edge = length > 131072 ? 131072 : length - 4;
    const int positions[SAMPLES] = {0, 1, length / 3, length / 2, edge - 1, edge, length - 2, length - 1};
    return length < SAMPLES ? sample : positions[sample];
}

static int long_axis(const evt_tensor *tensor, int length) {
    for (int axis = 0; axis < tensor->rank; axis++)
        if (tensor->shape[axis] == length)
            return axis;
    return -1;
}

static Tensors sampled_tensors(Scope *scope, Tensors whole, int length) {
    Tensors sampled = {scope_copy(scope, whole.items, (size_t)whole.count, sizeof(evt_tensor)), whole.count};
    for (evt_tensor *tensor = sampled.items; tensor < sampled.items + sampled.count; tensor++) {
        int axis = long_axis(tensor, length);
        if (axis >= 0) {
            tensor->strides[axis] = tensor_count(tensor) / length;
            tensor->shape[axis] = length < SAMPLES ? length : SAMPLES;
        }
    }
    return sampled;
}

/* Uploads an input's samples, or downloads an output's. */
static void transfer_samples(const Mirror *mirror, int i, const evt_tensor *whole, int length) {
    bool is_input = i < mirror->input_count;
    const evt_tensor *sampled = &(is_input ? mirror->given : mirror->result).items[i];
    int axis = long_axis(whole, length), count = axis < 0 ? 1 : (int)sampled->shape[axis];
    size_t bytes = (size_t)(tensor_bytes(sampled).end / count);
    for (int sample = 0; sample < count; sample++) {
        int64_t offset = axis < 0 ? 0 : sample_position(sample, length) * whole->strides[axis];
        char *on_host = (char *)sampled->data + (size_t)sample * bytes;
        char *on_device = (char *)whole->data + offset * type_bits(whole->type) / 8;
        if (is_input)
            mirror->device->upload(mirror->scope, on_device, on_host, bytes);
        else
            mirror->device->download(mirror->scope, on_host, on_device, bytes);
    }
}

static void run_long_case(Row *row, const LongCase *test, int length) {
    const Rig *rig = row->context;
    Scope *scope = row->scope;
    evt_options options = rig->options;
    options.fuse = test->fuse;
    row_label(row, "%s with %s", test->text, scope_printf(scope, test->tensors, length));
    Tensors described = tensors_parse(scope, test->tensors, length);
    evt_plan *plan = plan_for(scope, test->text, described, options);
    Bound bound = plan_bind(scope, plan, described.items, (size_t)described.count);
    Tensors whole = {bound.arguments, bound.dag->arguments.count};
    Mirror sampled = mirror_create(scope, rig->device, plan, sampled_tensors(scope, whole, length));
    mirror_fill(&sampled, VALUES_INTEGERS, 6);
    mirror_upload(&sampled);
    mirror_download(&sampled); // the result starts as what was given
    for (int i = 0; i < whole.count; i++) {
        size_t bytes = (size_t)tensor_bytes(&whole.items[i]).end;
        whole.items[i].data = rig->device->allocate(scope, rig->device, bytes);
        rig->device->fill(scope, whole.items[i].data, i < sampled.input_count ? 0 : 0x55, bytes);
        if (i < sampled.input_count)
            transfer_samples(&sampled, i, &whole.items[i], length);
    }
    Mirror launched = {scope, rig->device, .on_device = whole};
    mirror_add_workspace(&launched, plan); // a borrowed one would stay in the pool
    mirror_launch(&launched, plan, NULL);
    for (int i = sampled.input_count; i < whole.count; i++)
        transfer_samples(&sampled, i, &whole.items[i], length);
    mirror_require_interpreted(&sampled, plan);
}

static void long_row(Row *row) { run_long_case(row, &long_cases[row->number], long_cases[row->number].length); }

GpuTest(tensors_past_32_bit_indices) {
    size_t free_bytes = 0, total_bytes = 0;
    cuda_require(scope, cuda.cuMemGetInfo(&free_bytes, &total_bytes), "ask about memory");
    int threads = (int)(total_bytes / ((size_t)26 << 30)); // leaves room for the other mainloop's test
    if (!threads)
        cr_skip_test("the %s has too little memory", rig->device->name);
    omp_set_num_threads(threads);
    run_rows(COUNT_OF(long_cases), long_row, rig);
}

/* Keeps the sampling itself under test where there is no GPU. */
static void shortened_row(Row *row) { run_long_case(row, &long_cases[3 + 3 * row->number], SIMULATED_LENGTH); }
static void shortened_cases(__attribute__((unused)) Scope *scope, Rig *rig) { run_rows(2, shortened_row, rig); }
Test(sim_wgmma, samples_of_a_long_dimension, .timeout = SIMULATOR_TIMEOUT_S) { rig_run(shortened_cases, false, 90); }
