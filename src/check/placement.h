/* Ways to lay a tensor out in memory, short enough to type: "col,pad3,offset1". */
#pragma once

#include "support/scope.h"

typedef enum Order { ORDER_USUAL, ORDER_ROW, ORDER_COLUMN, ORDER_FORTRAN } Order;

/* Zero is a dense, aligned tensor. */
typedef struct Placement {
    Order order;      // column order exchanges the last two axes in memory, and Fortran's reverses all
    int step;         // the smallest stride, if it is more than 1
    int pad;          // elements added to each other stride
    int offset;       // elements past a 256-byte boundary
    unsigned flipped; // bit i: axis i has a negative stride
    unsigned zeroed;  // bit i: axis i has a stride of 0
    bool is_shared;   // A or B has no batch axis
    bool is_scalar;   // an input is one element in the device's memory
} Placement;

Placement placement_parse(Scope *scope, const char *text);

/* Empty for the zero placement. */
const char *placement_text(Scope *scope, const Placement *placement);

/* Sets the strides. `usual` is the order of a placement that names none. */
void placement_apply(Scope *scope, const Placement *placement, Order usual, evt_tensor *tensor);
