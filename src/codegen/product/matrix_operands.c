/* A GEMM's operands. */
#include "codegen/product/operands.h"

static int row_axis(const Node *node, int which) { return node->shape.rank - (which == ARGUMENT_A ? 2 : 1); }
static int k_axis(const Node *node, int which) { return node->shape.rank - (which == ARGUMENT_A ? 1 : 2); }

static Operand as_given(const Lowering *lowering, int which) {
    const Node *node = lowering->dag->arguments.items[which].node;
    const Buffer *buffer = &lowering->arguments[which];
    Matrix matrix = {which == ARGUMENT_A ? lowering->view.m : lowering->view.n, lowering_literal(lowering, 1),
                     lowering_literal(lowering, 0), buffer->strides[row_axis(node, which)],
                     buffer->strides[k_axis(node, which)]};
    if (node->shape.rank == 3 && !size_is(node->shape.extents[0], 1) && !size_is(buffer->strides[0], 0)) {
        matrix.batches = node->shape.extents[0];
        matrix.batch_stride = buffer->strides[0];
    }
    return (Operand){buffer, ACCESS_ELEMENTS, .matrix = matrix};
}

/* Whether one axis is contiguous and the other has an aligned pitch. The stride of an axis of one means nothing. */
static bool has_lines(const Lowering *lowering, const Buffer *buffer, Size length, Size step, Size count, Size *pitch) {
    if (!size_is(step, 1) && !size_is(length, 1))
        return false;
    if (is_pitch(lowering, buffer, *pitch))
        return true;
    if (!size_is(count, 1))
        return false;
    *pitch = padded_elements(length, buffer->type, STEP_BYTES);
    return true;
}

/* Sets the operand's access, or says why the mainloop cannot read it. */
static const char *find_access(const OperandRequest *request, Operand *operand) {
    const Lowering *lowering = request->lowering;
    const Buffer *buffer = operand->buffer;
    Matrix *matrix = &operand->matrix;
    const char *conversion = operand_conversion(request);
    if (conversion || request->by_elements)
        return conversion;
    if (!lowering_starts_aligned(lowering, buffer) ||
        (!size_is(matrix->batches, 1) && !is_pitch(lowering, buffer, matrix->batch_stride)))
        return "it does not start on 16 bytes";
    operand->access = ACCESS_K_MAJOR;
    if (has_lines(lowering, buffer, lowering->view.k, matrix->k_stride, matrix->rows, &matrix->row_stride))
        return NULL;
    operand->access = ACCESS_MN_MAJOR;
    if (!has_lines(lowering, buffer, matrix->rows, matrix->row_stride, lowering->view.k, &matrix->k_stride))
        return "it is not stored as contiguous lines that start on 16 bytes";
    return may_be_mn_major(request) ? NULL : "it must be contiguous along k";
}

static Operand prepared(const OperandRequest *request, const Matrix *from, const char *reason) {
    Lowering *lowering = request->lowering;
    Exprs *exprs = &lowering->exprs;
    const Node *node = lowering->dag->accum->operands[request->which];

    evt_type type = request->arithmetic->types[request->which];
    Size one = lowering_literal(lowering, 1);
    // The copy keeps the source's order where it may, so that both its reads and its writes coalesce.
    bool mn_major = !lowering->sizes->wants_generality && size_is(from->row_stride, 1) && !size_is(from->k_stride, 1) &&
                    may_be_mn_major(request);
    Shape lines = {3,
                   {node->shape.rank == 3 ? node->shape.extents[0] : one, mn_major ? lowering->view.k : from->rows,
                    mn_major ? from->rows : lowering->view.k}};
    Size pitch = padded_elements(lines.extents[2], type, STEP_BYTES), plane = size_multiply(pitch, lines.extents[1]);
    Size batch_stride = size_times(plane, request->arithmetic->planes);
    int run = preparation_run(request),
        along = mn_major ? row_axis(node, request->which) : k_axis(node, request->which);
    // In a transposing copy, neighbouring threads take neighbouring lines, so that they read together.
    bool turns = run > 1 && !mn_major && !lowering->sizes->wants_generality && size_is(from->row_stride, 1);
    Shape walked = {3, {lines.extents[0]}};
    walked.extents[1 + turns] = lines.extents[1];
    walked.extents[2 - turns] = size_divide_up(lines.extents[2], lowering_literal(lowering, run));
    const Expr *element = expr_coordinate(exprs, COORDINATE_ELEMENT, shape_count(lowering->sizes, &walked));
    Tuple place = tuple_unflatten(exprs, index_of(exprs, element), &walked, ALL_AXES), at = {{place.axes[0]}};
    const Index *line = place.axes[1 + turns],
                *unit = index_apart(exprs, place.axes[2 - turns], walked.extents[2 - turns]);
    at.axes[row_axis(node, request->which)] = at.axes[k_axis(node, request->which)] = line;
    at.axes[along] = unit;
    const Index *offset = index_add(
        exprs, index_scale(exprs, place.axes[0], batch_stride),
        index_add(exprs, index_scale(exprs, line, pitch), index_scale(exprs, unit, lowering_literal(lowering, run))));
    Preparation preparation = {reason, element, offset, plane};
    preparation_add_run(exprs, &preparation, at, along, run, index_zero(exprs), lines.extents[2]);
    const Buffer *buffer = add_preparation(request, &preparation, size_multiply(plane, lines.extents[0]));

    bool batched = !size_is(lines.extents[0], 1);
    Matrix matrix = {from->rows, batched ? lines.extents[0] : one,
                     batched || request->arithmetic->planes > 1 ? plane : lowering_literal(lowering, 0),
                     mn_major ? one : pitch, mn_major ? pitch : one};
    return (Operand){buffer, mn_major ? ACCESS_MN_MAJOR : ACCESS_K_MAJOR, .matrix = matrix};
}

Operand matrix_operand(const OperandRequest *request) {
    Operand operand = as_given(request->lowering, request->which);
    const char *obstacle = find_access(request, &operand);
    if (obstacle)
        operand = prepared(request, &operand.matrix, obstacle);
    operand.pitch = operand.access == ACCESS_MN_MAJOR ? operand.matrix.k_stride : operand.matrix.row_stride;
    return operand;
}

TensorMapRecipe matrix_map(const Lowering *lowering, const Arithmetic *arithmetic, const Operand *operand,
                           int box_rows) {
    const Matrix *matrix = &operand->matrix;
    Size k = lowering->view.k;
    bool mn_major = operand->access == ACCESS_MN_MAJOR;
    TensorMapRecipe map = operand_map(lowering, operand, 3);
    map_set_axis(&map, 0, mn_major ? matrix->rows : k, operand->pitch, arithmetic->step);
    map_set_axis(&map, 1, mn_major ? k : matrix->rows, operand->pitch, mn_major ? arithmetic->step : box_rows);
    map_set_axis(&map, 2, size_times(matrix->batches, arithmetic->planes), matrix->batch_stride, 1);
    return map;
}

void declare_matrix(Writer *writer, const Operand *operand, int which) {
    const Matrix *matrix = &operand->matrix;
    parameter_begin_struct(writer, "Operand", which == ARGUMENT_A ? "a" : "b", 8);
    parameter_member_address(writer, operand->buffer);
    parameter_member_size(writer, matrix->batch_stride, 8);
    parameter_member_size(writer, matrix->row_stride, 8);
    parameter_member_size(writer, matrix->k_stride, 8);
    parameter_member_size(writer, matrix->rows, 4);
    parameter_member_size(writer, writer->lowering->view.k, 4);
}
