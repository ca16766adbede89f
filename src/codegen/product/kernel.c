/* The product's kernel around its visitor: the mainloop's constants and parameters. */
#include "codegen/product/kernel.h"

#include "codegen/product/narrow.h"
#include "codegen/product/tile_order.h"
#include "codegen/product/view.h"

static bool is_pingpong(const ProductKernel *product) {
    return product->tiling.config.schedule == EVT_SCHEDULE_PINGPONG;
}

/* One copy brings a block's whole share of B, unless boxes must be slabs or parts. */
static int b_box_columns(const ProductKernel *product) {
    const Parts *parts = &product->fusion.parts;
    bool in_slabs = product->operands[ARGUMENT_B].access == ACCESS_MN_MAJOR || (parts->count > 1 && parts->run == 64);
    return in_slabs ? 64 : product->tiling.config.tile[1] / product->tiling.config.cluster;
}

static const char *boolean(bool value) { return value ? "true" : "false"; }

static const char *config_text(Scope *scope, const ProductKernel *product, const Convolution *convolution) {
    static const char *const kinds[] = {
        [EVT_CONV_FPROP] = "fprop", [EVT_CONV_DGRAD] = "dgrad", [EVT_CONV_WGRAD] = "wgrad"};
    static const char *const accesses[] = {"k_major", "mn_major", "elements"};
    static const char *const multiplies[] = {"direct", "split", "scalar"}, *const splits[] = {"none", "serial",
                                                                                              "parallel"};
    const Mainloop *mainloop = &product->mainloop;
    const Tiling *tiling = &product->tiling;
    const Config *config = &tiling->config;
    Access a = product->operands[ARGUMENT_A].access, b = product->operands[ARGUMENT_B].access;
    Text text = {scope};
    text_append(&text, "struct Config {\n");
    text_printf(&text, "    static constexpr Type A = %s, B = %s;\n", cuda_type_name(scope, mainloop->types[0]),
                cuda_type_name(scope, mainloop->types[1]));
    text_printf(&text, "    static constexpr int TILE_M = %d, TILE_N = %d, BLOCKS = %d, STAGES = %d, CLUSTER = %d;\n",
                config->tile[0], config->tile[1], tiling->blocks, config->stages, config->cluster);
    text_printf(&text, "    static constexpr int PARTS = %d, PART_RUN = %d, STAGING_BYTES = %d;\n",
                product->fusion.parts.count, product->fusion.parts.run, tiling->staging_bytes);
    text_printf(&text, "    static constexpr int BORROWED_SLOTS = %d;\n", tiling->borrowed_slots);
    text_printf(&text, "    static constexpr bool ROLLED = %s;\n", boolean(tiling->is_rolled));
    text_printf(&text, "    static constexpr SplitK SPLIT_K = SplitK::%s;\n", splits[config->split_k_mode]);
    if (mainloop->is_hopper) {
        text_printf(&text, "    static constexpr bool PINGPONG = %s, PROMOTE = %s;\n", boolean(is_pingpong(product)),
                    boolean(mainloop->promotes));
        text_printf(&text, "    static constexpr bool A_MN_MAJOR = %s, B_MN_MAJOR = %s;\n",
                    boolean(a == ACCESS_MN_MAJOR), boolean(b == ACCESS_MN_MAJOR));
        text_printf(&text, "    static constexpr int B_BOX = %d, PLANES = %d;\n", b_box_columns(product),
                    mainloop->planes);
    } else if (config->stages) {
        text_printf(&text, "    static constexpr Access A_ACCESS = Access::%s, B_ACCESS = Access::%s;\n", accesses[a],
                    accesses[b]);
        text_printf(&text, "    static constexpr Multiply MULTIPLY = Multiply::%s;\n", multiplies[mainloop->multiply]);
    }
    if (convolution)
        text_printf(&text,
                    "    static constexpr Kind KIND = Kind::%s;\n    static constexpr int RANK = %d;\n    static "
                    "constexpr bool STRIDED = %s;\n",
                    kinds[convolution->kind], convolution->rank, boolean(product_has_residues(convolution)));
    if (mainloop->narrow)
        narrow_write_config(&text, mainloop->narrow);
    text_append(&text, "};\n\n");
    return text_string(&text);
}

/* 1 if the operand differs from batch to batch, else 0. A convolution's operands find their own way. */
static Size is_batched(const Lowering *lowering, const Operand *operand) {
    Size one = lowering_literal(lowering, 1);
    return lowering->dag->convolution ? one : size_minimum(size_plus(operand->matrix.batches, -1), one);
}

static void declare_geometry(Writer *writer, const ProductKernel *product) {
    const Lowering *lowering = writer->lowering;
    const Size members[] = {
        lowering->m,
        product->fusion.column->extent,
        lowering->batches,
        product->slices,
        product->steps,
        lowering->has_product ? product->mainloop.steps : product->steps,
        tile_order_band_height(lowering, product),
        product->fusion.parts.distance,
        is_batched(lowering, &product->operands[ARGUMENT_A]),
        is_batched(lowering, &product->operands[ARGUMENT_B]),
        tile_order_ring_length(lowering, product),
    };
    parameter_begin_struct(writer, "Geometry", "geometry", 4);
    for (int i = 0; i < COUNT_OF(members); i++)
        parameter_member_size(writer, members[i], 4);
}

void emit_product(Lowering *lowering, Module *module, const ProductKernel *product) {
    const Tiling *tiling = &product->tiling;
    Writer *writer = writer_create(lowering, &product->fusion.stores);
    KernelShape shape = {"evt_product",
                         !lowering->has_product       ? "the epilogue alone, since k is 0"
                         : product->fusion.cuts.count ? "the product, and what can be fused"
                                                      : "the product and its epilogue",
                         product_items(lowering, product),
                         tiling->threads,
                         tiling->config.cluster,
                         tiling->shared_bytes};
    if (!size_at_most(shape.blocks, lowering_literal(lowering, 1 << 30)))
        fail(lowering->scope, EVT_ERROR_ARGUMENT, "the problem is too large: it has more than 2^30 tiles and slices");
    shape.may_start_early = tile_order_allows_early_start(lowering, product);
    if (product->mainloop.is_hopper) {
        Size processors = size_symbol(lowering->sizes, SIZE_PROCESSORS, 0, 0, lowering->plan->target.processors);
        Size clusters = size_divide(processors, lowering_literal(lowering, shape.cluster));
        shape.blocks = size_times(size_minimum(shape.blocks, clusters), shape.cluster);
    }
    const int box_rows[] = {tiling->config.tile[0], b_box_columns(product)};
    if (lowering->dag->convolution)
        declare_convolution(writer, &product->mainloop, product->operands, box_rows);
    else if (lowering->has_product)
        declare_matrices(writer, &product->mainloop, product->operands, box_rows);
    declare_geometry(writer, product);
    if (product->arrivals) {
        parameter_begin_struct(writer, "SliceWorkspace", "slices", 8);
        parameter_member_address(writer, product->slice_sums);
        parameter_member_address(writer, product->arrivals);
    }
    emit_visitor(writer, product);
    write_blank_line(writer);
    write_line(writer, "KERNEL(%s, Parameters, %d, 1) { %s<Config, Visitor>(p); }", shape.name, shape.threads,
               product->mainloop.narrow ? "run_narrow_product" : "run_product");
    writer_finish(writer, module, &shape, config_text(lowering->scope, product, lowering->dag->convolution));
}
