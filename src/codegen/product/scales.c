#include "codegen/product/scales.h"

#include "codegen/emit/value.h"
#include "codegen/product/kernel.h"
#include "codegen/product/matrix_view.h"
#include "codegen/scalar/general.h"
#include "codegen/scalar/quantising.h"
#include "ir/matmul.h"

static const Expr *line_variable(Lowering *lowering, int which) {
    return expr_coordinate(&lowering->exprs, operand_coordinate(which),
                           which == ARGUMENT_A ? lowering->view.m : lowering->view.n);
}

static const Expr *batch_variable(Lowering *lowering) {
    return expr_coordinate(&lowering->exprs, COORDINATE_BATCH, lowering->view.batches);
}

static Tuple scale_element(Lowering *lowering, int which, const Expr *block) {
    Exprs *exprs = &lowering->exprs;
    Matmul matmul = dag_matmul(lowering->dag);
    Matrix layers = matrix_of_copies(lowering, which, 1);
    Shape batches = view_extents(&lowering->view, COORDINATE_BATCH);
    Tuple batch = tuple_unflatten(exprs, index_of(exprs, batch_variable(lowering)), &batches, ALL_AXES);
    const Index *layer = index_zero(exprs);
    for (int i = 0; i < batches.rank; i++)
        layer = index_add(exprs, layer, index_scale(exprs, batch.axes[i], layers.layer_weights[i]));
    Tuple at = matrix_element(lowering, which, layer, index_of(exprs, line_variable(lowering, which)));
    int outer = matmul.outer_axes[which], span = dag_scale_span(lowering->dag, which);
    if (outer >= 0 && span > 1) {
        Size bound = size_times(dag_scale(lowering->dag, which)->shape.extents[outer], span);
        at.axes[outer] = index_divide(exprs, at.axes[outer], bound, lowering_literal(lowering, span)).quotient;
    }
    at.axes[matmul.k_axes[which]] = index_of(exprs, block);
    return at;
}

/* False unless the value is an f32 in memory, perhaps gathered, whose blocks lie at one stride. */
static bool read_in_place(Lowering *lowering, const Expr *value, const Expr *block, ScaleLines *lines) {
    Exprs *exprs = &lowering->exprs;
    *lines = (ScaleLines){.stride = lowering_literal(lowering, 0)};
    if (expr_is_map(value, OP_WHERE) && value->operands[0]->kind == EXPR_EXISTS &&
        !expr_uses(value->operands[0], COORDINATE_STEP) && value->operands[2]->kind == EXPR_CONSTANT &&
        value->type == EVT_F32 && isnan(value->operands[2]->constant.real))
        lines->exists = value->operands[0], value = value->operands[1];
    if (value->kind != EXPR_LOAD || value->type != EVT_F32)
        return false;
    const Index *first = index_constant(exprs, value->index->constant);
    for (const Digit *term = value->index->terms; term < value->index->terms + value->index->count; term++)
        if (!expr_uses(term->variable, COORDINATE_STEP))
            first = index_add(exprs, first, index_from_term(exprs, *term));
        else if (term->variable == block && term->is_top && size_is(term->stride, 1))
            lines->stride = size_add(lines->stride, term->weight);
        else
            return false;
    lines->first = expr_load(exprs, value->buffer, first, value->name);
    return true;
}

static const Buffer *store_as_f32(Lowering *lowering, int which, GeneralKernelList *preparations) {
    const Node *node = dag_scale(lowering->dag, which);
    const char *name = which == ARGUMENT_A ? "scale_a" : "scale_b";
    const Buffer *buffer = lowering_temporary(lowering, name, EVT_F32, shape_count(lowering->sizes, &node->shape));
    GeneralKernel kernel = {
        scope_printf(lowering->scope, "prepares %s: the mainloop reads only f32 at a fixed stride", name)};
    Tuple at = general_kernel_start(lowering, &kernel, buffer, &node->shape);
    const Expr *value = pull_value(&(Puller){lowering, {lowering->scope}}, node, &at, false);
    PUSH(lowering->scope, kernel.stores, lowering_store(lowering, buffer, &node->shape, &at, value));
    PUSH(lowering->scope, *preparations, kernel);
    return buffer;
}

static void find_lines(Lowering *lowering, ProductKernel *product, int which) {
    Exprs *exprs = &lowering->exprs;
    const Node *node = dag_scale(lowering->dag, which);
    ScaleLines *lines = &product->scales[which];
    const Expr *block =
        expr_coordinate(exprs, COORDINATE_STEP, node->shape.extents[dag_matmul(lowering->dag).k_axes[which]]);
    Tuple at = scale_element(lowering, which, block);
    if (!read_in_place(lowering, pull_scale(lowering, which, &at), block, lines)) {
        const Buffer *copy = store_as_f32(lowering, which, &product->before);
        read_in_place(lowering, expr_load(exprs, copy, buffer_offset(exprs, copy, &at, &node->shape), copy->name),
                      block, lines);
    }
    PUSH(lowering->scope, product->in_loop, lines->first);
    if (lines->exists)
        PUSH(lowering->scope, product->in_loop, lines->exists);
}

void scales_find(Lowering *lowering, ProductKernel *product) {
    const Dag *dag = lowering->dag;
    for (int which = 0; which < 2; which++)
        if (dag_scale(dag, which))
            find_lines(lowering, product, which);
    const Parts *parts = &product->fusion.parts;
    int *span = &product->arithmetic.scale_spans[ARGUMENT_B];
    if (*span > 1 && parts->count > 1 && parts->run == BOX_COLUMNS &&
        !size_divides(lowering_literal(lowering, BOX_COLUMNS), parts->distance))
        *span = 1;
}

static int count_in_tile(const Arithmetic *arithmetic, const Config *config, int which) {
    return arithmetic->scale_spans[which] ? config->tile[which] / arithmetic->scale_spans[which] : 0;
}

int scales_bytes(const Arithmetic *arithmetic, const Config *config) {
    int blocks = arithmetic->scale_block && arithmetic->scale_block < arithmetic->step
                     ? arithmetic->step / arithmetic->scale_block
                     : 1;
    return blocks *
           round_up(4 * (count_in_tile(arithmetic, config, ARGUMENT_A) + count_in_tile(arithmetic, config, ARGUMENT_B)),
                    16);
}

void scales_declare_config(const ProductKernel *product, Declaration *declaration) {
    const Arithmetic *arithmetic = &product->arithmetic;
    config_line(declaration, "int SCALE_BLOCK = %d, A_SCALES = %d, B_SCALES = %d, SCALES_MAY_LACK = %d",
                arithmetic->scale_block, count_in_tile(arithmetic, &product->tiling.config, ARGUMENT_A),
                count_in_tile(arithmetic, &product->tiling.config, ARGUMENT_B),
                product->scales[ARGUMENT_A].exists || product->scales[ARGUMENT_B].exists);
}

static void write_finder(Writer *writer, const ScaleLines *lines, int which) {
    const Expr *line = line_variable(writer->lowering, which);
    int mark = values_mark(writer);
    write_line(writer, "DEVICE const char *scales_of_%c(const Parameters &p, Index batch, Index %s) {", "ab"[which],
               value_name(writer, line));
    value_declare(writer, batch_variable(writer->lowering));
    value_declare(writer, line);
    if (lines->exists) {
        write_line(writer, "if (!%s)", emit_value(writer, lines->exists));
        write_line(writer, "    return nullptr;");
    }
    const char *offset = emit_index(writer, lines->first->index);
    write_line(writer, "return %s + 4 * i64(%s);", parameter_address(writer, lines->first->buffer), offset);
    write_line(writer, "}");
    write_blank_line(writer);
    values_forget(writer, mark);
}

void scales_declare(Writer *writer, const ProductKernel *product) {
    const Lowering *lowering = writer->lowering;
    if (!product->arithmetic.scale_block)
        return;
    parameter_begin_struct(writer, "ScaleStrides", "scales", 8);
    for (int which = 0; which < 2; which++) {
        Size stride = product->scales[which].stride;
        PARAMETER_MEMBERS(
            writer, "", 8,
            {which == ARGUMENT_A ? "a" : "b", stride ? size_times(stride, 4) : lowering_literal(lowering, 0)});
    }
    PARAMETER_MEMBERS(writer, "", 4, {"columns", lowering->view.n}, {"depth", lowering->view.k});
    for (int which = 0; which < 2; which++)
        if (product->scales[which].first)
            write_finder(writer, &product->scales[which], which);
}
