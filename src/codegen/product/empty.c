#include "codegen/product/empty.h"

enum { WARPS = 4, BARRIER_BYTES = 128, ALL_WIDTHS = 0x1E };
enum { ROOM_FOR_SLOTS = 48 << 10 }; // lets four blocks share a multiprocessor

static bool has_tma(const Lowering *lowering) { return lowering->plan->target.arch == ARCH_HOPPER; }

/* Kernels count rows, columns and tiles in 32 bits. */
static bool suits(const Lowering *lowering) {
    if (lowering->dag->convolution || size_is(shape_count(lowering->sizes, &lowering->dag->accum->shape), 0))
        return false;
    Size most = lowering_literal(lowering, 1 << 30), side = lowering_literal(lowering, 64);
    Size tiles = size_multiply(size_divide_up(lowering->m, side), size_divide_up(lowering->n, side));
    return size_at_most(lowering->m, most) && size_at_most(lowering->n, most) &&
           size_at_most(size_multiply(tiles, lowering->batches), most);
}

/* The narrowest that the epilogue allows, with at least two patches for each warp. */
static Tiling narrowest_tiling(const Fusion *fusion) {
    int chunks = __builtin_ctz(fusion->widths), blocks = chunks == fusion->parts.count ? 2 : 1;
    return (Tiling){
        {{64 * blocks, 64 * chunks}, 0, EVT_SCHEDULE_COOPERATIVE, 1, 1}, .blocks = blocks, .threads = 32 * WARPS};
}

ProductKernel *empty_product_plan(Lowering *lowering) {
    if (!suits(lowering))
        return NULL;
    ProductKernel *product = NEW(lowering->scope, ProductKernel, 1);
    Fusion *fusion = &product->fusion;
    *fusion = fusion_find(lowering, ALL_WIDTHS);
    if (!fusion->stores.count && !fusion->partials.count)
        return NULL;
    evt_type sums = lowering->dag->accum->type;
    product->mainloop = (Mainloop){.types = {sums, sums}};
    product->steps = lowering_literal(lowering, 0);
    product->slices = lowering_literal(lowering, 1);
    for (int which = 0; which < 2; which++)
        product->operands[which].matrix.batches = product->slices;
    product->tiling = narrowest_tiling(fusion);
    const int *tile = product->tiling.config.tile;
    fusion_store_partials(lowering, fusion, tile[0], tile[1] / fusion->parts.count);
    return product;
}

void empty_product_settle(Lowering *lowering, ProductKernel *product) {
    Tiling *tiling = &product->tiling;
    product->epilogue = epilogue_route(lowering, &product->fusion, has_tma(lowering));
    int slot_bytes = product->epilogue.slot_bytes;
    tiling->slots = has_tma(lowering) && 2 * WARPS * slot_bytes <= ROOM_FOR_SLOTS ? 2 : 1;
    tiling->staging_bytes = tiling->slots * slot_bytes;
    tiling->shared_bytes = WARPS * tiling->staging_bytes + BARRIER_BYTES;
}
