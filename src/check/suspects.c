#include "check/suspects.h"

#include "ir/build.h"
#include "ir/passes.h"
#include "support/tensor.h"
#include "support/text.h"

#include <inttypes.h>
#include <string.h>

enum { MOST_STEPS = 10, LONGEST_TAIL = 256 };

typedef struct Lister {
    Scope *scope;
    const Dag *dag;
    const bool *follows_accum;
    Suspects suspects;
} Lister;

static void add(Lister *lister, Suspect suspect) { PUSH(lister->scope, lister->suspects, suspect); }

static const bool *find_followers(Scope *scope, const Dag *dag) {
    bool *follows = NEW(scope, bool, dag->nodes.count);
    follows[dag->accum->id] = true;
    for (int id = dag->accum->id + 1; id < dag->nodes.count; id++)
        for (int i = 0; i < dag->nodes.items[id]->operand_count; i++)
            follows[id] |= follows[dag->nodes.items[id]->operands[i]->id];
    return follows;
}

const bool *dag_find_factors(Scope *scope, const Dag *dag) {
    bool *is_read = NEW(scope, bool, dag->nodes.count);
    is_read[dag->accum->id] = true;
    for (int id = dag->accum->id; id >= 0; id--)
        for (int i = 0; is_read[id] && i < dag->nodes.items[id]->operand_count; i++)
            is_read[dag->nodes.items[id]->operands[i]->id] = true;
    return is_read;
}

/* A loop that stops a whole tile early, or at the last whole one, or that has only half of a split. */
static void add_tails(Lister *lister) {
    Product product = product_of(lister->dag);
    LineLayout lines = line_layout(&product, ARGUMENT_A);
    const char *what = !product.conv.kind ? "k" : sums_over_windows(&product) ? "the channels" : "the pixels";
    int64_t lost = 0;
    for (int64_t tile = 1; tile <= 2 * LONGEST_TAIL; tile *= 2) {
        int64_t before = lost;
        lost = tile > LONGEST_TAIL ? lines.depth / 2 : (lines.depth - 1) % tile + 1;
        if (lost > before && lost < lines.depth)
            add(lister,
                (Suspect){MISTAKE_OPERANDS,
                          scope_printf(lister->scope, "it drops the tail of %s: the last %" PRId64 " of %" PRId64, what,
                                       lost, lines.depth),
                          {{.lost = lost, .lines = lines}}});
    }
}

static bool is_narrower(evt_type type, evt_type than) {
    return type_is_float(than) && type_table[type].fraction_bits < type_table[than].fraction_bits;
}

static void add_narrow_operands(Lister *lister) {
    static const Distortion ways[] = {{EVT_BF16},       {EVT_BF16, true}, {EVT_TF32},
                                      {EVT_TF32, true}, {EVT_F16},        {EVT_E4M3}};
    static const char *const names[] = {NULL, "A", "B", "both operands"};
    for (const Distortion *way = ways; way < ways + COUNT_OF(ways); way++)
        for (int which = 3; which > 0 && is_narrower(way->type, lister->dag->accum->operands[0]->type); which--)
            add(lister,
                (Suspect){MISTAKE_OPERANDS,
                          scope_printf(lister->scope, "it %s %s to a narrower type, %s",
                                       way->truncates ? "truncates" : "rounds", names[which], type_name(way->type)),
                          {which & 1 ? *way : (Distortion){0}, which & 2 ? *way : (Distortion){0}}});
}

/* As rows, and as columns. Neither may reach further than the tensor does. */
static void add_layouts(Lister *lister, const evt_tensor *tensor, bool is_output) {
    ByteRange range = tensor_bytes(tensor);
    int last = tensor->rank - 1;
    if (tensor_count(tensor) < 2 || range.begin < 0 || range.end * 8 < tensor_count(tensor) * type_bits(tensor->type))
        return;
    evt_tensor rows = *tensor;
    tensor_make_dense(&rows);
    size_t bytes = sizeof(int64_t) * (size_t)tensor->rank;
    bool is_dense = memcmp(rows.strides, tensor->strides, bytes) == 0;
    if (is_dense && last == 0)
        return;
    bool is_transposed = is_dense || (is_output && last > 0 && tensor->strides[last - 1] == 1);
    Suspect suspect = {MISTAKE_STRIDES,
                       scope_printf(lister->scope,
                                    is_transposed ? "it %s '%s' transposed"
                                                  : "it ignores strides, and %s '%s' as if it were contiguous",
                                    is_output ? "writes" : "reads", tensor->name),
                       .argument = dag_find_argument(lister->dag, tensor->name)};
    memcpy(suspect.strides, rows.strides, bytes);
    if (is_dense) {
        suspect.strides[last - 1] = 1;
        suspect.strides[last] = tensor->shape[last - 1];
    }
    add(lister, suspect);
}

/* "'bias'", or "accum", or "the result of add". */
static const char *step_name(const Lister *lister, const Node *node) {
    if (node == lister->dag->accum)
        return "accum";
    if (node->name)
        return scope_printf(lister->scope, "'%s'", node->name);
    return scope_printf(lister->scope, "the result of %s", op_table[node->op].name);
}

/* The input that an operand is made from, unless it follows accum; or NULL. */
static const char *input_behind(const Lister *lister, const Node *operand) {
    const Node *source = node_first_source(operand);
    return source->kind == NODE_ARGUMENT && !lister->follows_accum[operand->id]
               ? lister->dag->arguments.items[source->argument].name
               : NULL;
}

static bool is_step(const Lister *lister, const Node *node) {
    return lister->follows_accum[node->id] && (node->kind == NODE_MAP || node == lister->dag->accum);
}

static const char *describe_skip(const Lister *lister, const Node *earlier, const Node *node) {
    Text steps = {lister->scope};
    int count = 0;
    for (int id = earlier->id + 1; id <= node->id; id++)
        if (is_step(lister, lister->dag->nodes.items[id]))
            text_printf(&steps, "%s%s", count++ ? ", " : "", op_table[lister->dag->nodes.items[id]->op].name);
    for (int i = 0; count == 1 && i < node->operand_count; i++)
        if (input_behind(lister, node->operands[i]))
            return scope_printf(lister->scope, "it ignores '%s'", input_behind(lister, node->operands[i]));
    if (count == 1 && node->op == OP_CAST)
        return scope_printf(lister->scope, "it leaves out the program's rounding to %s", type_name(node->type));
    return scope_printf(lister->scope, "it leaves out the program's %s", text_string(&steps));
}

/* Which of the last two axes it lies along, from the end; or 0 if it is no such vector. */
static int vector_axis(const Node *node) {
    for (int back = 1; back <= 2 && back <= node->shape.rank && node_count(node) > 1; back++)
        if (node->shape.extents[node->shape.rank - back]->value == node_count(node))
            return back;
    return 0;
}

static void add_wrong_axes(Lister *lister, const Node *node) {
    for (int i = 0; node->kind == NODE_MAP && node->shape.rank > 1 && i < node->operand_count; i++) {
        const Node *vector = node->operands[i];
        if (input_behind(lister, vector) && vector_axis(vector))
            add(lister, (Suspect){MISTAKE_WRONG_AXIS,
                                  scope_printf(
                                      lister->scope, "it takes '%s' transposed: by %s", input_behind(lister, vector),
                                      vector_axis(vector) == 1 ? "the row, not the column" : "the column, not the row"),
                                  .node = node, .earlier = vector});
    }
}

static void add_roundings(Lister *lister, const Node *node) {
    static const evt_type types[] = {EVT_F16, EVT_BF16};
    const char *name = step_name(lister, node);
    for (int i = 0; node->type == EVT_F32 && i < COUNT_OF(types); i++) {
        const char *type = type_name(types[i]);
        add(lister,
            (Suspect){MISTAKE_ROUNDS_ONE,
                      scope_printf(lister->scope, "it rounds %s to a narrower type, %s, where the program has no cast",
                                   name, type),
                      .node = node, .type = types[i]});
        if (node != lister->dag->accum)
            add(lister,
                (Suspect){
                    MISTAKE_ROUNDS_UP_TO,
                    scope_printf(lister->scope,
                                 "it rounds each step from accum to %s to a narrower type, %s, as unfused code does",
                                 name, type),
                    .node = node, .type = types[i]});
    }
}

Suspects suspects_list(Scope *scope, const Dag *dag, const evt_tensor *arguments, const evt_tensor *result) {
    Lister lister = {scope, dag, find_followers(scope, dag)};
    const bool *is_live = dag_find_live(scope, dag);
    const Node *steps[MOST_STEPS];
    int count = 0;
    for (int id = dag->accum->id; id < dag->nodes.count && count < MOST_STEPS; id++)
        if (is_live[id] && is_step(&lister, dag->nodes.items[id]))
            steps[count++] = dag->nodes.items[id];
    for (int i = 0; i < count; i++) {
        add_wrong_axes(&lister, steps[i]);
        add_roundings(&lister, steps[i]);
    }
    for (int distance = 1; distance < count; distance++)
        for (int i = distance; i < count; i++)
            if (shape_identical(&steps[i - distance]->shape, &steps[i]->shape) && type_is_float(steps[i]->type))
                add(&lister, (Suspect){MISTAKE_SKIPS, describe_skip(&lister, steps[i - distance], steps[i]),
                                       .node = steps[i], .earlier = steps[i - distance]});
    add_layouts(&lister, result, true);
    for (int i = 0; !dag->arguments.items[i].is_output; i++)
        add_layouts(&lister, &arguments[i], false);
    add_tails(&lister);
    add_narrow_operands(&lister);
    if (type_is_float(dag->accum->type))
        add(&lister, (Suspect){MISTAKE_FACTOR});
    return lister.suspects;
}

typedef struct Rewriting {
    const Suspect *suspect;
    const bool *follows_accum;
    const Node **replaced;
} Rewriting;

/* Past the vector's end it reads NaN. */
static const Node *laid_across(Dag *dag, const Node *vector, const Shape *shape) {
    int own = vector_axis(vector);
    Shape length = {1, {vector->shape.extents[vector->shape.rank - own]}};
    Shape other = {1, {shape->extents[shape->rank - (3 - own)]}};
    const Node *across = dag_gather(dag, dag_reshape(dag, vector, &length), dag_index(dag, &other, 0), 0);
    return own == 1 ? dag_insert_axis(dag, across, 1) : across;
}

static const Node *as_suspected(Dag *dag, Node *node, const Node *original, const void *context) {
    const Rewriting *rewriting = context;
    const Suspect *suspect = rewriting->suspect;
    bool is_chosen = original == suspect->node;
    for (int i = 0; is_chosen && suspect->mistake == MISTAKE_WRONG_AXIS && i < node->operand_count; i++)
        if (original->operands[i] == suspect->earlier)
            node->operands[i] = laid_across(dag, node->operands[i], &node->shape);
    const Node *made = dag_intern(dag, node);
    if (is_chosen && suspect->mistake == MISTAKE_SKIPS && rewriting->replaced[suspect->earlier->id])
        made = dag_cast(dag, rewriting->replaced[suspect->earlier->id], node->type);
    bool is_on_the_way = original->id <= suspect->node->id && rewriting->follows_accum[original->id];
    if (node->type == EVT_F32 &&
        (suspect->mistake == MISTAKE_ROUNDS_UP_TO ? is_on_the_way
                                                  : suspect->mistake == MISTAKE_ROUNDS_ONE && is_chosen))
        made = dag_cast(dag, dag_cast(dag, made, suspect->type), EVT_F32);
    return rewriting->replaced[original->id] = made;
}

const Dag *suspect_program(Scope *scope, const Dag *dag, const Suspect *suspect) {
    if (!suspect->node)
        return dag;
    Rewriting rewriting = {suspect, find_followers(scope, dag), NEW(scope, const Node *, dag->nodes.count)};
    Dag *changed = dag_rewrite(scope, dag, as_suspected, &rewriting);
    while (changed->accum->kind != NODE_ACCUM) // it was rounded
        changed->accum = changed->accum->operands[0];
    return changed;
}
