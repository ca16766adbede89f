/* The visitor's passes over its patches. Each range of columns has its own loops over a patch's elements. */
#include "codegen/emit/visitor_parts.h"

/* The work of one range in one sweep. */
typedef struct Work {
    int sweep;
    const Expr *range;
    LIST(int) stores;
    ExprList fed; // to reductions, and to later sweeps
} Work;

static int open_element_loop(const Visitor *visitor, const char *advance) {
    write_line(visitor->writer, "UNROLL for (int i = 0; i < PATCH_ELEMENTS; %s) {", advance);
    define_position(visitor, "patch.row(i)", "patch.column(i)");
    return values_mark(visitor->writer);
}

static bool is_carried_in(const Visitor *visitor, int sweep, const Expr *expr) {
    return sweep > visitor->epilogue->input_sweep && exprs_contain(&visitor->epilogue->carried, expr);
}

static const char *carried_element(const Visitor *visitor, const Expr *expr) {
    return scope_printf(visitor->scope, "%s[number][i]", suffixed(visitor, expr, "carried"));
}

/* Of element i. */
static void write_feeds(const Visitor *visitor, const Work *work) {
    const Epilogue *epilogue = visitor->epilogue;
    write_contributions(visitor, work->sweep, work->range);
    for (int i = 0; work->sweep == epilogue->input_sweep && i < epilogue->carried.count; i++) {
        const char *value = emit_value(visitor->writer, epilogue->carried.items[i]);
        write_line(visitor->writer, "%s = %s;", carried_element(visitor, epilogue->carried.items[i]), value);
    }
}

/* Before a patch's elements: the inputs that are staged, and random numbers. */
static void write_patch_inputs(const Visitor *visitor, int sweep) {
    Writer *writer = visitor->writer;
    const Epilogue *epilogue = visitor->epilogue;
    ExprList used = epilogue_sweep_exprs(visitor->scope, epilogue, sweep);
    if (sweep == epilogue->input_sweep && epilogue->input_bytes)
        write_line(writer, "staging.wait_for_inputs(number);");
    for (int i = 0; i < epilogue->fetches.count; i++) {
        const Fetch *fetch = &epilogue->fetches.items[i];
        if (!exprs_contain(&used, fetch->expr) || is_carried_in(visitor, sweep, fetch->expr))
            continue;
        if (fetch->route == ROUTE_TMA) {
            write_line(writer, "const auto %s = staging.read<%s>(%d);", fetch_name(visitor, fetch),
                       box_arguments(visitor, fetch->expr->type, &fetch->boxes), fetch->slot_offset);
        } else if (fetch->route == ROUTE_QUADS) {
            const char *seed = emit_value(writer, fetch->expr->operands[0]);
            const char *head =
                scope_printf(visitor->scope, "auto %s = random_quads(patch, %s, ", fetch_name(visitor, fetch), seed);
            int mark = open_lambda(visitor, head, true, true, "");
            write_line(writer, "return %s;", emit_index(writer, fetch->expr->index));
            close_block(visitor, mark, ");");
        }
    }
}

static const char *values_name(const Visitor *visitor, int store) {
    return scope_printf(visitor->scope, "%s_values%d", visitor->epilogue->stores.items[store].ways[0]->buffer->label,
                        store);
}

static void push_store_sources(const Visitor *visitor, int number, ExprList *list) {
    const PatchStore *store = &visitor->epilogue->stores.items[number];
    for (int way = 0; way < store->way_count; way++)
        PUSH(visitor->scope, *list, epilogue_source(visitor->epilogue, store->ways[way]));
}

static ExprList work_exprs(const Visitor *visitor, const Work *work) {
    ExprList roots = {0};
    for (int i = 0; i < work->fed.count; i++)
        PUSH(visitor->scope, roots, work->fed.items[i]);
    for (int i = 0; i < work->stores.count; i++)
        push_store_sources(visitor, work->stores.items[i], &roots);
    return epilogue_reachable(visitor->scope, visitor->epilogue, work->sweep, roots);
}

/* They are all asked for before any is used. */
static void write_pairs(const Visitor *visitor, const Work *work) {
    Writer *writer = visitor->writer;
    const Epilogue *epilogue = visitor->epilogue;
    ExprList used = work_exprs(visitor, work);
    for (const Fetch *fetch = epilogue->fetches.items; fetch < epilogue->fetches.items + epilogue->fetches.count;
         fetch++) {
        if (fetch->route != ROUTE_PAIRS || !exprs_contain(&used, fetch->expr) ||
            is_carried_in(visitor, work->sweep, fetch->expr))
            continue;
        write_line(writer, "Pairs<%s> %s;", cuda_type_name(visitor->scope, fetch->expr->type),
                   fetch_name(visitor, fetch));
        int mark = open_element_loop(visitor, "i += 2");
        const char *arguments = emit_load_arguments(writer, fetch->expr);
        write_line(writer, "%s.load(i, %s);", fetch_name(visitor, fetch), arguments);
        close_block(visitor, mark, "");
    }
}

/* What the loops up to the `last` of the work's stores compute, and later ones read. That includes every
 * element-by-element load, since the store may be in place. */
static ExprList values_to_keep(const Visitor *visitor, const Work *work, int last) {
    Scope *scope = visitor->scope;
    const Epilogue *epilogue = visitor->epilogue;
    ExprList all = work_exprs(visitor, work), done = {0}, needed = {0}, kept = {0};
    for (int i = 0; i < work->stores.count; i++)
        push_store_sources(visitor, work->stores.items[i], i <= last ? &done : &needed);
    for (int i = 0; i < all.count; i++)
        if (all.items[i]->kind == EXPR_LOAD && !value_definition(visitor->writer, all.items[i]))
            PUSH(scope, done, all.items[i]);
    for (int i = 0; i < work->fed.count; i++)
        PUSH(scope, needed, work->fed.items[i]);
    done = epilogue_reachable(scope, epilogue, work->sweep, done);
    Map seen = {scope};
    while (needed.count) {
        const Expr *expr = needed.items[--needed.count];
        void **mark = map_slot(&seen, &expr->id, sizeof expr->id);
        if (*mark || is_carried_in(visitor, work->sweep, expr))
            continue;
        *mark = mark;
        if (!exprs_contain(&done, expr) || expr->kind == EXPR_CHOSEN || expr->kind == EXPR_EXISTS)
            expr_push_operands(scope, expr, &needed);
        else if (expr->kind == EXPR_MAP || expr->kind == EXPR_LOAD || expr->kind == EXPR_RANDOM)
            PUSH(scope, kept, expr);
    }
    return kept;
}

/* The loop that computes the patches of stores `first` to `last`. The final one also feeds the reductions. */
static void write_store_values(const Visitor *visitor, const Work *work, int first, int last, ExprList kept) {
    Writer *writer = visitor->writer;
    const char *suffix = scope_printf(visitor->scope, "kept%d", work->stores.items[first]);
    ExprList *sources = NEW(visitor->scope, ExprList, last + 1);
    for (int nth = first; nth <= last; nth++) {
        push_store_sources(visitor, work->stores.items[nth], &sources[nth]);
        write_line(writer, "%s %s[PATCH_ELEMENTS][%d];", cuda_value_type(sources[nth].items[0]->type),
                   values_name(visitor, work->stores.items[nth]), sources[nth].count);
    }
    for (int i = 0; i < kept.count; i++)
        write_line(writer, "%s %s[PATCH_ELEMENTS];", cuda_value_type(kept.items[i]->type),
                   suffixed(visitor, kept.items[i], suffix));
    int mark = open_element_loop(visitor, "i++");
    for (int nth = first; nth <= last; nth++)
        for (int way = 0; way < sources[nth].count; way++) {
            const char *value = emit_value(writer, sources[nth].items[way]);
            write_line(writer, "%s[i][%d] = %s;", values_name(visitor, work->stores.items[nth]), way, value);
        }
    for (int i = 0; i < kept.count; i++) {
        const char *value = emit_value(writer, kept.items[i]), *array = suffixed(visitor, kept.items[i], suffix);
        write_line(writer, "%s[i] = %s;", array, value);
        value_define(writer, kept.items[i], scope_printf(visitor->scope, "%s[i]", array));
    }
    if (last == work->stores.count - 1)
        write_feeds(visitor, work);
    close_block(visitor, mark, "");
}

static void write_store_by_tma(const Visitor *visitor, int number, const char *opening) {
    Writer *writer = visitor->writer;
    const PatchStore *patch = &visitor->epilogue->stores.items[number];
    const Store *store = patch->ways[0];
    int mark = values_mark(writer);
    write_line(writer, "%s", opening);
    define_position(visitor, "patch.top", "patch.left");
    const char *box = box_text(visitor, &patch->boxes, emit_inside(writer, visitor->fusion->row, store->window));
    write_line(writer, "staging.store<%s>(%s, %s, %s);", box_arguments(visitor, store->buffer->type, &patch->boxes),
               values_name(visitor, number), parameter_tensor_map(writer, NULL, store->buffer, &patch->boxes.map), box);
    close_block(visitor, mark, "");
}

static void write_store_by_lanes(const Visitor *visitor, int number) {
    static const char *const spreads[] = {
        [ROUTE_TMA] = "vectors", [ROUTE_VECTORS] = "vectors", [ROUTE_ALONG] = "along", [ROUTE_DOWN] = "down"};
    Writer *writer = visitor->writer;
    const PatchStore *patch = &visitor->epilogue->stores.items[number];
    const Store *store = patch->ways[0];
    const char *type = cuda_type_name(visitor->scope, store->buffer->type), *values = values_name(visitor, number);
    const char *head =
        scope_printf(visitor->scope, "staging.store<%s, Spread::%s, %d%s>(patch, %s, %s, ", type, spreads[patch->route],
                     patch->vector_bytes, store_contest(store), values, parameter_address(writer, store->buffer));
    int mark = open_lambda(visitor, head, true, true, "");
    ExprList places = store->when ? exprs_reachable(visitor->scope, (ExprList){(const Expr **)&store->when, 1}, false)
                                  : (ExprList){0};
    const char **definitions = NEW(visitor->scope, const char *, places.count);
    for (int i = 0; i < places.count; i++) { // a lane stores other elements than those that it has fetched and kept
        definitions[i] = value_definition(writer, places.items[i]);
        if (places.items[i]->kind != EXPR_COORDINATE)
            value_define(writer, places.items[i], NULL);
    }
    const char *offset = emit_index(writer, store->offset);
    const char *inside = emit_store_test(writer, store, emit_inside(writer, visitor->fusion->row, store->window));
    write_line(writer, "return Destination<Index>{%s, %s};", offset, inside);
    close_block(visitor, mark, ");");
    for (int i = 0; i < places.count; i++)
        value_define(writer, places.items[i], definitions[i]);
}

/* TMA stops at the end of the tensor, but not of a group. */
static void write_patch_store(const Visitor *visitor, int number) {
    Writer *writer = visitor->writer;
    if (visitor->epilogue->stores.items[number].route != ROUTE_TMA) {
        write_store_by_lanes(visitor, number);
    } else if (dag_raggedness(writer->lowering->dag) != RAGGED_ROWS) {
        write_store_by_tma(visitor, number, "{");
    } else {
        write_store_by_tma(visitor, number, "if (patch.top + PATCH_ROWS <= place.bottom) {");
        int mark = values_mark(writer);
        write_line(writer, "else if (patch.top < place.bottom) {");
        write_store_by_lanes(visitor, number);
        close_block(visitor, mark, "");
    }
}

static void write_store_in_block(const Visitor *visitor, int number) {
    Writer *writer = visitor->writer;
    const Expr *block = visitor->epilogue->stores.items[number].ways[0]->block;
    if (!block) {
        write_patch_store(visitor, number);
        return;
    }
    int mark = values_mark(writer);
    write_line(writer, "const bool in_block%d = [&] {", number);
    define_position(visitor, "patch.top", "patch.left");
    write_line(writer, "return %s;", emit_value(writer, block));
    close_block(visitor, mark, "();");
    write_line(writer, "if (in_block%d) {", number);
    write_patch_store(visitor, number);
    close_block(visitor, mark, "");
}

/* What a range has kept goes out of scope with it. */
static void define_inputs(const Visitor *visitor, int sweep, bool in_sweep) {
    const Epilogue *epilogue = visitor->epilogue;
    ExprList swept = epilogue_sweep_exprs(visitor->scope, epilogue, sweep);
    for (int i = 0; i < swept.count; i++)
        if (swept.items[i]->kind == EXPR_MAP || swept.items[i]->kind == EXPR_RANDOM ||
            swept.items[i]->kind == EXPR_LOAD)
            value_define(visitor->writer, swept.items[i], NULL);
    define_fetches(visitor, in_sweep);
    for (int i = 0; in_sweep && sweep > epilogue->input_sweep && i < epilogue->carried.count; i++)
        value_define(visitor->writer, epilogue->carried.items[i], carried_element(visitor, epilogue->carried.items[i]));
}

static Work work_of(const Visitor *visitor, int sweep, const Expr *range) {
    const Epilogue *epilogue = visitor->epilogue;
    Work work = {sweep, range};
    for (int i = 0; i < epilogue->stores.count; i++)
        if (epilogue->stores.items[i].ways[0]->window == range && epilogue->stores.items[i].sweep == sweep)
            PUSH(visitor->scope, work.stores, i);
    for (int i = 0; i < epilogue->reductions.count; i++) {
        const KernelReduction *reduction = epilogue->reductions.items[i];
        if (reduction->over == range && epilogue_sweep_of(epilogue, reduction) == sweep)
            reduction_push_contributions(visitor->scope, reduction, &work.fed);
    }
    for (int i = 0; sweep == epilogue->input_sweep && i < epilogue->carried.count; i++)
        PUSH(visitor->scope, work.fed, epilogue->carried.items[i]);
    return work;
}

static void write_work(const Visitor *visitor, const Work *work) {
    define_inputs(visitor, work->sweep, true);
    write_pairs(visitor, work);
    for (int first = 0, final = work->stores.count - 1; first <= final;) {
        ExprList kept = first < final ? values_to_keep(visitor, work, first) : (ExprList){0};
        int last = kept.count > 2 && kept.count > final - first ? final : first; // whichever holds fewer registers
        write_store_values(visitor, work, first, last, last == final ? (ExprList){0} : kept);
        while (first <= last)
            write_store_in_block(visitor, work->stores.items[first++]);
    }
    if (!work->stores.count) {
        int mark = open_element_loop(visitor, "i++");
        write_feeds(visitor, work);
        close_block(visitor, mark, "");
    }
}

static bool ends_before(const Expr *first, const Expr *second, int columns) {
    Size end = size_add(window_begin(first), first->extent), unit = size_literal(end->table, columns);
    return size_at_most(size_multiply(size_divide_up(end, unit), unit), window_begin(second));
}

/* If the compiler knows that a patch is in only one range, it can reuse the accumulators' registers in each. */
static bool excludes_all(const ExprList *ranges, const Expr *range, int columns) {
    bool excludes = ranges->count && !range->extent->table->wants_generality;
    for (int i = 0; excludes && i < ranges->count; i++)
        excludes = ends_before(ranges->items[i], range, columns) || ends_before(range, ranges->items[i], columns);
    return excludes;
}

static int open_range(const Visitor *visitor, bool follows, const char *patch, const Expr *range) {
    Writer *writer = visitor->writer;
    int mark = values_mark(writer);
    const char *first = parameter_size(writer, window_begin(range));
    write_line(writer, "%sif (%s.meets(%s, %s)) {", follows ? "else " : "", patch, first,
               parameter_size(writer, range->extent));
    return mark;
}

/* `is_whole` says that the tile lies within the one range. */
static void write_ranges(const Visitor *visitor, int sweep, const ExprList *ranges, bool is_whole) {
    ExprList chain = {0};
    for (int i = 0; i < ranges->count; i++) {
        const Work work = work_of(visitor, sweep, ranges->items[i]);
        if (!work.stores.count && !work.fed.count)
            continue;
        if (is_whole || work.range == visitor->fusion->column) {
            chain.count = 0;
            write_work(visitor, &work);
            continue;
        }
        chain.count = excludes_all(&chain, work.range, PATCH_COLUMNS) ? chain.count : 0;
        int mark = open_range(visitor, chain.count, "patch", work.range);
        write_work(visitor, &work);
        close_block(visitor, mark, "");
        PUSH(visitor->scope, chain, work.range);
    }
}

static void write_sweep(const Visitor *visitor, int sweep, const ExprList *ranges, bool is_whole) {
    Writer *writer = visitor->writer;
    const Epilogue *epilogue = visitor->epilogue;
    int mark = values_mark(writer);
    write_line(writer, "%sUNROLL for (int number = 0; number < Place<Config>::PATCHES; number++) {",
               visitor->is_rolled ? "NO_" : "");
    write_line(writer, "const Patch<Config> patch = place.patch(number);");
    define_inputs(visitor, sweep, true);
    write_patch_inputs(visitor, sweep);
    write_ranges(visitor, sweep, ranges, is_whole);
    if (sweep == epilogue->input_sweep && epilogue->input_bytes)
        write_line(writer, "staging.finish_patch(*this, number);");
    if (sweep == epilogue->last_sweep)
        finish_patch_reductions(visitor);
    if (visitor->is_rolled)
        write_line(writer, "place.next_patch(accumulators, number + 1);");
    close_block(visitor, mark, "");
    for (int i = 0; i < ranges->count; i++)
        finish_sweep_reductions(visitor, sweep, ranges->items[i]);
}

static void write_sweeps_of(const Visitor *visitor, const ExprList *ranges, bool is_whole) {
    const Epilogue *epilogue = visitor->epilogue;
    bool goes_round = epilogue->input_bytes && epilogue->input_sweep < epilogue->last_sweep;
    for (int sweep = 0; sweep <= epilogue->last_sweep; sweep++) {
        if (goes_round && sweep <= 1)
            write_line(visitor->writer, "staging.goes_round = %s;", sweep ? "true" : "false");
        write_sweep(visitor, sweep, ranges, is_whole);
    }
    if (goes_round)
        write_line(visitor->writer, "staging.fence();");
}

static bool ranges_have_own_tiles(const Visitor *visitor) {
    const ExprList *ranges = &visitor->epilogue->ranges;
    const Size tile = lowering_literal(visitor->writer->lowering, visitor->tile_columns);
    bool have = ranges->count > 1 && !visitor->fusion->exchanged_bytes;
    for (int i = 0; have && i < ranges->count; i++)
        have = (!i || excludes_all(&(ExprList){ranges->items, i}, ranges->items[i], visitor->tile_columns)) &&
               size_divides(tile, window_begin(ranges->items[i])) && size_divides(tile, ranges->items[i]->extent);
    return have;
}

/* Where a tile lies in one range, it branches once, so that no other range's states take its registers. */
void write_sweeps(const Visitor *visitor) {
    const Epilogue *epilogue = visitor->epilogue;
    for (int i = 0; i < epilogue->carried.count; i++)
        write_line(visitor->writer, "%s %s[Place<Config>::PATCHES][PATCH_ELEMENTS];",
                   cuda_value_type(epilogue->carried.items[i]->type),
                   suffixed(visitor, epilogue->carried.items[i], "carried"));
    if (ranges_have_own_tiles(visitor)) {
        for (int i = 0; i < epilogue->ranges.count; i++) {
            int mark = open_range(visitor, i, "place.patch(0)", epilogue->ranges.items[i]);
            write_sweeps_of(visitor, &(ExprList){epilogue->ranges.items + i, 1}, true);
            close_block(visitor, mark, "");
        }
        int mark = values_mark(visitor->writer);
        write_line(visitor->writer, "else {"); // its inputs must still pass through their slots
        write_sweeps_of(visitor, &(ExprList){0}, true);
        close_block(visitor, mark, "");
    } else {
        write_sweeps_of(visitor, &epilogue->ranges, false);
    }
    define_inputs(visitor, epilogue->last_sweep, false);
}
