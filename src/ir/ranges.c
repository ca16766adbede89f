#include "ir/ranges.h"

#include "ir/evaluate.h"

#include <math.h>

typedef struct Range {
    double low, high;
    bool is_whole; // it has only integers
    bool suits;    // the type in question
} Range;

static Range with_ends(double low, double high, bool is_whole, evt_type type) {
    const TypeInfo *info = &type_table[type];
    double limit = ldexp(2, info->fraction_bits); // up to which a float type has every integer
    bool inside = type_is_float(type) ? low >= fmax(-limit, info->lowest) && high <= limit
                                      : low >= info->lowest && high <= info->highest;
    return (Range){low, high, is_whole, is_whole && inside};
}

static Range of_type(evt_type own, evt_type type) {
    Range range = with_ends(type_table[own].lowest, type_table[own].highest, !type_is_float(own), type);
    range.suits |= own == type;
    return range;
}

/* Of a primitive that only rises or only falls in each operand. */
static Range between_corners(Op op, Range x, Range y, evt_type type) {
    double low = INFINITY, high = -INFINITY;
    for (int corner = 0; corner < 4; corner++) {
        double at[] = {corner & 1 ? x.high : x.low, corner & 2 ? y.high : y.low};
        double value = op_evaluate_unrounded(op, EVT_F32, at);
        low = fmin(low, value);
        high = fmax(high, value);
    }
    return with_ends(low, high, x.is_whole && y.is_whole, type);
}

static bool is_sign_or_mask(Range range, evt_type type) {
    return range.is_whole && range.high <= 1 && range.low >= (type_table[type].lowest < 0 ? -1 : 0);
}

static Range or_if(bool suits, Range range) {
    range.suits |= suits;
    return range;
}

static Range of_map(const Node *map, const Range *ranges, evt_type type) {
    int first = map->op == OP_WHERE;
    Range x = ranges[map->operands[first]->id], y = ranges[map->operands[map->operand_count - 1]->id];
    Range any = of_type(map->type, type);
    bool both_suit = x.suits && y.suits;
    switch (map->op) {
    case OP_CAST: // to a type that has all the values of the operand's, or of the one in question
        if (x.is_whole && with_ends(x.low, x.high, true, map->type).suits)
            return or_if(any.suits, x);
        return or_if(x.suits && type_is_float(map->type) && type_bits(map->type) > 8, any);
    case OP_WHERE:
        return or_if(both_suit, with_ends(fmin(x.low, y.low), fmax(x.high, y.high), x.is_whole && y.is_whole, type));
    case OP_MAXIMUM:
    case OP_MINIMUM:
        return or_if(both_suit, between_corners(map->op, x, y, type));
    case OP_MULTIPLY:
        return or_if(both_suit && (is_sign_or_mask(x, type) || is_sign_or_mask(y, type)),
                     between_corners(map->op, x, y, type));
    case OP_ADD:
    case OP_SUBTRACT:
        return between_corners(map->op, x, y, type);
    case OP_FLOOR_DIVIDE:
        return y.low > 0 || y.high < 0 ? between_corners(map->op, x, y, type) : any;
    case OP_REMAINDER:
        return x.is_whole && y.is_whole ? with_ends(fmin(y.low + 1, 0), fmax(y.high - 1, 0), true, type) : any;
    case OP_NEGATIVE:
        return or_if(x.suits && type_table[type].lowest < 0, between_corners(map->op, x, x, type));
    case OP_ABS:
        return or_if(x.suits, with_ends(0, fmax(-x.low, x.high), x.is_whole, type));
    case OP_SIGN:
        return with_ends(x.low < 0 ? -1 : 0, 1, true, type);
    case OP_FLOOR:
    case OP_CEIL:
    case OP_ROUND:
        return or_if(x.suits, with_ends(floor(x.low), ceil(x.high), true, type));
    case OP_RIGHT_SHIFT: {
        double scale = exp2(-fmin(fmax(y.low, 0), 64));
        return with_ends(fmin(floor(x.low * scale), 0), fmax(floor(x.high * scale), 0), true, type);
    }
    case OP_LEFT_SHIFT:
        return between_corners(OP_MULTIPLY, x, (Range){1, exp2(fmin(fmax(y.high, 0), 64)), true}, type);
    case OP_AND:
        if (x.low >= 0 || y.low >= 0)
            return with_ends(0, fmin(x.low >= 0 ? x.high : INFINITY, y.low >= 0 ? y.high : INFINITY), true, type);
        return both_suit && !type_is_float(type) ? of_type(type, type) : any;
    case OP_OR:
    case OP_XOR:
        return both_suit && !type_is_float(type) ? of_type(type, type) : any;
    case OP_INVERT:
        return map->type == EVT_BOOL ? any : with_ends(-1 - x.high, -1 - x.low, true, type);
    default:
        return any;
    }
}

static Range of_node(const Node *node, const Range *ranges, evt_type type) {
    if (node->kind == NODE_CONSTANT) {
        double value = number_real(node->type, node->constant);
        return (Range){value, value, isfinite(value) && value == rint(value),
                       number_round(type, value) == value || (isnan(value) && type_is_float(type))};
    }
    if (node->kind != NODE_MAP)
        return node_is_view(node) ? ranges[node->operands[0]->id] : of_type(node->type, type);
    Range range = of_map(node, ranges, type), any = of_type(node->type, type);
    return range.low >= any.low && range.high <= any.high ? range : or_if(range.suits, any); // or else it may wrap
}

bool node_suits_type(const Dag *dag, const Node *node, evt_type type) {
    Scope *scratch = scope_child(dag->scope);
    Range *ranges = NEW(scratch, Range, node->id + 1);
    for (int id = 0; id <= node->id; id++)
        ranges[id] = of_node(dag->nodes.items[id], ranges, type);
    bool suits = ranges[node->id].suits;
    scope_destroy(scratch);
    return suits;
}
