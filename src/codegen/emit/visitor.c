/* The visitor: the one struct that holds the user's program. Shortly before a tile's sums are ready, a mainloop has
 * `staging` ask for its patches and calls `prefetch` for the other inputs. It then calls `visit`. */
#include "codegen/emit/visitor_parts.h"

const char *fetch_name(const Visitor *visitor, const Fetch *fetch) { return suffixed(visitor, fetch->expr, "source"); }

const char *box_text(const Visitor *visitor, const Boxes *boxes, const char *inside) {
    Text text = {visitor->scope};
    text_append(&text, "Box{");
    for (int axis = 0; axis < 3; axis++)
        text_printf(&text, "int(%s), ", emit_index(visitor->writer, boxes->coordinates[axis]));
    text_printf(&text, "%s}", inside);
    return text_string(&text);
}

const char *box_arguments(const Visitor *visitor, evt_type type, const Boxes *boxes) {
    const char *name = cuda_type_name(visitor->scope, type);
    return boxes->span == PATCH_COLUMNS
               ? name
               : scope_printf(visitor->scope, "%s, %d%s", name, boxes->span, boxes->repeats ? ", true" : "");
}

static void write_members(const Visitor *visitor) {
    Writer *writer = visitor->writer;
    const Epilogue *epilogue = visitor->epilogue;
    write_line(writer, "static constexpr bool PREFETCHES = %s;", epilogue->fetches.count ? "true" : "false");
    write_line(writer, "const Parameters &p;");
    write_line(writer, "Place<Config> place;");
    write_line(writer, "Staging<Config, %d, %d, %s> staging;", visitor->slots, epilogue->input_bytes,
               epilogue->uses_tma ? "true" : "false");
    if (visitor->fusion->exchanged_bytes)
        write_line(writer, "Exchange<Config> exchange;");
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
        write_line(writer, "request.template load<%s>(%d, %s, %s);",
                   box_arguments(visitor, fetch->expr->type, &fetch->boxes), fetch->slot_offset,
                   parameter_tensor_map(writer, NULL, fetch->expr->buffer, &fetch->boxes.map), box);
    }
    close_block(visitor, mark, "");
}

static void write_prefetch_of(const Visitor *visitor, const Fetch *fetch) {
    Writer *writer = visitor->writer;
    const char *type = cuda_type_name(visitor->scope, fetch->expr->type);
    if (fetch->route == ROUTE_UNIFORM) {
        const char *arguments = emit_load_arguments(writer, fetch->expr);
        write_line(writer, "%s = load_bits<%s>(%s);", fetch_name(visitor, fetch), type, arguments);
    } else if (fetch->route == ROUTE_DIRECT || fetch->route == ROUTE_PAIRS) {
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

void define_fetches(const Visitor *visitor, bool in_sweep) {
    Scope *scope = visitor->scope;
    for (int i = 0; i < visitor->epilogue->fetches.count; i++) {
        const Fetch *fetch = &visitor->epilogue->fetches.items[i];
        const char *name = fetch_name(visitor, fetch), *text = NULL;
        if (fetch->route == ROUTE_UNIFORM)
            text = scope_printf(scope, "decode<%s>(%s)", cuda_type_name(scope, fetch->expr->type), name);
        else if (fetch->route == ROUTE_ROW || (in_sweep && fetch->route == ROUTE_COLUMN))
            text = scope_printf(scope, "%s.at(patch, i)", name);
        else if (in_sweep && (fetch->route == ROUTE_TMA || fetch->route == ROUTE_PAIRS || fetch->route == ROUTE_QUADS))
            text = scope_printf(scope, "%s.at(i)", name);
        value_define(visitor->writer, fetch->expr, text);
    }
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
    write_sweeps(visitor);
    write_reduced_stores(visitor);
    write_line(writer, "}");
    write_line(writer, "};");
}
