#include "check/fill_offsets.h"

#include "check/fill_values.h"
#include "interp/strides.h"
#include "support/tensor.h"

/* The node whose elements become the offsets, as scale * x + shift. */
typedef struct Carrier {
    const Node *node;
    double scale, shift;
    bool is_reversed;
    bool is_summed; // so it holds the groups' lengths
} Carrier;

typedef enum Pattern {
    PATTERN_BALANCED, // as a router leaves them, for timing: lengths vary by half, and none is left out
    PATTERN_UNEVEN,   // some are empty, and a few take most
    PATTERN_SHORT,    // likewise, but ending before the extent
    PATTERN_ALIGNED,  // likewise, with edges where tiles have theirs
    PATTERN_ONE_GROUP,
    PATTERN_UNRULY, // offsets fall, are negative and pass the extent
} Pattern;

static bool is_whole(const Node *node) { return !type_is_float(node->type) && node->type != EVT_BOOL; }

static bool is_number(const Node *node) { return node->kind == NODE_CONSTANT || node->kind == NODE_SIZE; }

/* The largest integer operand that is more than a number or a position; NULL if there is none. */
static const Node *main_operand(const Node *node) {
    const Node *found = NULL;
    for (int i = 0; i < (node->kind >= NODE_GATHER ? 1 : node->operand_count); i++) {
        const Node *operand = node->operands[i];
        if (is_whole(operand) && !is_number(operand) && operand->kind != NODE_INDEX &&
            (!found || node_count(operand) > node_count(found)))
            found = operand;
    }
    return found;
}

static void undo_map(Carrier *carrier, const Node *map, const Node *operand) {
    bool is_first = map->operands[0] == operand;
    const Node *other = map->operand_count == 2 ? map->operands[is_first] : operand;
    double number = other->kind == NODE_SIZE       ? (double)other->size->value
                    : other->kind == NODE_CONSTANT ? number_real(other->type, other->constant)
                                                   : 0;
    if (map->op == OP_ADD || map->op == OP_SUBTRACT)
        carrier->shift += carrier->scale * (map->op == OP_SUBTRACT && is_first ? -number : number);
    if (map->op == OP_NEGATIVE || (map->op == OP_SUBTRACT && !is_first))
        carrier->scale = -carrier->scale;
    if (map->op == OP_MULTIPLY && number != 0)
        carrier->scale *= number;
    if (map->op == OP_FLOOR_DIVIDE && is_first && number != 0)
        carrier->scale /= number;
}

static Carrier find_carrier(const Node *offsets) {
    Carrier carrier = {offsets, 1};
    for (const Node *operand; (operand = main_operand(carrier.node)); carrier.node = operand) {
        const Node *node = carrier.node;
        if (node->kind == NODE_MAP)
            undo_map(&carrier, node, operand);
        carrier.is_reversed ^= node->kind == NODE_SLICE && node->step < 0 && node->axis == node->shape.rank - 1;
        carrier.is_summed |= node->kind == NODE_REDUCE && node->reducer == REDUCE_SUM;
    }
    return carrier;
}

/* Whether integer arithmetic takes the input into the offsets. An index does not count: it has a fill of its own. */
static bool adjusts_offsets(Scope *scope, const Dag *dag, const Node *input) {
    const Node *offsets = dag->accum->operands[ACCUM_OFFSETS];
    bool *reaches = NEW(scope, bool, dag->nodes.count);
    reaches[offsets->id] = true;
    for (int id = offsets->id; id > input->id; id--) {
        const Node *node = dag->nodes.items[id];
        for (int i = 0; reaches[id] && i < node->operand_count; i++)
            reaches[node->operands[i]->id] |= is_whole(node->operands[i]) && (i == 0 || node->kind < NODE_GATHER);
    }
    return reaches[input->id];
}

static Pattern pattern_of(Fill fill, uint64_t seed, bool is_tame) {
    static const Pattern integer[] = {PATTERN_UNEVEN, PATTERN_UNEVEN, PATTERN_ALIGNED, PATTERN_SHORT};
    static const Pattern sparse[] = {PATTERN_UNEVEN, PATTERN_SHORT, PATTERN_ONE_GROUP, PATTERN_SHORT};
    if (is_tame)
        return fill == FILL_UNIFORM || fill == FILL_GAUSSIAN ? PATTERN_BALANCED : PATTERN_UNEVEN;
    if (fill == FILL_SPECIAL)
        return seed % 2 ? PATTERN_UNRULY : PATTERN_SHORT;
    return fill == FILL_INTEGER ? integer[seed % 4] : fill == FILL_SPARSE ? sparse[seed % 4] : PATTERN_BALANCED;
}

static double unit(uint64_t stream, int64_t number) {
    return (double)(mix_bits(stream + 0x9E3779B97F4A7C15 * (uint64_t)number) >> 11) * 0x1p-53;
}

/* In proportion to the group's length. Some group has a positive one. */
static double share_of(Pattern pattern, uint64_t stream, int64_t group, int64_t groups) {
    double draw = unit(stream, group);
    int64_t chosen = (int64_t)(unit(stream, -1) * (double)groups);
    if (pattern == PATTERN_BALANCED)
        return 0.5 + draw;
    if (pattern == PATTERN_ONE_GROUP)
        return group == chosen;
    bool is_empty = groups > 2 && group != chosen && (group == (chosen + 1) % groups || draw < 0.15);
    return is_empty ? 0 : 0.02 + draw * draw * draw;
}

static void place_ends(Pattern pattern, uint64_t stream, double extent, double *ends, int64_t groups) {
    double total = 0, unit_length = pattern == PATTERN_ALIGNED ? 64 : 1;
    for (int64_t group = 0; group < groups; group++)
        ends[group] = total += share_of(pattern, stream, group, groups);
    double last = pattern == PATTERN_SHORT ? floor(extent * (0.7 + 0.29 * unit(stream, -2))) : extent;
    for (int64_t group = 0; group < groups; group++)
        ends[group] = ends[group] == total ? last : floor(ends[group] / total * last / unit_length) * unit_length;
}

/* One that passes the extent empties all later groups, so only the last two do. The low half of an i64 misleads. */
static double unruly_end(uint64_t stream, double extent, const double *ends, int64_t group, int64_t groups) {
    const double low[] = {-1, floor(ends[group ? group - 1 : 0] / 2), -0x1p63, extent - 0x1p32};
    const double high[] = {extent + 1, 0x1p32, extent + 1000, 0x1p63};
    int choice = (int)(4 * unit(stream, -3 - group));
    if (group == groups - 1 - (groups > 4 && stream % 2))
        return high[choice];
    return group == 0 && groups > 3 ? low[choice == 1 ? 0 : choice] : group % 4 == 2 ? low[choice] : ends[group];
}

static void write_whole(const evt_tensor *tensor, const Strides *strides, int64_t position, double value) {
    const TypeInfo *info = &type_table[tensor->type];
    Number held = {fmin(fmax(value, info->lowest), info->highest)};
    if (tensor->type == EVT_I64)
        held.whole = value >= 0x1p63 ? INT64_MAX : (int64_t)held.real;
    number_write(tensor->type, tensor->data, strides_offset(strides, position), held);
}

/* A table of offsets, of which the program picks a row, has them along its last axis. */
static void fill_carrier(Scope *scope, const Product *product, const Carrier *carrier, const evt_tensor *tensor,
                         Pattern pattern, uint64_t stream, double group_unit) {
    int64_t count = tensor_count(tensor);
    int64_t groups = count == product->groups || !tensor->rank ? count : tensor->shape[tensor->rank - 1];
    double extent = (double)(product->ragged == RAGGED_ROWS ? product->m : product->k);
    double reach = fmin(extent, fabs(carrier->scale) * type_table[tensor->type].highest + fabs(carrier->shift));
    double *ends = NEW(scope, double, groups);
    Strides strides = strides_of_tensor(tensor);
    for (int64_t first = 0; first < count; first += groups, stream = mix_bits(stream)) {
        place_ends(pattern, stream, floor(reach / group_unit), ends, groups);
        for (int64_t group = 0; group < groups; group++)
            ends[group] *= group_unit;
        for (int64_t group = 0; group < groups; group++) {
            double end = pattern == PATTERN_UNRULY ? unruly_end(stream, extent, ends, group, groups) : ends[group];
            double value = ceil((end - carrier->shift) / carrier->scale);
            if (carrier->is_summed)
                value = ceil((ends[group] - (group ? ends[group - 1] : 0)) / carrier->scale);
            write_whole(tensor, &strides, first + (carrier->is_reversed ? groups - 1 - group : group), value);
        }
    }
}

bool fill_offsets(Scope *scope, const Dag *dag, int argument, const evt_tensor *tensor, Fill fill, uint64_t seed,
                  int group_unit) {
    const Node *input = dag->arguments.items[argument].node;
    if (!dag_raggedness(dag) || !adjusts_offsets(scope, dag, input))
        return false;
    Product product = product_of(dag);
    Carrier carrier = find_carrier(dag->accum->operands[ACCUM_OFFSETS]);
    uint64_t stream = mix_bits(mix_bits(seed) + (uint64_t)argument * FILL_COUNT + fill);
    Strides strides = strides_of_tensor(tensor);
    if (carrier.node == input)
        fill_carrier(scope, &product, &carrier, tensor, pattern_of(fill, seed, group_unit > 0), stream,
                     fmax(group_unit, 1));
    for (int64_t i = 0; carrier.node != input && i < tensor_count(tensor); i++)
        write_whole(tensor, &strides, i, 1 + floor(3 * unit(stream, i))); // moves the edges only a little
    return true;
}
