/* How a GEMM's kernel is told where its operands are. */
#include "codegen/product/operands.h"

TensorMapRecipe matrix_map(const Lowering *lowering, const Operand *operand, int box_rows) {
    int step = STEP_BYTES * 8 / type_bits(operand->buffer->type);
    const Matrix *matrix = &operand->matrix;
    Size k = matrix->depth;
    bool mn_major = operand->access == ACCESS_MN_MAJOR;
    TensorMapRecipe map = operand_map(lowering, operand, 3);
    map_set_axis(&map, 0, mn_major ? matrix->rows : k, operand->pitch, step);
    map_set_axis(&map, 1, mn_major ? k : matrix->rows, operand->pitch, mn_major ? step : box_rows);
    map_set_axis(&map, 2, matrix->layers, matrix->layer_stride, 1);
    if (dag_raggedness(lowering->dag) == RAGGED_DEPTH && mn_major) { // see matrix_boxes.cuh
        map_set_axis(&map, 1, lowering_literal(lowering, step), operand->pitch, step);
        map_set_axis(&map, 2, k, operand->pitch, 1);
    }
    return map;
}

void declare_matrix(Writer *writer, const Operand *operand, int which) {
    const char *name = which == ARGUMENT_A ? "a" : "b";
    for (const Operand *segment = operand; segment; segment = segment->next) {
        const Matrix *matrix = &segment->matrix;
        parameter_begin_segment(writer, "Operand", name, 8, operand_segments(operand) - operand_segments(segment),
                                operand_segments(operand));
        parameter_member_address_at(writer, "data", segment->buffer, matrix->start);
        PARAMETER_MEMBERS(writer, "", 8, {"layer_stride", matrix->layer_stride}, {"row_stride", matrix->row_stride},
                          {"k_stride", matrix->k_stride});
        PARAMETER_MEMBERS(writer, "", 4, {"rows", matrix->rows}, {"depth", matrix->depth});
    }
}

void declare_gather(Writer *writer, const Gather *gather, const char *name) {
    if (!gather->places)
        return;
    const char *type = scope_printf(writer->scope, "Gather<%s>", cuda_type_name(writer->scope, gather->places->type));
    parameter_begin_struct(writer, type, name, 8);
    parameter_member_address_at(writer, "places", gather->places, gather->start);
    PARAMETER_MEMBERS(writer, "", 8, {"stride", gather->stride}, {"extent", gather->extent});
}

void declare_layers(Writer *writer, const Operand *operands) {
    const ViewDigits *digits = &writer->lowering->view.digits[COORDINATE_BATCH];
    int count = digits->count ? digits->count : 1;
    parameter_begin_struct(writer, scope_printf(writer->scope, "Layers<%d>", count), "layers", 8);
    for (int i = count - 1; i >= 0; i--)
        PARAMETER_MEMBERS(writer, scope_printf(writer->scope, "digits[%d].", count - 1 - i), 8,
                          {"extent", i ? digits->items[i].extent : lowering_literal(writer->lowering, 0)},
                          {"weights[0]", operands[ARGUMENT_A].matrix.layer_weights[i]},
                          {"weights[1]", operands[ARGUMENT_B].matrix.layer_weights[i]});
}
