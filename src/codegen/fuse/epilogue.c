#include "codegen/fuse/epilogue.h"

#include <stdlib.h>

/* Past these, inputs are read element by element: vectors would take too many registers. */
enum { MOST_VECTORS = 8 };
/* In bytes. A box of shorter rows would put the next one off the 1,024 bytes on which its swizzle must start. */
enum { SHORTEST_BOX_ROW = 1024 / PATCH_ROWS };

const Expr *store_source(const Store *store) {
    const Expr *value = store->value;
    return value->kind == EXPR_MAP && value->variant == OP_CAST && value->type == store->buffer->type
               ? value->operands[0]
               : value;
}

static int element_bytes(evt_type type) { return (type_bits(type) + 7) / 8; }

static int patch_bytes(evt_type type, int ways) { return PATCH_ROWS * PATCH_COLUMNS * element_bytes(type) * ways; }

static bool is_multiple(Size size, int64_t of) { return size_divides(size_literal(size->table, of), size); }

/* The lowest digit of the variable, if the offset moves by `weight` along it. */
static const Digit *contiguous_term(const Index *offset, const Expr *variable, int weight) {
    for (int i = 0; i < offset->count; i++) {
        const Digit *term = &offset->terms[i];
        if (term->variable == variable && size_is(term->stride, 1))
            return size_is(term->weight, weight) ? term : NULL;
    }
    return NULL;
}

static bool varies_along_row(const Expr *expr) {
    return expr_uses(expr, COORDINATE_COLUMN) || expr->needs_accum || expr->sweep;
}

/* Whether every run of `run` columns starts at an offset that is a multiple of `multiple`. */
static bool runs_are_aligned(const Index *offset, const Digit *along, int run, int multiple) {
    bool aligned = is_multiple(offset->constant, multiple) && is_multiple(window_begin(along->variable), run) &&
                   (along->is_top || is_multiple(along->radix, run));
    for (int i = 0; aligned && i < offset->count; i++) {
        const Digit *term = &offset->terms[i];
        bool is_plain = term->variable->kind == EXPR_COORDINATE || term->variable == along->variable ||
                        (term->variable->kind == EXPR_CHOSEN && !varies_along_row(term->variable));
        aligned = term == along || (is_plain && is_multiple(term->weight, multiple));
    }
    return aligned;
}

static void set_box_axis(Exprs *exprs, Boxes *boxes, int axis, Digit term, int bytes) {
    boxes->map.extent_steps[axis] = term.radix->step;
    boxes->map.stride_steps[axis] = size_times(term.weight, bytes)->step;
    term.weight = size_literal(exprs->sizes, 1);
    boxes->coordinates[axis] = term.variable ? index_from_term(exprs, term) : index_zero(exprs);
}

/* A whole patch, or else a digit that divides it, in runs that are worth a box. 0 if neither is aligned. */
static int span_of(const Index *offset, const Digit *along, int bytes, int ways) {
    if (runs_are_aligned(offset, along, PATCH_COLUMNS, 16 / bytes))
        return PATCH_COLUMNS;
    for (int span = PATCH_COLUMNS / 2; span * bytes * ways >= SHORTEST_BOX_ROW && !along->is_top; span /= 2)
        if (size_is(along->radix, span) && is_multiple(window_begin(along->variable), PATCH_COLUMNS) &&
            runs_are_aligned(offset, along, span, 16 / bytes))
            return span;
    return 0;
}

/* From one span of a patch to the next, the further digit must rise by one, or stay as it is. */
static bool follow_spans(Boxes *boxes, const Digit *along, const Digit *beyond) {
    if (beyond->variable == along->variable && size_is(beyond->stride, boxes->span))
        return beyond->is_top || is_multiple(beyond->radix, PATCH_COLUMNS / boxes->span);
    boxes->repeats = true;
    return !beyond->variable || !varies_along_row(beyond->variable) ||
           (beyond->variable == along->variable && is_multiple(beyond->stride, PATCH_COLUMNS));
}

/* Each span of a patch must be one box: contiguous columns, 16 evenly spaced rows, and at most one further digit. */
static bool find_boxes(Lowering *lowering, const Fusion *fusion, const Buffer *buffer, const Index *offset,
                       const Expr *window, int ways, Boxes *boxes) {
    const Digit *along = contiguous_term(offset, window, ways);
    if (!along || fusion->row_tests.count || type_is_nibble(buffer->type) ||
        !lowering_starts_aligned(lowering, buffer, 16))
        return false;
    int bytes = element_bytes(buffer->type);
    *boxes = (Boxes){.span = span_of(offset, along, bytes, ways)};
    if (!boxes->span)
        return false;
    Size one = lowering_literal(lowering, 1), unused_stride = lowering_literal(lowering, 16);
    Digit down = {fusion->row, one, one, unused_stride, true}, beyond = {NULL, one, one, unused_stride};
    bool has_rows = false;
    for (const Digit *term = offset->terms; term < offset->terms + offset->count; term++) {
        if (term == along)
            continue;
        if (term->variable->kind == EXPR_CHOSEN || !size_at_most(one, term->weight) ||
            !size_at_most(term->weight, lowering_literal(lowering, (int64_t)1 << 37)))
            return false;
        if (term->variable == fusion->row && size_is(term->stride, 1)) {
            down = *term;
            has_rows =
                term->is_top || (dag_raggedness(lowering->dag) != RAGGED_ROWS && is_multiple(term->radix, PATCH_ROWS));
        } else if (!beyond.variable) {
            beyond = *term;
        } else {
            return false;
        }
    }
    if (!has_rows && !size_is(lowering->view.m, 1))
        return false;
    if (boxes->span < PATCH_COLUMNS && !follow_spans(boxes, along, &beyond))
        return false;
    int row_bytes = boxes->span * bytes * ways, swizzle = row_bytes < 128 ? row_bytes : 128;
    boxes->map = (TensorMapRecipe){{buffer->argument, size_times(offset->constant, bytes)->step},
                                   bytes * ways,
                                   .rank = 3,
                                   .box = {swizzle / (bytes * ways), PATCH_ROWS, 1},
                                   .swizzle_bytes = swizzle};
    set_box_axis(&lowering->exprs, boxes, 0, *along, bytes);
    set_box_axis(&lowering->exprs, boxes, 1, down, bytes);
    set_box_axis(&lowering->exprs, boxes, 2, beyond, bytes);
    return true;
}

/* In bytes; 0 if no two elements can be stored together. An export's general kernels try only the widest. */
static int widest_vector(Lowering *lowering, const PatchStore *patch, const Digit *along) {
    const Store *store = patch->ways[0];
    int size = element_bytes(store->buffer->type), least = lowering->sizes->wants_generality ? 16
                                                           : size < 2                        ? 4
                                                                                             : 2 * size;
    for (int bytes = 16; bytes >= least && !type_is_nibble(store->buffer->type); bytes /= 2) {
        int elements = bytes / size, columns = elements / patch->way_count;
        if (lowering_starts_aligned(lowering, store->buffer, bytes) &&
            runs_are_aligned(store->offset, along, columns, elements) && is_multiple(along->radix, columns))
            return bytes;
    }
    return 0;
}

static Route route_store(Lowering *lowering, const Fusion *fusion, bool has_tma, PatchStore *patch) {
    const Store *store = patch->ways[0];
    const Buffer *buffer = store->buffer;
    const Digit *along = contiguous_term(store->offset, store->window, patch->way_count);
    if (!along || (store->when && varies_along_row(store->when)))
        return contiguous_term(store->offset, fusion->row, 1) ? ROUTE_DOWN : ROUTE_ALONG;
    patch->vector_bytes = widest_vector(lowering, patch, along);
    if (patch->vector_bytes < 16) // TMA too stores whole 16 bytes, even past the end of a row
        return patch->vector_bytes ? ROUTE_VECTORS : ROUTE_ALONG;
    bool has_boxes =
        has_tma && !store->when &&
        find_boxes(lowering, fusion, buffer, store->offset, store->window, patch->way_count, &patch->boxes);
    return has_boxes && !patch->boxes.repeats ? ROUTE_TMA : ROUTE_VECTORS;
}

static bool alternate(Lowering *lowering, const Store *first, const Store *second) {
    return first->buffer == second->buffer && first->window == second->window && second->group == 1 &&
           first->when == second->when && first->block == second->block && first->buffer->type != EVT_I64 &&
           type_widened(store_source(first)->type) == type_widened(store_source(second)->type) &&
           contiguous_term(first->offset, first->window, 2) &&
           index_equal(index_plus(&lowering->exprs, first->offset, lowering_literal(lowering, 1)), second->offset);
}

/* Outputs go in the order that they are computed, so that one is on its way while the next is worked out. */
static int compare_stores(const void *left, const void *right) {
    const Store *a = ((const PatchStore *)left)->ways[0], *b = ((const PatchStore *)right)->ways[0];
    return store_source(a) != store_source(b) ? store_source(a)->id - store_source(b)->id : (int)(a - b);
}

static void route_stores(Lowering *lowering, const Fusion *fusion, bool has_tma, Epilogue *epilogue) {
    const Store *end = fusion->stores.items + fusion->stores.count;
    for (const Store *store = fusion->stores.items; store != end; store++) {
        if (store->group != 1)
            continue;
        PatchStore patch = {{store}, 1};
        if (store + 1 != end && alternate(lowering, store, store + 1))
            patch.ways[patch.way_count++] = ++store;
        patch.route = route_store(lowering, fusion, has_tma, &patch);
        PUSH(lowering->scope, epilogue->stores, patch);
        int bytes = patch_bytes(store->buffer->type, patch.way_count);
        epilogue->slot_bytes = bytes > epilogue->slot_bytes ? bytes : epilogue->slot_bytes;
        epilogue->uses_tma |= patch.route == ROUTE_TMA;
        for (int way = 0; way < patch.way_count; way++)
            if (patch.ways[way]->value->sweep > epilogue->last_sweep)
                epilogue->last_sweep = patch.ways[way]->value->sweep;
    }
    if (epilogue->stores.count)
        qsort(epilogue->stores.items, (size_t)epilogue->stores.count, sizeof(PatchStore), compare_stores);
}

int epilogue_sweep_of(const Epilogue *epilogue, const KernelReduction *reduction) {
    bool may_be_read = reduction->reach == REACH_GROUP || reduction->reach == REACH_ROW;
    return may_be_read ? reduction->sweep : epilogue->last_sweep;
}

static void find_reductions(Lowering *lowering, const Fusion *fusion, Epilogue *epilogue) {
    ExprList all = fusion_exprs(lowering, fusion);
    for (int i = 0; i < all.count; i++) {
        const KernelReduction *reduction = all.items[i]->reduction;
        if (!reduction || all.items[i]->variant) // an extreme comes with its position
            continue;
        PUSH(lowering->scope, epilogue->reductions, reduction);
        if (reduction->sweep > epilogue->last_sweep)
            epilogue->last_sweep = reduction->sweep;
        int merging_bytes = 256 * reduction_state_bytes(reduction); // warps merge their states there
        if (reduction->reach >= REACH_COLUMN && epilogue->slot_bytes < merging_bytes)
            epilogue->slot_bytes = merging_bytes;
    }
}

ExprList epilogue_reachable(Scope *scope, const Epilogue *epilogue, int sweep, ExprList roots) {
    return exprs_reachable_before(scope, roots, false,
                                  sweep > epilogue->input_sweep ? &epilogue->carried : &(ExprList){0});
}

const Expr *epilogue_source(const Epilogue *epilogue, const Store *store) {
    return exprs_contain(&epilogue->carried, store->value) ? store->value : store_source(store);
}

static ExprList sweep_roots(Scope *scope, const Epilogue *epilogue, int first, int last) {
    ExprList roots = {0};
    for (int i = 0; i < epilogue->stores.count; i++) {
        const PatchStore *store = &epilogue->stores.items[i];
        for (int way = 0; way < COUNT_OF(store->ways); way++)
            if (store->ways[way] && first <= store->sweep && store->sweep <= last)
                PUSH(scope, roots, store->ways[way]->value);
    }
    for (int i = 0; i < epilogue->reductions.count; i++) {
        int sweep = epilogue_sweep_of(epilogue, epilogue->reductions.items[i]);
        if (first <= sweep && sweep <= last)
            reduction_push_contributions(scope, epilogue->reductions.items[i], &roots);
    }
    return roots;
}

ExprList epilogue_sweep_exprs(Scope *scope, const Epilogue *epilogue, int sweep) {
    return epilogue_reachable(scope, epilogue, sweep, sweep_roots(scope, epilogue, sweep, sweep));
}

static bool is_full_load(const Expr *expr) {
    return expr->kind == EXPR_LOAD && expr_uses(expr, COORDINATE_ROW) && expr_uses(expr, COORDINATE_COLUMN);
}

/* Full-size inputs are read once, in the first sweep, if what later ones need of them and of accum is no more than
 * the accumulators' own registers hold, as a residual's sum is. */
static bool find_carried(Scope *scope, const Fusion *fusion, Epilogue *epilogue) {
    ExprList first = epilogue_sweep_exprs(scope, epilogue, 0), ends = {0}, carried = {0};
    bool has_input = false;
    for (int i = 0; i < first.count; i++) {
        const Expr *expr = first.items[i];
        has_input |= is_full_load(expr);
        if (expr->needs_accum || is_full_load(expr))
            PUSH(scope, ends, expr);
    }
    for (int i = 0; i < epilogue->reductions.count; i++)
        has_input &= epilogue->reductions.items[i]->over == fusion->column;
    ExprList later = exprs_reachable_before(scope, sweep_roots(scope, epilogue, 1, epilogue->last_sweep), false, &ends);
    for (int i = 0; i < later.count; i++)
        if (exprs_contain(&ends, later.items[i]))
            PUSH(scope, carried, later.items[i]);
        else if (later.items[i]->kind == EXPR_ACCUM || is_full_load(later.items[i]))
            return false;
    for (int i = 0; i < carried.count; i++)
        has_input &= !expr_is_variable(carried.items[i]);
    if (!has_input || carried.count > fusion->parts.count)
        return false;
    epilogue->carried = carried;
    return true;
}

/* With carried values, what needs no reduction is stored at once, which frees its registers. */
static void choose_sweeps(Scope *scope, const Fusion *fusion, Epilogue *epilogue) {
    bool is_whole = true;
    for (int i = 0; i < epilogue->stores.count; i++) {
        PatchStore *store = &epilogue->stores.items[i];
        store->sweep =
            store->ways[0]->value->sweep || store->ways[store->way_count - 1]->value->sweep ? epilogue->last_sweep : 0;
        is_whole &= store->ways[0]->window == fusion->column;
    }
    if (epilogue->last_sweep && is_whole && find_carried(scope, fusion, epilogue))
        return;
    epilogue->input_sweep = epilogue->last_sweep;
    for (int i = 0; i < epilogue->stores.count; i++)
        epilogue->stores.items[i].sweep = epilogue->last_sweep;
}

/* The bytes of inputs that a patch may have. More would leave the mainloop too few stages, which for f32 are double. */
static int staging_room(const Lowering *lowering) {
    int for_each_element = !lowering->has_product ? 12 : lowering->dag->accum->operands[0]->type == EVT_F32 ? 4 : 8;
    return PATCH_ROWS * PATCH_COLUMNS * for_each_element;
}

static bool loads_in_pairs(const Lowering *lowering, const Fusion *fusion, const Expr *load) {
    bool is_gathered = false;
    for (int i = 0; i < load->index->count; i++)
        is_gathered |= load->index->terms[i].variable->kind == EXPR_CHOSEN;
    if (!is_gathered || lowering->sizes->wants_generality || fusion->parts.run == 1 || type_is_nibble(load->type) ||
        load->type == EVT_I64)
        return false;
    const Digit *along = contiguous_term(load->index, load->window, 1);
    return along && runs_are_aligned(load->index, along, 2, 2) && is_multiple(along->radix, 2) &&
           lowering_starts_aligned(lowering, load->buffer, 2 * element_bytes(load->type));
}

static int held_columns(const Fetch *fetch) { return fetch->boxes.repeats ? fetch->boxes.span : PATCH_COLUMNS; }

static Route route_load(Lowering *lowering, const Fusion *fusion, bool may_stage, Epilogue *epilogue, Fetch *fetch) {
    const Expr *load = fetch->expr;
    bool by_row = expr_uses(load, COORDINATE_ROW), by_column = expr_uses(load, COORDINATE_COLUMN);
    if (!by_row || !by_column) {
        int held = 0;
        for (int i = 0; i < epilogue->fetches.count; i++)
            held += epilogue->fetches.items[i].route != ROUTE_PAIRS;
        if (held >= MOST_VECTORS)
            return ROUTE_DIRECT;
        return by_row ? ROUTE_ROW : by_column ? ROUTE_COLUMN : ROUTE_UNIFORM;
    }
    bool has_boxes =
        may_stage && find_boxes(lowering, fusion, load->buffer, load->index, load->window, 1, &fetch->boxes);
    int bytes = PATCH_ROWS * held_columns(fetch) * element_bytes(load->type);
    if (!has_boxes || epilogue->input_bytes + bytes > staging_room(lowering))
        return loads_in_pairs(lowering, fusion, load) ? ROUTE_PAIRS : ROUTE_DIRECT;
    fetch->slot_offset = epilogue->input_bytes;
    epilogue->input_bytes += bytes;
    epilogue->uses_tma = true;
    return ROUTE_TMA;
}

static bool draws_in_quads(const Fusion *fusion, const Expr *random) {
    const Digit *along = contiguous_term(random->index, random->window, 1);
    return along && fusion->parts.run > 1 && !random->operands[0]->uses && runs_are_aligned(random->index, along, 4, 4);
}

static void route_fetches(Lowering *lowering, const Fusion *fusion, bool has_tma, Epilogue *epilogue) {
    Scope *scope = lowering->scope;
    choose_sweeps(scope, fusion, epilogue);
    ExprList earlier = exprs_reachable(scope, sweep_roots(scope, epilogue, 0, epilogue->last_sweep - 1), false);
    ExprList last = epilogue_sweep_exprs(scope, epilogue, epilogue->last_sweep);
    for (int i = 0; i < earlier.count + last.count; i++) {
        bool is_last = i >= earlier.count;
        Fetch fetch = {is_last ? last.items[i - earlier.count] : earlier.items[i], ROUTE_QUADS};
        if (is_last && exprs_contain(&earlier, fetch.expr))
            continue;
        if (fetch.expr->kind == EXPR_LOAD && (fetch.expr->needs_accum || fetch.expr->sweep))
            continue; // where it reads is known only in the sweep
        if (fetch.expr->kind == EXPR_LOAD)
            fetch.route =
                route_load(lowering, fusion, has_tma && (is_last || epilogue->input_sweep < epilogue->last_sweep),
                           epilogue, &fetch);
        else if (fetch.expr->kind != EXPR_RANDOM || !draws_in_quads(fusion, fetch.expr))
            continue;
        PUSH(lowering->scope, epilogue->fetches, fetch);
    }
    if (epilogue->input_bytes > epilogue->slot_bytes)
        epilogue->slot_bytes = epilogue->input_bytes;
}

/* Of the work that meets a window. The figures for loads and stores are fitted to timings, so they include their waits.
 */
static void estimate_within(const Fusion *fusion, const Expr *window, Epilogue *epilogue) {
    int cost = 0, registers = fusion->exchanged_bytes ? 0 : 32 * epilogue->last_sweep;
    for (int i = 0; i < epilogue->stores.count; i++) {
        const PatchStore *store = &epilogue->stores.items[i];
        if (!windows_meet(store->ways[0]->window, window))
            continue;
        int bytes = element_bytes(store->ways[0]->buffer->type);
        cost += store->way_count *
                (store->route <= ROUTE_VECTORS ? 3 * bytes + (16 / store->vector_bytes - 1) * bytes : 20);
        registers += store->route == ROUTE_TMA ? 4 : 12;
    }
    for (int i = 0; i < epilogue->fetches.count; i++) {
        const Fetch *fetch = &epilogue->fetches.items[i];
        if (!windows_meet(fetch->expr->window, window))
            continue;
        int bytes = element_bytes(fetch->expr->type);
        int columns = fetch->route == ROUTE_TMA ? held_columns(fetch) : PATCH_COLUMNS;
        cost += fetch->route == ROUTE_TMA || fetch->route == ROUTE_PAIRS ? 3 * bytes * columns / PATCH_COLUMNS
                : fetch->route == ROUTE_DIRECT                           ? 16
                                                                         : fetch->route == ROUTE_COLUMN;
        registers += fetch->route == ROUTE_TMA || fetch->route == ROUTE_PAIRS ? 8 * bytes * columns / PATCH_COLUMNS
                     : fetch->route == ROUTE_DIRECT                           ? 32
                                                                              : 6;
    }
    for (int i = 0; i < epilogue->reductions.count; i++) {
        if (!windows_meet(epilogue->reductions.items[i]->over, window))
            continue;
        Reach reach = epilogue->reductions.items[i]->reach;
        registers += reach == REACH_COLUMN || reach == REACH_GROUP ? 24 : 8;
        registers += 4 * epilogue->reductions.items[i]->count;
    }
    cost = fusion->cost + cost / fusion->parts.count;
    epilogue->cost = cost > epilogue->cost ? cost : epilogue->cost;
    epilogue->registers = registers > epilogue->registers ? registers : epilogue->registers;
}

static void add_range(Scope *scope, Epilogue *epilogue, const Expr *window) {
    for (int i = 0; i < epilogue->ranges.count; i++)
        if (epilogue->ranges.items[i] == window)
            return;
    PUSH(scope, epilogue->ranges, window);
}

/* Results that are read again, and groups of columns, need every patch's registers at hand. */
static bool may_roll(const Epilogue *epilogue) {
    for (int i = 0; i < epilogue->reductions.count; i++)
        if (epilogue->reductions.items[i]->reach == REACH_GROUP || epilogue->reductions.items[i]->count)
            return false;
    return !epilogue->last_sweep;
}

Epilogue epilogue_route(Lowering *lowering, const Fusion *fusion, bool has_tma) {
    Epilogue epilogue = {0};
    route_stores(lowering, fusion, has_tma, &epilogue);
    find_reductions(lowering, fusion, &epilogue);
    route_fetches(lowering, fusion, has_tma, &epilogue);
    for (int i = 0; i < epilogue.stores.count; i++)
        add_range(lowering->scope, &epilogue, epilogue.stores.items[i].ways[0]->window);
    for (int i = 0; i < epilogue.reductions.count; i++)
        add_range(lowering->scope, &epilogue, epilogue.reductions.items[i]->over);
    for (int i = 0; i < epilogue.ranges.count; i++)
        estimate_within(fusion, epilogue.ranges.items[i], &epilogue);
    epilogue.may_roll = may_roll(&epilogue);
    return epilogue;
}

static void note_route(Lowering *lowering, const Buffer *buffer, const char *verb, Route route) {
    static const char *const manners[] = {
        [ROUTE_TMA] = "by TMA, through shared memory",
        [ROUTE_VECTORS] = "in vectors, through shared memory",
        [ROUTE_ALONG] = "element by element along the rows, through shared memory",
        [ROUTE_DOWN] = "element by element down the columns, through shared memory",
        [ROUTE_UNIFORM] = "once for each tile",
        [ROUTE_ROW] = "once for each row of a tile",
        [ROUTE_COLUMN] = "once for each column of a warp",
        [ROUTE_DIRECT] = "element by element",
        [ROUTE_PAIRS] = "two columns at a time",
    };
    plan_note(lowering, scope_printf(lowering->scope, "%s is %s %s", buffer->name, verb, manners[route]));
}

void epilogue_describe(Lowering *lowering, const Epilogue *epilogue) {
    for (int i = 0; i < epilogue->fetches.count; i++)
        if (epilogue->fetches.items[i].expr->kind == EXPR_LOAD)
            note_route(lowering, epilogue->fetches.items[i].expr->buffer, "loaded", epilogue->fetches.items[i].route);
    for (int i = 0; i < epilogue->stores.count; i++)
        note_route(lowering, epilogue->stores.items[i].ways[0]->buffer, "stored", epilogue->stores.items[i].route);
}
