/* The problem, the placements and the options of a random case. */
#include "fuzz/generate.h"

#include "codegen/pipeline.h"
#include "fuzz/author.h"
#include "plan/options.h"

#include <string.h>

/* What the reference can afford for one case: elements of accum, and multiplications. */
typedef struct Allowance {
    int64_t elements, products;
} Allowance;
static const Allowance on_simulator = {100000, 12000000}, on_gpu = {400000, 100000000}, rarely = {5000000, 400000000};

static int pick_arch(Dice *dice, const FuzzDomain *domain) {
    int arch = dice_percent(dice, 52) ? ARCH_HOPPER : ONE_NUMBER(dice, 75, 80, 80, 86, 89);
    bool runs = !domain->gpu_arch || (arch == ARCH_HOPPER ? domain->gpu_arch == arch : domain->gpu_arch >= arch);
    return domain->arch ? domain->arch : runs ? arch : domain->gpu_arch;
}

static void pick_types(Dice *dice, FuzzCase *fuzz_case) {
    // The last four need a transform of B.
    static const evt_type pairs[][2] = {
        {EVT_F16, EVT_F16},   {EVT_F16, EVT_F16},   {EVT_F16, EVT_F16},   {EVT_F16, EVT_F16},   {EVT_F16, EVT_F16},
        {EVT_F16, EVT_F16},   {EVT_F16, EVT_F16},   {EVT_BF16, EVT_BF16}, {EVT_BF16, EVT_BF16}, {EVT_BF16, EVT_BF16},
        {EVT_BF16, EVT_BF16}, {EVT_BF16, EVT_BF16}, {EVT_F32, EVT_F32},   {EVT_F32, EVT_F32},   {EVT_F32, EVT_F32},
        {EVT_TF32, EVT_TF32}, {EVT_TF32, EVT_TF32}, {EVT_E4M3, EVT_E4M3}, {EVT_E4M3, EVT_E4M3}, {EVT_E5M2, EVT_E5M2},
        {EVT_E4M3, EVT_E5M2}, {EVT_E5M2, EVT_E4M3}, {EVT_I8, EVT_I8},     {EVT_I8, EVT_I8},     {EVT_U8, EVT_U8},
        {EVT_I8, EVT_U8},     {EVT_U8, EVT_I8},     {EVT_I4, EVT_I4},     {EVT_BOOL, EVT_BOOL}, {EVT_U4, EVT_U4},
        {EVT_E2M1, EVT_E2M1}, {EVT_E8M0, EVT_E8M0}, {EVT_BF16, EVT_E2M1}, {EVT_BF16, EVT_I8},   {EVT_F16, EVT_I4},
        {EVT_F16, EVT_E4M3},
    };
    memcpy(fuzz_case->types, PICK(dice, pairs), sizeof fuzz_case->types);
    fuzz_case->has_f16_accum = type_is_float(fuzz_case->types[ARGUMENT_A]) && dice_percent(dice, 7);
}

static int pick_extent(Dice *dice, int longest, int aligned_percent) {
    if (dice_percent(dice, 6))
        return ONE_NUMBER(dice, 0, 1, 1, 1, 2, 3);
    int unit = dice_percent(dice, aligned_percent) ? ONE_NUMBER(dice, 8, 16, 16, 32, 48, 64, 64, 128, 256) : 1;
    if (unit == 1 && dice_percent(dice, 25)) {
        int near = 64 * dice_between(dice, 1, longest / 64);
        return near + ONE_NUMBER(dice, -1, 1);
    }
    return unit * (1 + dice_below(dice, longest / unit));
}

static void pick_sizes(Dice *dice, bool has_gpu, GemmSizes *gemm) {
    bool is_large = has_gpu && dice_percent(dice, 4), is_long = dice_percent(dice, 12);
    Allowance allowance = is_large ? rarely : has_gpu ? on_gpu : on_simulator;
    int longest = is_large ? 4096 : has_gpu ? 900 : 420;
    gemm->leading_count = dice_percent(dice, 36) ? ONE_NUMBER(dice, 1, 1, 1, 2, 2, 3) : 0;
    // Many small batches are the cheap way to more tiles than a GPU has multiprocessors.
    int most_batches = gemm->leading_count && has_gpu && dice_percent(dice, 35) ? 600 : 4;
    bool is_wide = dice_percent(dice, 9);
    int64_t elements;
    do {
        elements = 1;
        for (int axis = 0; axis < gemm->leading_count; axis++)
            elements *= gemm->leading[axis] =
                dice_percent(dice, 2) ? 0 : dice_between(dice, 1, axis ? 4 : most_batches);
        gemm->m = dice_percent(dice, 10)
                      ? ONE_NUMBER(dice, 1, 1, 2, 5, 16, 17, 32)
                      : pick_extent(dice, most_batches > 4 || dice_percent(dice, 25) ? 70 : longest, 40);
        gemm->n = dice_percent(dice, 6)
                      ? ONE_NUMBER(dice, 1, 1, 3, 8, 12, 24)
                      : pick_extent(dice, most_batches > 4 || dice_percent(dice, 20) ? 130 : longest + 128, 72);
        if (is_wide) {
            gemm->n = WIDE_ROW + pick_extent(dice, ONE_NUMBER(dice, 512, 1536, 1536, 8192, has_gpu ? 70000 : 8192), 65);
            gemm->n = dice_percent(dice, 30) ? ONE_NUMBER(dice, 768, 1024, 2048, 4096) : gemm->n;
            gemm->m = 1 + dice_below(dice, allowance.elements / gemm->n);
        }
        gemm->k = pick_extent(dice, is_long ? 4 * longest : 200, 70);
        elements *= gemm->m * gemm->n;
    } while (elements > allowance.elements || elements * gemm->k > allowance.products);
}

/* Programs are written for an accum that has some dimension, so at most one operand is a vector. */
static void pick_ranks(Dice *dice, const GemmSizes *gemm, Placement *placements) {
    int which = dice_percent(dice, 70) ? ARGUMENT_B : ARGUMENT_A;
    placements[which].is_shared = gemm->leading_count && dice_percent(dice, 35);
    for (int axis = 0; !placements[which].is_shared && axis < gemm->leading_count; axis++)
        if (dice_percent(dice, 30))
            placements[dice_percent(dice, 70) ? ARGUMENT_B : ARGUMENT_A].broadcast |= 1U << axis;
    if ((gemm->m == 1 || gemm->n == 1) && dice_percent(dice, 50))
        placements[gemm->m == 1 ? ARGUMENT_A : ARGUMENT_B] = (Placement){.is_vector = true};
}

/* Keeps its alignment. */
static void shorten(int64_t *extent) {
    *extent = *extent % 16 || *extent == 16 ? *extent / 2 : (*extent + 16) / 32 * 16;
}

/* Groups multiply the size of B, or along k that of accum, so the other sizes give way. */
static void pick_groups(Dice *dice, Allowance allowance, FuzzCase *fuzz_case) {
    GemmSizes *gemm = &fuzz_case->gemm;
    bool by_rows = dice_percent(dice, 62);
    int groups = fuzz_case->groups = dice_percent(dice, 6) ? ONE_NUMBER(dice, 129, 300, 1025, 4096)
                                                           : ONE_NUMBER(dice, 1, 2, 3, 3, 4, 5, 8, 8, 16, 33, 70);
    fuzz_case->ragged = by_rows ? RAGGED_ROWS : RAGGED_DEPTH;
    *gemm =
        (GemmSizes){.m = gemm->m, gemm->n, by_rows || gemm->k > 200 ? gemm->k : gemm->k * ONE_NUMBER(dice, 1, 2, 4)};
    int64_t *other = by_rows ? &gemm->k : &gemm->m;
    while (groups * gemm->n * *other > (by_rows ? 8 : 1) * allowance.elements ||
           gemm->m * gemm->n * gemm->k > allowance.products) {
        shorten(gemm->n > *other ? &gemm->n : other);
    }
}

/* Has few rows as often as many, and a k of several blocks. */
static void pick_quantisation(Dice *dice, Allowance allowance, FuzzCase *fuzz_case) {
    GemmSizes *gemm = &fuzz_case->gemm;
    evt_type *types = fuzz_case->types;
    fuzz_case->is_packed = dice_percent(dice, 55);
    fuzz_case->is_scaled = !fuzz_case->is_packed || dice_percent(dice, 20);
    if (fuzz_case->is_packed) {
        types[ARGUMENT_A] = dice_percent(dice, 85) ? ONE_OF(dice, evt_type, EVT_F16, EVT_BF16)
                                                   : ONE_OF(dice, evt_type, EVT_E4M3, EVT_E4M3, EVT_I8, EVT_F32);
        types[ARGUMENT_B] = dice_percent(dice, 88) ? ONE_OF(dice, evt_type, EVT_I32, EVT_U8)
                                                   : ONE_OF(dice, evt_type, EVT_I8, EVT_I64, EVT_U4);
    } else if (dice_percent(dice, 65)) {
        types[ARGUMENT_A] = types[ARGUMENT_B] = EVT_E4M3;
    }
    fuzz_case->has_f16_accum &= type_is_float(types[ARGUMENT_A]);
    if (dice_percent(dice, 60))
        gemm->leading_count = 0;
    if (dice_percent(dice, 35))
        gemm->m = ONE_NUMBER(dice, 1, 2, 5, 8, 16, 17, 32, 33, 64);
    if (dice_percent(dice, 75))
        gemm->k = (int64_t)ONE_NUMBER(dice, 16, 32, 64, 128, 128) * dice_between(dice, 1, 9);
    int64_t batches = 1;
    for (int axis = 0; axis < gemm->leading_count; axis++)
        batches *= gemm->leading[axis];
    while (batches * gemm->m * gemm->n > allowance.elements ||
           batches * gemm->m * gemm->n * gemm->k > allowance.products ||
           batches * gemm->n * gemm->k > 8 * allowance.elements)
        shorten(gemm->m > gemm->n ? &gemm->m : gemm->n > 16 ? &gemm->n : gemm->k > 16 ? &gemm->k : &gemm->m);
}

static evt_conv_kind pick_kind(Dice *dice, const FuzzDomain *domain) {
    if (domain->is_ragged || domain->is_quantised || (!domain->conv_kinds && dice_percent(dice, 70)))
        return EVT_CONV_NONE;
    evt_conv_kind kind;
    do
        kind = (evt_conv_kind)dice_between(dice, EVT_CONV_FPROP, EVT_CONV_WGRAD);
    while (domain->conv_kinds && !(domain->conv_kinds >> kind & 1));
    return kind;
}

static void pick_problem(Dice *dice, const FuzzDomain *domain, FuzzCase *fuzz_case) {
    evt_conv_kind kind = pick_kind(&(Dice){~dice->state}, domain);
    if (kind == EVT_CONV_NONE) {
        pick_sizes(dice, domain->gpu_arch != 0, &fuzz_case->gemm);
        bool is_quantised = domain->is_quantised || dice_percent(&(Dice){dice->state + 1}, 15);
        if (is_quantised)
            pick_quantisation(dice, domain->gpu_arch ? on_gpu : on_simulator, fuzz_case);
        if (domain->is_ragged || dice_percent(&(Dice){~dice->state}, is_quantised ? 30 : 15))
            pick_groups(dice, domain->gpu_arch ? on_gpu : on_simulator, fuzz_case);
        else
            pick_ranks(dice, &fuzz_case->gemm, fuzz_case->placements);
        for (int which = ARGUMENT_A; is_quantised && which <= ARGUMENT_B; which++)
            if (fuzz_case->placements[which].is_vector) // a written product must have all the batches
                fuzz_case->placements[1 - which] = (Placement){0};
        return;
    }
    const evt_type *types = fuzz_case->types;
    Allowance allowance = !domain->gpu_arch ? on_simulator : dice_percent(dice, 4) ? rarely : on_gpu;
    fuzz_case->conv = conv_case_pick(dice, kind, types[0] == types[1] ? types[0] : EVT_TYPE_UNSET, allowance.elements,
                                     allowance.products);
}

static void pick_placement(Dice *dice, const evt_tensor *tensor, bool is_read, Placement *placement) {
    int per_vector = 128 / type_bits(tensor->type), per_byte = type_is_nibble(tensor->type) ? 2 : 1;
    for (int changes = ONE_NUMBER(dice, 0, 0, 0, 0, 0, 0, 1, 1, 1, 2, 3); tensor->rank && changes > 0; changes--) {
        unsigned axis = 1U << dice_below(dice, tensor->rank);
        switch (dice_below(dice, 10)) {
        case 0:
        case 1:
            placement->order = tensor->rank > 2 && dice_percent(dice, 30) ? ORDER_FORTRAN : ORDER_COLUMN;
            break;
        case 2:
            placement->pad = dice_between(dice, 1, 5);
            break;
        case 3:
        case 4: // aligns the rows, even ragged ones
            placement->pad = per_vector - (int)(tensor->shape[tensor->rank - 1] % per_vector);
            break;
        case 5:
        case 6:
            placement->offset = ONE_NUMBER(dice, per_byte, 3 * per_byte, per_vector / 2, per_vector);
            break;
        case 7:
            placement->step = dice_between(dice, 2, 3);
            break;
        default:
            *(is_read && dice_percent(dice, 50) ? &placement->zeroed : &placement->flipped) |= axis;
        }
    }
}

static const evt_tensor *tensor_named(const CheckRequest *request, const char *name) {
    const evt_tensor *tensor = request->arguments;
    while (strcmp(tensor->name, name) != 0)
        tensor++;
    return tensor;
}

static void pick_placements(const Author *author) {
    Dice *dice = author->dice;
    FuzzCase *fuzz_case = author->fuzz_case;
    CheckRequest request = case_request(author->scope, fuzz_case);
    for (int which = ARGUMENT_A; which <= ARGUMENT_B; which++) {
        Placement *placement = &fuzz_case->placements[which];
        if (!fuzz_case->conv.kind && dice_percent(dice, 30))
            placement->order = which == ARGUMENT_A ? ORDER_COLUMN : ORDER_ROW;
        if (dice_percent(dice, 60))
            pick_placement(dice, &request.arguments[which], true, placement);
    }
    for (int i = 0; i < fuzz_case->statement_count; i++) {
        Statement *statement = &fuzz_case->statements[i];
        bool is_input = statement->role == ROLE_INPUT;
        if (is_input && dice_percent(dice, *statement->text ? 2 : 35)) {
            statement->placement.is_scalar = true;
            statement->placement.is_scalar = author_accepts(author, NULL); // a written product may need its shape
        } else if (is_input || statement->is_output) {
            pick_placement(dice, tensor_named(&request, statement->name), is_input, &statement->placement);
        }
    }
}

/* Takes the first pair that is legal, once the output has the input's type. */
static void pick_in_place(const Author *author) {
    Statement *begin = author->fuzz_case->statements;
    for (Statement *output = begin + author->fuzz_case->statement_count; output-- > begin;)
        for (const Statement *input = begin; output->is_output && input < begin + author->fuzz_case->statement_count;
             input++) {
            if (output->role != ROLE_VALUE || input->role != ROLE_INPUT || input->placement.zeroed ||
                input->is_prepared)
                continue;
            Statement before = *output;
            memcpy(output->in_place, input->name, sizeof output->in_place);
            output->placement = (Placement){0};
            output->type = EVT_TYPE_UNSET;
            output->stored_type = input->type;
            if (author_accepts(author, NULL))
                return;
            *output = before;
        }
}

/* B, and most of the other inputs that the product reads. */
static void pick_prepared(Dice *dice, FuzzCase *fuzz_case) {
    const Statement *product = case_find(fuzz_case, ROLE_PRODUCT, "accum");
    fuzz_case->prepares_b = true;
    for (Statement *input = fuzz_case->statements; product && input < product; input++)
        input->is_prepared = input->role == ROLE_INPUT && dice_percent(dice, 92);
}

typedef struct Planning {
    const FuzzCase *fuzz_case;
    const Plan *plan;
} Planning;

static void plan_case(Scope *scope, void *context) {
    Planning *planning = context;
    CheckRequest request = case_request(scope, planning->fuzz_case);
    planning->plan = plan_build(scope, request.dag, request_addressed_arguments(scope, &request), request.options,
                                target_for_arch(scope, request.options->arch));
}

/* One of those that can run the case. A specialist seldom can, and is then preferred. */
static void pick_mainloop(Scope *scope, Dice *dice, FuzzCase *fuzz_case) {
    for (int row = 0; row < MAINLOOP_COUNT; row++) {
        fuzz_case->options.mainloop = mainloop_names[row];
        if (dice_percent(dice, 65) && scope_run(scope, NULL, plan_case, &(Planning){fuzz_case}) != EVT_ERROR_ARGUMENT)
            return;
    }
    fuzz_case->options.mainloop = NULL;
}

static void pick_configuration(Scope *scope, Dice *dice, FuzzCase *fuzz_case) {
    evt_options *options = &fuzz_case->options;
    Planning planning = {fuzz_case};
    plan_case(scope, &planning);
    if (planning.plan->alternatives.count == 0)
        return;
    const Config *config = &planning.plan->alternatives.items[dice_below(dice, planning.plan->alternatives.count)];
    memcpy(options->tile, config->tile, sizeof options->tile);
    options->schedule = config->schedule;
    options->cluster = config->cluster;
    options->cluster_n = config->cluster > 1 && dice_percent(dice, 25) ? 2 : config->cluster_n;
    options->mainloop = config->mainloop;
    options->stages = dice_percent(dice, 35) ? dice_between(dice, 2, 9) : 0;
    while (options->stages && scope_run(scope, NULL, plan_case, &planning) == EVT_ERROR_ARGUMENT)
        options->stages = options->stages > 2 ? options->stages - 1 : 0;
}

/* These suit only some of the plans that the other options ask for. */
static void pick_where_possible(Scope *scope, Dice *dice, FuzzCase *fuzz_case) {
    evt_options *options = &fuzz_case->options, before = *options;
    bool sums_in_cluster = options->split_k > 1 && dice_percent(dice, 60), is_invariant = dice_percent(dice, 12);
    options->split_k_mode = sums_in_cluster ? EVT_SPLIT_CLUSTER : options->split_k_mode;
    options->invariant = is_invariant;
    if ((sums_in_cluster || is_invariant) &&
        scope_run(scope, NULL, plan_case, &(Planning){fuzz_case}) == EVT_ERROR_ARGUMENT)
        *options = before;
}

static void pick_options(Scope *scope, Dice *dice, FuzzCase *fuzz_case) {
    evt_options *options = &fuzz_case->options;
    options->math = dice_percent(dice, 15) ? EVT_MATH_PRECISE : EVT_MATH_FAST;
    options->fuse = dice_percent(dice, 7) ? EVT_FUSE_NONE : EVT_FUSE_ALL;
    options->alignment = dice_percent(dice, 8) ? 1 << dice_below(dice, 5) : 0;
    if (dice_percent(dice, 20)) {
        options->split_k = ONE_NUMBER(dice, 2, 2, 3, 3, 4, 7, 201);
        options->split_k_mode = ONE_OF(dice, evt_split_mode, EVT_SPLIT_SERIAL, EVT_SPLIT_SERIAL, EVT_SPLIT_PARALLEL);
    } else if (dice_percent(dice, 70)) {
        options->split_k = 1; // or small problems would often split by themselves, and fuse nothing
    }
    if (dice_percent(dice, 70))
        pick_mainloop(scope, dice, fuzz_case);
    if (dice_percent(dice, 55))
        pick_configuration(scope, dice, fuzz_case);
    pick_where_possible(scope, dice, fuzz_case);
}

void fuzz_generate(Scope *scope, const FuzzDomain *domain, int64_t number, FuzzCase *fuzz_case) {
    Dice dice = {domain->seed};
    dice.state = dice_roll(&(Dice){dice_roll(&dice) + (uint64_t)number});
    memset(fuzz_case, 0, sizeof *fuzz_case);
    fuzz_case->seed = (uint64_t)dice_below(&dice, 1000);
    fuzz_case->fills = 1U << FILL_INTEGER | 1U << ONE_OF(&dice, Fill, FILL_GAUSSIAN, FILL_GAUSSIAN, FILL_UNIFORM,
                                                         FILL_SPARSE, FILL_SPECIAL, FILL_SPECIAL);
    fuzz_case->options.arch = pick_arch(&dice, domain);
    pick_types(&dice, fuzz_case);
    pick_problem(&dice, domain, fuzz_case);

    Author author = author_create(scope, &dice, fuzz_case);
    author_write_program(&author);
    pick_placements(&author);
    if (dice_percent(&dice, fuzz_case->is_packed || fuzz_case->is_scaled ? 45 : 5))
        pick_prepared(&dice, fuzz_case);
    if (dice_percent(&dice, 35))
        pick_in_place(&author);
    pick_options(scope, &dice, fuzz_case);
}
