#include "check/fill.h"

#include "check/fill_offsets.h"
#include "check/fill_values.h"
#include "interp/strides.h"
#include "ir/ragged.h"
#include "support/tensor.h"

#include <math.h>
#include <string.h>

/* A huge tensor repeats itself, with a prime period, which no index that wraps at a power of two can hide behind. */
enum { HUGE_ELEMENTS = 1 << 26, PERIOD = 4194301 };

const char *const fill_names[FILL_COUNT] = {"integer",  "sparse",     "uniform", "gaussian",
                                            "identity", "sequential", "special"};

/* The node whose values these are, behind any views and casts. */
static const Node *origin_of(const Node *node) {
    while (node_is_view(node) || node_is_map(node, OP_CAST))
        node = node->operands[0];
    return node;
}

/* How many positions the node can name, if it is an index or an argmax; else 0. */
static int64_t positions_named_by(const Node *node) {
    if (node->kind == NODE_INDEX)
        return node->shape.extents[node->axis]->value;
    if (node->kind == NODE_REDUCE && reducer_finds_position(node->reducer) && node_count(node) > 0)
        return node_count(node->operands[0]) / node_count(node);
    return 0;
}

static void note_uses(FillRecipe *recipe, const Dag *dag, const Node *input) {
    for (int id = 0; id < dag->nodes.count; id++) {
        const Node *node = dag->nodes.items[id];
        recipe->program_reduces |= node->kind == NODE_REDUCE && !dag_is_groups(dag, node);
        recipe->is_seed |= node->kind == NODE_RANDOM && origin_of(node->operands[0]) == input;
        bool compares = node->kind == NODE_MAP && op_table[node->op].rule == RULE_TEST && node->operand_count == 2;
        for (int side = 0; compares && side < 2; side++)
            if (origin_of(node->operands[side]) == input && recipe->positions == 0)
                recipe->positions = positions_named_by(origin_of(node->operands[1 - side]));
    }
}

/* An integer that reaches an index, through arithmetic too, gets values that the shortest such axis has. */
static void note_places(Scope *scope, FillRecipe *recipe, const Dag *dag, const Node *input) {
    struct Use {
        int64_t extent;
        bool is_stored;
    } *uses = NEW(scope, struct Use, dag->nodes.count);
    for (int id = dag->nodes.count - 1; id > input->id; id--) {
        const Node *node = dag->nodes.items[id];
        for (int i = 0; i < node->operand_count; i++) {
            struct Use use = uses[id], *own = &uses[node->operands[i]->id];
            if (node->kind == NODE_STORE ? i == STORE_PLACES
                                         : i == 1 && (node->kind == NODE_GATHER || node->kind == NODE_SCATTER))
                use = (struct Use){
                    (node->kind == NODE_GATHER ? node->operands[0] : node)->shape.extents[node->axis]->value,
                    node->kind == NODE_STORE};
            if (!use.extent || type_is_float(node->operands[i]->type) || node->operands[i]->type == EVT_BOOL ||
                node == dag->accum)
                continue;
            own->extent = own->extent && own->extent < use.extent ? own->extent : use.extent;
            own->is_stored |= use.is_stored;
        }
    }
    recipe->places = uses[input->id].extent;
    recipe->names_slots = uses[input->id].is_stored;
}

/* By id: whether the node has the elements of `source`, perhaps moved. */
static const bool *find_moved(Scope *scope, const Dag *dag, const Node *source) {
    bool *is_moved = NEW(scope, bool, dag->nodes.count);
    is_moved[source->id] = true;
    for (int id = source->id + 1; id < dag->nodes.count; id++) {
        const Node *node = dag->nodes.items[id];
        for (int i = 0; i < node_moved_operands(node); i++)
            is_moved[id] |= is_moved[node->operands[i]->id];
    }
    return is_moved;
}

/* The first that applies the primitive to the elements of `source`, or NULL. */
static const Node *first_map_of(Scope *scope, const Dag *dag, const Node *source, Op op) {
    const bool *is_moved = find_moved(scope, dag, source);
    for (int id = source->id + 1; id < dag->nodes.count; id++)
        if (node_is_map(dag->nodes.items[id], op) && is_moved[dag->nodes.items[id]->operands[0]->id])
            return dag->nodes.items[id];
    return NULL;
}

/* The narrowest fields that the input's words are read as; or the input. */
static const Node *fields_of(Scope *scope, const Dag *dag, const Node *input) {
    for (const Node *fields; type_is_integer(input->type) && (fields = first_map_of(scope, dag, input, OP_FIELD));)
        input = fields;
    return input;
}

static void note_encoding(Scope *scope, FillRecipe *recipe, const Dag *dag, const Node *values) {
    if (recipe->places)
        return;
    bool is_integer = type_is_integer(values->type);
    const Node *shift = is_integer ? first_map_of(scope, dag, values, OP_RIGHT_SHIFT) : NULL;
    const Node *difference = is_integer ? first_map_of(scope, dag, values, OP_SUBTRACT) : NULL;
    const Node *bias = difference ? origin_of(difference->operands[1]) : NULL;
    if (bias && bias->kind == NODE_CONSTANT && first_map_of(scope, dag, difference, OP_EXP2))
        recipe->exponent_bias = number_real(bias->type, bias->constant);
    else if (values->kind == NODE_MAP)
        recipe->is_code = type_bits(values->type) <= (is_integer ? 8 : 4);
    else
        recipe->is_code = shift && shift->id < dag->accum->id && dag->writes_product;
}

/* Of a tensor that a written product moves into an operand, as if it were that operand. */
static LineLayout own_lines(const evt_tensor *tensor, int operand) {
    int64_t last = tensor->rank ? tensor->shape[tensor->rank - 1] : 1;
    return operand == ARGUMENT_B && tensor->rank > 1 ? (LineLayout){tensor->shape[tensor->rank - 2], last}
                                                     : (LineLayout){last, 1};
}

static FillRecipe recipe_for(Scope *scope, const Dag *dag, int argument, const evt_tensor *tensor, Fill fill,
                             uint64_t seed, bool is_tame) {
    const Node *input = dag->arguments.items[argument].node, *values = fields_of(scope, dag, input);
    FillRecipe recipe = {fill,
                         seed,
                         argument,
                         dag_operand_sources(scope, dag)[argument],
                         values == input ? tensor->type : values->type,
                         tensor->type,
                         .product = product_of(dag),
                         .is_tame = is_tame};
    recipe.product_type = dag->accum->operands[0]->type;
    recipe.count = tensor_count(tensor);
    recipe.columns = tensor->rank > 0 ? tensor->shape[tensor->rank - 1] : 1;
    note_uses(&recipe, dag, values);
    note_places(scope, &recipe, dag, values);
    note_encoding(scope, &recipe, dag, values);
    recipe.operand = recipe.places ? -1 : recipe.operand;
    if (recipe.operand >= 0)
        recipe.lines = dag->writes_product ? own_lines(tensor, recipe.operand) : line_layout(&recipe.product, argument);
    fill_recipe_complete(&recipe);
    return recipe;
}

static void fill_selection(const FillRecipe *recipe, const evt_tensor *tensor) {
    Strides strides = strides_of_tensor(tensor);
    if (is_plain_array(tensor)) {
        fill_bytes(tensor->data, 0, (size_t)tensor_bytes(tensor).end);
    } else {
        evt_tensor zeros = *tensor;
        zeros.data = &(uint64_t){0};
        memset(zeros.strides, 0, sizeof zeros.strides);
        copy_elements(tensor, &zeros);
    }
#pragma omp parallel for if (suits_parallel_stores(tensor))
    for (int64_t line = 0; line < recipe->count / recipe->lines.depth; line++) {
        int64_t position = fill_selected(recipe, line);
        if (position >= 0)
            number_write(tensor->type, tensor->data, strides_offset(&strides, position), fill_value(recipe, position));
    }
}

static void fill_everywhere(const FillRecipe *recipe, const evt_tensor *tensor) {
    Strides strides = strides_of_tensor(tensor);
    bool repeats = recipe->count >= HUGE_ELEMENTS;
    int64_t computed = repeats && is_plain_array(tensor) ? PERIOD : recipe->count, bytes = type_bits(tensor->type) / 8;
#pragma omp parallel for if (suits_parallel_stores(tensor))
    for (int64_t position = 0; position < computed; position++)
        number_write(tensor->type, tensor->data, strides_offset(&strides, position),
                     fill_value(recipe, repeats ? position % PERIOD : position));
#pragma omp parallel for if (computed < recipe->count)
    for (int64_t done = computed; done < recipe->count; done += PERIOD)
        memcpy((char *)tensor->data + done * bytes, tensor->data,
               (size_t)((recipe->count - done < PERIOD ? recipe->count - done : PERIOD) * bytes));
}

static void write_fill(Scope *scope, const Dag *dag, int argument, const evt_tensor *tensor, Fill fill, uint64_t seed,
                       int group_unit) {
    if ((unsigned)fill >= FILL_COUNT)
        fail(scope, EVT_ERROR_ARGUMENT, "there is no fill number %d", (int)fill);
    Scope *scratch = scope_child(scope);
    FillRecipe recipe = recipe_for(scratch, dag, argument, tensor, fill, seed, group_unit > 0);
    bool is_filled = recipe.count == 0 || fill_offsets(scratch, dag, argument, tensor, fill, seed, group_unit);
    scope_destroy(scratch);
    if (!is_filled)
        (fill_selects(&recipe) ? fill_selection : fill_everywhere)(&recipe, tensor);
}

void fill_argument(Scope *scope, const Dag *dag, int argument, const evt_tensor *tensor, Fill fill, uint64_t seed) {
    write_fill(scope, dag, argument, tensor, fill, seed, 0);
}

void fill_argument_tamely(Scope *scope, const Dag *dag, int argument, const evt_tensor *tensor, Fill fill,
                          uint64_t seed, int group_unit) {
    write_fill(scope, dag, argument, tensor, fill, seed, group_unit);
}
