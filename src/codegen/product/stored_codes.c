#include "codegen/product/stored_codes.h"

#include "codegen/product/kernel.h"

enum { VECTOR_BYTES = 16, WORD_BITS = 32 };

/* The weights of a code's place in memory, which counts codes. */
typedef struct Weights {
    Size layer, column;
    Size depth, in_word; // of k's digits, if it has two
    Size word;           // the radix of the lower one
} Weights;

static bool is_whole(const Digit *term) { return term->is_top && size_is(term->stride, 1); }

static bool read_weights(const OperandPacking *packing, const Index *place, Weights *weights) {
    for (const Digit *term = place->terms; term < place->terms + place->count; term++) {
        Size *weight = NULL;
        if (term->variable == packing->layer || term->variable == packing->column)
            weight = !is_whole(term) ? NULL : term->variable == packing->layer ? &weights->layer : &weights->column;
        else if (term->variable == packing->depth && !term->is_top && size_is(term->stride, 1))
            weight = &weights->in_word, weights->word = term->radix;
        else if (term->variable == packing->depth && term->is_top)
            weight = size_equal(term->stride, weights->word ? weights->word : size_literal(term->stride->table, 1))
                         ? &weights->depth
                         : NULL;
        if (!weight || *weight)
            return false;
        *weight = term->weight;
    }
    return weights->column && weights->depth && (weights->layer || size_is(packing->layer->extent, 1));
}

/* NULL unless the code is some bits of a load. */
static const Index *place_of(Exprs *exprs, const Expr *code, const Buffer **buffer) {
    bool is_field = expr_is_map(code, OP_FIELD);
    const Expr *load = is_field ? code->operands[0] : code, *number = is_field ? code->operands[1] : NULL;
    int fields = type_bits(load->type) / type_bits(code->type);
    if (load->kind != EXPR_LOAD || (number && fields > 1 && number->kind != EXPR_INTEGER))
        return NULL;
    *buffer = load->buffer;
    return number && fields > 1
               ? index_add(exprs, index_scale(exprs, load->index, size_literal(exprs->sizes, fields)), number->index)
               : load->index;
}

StoredCodes stored_codes_find(Lowering *lowering, const OperandPacking *packing) {
    const Expr *code = packing->streams->source;
    const StoredCodes packed = {CODES_PACKED};
    const Buffer *buffer = NULL;
    const Index *place = place_of(&lowering->exprs, code, &buffer);
    Weights weights = {0};
    if (!place || buffer->is_fixed || buffer->argument == WORKSPACE || lowering->sizes->wants_generality ||
        !lowering_starts_aligned(lowering, buffer, VECTOR_BYTES) || !read_weights(packing, place, &weights))
        return packed;
    int bits = type_bits(code->type), in_word = WORD_BITS / bits;
    Size k = lowering->view.k, n = lowering->view.n, vector = lowering_literal(lowering, VECTOR_BYTES * 8 / bits);
    StoredCodes codes = {
        CODES_ALONG_K, buffer, place->constant, weights.layer ? weights.layer : vector, weights.column, k, n};
    if (weights.in_word) {
        if (!size_is(weights.in_word, 1) || !size_is(weights.word, in_word) || !size_is(weights.column, in_word))
            return packed;
        codes.layout = CODES_ACROSS;
        codes.pitch = weights.depth, codes.length = size_times(n, in_word), codes.lines = size_divide(k, weights.word);
    } else if (!size_is(weights.depth, 1)) {
        return packed;
    }
    if (!size_at_most(vector, size_minimum(codes.layer_stride, codes.pitch)) ||
        !size_within(codes.length, INT32_MAX / 2) ||
        !size_within(size_maximum(codes.layer_stride, codes.pitch), (int64_t)1 << 37))
        return packed;
    Size *counted[] = {&codes.start, &codes.layer_stride, &codes.pitch, &codes.length};
    for (int i = 0; i < COUNT_OF(counted); i++) {
        if (!size_divides(vector, *counted[i]))
            return packed;
        *counted[i] = size_divide(*counted[i], lowering_literal(lowering, 8 / bits));
    }
    return codes;
}

/* Its elements are words. */
static TensorMapRecipe map_of(const StoredCodes *codes, const OperandPacking *packing) {
    Size word = size_literal(codes->start->table, WORD_BITS / 8);
    bool along_k = codes->layout == CODES_ALONG_K;
    int line_bytes = packing->streams->line_bytes;
    TensorMapRecipe map = {
        {.offset_step = codes->start->step}, WORD_BITS / 8, .rank = 3, .swizzle_bytes = along_k ? line_bytes : 0};
    map_set_axis(&map, 0, size_divide(codes->length, word), word, along_k ? line_bytes / 4 : BOX_COLUMNS);
    map_set_axis(&map, 1, codes->lines, size_divide(codes->pitch, word), along_k ? BOX_COLUMNS : line_bytes / 4);
    map_set_axis(&map, 2, packing->layer->extent, size_divide(codes->layer_stride, word), 1);
    return map;
}

void stored_codes_declare(Writer *writer, const StoredCodes *codes, const OperandPacking *packing, bool by_tma,
                          Declaration *declaration) {
    static const char *const names[] = {"packed", "along_k", "across"};
    config_line(declaration, "Codes CODES = Codes::%s", names[codes->layout]);
    if (codes->layout == CODES_PACKED)
        return;
    if (by_tma) {
        TensorMapRecipe map = map_of(codes, packing);
        parameter_tensor_map(writer, "codes", codes->buffer, &map);
        return;
    }
    parameter_begin_struct(writer, "CodeMatrix", "codes", 8);
    parameter_member_address_past(writer, "data", codes->buffer, codes->start);
    PARAMETER_MEMBERS(writer, "", 8, {"layer_stride", codes->layer_stride}, {"pitch", codes->pitch});
    PARAMETER_MEMBERS(writer, "", 4, {"length", codes->length}, {"lines", codes->lines});
}
