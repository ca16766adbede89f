/* The steps of planning, in order. */
#include "codegen/pipeline.h"

#include "codegen/emit/general.h"
#include "codegen/product/matrix_view.h"
#include "codegen/product/views.h"
#include "codegen/sequence.h"
#include "codegen/size_program.h"
#include "ir/passes.h"
#include "plan/options.h"

#include <string.h>

static const Mainloop *const mainloops[] = {
#define MAINLOOP(file, name) &file##_mainloop,
#include "plan/mainloops.def"
#undef MAINLOOP
};

/* Under parallel split-K neither fuses anything, and the one that defers rows has more tiles to choose from. */
static bool is_beaten(const TileMenu *menu, TileChoice choice, const TileMenu *rival, const int64_t *steps) {
    double clocks = tile_choose(rival, steps).clocks;
    return menu->defers_rows ? clocks < choice.clocks : clocks <= choice.clocks;
}

bool plan_suits(const Plan *plan, const int64_t *steps) {
    if (!plan->menu)
        return true;
    TileChoice choice = tile_choose(plan->menu, steps);
    return choice.tiling == plan->menu->chosen && choice.split_k == plan->config.split_k &&
           !(plan->rival && is_beaten(plan->menu, choice, plan->rival, steps));
}

/* One mainloop's try at the whole plan, so that it may refuse at any step and leave nothing behind but guards. */
typedef struct Attempt {
    Lowering *lowering;
    Sequence sequence;
    Refusal refusal;
} Attempt;

/* `mainloop` may be NULL, for general kernels alone. */
static Attempt attempt_with(const Lowering *start, const Mainloop *mainloop, bool spares_outputs) {
    Plan *plan = scope_copy(start->scope, start->plan, 1, sizeof *plan);
    Lowering *lowering = lowering_create(start->scope, plan, start->tensors, start->options, &start->view);
    Attempt attempt = {lowering};
    Sequence *sequence = &attempt.sequence;
    lowering->spares_outputs = spares_outputs;
    lowering->defers_rows = start->defers_rows;
    if (mainloop) {
        sequence->product = scope_copy(lowering->scope, &(ProductKernel){mainloop, lowering->options->mainloop}, 1,
                                       sizeof(ProductKernel));
        attempt.refusal = product_plan(lowering, sequence->product);
        if (attempt.refusal.reason)
            return attempt;
        sequence->before = sequence->product->before;
    }
    sequence_general_kernels(lowering, sequence);
    sequence_keep(lowering, sequence);
    if (!sequence_in_place(lowering, sequence))
        return attempt_with(start, mainloop, true);
    if (mainloop)
        attempt.refusal = product_settle(lowering, sequence->product);
    return attempt;
}

/* Holding whole rows can leave too few tiles to fill the GPU. */
static Attempt faster_attempt_with(const Lowering *start, const Mainloop *mainloop) {
    Attempt whole = attempt_with(start, mainloop, false);
    const TileMenu *menu = whole.lowering->plan->menu;
    if (whole.refusal.reason || !menu || !menu->has_rival)
        return whole;
    Lowering deferring = *start;
    deferring.defers_rows = true;
    Attempt deferred = attempt_with(&deferring, mainloop, false);
    const TileMenu *rival = deferred.lowering->plan->menu;
    if (deferred.refusal.reason)
        return whole;
    whole.lowering->plan->rival = rival;
    deferred.lowering->plan->rival = menu;
    if (!is_beaten(menu, tile_choose(menu, NULL), rival, NULL))
        return whole;
    plan_note(deferred.lowering, "the product's kernel could hold whole rows, but is expected to be slower so");
    deferred.lowering->plan->alternatives = whole.lowering->plan->alternatives;
    return deferred;
}

static bool is_same_tile(const Config *left, const Config *right) {
    return memcmp(left->tile, right->tile, sizeof left->tile) == 0 && left->schedule == right->schedule &&
           left->cluster == right->cluster && left->cluster_n == right->cluster_n;
}

static void record_configuration(Lowering *lowering, const ProductKernel *product, const char *mainloop) {
    Plan *plan = lowering->plan;
    plan->config = product->tiling.config;
    plan->config.mainloop = mainloop;
    plan->errors.product = product->arithmetic.errors;
    plan->errors.product.slices = (int)product->slices->value;
    int place = 0;
    while (place < plan->alternatives.count && !is_same_tile(&plan->alternatives.items[place], &plan->config))
        place++;
    if (place == plan->alternatives.count)
        PUSH(lowering->scope, plan->alternatives, plan->config);
    plan->alternatives.items[place] = plan->config;
}

static Attempt without_product(const Lowering *start) {
    Attempt attempt = attempt_with(start, &empty_mainloop, false);
    return attempt.refusal.reason ? attempt_with(start, NULL, false) : attempt;
}

static Attempt first_to_accept(Lowering *start) {
    Scope *scope = start->scope;
    const evt_options *options = start->options;
    for (int row = 0;; row++) {
        const char *name = mainloop_names[row];
        if (options->mainloop && options->mainloop != name)
            continue;
        Attempt attempt = faster_attempt_with(start, mainloops[row]);
        Refusal refusal = attempt.refusal;
        if (!refusal.reason) {
            record_configuration(attempt.lowering, attempt.sequence.product, name);
            return attempt;
        }
        if (options->mainloop || row + 1 == MAINLOOP_COUNT)
            fail(scope, EVT_ERROR_ARGUMENT, "the %s mainloop is impossible here: %s", name, refusal.reason);
        if (refusal.is_notable)
            plan_note(start, scope_printf(scope, "it does not run on %s: %s", name, refusal.reason));
    }
}

static void include_headers(Text *source, const char *headers) {
    for (int length; (length = (int)strcspn(headers, " ")); headers += length + (headers[length] == ' '))
        text_printf(source, "#include \"%.*s\"\n", length, headers);
}

static void emit_module(Lowering *lowering, const Sequence *sequence) {
    Plan *plan = lowering->plan;
    Module module = {{lowering->scope}, {lowering->scope}};
    text_printf(&module.source, "// Generated by evtc.\n#define EVT_ARCH %d\n", plan->target.arch);
    if (sequence->product) {
        include_headers(&module.source, sequence->product->mainloop->headers[plan->dag->convolution != NULL]);
        include_headers(&module.source, "epilogue/visitor.cuh");
        include_headers(&module.source, dag_raggedness(plan->dag) ? "mainloop/ragged_walk.cuh" : "");
    }
    if (sequence->before.count || sequence->after.count)
        include_headers(&module.source, "general.cuh");
    for (int i = 0; i < sequence->before.count; i++) {
        emit_general(lowering, &module, &sequence->before.items[i]);
        plan->launch.kept_code = i < sequence->kept ? module.code : plan->launch.kept_code;
    }
    plan->launch.kept_kernels = sequence->kept;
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
    const TileMenu *menus[] = {lowering->plan->menu, lowering->plan->rival};
    LaunchData *launch = &lowering->plan->launch;
    ArgumentRecipe *arguments = NEW(scope, ArgumentRecipe, dag->arguments.count);
    for (int i = 0; i < dag->arguments.count; i++) {
        const Argument *argument = &dag->arguments.items[i];
        launch->output_count += argument->is_output;
        arguments[i] = (ArgumentRecipe){argument->name,      argument->node->type, argument->node->shape.rank,
                                        argument->is_output, argument->by_value,   lowering->arguments[i].is_fixed};
    }
    launch->arguments = arguments;
    launch->argument_count = dag->arguments.count;
    launch->workspace_step = workspace->step;
    LIST(Size) wanted = {0};
    for (int i = 0; i < COUNT_OF(menus) * PRODUCT_SIZES && menus[i / PRODUCT_SIZES]; i++)
        PUSH(scope, wanted, menus[i / PRODUCT_SIZES]->sizes[i % PRODUCT_SIZES]);
    size_program_record(scope, lowering->sizes, wanted.items, wanted.count, launch);
}

const Plan *plan_build(Scope *scope, const Dag *dag, const evt_tensor *arguments, const evt_options *given,
                       Target target) {
    evt_options *options = scope_copy(scope, given, 1, sizeof *options);
    options_settle(scope, options);
    if (options->invariant && dag->convolution)
        fail(scope, EVT_ERROR_ARGUMENT, "invariant is an option of matrix products, and not of convolutions");
    target.processors = processors_left(target.processors, options->spare_processors);
    dag = dag_optimise(dag);
    Plan blank = {dag, target, options->spare_processors, .errors = {{1, 23, 23, .slices = 1}, options->math}};
    ProductView view = dag->convolution ? view_of_convolution(dag->convolution) : view_of_matrices(dag);
    Lowering *start = lowering_create(scope, &blank, arguments, options, &view);
    start->defers_rows = options->invariant; // which is otherwise a matter of how many there are
    if (!dag->convolution)
        start->view = view_folded(start);

    Attempt attempt = start->has_product ? first_to_accept(start) : without_product(start);
    Lowering *lowering = attempt.lowering;
    const Sequence *sequence = &attempt.sequence;
    Size workspace = sequence_workspace(lowering, sequence);
    emit_module(lowering, sequence);
    record_launch_data(lowering, workspace);

    Plan *plan = lowering->plan;
    plan->workspace_bytes = workspace->value;
    plan->kept_bytes = lowering->sizes->recipes.items[plan->launch.kept_step]->value;
    sequence_count_bytes(lowering, sequence);
    plan->epilogue_cost = sequence->product ? sequence->product->fusion.cost : 0;
    plan->flops = product_flops(lowering);
    return plan;
}
