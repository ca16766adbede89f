#include "codegen/product/kernel.h"

#include "codegen/emit/visitor.h"
#include "codegen/product/scales.h"

static void route_epilogue(Lowering *lowering, ProductKernel *product) {
    bool has_tma = product->mainloop->has_tma && lowering->plan->target.arch == ARCH_HOPPER;
    product->epilogue = product->stores_sums ? (Epilogue){0} : epilogue_route(lowering, &product->fusion, has_tma);
}

static void fuse_epilogue(Lowering *lowering, ProductKernel *product) {
    product->fusion = fusion_find(
        lowering, (Widths){product->widths, product->least_across, product->most_across, product->part_granule});
    route_epilogue(lowering, product);
}

/* A cluster that nobody asked for must not cost the tile that was. */
static bool lacks_room_to_exchange(Lowering *lowering, const ProductKernel *product) {
    const Tiler tiler = {lowering, product->mainloop->tiles, &product->arithmetic, &product->fusion};
    return product->fusion.exchanged_bytes && lowering->options->cluster_n < 2 &&
           !tile_has_room(&tiler, product->fusion.widths, product->epilogue.slot_bytes);
}

Refusal product_plan(Lowering *lowering, ProductKernel *product) {
    Refusal refusal = product->mainloop->propose(lowering, product);
    if (refusal.reason)
        return refusal;
    fuse_epilogue(lowering, product);
    if (lacks_room_to_exchange(lowering, product)) {
        product->least_across = product->most_across = 0;
        fuse_epilogue(lowering, product);
    }
    return product->mainloop->fit(lowering, product);
}

Refusal product_settle(Lowering *lowering, ProductKernel *product) {
    route_epilogue(lowering, product);
    Refusal refusal = product->mainloop->settle(lowering, product);
    for (int i = 0; i < product->fusion.cuts.count; i++)
        plan_note(lowering, product->fusion.cuts.items[i]);
    if (product->fusion.exchanged_bytes)
        plan_note(lowering, scope_printf(lowering->scope, "rows are reduced across clusters of %d tiles",
                                         config_cluster_n(&product->tiling.config)));
    if (product->fusion.partials.count)
        plan_note(lowering, "reductions that span several tiles are started in each, and finished by a later kernel");
    epilogue_describe(lowering, &product->epilogue);
    return refusal;
}

void config_line(Declaration *declaration, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    text_append(&declaration->config, "    static constexpr ");
    text_vprintf(&declaration->config, format, arguments);
    text_append(&declaration->config, ";\n");
    va_end(arguments);
}

/* What tiles.cuh and the visitor read. */
static void declare_shared_config(const Lowering *lowering, const ProductKernel *product, Declaration *declaration) {
    static const char *const raggeds[] = {"none", "depth", "rows"};
    Scope *scope = lowering->scope;
    static const char *const splits[] = {"none", "serial", "parallel", "cluster"};
    const Tiling *tiling = &product->tiling;
    const Config *config = &tiling->config;
    config_line(declaration, "Type A = %s, B = %s", cuda_type_name(scope, product->arithmetic.types[0]),
                cuda_type_name(scope, product->arithmetic.types[1]));
    config_line(declaration, "int TILE_M = %d, TILE_N = %d, BLOCKS = %d, STAGES = %d", config->tile[0],
                tiling_columns(tiling), tiling->blocks, config->stages);
    config_line(declaration, "int CLUSTER_M = %d, CLUSTER_N = %d", config->cluster, config_cluster_n(config));
    config_line(declaration, "int PARTS = %d, PART_RUN = %d, STAGING_BYTES = %d", product->fusion.parts.count,
                product->fusion.parts.run, tiling->staging_bytes);
    config_line(declaration, "int BORROWED_SLOTS = %d, USED_COLUMNS = %d, FOOTPRINT = %d", tiling->borrowed_slots,
                tiling->used_columns ? tiling->used_columns : PATCH_COLUMNS, tiling->footprint);
    config_line(declaration, "bool ROLLED = %s, INVARIANT = %s", boolean_text(tiling->is_rolled),
                boolean_text(lowering->options->invariant));
    bool may_sum = tiling->sums_in_cluster && product->mainloop->tiles->prefers_cluster_sums; // one kernel serves both
    config_line(declaration, "SplitK SPLIT_K = SplitK::%s",
                splits[may_sum && !config->split_k_mode ? EVT_SPLIT_CLUSTER : config->split_k_mode]);
    scales_declare_config(product, declaration);
    config_line(declaration, "Ragged RAGGED = Ragged::%s", raggeds[dag_raggedness(lowering->dag)]);
}

void emit_product(Lowering *lowering, Module *module, const ProductKernel *product) {
    Scope *scope = lowering->scope;
    const Tiling *tiling = &product->tiling;
    Writer *writer = writer_create(lowering, &product->fusion.stores);
    writer_widen_for(writer, product->in_loop);
    const char *purpose = !lowering->has_product       ? "the epilogue alone, since k is 0"
                          : product->fusion.cuts.count ? "the product, and what can be fused"
                                                       : "the product and its epilogue";
    Declaration declaration = {
        {"evt_product", purpose, NULL, tiling->threads, config_cluster_blocks(&tiling->config), tiling->shared_bytes},
        {scope}};
    declare_shared_config(lowering, product, &declaration);
    product->mainloop->declare(writer, product, &declaration);
    if (product->stores_sums)
        write_line(writer, "struct Visitor;");
    else
        emit_visitor(&(Visitor){writer, scope, &product->fusion, &product->epilogue,
                                tiling_columns(tiling) / product->fusion.parts.count,
                                tiling->slots + tiling->borrowed_slots, tiling->is_rolled});
    write_blank_line(writer);
    const char *policies = product->mainloop->policies[lowering->dag->convolution != NULL];
    const char *walk = !policies ? "" : dag_raggedness(lowering->dag) ? ", RaggedWalk" : ", TileWalk";
    write_line(writer, "KERNEL(%s, Parameters, %d, %d) { %s<Config, Visitor%s%s%s>(p); }", declaration.shape.name,
               tiling->threads, tiling->resident_blocks ? tiling->resident_blocks : 1, product->mainloop->entry, walk,
               policies ? ", " : "", policies ? policies : "");
    writer_finish(writer, module, &declaration.shape,
                  scope_printf(scope, "struct Config {\n%s};\n\n", text_string(&declaration.config)));
}
