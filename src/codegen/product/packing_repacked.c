/* Streams that only move an input's bits. Prepared, such an input need not be kept beside its stream: it can be it. */
#include "codegen/product/packing.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_MOVES = 4 * EVT_MAX_RANK };

typedef struct Move {
    MatrixDigit digit;
    int64_t weight; // in units of the dense original
} Move;

typedef struct Tracing {
    const OperandPacking *packing;
    const Stream *stream;
    int count;
    Move moves[MOST_MOVES];
    LIST(Size) read; // the sizes whose values were taken
} Tracing;

static int64_t value_of(Tracing *tracing, Size size) {
    PUSH(size->table->scope, tracing->read, size);
    return size->value;
}

/* A slice from 0 leaves a variable that is only a quotient with a wider range. Its divisor goes into `stride`. */
static int axis_of(Tracing *tracing, const Expr *variable, int64_t *stride) {
    while (variable->kind == EXPR_POSITION && variable->index->count == 1) {
        const Digit *term = variable->index->terms;
        if (!term->is_top || value_of(tracing, variable->index->constant) || value_of(tracing, term->weight) != 1)
            return -1;
        *stride *= value_of(tracing, term->stride);
        variable = term->variable;
    }
    const OperandPacking *packing = tracing->packing;
    return variable == packing->layer    ? MATRIX_LAYER
           : variable == packing->column ? MATRIX_COLUMN
           : variable == packing->depth  ? MATRIX_DEPTH
                                         : -1;
}

static bool trace_index(Tracing *tracing, const Index *index, int scale) {
    for (const Digit *term = index->terms; term < index->terms + index->count; term++) {
        int64_t stride = value_of(tracing, term->stride), radix = value_of(tracing, term->radix);
        int axis = axis_of(tracing, term->variable, &stride), run = axis == MATRIX_DEPTH ? tracing->stream->run : 1;
        if (axis < 0 || stride % run || tracing->count == MOST_MOVES)
            return false;
        if (radix > 1)
            tracing->moves[tracing->count++] =
                (Move){{axis, stride / run, radix}, value_of(tracing, term->weight) * scale};
    }
    return !value_of(tracing, index->constant);
}

static int compare_moves(const void *left, const void *right) {
    int64_t a = ((const Move *)left)->weight, b = ((const Move *)right)->weight;
    return (a < b) - (a > b);
}

/* False unless the digits leave no gap in the original. Neighbours are joined, so that there is only one answer. */
static bool arrange(Tracing *tracing, Arrangement *arrangement) {
    qsort(tracing->moves, (size_t)tracing->count, sizeof(Move), compare_moves);
    for (int i = 0; i < tracing->count; i++) {
        const Move *move = &tracing->moves[i];
        MatrixDigit digit = move->digit, *last = i ? &arrangement->digits[arrangement->count - 1] : NULL;
        if (move->weight != (i + 1 < tracing->count ? move[1].weight * move[1].digit.radix : 1))
            return false;
        if (last && last->axis == digit.axis && last->stride == digit.stride * digit.radix)
            *last = (MatrixDigit){digit.axis, digit.stride, digit.radix * last->radix};
        else if (arrangement->count == EVT_MAX_RANK)
            return false;
        else
            arrangement->digits[arrangement->count++] = digit;
    }
    return true;
}

/* Whether every element of the operand has a unit to itself. */
static bool covers_operand(Tracing *tracing, const Arrangement *arrangement) {
    const OperandPacking *packing = tracing->packing;
    return arrangement_extent(arrangement, MATRIX_LAYER) >= value_of(tracing, packing->layer->extent) &&
           arrangement_extent(arrangement, MATRIX_COLUMN) >= value_of(tracing, packing->column->extent) &&
           arrangement_extent(arrangement, MATRIX_DEPTH) * tracing->stream->run >=
               value_of(tracing, packing->depth->extent);
}

static const Expr *load_of(const Stream *stream) {
    const Expr *load = expr_is_map(stream->source, OP_FIELD) ? stream->source->operands[0] : stream->source;
    return load->kind == EXPR_LOAD ? load : NULL;
}

/* Of these, one is rounded and the other saturates. */
static bool keeps_its_bits(evt_type type) { return type != EVT_TF32 && type != EVT_E5M2; }

/* False unless the types leave the very bits in memory that the stream has. */
static bool choose_types(const Stream *stream, bool is_codes, Repacking *repacking) {
    evt_type word = repacking->original.type, own = stream->source->type;
    bool is_split = type_bits(word) > type_bits(own), is_widened = !is_codes && type_is_nibble(own);
    repacking->unit = !is_split ? word : is_widened ? own : type_is_nibble(own) ? EVT_U4 : EVT_U8;
    repacking->is_joined = is_split && is_codes && type_is_nibble(own);
    repacking->type = is_codes && !is_split ? word : type_in_bytes(repacking->unit);
    return keeps_its_bits(word) && keeps_its_bits(own) && type_bits(repacking->unit) == type_bits(own) &&
           (!is_split || type_is_integer(repacking->unit)) && (!is_widened || repacking->unit == own);
}

/* Completes a repacking of which the original is known, if the stream is one. Its load must be from dense memory. */
static bool trace(const Lowering *lowering, Tracing *tracing, Repacking *repacking) {
    const Stream *stream = tracing->stream;
    const Expr *number = stream->source->operands[1]; // of the field
    int fields = type_bits(repacking->original.type) / type_bits(stream->source->type);
    if (!choose_types(stream, stream == tracing->packing->streams, repacking) ||
        !trace_index(tracing, load_of(stream)->index, fields) ||
        (fields > 1 && (number->kind != EXPR_INTEGER || !trace_index(tracing, number->index, 1))))
        return false;
    repacking->after = stream_arrangement(lowering, tracing->packing, stream);
    return arrange(tracing, &repacking->before) && repacking_is_sound(repacking) &&
           covers_operand(tracing, &repacking->before);
}

static void offer_repacking(Lowering *lowering, const OperandPacking *packing, const Stream *stream) {
    const Buffer *buffer = load_of(stream)->buffer;
    Repacking repacking = {lowering->tensors[buffer->argument]};
    if (!strpbrk(buffer->name, ", ") && trace(lowering, &(Tracing){packing, stream}, &repacking) &&
        lowering_starts_aligned(lowering, buffer, 16))
        PUSH(lowering->scope, lowering->plan->repackable, repacking);
}

/* The argument from which that node restores its original, if it is the very stream. */
static const Buffer *same_layout(Lowering *lowering, const OperandPacking *packing, const Stream *stream,
                                 const Node *restored) {
    const Repacking *bound = restored->restores;
    const Buffer *buffer = &lowering->arguments[node_first_source(restored)->argument];
    Tracing tracing = {packing, stream};
    Repacking wanted = {bound->original};
    if (!trace(lowering, &tracing, &wanted) ||
        strcmp(repacking_text(lowering->scope, &wanted), repacking_text(lowering->scope, bound)) != 0 ||
        !size_is(buffer->strides[0], 1) || !lowering_starts_aligned(lowering, buffer, 16))
        return NULL;
    for (int i = 0; i < tracing.read.count; i++)
        size_pin(tracing.read.items[i]);
    plan_note(lowering, scope_printf(lowering->scope, "'%s' is repacked, and read in place", buffer->name));
    return buffer;
}

const Buffer *stream_in_place(Lowering *lowering, const OperandPacking *packing, const Stream *stream) {
    const Expr *load = load_of(stream);
    if (load && load->buffer->is_fixed)
        offer_repacking(lowering, packing, stream);
    for (int id = 0; load && id < lowering->dag->nodes.count; id++)
        if (lowering->dag->nodes.items[id]->restores && lowering->residences[id].buffer == load->buffer)
            return same_layout(lowering, packing, stream, lowering->dag->nodes.items[id]);
    return NULL;
}
