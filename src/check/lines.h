/* How A and B fall into lines, the sets of elements that meet in one sum. For a GEMM they are the rows of A and the
 * columns of B. A filter has a line for each channel of accum, and wgrad's operands have one for each of their own
 * channels. The A of fprop and dgrad has one for each pixel and group, and a sum takes a window of them. */
#pragma once

#include "interp/product.h"

/* The operand as matrices of `depth` rows, whose columns are the lines. Lines are numbered across the matrices. */
typedef struct LineLayout {
    int64_t depth, columns;
} LineLayout;

/* `operand` is ARGUMENT_A or ARGUMENT_B. */
LineLayout line_layout(const Product *product, int operand);

/* Of an operand's scales, whose lines are its own. */
static inline LineLayout scale_layout(const Product *product, int operand) {
    return (LineLayout){product->blocks, line_layout(product, operand).columns};
}

/* The blocks that a part of k meets. */
static inline GroupSpan blocks_of(const Product *product, GroupSpan depth) {
    int64_t first = depth.begin / product->block;
    return (GroupSpan){first, depth.begin < depth.end ? (depth.end - 1) / product->block + 1 : first};
}

static inline int64_t line_position(LineLayout layout, int64_t line, int64_t depth) {
    return (line / layout.columns * layout.depth + depth) * layout.columns + line % layout.columns;
}

static inline bool sums_over_windows(const Product *product) {
    return product->conv.kind == EVT_CONV_FPROP || product->conv.kind == EVT_CONV_DGRAD;
}

/* Along one axis of A, a window holds at most `count` of the `extent` pixels, `spacing` apart. */
typedef struct WindowAxis {
    int64_t extent, count, spacing;
} WindowAxis;

WindowAxis window_axis(const Conv *conv, int axis);

/* The most products that an element sums, without those that no stride or padding lets it have. */
int64_t longest_sum(const Product *product);

/* The same, but of an average group if k is ragged. */
double usual_sum(const Product *product);

/* The rows of A and columns of B that an element of a GEMM sums, as lines are numbered, and over what part of k. That
 * is empty for a row in no group. */
typedef struct Meeting {
    int64_t lines[2];
    GroupSpan depth;
} Meeting;

Meeting meeting_at(const Product *product, int64_t position);

/* Consecutive products of one sum, by their factors' positions in A and B. One of those may be CONV_PADDING. */
typedef struct Terms {
    int64_t first[2], step[2], count;
} Terms;

Terms meeting_terms(const Product *product, Meeting meeting);

void visit_terms(const Product *product, int64_t position, void (*visit)(void *context, Terms terms), void *context);
