#include "check/placement.h"

#include "ir/dag.h"
#include "support/tensor.h"
#include "support/text.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { LARGEST_NUMBER = 1 << 30 };

static const char *const order_names[] = {[ORDER_ROW] = "row", [ORDER_COLUMN] = "col", [ORDER_FORTRAN] = "fortran"};

/* Whether the word is `prefix` and then a number from 0 to `limit`. */
static bool read_numbered(const char *word, const char *prefix, int limit, int *number) {
    size_t length = strlen(prefix);
    if (strncasecmp(word, prefix, length) != 0 || !word[length] || word[length + strspn(word + length, "0123456789")])
        return false;
    long long value = strtoll(word + length, NULL, 10);
    *number = value <= limit ? (int)value : 0;
    return value <= limit;
}

static bool read_word(const char *word, Placement *placement) {
    int axis;
    for (Order order = ORDER_ROW; order <= ORDER_FORTRAN; order++)
        if (strcasecmp(word, order_names[order]) == 0) {
            placement->order = order;
            return true;
        }
    if (strcasecmp(word, "shared") == 0)
        placement->is_shared = true;
    else if (strcasecmp(word, "vector") == 0)
        placement->is_vector = true;
    else if (read_numbered(word, "shared", EVT_MAX_RANK - 3, &axis))
        placement->broadcast |= 1U << axis;
    else if (strcasecmp(word, "scalar") == 0)
        placement->is_scalar = true;
    else if (read_numbered(word, "flip", EVT_MAX_RANK - 1, &axis))
        placement->flipped |= 1U << axis;
    else if (read_numbered(word, "zero", EVT_MAX_RANK - 1, &axis))
        placement->zeroed |= 1U << axis;
    else
        return (read_numbered(word, "step", LARGEST_NUMBER, &placement->step) && placement->step > 0) ||
               read_numbered(word, "pad", LARGEST_NUMBER, &placement->pad) ||
               read_numbered(word, "offset", LARGEST_NUMBER, &placement->offset);
    return true;
}

Placement placement_parse(Scope *scope, const char *text) {
    Placement placement = {0};
    for (char *rest = scope_printf(scope, "%s", text); rest;) {
        const char *word = strsep(&rest, ",");
        if (!read_word(word, &placement))
            fail(scope, EVT_ERROR_ARGUMENT,
                 "'%s' does not say how to place a tensor: use row, col, fortran, stepN, padN, offsetN, flipAXIS, "
                 "zeroAXIS, shared, sharedAXIS, vector or scalar, with commas between them",
                 word);
    }
    return placement;
}

const char *placement_text(Scope *scope, const Placement *placement) {
    Text text = {scope};
    if (placement->order)
        text_printf(&text, ",%s", order_names[placement->order]);
    if (placement->step > 1)
        text_printf(&text, ",step%d", placement->step);
    if (placement->pad)
        text_printf(&text, ",pad%d", placement->pad);
    if (placement->offset)
        text_printf(&text, ",offset%d", placement->offset);
    for (int axis = 0; axis < EVT_MAX_RANK; axis++) {
        if (placement->flipped >> axis & 1)
            text_printf(&text, ",flip%d", axis);
        if (placement->zeroed >> axis & 1)
            text_printf(&text, ",zero%d", axis);
        if (placement->broadcast >> axis & 1)
            text_printf(&text, ",shared%d", axis);
    }
    text_append(&text, placement->is_shared ? ",shared" : "");
    text_append(&text, placement->is_vector ? ",vector" : "");
    text_append(&text, placement->is_scalar ? ",scalar" : "");
    return text_string(&text) + (text.length > 0);
}

/* `depth` is 0 for the axis with the smallest stride. */
static int axis_at_depth(Order order, int rank, int depth) {
    if (order == ORDER_FORTRAN)
        return depth;
    return rank - 1 - (order == ORDER_COLUMN && rank >= 2 && depth < 2 ? 1 - depth : depth);
}

void placement_apply(Scope *scope, const Placement *placement, Order usual, evt_tensor *tensor) {
    if ((placement->flipped | placement->zeroed) >> tensor->rank)
        fail(scope, EVT_ERROR_ARGUMENT, "'%s' has the shape %s, so it cannot be placed as %s", tensor->name,
             extents_text(scope, tensor->rank, tensor->shape), placement_text(scope, placement));
    int64_t stride = placement->step > 1 ? placement->step : 1;
    for (int depth = 0; depth < tensor->rank; depth++) {
        int axis = axis_at_depth(placement->order ? placement->order : usual, tensor->rank, depth);
        if (placement->zeroed >> axis & 1) {
            tensor->strides[axis] = 0;
            continue;
        }
        tensor->strides[axis] = placement->flipped >> axis & 1 ? -stride : stride;
        if (__builtin_mul_overflow(stride, tensor->shape[axis], &stride) || stride > TENSOR_MAX_ELEMENTS)
            fail(scope, EVT_ERROR_ARGUMENT, "placed as %s, '%s' would span more than 2^48 elements",
                 placement_text(scope, placement), tensor->name);
        stride += placement->pad;
    }
}

evt_tensor gemm_operand(const GemmSizes *gemm, const Placement *placement, int operand) {
    evt_tensor tensor = {.rank = 1, .shape = {gemm->k}};
    if (placement->is_vector)
        return tensor;
    for (tensor.rank = 0; !placement->is_shared && tensor.rank < gemm->leading_count; tensor.rank++)
        tensor.shape[tensor.rank] = placement->broadcast >> tensor.rank & 1 ? 1 : gemm->leading[tensor.rank];
    tensor.shape[tensor.rank++] = operand == ARGUMENT_A ? gemm->m : gemm->k;
    tensor.shape[tensor.rank++] = operand == ARGUMENT_A ? gemm->k : gemm->n;
    return tensor;
}

const char *gemm_sizes_text(Scope *scope, const GemmSizes *gemm) {
    Text text = {scope};
    for (int axis = 0; axis < gemm->leading_count; axis++)
        text_printf(&text, "%" PRId64 "x", gemm->leading[axis]);
    text_printf(&text, "%" PRId64 "x%" PRId64 "x%" PRId64, gemm->m, gemm->n, gemm->k);
    return text_string(&text);
}

void gemm_sizes_expect(Scope *scope, GemmSizes gemm, Problem *problem) {
    problem->size_count = gemm.leading_count + 3;
    int64_t *sizes = NEW(scope, int64_t, problem->size_count);
    for (int i = 0; i < problem->size_count; i++)
        sizes[(i + gemm.leading_count) % problem->size_count] = *gemm_size(&gemm, i);
    problem->sizes = sizes;
}
