#include "codegen/product/tiling.h"

#include "codegen/product/view.h"
#include "support/text.h"

enum { MOST_STAGES = 12, MOST_SLOTS = 4, CONTROL_BYTES = 512 };
enum { STORED_ACCUM_BYTES = PATCH_ROWS * PATCH_COLUMNS * 4 };

/* When a tile is considered without being asked for. Few are, so that a sweep over sizes compiles few kernels. */
enum { FOR_PLAIN = 1, FOR_PROMOTED = 2, FOR_BOTH = 3, FOR_ROW_REDUCTIONS = 4 };

typedef struct TileShape {
    int m, n;
    evt_schedule schedule;
    double efficiency;
    int usual;
} TileShape;

// clang-format off
static const TileShape hopper_shapes[] = {
    {128, 256, EVT_SCHEDULE_COOPERATIVE, 1.00, FOR_PLAIN},
    {256, 128, EVT_SCHEDULE_COOPERATIVE, 0.98, FOR_PROMOTED},
    {128, 192, EVT_SCHEDULE_COOPERATIVE, 0.95},
    {128, 128, EVT_SCHEDULE_COOPERATIVE, 0.88, FOR_PROMOTED},
    {128,  64, EVT_SCHEDULE_COOPERATIVE, 0.65, FOR_PROMOTED},
    {128, 192, EVT_SCHEDULE_PINGPONG,    0.985, FOR_PLAIN},
    {128, 128, EVT_SCHEDULE_PINGPONG,    0.90, FOR_PLAIN},
    {128,  64, EVT_SCHEDULE_PINGPONG,    0.66, FOR_PLAIN},
    { 64, 256, EVT_SCHEDULE_PINGPONG,    0.89, FOR_ROW_REDUCTIONS},
    { 64, 192, EVT_SCHEDULE_PINGPONG,    0.86},
    { 64, 128, EVT_SCHEDULE_PINGPONG,    0.72, FOR_BOTH},
    { 64,  64, EVT_SCHEDULE_PINGPONG,    0.455, FOR_PLAIN},
    {0},
};
static const TileShape mma_shapes[] = {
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

static const TileShape *shapes_of(const Mainloop *mainloop) { return mainloop->is_hopper ? hopper_shapes : mma_shapes; }

static int at_most(int value, int limit) { return value < limit ? value : limit; }

void options_validate(Scope *scope, const evt_options *options) {
    const struct {
        const char *name;
        int value, least, most;
    } ranges[] = {
        {"math", (int)options->math, 0, EVT_MATH_PRECISE},
        {"fuse", (int)options->fuse, 0, EVT_FUSE_NONE},
        {"schedule", (int)options->schedule, 0, EVT_SCHEDULE_PINGPONG},
        {"split-K mode", (int)options->split_k_mode, 0, EVT_SPLIT_PARALLEL},
        {"split-K", options->split_k, 1, INT32_MAX},
        {"cluster", options->cluster, 1, 2},
        {"stages", options->stages, 2, MOST_STAGES},
    };
    for (int i = 0; i < COUNT_OF(ranges); i++)
        if (ranges[i].value != 0 && (ranges[i].value < ranges[i].least || ranges[i].value > ranges[i].most))
            fail(scope, EVT_ERROR_ARGUMENT, "%s %d is impossible: it must be from %d to %d%s", ranges[i].name,
                 ranges[i].value, ranges[i].least, ranges[i].most,
                 ranges[i].most == MOST_STAGES ? ", and the stages must fit in shared memory" : "");
    if (options->alignment < 0 || (options->alignment & (options->alignment - 1)))
        fail(scope, EVT_ERROR_ARGUMENT, "alignment %d is impossible: it must be a power of two, in elements",
             options->alignment);
}

/* Hopper takes all the stages that fit beside one slot for each warp, and then all the slots. */
static void fit_hopper(Tiling *tiling, int stage_bytes, int slot_bytes, int limit) {
    Config *config = &tiling->config;
    int room = limit - CONTROL_BYTES, all_warps = 8 * slot_bytes;
    if (!config->stages)
        config->stages = at_most((room - all_warps) / stage_bytes, MOST_STAGES);
    config->stages = config->stages < 2 ? 2 : config->stages;
    int slots = slot_bytes ? at_most((room - config->stages * stage_bytes) / all_warps, MOST_SLOTS) : 1;
    tiling->slots = slots < 1 ? 1 : slots;
    tiling->threads = 384;
    tiling->shared_bytes = config->stages * stage_bytes + tiling->slots * all_warps + CONTROL_BYTES;
}

/* mma.sync hides its barriers behind a second block, so it leaves room for one if three stages then fit. */
static void fit_mma(Tiling *tiling, int stage_bytes, int slot_bytes, Target target) {
    Config *config = &tiling->config;
    int beside_another = target.shared_bytes / 2 / stage_bytes;
    if (!config->stages)
        config->stages =
            at_most(beside_another >= 3 ? beside_another : target.shared_bytes / stage_bytes, target.arch < 80 ? 2 : 4);
    config->stages = config->stages < 2 ? 2 : config->stages;
    tiling->slots = 1;
    tiling->threads = 2 * config->tile[0] / tiling->blocks;
    int for_stages = config->stages * stage_bytes, for_epilogue = tiling->threads / 32 * slot_bytes + CONTROL_BYTES;
    tiling->shared_bytes = for_stages > for_epilogue ? for_stages : for_epilogue;
}

static int accumulator_registers(const Tiling *tiling) { return tiling->blocks * tiling->config.tile[1] / 2; }

static int stage_bytes_of(const Mainloop *mainloop, const Config *config) {
    return mainloop->planes * (config->tile[0] + config->tile[1]) * STEP_BYTES;
}

/* Returns why it does not fit, if it does not. */
static const char *fit(const Lowering *lowering, const Mainloop *mainloop, const TileShape *shape, int stages,
                       int slot_bytes, Tiling *tiling) {
    Target target = lowering->plan->target;
    *tiling = (Tiling){{{shape->m, shape->n, mainloop->step}, stages, shape->schedule, 1, 1},
                       .efficiency = shape->efficiency};
    int stage_bytes = stage_bytes_of(mainloop, &tiling->config), scratch = 0;
    if (mainloop->is_hopper) {
        tiling->blocks = shape->m / (shape->schedule == EVT_SCHEDULE_PINGPONG ? 64 : 128);
        scratch = mainloop->promotes ? (shape->n % 128 ? shape->n : 128) / 2 : 0;
        fit_hopper(tiling, stage_bytes, slot_bytes, target.shared_bytes);
    } else {
        bool has_registers = mainloop->multiply == MULTIPLY_DIRECT && target.arch >= 80 && !lowering->dag->convolution;
        tiling->blocks = has_registers && shape->m >= 128 && shape->n <= 128 ? 2 : 1;
        fit_mma(tiling, stage_bytes, slot_bytes, target);
    }
    tiling->staging_bytes = tiling->slots * slot_bytes;
    if (tiling->shared_bytes > target.shared_bytes)
        return scope_printf(lowering->scope, "%d stages of it need %d bytes of shared memory, and %s has %d",
                            tiling->config.stages, tiling->shared_bytes, target_arch_name(lowering->scope, target.arch),
                            target.shared_bytes);
    if (accumulator_registers(tiling) + scratch > 192 || tiling->threads > 384)
        return scope_printf(lowering->scope, "it needs too many registers with %s operands",
                            type_name(lowering->dag->accum->operands[0]->type));
    return NULL;
}

static bool is_allowed(const evt_options *options, const TileShape *shape) {
    return (!options->tile[0] || options->tile[0] == shape->m) && (!options->tile[1] || options->tile[1] == shape->n) &&
           (!options->schedule || options->schedule == shape->schedule);
}

static _Noreturn void refuse(const Lowering *lowering, const Mainloop *mainloop, const char *reason) {
    const evt_options *options = lowering->options;
    Text text = {lowering->scope};
    if (options->tile[0] || options->tile[1] || options->tile[2])
        text_printf(&text, "tile %dx%dx%d is impossible: ", options->tile[0], options->tile[1], options->tile[2]);
    else
        text_append(&text, "no tile is possible with these options: ");
    if (reason) {
        text_append(&text, reason);
    } else {
        text_printf(&text, "for these operands the %s mainloop has the tiles",
                    mainloop->is_hopper ? "wgmma" : "mma.sync");
        const TileShape *shapes = shapes_of(mainloop);
        for (const TileShape *shape = shapes; shape->m; shape++) {
            text_printf(&text, " %dx%dx%d", shape->m, shape->n, mainloop->step);
            if (shape[1].schedule != shape->schedule)
                text_printf(&text, " (%s)", shape->schedule == EVT_SCHEDULE_PINGPONG ? "pingpong" : "cooperative");
        }
    }
    fail(lowering->scope, EVT_ERROR_ARGUMENT, "%s", text_string(&text));
}

unsigned tile_widths(const Lowering *lowering, const Mainloop *mainloop) {
    const evt_options *options = lowering->options;
    if (options->cluster > 1 && !mainloop->is_hopper)
        fail(lowering->scope, EVT_ERROR_ARGUMENT, "cluster %d is impossible: clusters need sm_90a", options->cluster);
    if (options->tile[2] && options->tile[2] != mainloop->step)
        refuse(lowering, mainloop, NULL);
    unsigned widths = 0;
    const char *reason = NULL;
    for (const TileShape *shape = shapes_of(mainloop); shape->m; shape++) {
        Tiling tiling;
        if (is_allowed(options, shape) && !(reason = fit(lowering, mainloop, shape, options->stages, 0, &tiling)))
            widths |= 1U << shape->n / 64;
    }
    if (!widths)
        refuse(lowering, mainloop, reason);
    return widths;
}

/* Spills are slow but never wrong, so this only steers the choice. */
static bool has_registers_for(const Mainloop *mainloop, const Tiling *tiling, const Epilogue *epilogue) {
    int accumulators = accumulator_registers(tiling);
    if (accumulators > 128)
        return epilogue->registers <= 28 && epilogue->cost <= 48; // a longer one would also be slow to compile
    return accumulators + epilogue->registers <= (mainloop->is_hopper ? 208 : 224);
}

/* Cooperative consumers are in their epilogues together, and the ring can then spare them a stage. */
static void place_inputs(const Mainloop *mainloop, const Fusion *fusion, const Epilogue *epilogue, Tiling *tiling) {
    const Config *config = &tiling->config;
    int patches = tiling->blocks * config->tile[1] / (PATCH_COLUMNS * fusion->parts.count);
    if (!epilogue->input_bytes || patches <= tiling->slots)
        return;
    if (config->schedule == EVT_SCHEDULE_COOPERATIVE && config->split_k_mode != EVT_SPLIT_SERIAL)
        tiling->borrowed_slots = at_most(stage_bytes_of(mainloop, config) / (8 * epilogue->slot_bytes),
                                         at_most(patches, MOST_SLOTS) - tiling->slots);
    tiling->late_patches = patches - tiling->slots - tiling->borrowed_slots;
}

/* Whether a stage is better spent on slots for the inputs: the sixth beside a long epilogue, which leaves the mainloop
 * time to spare, and the fifth if each patch would otherwise wait for the one before. */
static bool has_spare_stage(const Tiling *tiling, const Epilogue *epilogue) {
    enum { LONG_EPILOGUE = 32 };
    const Config *config = &tiling->config;
    return config->schedule == EVT_SCHEDULE_PINGPONG && tiling->late_patches &&
           (config->stages == 6 ? epilogue->cost >= LONG_EPILOGUE : config->stages == 5 && tiling->slots == 1);
}

static int count_row_reductions(const Epilogue *epilogue) {
    int count = 0;
    for (int i = 0; i < epilogue->reductions.count; i++)
        count += epilogue->reductions.items[i]->reach == REACH_ROW;
    return count;
}

TileMenu *tile_menu(Lowering *lowering, const Mainloop *mainloop, const Fusion *fusion, const Epilogue *epilogue,
                    bool awkward_pitch) {
    const evt_options *options = lowering->options;
    TileMenu *menu = NEW(lowering->scope, TileMenu, 1);
    *menu = (TileMenu){.mainloop = *mainloop,
                       lowering->plan->target.processors,
                       epilogue->cost,
                       count_row_reductions(epilogue),
                       options->split_k,
                       {product_reuse(lowering, ARGUMENT_A), product_reuse(lowering, ARGUMENT_B)},
                       {lowering->batches, lowering->m, lowering->n, mainloop->steps},
                       epilogue->slot_bytes};
    int uses = mainloop->promotes ? FOR_PROMOTED : FOR_PLAIN | (menu->row_reductions ? FOR_ROW_REDUCTIONS : 0);
    const char *reason = NULL;
    bool stores_slices = options->split_k > 1 && options->split_k_mode != EVT_SPLIT_SERIAL;
    int best_rank = 0, slot_bytes = stores_slices ? STORED_ACCUM_BYTES : epilogue->slot_bytes;
    for (const TileShape *shape = shapes_of(mainloop); shape->m; shape++) {
        Tiling tiling;
        if (!is_allowed(options, shape) || !(fusion->widths >> shape->n / 64 & 1) ||
            (reason = fit(lowering, mainloop, shape, options->stages, slot_bytes, &tiling)))
            continue;
        place_inputs(mainloop, fusion, epilogue, &tiling);
        if (!options->stages && !mainloop->narrow && has_spare_stage(&tiling, epilogue)) {
            fit(lowering, mainloop, shape, tiling.config.stages - 1, slot_bytes, &tiling);
            place_inputs(mainloop, fusion, epilogue, &tiling);
        }
        // Where rows start in mid-sector, loads bound the mainloop, and sharing B between two blocks relieves them.
        bool shares = awkward_pitch && mainloop->is_hopper;
        tiling.config.cluster = options->cluster                               ? options->cluster
                                : shares && shape->n >= 128 && shape->m >= 128 ? 2
                                                                               : 1;
        if (shares && shape->m + shape->n < 384)
            tiling.efficiency *= 0.75;
        if (mainloop->is_hopper && tiling.config.stages < 4)
            tiling.efficiency *= tiling.config.stages == 3 ? 0.98 : 0.7;
        bool is_usual = shape->usual & uses;
        int rank = 2 * has_registers_for(mainloop, &tiling, epilogue) + is_usual;
        if (rank > best_rank)
            menu->tilings.count = 0;
        if (rank >= best_rank)
            PUSH(lowering->scope, menu->tilings, tiling);
        best_rank = rank > best_rank ? rank : best_rank;
    }
    if (!menu->tilings.count)
        refuse(lowering, mainloop, reason);
    return menu;
}

void tile_list_alternatives(Lowering *lowering, const Mainloop *mainloop) {
    const TileMenu *menu = lowering->plan->menu;
    // Another width may have to cut the epilogue.
    int slot_bytes = menu->slot_bytes > STORED_ACCUM_BYTES ? menu->slot_bytes : STORED_ACCUM_BYTES;
    const Config *chosen = &lowering->plan->config;
    for (const TileShape *shape = shapes_of(mainloop); shape->m; shape++)
        for (int cluster = 1; cluster <= (mainloop->is_hopper ? 2 : 1); cluster++) {
            Tiling tiling;
            bool is_chosen = shape->m == chosen->tile[0] && shape->n == chosen->tile[1] &&
                             shape->schedule == chosen->schedule && cluster == chosen->cluster;
            bool fits = !fit(lowering, mainloop, shape, 0, slot_bytes, &tiling);
            tiling.config.cluster = cluster;
            if (fits || is_chosen)
                PUSH(lowering->scope, lowering->plan->alternatives, is_chosen ? *chosen : tiling.config);
        }
}

/* Rolling costs a move for each accumulator, which a short epilogue would notice. It also keeps all their registers
 * taken to the end, which leaves the widest tiles too few to stage a store. */
static bool should_roll(const Tiling *tiling, const Epilogue *epilogue) {
    enum { LONGEST_UNROLLED = 20 * 128 }; // instructions of one thread
    int accumulators = accumulator_registers(tiling) < 128 ? 128 : accumulator_registers(tiling);
    return epilogue->may_roll && epilogue->cost * accumulators > LONGEST_UNROLLED &&
           (accumulators == 128 || !epilogue->stores.count);
}

Tiling tiling_refit(const Lowering *lowering, const Mainloop *mainloop, const Tiling *tiling, const Fusion *fusion,
                    const Epilogue *epilogue) {
    const Config *config = &tiling->config;
    const TileShape shape = {config->tile[0], config->tile[1], config->schedule};
    Tiling refitted;
    const char *reason = fit(lowering, mainloop, &shape, lowering->options->stages, epilogue->slot_bytes, &refitted);
    if (refitted.config.stages > config->stages) // no more than the menu had, so that the result can be asked for
        reason = fit(lowering, mainloop, &shape, config->stages, epilogue->slot_bytes, &refitted);
    if (reason)
        refuse(lowering, mainloop, reason);
    int stages = refitted.config.stages;
    refitted.config = *config;
    refitted.config.stages = stages;
    place_inputs(mainloop, fusion, epilogue, &refitted);
    refitted.is_rolled = should_roll(&refitted, epilogue);
    return refitted;
}
