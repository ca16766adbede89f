/* The mainloop for a packed operand on any GPU: kernels/mainloop/packed_sync.cuh. */
#include "codegen/product/packed.h"

#include "codegen/product/tile_model.h"

/* It leaves room for a second block if three stages then fit. */
static int fit_tile(const Tiler *tiler, int slot_bytes, Tiling *tiling) {
    enum { USUAL_STAGES = 4 };
    Config *config = &tiling->config;
    Target target = tiler->lowering->plan->target;
    int stage_bytes = packed_shape_tile(tiler, tiling), beside_another = target.shared_bytes / 2 / stage_bytes;
    if (!config->stages)
        config->stages =
            target.arch < 80
                ? 2
                : at_most(beside_another >= 3 ? beside_another : target.shared_bytes / stage_bytes, USUAL_STAGES);
    config->stages = config->stages < 2 ? 2 : config->stages;
    int for_stages = config->stages * stage_bytes,
        for_epilogue = 8 * slot_bytes + packed_turning_bytes(tiling) + CONTROL_BYTES;
    tiling->slots = 1;
    tiling->threads = 256;
    tiling->shared_bytes = for_stages > for_epilogue ? for_stages : for_epilogue;
    bool has_registers_for_two = tiling->blocks == 1 && config->tile[0] * config->tile[1] <= 32 * 256;
    tiling->residency = has_registers_for_two && target_blocks_that_fit(target, tiling->shared_bytes) > 1 ? 2 : 1;
    tiling->resident_blocks = tiling->residency;
    return 0;
}

static const TileRules rules = {
    "packed.sync",     packed_shapes,           .most_cluster = 1, .registers = 224,
    .fewest_steps = 2, .is_side_by_side = true, .fit = fit_tile,   .estimate = estimate_packed};

static Refusal propose(Lowering *lowering, ProductKernel *product) {
    Refusal refusal = packed_propose(lowering, product, mma_sync_cores);
    refusal.is_notable &= lowering->plan->target.arch != ARCH_HOPPER; // where the row before has said the same
    return refusal;
}

static void declare(Writer *writer, const ProductKernel *product, Declaration *declaration) {
    declare_matrix(writer, &product->operands[ARGUMENT_A], ARGUMENT_A);
    packed_declare(writer, product, declaration);
}

const Mainloop packed_sync_mainloop = {{"mainloop/packed_sync.cuh"},
                                       "run_packed_sync",
                                       {"Decoder"},
                                       .has_tma = false,
                                       &rules,
                                       propose,
                                       packed_fit,
                                       tiled_settle,
                                       declare};
