/* Puts the gradients of slices back in place. Slices that do not overlap are joined rather than padded and added, so
 * the gradient of chunk is a concat, and that of deinterleave an interleave, which both fuse. */
#include "gradient/parts.h"

#include <stdlib.h>

typedef struct Part {
    const Node *gradient;
    int axis;
    int64_t step; // positive
    Size start;
} Part;
typedef LIST(Part) Parts;

static Size count_of(const Part *part) { return part->gradient->shape.extents[part->axis]; }

static int compare_parts(const void *left, const void *right) {
    const Part *a = left, *b = right;
    const int64_t keys[][2] = {
        {a->axis, b->axis}, {a->step, b->step}, {a->start->value, b->start->value}, {a->gradient->id, b->gradient->id}};
    for (int i = 0; i < COUNT_OF(keys); i++)
        if (keys[i][0] != keys[i][1])
            return keys[i][0] < keys[i][1] ? -1 : 1;
    return 0;
}

static void sort_parts(const Parts *parts) {
    if (parts->count)
        qsort(parts->items, (size_t)parts->count, sizeof(Part), compare_parts);
}

static void push_zeros(Dag *dag, Nodes *row, Shape shape, int axis, Size begin, Size end) {
    shape.extents[axis] = size_subtract(end, begin);
    if (!size_equal(begin, end))
        PUSH(dag->scope, *row, gradient_zeros(dag, &shape));
}

/* The sum of sorted parts of step 1, each with zeros around it to fill the shape. */
static const Node *laid_out(Dag *dag, const Parts *parts, const Shape *shape) {
    const Node *total = NULL;
    for (int next = 0; next < parts->count;) {
        int axis = parts->items[next].axis;
        Size end = size_literal(dag->sizes, 0);
        Nodes row = {0};
        do {
            const Part *part = &parts->items[next++];
            push_zeros(dag, &row, *shape, axis, end, part->start);
            PUSH(dag->scope, row, part->gradient);
            end = size_add(part->start, count_of(part));
        } while (next < parts->count && parts->items[next].axis == axis && size_at_most(end, parts->items[next].start));
        push_zeros(dag, &row, *shape, axis, end, shape->extents[axis]);
        total = gradient_add(dag, total, dag_concat(dag, row.items, row.count, axis));
    }
    return total;
}

static Size period_start(const Part *part) {
    return size_times(size_divide(part->start, size_literal(part->start->table, part->step)), part->step);
}

static bool share_periods(const Part *left, const Part *right) {
    return left->axis == right->axis && left->step == right->step &&
           size_equal(period_start(left), period_start(right)) && size_equal(count_of(left), count_of(right));
}

/* Strided parts over the same periods, as one part of step 1. */
static Part woven(Dag *dag, const Part *parts, int count, const Shape *whole) {
    int axis = parts->axis;
    Size start = period_start(parts), length = size_times(count_of(parts), parts->step);
    Parts lanes = {0};
    for (int i = 0; i < count; i++)
        PUSH(dag->scope, lanes,
             (Part){dag_insert_axis(dag, parts[i].gradient, axis + 1), axis + 1, 1,
                    size_subtract(parts[i].start, start)});
    Shape periods = lanes.items[0].gradient->shape, joined = *whole;
    periods.extents[axis + 1] = size_literal(dag->sizes, parts->step);
    joined.extents[axis] = length;
    const Node *gradient = dag_reshape(dag, laid_out(dag, &lanes, &periods), &joined);
    Size room = size_subtract(whole->extents[axis], start);
    if (!size_at_most(length, room))
        gradient = dag_slice(dag, gradient, axis, size_literal(dag->sizes, 0), room, 1);
    return (Part){gradient, axis, 1, start};
}

static Part ascending(Dag *dag, const Flow *slice) {
    const Node *node = slice->value;
    Part part = {slice->gradient, node->axis, node->step, node->start};
    Size last = size_plus(count_of(&part), -1);
    if (part.step != 1 && size_is(last, 0)) {
        part.step = 1;
    } else if (part.step < 0) {
        part.gradient = dag_slice(dag, part.gradient, part.axis, last, count_of(&part), -1);
        part.start = size_add(part.start, size_times(last, part.step));
        part.step = -part.step;
    }
    return part;
}

const Node *gradient_of_slices(Dag *dag, const Node *whole, const Flows *slices) {
    Parts parts = {0}, runs = {0};
    for (const Flow *slice = slices->items; slice < slices->items + slices->count; slice++)
        if (!size_is(slice->value->shape.extents[slice->value->axis], 0))
            PUSH(dag->scope, parts, ascending(dag, slice));
    sort_parts(&parts);
    for (int first = 0, end = 1; first < parts.count; first = end++) {
        const Part *part = &parts.items[first];
        while (part->step > 1 && end < parts.count && share_periods(part, &parts.items[end]))
            end++;
        PUSH(dag->scope, runs, part->step > 1 ? woven(dag, part, end - first, &whole->shape) : *part);
    }
    sort_parts(&runs);
    return runs.count ? laid_out(dag, &runs, &whole->shape) : gradient_zeros(dag, &whole->shape);
}
