/* An export cannot plan when it meets a problem, so it is planned ahead for probes: the problem at other sizes. */
#include "export/variants.h"

#include "codegen/pipeline.h"
#include "export/exported.h"
#include "ir/matmul.h"
#include "support/tensor.h"

#include <stdlib.h>
#include <string.h>

enum { PROBES_IN_A_ROUND = 3000, MOST_FAILED_PROBES = 300, MOST_VARIANTS = 400 };
enum { LARGEST_TUNED_PROBE = 1 << 26, LARGEST_PROBE = 1 << 21 }; // in elements; far from needing 64-bit indices

typedef struct Prober {
    Scope *scope;
    const ExportRequest *request;
    Target target;
    ExportVariants *variants;
    int first; // among the variants, the problem's own
    const Dag *dag;
    const evt_tensor *given;
    LIST(Size) free_sizes; // the extents that others follow from: those of the operands, and of what is indexed
    int64_t *values;       // of the DAG's size steps, for the probe
    evt_tensor *tensors;   // of the probe
    evt_options options;
    bool is_tuned;
} Prober;

static void add_variant(Prober *prober, Scope *scope, const Problem *problem) {
    const Dag *dag = frontend_build(scope, prober->request->program, problem);
    dag->sizes->wants_generality = !prober->is_tuned;
    const evt_tensor *arguments = problem_arguments(scope, problem, dag);
    const evt_options *options = scope_copy(scope, &problem->options, 1, sizeof *options);
    const Plan *plan = plan_build(scope, dag, arguments, options, prober->target);
    PUSH(prober->scope, *prober->variants, (ExportVariant){plan, arguments, prober->is_tuned});
}

static void add_probe(Scope *scope, void *context) {
    Prober *prober = context;
    add_variant(prober, scope, &(Problem){prober->tensors, prober->dag->arguments.count, prober->options});
}

/* False if the program or the options rule the probe out. */
static bool try_probe(Prober *prober) {
    Scope *scope = scope_child(prober->scope);
    evt_error error;
    evt_status status = scope_run(scope, &error, add_probe, prober);
    if (status && status != EVT_ERROR_SOURCE && status != EVT_ERROR_ARGUMENT)
        fail_with(prober->scope, &error);
    if (status)
        scope_destroy(scope);
    return !status;
}

static bool is_among(Size size, const Size *sizes, int count) {
    for (int i = 0; i < count; i++)
        if (sizes[i] == size)
            return true;
    return false;
}

/* A filter's taps stay as they are, and so do a convolution's spatial extents where the options fix them. */
static bool is_fixed(const Prober *prober, Size size) {
    const Convolution *convolution = prober->dag->convolution;
    if (!convolution)
        return false;
    bool follows = convolution->kind == EVT_CONV_WGRAD ||
                   (convolution->kind == EVT_CONV_DGRAD && prober->options.convolution.extents[0]);
    return is_among(size, convolution->filter, convolution->rank) ||
           (follows && is_among(size, convolution->output, convolution->rank));
}

static void note_extents(const Node *node, bool *is_read) {
    for (int axis = 0; axis < node->shape.rank; axis++)
        is_read[node->shape.extents[axis]->step] = true;
}

static void find_free_sizes(Prober *prober) {
    const Dag *dag = prober->dag;
    const Sizes *sizes = dag->sizes;
    bool *is_read = NEW(prober->scope, bool, sizes->steps.count);
    for (int operand = ARGUMENT_A; operand <= (dag_raggedness(dag) ? ACCUM_OFFSETS : ARGUMENT_B); operand++)
        note_extents(dag->writes_product ? dag->accum->operands[operand] : dag->arguments.items[operand].node, is_read);
    for (int id = 0; id < dag->nodes.count; id++) {
        const Node *node = dag->nodes.items[id];
        for (int i = 0; node->kind >= NODE_GATHER && i < node->operand_count; i++)
            note_extents(node->operands[i], is_read);
    }
    for (int i = sizes->steps.count - 1; i >= 0; i--)
        if (is_read[i] && sizes->steps.items[i].op >= SIZE_ADD)
            is_read[sizes->steps.items[i].left] = is_read[sizes->steps.items[i].right] = true;
    for (int i = 0; i < sizes->steps.count; i++)
        if (is_read[i] && sizes->steps.items[i].op == SIZE_EXTENT && !is_fixed(prober, sizes->recipes.items[i]) &&
            prober->free_sizes.count < 2 * EVT_MAX_RANK)
            PUSH(prober->scope, prober->free_sizes, sizes->recipes.items[i]);
}

/* Lets dgrad's input follow from its operands, where less padding after it says the same as the extents do. */
static void open_extents(evt_convolution *options, const Convolution *convolution) {
    evt_convolution opened = *options;
    for (int axis = 0; axis < convolution->rank; axis++) {
        int64_t reach = (convolution->output[axis]->value - 1) * convolution->stride[axis]->value +
                        (convolution->filter[axis]->value - 1) * convolution->dilation[axis]->value + 1;
        int64_t pad_after = reach - convolution->input[axis]->value - options->pad_before[axis];
        if (pad_after < 0)
            return;
        opened.pad_after[axis] = (int32_t)pad_after;
        opened.extents[axis] = 0;
    }
    *options = opened;
}

/* In wgrad both operands have spatial extents, which must agree. */
static void follow_input(const Convolution *convolution, int64_t *values) {
    for (int axis = 0; axis < convolution->rank; axis++) {
        int64_t room = values[convolution->input[axis]->step] + convolution->pad_before[axis]->value +
                       convolution->pad_after[axis]->value -
                       (convolution->filter[axis]->value - 1) * convolution->dilation[axis]->value - 1;
        values[convolution->output[axis]->step] = room < 0 ? 0 : room / convolution->stride[axis]->value + 1;
    }
}

/* With the axes in the given tensor's order, and `gap` elements after each line, plane and so on. */
static void lay_out_like(evt_tensor *tensor, const evt_tensor *given, int gap) {
    for (int axis = 0; axis < tensor->rank; axis++) {
        int64_t own = llabs(given->strides[axis]);
        tensor->strides[axis] = own || given->shape[axis] <= 1;
        for (int other = 0; other < tensor->rank; other++) {
            int64_t theirs = llabs(given->strides[other]);
            if (theirs && (theirs < own || (theirs == own && other > axis)))
                tensor->strides[axis] *= tensor->shape[other] + gap;
        }
    }
}

static bool compute_steps(const Sizes *sizes, int64_t *values) {
    for (int i = 0; i < sizes->steps.count; i++) {
        SizeStep step = sizes->steps.items[i];
        if (step.op >= SIZE_ADD && !size_step_compute(step.op, values[step.left], values[step.right], &values[i]))
            return false;
    }
    return true;
}

/* If one of two equal sizes is a tensor's extent it takes the other's value; the later does, if both are. */
static bool follow(const Prober *prober, int follower, int leader) {
    const SizeStep *steps = prober->dag->sizes->steps.items;
    if (steps[follower].op != SIZE_EXTENT || (steps[leader].op == SIZE_EXTENT && leader > follower)) {
        int other = follower;
        follower = leader, leader = other;
    }
    if (steps[follower].op != SIZE_EXTENT || prober->values[follower] == prober->values[leader] ||
        (!prober->dag->writes_product && steps[follower].left <= ARGUMENT_B))
        return false;
    prober->values[follower] = prober->values[leader];
    return true;
}

/* Tables, a written product's inputs and an output that is written in part have extents of their own, which the program
 * only requires to equal others. Returns whether any changed. */
static bool follow_equalities(const Prober *prober) {
    const Sizes *sizes = prober->dag->sizes;
    const SizeStep *steps = sizes->steps.items;
    const Size *recipes = sizes->recipes.items;
    bool has_changed = false;
    for (const Guard *guard = sizes->guards.items; guard < sizes->guards.items + sizes->guards.count; guard++) {
        int64_t left = guard->left, right = guard->right;
        if (guard->relation != RELATION_EQUAL)
            continue;
        // Operands that are joined along k agree part by part.
        for (; steps[left].op == SIZE_ADD && steps[right].op == SIZE_ADD &&
               recipes[steps[left].right]->value == recipes[steps[right].right]->value;
             left = steps[left].left, right = steps[right].left)
            has_changed |= follow(prober, (int)steps[left].right, (int)steps[right].right);
        has_changed |= follow(prober, (int)left, (int)right);
    }
    return has_changed;
}

/* One extent may follow another that follows a third. */
static bool settle_steps(const Prober *prober) {
    enum { LONGEST_CHAIN = 8 };
    for (int round = 0; round < LONGEST_CHAIN && compute_steps(prober->dag->sizes, prober->values); round++)
        if (!follow_equalities(prober))
            return true;
    return false;
}

/* Makes the tensors for `extents`, one for each free size. False if they are too large to be of interest. */
static bool make_probe(Prober *prober, const int64_t *extents, double largest) {
    const Dag *dag = prober->dag;
    int64_t *values = prober->values;
    for (int i = 0; i < dag->sizes->steps.count; i++)
        values[i] = dag->sizes->recipes.items[i]->value;
    for (int i = 0; i < prober->free_sizes.count; i++)
        values[prober->free_sizes.items[i]->step] = extents[i];
    if (dag->convolution && dag->convolution->kind == EVT_CONV_WGRAD)
        follow_input(dag->convolution, values);
    if (!settle_steps(prober))
        return false;
    for (int i = 0; i < dag->arguments.count; i++) {
        evt_tensor *tensor = &prober->tensors[i];
        *tensor = prober->given[i];
        double count = 1;
        for (int axis = 0; axis < tensor->rank; axis++) {
            tensor->shape[axis] = values[dag->arguments.items[i].node->shape.extents[axis]->step];
            count *= tensor->shape[axis] ? (double)tensor->shape[axis] : 1;
            if (tensor->shape[axis] < 0 || count > largest + 4.0 * (double)tensor_count(&prober->given[i]))
                return false;
        }
        lay_out_like(tensor, &prober->given[i], 0);
    }
    return true;
}

/* With `well`, only by a variant whose configuration suits the probe. */
static bool is_served(const Prober *prober, bool well) {
    for (int i = prober->first; i < prober->variants->count; i++) {
        const Plan *plan = prober->variants->items[i].plan;
        StepValues steps;
        if (launch_evaluate(&plan->launch, prober->tensors, prober->target.processors, &steps) != FIT_SERVES)
            continue;
        bool suits = !well || plan_suits(plan, steps.values);
        step_values_release(&steps);
        if (suits)
            return true;
    }
    return false;
}

/* Weights mostly stay as they are while the rows or images vary. A GEMM that was given small or ragged sizes is also
 * tuned for round ones. */
static void add_tuned(Prober *prober) {
    static const int64_t rows[] = {16, 256, 4096, 1}, images[] = {1, 64}, cubes[] = {256, 4096};
    _Static_assert(1 + COUNT_OF(rows) + COUNT_OF(cubes) <= MOST_TUNED_VARIANTS, "exported.c sorts only so many");
    const Dag *dag = prober->dag;
    const bool is_gemm = !dag->convolution;
    const Matmul matmul =
        is_gemm ? dag_matmul(dag) : (Matmul){.m = dag->arguments.items[ARGUMENT_A].node->shape.extents[0]};
    int ladder = is_gemm ? COUNT_OF(rows) : COUNT_OF(images);
    for (int rung = 0; rung < ladder + (is_gemm ? COUNT_OF(cubes) : 0); rung++) {
        int64_t extents[2 * EVT_MAX_RANK];
        for (int i = 0; i < prober->free_sizes.count; i++) {
            Size size = prober->free_sizes.items[i];
            extents[i] = size->value;
            if (rung >= ladder && size != matmul.groups && !is_among(size, matmul.leading.extents, matmul.leading.rank))
                extents[i] = cubes[rung - ladder];
            else if (rung < ladder && size == matmul.m)
                extents[i] = is_gemm ? rows[rung] : images[rung];
        }
        if (make_probe(prober, extents, LARGEST_TUNED_PROBE) && !is_served(prober, true))
            try_probe(prober);
    }
}

static int draw_below(uint64_t *state, int limit) {
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (int)((*state >> 33) % (uint64_t)limit);
}

static const int64_t probe_extents[] = {11,  13,  17,   61, 131, 1001, 4099, 2,   4,    8, 24, 56,
                                        100, 130, 1000, 3,  7,   32,   64,   256, 4096, 1, 1,  1};
enum { ODD_EXTENTS = 7, EVEN_EXTENTS = 15, ALL_EXTENTS = COUNT_OF(probe_extents) };

/* A sort takes one more kernel each time that its lines are 16 times as long. */
static const int64_t long_extents[] = {4098, 4100, 4104, 20011, 20010, 20012, 20016, 300007, 300010, 300012, 300016};

/* Each size is one of the first `extents`, or, as if it were listed `given` times, the problem's own. */
typedef struct Round {
    int extents, given, gap;
    bool has_twins, has_long; // one size is then made another's; or one of the long extents
} Round;

static void probe_round(Prober *prober, Round round) {
    uint64_t state = 0;
    for (int probe = 0, failures = 0; probe < PROBES_IN_A_ROUND && failures < MOST_FAILED_PROBES; probe++) {
        int64_t extents[2 * EVT_MAX_RANK];
        for (int i = 0; i < prober->free_sizes.count; i++) {
            int draw = draw_below(&state, round.extents + round.given);
            extents[i] = draw < round.extents ? probe_extents[draw] : prober->free_sizes.items[i]->value;
        }
        int count = prober->free_sizes.count;
        if (count && (round.has_twins || round.has_long)) {
            int changed = draw_below(&state, count);
            extents[changed] = round.has_twins ? extents[draw_below(&state, count)]
                                               : long_extents[draw_below(&state, COUNT_OF(long_extents))];
        }
        if (!make_probe(prober, extents, round.has_long ? LARGEST_TUNED_PROBE : LARGEST_PROBE))
            continue;
        for (int i = 0; i < prober->dag->arguments.count; i++) {
            uintptr_t address = prober->given[i].data ? (uintptr_t)prober->given[i].data : 16 * (uintptr_t)i;
            // Off 16 bytes, so that no tuned variant takes the probe. Tensors that are in place stay so.
            prober->tensors[i].data = (void *)(address + 4); // NOLINT(performance-no-int-to-ptr)
            lay_out_like(&prober->tensors[i], &prober->given[i], round.gap);
        }
        if (prober->variants->count - prober->first < MOST_VARIANTS && !is_served(prober, false))
            failures += !try_probe(prober);
    }
}

/* These assume no alignment and never split k, so that few kernels and few guards serve all. */
static void add_general(Prober *prober) {
    evt_options *options = &prober->options;
    options->alignment = 1;
    options->split_k = options->split_k ? options->split_k : 1;
    const Plan *own = prober->variants->items[prober->first].plan;
    for (int i = 0; i < own->alternatives.count && !options->tile[0] && !options->schedule; i++) {
        const Config *config = &own->alternatives.items[i];
        if (config->tile[0] == 128 && config->tile[1] == 128)
            options->tile[0] = options->tile[1] = 128;
    }
    prober->is_tuned = false;
    // A plan that relies on no coincidence also serves the problems that have one, so the plainest probes come last.
    static const Round rounds[] = {{ODD_EXTENTS, 0, 5},
                                   {EVEN_EXTENTS, 0, 5},
                                   {EVEN_EXTENTS, 6, 5},
                                   {ALL_EXTENTS, 6, 5},
                                   {ALL_EXTENTS, 6, 0},
                                   {ALL_EXTENTS, 0, 5, .has_twins = true},
                                   {ODD_EXTENTS, 0, 5, .has_long = true},
                                   {ALL_EXTENTS, 0, 5, .has_long = true}};
    for (int i = 0; i < COUNT_OF(rounds); i++)
        probe_round(prober, rounds[i]);

    int64_t extents[2 * EVT_MAX_RANK] = {0}; // no rows, or no images
    for (int i = 1; i < prober->free_sizes.count; i++)
        extents[i] = prober->free_sizes.items[i]->value;
    if (make_probe(prober, extents, LARGEST_PROBE) && !is_served(prober, false))
        try_probe(prober);
}

void variants_add(Scope *scope, const ExportRequest *request, int arch, ExportVariants *variants) {
    Prober prober = {scope,           request,         target_for_arch(scope, arch),
                     variants,        variants->count, .options = request->problem.options,
                     .is_tuned = true};
    add_variant(&prober, scope, &request->problem);
    const Convolution *convolution = variants->items[prober.first].plan->dag->convolution;
    if (convolution && convolution->kind == EVT_CONV_DGRAD)
        open_extents(&prober.options.convolution, convolution);

    prober.given = variants->items[prober.first].arguments;
    prober.dag = frontend_build(scope, request->program,
                                &(Problem){request->problem.tensors, request->problem.tensor_count, prober.options});
    prober.values = NEW(scope, int64_t, prober.dag->sizes->steps.count);
    prober.tensors = NEW(scope, evt_tensor, prober.dag->arguments.count);
    find_free_sizes(&prober);
    add_tuned(&prober);
    add_general(&prober);
}
