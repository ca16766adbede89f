/* The kernels that lay out the streams of a packed operand. They are the same whatever the rows and the tile, so a
 * prepared plan keeps one copy for all. */
#include "codegen/product/packing.h"

#include "codegen/scalar/substitute.h"

enum { LAYER, STEP, COLUMN, IN_LINE, WORD }; // the axes of a stream

bool packing_has_tail(const Lowering *lowering) {
    return lowering->sizes->wants_generality ||
           !size_divides(lowering_literal(lowering, PACKED_STEP), lowering->view.k);
}

Size packing_columns(const Lowering *lowering) {
    return size_times(size_divide_up(lowering->view.n, lowering_literal(lowering, PACKED_GRANULE)), PACKED_GRANULE);
}

typedef struct Layout {
    Lowering *lowering;
    const OperandPacking *packing;
    const Expr *element;
    Tuple place;
} Layout;

/* A line has `parts` of `words` elements each. */
static Layout layout_of(Lowering *lowering, const OperandPacking *packing, int parts, int words) {
    Exprs *exprs = &lowering->exprs;
    const Shape shape = {
        WORD + 1,
        {packing->layer->extent, size_divide_up(lowering->view.k, lowering_literal(lowering, PACKED_STEP)),
         packing_columns(lowering), lowering_literal(lowering, parts), lowering_literal(lowering, words)}};
    const Expr *element = expr_coordinate(exprs, COORDINATE_ELEMENT, shape_count(lowering->sizes, &shape));
    return (Layout){lowering, packing, element, tuple_unflatten(exprs, index_of(exprs, element), &shape, ALL_AXES)};
}

static const Index *scaled(const Layout *layout, int axis, int factor) {
    return index_scale(&layout->lowering->exprs, layout->place.axes[axis], lowering_literal(layout->lowering, factor));
}

/* At that k of the element's step. The padding repeats the last column and the last k. */
static const Expr *value_at(const Layout *layout, const Expr *source, const Index *in_step) {
    Lowering *lowering = layout->lowering;
    Exprs *exprs = &lowering->exprs;
    const OperandPacking *packing = layout->packing;
    const Index *column = layout->place.axes[COLUMN],
                *depth = index_add(exprs, scaled(layout, STEP, PACKED_STEP), in_step);
    if (lowering->sizes->wants_generality || !size_equal(packing_columns(lowering), lowering->view.n))
        column = index_of(exprs, expr_of_index(exprs, EXPR_CLAMPED, column, lowering->view.n));
    if (packing_has_tail(lowering))
        depth = index_of(exprs, expr_of_index(exprs, EXPR_CLAMPED, depth, lowering->view.k));
    const Substitute substitutes[] = {{packing->layer, .index = layout->place.axes[LAYER]},
                                      {packing->column, .index = column},
                                      {packing->depth, .index = depth}};
    return expr_substitute(exprs, source, substitutes, COUNT_OF(substitutes));
}

static const Expr *word_of_codes(const Layout *layout, const Expr *source) {
    Exprs *exprs = &layout->lowering->exprs;
    int bits = type_bits(source->type), pairs = 16 / bits;
    const Index *first = index_add(exprs, scaled(layout, IN_LINE, 2), scaled(layout, WORD, 8 * pairs));
    const Expr *word = NULL;
    for (int i = 0; i < 2 * pairs; i++) {
        int pair = i / 2, half = i % 2, shift = bits == 4 ? 16 * half + 4 * pair : 8 * i;
        const Expr *code =
            value_at(layout, source, index_plus(exprs, first, lowering_literal(layout->lowering, 8 * pair + half)));
        if (type_is_float(source->type))
            code = expr_intern(exprs, (Expr){EXPR_BITS, EVT_I32, .operands = {code}});
        code = EXPR_OF(exprs, EVT_I32, OP_AND, code, expr_constant(exprs, EVT_I32, (1 << bits) - 1));
        code = EXPR_OF(exprs, EVT_I32, OP_LEFT_SHIFT, code, expr_constant(exprs, EVT_I32, shift));
        word = word ? EXPR_OF(exprs, EVT_I32, OP_OR, word, code) : code;
    }
    return word;
}

static GeneralKernel lay_out_stream(Lowering *lowering, const OperandPacking *packing, Stream *stream) {
    Exprs *exprs = &lowering->exprs;
    bool is_codes = stream == packing->streams;
    Layout layout = is_codes ? layout_of(lowering, packing, 4, stream->line_bytes / 16)
                             : layout_of(lowering, packing, PACKED_STEP / stream->run, 1);
    const Expr *value = is_codes ? word_of_codes(&layout, stream->source)
                                 : value_at(&layout, stream->source, scaled(&layout, IN_LINE, stream->run));
    const char *name = is_codes ? "codes" : stream->source->name ? stream->source->name : "values";
    const Buffer *buffer = lowering_temporary(lowering, name, value->type, layout.element->extent);
    stream->loaded = expr_intern(
        exprs, (Expr){EXPR_LOAD, stream->source->type, .index = index_zero(exprs), .buffer = buffer, .name = name});
    GeneralKernel kernel = {
        is_codes ? "packs the right operand's codes"
                 : scope_printf(lowering->scope, "packs its %s, one for each %d of k", name, stream->run),
        layout.element};
    PUSH(lowering->scope, kernel.stores, (Store){buffer, index_of(exprs, layout.element), value, .group = 1});
    return kernel;
}

Operand packing_lay_out(Lowering *lowering, OperandPacking *packing, GeneralKernelList *preparations) {
    Substitute substitutes[MOST_STREAMS];
    for (int i = 0; i < packing->count; i++) {
        Stream *stream = &packing->streams[i];
        if (stream->buffer) {
            stream->loaded =
                expr_intern(&lowering->exprs, (Expr){EXPR_LOAD, stream->source->type,
                                                     .index = index_zero(&lowering->exprs), .buffer = stream->buffer});
        } else {
            GeneralKernel kernel = lay_out_stream(lowering, packing, stream);
            PUSH(lowering->scope, *preparations, kernel);
        }
        substitutes[i] = (Substitute){stream->source, stream->loaded};
    }
    packing->decoder = expr_substitute(&lowering->exprs, packing->value, substitutes, packing->count);
    return (Operand){packing->streams->loaded->buffer, ACCESS_K_MAJOR, 16, lowering_literal(lowering, PACKED_STEP),
                     matrix_of_copies(lowering, ARGUMENT_B, 1)};
}
