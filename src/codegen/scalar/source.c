/* Each axis of the operand gets a variable, and the views carry those to an argument. The strides can then be read off
 * the address, if that has each variable whole. */
#include "codegen/scalar/source.h"

#include <string.h>

enum { GATHERED = EVT_MAX_RANK }; // numbers the variable that stands for a place

static const char unevenly[] = "its elements lie at no fixed strides";

typedef struct Tracer {
    Exprs *exprs;
    const Dag *dag;
    const Buffer *arguments;
    Stored stored;
    Source source;
} Tracer;

static const Index *variable(Exprs *exprs, int number, Size extent) {
    return index_of(exprs, expr_coordinate(exprs, (Coordinate)(COORDINATE_COUNT + number), extent));
}

/* The number of the variable, if the term is all of one; else -1. */
static int whole_variable(const Digit *term) {
    bool is_whole = term->variable->kind == EXPR_COORDINATE && term->is_top && size_is(term->stride, 1);
    return is_whole ? term->variable->variant - COORDINATE_COUNT : -1;
}

static const Node *behind_views(Exprs *exprs, const Node *node, Tuple *at) {
    for (; node_is_view(node); node = node->operands[0])
        *at = tuple_behind_view(exprs, node, at);
    return node;
}

static Segment *add_segment(Tracer *tracer, const Buffer *buffer) {
    Size zero = size_literal(tracer->exprs->sizes, 0);
    Segment *segment = &tracer->source.segments[tracer->source.count++];
    *segment = (Segment){buffer, zero, .begin = zero};
    for (int axis = 0; axis < EVT_MAX_RANK; axis++)
        segment->strides[axis] = zero;
    return segment;
}

static const char *trace_argument(Tracer *tracer, const Node *node, Tuple at) {
    node = behind_views(tracer->exprs, node, &at);
    bool is_stored = node == tracer->stored.node;
    if (!is_stored && (node->kind != NODE_ARGUMENT || tracer->dag->arguments.items[node->argument].by_value))
        return node->kind == NODE_CONCAT || node->kind == NODE_GATHER ? "it is joined or gathered more than once"
                                                                      : "the program computes it";
    const Buffer *buffer = is_stored ? tracer->stored.buffer : &tracer->arguments[node->argument];
    const Index *offset = buffer_offset(tracer->exprs, buffer, &at, &node->shape);
    Segment *segment = add_segment(tracer, buffer);
    segment->start = offset->constant;
    for (const Digit *term = offset->terms; term < offset->terms + offset->count; term++) {
        int number = whole_variable(term);
        if (number < 0)
            return unevenly;
        *(number == GATHERED ? &tracer->source.gathered_stride : &segment->strides[number]) = term->weight;
    }
    return NULL;
}

static const char *trace_concat(Tracer *tracer, const Node *node, Tuple at) {
    const Index *along = at.axes[node->axis];
    int axis = along->count == 1 ? whole_variable(along->terms) : -1;
    if (axis < 0 || !size_is(along->terms->weight, 1) || !size_is(along->constant, 0) ||
        !size_equal(along->terms->radix, node->shape.extents[node->axis]))
        return unevenly;
    tracer->source.joined_axis = axis;
    Size begin = size_literal(tracer->exprs->sizes, 0);
    for (int i = 0; i < node->operand_count; i++) {
        Size extent = node->operands[i]->shape.extents[node->axis];
        if (size_is(extent, 0))
            continue;
        if (tracer->source.count == MOST_SEGMENTS)
            return scope_printf(tracer->exprs->scope, "it joins more than %d tensors", MOST_SEGMENTS);
        at.axes[node->axis] = variable(tracer->exprs, axis, extent);
        const char *obstacle = trace_argument(tracer, node->operands[i], at);
        if (obstacle)
            return obstacle;
        Segment *segment = &tracer->source.segments[tracer->source.count - 1];
        segment->begin = begin, segment->extent = extent;
        begin = size_add(begin, extent);
    }
    return NULL;
}

static const char *trace_gather(Tracer *tracer, const Node *node, Tuple at) {
    Exprs *exprs = tracer->exprs;
    const Node *table = node->operands[0], *places = node->operands[1];
    Tuple in_places = tuple_unbroadcast(exprs, &at, &node->shape, &places->shape);
    for (int axis = 0; axis < places->shape.rank; axis++)
        for (int i = 0; i < in_places.axes[axis]->count; i++)
            tracer->source.gathered_axes |= in_places.axes[axis]->terms[i].variable->uses >> COORDINATE_COUNT;
    Shape spread = node->shape;
    spread.extents[node->axis] = table->shape.extents[node->axis];
    at.axes[node->axis] = variable(exprs, GATHERED, spread.extents[node->axis]);
    tracer->source.gather = node;
    tracer->source.gathered_stride = size_literal(exprs->sizes, 0);
    return trace_argument(tracer, table, tuple_unbroadcast(exprs, &at, &spread, &table->shape));
}

/* A computed operand is best read in the order of the first tensor that it follows element by element. */
static const Node *behind_maps(Exprs *exprs, const Node *node, Tuple *at) {
    while (node->kind == NODE_MAP) {
        const Node *const *first = node->operands;
        while ((*first)->shape.rank < node->shape.rank)
            first++;
        const Node *next = *first;
        *at = tuple_unbroadcast(exprs, at, &node->shape, &next->shape);
        node = behind_views(exprs, next, at);
    }
    return node;
}

Source source_find(Exprs *exprs, const Dag *dag, const Buffer *arguments, Stored stored, int operand) {
    Tracer tracer = {exprs, dag, arguments, stored};
    const Node *node = dag->accum->operands[operand];
    if (!dag->writes_product) {
        memcpy(add_segment(&tracer, &arguments[operand])->strides, arguments[operand].strides,
               sizeof arguments->strides);
        if (node != dag->arguments.items[operand].node)
            tracer.source.obstacle = node->kind == NODE_MAP ? "the program transforms it" : "it is interleaved";
        return tracer.source;
    }
    const char *obstacle = "it is empty";
    if (!size_is(shape_count(exprs->sizes, &node->shape), 0)) {
        Tuple at = {0};
        for (int axis = 0; axis < node->shape.rank; axis++)
            at.axes[axis] = variable(exprs, axis, node->shape.extents[axis]);
        const Node *moved = behind_views(exprs, node, &at),
                   *origin = moved == stored.node ? moved : behind_maps(exprs, moved, &at);
        obstacle = (origin->kind == NODE_CONCAT   ? trace_concat
                    : origin->kind == NODE_GATHER ? trace_gather
                                                  : trace_argument)(&tracer, origin, at);
        obstacle = origin != moved ? "the program computes it" : obstacle;
    }
    if (!tracer.source.count)
        add_segment(&tracer, &arguments[operand]);
    if (obstacle)
        tracer.source = (Source){obstacle, 1, .segments = {tracer.source.segments[0]}};
    return tracer.source;
}
