#include "codegen/product/arithmetic.h"

#include "codegen/product/views.h"
#include "ir/matmul.h"

const TensorCores wgmma_cores = {true, true, 32, 25, STEP_BYTES}, mma_sync_cores = {false, false, 16, 24, 16};

/* Coordinates are 32-bit, with room for a ragged tile. */
static void require_addressable(Size size, const char *what) {
    if (!size_at_most(size, size_literal(size->table, INT32_MAX - (1 << 20) + 1)))
        fail(size->table->scope, EVT_ERROR_ARGUMENT, "%s is %lld, and the limit is 2^31 - 2^20", what,
             (long long)size->value);
}

static void require_limits(const Lowering *lowering, const Arithmetic *arithmetic) {
    const Convolution *convolution = lowering->view.convolution;
    require_addressable(lowering->view.batches, convolution ? "the number of groups, times taps or residues," : "l");
    require_addressable(lowering->view.m, convolution ? "the number of the product's rows" : "m");
    require_addressable(lowering->view.n, convolution ? "the number of channels in a group" : "n");
    require_addressable(convolution ? size_times(arithmetic->steps, arithmetic->step) : lowering->view.k,
                        convolution ? "the length of each sum" : "k");
    for (int axis = 0; convolution && axis < convolution->rank; axis++) {
        Size padding = size_add(convolution->pad_before[axis], convolution->pad_after[axis]);
        require_addressable(size_add(size_add(convolution->input[axis], padding), convolution->stride[axis]),
                            "a padded extent plus its stride");
    }
}

/* The type in which the tensor cores, or failing those the f32 units, hold every value of `type`. */
static evt_type multiplied_type(evt_type type, bool has_fp8, int arch) {
    type = type == EVT_E8M0 ? EVT_BF16 : type_in_bytes(type);
    if (type == EVT_BOOL)
        return EVT_U8;
    if (type_is_fp8(type) && !has_fp8)
        return EVT_F16;
    return arch < 80 && (type == EVT_BF16 || type == EVT_TF32) ? EVT_F32 : type;
}

static void count_steps(const Lowering *lowering, TensorCores cores, Arithmetic *arithmetic) {
    const Convolution *convolution = lowering->view.convolution;
    Size depth = arithmetic->channel_pitch = lowering->view.k;
    if (convolution && convolution->kind != EVT_CONV_WGRAD) {
        Size unit = lowering_literal(lowering, arithmetic->step * cores.tap_bytes / STEP_BYTES);
        arithmetic->channel_pitch = size_multiply(size_divide_up(product_channels(convolution), unit), unit);
        depth = size_multiply(product_taps(convolution), arithmetic->channel_pitch);
    }
    arithmetic->steps = size_divide_up(depth, lowering_literal(lowering, arithmetic->step));
}

static ProductModel product_errors(TensorCores cores, const Arithmetic *arithmetic) {
    if (arithmetic->multiply == MULTIPLY_SCALAR)
        return (ProductModel){1, 23, 23};
    bool is_fp8 = type_is_fp8(arithmetic->types[0]);
    return (ProductModel){.step_products = arithmetic->step * cores.depth_bytes / STEP_BYTES,
                          .term_bits = is_fp8 ? 13 : cores.term_bits,
                          .sum_bits = is_fp8 ? 13 : 23,
                          .run_length = arithmetic->promotes ? arithmetic->step : 0,
                          .split_operands = arithmetic->multiply == MULTIPLY_SPLIT};
}

Arithmetic arithmetic_on(const Lowering *lowering, TensorCores cores) {
    const Node *const *operands = lowering->dag->accum->operands;
    int arch = lowering->plan->target.arch;
    Arithmetic arithmetic = {.planes = cores.reads_planes && operands[0]->type == EVT_F32 ? 2 : 1};
    int block = arithmetic.scale_block = dag_scale_block(lowering->dag);
    for (int which = 0; which < 2; which++) {
        evt_type type =
            multiplied_type(operands[which]->type, cores.has_fp8 && (!block || block >= cores.depth_bytes), arch);
        arithmetic.types[which] = block && !type_is_float(type) ? EVT_F16 : type; // whose sums are floats
        arithmetic.scale_spans[which] = dag_scale(lowering->dag, which) != NULL;
    }
    if (dag_scale_span(lowering->dag, ARGUMENT_B) > 1 && lowering->view.digits[COORDINATE_COLUMN].count <= 1)
        arithmetic.scale_spans[ARGUMENT_B] = BOX_COLUMNS;
    if (arithmetic.types[0] == EVT_F32)
        arithmetic.multiply = arch < 80 ? MULTIPLY_SCALAR : MULTIPLY_SPLIT;
    if (arithmetic.planes == 2)
        arithmetic.types[0] = arithmetic.types[1] = EVT_TF32;
    arithmetic.promotes = block || arithmetic.multiply == MULTIPLY_SPLIT || type_is_fp8(arithmetic.types[0]);
    arithmetic.step = STEP_BYTES * 8 / type_bits(arithmetic.types[0]);
    arithmetic.errors = product_errors(cores, &arithmetic);
    count_steps(lowering, cores, &arithmetic);
    require_limits(lowering, &arithmetic);
    return arithmetic;
}

Arithmetic arithmetic_by_scalars(const Lowering *lowering) {
    Arithmetic arithmetic = {.multiply = MULTIPLY_SCALAR, .planes = 1, .step = 1, .steps = lowering->view.k};
    for (int which = 0; which < 2; which++) {
        evt_type type = lowering->dag->accum->operands[which]->type;
        arithmetic.types[which] = type == EVT_E8M0 ? EVT_BF16 : type_in_bytes(type);
    }
    arithmetic.errors = product_errors((TensorCores){0}, &arithmetic);
    require_limits(lowering, &arithmetic);
    return arithmetic;
}
