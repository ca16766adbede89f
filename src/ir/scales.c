#include "ir/scales.h"

#include "ir/matmul.h"

#include <inttypes.h>

enum { USUAL_BLOCK = 128, WIDE_SCALE_SPAN = 128 };

static const char *const keyword_names[] = {"scale_a", "scale_b"};

/* The operand's, with blocks for its k and spans for its rows or columns. */
static Shape scale_shape(const Node *factor, int operand, int block, int span) {
    Shape shape = factor->shape;
    int k_axis = matmul_k_axis(&shape, operand);
    for (int axis = shape.rank > 1 ? shape.rank - 2 : 0; axis < shape.rank; axis++)
        shape.extents[axis] = size_divide_up(shape.extents[axis],
                                             size_literal(shape.extents[axis]->table, axis == k_axis ? block : span));
    return shape;
}

static bool fits(const Shape *given, const Shape *needed, bool may_broadcast) {
    int exact = may_broadcast && needed->rank > 2 ? 2 : needed->rank;
    bool all = given->rank >= exact && given->rank <= needed->rank;
    for (int back = 1; all && back <= given->rank; back++) {
        Size extent = given->extents[given->rank - back];
        all = size_equal(extent, needed->extents[needed->rank - back]) || (back > exact && size_is(extent, 1));
    }
    return all;
}

static _Noreturn void fail_shape(Scope *scope, const Node *scale, const Node *factor, int operand, int block) {
    Shape fine = scale_shape(factor, operand, block, 1), coarse = scale_shape(factor, operand, block, WIDE_SCALE_SPAN);
    const char *line = operand == ARGUMENT_A ? "row" : "column";
    const char *choice = factor->shape.rank < 2
                             ? ""
                             : scope_printf(scope, ", for a scale in each %s, or %s, for one in every %d %ss", line,
                                            shape_text(scope, &coarse), WIDE_SCALE_SPAN, line);
    fail(scope, EVT_ERROR_SOURCE,
         "%s has the shape %s, but as %s of an operand of the shape %s, in blocks of %d, it needs the shape %s%s",
         node_quoted_name(scope, scale), shape_text(scope, &scale->shape), keyword_names[operand],
         shape_text(scope, &factor->shape), block, shape_text(scope, &fine), choice);
}

static const Node *settle_scale(Dag *dag, Node *product, const ProductKeywords *keywords, int operand) {
    const Node *scale = keywords->scales[operand], *factor = product->operands[operand];
    if (!type_is_float(scale->type))
        fail(dag->scope, EVT_ERROR_SOURCE,
             "%s holds floats, but %s is %s; cast it, or read bytes that are exponents with unpack(x, e8m0)",
             keyword_names[operand], node_quoted_name(dag->scope, scale), type_name(scale->type));
    static const int spans[] = {1, WIDE_SCALE_SPAN};
    for (int i = 0; i < COUNT_OF(spans); i++) {
        Shape needed = scale_shape(factor, operand, product->scaling.block, spans[i]);
        if (fits(&scale->shape, &needed, !keywords->offsets)) {
            product->scaling.spans[operand] = spans[i];
            return (shape_equal(&scale->shape, &needed) ? dag_reshape : dag_broadcast)(dag, scale, &needed);
        }
    }
    fail_shape(dag->scope, scale, factor, operand, product->scaling.block);
}

void product_add_scales(Dag *dag, Node *product, const ProductKeywords *keywords) {
    int64_t block = keywords->block ? size_pin(keywords->block) : USUAL_BLOCK;
    if (block != 16 && block != 32 && block != 64 && block != 128)
        fail(dag->scope, EVT_ERROR_SOURCE,
             "block is 16, 32, 64 or 128, not %" PRId64
             "; for any other, scale the operand, as in cast(B * repeat(scale, 256, dim=0), bf16)",
             block);
    const Node **operands = NEW(dag->scope, const Node *, product->operand_count + 2);
    for (int i = 0; i < product->operand_count; i++)
        operands[i] = product->operands[i];
    product->operands = operands;
    for (int operand = ARGUMENT_A; operand <= ARGUMENT_B; operand++)
        if (keywords->scales[operand]) {
            product->type = EVT_F32;
            product->scaling.block = (int)block;
            operands[product->operand_count++] = settle_scale(dag, product, keywords, operand);
        }
}

const Node *dag_scaled_operand(Dag *dag, int operand) {
    const Node *factor = dag->accum->operands[operand], *scale = dag_scale(dag, operand);
    int rank = factor->shape.rank;
    for (int axis = rank > 1 ? rank - 2 : 0; scale && axis < rank; axis++) {
        int times =
            axis == matmul_k_axis(&factor->shape, operand) ? dag_scale_block(dag) : dag_scale_span(dag, operand);
        if (times > 1)
            scale = dag_slice(dag, dag_repeat(dag, scale, size_literal(dag->sizes, times), axis), axis,
                              size_literal(dag->sizes, 0), factor->shape.extents[axis], 1);
    }
    return scale ? dag_binary(dag, OP_MULTIPLY, factor, scale) : factor;
}
