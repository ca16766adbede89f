/* The visitor's reductions, over kernels/epilogue/reductions.cuh. */
#include "codegen/emit/visitor_parts.h"

#include <string.h>

static const Expr *result_of(const Visitor *visitor, const KernelReduction *reduction, bool extreme) {
    return expr_reduced(&visitor->writer->lowering->exprs, reduction, extreme);
}

static const char *reduction_name(const Visitor *visitor, const KernelReduction *reduction) {
    return suffixed(visitor, result_of(visitor, reduction, false), "states");
}

static void define_results(const Visitor *visitor, const KernelReduction *reduction, const char *state) {
    for (int extreme = 0; extreme < 2; extreme++) {
        const Expr *result = result_of(visitor, reduction, extreme);
        value_define(visitor->writer, result, reduced_text(visitor->writer, result, state));
    }
}

static int group_columns(const Visitor *visitor, int group) {
    return group == WHOLE_TILE ? visitor->tile_columns : group;
}

static bool is_plain_row(const KernelReduction *reduction) {
    return reduction->reach == REACH_ROW && reduction->contributions.count == 1;
}

/* The kind of reduction along the rows that takes several of a thread's elements at once, or NULL. */
static const char *gathering_kind(const KernelReduction *reduction) {
    return !is_plain_row(reduction)                        ? NULL
           : reduction->count                              ? "RowTops"
           : reducer_sums_exponentials(reduction->reducer) ? "RowExponentials"
                                                           : NULL;
}

/* Whether a thread meets the positions of a row in rising order, from its very first element on. */
static bool rises_along_row(const Visitor *visitor, const KernelReduction *reduction) {
    const Expr *position = reduction->contributions.items[0].position, *column = visitor->fusion->column;
    return position && is_plain_row(reduction) && reduction->over == column &&
           position->index == index_of(&visitor->writer->lowering->exprs, column);
}

void declare_reductions(const Visitor *visitor) {
    for (int i = 0; i < visitor->epilogue->reductions.count; i++) {
        const KernelReduction *reduction = visitor->epilogue->reductions.items[i];
        const char *state = reducer_state_type(visitor->writer, reduction), *name = reduction_name(visitor, reduction);
        if (reduction->reach >= REACH_COLUMN)
            write_line(visitor->writer, "%sReduction<Config, %s> %s;",
                       reduction->reach == REACH_TILE ? "Tile" : "Column", state, name);
        else if (gathering_kind(reduction))
            write_line(visitor->writer, "%s<Config, %s> %s;", gathering_kind(reduction), state, name);
        else
            write_line(visitor->writer, "RowReduction<Config, %s, %d> %s;", state,
                       group_columns(visitor, reduction->reach == REACH_ROW ? WHOLE_TILE : reduction->group), name);
        define_results(visitor, reduction, scope_printf(visitor->scope, "%s.at(patch, i)", name));
    }
}

/* Testing each column costs a reduction along the rows as much as its own work, and n seldom varies between calls. */
static bool fills_tiles(const Visitor *visitor, const Expr *window) {
    const Lowering *lowering = visitor->writer->lowering;
    return window == visitor->fusion->column && !lowering->sizes->wants_generality &&
           size_divides(lowering_literal(lowering, visitor->tile_columns), window->extent);
}

static void write_contribution(const Visitor *visitor, const KernelReduction *reduction, const char *inside) {
    Writer *writer = visitor->writer;
    const Contribution *first = reduction->contributions.items;
    const char *name = reduction_name(visitor, reduction),
               *state = scope_printf(visitor->scope, "%s.running(patch, i)", name);
    if (gathering_kind(reduction)) {
        const char *element = emit_contribution(writer, *first);
        write_line(writer, "%s.add(patch, i, %s, %s);", name, inside ? inside : "true", element);
    } else if (rises_along_row(visitor, reduction)) {
        const char *value = emit_value(writer, first->value), *position = emit_value(writer, first->position);
        write_line(writer, "if (%s) %s.add_in_order(%s, %s, patch.starts_row(i));", inside ? inside : "true", state,
                   value, position);
    } else {
        emit_contributions(writer, reduction, state, inside);
    }
}

void write_contributions(const Visitor *visitor, int sweep, const Expr *range) {
    const Epilogue *epilogue = visitor->epilogue;
    for (int i = 0; i < epilogue->reductions.count; i++) {
        const KernelReduction *reduction = epilogue->reductions.items[i];
        if (epilogue_sweep_of(epilogue, reduction) != sweep || reduction->over != range)
            continue;
        // Only elements that would reach a stored result need keeping out; a group lies wholly inside or outside.
        const char *inside = NULL;
        if (reduction->reach >= REACH_COLUMN ||
            (reduction->reach == REACH_ROW && !fills_tiles(visitor, reduction->over)))
            inside = emit_inside(visitor->writer, reduction->reach == REACH_ROW ? NULL : visitor->fusion->row,
                                 reduction->reach == REACH_COLUMN ? NULL : reduction->over);
        write_contribution(visitor, reduction, inside);
    }
}

void finish_patch_reductions(const Visitor *visitor) {
    for (int i = 0; i < visitor->epilogue->reductions.count; i++)
        write_line(visitor->writer, "%s.finish_patch(patch);",
                   reduction_name(visitor, visitor->epilogue->reductions.items[i]));
}

void finish_sweep_reductions(const Visitor *visitor, int sweep, const Expr *range) {
    for (int i = 0; i < visitor->epilogue->reductions.count; i++) {
        const KernelReduction *reduction = visitor->epilogue->reductions.items[i];
        if (reduction->sweep != sweep || reduction->over != range)
            continue;
        if (reduction->reach < REACH_COLUMN)
            write_line(visitor->writer, "%s.finish();", reduction_name(visitor, reduction));
        if (reduction->spans_cluster)
            write_line(visitor->writer, "exchange.merge(%s.states);", reduction_name(visitor, reduction));
    }
}

static void write_single_store(const Visitor *visitor, const Store *store) {
    Writer *writer = visitor->writer;
    const char *value = emit_value(writer, store_source(store)), *offset = emit_index(writer, store->offset);
    const char *inside = emit_store_test(writer, store, emit_inside(writer, visitor->fusion->row, store->window));
    write_line(writer, "if (%s) store<%s%s>(%s, %s, %s);", inside, cuda_type_name(visitor->scope, store->buffer->type),
               store_contest(store), parameter_address(writer, store->buffer), offset, value);
}

static bool spans_warps(const Store *store) {
    return store->value->reduction && store->value->reduction->reach >= REACH_COLUMN;
}

/* Whether every block of the cluster has this same result, and not a part of it. */
static bool is_finished(const Visitor *visitor, const Store *store) {
    return visitor->fusion->exchanged_bytes && store->shape;
}

/* for_each_group's template arguments; empty for a store that it does not make. Stores that agree share their work. */
static const char *groups_of(const Visitor *visitor, const Store *store) {
    if (store->group == 1 || spans_warps(store))
        return "";
    return scope_printf(visitor->scope, "%d%s", group_columns(visitor, store->group),
                        store->group == WHOLE_TILE && is_finished(visitor, store) ? ", true" : "");
}

void write_reduced_stores(const Visitor *visitor) {
    Writer *writer = visitor->writer;
    const StoreList *stores = &visitor->fusion->stores;
    define_position(visitor, "patch.row(i)", "patch.column(i)");
    for (int i = 0; i < stores->count;) {
        const char *groups = groups_of(visitor, &stores->items[i]);
        if (!*groups) {
            i++;
            continue;
        }
        int mark = values_mark(writer);
        write_line(writer, "for_each_group<%s>(place, [&](const Patch<Config> &patch, int i) {", groups);
        do
            write_single_store(visitor, &stores->items[i++]);
        while (i < stores->count && strcmp(groups_of(visitor, &stores->items[i]), groups) == 0);
        close_block(visitor, mark, ");");
    }
    define_position(visitor, "place.any_row()", NULL);
    writer->row_tests.count = 0; // a warpgroup stores its partials even if its first row is no pixel
    for (int i = 0; i < visitor->epilogue->reductions.count; i++) {
        const KernelReduction *reduction = visitor->epilogue->reductions.items[i];
        if (reduction->reach < REACH_COLUMN)
            continue;
        define_results(visitor, reduction, "total");
        const char *head =
            scope_printf(visitor->scope, "%s.finish(place, staging, ", reduction_name(visitor, reduction));
        int mark = open_lambda(visitor, head, false, true,
                               scope_printf(visitor->scope, ", %s total", reducer_state_type(writer, reduction)));
        for (int j = 0; j < stores->count; j++)
            if (stores->items[j].value->reduction == reduction)
                write_single_store(visitor, &stores->items[j]);
        close_block(visitor, mark, ");");
    }
}
