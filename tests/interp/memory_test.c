/* Strides, shared memory, failure, and how much is held at once. */
#include "harness/gemm_job.h"
#include "harness/scoped.h"
#include "interp/interpret.h"
#include "interp/walk_stages.h"
#include "support/text.h"

#include <string.h>

ScopedTest(memory, the_blocked_product_equals_three_plain_loops) {
    static const GemmSize sizes[] = {{1, 1, 1}, {5, 9, 127}, {129, 131, 260}, {3, 257, 129, 2, 2}, {130, 7, 5, 0, 3}};
    for (int row = 0; row < COUNT_OF(sizes); row++) {
        GemmSize size = sizes[row];
        GemmJob job = gemm_job(scope, "D = accum", EVT_F32, size);
        gemm_job_fill(scope, &job, FILL_GAUSSIAN, 1);
        dag_interpret(scope, job.dag, job.arguments);
        int64_t wrong = 0;
        for (int64_t at = 0; at < tensor_count(&job.arguments[2]); at++) {
            int64_t batch = at / size.n / size.m, a_row = size.a_batches ? at / size.n : at / size.n % size.m;
            double sum = 0;
            for (int64_t k = 0; k < size.k; k++)
                sum +=
                    element_at(&job.arguments[0], a_row * size.k + k) *
                    element_at(&job.arguments[1], ((size.b_batches ? batch * size.k : 0) + k) * size.n + at % size.n);
            wrong += element_at(&job.arguments[2], at) != (float)sum;
        }
        cr_expect_eq(wrong, 0, "row %d", row);
    }
}

ScopedTest(memory, strides_change_no_value_and_gaps_are_kept) {
    static const int64_t strides[][2] = {{1, 5}, {-7, 1}, {9, -2}};
    const char *text = "D = accum + C";
    GemmJob plain = gemm_job(scope, text, EVT_F32, (GemmSize){4, 4, 4});
    gemm_job_fill(scope, &plain, FILL_UNIFORM, 2);
    dag_interpret(scope, plain.dag, plain.arguments);
    for (int row = 0; row < COUNT_OF(strides); row++) {
        GemmJob job = gemm_job(scope, text, EVT_F32, (GemmSize){4, 4, 4});
        for (int i = 0; i < job.dag->arguments.count; i++)
            memcpy(job.arguments[i].strides, strides[row], sizeof strides[row]);
        gemm_job_fill(scope, &job, FILL_UNIFORM, 2);
        dag_interpret(scope, job.dag, job.arguments);
        const evt_tensor *output = gemm_job_tensor(&job, "D");
        for (int at = 0; at < 16; at++)
            cr_expect_eq(element_at(output, at), element_at(gemm_job_tensor(&plain, "D"), at), "row %d", row);
        int written = 0;
        for (int64_t at = tensor_bytes(output).begin / 4; at < tensor_bytes(output).end / 4; at++)
            written += ((const float *)output->data)[at] != 0;
        cr_expect_eq(written, 16, "row %d", row);
    }
}

ScopedTest(memory, an_output_may_replace_an_input_that_another_still_reads) {
    GemmJob job = gemm_job(scope, "D = accum + C; S = sum(accum * C, dim=0)", EVT_F32, (GemmSize){2, 1, 1});
    gemm_job_allocate(scope, &job);
    for (int i = 0; i < 3; i++)
        for (int64_t at = 0; at < tensor_count(&job.arguments[i]); at++)
            set_element(&job.arguments[i], at, 1);
    gemm_job_tensor(&job, "D")->data = gemm_job_tensor(&job, "C")->data;
    dag_interpret(scope, job.dag, job.arguments);
    cr_expect_eq(element_at(gemm_job_tensor(&job, "D"), 1), 2);
    cr_expect_eq(element_at(gemm_job_tensor(&job, "S"), 0), 2);
}

static void interpret(Scope *scope, void *job) {
    dag_interpret(scope, ((GemmJob *)job)->dag, ((GemmJob *)job)->arguments);
}

ScopedTest(memory, nothing_is_written_when_an_allocation_fails) {
    GemmJob job = gemm_job(scope, "D = accum + 1; S = sum(D, dim=0)", EVT_F32, (GemmSize){2, 2, 2});
    gemm_job_allocate(scope, &job);
    long nth = 1;
    for (evt_status status = EVT_ERROR_MEMORY; status != EVT_OK; nth++) {
        Scope *own = scope_create();
        scope_fail_allocation(nth);
        status = scope_run(own, NULL, interpret, &job);
        scope_fail_allocation(0);
        scope_destroy(own);
        cr_assert(status == EVT_OK || status == EVT_ERROR_MEMORY);
        cr_assert_eq(element_at(gemm_job_tensor(&job, "D"), 0), status == EVT_OK, "allocation %ld", nth);
    }
    cr_expect_gt(nth, 10);
}

/* How many nodes of accum's size a walk holds at once. */
static int most_matrices_held(Scope *scope, const Dag *dag) {
    Stages stages = walk_stages(scope, dag, &dag->arguments.items[dag->arguments.count - 1].node, 1);
    int held = 0, most = 0;
    for (int i = 0; i < stages.count; i++) {
        const Stage *stage = stages.items[i];
        held += stage->node && node_count(stage->node) >= node_count(dag->accum);
        most = held > most ? held : most;
        for (int j = 0; j < stage->last_reads.count; j++)
            held -= node_count(stage->last_reads.items[j]) >= node_count(dag->accum);
    }
    return most;
}

ScopedTest(memory, long_programs_hold_few_matrices) {
    static const struct {
        const char *first_half, *second_half; // lines, with a number for each %1$d
        double expected;                      // where accum is 1
        int matrices;
    } cases[] = {
        {"x = x + 1 # %1$d\n", "x = abs(x) # %1$d\n", 1001, 0},
        {"t%1$d = accum + %1$d\n", "x = x + t%1$d\n", 500501, 0},
        {"x = maximum(x, transpose(x)) # %1$d\n", "x = x / mean(x, dim=1, keepdim=True) # %1$d\n", 1, 2},
        {"x = transpose(x[::-1]) # %1$d\n", "x = x + 1 # %1$d\n", 1001, 2},
        {"x = x[index(0)[:, 0]] # %1$d\n", "x = take_along_axis(x + 1, index(1), 1) # %1$d\n", 1001, 4},
    };
    for (int row = 0; row < COUNT_OF(cases); row++) {
        Text text = {scope};
        text_append(&text, "x = accum\n");
        for (int line = 0; line < 2000; line++)
            text_printf(&text, line < 1000 ? cases[row].first_half : cases[row].second_half, line % 1000);
        text_append(&text, "D = x\n");
        GemmJob job = gemm_job(scope, text_string(&text), EVT_F32, (GemmSize){4, 4, 1});
        cr_expect_leq(most_matrices_held(scope, job.dag), cases[row].matrices, "row %d", row);
        gemm_job_allocate(scope, &job);
        for (int at = 0; at < 8; at++)
            set_element(&job.arguments[at / 4], at % 4, 1);
        dag_interpret(scope, job.dag, job.arguments);
        cr_expect_eq(element_at(gemm_job_tensor(&job, "D"), 15), cases[row].expected, "row %d", row);
    }
}

static void store_many_times(Scope *scope, __attribute__((unused)) void *unused) {
    enum { STORES = 5000, ROWS = 500000 };
    Text text = {scope};
    text_printf(&text, "K: f32[%d, n]\n", ROWS);
    for (int i = 0; i < STORES; i++)
        text_printf(&text, "K[index(0)[:, 0] + %1$d] = accum + %1$d\n", i);
    GemmJob job = gemm_job(scope, text_string(&text), EVT_F32, (GemmSize){4, 4, 1});
    gemm_job_allocate(scope, &job);
    dag_interpret(scope, job.dag, job.arguments);
    for (int row = 0; row < STORES + 4; row++)
        cr_assert_eq(element_at(gemm_job_tensor(&job, "K"), 4 * row), row < STORES       ? row
                                                                      : row < STORES + 3 ? STORES - 1
                                                                                         : 0);
}

/* A copy of the whole for each store would be 10^10 elements, and outlast the limit. */
Test(memory, a_store_costs_only_what_it_writes, .timeout = 20) { run_scoped(store_many_times, NULL); }
