#include "codegen/emit/general.h"

#include "codegen/fuse/epilogue.h"

/* A short body is bound by the latency of its loads, so each thread takes several elements at once. */
enum { SHORT_BODY = 24, SHORT_BODY_WAYS = 4, VECTOR_WAYS = 2 };
enum { THREADS = 256, BLOCKS_PER_PROCESSOR = 32, TEAMS_IN_A_SECTOR = 8 };

/* What the kernel's loops ask of its teams. */
typedef struct Loops {
    Size longest;       // NULL if there are none
    bool read_adjacent; // a loop walks contiguous memory
    int ways, state_bytes;
} Loops;

static Loops survey_loops(Lowering *lowering, const GeneralKernel *kernel) {
    ExprList all = stores_reachable(lowering, &kernel->stores);
    Loops loops = {0};
    for (int i = 0; i < all.count; i++) {
        const Expr *expr = all.items[i];
        if (expr->reduction) {
            Size steps = expr->reduction->steps ? expr->reduction->usual_steps : expr->reduction->over->extent;
            loops.longest = loops.longest ? size_maximum(loops.longest, steps) : steps;
            if (reduction_state_bytes(expr->reduction) > loops.state_bytes)
                loops.state_bytes = reduction_state_bytes(expr->reduction);
        }
        for (int j = 0; expr->kind == EXPR_LOAD && j < expr->index->count; j++) {
            const Digit *term = &expr->index->terms[j];
            loops.read_adjacent |= expr_uses(term->variable, COORDINATE_STEP) && term->weight->value == 1 &&
                                   term->variable->kind != EXPR_CHOSEN;
        }
    }
    loops.ways = kernel->stores_vectors ? VECTOR_WAYS : !loops.longest && all.count <= SHORT_BODY ? SHORT_BODY_WAYS : 1;
    return loops;
}

typedef struct PowerOfTwo {
    Size value, log2;
} PowerOfTwo;

/* The largest up to `size`, from 1 to THREADS, as recipes: a plan then orders its sums in the same way as a fresh plan
 * for the same sizes would. */
static PowerOfTwo power_of_two_within(Size size) {
    Size one = size_literal(size->table, 1);
    PowerOfTwo result = {one, size_literal(size->table, 0)};
    for (int power = 2; power <= THREADS; power *= 2) {
        Size reached = size_minimum(size_divide(size, size_literal(size->table, power)), one);
        result = (PowerOfTwo){size_add(result.value, size_times(reached, power / 2)), size_add(result.log2, reached)};
    }
    return result;
}

/* Enough members to coalesce a contiguous loop, or to keep the GPU busy, but each with a few steps to take. */
static PowerOfTwo team_size(const Lowering *lowering, const Loops *loops, Size elements) {
    int64_t processors = lowering->plan->target.processors;
    if (lowering->options->invariant)
        return power_of_two_within(
            lowering_literal(lowering, size_within(loops->longest, LONGEST_LONE_LOOP) ? 1 : INVARIANT_TEAM));
    Size to_fill = size_divide(lowering_literal(lowering, processors * 1024), elements);
    Size wanted = size_maximum(to_fill, lowering_literal(lowering, loops->read_adjacent ? 32 : 1));
    if (!loops->read_adjacent) // whole sectors matter once every processor has a block
        wanted =
            size_minimum(wanted, size_maximum(lowering_literal(lowering, THREADS / TEAMS_IN_A_SECTOR),
                                              size_divide(lowering_literal(lowering, processors * THREADS), elements)));
    return power_of_two_within(size_minimum(wanted, size_divide(loops->longest, lowering_literal(lowering, 4))));
}

/* A kernel that starts early crowds onto the first processors that fall idle. Teams that use only part of each sector
 * are bound by their processor's rate of loads, and would lose more by that than they gain. */
static bool needs_spreading(const Loops *loops, Size members) {
    return loops->longest && !loops->read_adjacent && !size_is_small(members, THREADS / TEAMS_IN_A_SECTOR);
}

static void write_stores(Writer *writer, const GeneralKernel *kernel) {
    for (int first = 0, run = 0; first < kernel->stores.count; first += run) {
        const Store *stores = &kernel->stores.items[first];
        Text values = {writer->scope};
        run = kernel->stores_vectors ? 128 / type_bits(stores->buffer->type) : 1;
        for (int j = 0; j < run; j++)
            text_printf(&values, ", %s", value_name(writer, store_source(&stores[j])));
        const char *offset = emit_index(writer, stores->offset);
        const char *test =
            stores->when ? scope_printf(writer->scope, "if (%s) ", value_name(writer, stores->when)) : "";
        write_line(writer, "%s%s<%s%s>(%s, %s%s);", test, run > 1 ? "store_vector" : "store",
                   cuda_type_name(writer->scope, stores->buffer->type), store_contest(stores),
                   parameter_address(writer, stores->buffer), offset, text_string(&values));
    }
}

void emit_general(Lowering *lowering, Module *module, const GeneralKernel *kernel) {
    if (kernel->takes_rows) {
        emit_rows(lowering, module, kernel);
        return;
    }
    Scope *scope = lowering->scope;
    Writer *writer = writer_create(lowering, &kernel->stores);
    Loops loops = survey_loops(lowering, kernel);
    Size elements = kernel->element->extent;
    PowerOfTwo members =
        loops.longest ? team_size(lowering, &loops, elements) : power_of_two_within(lowering_literal(lowering, 1));
    Size processors = lowering_processors(lowering);
    Size blocks = size_divide_up(size_multiply(elements, members.value),
                                 lowering_literal(lowering, (int64_t)THREADS * loops.ways));
    KernelShape shape = {scope_printf(scope, "evt_general_%d", module->recipes.count),
                         kernel->purpose,
                         size_minimum(blocks, size_times(processors, BLOCKS_PER_PROCESSOR)),
                         THREADS,
                         1,
                         THREADS * loops.state_bytes,
                         !needs_spreading(&loops, members.value)};

    write_line(writer, "KERNEL(%s, Parameters, %d, 1) {", shape.name, THREADS);
    write_line(writer, "const Team<%d> team(%s, %s);", THREADS,
               loops.longest ? parameter_variable(writer, "team_size_log2", members.log2) : "0",
               loops.read_adjacent ? "true" : "false");
    write_line(writer, "team.for_each<Index, %d>(%s, [&](Index element) {", loops.ways,
               parameter_size(writer, elements));
    value_declare(writer, kernel->element);
    for (const Store *store = kernel->stores.items; store < kernel->stores.items + kernel->stores.count; store++) {
        emit_value(writer, store_source(store));
        if (store->when) {
            emit_value(writer, store->when);
            emit_index(writer, store->offset);
        }
    }
    write_line(writer, "return [=, &p] {");
    write_stores(writer, kernel);
    write_line(writer, "};");
    write_line(writer, "});");
    write_line(writer, "}");
    writer_finish(writer, module, &shape, "");
}
