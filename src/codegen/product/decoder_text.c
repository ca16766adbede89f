/* Writes the Decoder of kernels/operands/packed.cuh. */
#include "codegen/product/decoding.h"

#include "codegen/emit/value.h"

/* A value is its pair plus its shift, if it has one. */
typedef struct PairText {
    const char *pair, *shift;
} PairText;

typedef struct DecoderWriter {
    Writer *writer;
    const Decoding *decoding;
    const char *type, *code_type;
    PairText *pairs; // by id
} DecoderWriter;

static const Decoded *decoded(const DecoderWriter *out, const Expr *expr) { return &out->decoding->by_id[expr->id]; }

/* What the constructor computes. */
static bool is_member(const DecoderWriter *out, const Expr *expr) {
    return decoded(out, expr)->is_table || (expr->kind == EXPR_LOAD && !decoded(out, expr)->from);
}

static const char *member_name(const DecoderWriter *out, const Expr *expr) {
    return scope_printf(out->writer->scope, "kept_%s", value_name(out->writer, expr));
}

static void write_constructor(const DecoderWriter *out) {
    Writer *writer = out->writer;
    const ExprList *all = &out->decoding->all;
    for (int i = 0; i < all->count; i++)
        if (is_member(out, all->items[i]))
            write_line(writer, "%s %s;", cuda_value_type(all->items[i]->type), member_name(out, all->items[i]));
    write_line(writer, "DEVICE Decoder(const Parameters &p) {");
    int mark = values_mark(writer);
    value_define(writer, out->decoding->packing->streams->loaded,
                 scope_printf(writer->scope, "decode<%s>(lane_index())", out->code_type));
    for (int i = 0; i < all->count; i++)
        if (is_member(out, all->items[i])) {
            const char *value = emit_value(writer, all->items[i]);
            write_line(writer, "%s = %s;", member_name(out, all->items[i]), value);
        }
    values_forget(writer, mark);
    write_line(writer, "}");
}

static const char *run_text(const DecoderWriter *out, const char *function, int stream) {
    Scope *scope = out->writer->scope;
    return scope_printf(scope, "line.%s<%d, %s>(q)", function, stream,
                        cuda_type_name(scope, stream_type(&out->decoding->packing->streams[stream])));
}

/* The stream of runs whose value it is, or 0. */
static int stream_of(const DecoderWriter *out, const Expr *expr) {
    const OperandPacking *packing = out->decoding->packing;
    const Expr *source = expr_is_map(expr, OP_CAST) && expr->type == EVT_F32 ? expr->operands[0] : expr;
    int stream = packing->count - 1;
    while (stream && packing->streams[stream].loaded != source)
        stream--;
    return stream;
}

static const char *pair_text(const DecoderWriter *out, const Expr *expr) {
    Scope *scope = out->writer->scope;
    PairText own = out->pairs[expr->id];
    if (own.pair)
        return own.shift
                   ? scope_printf(scope, "pairs_add<%1$s>(%2$s, pair_of<%1$s>(%3$s))", out->type, own.pair, own.shift)
                   : own.pair;
    if (stream_of(out, expr))
        return run_text(out, "run_pair", stream_of(out, expr));
    return scope_printf(scope, "pair_of<%s>(%s)", out->type, emit_value(out->writer, expr));
}

static PairText write_pair(const DecoderWriter *out, const Expr *expr) {
    Writer *writer = out->writer;
    Scope *scope = writer->scope;
    const Decoded *own = decoded(out, expr);
    if (own->rule == PAIR_SAME)
        return out->pairs[expr->operands[0]->id];
    if (own->rule == PAIR_SHIFTED) {
        PairText first = out->pairs[expr->operands[0]->id];
        return (PairText){first.pair,
                          scope_printf(scope, "%s %c float(%s)", first.shift ? first.shift : "0",
                                       expr->variant == OP_ADD ? '+' : '-', emit_value(writer, expr->operands[1]))};
    }
    const char *name = scope_printf(scope, "pair_%s", value_name(writer, expr));
    if (own->rule == PAIR_CODES) {
        write_line(writer, "const u32 %s = line.pair<%s>(q);", name, out->code_type);
        return (PairText){name, type_is_float(expr->type) || (expr->type == EVT_I8 && out->decoding->type == EVT_BF16)
                                    ? NULL
                                    : scope_printf(scope, "-CODE_BIAS<%s, %s>", out->code_type, out->type)};
    }
    const char *left = pair_text(out, own->arithmetic->operands[0]),
               *right = pair_text(out, own->arithmetic->operands[1]);
    write_line(writer, "const u32 %s = pairs_%s<%s>(%s, %s);", name, op_table[own->arithmetic->variant].name, out->type,
               left, right);
    return (PairText){name};
}

/* Says how one element of the pair gets what is not computed in the usual way. */
static void define_element(const DecoderWriter *out, const Expr *expr) {
    Writer *writer = out->writer;
    Scope *scope = writer->scope;
    const Decoded *own = decoded(out, expr);
    if (own->is_table)
        value_define(writer, expr,
                     scope_printf(scope, "line.look_up<%s>(%s, q, half)", cuda_type_name(scope, expr->type),
                                  member_name(out, expr)));
    else if (own->rule && type_is_float(expr->type))
        value_define(writer, expr, scope_printf(scope, "decode<%s>(%s, half)", out->type, pair_text(out, expr)));
    else if (expr == out->decoding->packing->streams->loaded)
        value_define(writer, expr, scope_printf(scope, "line.code<%s>(q, half)", out->code_type));
}

static void write_decoding(const DecoderWriter *out) {
    Writer *writer = out->writer;
    const OperandPacking *packing = out->decoding->packing;
    const ExprList *all = &out->decoding->all;
    const Expr *root = packing->decoder;
    write_line(writer, "DEVICE u32 pair(const Parameters &p, const PackedLine<Config> &line, int q) const {");
    int mark = values_mark(writer);
    for (int stream = 1; stream < packing->count; stream++)
        value_define(writer, packing->streams[stream].loaded, run_text(out, "run", stream));
    for (int i = 0; i < all->count; i++) {
        const Expr *expr = all->items[i];
        if (is_member(out, expr) && !decoded(out, expr)->is_table)
            value_define(writer, expr, member_name(out, expr));
        if (decoded(out, expr)->rule)
            out->pairs[expr->id] = write_pair(out, expr);
    }
    if (decoded(out, root)->rule) {
        write_line(writer, "return %s;", pair_text(out, root));
    } else {
        for (int i = 0; i < all->count; i++)
            define_element(out, all->items[i]);
        bool rounds = expr_is_map(root, OP_CAST) && !decoded(out, root)->is_table;
        write_line(writer, "const auto element = [&](int half) {");
        write_line(writer, "return %s;", emit_value(writer, rounds ? root->operands[0] : root));
        write_line(writer, "};");
        write_line(writer, "return encode_pair<%s>(element(0), element(1));", out->type);
    }
    values_forget(writer, mark);
    write_line(writer, "}");
}

static const Expr *without_casts(const DecoderWriter *out, const Expr *expr) {
    while (decoded(out, expr)->rule == PAIR_SAME)
        expr = expr->operands[0];
    return expr;
}

/* The Decoder's POWERS. */
static int stream_of_powers(const DecoderWriter *out) {
    const OperandPacking *packing = out->decoding->packing;
    const Decoded *root = decoded(out, without_casts(out, packing->decoder));
    if (root->rule != PAIR_ARITHMETIC || root->arithmetic->variant != OP_MULTIPLY || out->decoding->type != EVT_BF16 ||
        packing->streams->loaded->type != EVT_E2M1)
        return 0;
    for (int i = 0; i < 2; i++) {
        int stream = stream_of(out, root->arithmetic->operands[i]);
        if (stream && stream_type(&packing->streams[stream]) == EVT_E8M0 &&
            without_casts(out, root->arithmetic->operands[!i]) == packing->streams->loaded)
            return stream;
    }
    return 0;
}

void emit_decoder(Writer *writer, const Decoding *decoding) {
    Scope *scope = writer->scope;
    const DecoderWriter out = {writer, decoding, cuda_type_name(scope, decoding->type),
                               cuda_type_name(scope, decoding->packing->streams->loaded->type),
                               NEW(scope, PairText, writer->lowering->exprs.count)};
    write_line(writer, "struct Decoder {");
    write_line(writer, "static constexpr int POWERS = %d;", stream_of_powers(&out));
    write_constructor(&out);
    write_decoding(&out);
    write_line(writer, "};");
    write_blank_line(writer);
    for (int i = 0; i < decoding->all.count; i++) // the visitor may compute some of the same
        value_define(writer, decoding->all.items[i], NULL);
}
