/* The fuzzer's programs, with the interpreter standing in for someone else's kernel. */
#include "fuzz/generate.h"
#include "harness/scoped.h"
#include "interp/interpret.h"
#include "interp/product.h"
#include "interp/strides.h"
#include "support/tensor.h"

#include <string.h>

enum { CASES = 100, MOST_ELEMENTS = 20000, MOST_PRODUCTS = 1 << 20 };

typedef struct Stranger {
    Scope *scope;
    const Dag *dag;
    bool errs;
} Stranger;

static int interpret(evt_tensor *tensors, size_t count, void *context) {
    const Stranger *stranger = context;
    dag_interpret(stranger->scope, stranger->dag, tensors);
    for (size_t i = 0; stranger->errs && i < count; i++)
        for (int64_t at = 0; stranger->dag->arguments.items[i].is_output && at < tensor_count(&tensors[i]); at++) {
            int64_t offset = tensor_offset(&tensors[i], at);
            number_store(tensors[i].type, tensors[i].data, offset,
                         number_load(tensors[i].type, tensors[i].data, offset) * 1.5);
        }
    return 0;
}

static bool is_small(const Dag *dag) {
    bool is = node_count(dag->accum) * product_of(dag).k <= MOST_PRODUCTS;
    for (int id = 0; id < dag->nodes.count; id++)
        is &= node_count(dag->nodes.items[id]) <= MOST_ELEMENTS;
    return is;
}

ScopedTest(other_kernels, pass_when_right_and_have_a_cause_sought_when_wrong) {
    int tried = 0, failed = 0, explained = 0;
    for (int number = 0; number < CASES; number++) {
        Scope *own = scope_child(scope);
        FuzzCase *fuzz_case = NEW(own, FuzzCase, 1);
        fuzz_generate(own, &(FuzzDomain){23}, number, fuzz_case);
        CheckRequest request = case_request(own, fuzz_case);
        Stranger stranger = {own, request.dag};
        request.device = device_simulator(own, ARCH_HOPPER, 0);
        request.kernel = interpret;
        request.kernel_context = &stranger;
        if (is_small(request.dag)) {
            CheckResult result = check_run(own, &request);
            cr_expect(result.ok, "case %d: %s", number, result.failure);
            stranger.errs = true;
            result = check_run(own, &request);
            tried++;
            failed += !result.ok;
            explained += !result.ok && strstr(result.failure, "  cause ");
        }
        scope_destroy(own);
    }
    cr_expect(tried > CASES / 8 && failed > tried * 3 / 4 && explained > failed / 3,
              "%d tried, %d failed, %d explained", tried, failed, explained);
}
