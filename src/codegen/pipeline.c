/* The steps of planning, in order. */
#include "codegen/pipeline.h"
#include "codegen/product/empty.h"
#include "codegen/product/narrow.h"
#include "codegen/product/tile_order.h"
#include "codegen/product/view.h"
#include "codegen/sequence.h"
#include "codegen/size_program.h"
#include "ir/passes.h"

bool plan_suits(const Plan *plan, const int64_t *steps) {
    if (!plan->menu)
        return true;
    TileChoice choice = tile_choose(plan->menu, steps);
    return choice.tiling == plan->menu->chosen && choice.split_k == plan->config.split_k;
}

/* Lines that start in the middle of a 32-byte sector. */
static bool has_awkward_pitch(const Lowering *lowering, const ProductKernel *product) {
    Size sector = lowering_literal(lowering, product->mainloop.step * 32 / STEP_BYTES);
    for (int which = 0; product->mainloop.is_hopper && which < 2; which++) {
        if (!size_divides(sector, product->operands[which].pitch))
            return true;
    }
    return false;
}

static void read_operands(Lowering *lowering, Sequence *sequence) {
    ProductKernel *product = sequence->product;
    const Parts *parts = &product->fusion.parts;
    for (int which = 0; which < 2; which++) {
        bool in_parts = which == ARGUMENT_B && parts->count > 1 && parts->run == 64;
        OperandRequest request = {lowering, &product->mainloop, which,
                                  in_parts ? parts->distance : lowering_literal(lowering, 64), &sequence->before};
        product->operands[which] =
            lowering->dag->convolution ? convolution_operand(&request) : matrix_operand(&request);
    }
}

static void add_serial_workspace(Lowering *lowering, Sequence *sequence) {
    ProductKernel *product = sequence->product;
    const Config *config = &product->tiling.config;
    Size slice_tiles = size_times(product_items(lowering, product), config->cluster);
    Shape *counters = NEW(lowering->scope, Shape, 1);
    *counters = (Shape){
        1, {size_times(size_divide(slice_tiles, product->slices), config->tile[0] / (64 * product->tiling.blocks))}};
    product->slice_sums = lowering_temporary(lowering, "slices", EVT_F32,
                                             size_times(slice_tiles, (int64_t)config->tile[0] * config->tile[1]));
    product->arrivals = lowering_temporary(lowering, "arrivals", EVT_I32, counters->extents[0]);
    GeneralKernel clearing =
        copying_kernel(lowering, "clears the counters of serial split-K", product->arrivals, NULL, counters);
    PUSH(lowering->scope, sequence->before, clearing);
}

/* Slices have equal numbers of steps, so there may be fewer than were asked for. */
static void split_k(Lowering *lowering, Sequence *sequence, int slices) {
    ProductKernel *product = sequence->product;
    Size steps = product->mainloop.steps;
    product->steps = size_divide_up(steps, lowering_literal(lowering, slices));
    product->slices = slices > 1 ? size_divide_up(steps, product->steps) : lowering_literal(lowering, 1);
    if (slices == 1)
        return;
    bool is_serial = lowering->options->split_k_mode == EVT_SPLIT_SERIAL;
    if (is_serial) {
        add_serial_workspace(lowering, sequence);
    } else {
        product->fusion = fusion_of_slices(lowering, product->slices);
    }
    product->tiling.config.split_k = slices;
    product->tiling.config.split_k_mode = is_serial ? EVT_SPLIT_SERIAL : EVT_SPLIT_PARALLEL;
}

static void plan_product(Lowering *lowering, Sequence *sequence) {
    ProductKernel *product = sequence->product = NEW(lowering->scope, ProductKernel, 1);
    const Mainloop *mainloop = &product->mainloop;
    product->mainloop = mainloop_choose(lowering);
    product->fusion = fusion_find(lowering, tile_widths(lowering, mainloop));
    product->epilogue = epilogue_route(lowering, &product->fusion, mainloop->is_hopper);
    narrow_propose(lowering, product);
    read_operands(lowering, sequence);

    TileMenu *menu =
        tile_menu(lowering, mainloop, &product->fusion, &product->epilogue, has_awkward_pitch(lowering, product));
    TileChoice choice = tile_choose(menu, NULL);
    menu->chosen = choice.tiling;
    lowering->plan->menu = menu;
    product->tiling = menu->tilings.items[choice.tiling];
    split_k(lowering, sequence, choice.split_k);
    fusion_store_partials(lowering, &product->fusion, 64 * product->tiling.blocks,
                          product->tiling.config.tile[1] / product->fusion.parts.count);
}

/* The stores are final only now, and staging must fit them. */
static void settle_product(Lowering *lowering, ProductKernel *product) {
    Plan *plan = lowering->plan;
    const Mainloop *mainloop = &product->mainloop;
    product->epilogue = epilogue_route(lowering, &product->fusion, mainloop->is_hopper);
    product->tiling = tiling_refit(lowering, mainloop, &product->tiling, &product->fusion, &product->epilogue);
    narrow_settle(lowering, product);
    plan->mainloop = mainloop->is_hopper ? "wgmma" : "mma.sync";
    plan->config = product->tiling.config;
    plan->errors.product = mainloop->errors;
    plan->errors.product.slices = (int)product->slices->value;
    tile_list_alternatives(lowering, mainloop);
}

static void describe_epilogue(Lowering *lowering, const ProductKernel *product) {
    for (int i = 0; i < product->fusion.cuts.count; i++)
        plan_note(lowering, product->fusion.cuts.items[i]);
    if (product->fusion.partials.count)
        plan_note(lowering, "reductions that span several tiles are started in each, and finished by a later kernel");
    epilogue_describe(lowering, &product->epilogue);
}

static void emit_module(Lowering *lowering, const Sequence *sequence) {
    Plan *plan = lowering->plan;
    Module module = {{lowering->scope}, {lowering->scope}};
    text_printf(&module.source, "// Generated by evtc.\n#define EVT_ARCH %d\n", plan->target.arch);
    if (sequence->product && !lowering->has_product) {
        text_append(&module.source, "#include \"mainloop/empty.cuh\"\n#include \"epilogue/visitor.cuh\"\n");
    } else if (sequence->product) {
        bool is_hopper = sequence->product->mainloop.is_hopper;
        text_printf(
            &module.source,
            "#include \"mainloop/%s.cuh\"\n#include \"operands/%s_%s.cuh\"\n#include \"epilogue/visitor.cuh\"\n",
            is_hopper ? "hopper" : "mma_sync", plan->dag->convolution ? "convolution" : "matrix",
            is_hopper ? "feeder" : "source");
        if (sequence->product->mainloop.narrow)
            text_append(&module.source, "#include \"mainloop/narrow.cuh\"\n");
    }
    if (sequence->before.count || sequence->after.count)
        text_append(&module.source, "#include \"general.cuh\"\n");
    for (int i = 0; i < sequence->before.count; i++)
        emit_general(lowering, &module, &sequence->before.items[i]);
    if (sequence->product)
        emit_product(lowering, &module, sequence->product);
    for (int i = 0; i < sequence->after.count; i++)
        emit_general(lowering, &module, &sequence->after.items[i]);
    plan->source = text_string(&module.source);
    plan->launch.kernels = module.recipes.items;
    plan->launch.kernel_count = module.recipes.count;
}

static void record_launch_data(Lowering *lowering, Size workspace) {
    Scope *scope = lowering->scope;
    const Dag *dag = lowering->dag;
    const TileMenu *menu = lowering->plan->menu;
    LaunchData *launch = &lowering->plan->launch;
    ArgumentRecipe *arguments = NEW(scope, ArgumentRecipe, dag->arguments.count);
    for (int i = 0; i < dag->arguments.count; i++) {
        const Argument *argument = &dag->arguments.items[i];
        launch->output_count += argument->is_output;
        arguments[i] = (ArgumentRecipe){argument->name, argument->node->type, argument->node->shape.rank,
                                        argument->is_output, argument->by_value};
    }
    launch->arguments = arguments;
    launch->argument_count = dag->arguments.count;
    launch->workspace_step = workspace->step;
    size_program_record(scope, lowering->sizes, menu ? menu->sizes : NULL, menu ? PRODUCT_SIZES : 0, launch);
}

const Plan *plan_build(Scope *scope, const Dag *dag, const evt_tensor *arguments, const evt_options *options,
                       Target target) {
    options_validate(scope, options);
    Plan *plan = NEW(scope, Plan, 1);
    target.processors = processors_left(target.processors, options->spare_processors);
    *plan = (Plan){dag_optimise(dag), target, options->spare_processors,
                   .errors = {{1, 23, 23, .slices = 1}, options->math}};
    Lowering *lowering = lowering_create(scope, plan, arguments, options);

    Sequence sequence = {0};
    if (lowering->has_product)
        plan_product(lowering, &sequence);
    else
        sequence.product = empty_product_plan(lowering);
    sequence_general_kernels(lowering, &sequence);
    sequence_in_place(lowering, &sequence);
    if (sequence.product) {
        (lowering->has_product ? settle_product : empty_product_settle)(lowering, sequence.product);
        describe_epilogue(lowering, sequence.product);
    }
    Size workspace = sequence_workspace(lowering, &sequence);
    emit_module(lowering, &sequence);
    record_launch_data(lowering, workspace);

    plan->workspace_bytes = workspace->value;
    sequence_count_bytes(lowering, &sequence);
    plan->epilogue_cost = sequence.product ? sequence.product->fusion.cost : 0;
    plan->flops = product_flops(lowering);
    return plan;
}
