/* Operands that are several tensors side by side. Along k, the product is a sum of one for each segment. */
#include "codegen/product/operands.h"

static bool have_same_depths(const Operand *left, const Operand *right) {
    for (; left && right; left = left->next, right = right->next)
        if (!size_equal(left->matrix.depth, right->matrix.depth))
            return false;
    return !left && !right;
}

/* Whether an operand that is one matrix can be cut where the other is joined. */
static bool can_follow(const Lowering *lowering, const Operand *whole, const Operand *joined) {
    bool can = !whole->join && !whole->gather.extent;
    for (; can && whole->access == ACCESS_K_MAJOR && joined->next; joined = joined->next)
        can = lowering_aligned(lowering, whole->buffer, joined->matrix.depth, whole->unit);
    return can;
}

static void follow(Scope *scope, Operand *whole, const Operand *joined) {
    for (whole->join = JOIN_DEPTH; whole && joined; joined = joined->next, whole = whole->next) {
        Matrix *matrix = &whole->matrix;
        matrix->depth = joined->matrix.depth;
        whole->next = joined->next ? scope_copy(scope, whole, 1, sizeof *whole) : NULL;
        Size step = whole->access == ACCESS_K_MAJOR ? size_literal(matrix->depth->table, 1) : matrix->k_stride;
        if (whole->next)
            whole->next->matrix.start = size_add(matrix->start, size_multiply(matrix->depth, step));
    }
}

static Size steps_of(const Arithmetic *arithmetic, const Operand *segment) {
    return size_divide_up(segment->matrix.depth, size_literal(segment->matrix.depth->table, arithmetic->step));
}

void operands_find(const OperandRequest *requests, Operand *operands, Arithmetic *arithmetic) {
    Lowering *lowering = requests->lowering;
    for (int which = 0; which < 2; which++)
        operands[which] = (lowering->dag->convolution ? convolution_operand : matrix_operand)(&requests[which]);
    for (int which = ARGUMENT_B; which >= ARGUMENT_A; which--) {
        Operand *own = &operands[which], *other = &operands[!which];
        if (own->join != JOIN_DEPTH || (other->join == JOIN_DEPTH && have_same_depths(own, other)))
            continue;
        if (can_follow(lowering, other, own))
            follow(lowering->scope, other, own);
        else
            *own =
                matrix_copy(&requests[which], &own->matrix, "the other operand cannot be cut where this one is joined");
    }
    if (operands->join != JOIN_DEPTH)
        return;
    arithmetic->steps = lowering_literal(lowering, 0);
    for (const Operand *segment = operands; segment; segment = segment->next)
        arithmetic->steps = size_add(arithmetic->steps, steps_of(arithmetic, segment));
    arithmetic->errors.breaks = operand_segments(operands) - 1;
}

void declare_joins(Writer *writer, const Arithmetic *arithmetic, const Operand *operands) {
    const Operand *joined = &operands[ARGUMENT_B];
    if (!joined->join)
        return;
    parameter_begin_struct(writer, scope_printf(writer->scope, "Joins<%d>", operand_segments(joined)), "joins", 4);
    Size begin = lowering_literal(writer->lowering, 0);
    for (int number = 0; joined; joined = joined->next, number++) {
        PARAMETER_MEMBERS(writer, "", 4, {scope_printf(writer->scope, "begins[%d]", number), begin});
        begin = size_add(begin, joined->join == JOIN_DEPTH ? steps_of(arithmetic, joined) : joined->matrix.rows);
    }
}
