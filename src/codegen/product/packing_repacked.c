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
    const Expr *load; // of its source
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
        !trace_index(tracing, tracing->load->index, fields) ||
        (fields > 1 && (number->kind != EXPR_INTEGER || !trace_index(tracing, number->index, 1))))
        return false;
    repacking->after = stream_arrangement(lowering, tracing->packing, stream);
    return arrange(tracing, &repacking->before) && repacking_is_sound(repacking) &&
           covers_operand(tracing, &repacking->before);
}

static void offer_repacking(Lowering *lowering, Tracing *tracing) {
    const Buffer *buffer = tracing->load->buffer;
    Repacking repacking = {lowering->tensors[buffer->argument]};
    if (!strpbrk(buffer->name, ", ") && trace(lowering, tracing, &repacking) &&
        lowering_starts_aligned(lowering, buffer, 16))
        PUSH(lowering->scope, lowering->plan->repackable, repacking);
}

/* The argument from which that node restores its original, if it is the very stream. */
static const Buffer *same_layout(Lowering *lowering, Tracing *tracing, const Node *restored) {
    const Repacking *bound = restored->restores;
    const Buffer *buffer = &lowering->arguments[node_first_source(restored)->argument];
    Repacking wanted = {bound->original};
    if (!trace(lowering, tracing, &wanted) ||
        strcmp(repacking_text(lowering->scope, &wanted), repacking_text(lowering->scope, bound)) != 0 ||
        !size_is(buffer->strides[0], 1) || !lowering_starts_aligned(lowering, buffer, 16))
        return NULL;
    for (int i = 0; i < tracing->read.count; i++)
        size_pin(tracing->read.items[i]);
    plan_note(lowering, scope_printf(lowering->scope, "'%s' is repacked, and read in place", buffer->name));
    return buffer;
}

/* NULL unless `word` is what pulling that node gives. */
static const Expr *load_of_restored(const Lowering *lowering, const Node *node, const Expr *word) {
    const Expr *load = type_is_nibble(node->type) && expr_is_map(word, OP_CAST) ? word->operands[0] : word;
    return word->type == node->type && load->kind == EXPR_LOAD && load->buffer == lowering->residences[node->id].buffer
               ? load
               : NULL;
}

const Buffer *stream_in_place(Lowering *lowering, const OperandPacking *packing, const Stream *stream) {
    const Expr *word = expr_is_map(stream->source, OP_FIELD) ? stream->source->operands[0] : stream->source;
    if (word->kind == EXPR_LOAD && word->buffer->is_fixed)
        offer_repacking(lowering, &(Tracing){packing, stream, word});
    for (int id = 0; id < lowering->dag->nodes.count; id++) {
        const Node *node = lowering->dag->nodes.items[id];
        const Expr *load = node->restores ? load_of_restored(lowering, node, word) : NULL;
        if (load)
            return same_layout(lowering, &(Tracing){packing, stream, load}, node);
    }
    return NULL;
}
