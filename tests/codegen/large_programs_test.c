/* Long programs plan and compile, and their code grows no faster than they do. */
#include "codegen/planning.h"
#include "harness/mirror.h"
#include "support/text.h"

#include <string.h>

/* `%1$d` counts the statements, and `%2$d` does so modulo 250. */
static const struct {
    const char *statement;
    int nodes;
    bool is_compiled; // the others take seconds
} chains[] = {
    {"x = x * 1.5 + %1$d", 3, true},
    {"x = sin(x) + erf(x) ** tanh(log(x))", 6, true},
    {"x = x * %1$d + X%2$d", 4, true},
    {"x = transpose(reshape(x, (size(1), size(0)))) + %1$d", 4, true},
    {"x = x - logsumexp(x, dim=0, keepdim=True); x = x - logsumexp(x, dim=1, keepdim=True)", 4, true},
    {"x = x + transpose(reshape(x[::-1], (size(1), size(0))))", 4, true}, // reads x at two places, so 2^depth in all
    {"x = concat((x[:, 1:], x[:, :1] * 2), dim=1) + x", 5, true},
    {"x = x - max(x, dim=%1$d %% 2, keepdim=True) * %1$d", 4},
    {"x = x * %1$d; O%2$d = x + sum(x, dim=0)", 4},
    {"x = x + random(seed + %1$d)", 4},
};

static const char *chain_text(Scope *scope, const char *statement, int count) {
    Text text = {scope};
    text_append(&text, "x = accum\n");
    for (int i = 2; i < 2 + count; i++) {
        text_printf(&text, statement, i, i % 250);
        text_append(&text, "\n");
    }
    text_append(&text, "D = x\n");
    return text_string(&text);
}

static const Plan *plan_chain(Row *row, int chain, int nodes) {
    row_label(row, "%d nodes of %s", nodes, chains[chain].statement);
    return planned(row->scope, chain_text(row->scope, chains[chain].statement, nodes / chains[chain].nodes),
                   gemm_text(row->scope, EVT_F16, 4096, 2048, 512), (evt_options){0});
}

static void growth_row(Row *row) {
    enum { BYTES_FOR_A_NODE = 800, LONGEST_KERNEL = 200000 };
    for (int nodes = 1000; nodes <= 10000; nodes *= 10) {
        const Plan *plan = plan_chain(row, row->number, nodes);
        const char *source = plan->source, *end = source + strlen(source);
        REQUIRE(row->scope, end - source < (long)BYTES_FOR_A_NODE * nodes && plan->kernels.count < nodes,
                "%ld bytes in %d kernels", (long)(end - source), plan->kernels.count);
        for (const char *kernel = source, *next; kernel < end; kernel = next) {
            next = memmem(kernel + 1, (size_t)(end - kernel - 1), "KERNEL(", strlen("KERNEL("));
            next = next ? next : end;
            REQUIRE(row->scope, next - kernel < LONGEST_KERNEL, "a kernel has %ld bytes", (long)(next - kernel));
        }
    }
}

Test(large_programs, grow_linearly) { run_rows(COUNT_OF(chains), growth_row, NULL); }

static void compile_row(Row *row) {
    bool is_last = row->number == COUNT_OF(chains);
    if (is_last || chains[row->number].is_compiled)
        compile_cuda(row->scope, plan_chain(row, is_last ? 0 : row->number, is_last ? 10000 : 1000)->source, 90,
                     CODE_CUBIN);
}

Test(large_programs, compile) {
    require_nvrtc();
    run_rows(COUNT_OF(chains) + 1, compile_row, NULL);
}

/* Long enough to be broken into kernels, many of which are the same. They wrap, so they stay exact. */
static void result_row(Row *row) {
    static const struct {
        const char *statement;
        int count;
    } exact[] = {
        {"x = x * 3 + %1$d", 300},
        {"x = x * 3 - sum(x, dim=0, keepdim=True); x = x ^ max(x, dim=1, keepdim=True)", 30},
        {"x = x * 3 + transpose(reshape(x[::-1], (size(1), size(0))))", 40},
        {"x = concat((x[:, 1:], x[:, :1] * 2), dim=1) + x * 2", 40},
    };
    row_label(row, "%s", exact[row->number].statement);
    Tensors tensors = tensors_parse(row->scope, "%s", gemm_text(row->scope, EVT_I8, 12, 16, 16));
    evt_plan *plan = plan_for(row->scope, chain_text(row->scope, row->label, exact[row->number].count), tensors,
                              (evt_options){.arch = 90});
    REQUIRE(row->scope, plan_details(plan)->kernels.count > 2, "the chain is not broken");
    Mirror mirror = mirror_create(row->scope, device_simulator(row->scope, 90, 1), plan, tensors);
    mirror_fill(&mirror, VALUES_INTEGERS, 1);
    mirror_run(&mirror, plan);
    mirror_require_interpreted(&mirror, plan);
}

Test(large_programs, give_the_right_result) { run_rows(4, result_row, NULL); }
