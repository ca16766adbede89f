/* The kernels that lay out the streams of a packed operand. They are the same whatever the rows and the tile, so a
 * prepared plan keeps one copy for all. */
#include "codegen/product/packing.h"

#include "codegen/scalar/substitute.h"

bool packing_has_tail(const Lowering *lowering) {
    return lowering->sizes->wants_generality ||
           !size_divides(lowering_literal(lowering, PACKED_STEP), lowering->view.k);
}

Size packing_columns(const Lowering *lowering) {
    return size_times(size_divide_up(lowering->view.n, lowering_literal(lowering, PACKED_GRANULE)), PACKED_GRANULE);
}

enum { MOST_AXES = 7 };

/* An axis of a stream. One place along it is `stride` places along an axis of the operand. */
typedef struct StreamAxis {
    int axis, stride;
    Size extent;
} StreamAxis;

typedef struct Axes {
    int count, in_word; // the last so many are within a word of codes
    StreamAxis items[MOST_AXES];
} Axes;

/* The layout, outermost first. */
static Axes axes_of(const Lowering *lowering, const OperandPacking *packing, const Stream *stream) {
    // Strides and extents along k: of a line's threads and their words, and then within a word.
    static const int nibbles[][2] = {{2, 4}, {32, 4}, {1, 2}, {8, 4}}, bytes[][2] = {{2, 4}, {16, 8}, {8, 2}, {1, 2}};
    const int runs[][2] = {{stream->run, PACKED_STEP / stream->run}};
    bool is_codes = stream == packing->streams;
    const int(*line)[2] = !is_codes ? runs : type_bits(stream->source->type) == 4 ? nibbles : bytes;
    Axes axes = {
        3,
        is_codes ? 2 : 0,
        {{MATRIX_LAYER, 1, packing->layer->extent},
         {MATRIX_DEPTH, PACKED_STEP, size_divide_up(lowering->view.k, lowering_literal(lowering, PACKED_STEP))},
         {MATRIX_COLUMN, 1, packing_columns(lowering)}}};
    for (int i = 0; i < (is_codes ? COUNT_OF(bytes) : COUNT_OF(runs)); i++)
        axes.items[axes.count++] = (StreamAxis){MATRIX_DEPTH, line[i][0], lowering_literal(lowering, line[i][1])};
    return axes;
}

Arrangement stream_arrangement(const Lowering *lowering, const OperandPacking *packing, const Stream *stream) {
    Axes axes = axes_of(lowering, packing, stream);
    Arrangement arrangement = {0};
    for (const StreamAxis *item = axes.items; item < axes.items + axes.count; item++)
        if (item->extent->value > 1)
            arrangement.digits[arrangement.count++] = (MatrixDigit){
                item->axis, item->stride / (item->axis == MATRIX_DEPTH ? stream->run : 1), item->extent->value};
    return arrangement;
}

/* At that place along each axis. The padding repeats the last column and the last k. */
static const Expr *value_at(Lowering *lowering, const OperandPacking *packing, const Stream *stream, const Axes *axes,
                            const Tuple *place) {
    Exprs *exprs = &lowering->exprs;
    const Index *at[MATRIX_RANK] = {index_zero(exprs), index_zero(exprs), index_zero(exprs)};
    for (int i = 0; i < axes->count; i++) {
        const StreamAxis *item = &axes->items[i];
        at[item->axis] = index_add(exprs, at[item->axis],
                                   index_scale(exprs, place->axes[i], lowering_literal(lowering, item->stride)));
    }
    if (lowering->sizes->wants_generality || !size_equal(packing_columns(lowering), lowering->view.n))
        at[MATRIX_COLUMN] = index_of(exprs, expr_of_index(exprs, EXPR_CLAMPED, at[MATRIX_COLUMN], lowering->view.n));
    if (packing_has_tail(lowering))
        at[MATRIX_DEPTH] = index_of(exprs, expr_of_index(exprs, EXPR_CLAMPED, at[MATRIX_DEPTH], lowering->view.k));
    const Substitute substitutes[] = {{packing->layer, .index = at[MATRIX_LAYER]},
                                      {packing->column, .index = at[MATRIX_COLUMN]},
                                      {packing->depth, .index = at[MATRIX_DEPTH]}};
    return expr_substitute(exprs, stream->source, substitutes, COUNT_OF(substitutes));
}

static const Expr *word_of_codes(Lowering *lowering, const OperandPacking *packing, const Axes *axes, Tuple place) {
    Exprs *exprs = &lowering->exprs;
    evt_type type = packing->streams->source->type;
    int bits = type_bits(type);
    const Expr *word = NULL;
    for (int i = 0; i < 32 / bits; i++) {
        for (int axis = axes->count - 1, rest = i; axis >= axes->count - axes->in_word; axis--) {
            int extent = (int)axes->items[axis].extent->value;
            place.axes[axis] = index_constant(exprs, lowering_literal(lowering, rest % extent));
            rest /= extent;
        }
        const Expr *code = value_at(lowering, packing, packing->streams, axes, &place);
        if (type_is_float(type))
            code = expr_intern(exprs, (Expr){EXPR_BITS, EVT_I32, .operands = {code}});
        code = EXPR_OF(exprs, EVT_I32, OP_AND, code, expr_constant(exprs, EVT_I32, (1 << bits) - 1));
        code = EXPR_OF(exprs, EVT_I32, OP_LEFT_SHIFT, code, expr_constant(exprs, EVT_I32, i * bits));
        word = word ? EXPR_OF(exprs, EVT_I32, OP_OR, word, code) : code;
    }
    return word;
}

static const char *name_of(const OperandPacking *packing, const Stream *stream) {
    return stream == packing->streams ? "codes" : stream->source->name ? stream->source->name : "values";
}

static const Buffer *lay_out_stream(Lowering *lowering, const OperandPacking *packing, const Stream *stream,
                                    GeneralKernelList *preparations) {
    Exprs *exprs = &lowering->exprs;
    Axes axes = axes_of(lowering, packing, stream);
    Shape shape = {axes.count - axes.in_word};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.extents[axis] = axes.items[axis].extent;
    const Expr *element = expr_coordinate(exprs, COORDINATE_ELEMENT, shape_count(lowering->sizes, &shape));
    Tuple place = tuple_unflatten(exprs, index_of(exprs, element), &shape, ALL_AXES);
    const Expr *value = axes.in_word ? word_of_codes(lowering, packing, &axes, place)
                                     : value_at(lowering, packing, stream, &axes, &place);
    const char *name = name_of(packing, stream);
    const Buffer *buffer = lowering_temporary(lowering, name, value->type, element->extent);
    GeneralKernel kernel = {
        axes.in_word ? "packs the right operand's codes"
                     : scope_printf(lowering->scope, "packs its %s, one for each %d of k", name, stream->run),
        element};
    PUSH(lowering->scope, kernel.stores, (Store){buffer, index_of(exprs, element), value, .group = 1});
    PUSH(lowering->scope, *preparations, kernel);
    return buffer;
}

Operand packing_lay_out(Lowering *lowering, OperandPacking *packing, GeneralKernelList *preparations) {
    Substitute substitutes[MOST_STREAMS];
    for (int i = 0; i < packing->count; i++) {
        Stream *stream = &packing->streams[i];
        const Buffer *buffer = stream->buffer ? stream->buffer : stream_in_place(lowering, packing, stream);
        buffer = buffer ? buffer : lay_out_stream(lowering, packing, stream, preparations);
        stream->loaded =
            expr_intern(&lowering->exprs, (Expr){EXPR_LOAD, stream->source->type, .index = index_zero(&lowering->exprs),
                                                 .buffer = buffer, .name = name_of(packing, stream)});
        substitutes[i] = (Substitute){stream->source, stream->loaded};
    }
    lowering->plan->has_streams = true;
    packing->decoder = expr_substitute(&lowering->exprs, packing->value, substitutes, packing->count);
    return (Operand){packing->streams->loaded->buffer, ACCESS_K_MAJOR, 16, lowering_literal(lowering, PACKED_STEP),
                     matrix_of_copies(lowering, ARGUMENT_B, 1)};
}
