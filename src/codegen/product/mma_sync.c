/* The mainloop that runs any product on any GPU: kernels/mainloop/mma_sync.cuh. */
#include "codegen/product/mma_sync.h"

#include "codegen/product/scales.h"
#include "codegen/product/tile_model.h"
#include "codegen/product/tiled.h"
#include "codegen/product/views.h"

// clang-format off
static const TileShape shapes[] = {
    {256, 128, EVT_SCHEDULE_COOPERATIVE, .usual = FOR_PLAIN},
    {128, 128, EVT_SCHEDULE_COOPERATIVE, .usual = FOR_BOTH},
    {128, 256, EVT_SCHEDULE_COOPERATIVE},
    {128, 192, EVT_SCHEDULE_COOPERATIVE},
    {128,  64, EVT_SCHEDULE_COOPERATIVE, .usual = FOR_FEW_COLUMNS},
    { 64, 256, EVT_SCHEDULE_COOPERATIVE},
    { 64, 192, EVT_SCHEDULE_COOPERATIVE},
    { 64, 128, EVT_SCHEDULE_COOPERATIVE, .usual = FOR_BOTH},
    { 64,  64, EVT_SCHEDULE_COOPERATIVE, .usual = FOR_BOTH},
    {0},
};
// clang-format on

/* It hides its barriers behind a second block, so it leaves room for one if three stages then fit. */
static int fit_tile(const Tiler *tiler, int slot_bytes, Tiling *tiling) {
    Config *config = &tiling->config;
    Target target = tiler->lowering->plan->target;
    int stage_bytes =
        stage_bytes_of(tiler->arithmetic, config) + round_up(scales_bytes(tiler->arithmetic, config), STEP_BYTES);
    int beside_another = target.shared_bytes / 2 / stage_bytes;
    if (!config->stages && tiler->arithmetic->shallow_steps)
        config->stages =
            at_most(target.shared_bytes / stage_bytes, target.arch < 80 ? 2 : tiler->arithmetic->shallow_steps + 1);
    if (!config->stages)
        config->stages =
            at_most(beside_another >= 3 ? beside_another : target.shared_bytes / stage_bytes, target.arch < 80 ? 2 : 4);
    config->stages = config->stages < 2 ? 2 : config->stages;
    bool has_registers = !tiler->arithmetic->promotes && target.arch >= 80 && !tiler->lowering->dag->convolution &&
                         !arithmetic_holds_loads(tiler->arithmetic);
    tiling->blocks = has_registers && config->tile[0] >= 128 && config->tile[1] <= 128 ? 2 : 1;
    tiling->slots = 1;
    tiling->threads = 2 * config->tile[0] / tiling->blocks;
    int for_stages = config->stages * stage_bytes, for_epilogue = tiling->threads / 32 * slot_bytes + CONTROL_BYTES;
    tiling->shared_bytes = for_stages > for_epilogue ? for_stages : for_epilogue;
    bool has_temporaries = arithmetic_holds_loads(tiler->arithmetic) || tiler->arithmetic->multiply == MULTIPLY_SPLIT;
    int registers = at_most(tiling->blocks * config->tile[1] / 2 + (has_temporaries ? 128 : 88), 256);
    tiling->residency =
        at_most(target_blocks_that_fit(target, tiling->shared_bytes), 65536 / (tiling->threads * registers));
    tiling->residency += !tiling->residency;
    return 0;
}

static const TileRules rules = {"mma.sync",
                                shapes,
                                .most_cluster = 1,
                                .registers = 224,
                                .fewest_steps = 2,
                                .fit = fit_tile,
                                .estimate = estimate_resident};

/* Each 16 bytes that a thread copies must lie within one tap. */
static bool joins_taps(const Lowering *lowering, const Arithmetic *arithmetic) {
    const Convolution *convolution = lowering->dag->convolution;
    Size channels = lowering->view.n;
    return convolution && convolution->kind == EVT_CONV_WGRAD && !lowering->sizes->wants_generality &&
           size_within(channels, 4L * PATCH_COLUMNS) &&
           !size_divides(lowering_literal(lowering, PATCH_COLUMNS), channels) &&
           size_divides(lowering_literal(lowering, arithmetic->step / 8), channels) &&
           size_within(filter_taps(convolution), 1 << 16);
}

static Refusal propose(Lowering *lowering, ProductKernel *product) {
    product->arithmetic = arithmetic_on(lowering, mma_sync_cores);
    if (joins_taps(lowering, &product->arithmetic))
        lowering->view = view_of_filter_gradient(lowering->dag->convolution, COORDINATE_COLUMN);
    product->widths = tile_widths(&(Tiler){lowering, &rules, &product->arithmetic});
    return (Refusal){0};
}

/* In the time that a copy takes to start, and for each element that it moves, this mainloop falls behind the fastest by
 * so many multiplications. */
enum { LAUNCH_PRODUCTS = 70000000, ELEMENT_PRODUCTS = 64, WIDE_LOADS_FACTOR = 3, STORE_TERMS = 32 };

/* Its slower stores count as a further step of k, and a few rows or columns as the 16 that it multiplies at once. */
static Size count_products(const Lowering *lowering) {
    const ProductView *view = &lowering->view;
    Size most = lowering_literal(lowering, INT32_MAX), fewest = lowering_literal(lowering, 16);
    return size_multiply(
        size_minimum(size_multiply(whole_products(lowering), size_maximum(view->m, fewest)), most),
        size_minimum(size_multiply(size_maximum(view->n, fewest), size_plus(view->k, STORE_TERMS)), most));
}

static Size count_elements(const Lowering *lowering, int which) {
    Size elements = shape_count(lowering->sizes, &lowering->dag->accum->operands[which]->shape);
    return size_minimum(elements, lowering_literal(lowering, (int64_t)1 << 40));
}

static Size copy_products(const Lowering *lowering, int which) {
    return size_plus(size_times(count_elements(lowering, which), ELEMENT_PRODUCTS), LAUNCH_PRODUCTS);
}

/* The same for splitting f32 into two planes. That costs more once they outgrow L2, and a short k then has its stores
 * wait for memory on either mainloop. */
static Size splitting_products(const Lowering *lowering, int which) {
    enum { LAUNCH = 130000000, IN_CACHE = 48, FURTHER_PAST_CACHE = 140, CACHED_ELEMENTS = 4 << 20 };
    Size elements = count_elements(lowering, which), one = lowering_literal(lowering, 1);
    Size past = size_maximum(size_plus(elements, -CACHED_ELEMENTS), lowering_literal(lowering, 0));
    Size for_stores = size_times(size_divide(past, size_maximum(lowering->view.k, one)), STORE_TERMS);
    return size_plus(
        size_add(size_times(elements, IN_CACHE), size_times(size_add(past, for_stores), FURTHER_PAST_CACHE)), LAUNCH);
}

/* Loads of 8 bytes are nearly as fast as those of 16. Narrower ones are worth a copy only if that is read many times,
 * and those of 2 bytes wait in registers, which the highest tile lacks. */
static OperandRequest request_of(Lowering *lowering, ProductKernel *product, int which) {
    OperandRequest request = tiled_request(lowering, product, which);
    request.may_gather_rows = true;
    if (lowering->sizes->wants_generality ||
        (source_is_fixed(&lowering->sources[which]) && product->arithmetic.multiply != MULTIPLY_SPLIT))
        return request;
    int bytes = type_bits(product->arithmetic.types[which]) / 8;
    request.spares_copies = size_at_most(count_products(lowering), size_times(copy_products(lowering, which), 2));
    request.least_unit = bytes == 2 && lowering->options->tile[0] < 256 ? 2 : 4;
    if (!request.spares_copies && bytes < 4)
        request.least_unit = 8;
    return request;
}

/* One step on a few waves of small tiles ends before a persistent kernel has started. Under half a step on narrow
 * tiles, TMA spends longer on zeros than the tile takes, however many there are. */
static bool is_brief(const Lowering *lowering, const Arithmetic *arithmetic) {
    return arithmetic->types[0] == lowering->dag->accum->operands[0]->type && size_is(arithmetic->steps, 1) &&
           (size_within(shape_count(lowering->sizes, &lowering->dag->accum->shape), 3 << 20) ||
            (size_within(lowering->view.k, arithmetic->step / 2) && size_within(lowering->view.n, PATCH_COLUMNS)));
}

/* TMA reads each of B's short lines as if it were 64 wide, and every block waits for the same few lines of L2. */
static bool has_thin_lines(const Lowering *lowering, const ProductKernel *other) {
    const Operand *b = &other->operands[ARGUMENT_B];
    const Convolution *convolution = lowering->dag->convolution;
    return b->access == ACCESS_MN_MAJOR && (!convolution || convolution->kind == EVT_CONV_DGRAD) &&
           size_within(convolution ? b->view.outer : b->matrix.k_stride, 16) &&
           size_within(other->arithmetic.steps, FEW_STEPS);
}

bool mma_sync_saves_time(Lowering *lowering, const ProductKernel *other) {
    ProductKernel product = {&mma_sync_mainloop, .arithmetic = arithmetic_on(lowering, mma_sync_cores),
                             .fusion = other->fusion};
    // Its taps take only the channels that there are, where TMA's are padded to a stage.
    Size break_even = size_times(product.arithmetic.steps, product.arithmetic.multiply == MULTIPLY_SPLIT ? 2 : 4);
    // Most of a strided dgrad's tiles have fewer taps than the steps count, and wide ones then wait for their stores.
    int fewest = lowering->dag->convolution && product_has_residues(lowering->dag->convolution) &&
                         !size_within(lowering->view.n, 64)
                     ? 5
                     : 2;
    if (lowering->dag->convolution
            ? size_at_most(size_maximum(size_plus(break_even, -1), lowering_literal(lowering, fewest)),
                           other->arithmetic.steps)
            : is_brief(lowering, &product.arithmetic))
        return true;
    if (has_thin_lines(lowering, other))
        return true;
    if (!other->before.count)
        return false;
    Size saved = lowering_literal(lowering, 0);
    for (int which = 0; which < 2; which++) {
        Operand operand;
        OperandRequest request = request_of(lowering, &product, which);
        if (other->operands[which].buffer->argument != WORKSPACE || operand_in_place(&request, &operand))
            continue;
        if (source_is_fixed(&lowering->sources[which])) { // the copy is free, but two planes take longer to read
            saved = size_add(saved, size_plus(copy_products(lowering, which), -LAUNCH_PRODUCTS));
            continue;
        }
        bool is_gemm = !lowering->dag->convolution;
        saved = size_add(saved, is_gemm && product.arithmetic.multiply == MULTIPLY_SPLIT
                                    ? splitting_products(lowering, which)
                                    : size_times(copy_products(lowering, which),
                                                 is_gemm && operand.unit >= 8 ? WIDE_LOADS_FACTOR : 1));
    }
    return size_at_most(count_products(lowering), saved);
}

/* The least power of two from 16 that holds the size, if that is under 64; else 0. */
static int thin_extent(Size size) { return !size_within(size, 32) ? 0 : size_within(size, 16) ? 16 : 32; }

static Refusal fit(Lowering *lowering, ProductKernel *product) {
    Arithmetic *arithmetic = &product->arithmetic;
    bool is_small =
        (lowering->dag->accum->operands[0]->type == EVT_F32 || lowering->plan->target.arch != ARCH_HOPPER) &&
        product_is_small(lowering);
    OperandRequest requests[2];
    for (int which = 0; which < 2; which++) {
        requests[which] = is_small ? tiled_request(lowering, product, which) : request_of(lowering, product, which);
        requests[which].by_elements = is_small;
    }
    operands_find(requests, product->operands, arithmetic);
    for (int which = 0; which < 2; which++)
        arithmetic->units[which] = product->operands[which].unit;
    if (!is_small && !lowering->sizes->wants_generality && !arithmetic->scale_block) {
        arithmetic->shallow_steps =
            !product->operands->next && !dag_raggedness(lowering->dag) && size_within(arithmetic->steps, 2)
                ? (int)size_pin(arithmetic->steps)
                : 0;
        if (arithmetic->shallow_steps && arithmetic->multiply == MULTIPLY_SPLIT && !lowering->dag->convolution) {
            Size last = size_plus(lowering->view.k, (1L - arithmetic->shallow_steps) * arithmetic->step);
            arithmetic->unused_quarters = !size_within(last, arithmetic->step / 2)  ? 0
                                          : size_within(last, arithmetic->step / 4) ? 3
                                                                                    : 2;
        }
        arithmetic->used_rows = arithmetic->multiply == MULTIPLY_SPLIT ? thin_extent(lowering->view.m) : 0;
        arithmetic->used_columns = product->fusion.parts.count == 1 ? thin_extent(lowering->view.n) : 0;
    }
    tiled_choose(lowering, product);
    return (Refusal){0};
}

static Refusal settle(Lowering *lowering, ProductKernel *product) {
    tiled_settle(lowering, product);
    product->tiling.used_columns =
        product->tiling.config.tile[1] == PATCH_COLUMNS ? product->arithmetic.used_columns : 0;
    return (Refusal){0};
}

static void declare(Writer *writer, const ProductKernel *product, Declaration *declaration) {
    static const char *const multiplies[] = {"direct", "split", "scalar"};
    const Lowering *lowering = writer->lowering;
    config_line(declaration, "Access A_ACCESS = Access::%s, B_ACCESS = Access::%s",
                access_names[product->operands[ARGUMENT_A].access], access_names[product->operands[ARGUMENT_B].access]);
    bool is_thin =
        product->arithmetic.used_rows && product->tiling.config.tile[0] == 64 && !product->tiling.used_columns;
    config_line(declaration, "int A_UNIT = %d, B_UNIT = %d, SHARERS = %d", product->operands[ARGUMENT_A].unit,
                product->operands[ARGUMENT_B].unit, is_thin ? 64 / product->arithmetic.used_rows : 1);
    config_line(declaration, "int LAST_QUARTERS = %d, ONE_STEP = %d", 4 - product->arithmetic.unused_quarters,
                product->arithmetic.shallow_steps == 1);
    config_line(declaration, "Multiply MULTIPLY = Multiply::%s", multiplies[product->arithmetic.multiply]);
    tiled_declare_taps(lowering, declaration);
    if (lowering->dag->convolution)
        config_line(declaration, "bool TAPS_IN_COLUMNS = %s", boolean_text(view_has_taps_in_columns(&lowering->view)));
    tiled_declare_launch(lowering, product, declaration);
    for (int which = 0; which < 2; which++)
        (lowering->dag->convolution ? declare_view : declare_matrix)(writer, &product->operands[which], which);
    declare_places(writer, &product->arithmetic, product->operands);
    tiled_declare_sources(writer, product, declaration);
    tiled_declare_geometry(writer, product);
}

const Mainloop mma_sync_mainloop = {
    {"mainloop/mma_sync.cuh operands/matrix_points.cuh", "mainloop/mma_sync.cuh operands/convolution_points.cuh"},
    "run_mma_sync",
    {"MatrixPoints", "ConvolutionPoints"},
    .has_tma = false,
    &rules,
    propose,
    fit,
    settle,
    declare};
