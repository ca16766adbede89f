/* A general kernel that takes rows, over kernels/rows.cuh. */
#include "codegen/emit/general.h"

#include "codegen/fuse/epilogue.h"

enum { RUN = 8, FEWEST_MEMBERS = 4, MOST_THREADS = 1024, LEAST_THREADS = 128, BLOCKS_PER_PROCESSOR = 32 };

/* A member takes a few runs, so that enough bytes are in flight, unless rows are too few to fill the GPU. */
enum { USUAL_ELEMENTS = 32, FEW_ROWS = 256, GENERAL_MEMBERS = 128 };
enum { VERY_FEW_ROWS = 32, THREADS_IN_CLUSTERS = 256 };

/* Beyond these a loop is not unrolled, and reads its row again from L2. */
enum { MOST_ELEMENTS = 64, MOST_UNROLLED_EXPRS = 4096, HELD_WORDS_IN_A_BLOCK = 32 * 1024, MOST_HELD_WORDS = 96 };

/* How the members share the steps of a loop. */
typedef struct Loop {
    const Expr *step;
    int run, turns; // 0 turns for as many as it takes
} Loop;

typedef struct Rows {
    Writer *writer;
    Lowering *lowering;
    const GeneralKernel *kernel;
    ExprList all;
    int members, blocks; // of a team
    LIST(Loop) loops;
    bool *is_held; // by expression
    int held_words;
} Rows;

static bool is_step(const Expr *expr) { return expr->kind == EXPR_COORDINATE && expr->variant == COORDINATE_STEP; }

static int run_of(const Rows *rows, Size steps) {
    return !rows->lowering->sizes->wants_generality && size_divides(lowering_literal(rows->lowering, RUN), steps) ? RUN
                                                                                                                  : 1;
}

static bool has_few_rows(const Rows *rows) { return size_within(rows->kernel->element->extent, FEW_ROWS); }

/* So many that each has at most `elements` of any loop, or one run if that is 0. */
static int members_for(const Rows *rows, int elements, int most) {
    int members = FEWEST_MEMBERS;
    for (int i = 0; i < rows->all.count; i++) {
        const Expr *step = rows->all.items[i];
        while (is_step(step) && members < most &&
               !size_within(step->extent, (int64_t)members * (elements ? elements : run_of(rows, step->extent))))
            members *= 2;
    }
    return members;
}

/* Members merge in a tree, in which those with nothing change nothing. So sums are invariant if each member has one run
 * at most, or else there are as many members as can be. */
static int members_in_one_block(const Rows *rows) {
    if (rows->lowering->sizes->wants_generality)
        return GENERAL_MEMBERS;
    int elements = rows->lowering->options->invariant ? 0 : has_few_rows(rows) ? RUN : USUAL_ELEMENTS;
    return members_for(rows, elements, MOST_THREADS);
}

static bool follows_step(const Expr *load, const Expr *step) {
    for (int i = 0; load->kind == EXPR_LOAD && i < load->index->count; i++)
        if (load->index->terms[i].variable == step)
            return true;
    return false;
}

/* Whether it stores rows whose own elements outgrow a block's registers. */
static bool would_read_twice(const Rows *rows) {
    for (int i = 0; i < rows->kernel->stores.count; i++) {
        const Expr *step = rows->kernel->stores.items[i].window;
        int bits = 0;
        for (int j = 0; step && j < rows->all.count; j++)
            if (follows_step(rows->all.items[j], step) && expr_uses(rows->all.items[j], COORDINATE_ELEMENT))
                bits += type_bits(rows->all.items[j]->type);
        if (bits && !size_within(step->extent, 32L * HELD_WORDS_IN_A_BLOCK / (bits < 16 ? 16 : bits)))
            return true;
    }
    return false;
}

/* A team takes a cluster of smaller blocks if a single one could not hold its row, or would leave the GPU idle. */
static void choose_team(Rows *rows, bool reduces) {
    const Lowering *lowering = rows->lowering;
    rows->members = members_in_one_block(rows), rows->blocks = 1;
    if (rows->members < MOST_THREADS || !reduces || lowering->options->invariant ||
        lowering->plan->target.arch != ARCH_HOPPER)
        return;
    bool has_very_few = size_within(rows->kernel->element->extent, VERY_FEW_ROWS);
    if (!has_very_few && !would_read_twice(rows))
        return;
    int members = members_for(rows, has_very_few ? 2 * RUN : USUAL_ELEMENTS, MOST_CLUSTER_BLOCKS * MOST_THREADS);
    if (members < MOST_THREADS)
        return;
    rows->members = members;
    rows->blocks =
        members < MOST_CLUSTER_BLOCKS * THREADS_IN_CLUSTERS ? members / THREADS_IN_CLUSTERS : MOST_CLUSTER_BLOCKS;
}

static Loop loop_of(const Rows *rows, const Expr *step) {
    Loop loop = {step, run_of(rows, step->extent)};
    int most =
        MOST_UNROLLED_EXPRS / rows->all.count < MOST_ELEMENTS ? MOST_UNROLLED_EXPRS / rows->all.count : MOST_ELEMENTS;
    if (!rows->lowering->sizes->wants_generality && size_within(step->extent, (int64_t)rows->members * most))
        loop.turns = (int)size_pin(
            size_divide_up(step->extent, lowering_literal(rows->lowering, (int64_t)rows->members * loop.run)));
    return loop;
}

/* Whether each run of the loop is contiguous there, and aligned as its vectors need. */
static bool is_in_runs(const Rows *rows, const Loop *loop, const Buffer *buffer, const Index *offset) {
    const Lowering *lowering = rows->lowering;
    int bytes = loop->run * type_bits(buffer->type) / 8, unit = bytes < 16 ? bytes : 16;
    if (type_is_nibble(buffer->type) || loop->run == 1)
        return !type_is_nibble(buffer->type);
    bool is_found = false, is_aligned = true;
    for (const Digit *term = offset->terms; is_aligned && term < offset->terms + offset->count; term++) {
        bool is_lowest = term->variable == loop->step && size_is(term->stride, 1);
        Size run = lowering_literal(lowering, loop->run);
        if (is_lowest && !is_found)
            is_found = is_aligned = size_is(term->weight, 1) && size_divides(run, term->radix);
        else
            is_aligned = (term->variable == loop->step ? size_divides(run, term->stride)
                                                       : !expr_uses(term->variable, COORDINATE_STEP)) &&
                         lowering_aligned(lowering, buffer, term->weight, unit);
    }
    return is_found && is_aligned && lowering_aligned(lowering, buffer, offset->constant, unit) &&
           lowering_starts_aligned(lowering, buffer, unit);
}

static const char *run_name(const Rows *rows, const Expr *load) {
    return scope_printf(rows->writer->scope, "%s_run", value_name(rows->writer, load));
}

static const char *run_type(const Rows *rows, const Loop *loop, evt_type type) {
    return scope_printf(rows->writer->scope, "Run<%s, %d>", cuda_type_name(rows->writer->scope, type), loop->run);
}

/* Inside it, the step is a run's first. */
static int open_loop(const Rows *rows, const Loop *loop) {
    Writer *writer = rows->writer;
    write_line(writer, "team.for_each_run<%d, %d, %d, Index>(%s, [&](int turn, Index first) {", loop->run, loop->turns,
               rows->held_words && loop->run * loop->turns > USUAL_ELEMENTS,
               parameter_size(writer, loop->step->extent));
    value_define(writer, loop->step, "first");
    return values_mark(writer);
}

static void close_scope(const Rows *rows, int mark, const char *line) {
    write_line(rows->writer, "}%s", line);
    values_forget(rows->writer, mark);
}

static void write_run_load(const Rows *rows, const Loop *loop, const Expr *load, const char *to) {
    Writer *writer = rows->writer;
    const char *offset = emit_index(writer, load->index);
    write_line(writer, "%s = %s::load(%s, %s);", to, run_type(rows, loop, load->type),
               parameter_address(writer, load->buffer), offset);
}

/* Each row's own elements come first, since they would otherwise be read twice from memory. Loading the others early
 * saves a wait, but where rows are many the registers are better spent on another block. */
static void choose_held(Rows *rows, const Loop *loop, int most_words) {
    for (int shared = 0; loop->turns && shared < 1 + has_few_rows(rows); shared++)
        for (int i = 0; i < rows->all.count; i++) {
            const Expr *load = rows->all.items[i];
            if (!follows_step(load, loop->step) || load->sweep || expr_uses(load, COORDINATE_ELEMENT) == shared)
                continue;
            int needed = loop->turns * ((loop->run * type_bits(load->type) + 31) / 32);
            if (needed > (most_words - rows->held_words) / (1 + shared) ||
                !is_in_runs(rows, loop, load->buffer, load->index))
                continue;
            rows->held_words += needed;
            rows->is_held[load->id] = true;
        }
}

static void hold_loads(const Rows *rows, const Loop *loop) {
    Writer *writer = rows->writer;
    ExprList held = {0};
    for (int i = 0; i < rows->all.count; i++) {
        const Expr *load = rows->all.items[i];
        if (!rows->is_held[load->id] || !follows_step(load, loop->step))
            continue;
        PUSH(writer->scope, held, load);
        write_line(writer, "%s %s[%d];", run_type(rows, loop, load->type), run_name(rows, load), loop->turns);
    }
    if (!held.count)
        return;
    int mark = open_loop(rows, loop);
    for (int i = 0; i < held.count; i++)
        write_run_load(rows, loop, held.items[i],
                       scope_printf(writer->scope, "%s[turn]", run_name(rows, held.items[i])));
    close_scope(rows, mark, ");");
}

/* Loads the runs that `roots` need, and starts the loop over their elements. */
static int open_elements(const Rows *rows, const Loop *loop, ExprList roots) {
    Writer *writer = rows->writer;
    Scope *scope = writer->scope;
    ExprList used = exprs_reachable(scope, roots, false);
    for (int i = 0; i < used.count; i++) {
        const Expr *load = used.items[i];
        if (!follows_step(load, loop->step))
            continue;
        const char *name = run_name(rows, load);
        if (rows->is_held[load->id]) {
            value_define(writer, load, scope_printf(scope, "%s[turn].at(i)", name));
        } else if (loop->run > 1 && is_in_runs(rows, loop, load->buffer, load->index)) {
            int mark = values_mark(writer);
            write_line(writer, "%s %s;", run_type(rows, loop, load->type), name);
            write_line(writer, "{");
            write_run_load(rows, loop, load, name);
            close_scope(rows, mark, "");
            value_define(writer, load, scope_printf(scope, "%s.at(i)", name));
        }
    }
    write_line(writer, "UNROLL for (int i = 0; i < %d; i++) {", loop->run);
    value_define(writer, loop->step, "first + i");
    return values_mark(writer);
}

static void write_reduction(const Rows *rows, const Expr *reduced) {
    Writer *writer = rows->writer;
    const KernelReduction *reduction = reduced->reduction;
    const char *state = scope_printf(writer->scope, "%s_state", value_name(writer, reduced));
    Loop loop = loop_of(rows, reduction->over);
    ExprList roots = {0};
    reduction_push_contributions(writer->scope, reduction, &roots);
    write_line(writer, "%s %s;", reducer_state_type(writer, reduction), state);
    int mark = open_loop(rows, &loop), inner = open_elements(rows, &loop, roots);
    emit_contributions(writer, reduction, state, NULL);
    close_scope(rows, inner, "");
    close_scope(rows, mark, ");");
    write_line(writer, "team.share(%s);", state);
    value_define(writer, reduced, reduced_text(writer, reduced, state));
}

static void write_store(const Rows *rows, const Store *store, const char *function, const char *value,
                        const char *who) {
    Writer *writer = rows->writer;
    const char *offset = emit_index(writer, store->offset), *test = emit_store_test(writer, store, who);
    write_line(writer, "if (%s) %s<%s%s>(%s, %s, %s);", test, function,
               cuda_type_name(writer->scope, store->buffer->type), store_contest(store),
               parameter_address(writer, store->buffer), offset, value);
}

static const char *values_name(const Rows *rows, const Store *store) {
    return scope_printf(rows->writer->scope, "values%d", (int)(store - rows->kernel->stores.items));
}

/* All of a run's values are computed before any is stored, which may be in place. */
static void write_stores(const Rows *rows, const Loop *loop) {
    Writer *writer = rows->writer;
    LIST(const Store *) stores = {0};
    ExprList roots = {0};
    for (int i = 0; i < rows->kernel->stores.count; i++)
        if (rows->kernel->stores.items[i].window == loop->step) {
            PUSH(writer->scope, stores, &rows->kernel->stores.items[i]);
            PUSH(writer->scope, roots, store_source(&rows->kernel->stores.items[i]));
        }
    if (!stores.count)
        return;
    int mark = open_loop(rows, loop);
    for (int i = 0; i < stores.count; i++)
        write_line(writer, "%s %s[%d];", cuda_value_type(roots.items[i]->type), values_name(rows, stores.items[i]),
                   loop->run);
    int inner = open_elements(rows, loop, roots);
    for (int i = 0; i < stores.count; i++) {
        const char *value = emit_value(writer, roots.items[i]);
        write_line(writer, "%s[i] = %s;", values_name(rows, stores.items[i]), value);
    }
    close_scope(rows, inner, "");
    for (int i = 0; i < stores.count; i++) {
        const Store *store = stores.items[i];
        bool is_whole = loop->run > 1 && !(store->when && expr_uses(store->when, COORDINATE_STEP)) &&
                        is_in_runs(rows, loop, store->buffer, store->offset);
        write_line(writer, "UNROLL for (int i = 0; i < %d; i++) {", is_whole ? 1 : loop->run);
        write_store(rows, store, is_whole ? "store_run" : "store",
                    scope_printf(writer->scope, is_whole ? "%s" : "%s[i]", values_name(rows, store)), "exists");
        close_scope(rows, inner, "");
    }
    close_scope(rows, mark, ");");
}

static void plan_loops(Rows *rows, int threads) {
    int most_words =
        HELD_WORDS_IN_A_BLOCK / threads < MOST_HELD_WORDS ? HELD_WORDS_IN_A_BLOCK / threads : MOST_HELD_WORDS;
    for (int i = 0; i < rows->all.count; i++)
        if (is_step(rows->all.items[i])) {
            Loop loop = loop_of(rows, rows->all.items[i]);
            PUSH(rows->writer->scope, rows->loops, loop);
            choose_held(rows, &loop, most_words);
        }
}

/* One block loads while another reduces, so the compiler must leave them room, if that takes no spills. */
static int resident_blocks(const Rows *rows, int threads, int state_bytes) {
    enum { RESIDENT_THREADS = 1024, LIGHT_WORDS = 32, LIGHT_EXPRS = 48, LIGHT_STATE_BYTES = 8 };
    bool is_light =
        rows->held_words <= LIGHT_WORDS && rows->all.count <= LIGHT_EXPRS && state_bytes <= LIGHT_STATE_BYTES;
    return is_light ? RESIDENT_THREADS / threads : 1;
}

static void write_row(Rows *rows) {
    Writer *writer = rows->writer;
    const StoreList *stores = &rows->kernel->stores;
    for (int i = 0; i < rows->loops.count; i++)
        hold_loads(rows, &rows->loops.items[i]);
    for (int i = 0; i < rows->all.count; i++) { // what a row has once comes before the loops that read it
        const Expr *expr = rows->all.items[i];
        if (expr->reduction)
            write_reduction(rows, expr);
        if (!expr_uses(expr, COORDINATE_STEP) && expr->kind != EXPR_INTEGER)
            emit_value(writer, expr);
    }
    bool has_synced = false;
    for (const Store *store = stores->items; store < stores->items + stores->count; store++) {
        if (store->window)
            continue;
        if (!has_synced)
            write_line(writer, "team.sync();");
        has_synced = true;
        write_store(rows, store, "store", emit_value(writer, store_source(store)), "exists && team.member == 0");
    }
    for (int i = 0; i < rows->loops.count; i++)
        write_stores(rows, &rows->loops.items[i]);
}

void emit_rows(Lowering *lowering, Module *module, const GeneralKernel *kernel) {
    Scope *scope = lowering->scope;
    Writer *writer = writer_create(lowering, &kernel->stores);
    ExprList roots = stores_reachable(lowering, &kernel->stores);
    int state_bytes = 0;
    for (int i = 0, count = roots.count; i < count; i++) {
        const KernelReduction *reduction = roots.items[i]->reduction;
        if (!reduction)
            continue;
        PUSH(scope, roots, reduction->over);
        state_bytes = reduction_state_bytes(reduction) > state_bytes ? reduction_state_bytes(reduction) : state_bytes;
    }
    for (int i = 0; i < kernel->stores.count; i++)
        if (kernel->stores.items[i].window)
            PUSH(scope, roots, kernel->stores.items[i].window);
    Rows rows = {writer, lowering, kernel, exprs_reachable(scope, roots, true),
                 .is_held = NEW(scope, bool, lowering->exprs.count)};
    choose_team(&rows, state_bytes > 0);
    int threads = rows.members < LEAST_THREADS ? LEAST_THREADS : rows.members / rows.blocks;
    Size count = kernel->element->extent;
    Size clusters =
        size_minimum(size_divide_up(count, lowering_literal(lowering, threads * rows.blocks / rows.members)),
                     size_times(lowering_processors(lowering), BLOCKS_PER_PROCESSOR / rows.blocks));
    int exchange_bytes = rows.blocks > 1 ? 16 + 2 * rows.blocks * state_bytes : 0; // as ClusterTeam lays it out
    KernelShape shape = {scope_printf(scope, "evt_general_%d", module->recipes.count),
                         kernel->purpose,
                         size_times(clusters, rows.blocks),
                         threads,
                         rows.blocks,
                         threads / 32 * state_bytes + exchange_bytes,
                         true};
    plan_loops(&rows, threads);
    write_line(writer, "KERNEL(%s, Parameters, %d, %d) {", shape.name, threads,
               resident_blocks(&rows, threads, state_bytes));
    if (rows.blocks > 1)
        write_line(writer, "const ClusterTeam<%d, %d, %d> team;", threads, rows.blocks, state_bytes);
    else
        write_line(writer, "const RowTeam<%d, %d> team;", threads, rows.members);
    write_line(writer, "team.for_each_row<Index>(%s, [&](Index element, bool exists) {", parameter_size(writer, count));
    value_declare(writer, kernel->element);
    write_row(&rows);
    write_line(writer, "});");
    write_line(writer, "}");
    writer_finish(writer, module, &shape, "");
}
