/* Ways to lay a tensor out in memory, short enough to type: "col,pad3,offset1". */
#pragma once

#include "ir/problem.h"

typedef enum Order { ORDER_USUAL, ORDER_ROW, ORDER_COLUMN, ORDER_FORTRAN } Order;

/* Zero is a dense, aligned tensor. */
typedef struct Placement {
    Order order;        // column order exchanges the last two axes in memory, and Fortran's reverses all
    int step;           // the smallest stride, if it is more than 1
    int pad;            // elements added to each other stride
    int offset;         // elements past a 256-byte boundary
    unsigned flipped;   // bit i: axis i has a negative stride
    unsigned zeroed;    // bit i: axis i has a stride of 0
    bool is_shared;     // A or B has no leading axes
    unsigned broadcast; // bit i: its leading axis i has the extent 1
    bool is_vector;     // it has only k
    bool is_scalar;     // an input is one element in the device's memory
} Placement;

Placement placement_parse(Scope *scope, const char *text);

/* Empty for the zero placement. */
const char *placement_text(Scope *scope, const Placement *placement);

/* Sets the strides. `usual` is the order of a placement that names none. */
void placement_apply(Scope *scope, const Placement *placement, Order usual, evt_tensor *tensor);

/* As --gemm gives them. */
typedef struct GemmSizes {
    int leading_count;
    int64_t leading[EVT_MAX_RANK - 2], m, n, k;
} GemmSizes;

/* The shape of A or B, as that of a tensor with nothing else set. */
evt_tensor gemm_operand(const GemmSizes *gemm, const Placement *placement, int operand);

const char *gemm_sizes_text(Scope *scope, const GemmSizes *gemm);

/* Makes them the sizes that a written product must come to have. */
void gemm_sizes_expect(Scope *scope, GemmSizes gemm, Problem *problem);

/* m, n, k and then the leading extents, by number; NULL past them. */
static inline int64_t *gemm_size(GemmSizes *gemm, int number) {
    int64_t *const matrix_sizes[] = {&gemm->m, &gemm->n, &gemm->k};
    return number < 3 ? matrix_sizes[number] : number - 3 < gemm->leading_count ? &gemm->leading[number - 3] : NULL;
}
