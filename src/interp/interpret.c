#include "interp/interpret.h"

#include "interp/product.h"
#include "interp/strides.h"
#include "ir/evaluate.h"
#include "ir/ragged.h"

#include <string.h>

/* The domain whose elements are plain numbers. */
typedef struct Numbers {
    Domain domain;
    evt_type accum_type;
    const double *sums;
} Numbers;

static void lift_numbers(evt_type type, const Number *values, const void *seed, int count, void *elements) {
    (void)type;
    (void)seed;
    memcpy(elements, values, sizeof(Number) * (size_t)count);
}

static void read_sums(const Domain *domain, const int64_t *positions, int count, void *elements) {
    const Numbers *numbers = (const Numbers *)domain;
    for (int i = 0; i < count; i++)
        ((Number *)elements)[i].real = product_accum_value(numbers->accum_type, numbers->sums[positions[i]]);
}

static void map_numbers(const Domain *domain, const Node *node, const void *const *operands, int count,
                        void *elements) {
    (void)domain;
    for (int i = 0; i < count; i++) {
        Number values[MAX_MAP_OPERANDS];
        for (int operand = 0; operand < node->operand_count; operand++)
            values[operand] = ((const Number *)operands[operand])[i];
        ((Number *)elements)[i] = node_evaluate(node, values);
    }
}

static void fold_numbers(const Node *node, void *state, const void *elements, int64_t first, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        reduction_add_number(state, node, ((const Number *)elements)[i], first + i);
}

static void finish_number(const Domain *domain, const Node *node, const void *state, int64_t length, void *element) {
    (void)domain;
    (void)length;
    *(Number *)element = reduction_number(state, node);
}

static void store_floats(void *arrays, const WalkChunk *chunk) {
    float *matrix = ((float **)arrays)[chunk->root];
    for (int i = 0; i < chunk->count; i++)
        matrix[chunk->first + i] = (float)((const Number *)chunk->elements)[i].real;
}

typedef struct Result {
    evt_tensor copy;
    bool is_stored; // so the copy starts as what the output holds
} Result;

/* An element that keeps its value keeps its very bits too. */
static void store_output(void *outputs, const WalkChunk *chunk) {
    const Result *result = (const Result *)outputs + chunk->root;
    for (int i = 0; i < chunk->count; i++) {
        Number value = ((const Number *)chunk->elements)[i];
        if (!result->is_stored ||
            number_read(result->copy.type, result->copy.data, chunk->first + i).whole != value.whole)
            number_write(result->copy.type, result->copy.data, chunk->first + i, value);
    }
}

const Domain number_domain = {1, lift_numbers, NULL, map_numbers, fold_numbers, finish_number};

static void store_offsets(void *offsets, const WalkChunk *chunk) {
    memcpy((Number *)offsets + chunk->first, chunk->elements, sizeof(Number) * (size_t)chunk->count);
}

int64_t *dag_interpret_ends(Scope *scope, const Dag *dag, const evt_tensor *arguments) {
    Product product = product_of(dag);
    if (!product.ragged)
        return NULL;
    const Node *const *root = dag->accum->operands + ACCUM_OFFSETS;
    Number *offsets = NEW(scope, Number, product.groups);
    int64_t *ends = NEW(scope, int64_t, product.groups);
    walk_run(scope, &(Walk){dag, arguments, &number_domain, root, 1, store_offsets, offsets});
    for (int64_t group = 0; group < product.groups; group++)
        ends[group] = ragged_end(number_convert(EVT_I64, (*root)->type, offsets[group]).whole,
                                 group ? ends[group - 1] : 0, product.ragged == RAGGED_ROWS ? product.m : product.k);
    return ends;
}

static const double *compute_sums(Scope *scope, const Dag *dag, const evt_tensor *arguments, const Domain *domain) {
    double *sums = NEW(scope, double, node_count(dag->accum));
    Scope *scratch = scope_child(scope);
    Product product = product_of(dag);
    product.a = NEW(scratch, float, node_count(dag->accum->operands[0]));
    product.b = NEW(scratch, float, node_count(dag->accum->operands[1]));
    walk_run(scratch,
             &(Walk){dag, arguments, domain, dag->accum->operands, 2, store_floats, (float *[]){product.a, product.b}});
    for (int operand = ARGUMENT_A; operand <= ARGUMENT_B; operand++) {
        const Node *scale = dag_scale(dag, operand);
        if (!scale)
            continue;
        float *given = NEW(scratch, float, node_count(scale));
        walk_run(scratch, &(Walk){dag, arguments, domain, &scale, 1, store_floats, &given});
        product.scales[operand] = product_spread_scales(scratch, dag, operand, given);
    }
    product.ends = dag_interpret_ends(scratch, dag, arguments);
    product_compute(scratch, &product, sums);
    scope_destroy(scratch);
    return sums;
}

/* The sums, the operands and their scales in f32, and a copy of each output. */
static double bytes_needed(const Dag *dag) {
    double bytes = sizeof(double) * (double)node_count(dag->accum);
    for (int i = 0; i < 2; i++)
        bytes += sizeof(float) * (double)(node_count(dag->accum->operands[i]) + product_scale_count(dag, i));
    for (int i = 0; i < dag->arguments.count; i++) {
        const Argument *argument = &dag->arguments.items[i];
        if (argument->is_output)
            bytes += (double)node_count(argument->node) * type_bits(argument->node->type) / 8;
    }
    return bytes;
}

void dag_interpret(Scope *scope, const Dag *dag, const evt_tensor *arguments) {
    require_host_memory(scope, bytes_needed(dag), "interpreting this problem");
    Scope *own = scope_child(scope);
    Numbers numbers = {number_domain, dag->accum->type};
    numbers.domain.read_accum = read_sums;
    numbers.sums = compute_sums(own, dag, arguments, &numbers.domain);

    // Results go to copies first, since an output may share memory with an input that is still to be read.
    const Node *roots[MAX_ARGUMENTS];
    Result *results = NEW(own, Result, dag->arguments.count);
    int output_count = 0;
    for (int i = 0; i < dag->arguments.count; i++)
        if (dag->arguments.items[i].is_output) {
            roots[output_count] = dag->arguments.items[i].node;
            Result *result = &results[output_count++];
            *result = (Result){dense_tensor_like(own, &arguments[i]), argument_is_stored(&dag->arguments.items[i])};
            if (result->is_stored)
                copy_elements(&result->copy, &arguments[i]);
        }
    walk_run(own, &(Walk){dag, arguments, &numbers.domain, roots, output_count, store_output, results});
    for (int i = 0; i < output_count; i++)
        copy_elements(&arguments[dag->arguments.count - output_count + i], &results[i].copy);
    scope_destroy(own);
}
