/* A GEMM's operands. */
#include "codegen/product/matrix_view.h"
#include "codegen/product/operands.h"
#include "codegen/scalar/pull.h"
#include "ir/matmul.h"

static const char no_one_stride[] = "its leading dimensions become rows, which have no one stride";

/* The digits of a coordinate along which the operand varies. */
typedef struct OwnDigits {
    Shape extents;
    int places[EVT_MAX_RANK], axes[EVT_MAX_RANK]; // among the coordinate's digits, and the operand's axes
} OwnDigits;

static OwnDigits batch_digits(const Lowering *lowering, int which) {
    const ViewDigits *digits = &lowering->view.digits[COORDINATE_BATCH];
    OwnDigits own = {0};
    for (int i = 0; i < digits->count; i++) {
        int axis = varying_axis(lowering, which, digits->items[i].axis), count = own.extents.rank;
        if (axis >= 0) {
            own.extents.extents[own.extents.rank++] = digits->items[i].extent;
            own.places[count] = i, own.axes[count] = axis;
        }
    }
    return own;
}

static Size digit_stride(const Lowering *lowering, int which, const Segment *segment, int digit) {
    Matmul matmul = dag_matmul(lowering->dag);
    int axis = matmul_operand_axis(&matmul, which, lowering->view.digits[operand_coordinate(which)].items[digit].axis);
    return axis < 0 ? lowering_literal(lowering, 0) : segment->strides[axis];
}

static Size row_stride(const Lowering *lowering, int which, const Segment *segment) {
    const ViewDigits *digits = &lowering->view.digits[operand_coordinate(which)];
    Size stride = lowering_literal(lowering, 0), rows = NULL;
    for (int i = digits->count - 1; i >= 0; i--) {
        Size extent = digits->items[i].extent, next = digit_stride(lowering, which, segment, i);
        if (digits->count > 1 && size_is(extent, 1))
            continue;
        if (rows && !size_equal(next, size_multiply(stride, rows)))
            return NULL;
        stride = rows ? stride : next;
        rows = rows ? size_multiply(rows, extent) : extent;
    }
    return stride;
}

static Matrix one_layer(const Lowering *lowering, int which) {
    Size zero = lowering_literal(lowering, 0);
    Matrix matrix = {which == ARGUMENT_A ? lowering->view.m : lowering->view.n, .layers = lowering_literal(lowering, 1),
                     zero, .start = zero, lowering->view.k};
    for (int i = 0; i < EVT_MAX_RANK; i++)
        matrix.layer_weights[i] = zero;
    return matrix;
}

/* Several axes of batches share TMA's one coordinate, which then counts units. */
static void find_layers(const Lowering *lowering, int which, const Segment *segment, int unit, Matrix *matrix) {
    const Buffer *buffer = segment->buffer;
    OwnDigits own = batch_digits(lowering, which);
    if (own.extents.rank == 1) {
        matrix->layers = own.extents.extents[0];
        matrix->layer_stride = segment->strides[own.axes[0]];
        matrix->layer_weights[own.places[0]] = lowering_literal(lowering, 1);
    } else if (own.extents.rank > 1) {
        bool are_pitches = !lowering->sizes->wants_generality;
        for (int i = 0; i < own.extents.rank; i++)
            are_pitches = are_pitches && is_pitch(lowering, buffer, segment->strides[own.axes[i]], unit);
        matrix->layer_stride = lowering_literal(lowering, are_pitches ? 8 * unit / type_bits(buffer->type) : 1);
        matrix->layers = lowering_literal(lowering, are_pitches ? 1 : 2);
        for (int i = 0; i < own.extents.rank; i++) {
            Size weight = size_divide(segment->strides[own.axes[i]], matrix->layer_stride);
            matrix->layer_weights[own.places[i]] = weight;
            if (are_pitches)
                matrix->layers = size_add(matrix->layers, size_multiply(size_plus(own.extents.extents[i], -1), weight));
        }
    }
}

/* The operand's axes that make its rows. */
static unsigned row_axes(const Lowering *lowering, int which) {
    const ViewDigits *digits = &lowering->view.digits[operand_coordinate(which)];
    Matmul matmul = dag_matmul(lowering->dag);
    unsigned axes = 0;
    for (int i = 0; i < digits->count; i++) {
        int axis = matmul_operand_axis(&matmul, which, digits->items[i].axis);
        axes |= axis < 0 ? 0 : 1U << axis;
    }
    return axes;
}

static Join join_of(const Lowering *lowering, int which) {
    const Source *source = &lowering->sources[which];
    return source->count == 1                                               ? JOIN_NONE
           : source->joined_axis == dag_matmul(lowering->dag).k_axes[which] ? JOIN_DEPTH
                                                                            : JOIN_ROWS;
}

bool is_gathered_along_k(const Lowering *lowering, int which) {
    const Source *source = &lowering->sources[which];
    return source->gather && source->gathered_axes == 1U << dag_matmul(lowering->dag).k_axes[which];
}

static Operand segment_as_given(const Lowering *lowering, int which, const Segment *segment, int unit) {
    const Source *source = &lowering->sources[which];
    Operand operand = {segment->buffer, ACCESS_ELEMENTS, unit, .matrix = one_layer(lowering, which),
                       .join = join_of(lowering, which)};
    Matrix *matrix = &operand.matrix;
    matrix->start = segment->start;
    matrix->row_stride = row_stride(lowering, which, segment);
    matrix->k_stride = segment->strides[dag_matmul(lowering->dag).k_axes[which]];
    if (operand.join)
        *(operand.join == JOIN_DEPTH ? &matrix->depth : &matrix->rows) = segment->extent;
    if (source->gather) {
        operand.gather.extent = source->gather->operands[0]->shape.extents[source->gather->axis];
        if (is_gathered_along_k(lowering, which) && size_is(matrix->k_stride, 0))
            matrix->k_stride = source->gathered_stride;
        else
            matrix->row_stride =
                matrix->row_stride && size_is(matrix->row_stride, 0) && !is_gathered_along_k(lowering, which)
                    ? source->gathered_stride
                    : NULL;
    }
    find_layers(lowering, which, segment, unit, matrix);
    return operand;
}

static Operand as_given(const Lowering *lowering, int which, int unit) {
    const Source *source = &lowering->sources[which];
    Operand operand = segment_as_given(lowering, which, &source->segments[source->count - 1], unit);
    for (int i = source->count - 2; i >= 0; i--) {
        Operand *next = scope_copy(lowering->scope, &operand, 1, sizeof operand);
        operand = segment_as_given(lowering, which, &source->segments[i], unit);
        operand.next = next;
    }
    return operand;
}

/* Whether one axis is contiguous and the other has an aligned pitch. The stride of an axis of one means nothing. */
static bool has_lines(const Lowering *lowering, const Operand *operand, Size length, Size step, Size count,
                      Size *pitch) {
    if (!size_is(step, 1) && !size_is(length, 1))
        return false;
    if (is_pitch(lowering, operand->buffer, *pitch, operand->unit))
        return true;
    if (!size_is(count, 1))
        return false;
    *pitch = padded_elements(length, operand->buffer->type, STEP_BYTES);
    return true;
}

/* Such short lines share those of L2, so all the blocks ask the same few for each of them, and wait their turns. */
static bool is_crowded(const OperandRequest *request, const Operand *operand) {
    enum { FEWEST_ELEMENTS = 6 << 20 }; // of the other operand, for a copy to pay
    const Lowering *lowering = request->lowering;
    const Matrix *matrix = &operand->matrix;
    if (!request->by_tma || lowering->sizes->wants_generality || !size_within(matrix->k_stride, STEP_BYTES - 1) ||
        size_is(matrix->k_stride, STEP_BYTES / 2))
        return false;
    Size other = request->which == ARGUMENT_A ? lowering->view.n : lowering->view.m;
    Size readers =
        size_multiply(other, size_is(matrix->layers, 1) ? lowering->view.batches : lowering_literal(lowering, 1));
    Size elements = shape_count(lowering->sizes, &lowering->dag->accum->operands[1 - request->which]->shape);
    return !size_within(readers, FEWEST_CROWDING - 1) &&
           (operand->buffer->is_fixed || !size_within(elements, FEWEST_ELEMENTS));
}

/* A group starts anywhere, so its lines must not run along what is divided. */
static bool is_ragged_along_k(const OperandRequest *request) {
    return dag_raggedness(request->lowering->dag) == RAGGED_DEPTH && !request->clips_groups;
}

/* Sets the operand's access, or says why the mainloop cannot read it in its unit. */
static const char *find_access(const OperandRequest *request, Operand *operand) {
    const Lowering *lowering = request->lowering;
    Matrix *matrix = &operand->matrix;
    if (!matrix->row_stride)
        return no_one_stride;
    if (!lowering_starts_aligned(lowering, operand->buffer, operand->unit) ||
        !lowering_aligned(lowering, operand->buffer, matrix->start, operand->unit) ||
        (!size_is(matrix->layers, 1) && !is_pitch(lowering, operand->buffer, matrix->layer_stride, operand->unit)))
        return scope_printf(lowering->scope, "it does not start on %d bytes", operand->unit);
    if (request->by_tma && !size_within(matrix->layers, INT32_MAX))
        return "its batches lie too far apart";
    Size lines = operand->gather.extent;
    bool by_k = is_gathered_along_k(lowering, request->which);
    operand->access = ACCESS_K_MAJOR;
    if (!is_ragged_along_k(request) && !by_k &&
        has_lines(lowering, operand, matrix->depth, matrix->k_stride, lines ? lines : matrix->rows,
                  &matrix->row_stride))
        return NULL;
    if (lines && !by_k)
        return scope_printf(lowering->scope, "its gathered rows are not contiguous lines that start on %d bytes",
                            operand->unit);
    operand->access = ACCESS_MN_MAJOR;
    if (!has_lines(lowering, operand, matrix->rows, matrix->row_stride, lines ? lines : matrix->depth,
                   &matrix->k_stride))
        return scope_printf(lowering->scope, "it is not stored as contiguous lines that start on %d bytes",
                            operand->unit);
    if (!may_be_mn_major(request))
        return "it must be contiguous along k";
    return !is_ragged_along_k(request) && !by_k && is_crowded(request, operand) ? "so few rows are read faster along k"
                                                                                : NULL;
}

static const char *find_accesses(const OperandRequest *request, Operand *operand) {
    for (Operand *segment = operand; segment; segment = segment->next) {
        const char *obstacle = find_access(request, segment);
        if (obstacle)
            return obstacle;
        bool is_alike = segment->access == operand->access;
        for (int i = 0; is_alike && segment != operand && i < EVT_MAX_RANK; i++)
            is_alike = size_equal(segment->matrix.layer_weights[i], operand->matrix.layer_weights[i]);
        if (!is_alike)
            return "the tensors that it joins are not stored alike";
    }
    return NULL;
}

/* A box of 64 columns must lie within one segment. */
static const char *join_obstacle(const OperandRequest *request) {
    const Lowering *lowering = request->lowering;
    const Source *source = &lowering->sources[request->which];
    if (join_of(lowering, request->which) != JOIN_ROWS)
        return NULL;
    if (request->by_elements)
        return "the tensors that it joins are read element by element";
    if (request->which == ARGUMENT_A || row_axes(lowering, request->which) != 1U << source->joined_axis ||
        lowering->view.digits[COORDINATE_COLUMN].count > 1)
        return "only k, and the right operand's columns, are joined as they are loaded";
    for (int i = 1; i < source->count; i++)
        if (!size_divides(lowering_literal(lowering, 64), size_modulo(source->segments[i].begin, request->row_granule)))
            return "the tensors that it joins do not meet at multiples of 64 columns";
    return NULL;
}

static bool can_gather(const OperandRequest *request, const Operand *operand) {
    const Lowering *lowering = request->lowering;
    bool by_k = is_gathered_along_k(lowering, request->which);
    bool is_offered =
        by_k ? request->may_gather_k && may_be_mn_major(request)
             : request->may_gather_rows && dag_raggedness(lowering->dag) != RAGGED_DEPTH &&
                   !(lowering->sources[request->which].gathered_axes & ~row_axes(lowering, request->which));
    return is_offered && operand->matrix.row_stride &&
           size_within(by_k ? operand->matrix.k_stride : operand->matrix.row_stride, 1 << 28) &&
           size_within(operand->gather.extent, INT32_MAX);
}

static const char *layout_obstacle(const OperandRequest *request, const Operand *operand) {
    const Source *source = &request->lowering->sources[request->which];
    if ((source->gather || source->count > 1) && request->lowering->sizes->wants_generality)
        return "this kernel is to serve any sizes and strides";
    if (request->arithmetic->scale_block && join_of(request->lowering, request->which) == JOIN_DEPTH)
        return "with scales, operands are not joined along k as they are loaded";
    bool is_bound = request->lowering->options->invariant && join_of(request->lowering, request->which) == JOIN_DEPTH;
    for (int i = 1; is_bound && i < source->count; i++) // a copy, which other sizes may need, has the same steps then
        if (!size_divides(lowering_literal(request->lowering, request->arithmetic->step), source->segments[i].begin))
            return "to be invariant, operands are joined as they are loaded only between whole steps of k";
    if (source->count > 1 && dag_raggedness(request->lowering->dag) == RAGGED_DEPTH)
        return "with groups along k, operands are not joined as they are loaded";
    if (source->gather && !can_gather(request, operand))
        return request->reads_often ? "so many tiles read its rows that gathering them once is faster"
                                    : "this mainloop does not gather along that dimension";
    for (; operand; operand = operand->next)
        if (!operand->matrix.row_stride)
            return no_one_stride;
    return join_obstacle(request);
}

const char *matrix_in_place(const OperandRequest *request, Operand *operand) {
    *operand = as_given(request->lowering, request->which, 16);
    const char *obstacle = operand_conversion(request);
    obstacle = obstacle ? obstacle : layout_obstacle(request, operand);
    if (obstacle || request->by_elements || (is_ragged_along_k(request) && !may_be_mn_major(request)))
        return obstacle;
    while ((obstacle = find_accesses(request, operand)) && operand->unit > least_unit(request))
        *operand = as_given(request->lowering, request->which, operand->unit / 2);
    return obstacle;
}

Tuple matrix_element(Lowering *lowering, int which, const Index *matrix, const Index *row) {
    Exprs *exprs = &lowering->exprs;
    Matmul matmul = dag_matmul(lowering->dag);
    OwnDigits batches = batch_digits(lowering, which);
    Shape rows = view_extents(&lowering->view, operand_coordinate(which));
    Tuple at, in_batches = tuple_unflatten(exprs, matrix, &batches.extents, ALL_AXES),
              in_rows = tuple_unflatten(exprs, row, &rows, ALL_AXES);
    for (int axis = 0; axis < EVT_MAX_RANK; axis++)
        at.axes[axis] = index_zero(exprs);
    for (int i = 0; i < batches.extents.rank; i++)
        at.axes[batches.axes[i]] = in_batches.axes[i];
    for (int i = 0; i < rows.rank; i++) {
        int axis = matmul_operand_axis(&matmul, which, lowering->view.digits[operand_coordinate(which)].items[i].axis);
        if (axis >= 0)
            at.axes[axis] = in_rows.axes[i];
    }
    return at;
}

Size matrix_count(const Lowering *lowering, int which) {
    OwnDigits batches = batch_digits(lowering, which);
    return shape_count(lowering->sizes, &batches.extents);
}

Matrix matrix_of_copies(const Lowering *lowering, int which, int planes) {
    OwnDigits batches = batch_digits(lowering, which);
    Matrix matrix = one_layer(lowering, which);
    matrix.layers = lowering_literal(lowering, planes);
    for (int i = batches.extents.rank - 1; i >= 0; i--) {
        matrix.layer_weights[batches.places[i]] = matrix.layers;
        matrix.layers = size_multiply(matrix.layers, batches.extents.extents[i]);
    }
    return matrix;
}

Operand matrix_copy(const OperandRequest *request, const Matrix *from, const char *reason) {
    Lowering *lowering = request->lowering;
    Exprs *exprs = &lowering->exprs;
    Matmul matmul = dag_matmul(lowering->dag);
    int which = request->which, planes = request->arithmetic->planes, run = preparation_run(request);
    Size one = lowering_literal(lowering, 1), matrices = matrix_count(lowering, which);
    const ViewDigits *digits = &lowering->view.digits[operand_coordinate(which)];
    Size row_step = from->row_stride
                        ? from->row_stride
                        : digit_stride(lowering, which, lowering->sources[which].segments, digits->count - 1);
    bool rows_are_adjacent = !lowering->sizes->wants_generality && size_is(row_step, 1);
    Size rows = which == ARGUMENT_A ? lowering->view.m : lowering->view.n;
    // The copy keeps the source's order where it may, so that both its reads and its writes coalesce.
    bool mn_major = is_ragged_along_k(request)
                        ? may_be_mn_major(request)
                        : rows_are_adjacent && !size_is(from->k_stride, 1) && may_be_mn_major(request) &&
                              !size_within(rows, STEP_BYTES / 2 - 1) && matmul.outer_axes[which] >= 0 &&
                              digits->count == 1;
    Size lines = mn_major ? lowering->view.k : rows, length = mn_major ? rows : lowering->view.k;
    Size pitch = padded_elements(length, request->arithmetic->types[which], STEP_BYTES);
    Size plane = size_multiply(pitch, lines);
    // In a transposing copy, neighbouring threads take neighbouring lines, so that they read together. They do so in
    // teams, which write the 64 bytes that memory takes at once.
    bool turns =
        run > 1 && (mn_major ? !lowering->sizes->wants_generality && size_is(from->k_stride, 1) : rows_are_adjacent);
    Size units = size_divide_up(length, lowering_literal(lowering, run)), team = lowering_literal(lowering, 4);
    Shape walked =
        turns ? (Shape){4, {matrices, size_divide_up(units, team), lines, team}} : (Shape){3, {matrices, lines, units}};
    const Expr *element = expr_coordinate(exprs, COORDINATE_ELEMENT, shape_count(lowering->sizes, &walked));
    Tuple place = tuple_unflatten(exprs, index_of(exprs, element), &walked, ALL_AXES);
    const Index *line = place.axes[1 + turns],
                *unit = index_apart(exprs, place.axes[2 - turns], walked.extents[2 - turns]);
    if (turns) // the last may be written again
        unit = index_of(exprs, expr_of_index(exprs, EXPR_CLAMPED,
                                             index_add(exprs, index_scale(exprs, unit, team), place.axes[3]), units));
    Tuple at = matrix_element(lowering, which, place.axes[0], mn_major ? unit : line);
    at.axes[matmul.k_axes[which]] = mn_major ? line : unit;
    const Index *offset = index_add(
        exprs, index_scale(exprs, place.axes[0], size_times(plane, planes)),
        index_add(exprs, index_scale(exprs, line, pitch), index_scale(exprs, unit, lowering_literal(lowering, run))));
    Preparation preparation = {reason, element, offset, plane};
    preparation_add_run(exprs, &preparation, at, (mn_major ? matmul.outer_axes : matmul.k_axes)[which], run,
                        index_zero(exprs), length);
    const Buffer *buffer = add_preparation(request, &preparation, size_multiply(plane, matrices));

    Matrix matrix = matrix_of_copies(lowering, which, planes);
    matrix.row_stride = mn_major ? one : pitch, matrix.k_stride = mn_major ? pitch : one;
    matrix.layer_stride = plane;
    Access along_k = is_ragged_along_k(request) ? ACCESS_ELEMENTS : ACCESS_K_MAJOR;
    return (Operand){buffer, mn_major ? ACCESS_MN_MAJOR : along_k, 16, pitch, matrix};
}

static const Expr *place_of_line(Puller *puller, int which, const Index *line) {
    Lowering *lowering = puller->lowering;
    Exprs *exprs = &lowering->exprs;
    bool by_k = is_gathered_along_k(lowering, which);
    Tuple at = matrix_element(lowering, which, index_zero(exprs), by_k ? index_zero(exprs) : line);
    if (by_k)
        at.axes[dag_matmul(lowering->dag).k_axes[which]] = line;
    const Node *node = lowering->dag->accum->operands[which];
    for (; node_is_view(node); node = node->operands[0])
        at = tuple_behind_view(exprs, node, &at);
    at = tuple_unbroadcast(exprs, &at, &node->shape, &node->operands[1]->shape);
    return pull_value(puller, node->operands[1], &at, false);
}

Gather gather_from(Lowering *lowering, GeneralKernel kernel, const Expr *place, GeneralKernelList *preparations) {
    const Index *own = index_of(&lowering->exprs, kernel.element), *offset = place->index;
    bool is_given = place->kind == EXPR_LOAD && place->buffer->argument != WORKSPACE && type_bits(place->type) >= 32 &&
                    (!offset->count || (offset->count == 1 && offset->terms->variable == kernel.element &&
                                        offset->terms->is_top && size_is(offset->terms->stride, 1)));
    offset = is_given ? offset : own;
    Gather gather = {is_given
                         ? place->buffer
                         : lowering_temporary(lowering, "places", type_widened(place->type), kernel.element->extent),
                     offset->constant, offset->count ? offset->terms->weight : lowering_literal(lowering, 0)};
    if (!is_given) {
        PUSH(lowering->scope, kernel.stores, (Store){gather.places, own, place, .group = 1});
        PUSH(lowering->scope, *preparations, kernel);
    }
    return gather;
}

static void find_places(const OperandRequest *request, Operand *operand) {
    Lowering *lowering = request->lowering;
    const Expr *row =
        expr_coordinate(&lowering->exprs, COORDINATE_ELEMENT,
                        operand->access == ACCESS_MN_MAJOR ? operand->matrix.depth : operand->matrix.rows);
    const Expr *place =
        place_of_line(&(Puller){lowering, {lowering->scope}}, request->which, index_of(&lowering->exprs, row));
    Size extent = operand->gather.extent;
    operand->gather =
        gather_from(lowering, (GeneralKernel){"works out the rows to gather", row}, place, request->preparations);
    operand->gather.extent = extent;
}

Operand matrix_operand(const OperandRequest *request) {
    Operand operand;
    const char *obstacle = matrix_in_place(request, &operand);
    if (obstacle)
        return matrix_copy(request, &operand.matrix, obstacle);
    if (operand.gather.extent)
        find_places(request, &operand);
    for (Operand *segment = &operand; segment; segment = segment->next)
        segment->pitch = segment->access == ACCESS_MN_MAJOR ? segment->matrix.k_stride : segment->matrix.row_stride;
    return operand;
}
