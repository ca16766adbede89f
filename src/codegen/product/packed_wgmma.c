/* Hopper's mainloop for a packed operand: kernels/mainloop/packed_wgmma.cuh. */
#include "codegen/product/packed.h"

#include "codegen/product/tile_model.h"
#include "plan/options.h"

/* It takes all the stages that fit beside one slot for each warp, and then all the slots. */
static int fit_tile(const Tiler *tiler, int slot_bytes, Tiling *tiling) {
    enum { RING_ALIGNMENT = 1024 };
    Config *config = &tiling->config;
    int stage_bytes = packed_shape_tile(tiler, tiling), all_warps = 8 * slot_bytes;
    int fixed_bytes = CONTROL_BYTES + packed_turning_bytes(tiling),
        room = tiler->lowering->plan->target.shared_bytes - fixed_bytes;
    if (!config->stages)
        config->stages = at_most((room - all_warps) / RING_ALIGNMENT * RING_ALIGNMENT / stage_bytes, MOST_STAGES);
    config->stages = config->stages < 2 ? 2 : config->stages;
    tiling->ring_bytes = round_up(config->stages * stage_bytes, RING_ALIGNMENT);
    int slots = slot_bytes ? at_most((room - tiling->ring_bytes) / all_warps, MOST_SLOTS) : 1;
    tiling->slots = slots < 1 ? 1 : slots;
    tiling->threads = 384;
    tiling->shared_bytes = tiling->ring_bytes + tiling->slots * all_warps + fixed_bytes;
    return 0;
}

static const TileRules rules = {"packed",
                                packed_shapes,
                                .most_cluster = 1,
                                .registers = 208,
                                .fewest_steps = 2,
                                .is_persistent = true,
                                .is_side_by_side = true,
                                .prefers_cluster_sums = true,
                                .fit = fit_tile,
                                .estimate = estimate_packed};

static Refusal propose(Lowering *lowering, ProductKernel *product) {
    if (lowering->plan->target.arch != ARCH_HOPPER)
        return (Refusal){"it needs sm_90a"};
    return packed_propose(lowering, product, wgmma_cores);
}

static void declare_maps(Writer *writer, const ProductKernel *product) {
    const Lowering *lowering = writer->lowering;
    const Operand *a = &product->operands[ARGUMENT_A];
    int rows = product->tiling.config.tile[0];
    TensorMapRecipe map = matrix_map(lowering, a, rows);
    parameter_tensor_map(writer, "a", a->buffer, &map);
    map_shorten_last_box(&map, 1, lowering->view.m);
    parameter_tensor_map(writer, "a_edge", a->buffer, &map);
}

static void declare(Writer *writer, const ProductKernel *product, Declaration *declaration) {
    config_line(declaration, "bool LOADS_EARLY = %s",
                boolean_text(packed_is_fixed(product) && !dag_raggedness(writer->lowering->dag)));
    config_line(declaration, "int EXCHANGE_BYTES = 0");
    if (product->operands[ARGUMENT_A].gather.places)
        declare_matrix(writer, &product->operands[ARGUMENT_A], ARGUMENT_A);
    else
        declare_maps(writer, product);
    packed_declare(writer, product, declaration);
}

const Mainloop packed_wgmma_mainloop = {{"mainloop/packed_wgmma.cuh"},
                                        "run_packed_wgmma",
                                        {"Decoder"},
                                        .has_tma = true,
                                        &rules,
                                        propose,
                                        packed_fit,
                                        tiled_settle,
                                        declare};
