/* The visitor: the one struct that holds the user's program. Shortly before a tile's sums are ready, a mainloop has
 * `staging` ask for its patches and calls `prefetch` for the other inputs. It then calls `visit`. */
#include "codegen/emit/visitor_parts.h"

static const char *fetch_name(const Visitor *visitor, const Fetch *fetch) {
    return suffixed(visitor, fetch->expr, "source");
}

/* The patch's coordinates in a tensor map. The row and column must be defined as the patch's corner. */
static const char *box_text(const Visitor *visitor, const Boxes *boxes, const char *inside) {
    Text text = {visitor->scope};
    text_append(&text, "Box{");
    for (int axis = 0; axis < 3; axis++)
        text_printf(&text, "int(%s), ", emit_index(visitor->writer, boxes->coordinates[axis]));
    text_printf(&text, "%s}", inside);
    return text_string(&text);
}

static void write_members(const Visitor *visitor) {
    Writer *writer = visitor->writer;
    const Epilogue *epilogue = visitor->epilogue;
    write_line(writer, "static constexpr bool PREFETCHES = %s;", epilogue->fetches.count ? "true" : "false");
    write_line(writer, "const Parameters &p;");
    write_line(writer, "Place<Config> place;");
    write_line(writer, "Staging<Config, %d, %d, %s> staging;", visitor->slots, epilogue->input_bytes,
               epilogue->uses_tma ? "true" : "false");
    for (int i = 0; i < epilogue->fetches.count; i++) {
        const Fetch *fetch = &epilogue->fetches.items[i];
        if (fetch->route == ROUTE_UNIFORM)
            write_line(writer, "%s %s;", fetch->expr->type == EVT_I64 ? "u64" : "u32", fetch_name(visitor, fetch));
        else if (fetch->route == ROUTE_ROW || fetch->route == ROUTE_COLUMN)
            write_line(writer, "%sVector<Config, %s> %s;", fetch->route == ROUTE_ROW ? "Row" : "Column",
                       cuda_type_name(visitor->scope, fetch->expr->type), fetch_name(visitor, fetch));
    }
}

static void write_request(const Visitor *visitor) {
    Writer *writer = visitor->writer;
    int mark = values_mark(writer);
    write_blank_line(writer);
    write_line(writer,
               "template <class Request> DEVICE void request(const Patch<Config> &patch, Request request) const {");
    define_position(visitor, "patch.top", "patch.left");
    for (int i = 0; i < visitor->epilogue->fetches.count; i++) {
        const Fetch *fetch = &visitor->epilogue->fetches.items[i];
        if (fetch->route != ROUTE_TMA)
            continue;
        const char *box = box_text(visitor, &fetch->boxes, "true");
        write_line(writer, "request.template load<%s>(%d, %s, %s);", cuda_type_name(visitor->scope, fetch->expr->type),
                   fetch->slot_offset, parameter_tensor_map(writer, NULL, fetch->expr->buffer, &fetch->boxes.map), box);
    }
    close_block(visitor, mark, "");
}

static void write_prefetch_of(const Visitor *visitor, const Fetch *fetch) {
    Writer *writer = visitor->writer;
    const char *type = cuda_type_name(visitor->scope, fetch->expr->type);
    if (fetch->route == ROUTE_UNIFORM) {
        const char *arguments = emit_load_arguments(writer, fetch->expr);
        write_line(writer, "%s = load_bits<%s>(%s);", fetch_name(visitor, fetch), type, arguments);
    } else if (fetch->route == ROUTE_DIRECT) {
        int mark = open_lambda(visitor, "prefetch_patches(place, ", true, true, "");
        write_line(writer, "prefetch_element<%s>(%s);", type, emit_load_arguments(writer, fetch->expr));
        close_block(visitor, mark, ");");
    } else if (fetch->route == ROUTE_ROW || fetch->route == ROUTE_COLUMN) {
        const char *head = scope_printf(visitor->scope, "%s.prefetch(place, ", fetch_name(visitor, fetch));
        int mark = open_lambda(visitor, head, fetch->route == ROUTE_ROW, fetch->route == ROUTE_COLUMN, "");
        write_line(writer, "return load_bits<%s>(%s);", type, emit_load_arguments(writer, fetch->expr));
        close_block(visitor, mark, ");");
    }
}

/* A mainloop whose blocks keep their columns fetches what has no rows only once. */
static void write_prefetch(const Visitor *visitor) {
    Writer *writer = visitor->writer;
    write_blank_line(writer);
    for (int by_rows = 0; by_rows < 2; by_rows++) {
        int mark = values_mark(writer);
        write_line(writer, "DEVICE void prefetch_%s() {", by_rows ? "rows" : "columns");
        for (int i = 0; i < visitor->epilogue->fetches.count; i++) {
            const Fetch *fetch = &visitor->epilogue->fetches.items[i];
            if (by_rows == (fetch->route != ROUTE_UNIFORM && fetch->route != ROUTE_COLUMN))
                write_prefetch_of(visitor, fetch);
        }
        close_block(visitor, mark, "");
    }
    write_line(writer, "DEVICE void prefetch() { prefetch_columns(), prefetch_rows(); }");
}

/* Within a sweep every lane visits every element, and fetched values are at hand. Outside one, they are loaded. */
static void define_fetches(const Visitor *visitor, bool in_sweep) {
    Scope *scope = visitor->scope;
    for (int i = 0; i < visitor->epilogue->fetches.count; i++) {
        const Fetch *fetch = &visitor->epilogue->fetches.items[i];
        const char *name = fetch_name(visitor, fetch), *text = NULL;
        if (fetch->route == ROUTE_UNIFORM)
            text = scope_printf(scope, "decode<%s>(%s)", cuda_type_name(scope, fetch->expr->type), name);
        else if (fetch->route == ROUTE_ROW || (in_sweep && fetch->route == ROUTE_COLUMN))
            text = scope_printf(scope, "%s.at(patch, i)", name);
        else if (in_sweep && (fetch->route == ROUTE_TMA || fetch->route == ROUTE_QUADS))
            text = scope_printf(scope, "%s.at(i)", name);
        value_define(visitor->writer, fetch->expr, text);
    }
}

/* Before a patch's elements: the inputs that come a patch at a time. */
static void write_patch_inputs(const Visitor *visitor, int sweep) {
    Writer *writer = visitor->writer;
    const Epilogue *epilogue = visitor->epilogue;
    ExprList used = epilogue_sweep_exprs(visitor->scope, epilogue, sweep, sweep);
    if (sweep == epilogue->last_sweep && epilogue->input_bytes)
        write_line(writer, "staging.wait_for_inputs(number);");
    for (int i = 0; i < epilogue->fetches.count; i++) {
        const Fetch *fetch = &epilogue->fetches.items[i];
        if (!exprs_contain(&used, fetch->expr))
            continue;
        if (fetch->route == ROUTE_TMA) {
            write_line(writer, "const auto %s = staging.read<%s>(%d);", fetch_name(visitor, fetch),
                       cuda_type_name(visitor->scope, fetch->expr->type), fetch->slot_offset);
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

static void push_store_sources(Scope *scope, const PatchStore *store, ExprList *list) {
    for (int way = 0; way < store->way_count; way++)
        PUSH(scope, *list, store_source(store->ways[way]));
}

/* What the loops up to store `number` compute, and later ones read. That includes every element-by-element load, since
 * the store may be in place. */
static ExprList values_to_keep(const Visitor *visitor, int number) {
    Scope *scope = visitor->scope;
    const Epilogue *epilogue = visitor->epilogue;
    ExprList all = epilogue_sweep_exprs(scope, epilogue, epilogue->last_sweep, epilogue->last_sweep);
    ExprList done = {0}, needed = {0}, kept = {0};
    for (int i = 0; i < epilogue->stores.count; i++)
        push_store_sources(scope, &epilogue->stores.items[i], i <= number ? &done : &needed);
    for (int i = 0; i < epilogue->fetches.count; i++)
        if (epilogue->fetches.items[i].route == ROUTE_DIRECT && exprs_contain(&all, epilogue->fetches.items[i].expr))
            PUSH(scope, done, epilogue->fetches.items[i].expr);
    for (int i = 0; i < epilogue->reductions.count; i++)
        if (epilogue_sweep_of(epilogue, epilogue->reductions.items[i]) == epilogue->last_sweep)
            reduction_push_contributions(scope, epilogue->reductions.items[i], &needed);
    done = exprs_reachable(scope, done, false);
    Map seen = {scope};
    while (needed.count) {
        const Expr *expr = needed.items[--needed.count];
        void **mark = map_slot(&seen, &expr->id, sizeof expr->id);
        if (!*mark && (!exprs_contain(&done, expr) || expr->kind == EXPR_CHOSEN || expr->kind == EXPR_EXISTS))
            expr_push_operands(scope, expr, &needed);
        else if (!*mark && (expr->kind == EXPR_MAP || expr->kind == EXPR_LOAD || expr->kind == EXPR_RANDOM))
            PUSH(scope, kept, expr);
        *mark = mark;
    }
    return kept;
}

static int open_element_loop(const Visitor *visitor) {
    write_line(visitor->writer, "UNROLL for (int i = 0; i < PATCH_ELEMENTS; i++) {");
    define_position(visitor, "patch.row(i)", "patch.column(i)");
    return values_mark(visitor->writer);
}

/* The loop that computes one store's patch. The last one also feeds the reductions. */
static void write_store_values(const Visitor *visitor, int number) {
    Writer *writer = visitor->writer;
    const PatchStore *store = &visitor->epilogue->stores.items[number];
    bool is_last = number == visitor->epilogue->stores.count - 1;
    ExprList kept = is_last ? (ExprList){0} : values_to_keep(visitor, number);
    const char *suffix = scope_printf(visitor->scope, "kept%d", number);
    write_line(writer, "%s %s[PATCH_ELEMENTS][%d];", cuda_value_type(store_source(store->ways[0])->type),
               values_name(visitor, number), store->way_count);
    for (int i = 0; i < kept.count; i++)
        write_line(writer, "%s %s[PATCH_ELEMENTS];", cuda_value_type(kept.items[i]->type),
                   suffixed(visitor, kept.items[i], suffix));
    int mark = open_element_loop(visitor);
    for (int way = 0; way < store->way_count; way++) {
        const char *value = emit_value(writer, store_source(store->ways[way]));
        write_line(writer, "%s[i][%d] = %s;", values_name(visitor, number), way, value);
    }
    for (int i = 0; i < kept.count; i++) {
        const char *value = emit_value(writer, kept.items[i]), *array = suffixed(visitor, kept.items[i], suffix);
        write_line(writer, "%s[i] = %s;", array, value);
        value_define(writer, kept.items[i], scope_printf(visitor->scope, "%s[i]", array));
    }
    if (is_last)
        write_contributions(visitor, visitor->epilogue->last_sweep);
    close_block(visitor, mark, "");
}

static void write_patch_store(const Visitor *visitor, int number) {
    static const char *const spreads[] = {[ROUTE_VECTORS] = "vectors", [ROUTE_ALONG] = "along", [ROUTE_DOWN] = "down"};
    Writer *writer = visitor->writer;
    const PatchStore *patch = &visitor->epilogue->stores.items[number];
    const Store *store = patch->ways[0];
    const char *type = cuda_type_name(visitor->scope, store->buffer->type), *values = values_name(visitor, number);
    if (patch->route == ROUTE_TMA) {
        int mark = values_mark(writer);
        write_line(writer, "{");
        define_position(visitor, "patch.top", "patch.left");
        const char *box = box_text(visitor, &patch->boxes, emit_inside(writer, visitor->fusion->row, store->window));
        write_line(writer, "staging.store<%s>(%s, %s, %s);", type, values,
                   parameter_tensor_map(writer, NULL, store->buffer, &patch->boxes.map), box);
        close_block(visitor, mark, "");
        return;
    }
    const char *head =
        scope_printf(visitor->scope, "staging.store<%s, Spread::%s, %d>(patch, %s, %s, ", type, spreads[patch->route],
                     patch->vector_bytes, values, parameter_address(writer, store->buffer));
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

static void write_sweep(const Visitor *visitor, int sweep) {
    Writer *writer = visitor->writer;
    const Epilogue *epilogue = visitor->epilogue;
    bool is_last = sweep == epilogue->last_sweep;
    int mark = values_mark(writer);
    write_line(writer, "%sUNROLL for (int number = 0; number < Place<Config>::PATCHES; number++) {",
               visitor->is_rolled ? "NO_" : "");
    write_line(writer, "const Patch<Config> patch = place.patch(number);");
    write_patch_inputs(visitor, sweep);
    for (int i = 0; is_last && i < epilogue->stores.count; i++) {
        write_store_values(visitor, i);
        write_patch_store(visitor, i);
    }
    if (!is_last || !epilogue->stores.count) {
        int inner_mark = open_element_loop(visitor);
        write_contributions(visitor, sweep);
        close_block(visitor, inner_mark, "");
    }
    if (is_last && epilogue->input_bytes)
        write_line(writer, "staging.finish_patch(*this, number);");
    if (is_last)
        finish_patch_reductions(visitor);
    if (visitor->is_rolled)
        write_line(writer, "place.next_patch(accumulators, number + 1);");
    close_block(visitor, mark, "");
    finish_sweep_reductions(visitor, sweep);
}

static void leave_sweeps(const Visitor *visitor) {
    ExprList swept = epilogue_sweep_exprs(visitor->scope, visitor->epilogue, 0, visitor->epilogue->last_sweep);
    for (int i = 0; i < swept.count; i++) // what the sweeps kept has gone out of scope
        if (swept.items[i]->kind == EXPR_MAP || swept.items[i]->kind == EXPR_RANDOM ||
            swept.items[i]->kind == EXPR_LOAD)
            value_define(visitor->writer, swept.items[i], NULL);
    define_fetches(visitor, false);
}

void emit_visitor(const Visitor *visitor) {
    Writer *writer = visitor->writer;
    const Fusion *fusion = visitor->fusion;
    writer->row = fusion->row;
    writer->row_tests = fusion->row_tests;
    value_define(writer, fusion->batch, "place.batch");
    if (fusion->row_group) {
        value_define(writer, fusion->row_group, "place.row_group()");
        value_define(writer, fusion->column_tile, "place.column_tile()");
    }
    write_line(writer, "struct Visitor {");
    write_members(visitor);
    if (visitor->epilogue->input_bytes)
        write_request(visitor);
    write_prefetch(visitor);
    write_blank_line(writer);
    write_line(writer, "DEVICE void visit(Accumulators<Config> &accumulators) {");
    declare_reductions(visitor);
    define_fetches(visitor, true);
    for (int sweep = 0; sweep <= visitor->epilogue->last_sweep; sweep++)
        write_sweep(visitor, sweep);
    leave_sweeps(visitor);
    write_reduced_stores(visitor);
    write_line(writer, "}");
    write_line(writer, "};");
}
