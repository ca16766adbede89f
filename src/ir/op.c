#include "ir/op.h"

const OpInfo op_table[OP_COUNT] = {
#define OP(id, name, arity, rule, errors, cost, meaning) [OP_##id] = {#name, arity, rule, errors, cost},
#include "ir/ops.def"
#undef OP
};

const char *const reducer_names[REDUCER_COUNT] = {"sum", "max", "min", "logsumexp", "sumexp", "argmax", "argmin"};
