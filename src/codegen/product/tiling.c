#include "codegen/product/tiling.h"

#include "codegen/product/views.h"
#include "support/text.h"

enum { STORED_ACCUM_BYTES = PATCH_ROWS * PATCH_COLUMNS * 4 };

static int accumulator_registers(const Tiling *tiling) { return tiling->blocks * tiling_columns(tiling) / 2; }

static unsigned width_bit(const Tiler *tiler, const TileShape *shape) {
    return 1U << (shape->n >> tiler->rules->is_side_by_side) / 64;
}

/* Clusters leave some multiprocessors idle, which costs a low tile more than storing its few sums does. */
evt_split_mode tile_split_mode(const Tiler *tiler, int tile_rows) {
    const evt_options *options = tiler->lowering->options;
    bool takes_cluster = tiler->rules->prefers_cluster_sums && options->split_k <= MOST_CLUSTER_BLOCKS &&
                         (tile_rows >= 128 || options->invariant);
    return options->split_k_mode ? options->split_k_mode : takes_cluster ? EVT_SPLIT_CLUSTER : EVT_SPLIT_PARALLEL;
}

/* Returns why it does not fit, if it does not. */
static const char *fit(const Tiler *tiler, const TileShape *shape, int stages, int slot_bytes, Tiling *tiling) {
    Lowering *lowering = tiler->lowering;
    Target target = lowering->plan->target;
    *tiling = (Tiling){{{shape->m, shape->n, tiler->arithmetic->step}, stages, shape->schedule, 1, 1},
                       .is_side_by_side = tiler->rules->is_side_by_side,
                       .sums_in_cluster = tile_split_mode(tiler, shape->m) == EVT_SPLIT_CLUSTER,
                       .efficiency = shape->efficiency};
    tiling->config.mainloop = tiler->rules->name;
    int scratch = tiler->rules->fit(tiler, slot_bytes, tiling);
    tiling->staging_bytes = tiling->slots * slot_bytes;
    if (tiling->shared_bytes > target.shared_bytes)
        return scope_printf(lowering->scope, "%d stages of it need %d bytes of shared memory, and %s has %d",
                            tiling->config.stages, tiling->shared_bytes, target_arch_name(lowering->scope, target.arch),
                            target.shared_bytes);
    if (lowering->options->split_k_mode == EVT_SPLIT_CLUSTER && !tiling_holds_sums(tiling))
        return scope_printf(lowering->scope, "%d stages of it are too few to pass a slice's sums through",
                            tiling->config.stages);
    if (accumulator_registers(tiling) + scratch > 192 || tiling->threads > 384)
        return scope_printf(lowering->scope, "it needs too many registers with %s operands",
                            type_name(lowering->dag->accum->operands[0]->type));
    return NULL;
}

static bool is_allowed(const evt_options *options, const TileShape *shape) {
    return (!options->tile[0] || options->tile[0] == shape->m) && (!options->tile[1] || options->tile[1] == shape->n) &&
           (!options->schedule || options->schedule == shape->schedule);
}

static _Noreturn void refuse(const Tiler *tiler, const char *reason) {
    Lowering *lowering = tiler->lowering;
    const evt_options *options = lowering->options;
    Text text = {lowering->scope};
    if (options->tile[0] || options->tile[1] || options->tile[2])
        text_printf(&text, "tile %dx%dx%d is impossible: ", options->tile[0], options->tile[1], options->tile[2]);
    else
        text_append(&text, "no tile is possible with these options: ");
    if (reason) {
        text_append(&text, reason);
    } else {
        text_printf(&text, "for these operands the %s mainloop has the tiles", tiler->rules->name);
        const TileShape *shapes = tiler->rules->shapes;
        for (const TileShape *shape = shapes; shape->m; shape++) {
            text_printf(&text, " %dx%dx%d", shape->m, shape->n, tiler->arithmetic->step);
            if (shape[1].schedule != shape->schedule)
                text_printf(&text, " (%s)", shape->schedule == EVT_SCHEDULE_PINGPONG ? "pingpong" : "cooperative");
        }
    }
    fail(lowering->scope, EVT_ERROR_ARGUMENT, "%s", text_string(&text));
}

unsigned tile_widths(const Tiler *tiler) {
    Lowering *lowering = tiler->lowering;
    const evt_options *options = lowering->options;
    int cluster = options->cluster > options->cluster_n ? options->cluster : options->cluster_n;
    if (options->cluster * options->cluster_n > MOST_CLUSTER_BLOCKS)
        fail(lowering->scope, EVT_ERROR_ARGUMENT, "a cluster of %d by %d blocks is impossible: the limit is %d in all",
             options->cluster, options->cluster_n, MOST_CLUSTER_BLOCKS);
    if (cluster > 1 && tiler->rules->most_cluster == 1)
        fail(lowering->scope, EVT_ERROR_ARGUMENT,
             "cluster %d is impossible: clusters need sm_90a and the wgmma mainloop", cluster);
    if (options->split_k_mode == EVT_SPLIT_CLUSTER && tiler->rules->fewest_steps &&
        (!tiler->rules->is_persistent || cluster > 1 || options->split_k > MOST_CLUSTER_BLOCKS))
        fail(lowering->scope, EVT_ERROR_ARGUMENT,
             "adding slices in a cluster is impossible: it needs sm_90a's wgmma, at most %d slices, and no other "
             "cluster",
             MOST_CLUSTER_BLOCKS);
    if (options->tile[2] && options->tile[2] != tiler->arithmetic->step)
        refuse(tiler, NULL);
    unsigned widths = 0;
    const char *reason = NULL;
    for (const TileShape *shape = tiler->rules->shapes; shape->m; shape++) {
        Tiling tiling;
        if (is_allowed(options, shape) && !(reason = fit(tiler, shape, options->stages, 0, &tiling)))
            widths |= width_bit(tiler, shape);
    }
    if (!widths)
        refuse(tiler, reason);
    return widths;
}

bool tile_has_room(const Tiler *tiler, unsigned widths, int slot_bytes) {
    for (const TileShape *shape = tiler->rules->shapes; shape->m; shape++)
        if (widths & width_bit(tiler, shape) && (!tiler->fusion || is_allowed(tiler->lowering->options, shape)) &&
            !fit(tiler, shape, 0, slot_bytes, &(Tiling){0}))
            return true;
    return false;
}

enum { USUAL_ACCUMULATORS = 128 }; // of a thread

typedef enum Room { ROOM_NONE, ROOM_DOUBTFUL, ROOM_ENOUGH } Room;

/* A large tile that spills in its epilogue often beats a small one that does not. Promoted sums would spill at every
 * step, and a cluster that shares rows waits for its slowest block. */
static bool prices_spills(const Tiler *tiler) {
    return tiler->rules->prices_spills && !tiler->arithmetic->promotes && !tiler->fusion->exchanged_bytes;
}

/* Spills are slow but never wrong, so this only steers the choice. */
static Room room_in_registers(const Tiler *tiler, const Tiling *tiling, const Epilogue *epilogue) {
    int accumulators = accumulator_registers(tiling);
    if (accumulators <= USUAL_ACCUMULATORS)
        return accumulators + epilogue->registers <= tiler->rules->registers ? ROOM_ENOUGH : ROOM_DOUBTFUL;
    if (epilogue->cost > 48) // it would be slow to compile
        return ROOM_NONE;
    if (epilogue->registers <= 28)
        return ROOM_ENOUGH;
    return epilogue->registers <= 44 && prices_spills(tiler) ? ROOM_DOUBTFUL : ROOM_NONE;
}

/* Cooperative consumers are in their epilogues together, and the ring can then spare them a stage. */
static void place_inputs(const Tiler *tiler, const Fusion *fusion, const Epilogue *epilogue, Tiling *tiling) {
    const Config *config = &tiling->config;
    int patches = tiling->blocks * tiling_columns(tiling) / (PATCH_COLUMNS * fusion->parts.count);
    if (!epilogue->input_bytes || patches <= tiling->slots)
        return;
    if (config->schedule == EVT_SCHEDULE_COOPERATIVE && !tiling->is_side_by_side &&
        !sums_in_kernel(config->split_k_mode))
        tiling->borrowed_slots = at_most(stage_bytes_of(tiler->arithmetic, config) / (8 * epilogue->slot_bytes),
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

static bool has_scattered_traffic(const Epilogue *epilogue) {
    bool is_scattered = false;
    for (int i = 0; i < epilogue->fetches.count; i++)
        is_scattered |= epilogue->fetches.items[i].route == ROUTE_PAIRS;
    return is_scattered;
}

static bool has_rival(const Lowering *lowering, const Epilogue *epilogue) {
    bool needs_whole_rows = false;
    for (int i = 0; i < epilogue->reductions.count; i++) {
        const KernelReduction *reduction = epilogue->reductions.items[i];
        needs_whole_rows |=
            reduction->reach == REACH_ROW && (reduction->count || reduction->sweep < epilogue->last_sweep);
    }
    return needs_whole_rows && !lowering->defers_rows && !lowering->dag->convolution &&
           !lowering->sizes->wants_generality && lowering->options->cluster_n < 2 && !lowering->options->tile[1] &&
           !sums_in_kernel(lowering->options->split_k_mode);
}

static const int cluster_shapes[][2] = {{1, 0}, {2, 0}, {1, 2}}; // alone, sharing B, and sharing A

/* Sharing an operand pays only where its loads bound the mainloop. */
static void offer_clusters(const Lowering *lowering, TileMenu *menu, Tiling tiling, bool may_pay) {
    const evt_options *options = lowering->options;
    if (tiling.exchange_bytes) {
        tiling.config.cluster = options->cluster ? options->cluster : 1;
        PUSH(lowering->scope, menu->tilings, tiling);
        return;
    }
    int count = !may_pay || options->cluster || options->cluster_n ? 1
                : menu->is_convolution                             ? 2
                                                                   : COUNT_OF(cluster_shapes);
    for (int i = 0; i < count; i++) {
        tiling.config.cluster = options->cluster ? options->cluster : cluster_shapes[i][0];
        tiling.config.cluster_n = options->cluster_n > 1 ? options->cluster_n : cluster_shapes[i][1];
        tiling.needs |= i ? FOR_SLOW_LOADS : 0;
        PUSH(lowering->scope, menu->tilings, tiling);
    }
}

TileMenu *tile_menu(const Tiler *tiler, const Fusion *fusion, const Epilogue *epilogue, Loads loads) {
    Lowering *lowering = tiler->lowering;
    const evt_options *options = lowering->options;
    TileMenu *menu = NEW(lowering->scope, TileMenu, 1);
    *menu = (TileMenu){.rules = tiler->rules,
                       *tiler->arithmetic,
                       lowering->plan->target.processors,
                       epilogue->cost,
                       count_row_reductions(epilogue),
                       tiler->rules->fewest_steps ? options->split_k : 1,
                       has_scattered_traffic(epilogue),
                       lowering->dag->convolution,
                       has_rival(lowering, epilogue),
                       lowering->defers_rows,
                       {product_reuse(lowering, ARGUMENT_A), product_reuse(lowering, ARGUMENT_B)},
                       {lowering->view.batches, lowering->view.m, lowering->view.n, tiler->arithmetic->steps,
                        loads.ragged_steps, loads.pitches[ARGUMENT_A], loads.pitches[ARGUMENT_B]},
                       epilogue->slot_bytes};
    int uses = tiler->arithmetic->promotes ? FOR_PROMOTED : FOR_PLAIN | (menu->row_reductions ? FOR_ROW_REDUCTIONS : 0);
    uses |= tiler->arithmetic->scale_block ? FOR_SCALED : 0;
    uses |= USUAL_ACCUMULATORS + epilogue->registers > tiler->rules->registers ? FOR_MANY_REGISTERS : 0;
    const char *reason = NULL;
    int best_rank = 0;
    for (const TileShape *shape = tiler->rules->shapes; shape->m; shape++) {
        bool stores_slices = options->split_k > 1 && !sums_in_kernel(tile_split_mode(tiler, shape->m));
        int slot_bytes = stores_slices ? STORED_ACCUM_BYTES : epilogue->slot_bytes;
        Tiling tiling;
        if (!is_allowed(options, shape) || !(fusion->widths & width_bit(tiler, shape)) ||
            (reason = fit(tiler, shape, options->stages, slot_bytes, &tiling)))
            continue;
        place_inputs(tiler, fusion, epilogue, &tiling);
        if (!options->stages && tiler->rules->trades_stages && has_spare_stage(&tiling, epilogue)) {
            fit(tiler, shape, tiling.config.stages - 1, slot_bytes, &tiling);
            place_inputs(tiler, fusion, epilogue, &tiling);
        }
        if (tiler->rules->is_persistent && !tiling.is_side_by_side && tiling.config.stages < 4)
            tiling.efficiency *= tiling.config.stages == 3 ? 0.98 : 0.7;
        bool is_usual = shape->usual & uses;
        Room room = room_in_registers(tiler, &tiling, epilogue);
        tiling.may_spill = room == ROOM_DOUBTFUL && prices_spills(tiler);
        int rank = 2 * (int)(tiling.may_spill ? ROOM_ENOUGH : room) + is_usual;
        int needs = shape->usual & FOR_SOME_SIZES;
        if (!is_usual && needs && rank + 1 == best_rank && menu->tilings.count)
            tiling.needs = needs, rank++;
        if (rank > best_rank)
            menu->tilings.count = 0;
        if (rank >= best_rank)
            offer_clusters(lowering, menu, tiling, tiler->rules->most_cluster > 1 && !tiling.sums_in_cluster);
        best_rank = rank > best_rank ? rank : best_rank;
    }
    if (!menu->tilings.count)
        refuse(tiler, reason);
    return menu;
}

/* Two such tiles would then need room for states whose size this plan does not know. */
static bool may_exchange_in_pairs(const Tiler *tiler, const TileShape *shape) {
    const Dag *dag = tiler->lowering->dag;
    int64_t columns = tiler->lowering->view.n->value;
    bool reduces = false;
    for (int id = dag->accum->id; id < dag->nodes.count; id++)
        reduces |= dag->nodes.items[id]->kind == NODE_REDUCE || dag->nodes.items[id]->kind == NODE_TOP;
    return reduces && columns > shape->n && columns <= 2 * shape->n;
}

void tile_list_alternatives(const Tiler *tiler) {
    Plan *plan = tiler->lowering->plan;
    const Tiler plain = {tiler->lowering, tiler->rules, tiler->arithmetic};
    // Another width may have to cut the epilogue.
    int slot_bytes = plan->menu->slot_bytes > STORED_ACCUM_BYTES ? plan->menu->slot_bytes : STORED_ACCUM_BYTES;
    for (const TileShape *shape = tiler->rules->shapes; shape->m; shape++)
        for (int i = 0; i < (tiler->rules->most_cluster == 1 ? 1
                             : plan->dag->convolution        ? 2
                                                             : COUNT_OF(cluster_shapes));
             i++) {
            Tiling tiling;
            bool spans = tiler->fusion->exchanged_bytes && cluster_shapes[i][1];
            if (spans ? !(tiler->fusion->widths & width_bit(tiler, shape))
                      : cluster_shapes[i][1] && may_exchange_in_pairs(tiler, shape))
                continue;
            bool fits = !fit(spans ? tiler : &plain, shape, 0, slot_bytes, &tiling);
            tiling.config.cluster = cluster_shapes[i][0];
            tiling.config.cluster_n = spans ? tiling.config.cluster_n : cluster_shapes[i][1];
            if (fits && tile_takes_rows(shape->m, plan->menu->ragged, tiler->lowering->view.m->value))
                PUSH(tiler->lowering->scope, plan->alternatives, tiling.config);
        }
}

/* Rolling costs a move for each accumulator, which a short epilogue would notice. It also keeps all their registers
 * taken to the end, which leaves the widest tiles too few to stage a store. */
bool tiling_should_roll(const Tiling *tiling, const Epilogue *epilogue) {
    enum { LONGEST_UNROLLED = 20 * 128 }; // instructions of one thread
    int accumulators =
        accumulator_registers(tiling) < USUAL_ACCUMULATORS ? USUAL_ACCUMULATORS : accumulator_registers(tiling);
    return epilogue->may_roll && epilogue->cost * accumulators > LONGEST_UNROLLED &&
           (accumulators == USUAL_ACCUMULATORS || !epilogue->stores.count);
}

Tiling tiling_refit(const Tiler *tiler, const Tiling *tiling, const Fusion *fusion, const Epilogue *epilogue) {
    Lowering *lowering = tiler->lowering;
    const Config *config = &tiling->config;
    const TileShape shape = {config->tile[0], config->tile[1], config->schedule};
    Tiling refitted;
    const char *reason = fit(tiler, &shape, lowering->options->stages, epilogue->slot_bytes, &refitted);
    if (refitted.config.stages > config->stages) // no more than the menu had, so that the result can be asked for
        reason = fit(tiler, &shape, config->stages, epilogue->slot_bytes, &refitted);
    if (reason)
        refuse(tiler, reason);
    int stages = refitted.config.stages;
    refitted.config = *config;
    refitted.config.stages = stages;
    place_inputs(tiler, fusion, epilogue, &refitted);
    refitted.is_rolled = tiling_should_roll(&refitted, epilogue);
    return refitted;
}
