#include "interp/product.h"

#include "interp/strides.h"
#include "ir/evaluate.h"
#include "ir/matmul.h"

#include <omp.h>
#include <string.h>

/* A thread takes a block of the result, whose operands it packs to fit the L2 cache. A patch fits the registers. */
enum { BLOCK_ROWS = 128, BLOCK_COLUMNS = 128, BLOCK_DEPTH = 128, PATCH_ROWS = 4, PATCH_COLUMNS = 8, LANES = 4 };
enum { PATCH_VECTORS = PATCH_COLUMNS / LANES };

typedef double Vector __attribute__((vector_size(LANES * sizeof(double)), aligned(sizeof(double)), may_alias));

typedef struct Block {
    int rows, columns, depth;
    double a[BLOCK_ROWS][BLOCK_DEPTH];
    double b[BLOCK_COLUMNS / PATCH_COLUMNS][BLOCK_DEPTH][PATCH_COLUMNS];
    double sums[BLOCK_ROWS][BLOCK_COLUMNS];
    double scaled_sums[BLOCK_ROWS][BLOCK_COLUMNS];
} Block;

static int clipped(int64_t left, int limit) { return left < limit ? (int)left : limit; }

/* Patches at the edge run past the block's rows and columns, into old values whose sums nobody reads. */
WITH_WIDE_VECTORS static void multiply_block(Block *block) {
    for (int column = 0; column < block->columns; column += PATCH_COLUMNS)
        for (int row = 0; row < block->rows; row += PATCH_ROWS) {
            Vector sums[PATCH_ROWS][PATCH_VECTORS];
            for (int i = 0; i < PATCH_ROWS; i++)
                for (int j = 0; j < PATCH_VECTORS; j++)
                    sums[i][j] = ((Vector *)&block->sums[row + i][column])[j];
            for (int k = 0; k < block->depth; k++) {
                const Vector *b = (const Vector *)block->b[column / PATCH_COLUMNS][k];
                for (int i = 0; i < PATCH_ROWS; i++)
                    for (int j = 0; j < PATCH_VECTORS; j++)
                        sums[i][j] += block->a[row + i][k] * b[j];
            }
            for (int i = 0; i < PATCH_ROWS; i++)
                for (int j = 0; j < PATCH_VECTORS; j++)
                    ((Vector *)&block->sums[row + i][column])[j] = sums[i][j];
        }
}

static void pack_operands(Block *block, const Product *product, const float *a, const float *b) {
    for (int row = 0; row < block->rows; row++)
        for (int k = 0; k < block->depth; k++)
            block->a[row][k] = a[row * product->k + k];
    for (int k = 0; k < block->depth; k++)
        for (int column = 0; column < block->columns; column += PATCH_COLUMNS) {
            double *patch = block->b[column / PATCH_COLUMNS][k];
            for (int i = 0; i < clipped(block->columns - column, PATCH_COLUMNS); i++)
                patch[i] = b[k * product->n + column + i];
        }
}

static void move_to_scaled_sums(Block *block, const Product *product, const int64_t *matrices, int64_t row,
                                int64_t column, int64_t k) {
    for (int i = 0; i < block->rows; i++)
        for (int j = 0; j < block->columns; j++) {
            double scale = product_scale(product, matrices, row + i, column + j, k / product->block);
            block->scaled_sums[i][j] = fma(block->sums[i][j], scale, block->scaled_sums[i][j]);
            block->sums[i][j] = 0;
        }
}

static void compute_block(Block *block, const Product *product, int64_t batch, int64_t row, int64_t column,
                          double *sums) {
    block->rows = clipped(product->m - row, BLOCK_ROWS);
    block->columns = clipped(product->n - column, BLOCK_COLUMNS);
    size_t row_bytes = sizeof(double) * (size_t)block->columns;
    for (int i = 0; i < block->rows; i++) {
        memset(block->sums[i], 0, row_bytes);
        memset(block->scaled_sums[i], 0, row_bytes);
    }
    int64_t matrices[] = {product_matrix(product, ARGUMENT_A, batch), product_matrix(product, ARGUMENT_B, batch)};
    GroupSpan depth = product_depth(product, batch);
    for (int64_t k = depth.begin; k < depth.end; k += block->depth) {
        block->depth = (int)(product_block_end(product->block ? product->block : BLOCK_DEPTH, depth, k) - k);
        pack_operands(block, product, product->a + (matrices[ARGUMENT_A] * product->m + row) * product->k + k,
                      product->b + (matrices[ARGUMENT_B] * product->k + k) * product->n + column);
        multiply_block(block);
        if (product->block)
            move_to_scaled_sums(block, product, matrices, row, column, k);
    }
    for (int i = 0; i < block->rows; i++)
        memcpy(sums + (batch * product->m + row + i) * product->n + column,
               product->block ? block->scaled_sums[i] : block->sums[i], row_bytes);
}

static void multiply_matrices(Scope *scope, const Product *product, double *sums) {
    int64_t down = (product->m + BLOCK_ROWS - 1) / BLOCK_ROWS;
    int64_t across = (product->n + BLOCK_COLUMNS - 1) / BLOCK_COLUMNS;
    double work = (double)product->batches * (double)product->m * (double)product->n * (double)product->k;
    int threads = work < 256.0 * PARALLEL_ELEMENTS ? 1 : omp_get_max_threads();
    Scope *scratch = scope_child(scope);
    Block *blocks = NEW(scratch, Block, threads);
#pragma omp parallel for schedule(dynamic) num_threads(threads)
    for (int64_t task = 0; task < product->batches * down * across; task++)
        compute_block(&blocks[omp_get_thread_num()], product, task / across / down, task / across % down * BLOCK_ROWS,
                      task % across * BLOCK_COLUMNS, sums);
    scope_destroy(scratch);
}

static void multiply_groups(Scope *scope, const Product *product, double *sums) {
    for (int64_t group = 0; group < product->groups; group++) {
        GroupSpan rows = product_group(product, group);
        Product part = *product;
        part.m = rows.end - rows.begin;
        part.a += rows.begin * product->k;
        part.b += group * product->k * product->n;
        if (part.scales[ARGUMENT_A])
            part.scales[ARGUMENT_A] += rows.begin * product->blocks;
        if (part.scales[ARGUMENT_B])
            part.scales[ARGUMENT_B] += group * product->blocks * product->n;
        if (part.m)
            multiply_matrices(scope, &part, sums + rows.begin * product->n);
    }
    for (int64_t i = product->ends[product->groups - 1] * product->n; i < product->m * product->n; i++)
        sums[i] = 0;
}

void product_compute(Scope *scope, const Product *product, double *sums) {
    if (product->ragged == RAGGED_ROWS)
        multiply_groups(scope, product, sums);
    else if (product->conv.kind == EVT_CONV_NONE)
        multiply_matrices(scope, product, sums);
    else
        conv_compute(scope, &product->conv, product->a, product->b, sums);
}

static Product product_of_convolution(Conv conv) {
    if (conv.kind == EVT_CONV_WGRAD)
        return (Product){.k = conv_output_pixels(&conv), .conv = conv};
    return (Product){.k = conv_taps(&conv) * (conv.kind == EVT_CONV_FPROP ? conv.channels : conv.filters),
                     .conv = conv};
}

Product product_of(const Dag *dag) {
    if (dag->convolution)
        return product_of_convolution(conv_of(dag->convolution));
    Matmul matmul = dag_matmul(dag);
    Product product = {1, matmul.m->value, matmul.n->value, matmul.k->value};
    product.ragged = dag_raggedness(dag);
    product.groups = product.ragged ? matmul.groups->value : 0;
    product.block = dag_scale_block(dag);
    product.blocks = product.block ? (product.k + product.block - 1) / product.block : 0;
    int64_t matrices[] = {1, 1};
    for (int i = 0, axis = matmul.leading.rank - 1; i < MOST_LEADING; i++, axis--) {
        product.leading[i] = axis < 0 ? 1 : matmul.leading.extents[axis]->value;
        product.batches *= product.leading[i];
        for (int operand = ARGUMENT_A; axis >= 0 && operand <= ARGUMENT_B; operand++)
            if (matmul.leading_axes[operand][axis] >= 0) {
                product.matrix_steps[operand][i] = matrices[operand];
                matrices[operand] *= product.leading[i];
            }
    }
    return product;
}

int64_t product_scale_count(const Dag *dag, int operand) {
    Product product = product_of(dag);
    return dag_scale(dag, operand) && product.k ? node_count(dag->accum->operands[operand]) / product.k * product.blocks
                                                : 0;
}

float *product_spread_scales(Scope *scope, const Dag *dag, int operand, const float *given) {
    Product product = product_of(dag);
    int64_t span = dag_scale_span(dag, operand), lines = operand == ARGUMENT_A ? product.m : product.n;
    int64_t spans = (lines + span - 1) / span, inner = operand == ARGUMENT_A ? product.blocks : 1;
    int64_t count = product_scale_count(dag, operand);
    float *spread = NEW(scope, float, count);
    for (int64_t i = 0; i < count; i++)
        spread[i] = given[(i / inner / lines * spans + i / inner % lines / span) * inner + i % inner];
    return spread;
}

double product_accum_value(evt_type type, double sum) {
    return type_is_float(type) ? number_round(type, sum) : wrap_i32((int64_t)sum);
}
