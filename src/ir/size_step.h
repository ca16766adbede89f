/* The plain data behind size.h. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { MAX_ARGUMENTS = 256 };

typedef enum SizeOp {
    SIZE_LITERAL,    // left is the number
    SIZE_SETTING,    // the same, but kernels take it as a parameter, so other plans can share them
    SIZE_EXTENT,     // of argument `left` along axis `right`
    SIZE_STRIDE,     // likewise
    SIZE_ADDRESS,    // of argument `left`
    SIZE_PROCESSORS, // the device's multiprocessors
    SIZE_ADD,        // from here on, left and right are the numbers of earlier steps
    SIZE_SUBTRACT,
    SIZE_MULTIPLY,
    SIZE_DIVIDE, // floors, and gives 0 for a zero divisor, like the language's // and %
    SIZE_MODULO,
    SIZE_MINIMUM,
    SIZE_MAXIMUM,
} SizeOp;

typedef struct SizeStep {
    SizeOp op;
    int64_t left, right;
} SizeStep;

typedef enum Relation { RELATION_EQUAL, RELATION_UNEQUAL, RELATION_AT_MOST, RELATION_GREATER } Relation;

typedef struct Guard {
    Relation relation;
    int left, right; // steps
} Guard;

/* One arithmetic step on plain numbers; false on overflow. */
static inline bool size_step_compute(SizeOp op, int64_t left, int64_t right, int64_t *result) {
    switch (op) {
    case SIZE_ADD:
        return !__builtin_add_overflow(left, right, result);
    case SIZE_SUBTRACT:
        return !__builtin_sub_overflow(left, right, result);
    case SIZE_MULTIPLY:
        return !__builtin_mul_overflow(left, right, result);
    case SIZE_MINIMUM:
        *result = left < right ? left : right;
        return true;
    case SIZE_MAXIMUM:
        *result = left > right ? left : right;
        return true;
    default:
        *result = 0;
        if (left == INT64_MIN && right == -1)
            return false;
        if (right != 0) {
            int64_t remainder = left % right;
            bool rounded_up = remainder != 0 && (remainder < 0) != (right < 0);
            *result = op == SIZE_DIVIDE ? left / right - rounded_up : remainder + (rounded_up ? right : 0);
        }
        return true;
    }
}
