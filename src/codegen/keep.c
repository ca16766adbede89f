/* The work that a prepared plan does only once. */
#include "codegen/sequence.h"

#include <string.h>

static void require_inputs(const Lowering *lowering) {
    const Dag *dag = lowering->dag;
    for (size_t i = 0; i < lowering->options->prepared_count; i++) {
        const char *name = lowering->options->prepared[i];
        int place = dag_find_argument(dag, name);
        if (place < 0 || dag->arguments.items[place].is_output)
            fail(lowering->scope, EVT_ERROR_ARGUMENT, "'%s' cannot be prepared: it is neither A, B nor an input", name);
    }
}

/* One that reads nothing clears memory that the product then changes. */
static bool is_fixed(Lowering *lowering, const GeneralKernel *kernel) {
    ExprList all = stores_reachable(lowering, &kernel->stores);
    int reads = 0, fixed_reads = 0;
    for (int i = 0; i < all.count; i++)
        if (expr_reads_memory(all.items[i]) || all.items[i]->kind == EXPR_SCALAR) {
            reads++;
            fixed_reads += all.items[i]->buffer->is_fixed;
        }
    return reads && fixed_reads == reads;
}

void sequence_keep(Lowering *lowering, Sequence *sequence) {
    require_inputs(lowering);
    GeneralKernel *kernels = sequence->before.items;
    for (int i = 0; lowering->options->prepared_count && i < sequence->before.count; i++) {
        GeneralKernel kernel = kernels[i];
        if (!is_fixed(lowering, &kernel))
            continue;
        for (int j = 0; j < lowering->temporaries.count; j++)
            for (int k = 0; k < kernel.stores.count; k++)
                lowering->temporaries.items[j]->is_fixed |=
                    lowering->temporaries.items[j] == kernel.stores.items[k].buffer;
        kernel.purpose = scope_printf(lowering->scope, "%s (once, and it is kept)", kernel.purpose);
        memmove(kernels + sequence->kept + 1, kernels + sequence->kept, (size_t)(i - sequence->kept) * sizeof kernel);
        kernels[sequence->kept++] = kernel;
    }
}
