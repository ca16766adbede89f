/* Where the elements of an operand of the product lie in the caller's memory, if the program only moves them. */
#pragma once

#include "codegen/scalar/index.h"

enum { MOST_SEGMENTS = 4 };

/* A strided view of an argument, in elements. */
typedef struct Segment {
    const Buffer *buffer;
    Size start, strides[EVT_MAX_RANK]; // by the operand's axis
    Size begin, extent;                // along the axis on which it is joined with others
} Segment;

typedef struct Source {
    /* Why the segments are only a hint of the order in which to read; NULL if they hold the operand. */
    const char *obstacle;
    int count, joined_axis;
    Segment segments[MOST_SEGMENTS];

    /* NULL, or a NODE_GATHER whose places run along the `gathered_axes`, and move by `gathered_stride`. */
    const Node *gather;
    unsigned gathered_axes;
    Size gathered_stride;
} Source;

/* NULL, or a computed node that lies in the workspace, and so serves as well as an argument. */
typedef struct Stored {
    const Node *node;
    const Buffer *buffer;
} Stored;

/* `arguments` has a buffer for each of the DAG's. */
Source source_find(Exprs *exprs, const Dag *dag, const Buffer *arguments, Stored stored, int operand);

static inline bool source_is_fixed(const Source *source) {
    bool is_fixed = !source->gather;
    for (int i = 0; i < source->count; i++)
        is_fixed &= source->segments[i].buffer->is_fixed;
    return is_fixed;
}
