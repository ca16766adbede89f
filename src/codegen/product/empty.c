/* The kernel of a product with k = 0, which only visits zeros: kernels/mainloop/empty.cuh. */
#include "codegen/product/tiled.h"

enum { WARPS = 4, BARRIER_BYTES = 128 };
enum { ROOM_FOR_SLOTS = 48 << 10 }; // lets four blocks share a multiprocessor

/* Kernels count rows, columns and tiles in 32 bits. */
static bool suits(const Lowering *lowering) {
    if (lowering->dag->convolution || dag_raggedness(lowering->dag) ||
        size_is(shape_count(lowering->sizes, &lowering->dag->accum->shape), 0))
        return false;
    Size most = lowering_literal(lowering, 1 << 30), side = lowering_literal(lowering, 64);
    Size tiles = size_multiply(size_divide_up(lowering->view.m, side), size_divide_up(lowering->view.n, side));
    return size_at_most(lowering->view.m, most) && size_at_most(lowering->view.n, most) &&
           size_at_most(size_multiply(tiles, lowering->view.batches), most);
}

/* The narrowest that the epilogue allows, with at least two patches for each warp. */
static Tiling narrowest_tiling(const Fusion *fusion) {
    int chunks = __builtin_ctz(fusion->widths), blocks = chunks == fusion->parts.count ? 2 : 1;
    return (Tiling){
        {{64 * blocks, 64 * chunks}, 0, EVT_SCHEDULE_COOPERATIVE, 1, 1}, .blocks = blocks, .threads = 32 * WARPS};
}

static Refusal propose(Lowering *lowering, ProductKernel *product) {
    evt_type sums = lowering->dag->accum->type;
    product->arithmetic = (Arithmetic){{sums, sums}, .steps = lowering_literal(lowering, 0)};
    product->widths = ALL_WIDTHS;
    return (Refusal){suits(lowering) ? NULL : "general kernels serve as well"};
}

static Refusal fit(Lowering *lowering, ProductKernel *product) {
    if (!product->fusion.stores.count && !product->fusion.partials.count)
        return (Refusal){"it would store nothing"};
    product->steps = product->arithmetic.steps;
    product->slices = lowering_literal(lowering, 1);
    product->tiling = narrowest_tiling(&product->fusion);
    tiled_store_partials(lowering, product);
    return (Refusal){0};
}

static Refusal settle(Lowering *lowering, ProductKernel *product) {
    Tiling *tiling = &product->tiling;
    int slot_bytes = product->epilogue.slot_bytes;
    tiling->slots = lowering->plan->target.arch == ARCH_HOPPER && 2 * WARPS * slot_bytes <= ROOM_FOR_SLOTS ? 2 : 1;
    tiling->staging_bytes = tiling->slots * slot_bytes;
    tiling->shared_bytes = WARPS * tiling->staging_bytes + BARRIER_BYTES;
    return (Refusal){0};
}

static void declare(Writer *writer, const ProductKernel *product, Declaration *declaration) {
    tiled_declare_launch(writer->lowering, product, declaration);
    tiled_declare_geometry(writer, product);
}

const Mainloop empty_mainloop = {
    {"mainloop/empty.cuh"}, "run_product", .has_tma = true, NULL, propose, fit, settle, declare};
