/* The mainloop that runs any product on any GPU: kernels/mainloop/mma_sync.cuh. */
#include "codegen/product/tiled.h"

// clang-format off
static const TileShape shapes[] = {
    {256, 128, EVT_SCHEDULE_COOPERATIVE, 0.56, FOR_PLAIN},
    {128, 128, EVT_SCHEDULE_COOPERATIVE, 0.46, FOR_BOTH},
    {128, 256, EVT_SCHEDULE_COOPERATIVE, 0.40},
    {128, 192, EVT_SCHEDULE_COOPERATIVE, 0.38},
    {128,  64, EVT_SCHEDULE_COOPERATIVE, 0.40},
    { 64, 256, EVT_SCHEDULE_COOPERATIVE, 0.32},
    { 64, 192, EVT_SCHEDULE_COOPERATIVE, 0.31},
    { 64, 128, EVT_SCHEDULE_COOPERATIVE, 0.32, FOR_BOTH},
    { 64,  64, EVT_SCHEDULE_COOPERATIVE, 0.25, FOR_BOTH},
    {0},
};
// clang-format on

/* It hides its barriers behind a second block, so it leaves room for one if three stages then fit. */
static int fit_tile(const Tiler *tiler, int slot_bytes, Tiling *tiling) {
    Config *config = &tiling->config;
    Target target = tiler->lowering->plan->target;
    int stage_bytes = stage_bytes_of(tiler->arithmetic, config), beside_another = target.shared_bytes / 2 / stage_bytes;
    if (!config->stages)
        config->stages =
            at_most(beside_another >= 3 ? beside_another : target.shared_bytes / stage_bytes, target.arch < 80 ? 2 : 4);
    config->stages = config->stages < 2 ? 2 : config->stages;
    bool has_registers =
        tiler->arithmetic->multiply == MULTIPLY_DIRECT && target.arch >= 80 && !tiler->lowering->dag->convolution;
    tiling->blocks = has_registers && config->tile[0] >= 128 && config->tile[1] <= 128 ? 2 : 1;
    tiling->slots = 1;
    tiling->threads = 2 * config->tile[0] / tiling->blocks;
    int for_stages = config->stages * stage_bytes, for_epilogue = tiling->threads / 32 * slot_bytes + CONTROL_BYTES;
    tiling->shared_bytes = for_stages > for_epilogue ? for_stages : for_epilogue;
    return 0;
}

static const TileRules rules = {"mma.sync",       shapes,           .most_cluster = 1,
                                .registers = 224, .splits_k = true, .fit = fit_tile};

static Refusal propose(Lowering *lowering, ProductKernel *product, bool asked_for) {
    (void)asked_for;
    product->arithmetic = arithmetic_on(lowering, mma_sync_cores);
    product->widths = tile_widths(&(Tiler){lowering, &rules, &product->arithmetic});
    return (Refusal){0};
}

static Refusal fit(Lowering *lowering, ProductKernel *product) {
    bool is_small =
        (lowering->dag->accum->operands[0]->type == EVT_F32 || lowering->plan->target.arch != ARCH_HOPPER) &&
        product_is_small(lowering);
    for (int which = 0; which < 2; which++) {
        OperandRequest request = tiled_request(lowering, product, which);
        request.by_elements = is_small;
        product->operands[which] = operand_find(&request);
    }
    tiled_choose(lowering, product);
    return (Refusal){0};
}

static void declare(Writer *writer, const ProductKernel *product, Declaration *declaration) {
    static const char *const accesses[] = {"k_major", "mn_major", "elements"};
    static const char *const multiplies[] = {"direct", "split", "scalar"};
    const Lowering *lowering = writer->lowering;
    config_line(declaration, "Access A_ACCESS = Access::%s, B_ACCESS = Access::%s",
                accesses[product->operands[ARGUMENT_A].access], accesses[product->operands[ARGUMENT_B].access]);
    config_line(declaration, "Multiply MULTIPLY = Multiply::%s", multiplies[product->arithmetic.multiply]);
    tiled_declare_taps(lowering, declaration);
    tiled_declare_launch(lowering, product, declaration);
    for (int which = 0; which < 2; which++)
        (lowering->dag->convolution ? declare_view : declare_matrix)(writer, &product->operands[which], which);
    if (lowering->dag->convolution)
        declare_convolution(writer, &product->arithmetic, product->operands);
    else
        declare_layers(writer, product->operands);
    tiled_declare_geometry(writer, product);
}

const Mainloop mma_sync_mainloop = {
    {"mainloop/mma_sync.cuh operands/matrix_source.cuh", "mainloop/mma_sync.cuh operands/convolution_source.cuh"},
    "run_product",
    .has_tma = false,
    &rules,
    propose,
    fit,
    tiled_settle,
    declare};
