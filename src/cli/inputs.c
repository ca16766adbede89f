#include "cli/inputs.h"

#include "cli/values.h"
#include "interp/strides.h"
#include "ir/interleave.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

Input input_from_file(Scope *scope, Report *report, Filed filed, evt_type asked) {
    StoredArray array = filed_read(scope, report, filed, asked);
    return (Input){filed.name, array.label, .path = filed.archive->file.path, .array = array};
}

static bool is_meant_for_file(const char *text) {
    return strstr(text, ".np") || strstr(text, ".safetensors") || strpbrk(text, ":/") || strcmp(text, "-") == 0 ||
           access(text, F_OK) == 0;
}

Input input_read(InputFiles *files, Report *report, Binding binding, evt_type asked) {
    Input input = {binding.name, binding.value};
    input.is_number = read_number(input.text, &input.number.real);
    if (input.is_number) {
        char *end;
        errno = 0;
        int64_t whole = strtoll(input.text, &end, strpbrk(input.text, "xX") ? 16 : 10);
        bool is_negative_zero = whole == 0 && signbit(input.number.real);
        input.written_as = *end || errno || is_negative_zero ? EVT_F32 : EVT_I64;
        input.number = input.written_as == EVT_I64 ? (Number){.whole = whole} : input.number;
        return input;
    }
    if (!is_meant_for_file(input.text))
        fail(files->scope, EVT_ERROR_ARGUMENT,
             "--in %s=%s: that is neither a number, such as 1.5, nor a file that exists", input.name, input.text);
    return input_from_file(files->scope, report, filed_locate(files, binding), asked);
}

evt_tensor input_describe(const Input *input) {
    if (input->is_number)
        return (evt_tensor){input->name, NULL, EVT_HOST,
                            fabs(number_real(input->written_as, input->number)) < 0x1p24 ? EVT_F32 : input->written_as};
    evt_tensor tensor = stored_describe(&input->array, input->name);
    tensor.memory = tensor.rank == 0 ? EVT_HOST : EVT_DEVICE;
    return tensor;
}

void tensor_allocate_host(Scope *scope, evt_tensor *tensor) {
    tensor->data = scope_allocate(scope, (size_t)tensor_bytes(tensor).end, 1);
    tensor->memory = EVT_HOST;
}

static void load_number(Scope *scope, const Input *input, evt_tensor *tensor) {
    const TypeInfo *info = &type_table[tensor->type];
    if (!number_converts(tensor->type, input->written_as, input->number))
        fail(scope, EVT_ERROR_ARGUMENT, "--in %s=%s: '%s' is %s, which holds only %snumbers from %.10g to %.10g",
             input->name, input->text, input->name, info->name, type_is_float(tensor->type) ? "" : "whole ",
             info->lowest, info->highest);
    tensor_allocate_host(scope, tensor);
    number_write(tensor->type, tensor->data, 0, number_convert(tensor->type, input->written_as, input->number));
}

static evt_tensor converted(Scope *scope, const Input *input, evt_type type) {
    evt_tensor stored = stored_describe(&input->array, input->name);
    stored.type = type;
    stored.data = stored_convert(scope, &input->array, type);
    return stored;
}

void input_load(Scope *scope, const Input *input, evt_tensor *tensor) {
    if (input->is_number) {
        load_number(scope, input, tensor);
        return;
    }
    evt_tensor stored = converted(scope, input, tensor->type);
    tensor->data = stored.data;
    tensor->memory = EVT_HOST;
    if (tensor_count(&stored) > 1 && memcmp(stored.strides, tensor->strides, stored.rank * sizeof(int64_t)) != 0) {
        tensor_allocate_host(scope, tensor);
        copy_elements(tensor, &stored);
    }
}

void input_load_packed(Scope *scope, const Input *input, evt_tensor *tensor, Packing packing) {
    evt_tensor plain = converted(scope, input, tensor->type);
    evt_tensor view = tensor_packed_view(scope, &plain, packing, (int)tensor->shape[tensor->rank - 1]);
    tensor_allocate_host(scope, tensor);
    copy_elements(tensor, &view);
}

Extents tensor_extents(const evt_tensor *tensor) {
    Extents extents = {tensor->rank};
    memcpy(extents.values, tensor->shape, sizeof extents.values);
    return extents;
}

void operand_set_layout(evt_tensor *operand, Layout layout) {
    tensor_make_dense(operand);
    int rows = operand->rank - 2;
    if (layout == LAYOUT_COLUMN && rows >= 0) {
        operand->strides[rows] = 1;
        operand->strides[rows + 1] = operand->shape[rows];
    }
}
