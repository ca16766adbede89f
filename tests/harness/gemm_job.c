#include "harness/gemm_job.h"

#include "frontend/frontend.h"
#include "ir/convolution.h"

#include <string.h>

static evt_tensor operand(const char *name, evt_type type, int64_t batches, int64_t rows, int64_t columns) {
    evt_tensor tensor = {name, NULL, EVT_DEVICE, type, 3, {batches, rows, columns}};
    if (batches == 0)
        tensor = (evt_tensor){name, NULL, EVT_DEVICE, type, 2, {rows, columns}};
    tensor_make_dense(&tensor);
    return tensor;
}

static GemmJob job_of(Scope *scope, const char *text, evt_type type, const evt_tensor *operands,
                      evt_convolution convolution, const int64_t *sizes) {
    Problem problem = {
        operands,
        2,
        {.size = sizeof(evt_options), .dtype = type == EVT_TF32 ? type : EVT_TYPE_UNSET, .convolution = convolution}};
    const Program *program = frontend_parse(scope, "test", text, strlen(text));
    if (frontend_writes_product(program) && frontend_declares_shape(program, "B"))
        problem = (Problem){operands, 1, problem.options, .sizes = sizes, .size_count = 3};
    Dag *dag = frontend_build(scope, program, &problem);
    return (GemmJob){dag, problem_arguments(scope, &problem, dag), problem.options};
}

GemmJob gemm_job(Scope *scope, const char *text, evt_type type, GemmSize size) {
    evt_tensor operands[] = {operand("A", type_stored(type), size.a_batches, size.m, size.k),
                             operand("B", type_stored(type), size.b_batches, size.k, size.n)};
    operands[1].strides[operands[1].rank - 2] = 1;
    operands[1].strides[operands[1].rank - 1] = size.k;
    return job_of(scope, text, type, operands, (evt_convolution){0}, (int64_t[]){size.m, size.n, size.k});
}

GemmJob conv_job(Scope *scope, const char *text, evt_type type, evt_conv_kind kind, const ConvSize *size) {
    evt_convolution options = size->options;
    options.kind = kind;
    int last = size->rank + 1;
    evt_tensor tensors[CONV_TENSOR_COUNT];
    for (int i = 0; i < CONV_TENSOR_COUNT; i++)
        tensors[i] = (evt_tensor){NULL, NULL, EVT_DEVICE, type_stored(type), last + 1};
    memcpy(tensors[CONV_ACTIVATION].shape, size->input, sizeof size->input);
    memcpy(tensors[CONV_FILTER].shape, size->filter, sizeof size->filter);
    int64_t *result = tensors[CONV_RESULT].shape;
    result[0] = size->input[0];
    result[last] = size->filter[0];
    for (int axis = 0; axis < size->rank; axis++) {
        int64_t reach = (size->filter[axis + 1] - 1) * (options.dilation[axis] ? options.dilation[axis] : 1);
        int64_t padded = size->input[axis + 1] + options.pad_before[axis] + options.pad_after[axis];
        result[axis + 1] = (padded - reach - 1) / (options.stride[axis] ? options.stride[axis] : 1) + 1;
        options.extents[axis] = tensors[conv_tensor_at(kind, CONV_ACCUM)].shape[axis + 1];
    }
    evt_tensor operands[] = {tensors[conv_tensor_at(kind, ARGUMENT_A)], tensors[conv_tensor_at(kind, ARGUMENT_B)]};
    for (int i = 0; i < 2; i++) {
        operands[i].name = i == ARGUMENT_A ? "A" : "B";
        tensor_make_dense(&operands[i]);
    }
    return job_of(scope, text, type, operands, options, NULL);
}

evt_tensor *gemm_job_tensor(const GemmJob *job, const char *name) {
    for (int i = 0; i < job->dag->arguments.count; i++)
        if (strcmp(job->arguments[i].name, name) == 0)
            return &job->arguments[i];
    fail(job->dag->scope, EVT_ERROR_ARGUMENT, "the test's program has no '%s'", name);
}

void gemm_job_allocate(Scope *scope, const GemmJob *job) {
    for (evt_tensor *tensor = job->arguments; tensor < job->arguments + job->dag->arguments.count; tensor++) {
        ByteRange range = tensor_bytes(tensor);
        if (!tensor->data)
            tensor->data = NEW(scope, char, range.end - range.begin) - range.begin;
    }
}

void gemm_job_fill(Scope *scope, const GemmJob *job, Fill fill, uint64_t seed) {
    gemm_job_allocate(scope, job);
    for (int i = 0; i < job->dag->arguments.count; i++)
        if (argument_has_contents(&job->dag->arguments.items[i]))
            fill_argument(scope, job->dag, i, &job->arguments[i], fill, seed);
}

double element_at(const evt_tensor *tensor, int64_t position) {
    return number_load(tensor->type, tensor->data, tensor_offset(tensor, position));
}

void set_element(const evt_tensor *tensor, int64_t position, double value) {
    number_store(tensor->type, tensor->data, tensor_offset(tensor, position), value);
}
