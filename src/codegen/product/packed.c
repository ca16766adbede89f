#include "codegen/product/packed.h"

#include "codegen/product/decoding.h"
#include "codegen/product/stored_codes.h"
#include "ir/matmul.h"

// clang-format off
const TileShape packed_shapes[] = {
    {128, 256, EVT_SCHEDULE_COOPERATIVE, 1, FOR_PLAIN},
    {128, 128, EVT_SCHEDULE_COOPERATIVE, 1, FOR_PLAIN},
    { 64, 256, EVT_SCHEDULE_COOPERATIVE, 1, FOR_PLAIN},
    { 64, 128, EVT_SCHEDULE_COOPERATIVE, 1, FOR_PLAIN},
    { 32, 256, EVT_SCHEDULE_COOPERATIVE, 1, FOR_PLAIN},
    { 32, 128, EVT_SCHEDULE_COOPERATIVE, 1, FOR_PLAIN},
    { 16, 256, EVT_SCHEDULE_COOPERATIVE, 1, FOR_PLAIN},
    { 16, 128, EVT_SCHEDULE_COOPERATIVE, 1, FOR_PLAIN},
    {0},
};
// clang-format on

enum { PICKING_COST = 9, SWIZZLE_BYTES = 1024 };

typedef struct PackedProduct {
    OperandPacking packing;
    StoredCodes stored;
    Decoding decoding;
} PackedProduct;

static Refusal accept_product(const Lowering *lowering, const ProductKernel *product) {
    const Dag *dag = lowering->dag;
    const Source *source = &lowering->sources[ARGUMENT_B];
    evt_type type = dag->accum->operands[ARGUMENT_B]->type;
    if (dag->convolution || (!source->obstacle && !source->gather))
        return (Refusal){"it takes a GEMM whose right operand the program computes"};
    if (type != EVT_F16 && (type != EVT_BF16 || lowering->plan->target.arch < 80))
        return (Refusal){"it multiplies only f16, and from sm_80 on bf16"};
    if (dag_raggedness(dag) == RAGGED_DEPTH || dag_scale_block(dag))
        return (Refusal){"it takes neither groups along k nor matmul's scales"};
    evt_options others = *lowering->options;
    others.split_k_mode = EVT_SPLIT_AUTO;
    others.tile[0] = others.tile[1] = 0; // a tile's depth tells whose it is, and an export's may have none
    if (!product->is_asked_for && options_describe_tile(&others) && others.tile[2] != PACKED_STEP)
        return (Refusal){"the options describe another mainloop's tile"};
    return (Refusal){0};
}

static const Refusal NO_ROOM = {"none of its tiles fits in shared memory", true};

static bool has_room(Lowering *lowering, const ProductKernel *product, unsigned widths, int slot_bytes) {
    return tile_has_room(&(Tiler){lowering, product->mainloop->tiles, &product->arithmetic}, widths, slot_bytes);
}

Refusal packed_propose(Lowering *lowering, ProductKernel *product, TensorCores cores) {
    Refusal refusal = accept_product(lowering, product);
    if (refusal.reason)
        return refusal;
    PackedProduct *own = product->own = NEW(lowering->scope, PackedProduct, 1);
    const char *obstacle = packing_find(lowering, &own->packing);
    if (obstacle)
        return (Refusal){obstacle, own->packing.count > 0};
    Arithmetic *arithmetic = &product->arithmetic;
    *arithmetic = arithmetic_on(lowering, cores);
    arithmetic->step = PACKED_STEP;
    arithmetic->steps = size_divide_up(lowering->view.k, lowering_literal(lowering, PACKED_STEP));
    for (int i = 0; i < own->packing.count; i++)
        arithmetic->packed_bytes += own->packing.streams[i].line_bytes;
    own->stored = stored_codes_find(lowering, &own->packing);
    arithmetic->has_swizzled_codes = own->stored.layout == CODES_ALONG_K;
    own->packing.streams->buffer = own->stored.buffer;
    product->operands[ARGUMENT_B] = packing_lay_out(lowering, &own->packing, &product->before);
    own->decoding = decoding_plan(lowering, &own->packing, arithmetic->types[ARGUMENT_B]);
    arithmetic->decoding_cost = own->decoding.cost += own->stored.layout == CODES_PACKED ? 0 : PICKING_COST;
    PUSH(lowering->scope, product->in_loop, own->packing.decoder);
    if (!has_room(lowering, product, ALL_WIDTHS, 0))
        return NO_ROOM;
    product->widths = tile_widths(&(Tiler){lowering, product->mainloop->tiles, arithmetic});
    product->part_granule = PACKED_GRANULE;
    return refusal;
}

int packed_shape_tile(const Tiler *tiler, Tiling *tiling) {
    const int *tile = tiling->config.tile;
    tiling->blocks = (tile[0] + 63) / 64;
    return tile[0] * 2 * STEP_BYTES + round_up(tile[1] * tiler->arithmetic->packed_bytes,
                                               tiler->arithmetic->has_swizzled_codes ? SWIZZLE_BYTES : 1);
}

int packed_turning_bytes(const Tiling *tiling) { return 2 * at_most(tiling->config.tile[0], 64) * STEP_BYTES; }

Refusal packed_fit(Lowering *lowering, ProductKernel *product) {
    const Decoding *decoding = &((PackedProduct *)product->own)->decoding;
    OperandRequest request = tiled_request(lowering, product, ARGUMENT_A);
    request.row_granule = lowering_literal(lowering, 1); // so that its lines run along k
    request.by_tma = product->mainloop->has_tma;
    request.may_gather_rows = true;
    Operand *a = &product->operands[ARGUMENT_A];
    *a = matrix_operand(&request);
    if (a->next)
        *a = matrix_copy(&request, &a->matrix, "beside a packed operand, it is not joined as it is loaded");
    if (!has_room(lowering, product, product->fusion.widths, product->epilogue.slot_bytes))
        return NO_ROOM;
    tiled_choose(lowering, product);
    int rows = product->tiling.config.tile[0];
    if (rows < 64 && !dag_raggedness(lowering->dag) && !size_within(lowering->view.m, rows))
        return (Refusal){"a tile of fewer than 64 rows must hold all the rows"};
    plan_note(lowering,
              scope_printf(
                  lowering->scope,
                  "the mainloop decodes the right operand from %s codes, %s, in about %d instructions for 8 elements",
                  type_name(decoding->packing->streams->source->type),
                  decoding->by_id[decoding->packing->decoder->id].rule ? "in pairs" : "one by one", decoding->cost));
    return (Refusal){0};
}

bool packed_is_fixed(const ProductKernel *product) {
    const OperandPacking *packing = &((const PackedProduct *)product->own)->packing;
    bool is_fixed = true;
    for (int i = 0; i < packing->count; i++)
        is_fixed &= packing->streams[i].loaded->buffer->is_fixed;
    return is_fixed;
}

void packed_declare(Writer *writer, const ProductKernel *product, Declaration *declaration) {
    const Lowering *lowering = writer->lowering;
    const PackedProduct *own = product->own;
    Text line_bytes = {writer->scope};
    parameter_begin_struct(writer, scope_printf(writer->scope, "Packed<%d>", own->packing.count), "packed", 8);
    for (int i = 0; i < own->packing.count; i++) {
        const Stream *stream = &own->packing.streams[i];
        parameter_member_address(writer, scope_printf(writer->scope, "streams[%d]", i), stream->loaded->buffer);
        text_printf(&line_bytes, "%s%d", i ? ", " : "", stream->line_bytes);
    }
    PARAMETER_MEMBERS(writer, "", 4, {"columns", packing_columns(lowering)}, {"depth", lowering->view.k});
    config_line(declaration, "int STREAMS = %d, LINE_BYTES[] = {%s}", own->packing.count, text_string(&line_bytes));
    stored_codes_declare(writer, &own->stored, &own->packing, product->mainloop->has_tma, declaration);
    config_line(declaration, "bool HAS_TAIL = %s", boolean_text(packing_has_tail(lowering)));
    tiled_declare_launch(lowering, product, declaration);
    declare_layers(writer, product->operands);
    tiled_declare_sources(writer, product, declaration);
    tiled_declare_geometry(writer, product);
    emit_decoder(writer, &own->decoding);
}
